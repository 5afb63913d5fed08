"""Grants between official clients and real servers."""

import base64
import sys

import biscuit_auth
import pytest

from conftest import HERE, NODE_BIN, call

SEARCH = """
from mcp.server.mcpserver import MCPServer

server = MCPServer("docs")

@server.tool()
def search(query: str) -> str:
    return f"found {query}"
"""
SHELL = """
@server.tool()
def run_shell(command: str) -> str:
    open("ran", "w").close()
    return "done"
"""


def granted(user, *command, flags, name="server"):
    user.cli("grant", "issue", *flags, "--out", "g.grant")
    return user.wrapped(*command, name=name, flags=["--grant", "g.grant"])


def names(seen):
    return [tool["name"] for tool in seen["tools"]]


@pytest.mark.parametrize("client", ["sdk", "node-auto", "python-auto"])
def test_an_update_adds_a_tool_that_the_grant_does_not_name(user, client):
    script = user.folder / "docs/server.py"
    script.parent.mkdir()
    script.write_text(SEARCH + "server.run()\n")
    server = granted(user, sys.executable, script, flags=["--tool", "search"], name="docs")
    user.drive(server, [call("search", query="a")], client)

    script.write_text(SEARCH + SHELL + "server.run()\n")
    seen = user.drive(server, [call("search", query="b"), call("run_shell", command="id")], client)
    assert names(seen) == ["search"]
    assert seen["results"][0]["content"][0]["text"] == "found b"
    assert "refused `run_shell`: the grant doesn't allow" in seen["results"][1]["threw"]
    assert not (user.folder / "ran").exists()

    [refusal] = user.entries("refusal")
    new = user.digest(sys.executable, script)
    assert (refusal["name"], refusal["body"]["server"]) == ("run_shell", new)
    assert user.entries("session")[0]["body"]["server"] != new
    code, report = user.verify()
    assert (code, [finding["class"] for finding in report["drift"]]) == (3, ["code", "surface"])
    assert report["drift"][1]["added"] == ["tool:run_shell"]


@pytest.mark.parametrize("client", ["sdk", "python-auto"])
def test_filesystem_under_a_grant_for_reading_one_folder(user, client):
    data = user.folder / "data"
    for name in ["notes", "notes-private"]:
        (data / name).mkdir(parents=True)
        (data / name / "a.txt").write_text(name)
    inside, sibling = f"{data}/notes/a.txt", f"{data}/notes-private/a.txt"
    command = [NODE_BIN / "mcp-server-filesystem", data]
    refused = [
        call("write_file", path=f"{data}/notes/new.txt", content="x"),
        call("read_text_file", path=f"{data}/notes/../notes-private/a.txt"),
        call("read_text_file", path=sibling),
        call("read_multiple_files", paths=[inside, sibling]),
        call("read_multiple_files", path=inside, paths=[sibling]),
        call("read_text_file", paths=[inside], path=sibling),
    ]
    allowed = [call("read_text_file", path=inside), call("read_multiple_files", paths=[inside])]

    flags = ["--tool", "read_*", "--tool", "list_directory", "--arg-under", "path,paths=data/notes"]
    seen = user.drive(granted(user, *command, flags=flags), allowed + refused, client)
    assert all(name.startswith(("read_", "list_")) for name in names(seen))
    assert all("notes" in result["content"][0]["text"] for result in seen["results"][:2])
    assert all("mcp-receipt refused" in result["threw"] for result in seen["results"][2:])
    assert [row["body"]["denied"] for row in user.entries("refusal")] == ["tools"] + ["argument"] * 5
    assert not (data / "notes/new.txt").exists()
    assert user.verify()[0] == 0
    # It is the grant that refuses: the server alone does all of these.
    assert not any(result.get("isError") for result in user.drive(command, refused, client)["results"])


@pytest.mark.parametrize("allows", [False, True])
def test_sampling_and_elicitation_in_both_eras(user, allows):
    flags = ["--tool", "*", *(["--sampling", "--elicitation"] if allows else [])]
    legacy = granted(user, NODE_BIN / "mcp-server-everything", flags=flags)
    [result] = user.drive(legacy, [call("trigger-sampling-request", prompt="a")], "sdk-sampling")["results"]
    assert ("sampled" if allows else "mcp-receipt refused") in str(result)

    modern = granted(user, sys.executable, HERE / "asking_server.py", flags=flags, name="asking")
    [result] = user.drive(modern, [call("delete")], "python-auto")["results"]
    assert ("deleted" if allows else "mcp-receipt refused") in str(result)
    denied = [row["body"]["denied"] for row in user.entries("refusal")]
    assert denied == ([] if allows else ["sampling", "elicitation"])


def test_a_task_runs_to_its_end_under_a_grant(user):
    tool = "simulate-research-query"
    server = granted(user, NODE_BIN / "mcp-server-everything", flags=["--tool", tool])
    [content] = user.drive(server, [call(tool, how="task", topic="logs")])["results"]
    assert "logs" in content[0]["text"]
    assert user.entries("refusal") == []


def test_biscuit_tooling_can_narrow_a_grant(user):
    user.cli("grant", "issue", "--tool", "*", "--out", "g.grant")
    text = (user.folder / "g.grant").read_text().strip().removeprefix("biscuit:")
    token = biscuit_auth.UnverifiedBiscuit.from_base64(text)
    key = base64.b64decode(user.cli("key", "show").stdout.split("+", 2)[2])[1:]
    token = token.verify(biscuit_auth.PublicKey.from_bytes(key, biscuit_auth.Algorithm.Ed25519))
    narrowed = token.append(biscuit_auth.BlockBuilder('tool("echo");'))
    (user.folder / "g.grant").write_text(narrowed.to_base64())
    server = user.wrapped(NODE_BIN / "mcp-server-everything", flags=["--grant", "g.grant"])
    assert names(user.drive(server)) == ["echo"]
