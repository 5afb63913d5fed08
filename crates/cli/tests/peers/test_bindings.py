"""The examples in `docs/bindings.md`, from packages that are installed outside the checkout."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from conftest import HERE, NODE_BIN, ROOT, User, call

pytestmark = pytest.mark.release

PACKAGES = ROOT / "target/packages"
SERVER = ["mcp-server-filesystem", "."]
MANIFEST = """
[package]
name = "outsider"
edition = "2024"

[dependencies]
mcp-receipt-host = {{ git = "{url}" }}
mcp-receipt-rmcp = {{ git = "{url}" }}
rmcp = {{ version = "3", default-features = false }}
tokio = {{ version = "1", features = ["macros", "rt"] }}
"""
RECORDS = """
use mcp_receipt_host::{Config, Side};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let session = Config::command([std::env::current_exe()?]).start()?;
    session.record(Side::Host, r#"{"id":1,"method":"tools/call","params":{"name":"a"}}"#);
    Ok(session.close("done")?)
}
"""


def example(language):
    return (ROOT / "docs/bindings.md").read_text().split(f"```{language}\n")[1].split("```")[0]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The command of each program."""
    user = User(tmp_path_factory.mktemp("outside"))
    folder, target = user.folder, ROOT / "target"

    (folder / "src/bin").mkdir(parents=True)
    (folder / "src/bin/five_lines.rs").write_text(example("rust"))
    (folder / "src/bin/records.rs").write_text(RECORDS)
    (folder / "Cargo.toml").write_text(MANIFEST.format(url=ROOT.as_uri()))
    shutil.copy(ROOT / "Cargo.lock", folder)
    user.run("cargo", "build", "--quiet", "--target-dir", target)

    [wheel] = PACKAGES.glob("*-abi3-*.whl")
    user.run("uv", "venv", "--quiet", "--python", sys.executable, "venv")
    user.run(
        "uv",
        "pip",
        "install",
        "--quiet",
        "--python",
        "venv",
        f"{wheel}[mcp]",
        "-c",
        HERE / "requirements.txt",
    )
    (folder / "example.py").write_text(example("python"))
    user.run("mypy", "--strict", "--python-executable", "venv/bin/python", "example.py")

    [tarball] = PACKAGES.glob("*.tgz")
    tools = json.loads((ROOT / "crates/node/package.json").read_text())["devDependencies"]
    del tools["@modelcontextprotocol/sdk"]
    (folder / "package.json").write_text(json.dumps({"type": "module", "dependencies": tools}))
    user.run("npm", "install", "--no-audit", "--no-fund", tarball)
    (folder / "example.ts").write_text(example("ts"))
    user.run(
        "npx", "tsc", "--strict", "--module", "nodenext", "--types", "node", "--skipLibCheck", "example.ts"
    )
    return {
        "rust": [target / "debug/five_lines"],
        "python": [folder / "venv/bin/python", folder / "example.py"],
        "node": ["node", folder / "example.js"],
        "records": [target / "debug/records"],
    }


def test_each_example_and_a_wrap_write_to_one_log_at_once(user, built):
    user.env["PATH"] = f"{NODE_BIN}{os.pathsep}{user.env['PATH']}"
    user.cli("grant", "issue", "--tool", "list_*", "--out", "files.grant")
    wrapped = user.wrapped(*SERVER, name="files", flags=["--grant", "files.grant"])
    calls = json.dumps([call("list_allowed_directories"), call("write_file")])
    commands = [
        built["rust"],
        built["python"],
        built["node"],
        ["node", HERE / "client.mjs", "sdk", calls, *wrapped],
    ]
    options = {"cwd": user.folder, "env": user.env, "stdout": subprocess.PIPE, "text": True}
    for process in [subprocess.Popen(command, **options) for command in commands]:
        printed = process.communicate()[0]
        assert process.returncode == 0, process.args
        assert str(user.folder) in printed and "refused `write_file`" in printed

    code, report = user.verify("--every-signature")
    assert (code, report["drift"], report["warnings"]) == (0, [], [])
    assert user.outcomes() == [("list_allowed_directories", "ok")] * 4
    assert [row["name"] for row in user.entries("refusal")] == ["write_file"] * 4
    rows = user.entries("session", "close")
    assert [row["kind"] for row in rows[:2]] == ["session"] * 2 and report["kinds"]["close"] == 4
    sessions = [row["body"] for row in rows if row["kind"] == "session"]
    assert {session["server"] for session in sessions} == {user.digest(*SERVER)}
    assert sum("reencoded" in session for session in sessions) == 3


def test_a_new_project_records_with_the_host_crate_from_git(user, built):
    user.run(*built["records"])
    assert (user.verify()[0], user.outcomes()) == (0, [("a", "lost")])


OLD_SDK = """
import asyncio

import mcp_receipt
from mcp import ClientSession, McpError, StdioServerParameters


async def main():
    server = StdioServerParameters(command="mcp-server-filesystem", args=["."])
    transport = mcp_receipt.stdio(server, grant="files.grant", block_drift=True, labels=lambda _: ("ana", None))
    async with transport as streams, ClientSession(*streams) as client:
        await client.initialize()
        await client.call_tool("list_allowed_directories")
        print([tool.name for tool in (await client.list_tools()).tools])
        try:
            await client.call_tool("write_file")
        except McpError as error:
            print(error)


asyncio.run(main())
"""


def test_the_wheel_works_with_the_first_python_sdk(user):
    user.env["PATH"] = f"{NODE_BIN}{os.pathsep}{user.env['PATH']}"
    [wheel] = PACKAGES.glob("*-abi3-*.whl")
    user.run("uv", "venv", "--quiet", "--python", sys.executable, "venv")
    user.run("uv", "pip", "install", "--quiet", "--python", "venv", f"{wheel}[mcp]", "mcp==1.30.0")
    user.cli("grant", "issue", "--tool", "list_allowed_*", "--out", "files.grant")
    printed = user.run("venv/bin/python", "-c", OLD_SDK).stdout
    assert "['list_allowed_directories']" in printed and "refused `write_file`" in printed
    assert (user.verify()[0], user.outcomes()) == (0, [("list_allowed_directories", "ok")])
    assert [row["body"]["principal"] for row in user.entries("refusal")] == ["ana"]
