"""Official clients see through `wrap` just what they see without it."""

import json
import subprocess
import sys

import pytest

from conftest import HERE, NODE_BIN, PYTHON_BIN, call

CLIENTS = ["sdk", "node-legacy", "node-auto", "python-legacy", "python-auto"]
TIME = [PYTHON_BIN / "mcp-server-time", "--local-timezone", "UTC"]
EVERYTHING = [NODE_BIN / "mcp-server-everything"]


def same_through_wrap(user, server, calls, client):
    direct = user.drive(server, calls, client)
    assert user.drive(user.wrapped(*server), calls, client) == direct
    code, report = user.verify()
    assert (code, report["drift"], report["warnings"]) == (0, [], [])
    assert "refusal" not in report["kinds"]
    return direct


@pytest.mark.parametrize("client", CLIENTS)
def test_filesystem(user, client):
    data = user.folder / "data"
    data.mkdir()
    calls = [
        call("write_file", path=str(data / "a.txt"), content="é🙂\n" * 50),
        call("read_text_file", path=str(data / "a.txt")),
        call("read_text_file", path=str(data / "absent")),
    ]
    seen = same_through_wrap(user, [NODE_BIN / "mcp-server-filesystem", data], calls, client)
    assert seen["results"][1]["content"][0]["text"] == "é🙂\n" * 50
    assert user.outcomes() == [
        ("write_file", "ok"),
        ("read_text_file", "ok"),
        ("read_text_file", "tool-error"),
    ]


@pytest.mark.parametrize("client", CLIENTS)
def test_time(user, client):
    calls = [call("convert_time", source_timezone="UTC", time="12:00", target_timezone="Asia/Tokyo")]
    seen = same_through_wrap(user, TIME, calls, client)
    assert "21:00:00+09:00" in seen["results"][0]["content"][0]["text"]
    assert seen.get("revision", "2025-11-25") == ("2026-07-28" if "auto" in client else "2025-11-25")
    assert user.outcomes() == [("convert_time", "ok")]
    assert "2026.10.19" in [row["body"].get("version") for row in user.entries("surface")]


def test_a_request_from_the_server_and_a_cancellation(user):
    calls = [
        call("trigger-sampling-request", prompt="hello"),
        call("trigger-long-running-operation", how="cancel", duration=2, steps=10),
    ]
    seen = same_through_wrap(user, EVERYTHING, calls, "sdk-sampling")
    assert seen["instructions"]
    assert user.outcomes() == [(calls[0]["name"], "ok"), (calls[1]["name"], "cancelled")]
    from_server = [row["method"] for row in user.entries("call") if row["body"].get("from") == "server"]
    assert from_server == ["sampling/createMessage"]


def test_a_task(user):
    same_through_wrap(user, EVERYTHING, [call("simulate-research-query", how="task", topic="logs")], "sdk")
    started = next(row for row in user.entries("result") if row["name"])
    fetched = user.entries("call")[-1]
    assert (started["outcome"], fetched["method"]) == ("pending", "tasks/result")
    assert (fetched["body"]["continues"], fetched["body"]["task"]) == (
        started["body"]["call"],
        started["body"]["task"],
    )


def test_a_call_in_two_rounds(user):
    seen = same_through_wrap(
        user, [sys.executable, HERE / "asking_server.py"], [call("delete")], "python-auto"
    )
    assert seen["results"][0]["content"][0]["text"] == "deleted"
    assert user.outcomes() == [("delete", "pending"), ("delete", "ok")]
    first, second = user.entries("call")[-2:]
    assert second["body"]["continues"] == first["seq"]


@pytest.mark.parametrize("revision", ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"])
def test_each_legacy_revision_byte_for_byte(user, revision):
    hello = {"protocolVersion": revision, "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    messages = [
        {"id": 0, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": "list", "method": "tools/list"},
        {"id": 1, "method": "tools/call", "params": call("list_allowed_directories")},
    ]

    def transcript(command):
        with subprocess.Popen(command, env=user.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as peer:
            for message in messages:
                peer.stdin.write(json.dumps({"jsonrpc": "2.0"} | message).encode() + b"\n")
                peer.stdin.flush()
                if "id" in message:
                    yield peer.stdout.readline()

    server = [NODE_BIN / "mcp-server-filesystem", user.folder]
    direct = list(transcript(server))
    assert revision.encode() in direct[0]
    assert list(transcript(user.wrapped(*server))) == direct
    assert [row["outcome"] for row in user.entries("result")] == ["ok"] * 3
