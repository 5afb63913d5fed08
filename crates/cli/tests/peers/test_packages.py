"""What `packaging/build.py` makes, outside the checkout and with no Rust; and installs from a git URL."""

import json
import os
import re
import shutil
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from conftest import NODE_BIN, ROOT, call

pytestmark = pytest.mark.release

DIST = ROOT / "target/dist"
SERVER = ["npx", "-y", "@modelcontextprotocol/server-filesystem@2026.8.31", "."]
GIT = f"git+{ROOT.as_uri()}"


def without_rust(user):
    folders = user.env["PATH"].split(os.pathsep)
    user.env["PATH"] = os.pathsep.join(own for own in folders if not shutil.which("cargo", path=own))
    assert not any(shutil.which(name, path=user.env["PATH"]) for name in ("rustc", "mcp-receipt"))


@pytest.fixture(params=["uvx", "npx"])
def launcher(request, user):
    """The words that stand for `mcp-receipt`, with caches of their own."""
    without_rust(user)
    user.env["UV_CACHE_DIR"] = user.env["npm_config_cache"] = str(user.folder / "cache")
    files = shutil.copytree(DIST, user.folder / "dist")
    if request.param == "uvx":
        return ["uvx", "--python", sys.executable, "--from", *files.glob("*.whl"), "mcp-receipt"]
    return ["npx", "-y", *(f"--package={own}" for own in files.glob("*.tgz")), "mcp-receipt"]


def wraps_and_verifies(user, *program):
    user.run(*program, "--version")
    # An SDK passes few variables on.
    kept = ("MCP_RECEIPT", "UV_", "NPM_", "PIP_", "NODE_", "SSL_")
    variables = [f"{name}={value}" for name, value in user.env.items() if name.upper().startswith(kept)]
    command = ["env", *variables, *program, "wrap", "--name", "files", "--", *SERVER]
    user.drive(command, [call("list_allowed_directories")])
    report = json.loads(user.run(*program, "verify", "--json").stdout)
    assert (report["status"], user.outcomes()) == ("intact", [("list_allowed_directories", "ok")])
    assert not any(row["partial"] for row in report["served"])
    assert user.run(*program, "verify", "missing.cbor", check=False).returncode == 2


def test_a_package_wraps_a_server_and_verifies_its_log(user, launcher):
    wraps_and_verifies(user, *launcher)


def test_install_leaves_no_config_pointing_into_a_cache(user, launcher):
    config = user.folder / "mcp.json"
    entry = {"command": str(NODE_BIN / "mcp-server-filesystem"), "args": ["."]}
    config.write_text(json.dumps({"mcpServers": {"files": entry}}))
    copy = user.log.parent / "bin/mcp-receipt"
    user.run(*launcher, "install", "--config", config, "--dry-run")
    assert not copy.exists()
    assert f"Copied this program to {copy}" in user.run(*launcher, "install", "--config", config).stdout
    assert "Nothing was written" in user.run(*launcher, "install", "--config", config).stdout
    copy.write_text("an older release")
    assert "Copied" in user.run(*launcher, "install", "--config", config).stdout

    shutil.rmtree(user.folder / "cache")
    entry = json.loads(config.read_text())["mcpServers"]["files"]
    assert entry["command"] == str(copy) and "cache" not in config.read_text()
    user.drive([entry["command"], *entry["args"]], [call("list_allowed_directories")])
    assert (user.verify()[0], user.outcomes()) == (0, [("list_allowed_directories", "ok")])
    assert user.log.parent.stat().st_mode & 0o077 == 0


def test_install_names_a_tool_of_uv_by_the_link_that_upgrades_keep(user):
    links = user.folder / "links"
    user.env |= {"UV_TOOL_DIR": str(user.folder / "tools"), "UV_TOOL_BIN_DIR": str(links)}
    user.run("uv", "tool", "install", "--python", sys.executable, *DIST.glob("*.whl"))
    (user.folder / "mcp.json").write_text('{"mcpServers": {"a": {"command": "cat"}}}')
    user.run(links / "mcp-receipt", "install", "--config", "mcp.json")
    assert str(links / "mcp-receipt") in (user.folder / "mcp.json").read_text()


def test_the_npm_package_alone_says_which_other_it_needs(user):
    [main] = DIST.glob("mcp-receipt-[0-9]*.tgz")
    user.run("npm", "install", "--prefix", ".", "--omit=optional", "--offline", main)
    done = user.run("node_modules/.bin/mcp-receipt", "--version", check=False)
    assert done.returncode == 125 and "mcp-receipt-linux-" in done.stderr


def test_the_files_have_their_checksums_and_need_no_new_glibc(user):
    sums = user.run("sh", "-c", 'cd "$0" && sha256sum --check SHA256SUMS', DIST).stdout
    assert sums.count(": OK") == len(list(DIST.iterdir())) - 1
    assert len(list(DIST.glob("*.html"))) == 1
    [wheel] = DIST.glob("*-cp311-abi3-*manylinux_2_17_*.whl")
    zipfile.ZipFile(wheel).extractall(user.folder / "wheel")
    for archive in [*DIST.glob("*.tar.gz"), *DIST.glob("*-linux-*.tgz")]:
        with tarfile.open(archive) as opened:
            opened.extractall(user.folder, filter="data")
    compiled = [own for own in user.folder.rglob("*") if own.is_file() and is_elf(own)]
    assert len(compiled) == 5
    for file in compiled:
        needed = re.findall(r"GLIBC_2\.(\d+)", user.run("readelf", "--version-info", file).stdout)
        assert max(map(int, needed)) <= 17, file


def is_elf(file: Path):
    return file.read_bytes().startswith(b"\x7fELF")


@pytest.mark.parametrize("installer", ["uv", "npm"])
def test_an_install_from_a_git_url_wraps_a_server_and_verifies_its_log(user, installer):
    """`test_system.py` has Cargo's."""
    # Unoptimised, and with the dependencies that are built already.
    user.env |= {"CARGO_PROFILE": "dev", "CARGO_TARGET_DIR": str(ROOT / "target")}
    if installer == "uv":
        user.run("uv", "venv", "--python", sys.executable, "venv")
        user.run("uv", "pip", "install", "--python", "venv", f"{GIT}#subdirectory=crates/python")
        program = "venv/bin/mcp-receipt"
    else:
        # After a branch's name, npm forgets the path.
        commit = user.run("git", "-C", ROOT, "rev-parse", "HEAD").stdout.strip()
        user.run("npm", "install", "--prefix", ".", f"{GIT}#{commit}::path:crates/node")
        program = "node_modules/.bin/mcp-receipt"
    without_rust(user)
    wraps_and_verifies(user, user.folder / program)
