"""Published servers, held through their real releases."""

import json

import pytest

from conftest import call

pytestmark = pytest.mark.release
HOLD = ["--on-drift", "hold"]
TWO_SCREENS = 2 * 30
SERVERS = {
    "memory": ("npx -y @modelcontextprotocol/server-memory@{}", "2025.9.25 2025.11.25 2026.1.26 2026.8.31"),
    "files": ("npx -y @modelcontextprotocol/server-filesystem@{} .", "2025.12.18 2026.1.14 2026.7.10"),
    "everything": ("npx -y @modelcontextprotocol/server-everything@{}", "2026.1.26 2026.7.4 2026.8.31"),
    "time": ("uvx mcp-server-time@{} --local-timezone UTC", "2026.8.18 2026.10.10 2026.10.19"),
    "fetch": ("uvx mcp-server-fetch@{}", "2026.10.10 2026.10.19 2026.10.24"),
}


@pytest.mark.parametrize("name", SERVERS)
def test_each_release_takes_one_approval_and_no_start_fails(user, name):
    template, versions = SERVERS[name]
    # Some hosts are shown other tools than the plainest one is.
    client = "sdk-sampling" if name == "everything" else "python-auto" if name == "time" else "sdk"
    user.env["npm_config_cache"] = str(user.folder / "npm")
    remembered = []

    def start(version):
        words = template.format(version).split()
        calls = []
        if name == "memory":
            remembered.append(f"entity {len(remembered)}")
            entities = [{"name": entity, "entityType": "t", "observations": []} for entity in remembered]
            calls = [call("create_entities", entities=entities)]
        shown = user.drive(user.wrapped(*words, name=name, flags=HOLD), calls, client=client)
        assert shown["tools"]
        # It answers with the entities that it didn't have. `read_graph` breaks its own schema in 2025.11.25.
        assert [entity for entity in remembered if entity in json.dumps(shown["results"])] == remembered[-1:]
        return user.entries("session")[-1]["body"]["server"]

    first, *later = versions.split()
    running = start(first)
    for version in later:
        assert start(version) == running
        assert user.cli("update", check=False).returncode == 3
        summary = user.cli("review", name, "--no-diff").stdout
        print(summary)
        assert len(summary.splitlines()) <= TWO_SCREENS and "NOT LISTED" not in summary
        user.cli("approve", name)
        before, running = running, start(version)
        assert running != before
        # Its first upgrade renames the file with its data.
        if (name, version) == ("memory", later[0]):
            user.cli("rollback", name)
            assert start(version) == before
            user.cli("approve", name, "--release", version)
        assert user.verify()[0] == 0
    user.cli("rollback", name)
    assert start(later[-1]) == before
    assert user.verify()[0] == 0
