"""A second home runs the locked trees of published servers, though newer releases exist."""

import pytest

from conftest import make_key

pytestmark = pytest.mark.release
SERVERS = {
    "memory": ("npx -y @modelcontextprotocol/server-memory@{}", "2026.1.26"),
    "files": ("npx -y @modelcontextprotocol/server-filesystem@{} .", "2026.1.14"),
    "time": ("uvx mcp-server-time@{} --local-timezone UTC", "2026.10.10"),
}


def test_a_second_home_with_empty_caches_runs_exactly_the_locked_trees(user, auditor):
    lock = user.folder / "mcp.lock"
    make_key(user, "ana")
    asked = ["--approver", user.folder / "ana.pub"]
    auditor.env |= {
        "npm_config_cache": str(auditor.folder / "npm"),
        "UV_CACHE_DIR": str(auditor.folder / "uv"),
    }

    def start(home, name, version, flags):
        shown = home.drive(home.wrapped(*SERVERS[name][0].format(version).split(), name=name, flags=flags))
        assert shown["tools"]
        return shown["tools"], home.entries("session")[-1]["body"]["server"]

    approved = {}
    for name, (_, version) in SERVERS.items():
        approved[name] = start(user, name, version, ["--on-drift", "hold"])
        user.cli("approve", name, "--sign-with", "ana")
    print(user.cli("lock", "--out", lock).stdout)
    assert "://" not in lock.read_text() and str(user.folder) not in lock.read_text()

    for name in SERVERS:
        assert start(auditor, name, "latest", ["--lock", lock, *asked]) == approved[name]
    auditor.cli("lock", "--check", lock, *asked)
    code, report = auditor.verify(*asked)
    assert (code, {row["standing"] for row in report["served"]}, report["approvals"]) == (
        0,
        {"approved-beforehand"},
        [],
    )
    waiting = auditor.cli("update", check=False)
    assert (waiting.returncode, waiting.stdout.count(" waits for ")) == (3, len(SERVERS))
