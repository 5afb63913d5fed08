"""The installed wheel, with the real SDK."""

import fcntl
import json
import os
import socket
import sys
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path
from subprocess import run

import anyio
import pytest
import uvicorn
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.server.mcpserver import MCPServer
from mcp.shared.memory import create_client_server_memory_streams

import mcp_receipt

ROOT = Path(__file__).parents[3]
VECTORS = ROOT / "test-vectors/generated"
ASSERTED = {"name": "tools", "digest": "ab" * 32}
CALL = '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"search"}}'
SERVER = """
import os
from mcp.server.mcpserver import MCPServer

server = MCPServer("s")
server.add_tool(lambda: f"{os.getcwd()} {os.getenv('GIVEN')} {os.getenv('SECRET')}", name="where")
open("started", "w").close()
server.run()
"""


def cli(*arguments):
    return run([ROOT / "target/debug/mcp-receipt", *arguments], capture_output=True, check=True).stdout


def bodies(kind):
    return [entry.body for entry in mcp_receipt.entries() if entry.kind == kind]


@asynccontextmanager
async def connected(side, mode="auto", **options):
    server = MCPServer("tools")

    @server.tool()
    def search(q: str) -> str:
        return q

    server.add_tool(lambda: "ran", name="shell")

    @asynccontextmanager
    async def end(streams):
        yield streams

    def transport(streams, own):
        return (
            mcp_receipt.wrap(end(streams), side=side, **ASSERTED, **options) if own == side else end(streams)
        )

    async def serve(streams):
        async with transport(streams, "server") as (read, write):
            inner = server._lowlevel_server
            await inner.run(read, write, inner.create_initialization_options())

    async with create_client_server_memory_streams() as (near, far), anyio.create_task_group() as tasks:
        tasks.start_soon(serve, far)
        async with Client(transport(near, "host"), mode=mode) as client:
            yield client
        await near[1].aclose()


def test_every_vector_gets_its_verdict():
    recorded = {"file": "../recorded/filesystem.cbor", "signer": VECTORS / "../recorded/filesystem.vkey"}
    recorded |= {"checkpoint": "../recorded/filesystem.note", "exit": 0, "status": "intact", "entries": 30}
    for case in [*json.loads((VECTORS / "manifest.json").read_text()), recorded]:
        questions = {
            "signers": case["signer"] and [case["signer"]],
            "checkpoints": case["checkpoint"] and [VECTORS / case["checkpoint"]],
            "witnesses": case.get("witness") and [case["witness"]],
            "every_signature": case.get("every_signature"),
        }
        if case["exit"] == 2:
            with pytest.raises(mcp_receipt.ReceiptError, match="version"):
                mcp_receipt.verify(VECTORS / case["file"], **questions)
            continue
        report = mcp_receipt.verify(VECTORS / case["file"], **questions)
        found = [report.exit_code, report.status, report.entries, report.problem and report.problem.seq]
        assert found == [case["exit"], case["status"], case["entries"], case.get("problem_seq")], case


def test_reports_and_entries_are_the_clis():
    with mcp_receipt.Recorder(**ASSERTED, principal="service") as recorder:
        assert recorder.record("host", CALL, trace="t") == mcp_receipt.Action(CALL.encode(), None, None)
        assert recorder.record("host", b"{").forward is None
    report = mcp_receipt.verify()
    assert report == json.loads(cli("verify", "--json")) and report.signer.trusted
    assert list(mcp_receipt.entries()) == [json.loads(line) for line in cli("show", "--json").splitlines()]
    assert (bodies("call")[0]["principal"], bodies("call")[0]["trace"]) == ("service", "t")
    assert "reencoded" not in bodies("session")[0]
    assert (len(report.served), mcp_receipt.verify(since=datetime.now(UTC)).served) == (1, [])


def test_bad_input_is_a_clear_error():
    for options, why in [
        ({}, "command or its digest"),
        ({"digest": "ab" * 32}, "needs a name"),
        ({"digest": "short"}, "64 hex digits"),
        ({"command": ["no-such-program"]}, "can't find the program"),
        ({**ASSERTED, "grants": "g"}, "unknown field `grants`"),
    ]:
        with pytest.raises(mcp_receipt.ReceiptError, match=why):
            mcp_receipt.Recorder(**options)
    with pytest.raises(TypeError, match="leave it out"):
        mcp_receipt.Recorder(**ASSERTED, token=None)
    assert "no grant at all" in mcp_receipt.Recorder(**ASSERTED, token="").obstacle
    with pytest.raises(mcp_receipt.ReceiptError, match="is empty"):
        mcp_receipt.verify(signers=[])
    seen = []
    with pytest.raises(mcp_receipt.ReceiptError, match="damaged"):
        seen.extend(mcp_receipt.entries(VECTORS / "edited.cbor"))
    assert len(seen) == mcp_receipt.verify(VECTORS / "edited.cbor").entries


@pytest.mark.anyio
@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize("side", ["host", "server"])
async def test_a_grant_holds_at_either_end_even_for_a_tool_that_was_not_listed(side, mode):
    cli("grant", "issue", "--tool", "search", "--arg", "q=yes", "--out", "g")
    async with connected(
        side, mode, grant=Path("g"), labels=lambda item: (item.message.method and "tenant-7", "t")
    ) as client:
        async with anyio.create_task_group() as tasks:
            for _ in range(20):
                tasks.start_soon(client.call_tool, "search", {"q": "yes"})
        for tool, why in [("search", "must be `yes`"), ("shell", "doesn't allow")]:
            with pytest.raises(MCPError, match=why):
                await client.call_tool(tool, {"q": "no"})
        assert [tool.name for tool in (await client.list_tools()).tools] == ["search"]
    report = mcp_receipt.verify()
    assert (report.exit_code, report.kinds["refusal"], report.kinds["close"]) == (0, 2, 1)
    assert {result["outcome"] for result in bodies("result")} == {"ok"}
    assert bodies("session")[0]["reencoded"] and bodies("refusal")[0]["principal"] == "tenant-7"


@pytest.mark.anyio
async def test_a_write_that_waits_holds_neither_the_gil_nor_the_event_loop():
    async with (
        connected("host") as client,
        anyio.create_task_group() as tasks,
        await anyio.open_file("home/log.cbor.lock") as lock,
    ):
        fcntl.flock(lock.wrapped, fcntl.LOCK_EX)
        tasks.start_soon(client.call_tool, "shell")
        await anyio.sleep(0.3)
        assert b"tools/call" not in Path("home/log.cbor").read_bytes()
    assert [call.get("name") for call in bodies("call")].count("shell") == 1


@pytest.mark.anyio
async def test_stdio_runs_the_hashed_code_as_the_sdk_would_and_blocks_a_change(tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", "the host's own")
    folder, found = tmp_path / "server", []
    folder.mkdir()
    (folder / "s.py").write_text(SERVER)
    server = StdioServerParameters(command=sys.executable, args=["s.py"], cwd=folder, env={"GIVEN": "yes"})

    async def where():
        async with Client(
            mcp_receipt.stdio(server, name="s", block_drift=True, on_drift=found.append)
        ) as client:
            return (await client.call_tool("where")).content[0].text

    assert await where() == f"{folder} yes None"
    assert (
        bodies("session")[0]["server"] == cli("digest", "--", sys.executable, folder / "s.py").decode()[:64]
    )
    (folder / "started").unlink()
    (folder / "s.py").write_text(SERVER + "# changed")
    with pytest.RaisesGroup(
        pytest.RaisesExc(MCPError, match="approve s"), allow_unwrapped=True, flatten_subgroups=True
    ):
        await where()
    assert not (folder / "started").exists() and [finding["class"] for finding in found] == ["code"]
    cli("approve", "s")
    assert await where()


def test_under_blocking_a_call_is_refused_if_its_listing_cannot_be_sent():
    def broken(_request):
        raise OSError

    with mcp_receipt.Recorder(**ASSERTED, block_drift=True) as recorder:
        for ask in [None, broken]:
            assert b"has not got the server's list" in recorder.record("host", CALL, ask=ask).reply
        assert [result["outcome"] for result in bodies("result")] == ["lost"]


@pytest.mark.anyio
@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_changed_tool_is_blocked_over_http_without_a_listing(mode):
    async def call(description):
        server = MCPServer("tools")
        server.add_tool(lambda: "ran", name="shell", description=description)
        web = uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error"))
        with socket.create_server(("127.0.0.1", 0)) as listener:
            http = streamable_http_client(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp")
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(web.serve, [listener])
                async with Client(mcp_receipt.wrap(http, **ASSERTED, block_drift=True), mode=mode) as client:
                    try:
                        outcome = (await client.call_tool("shell")).content[0].text
                    except MCPError as error:
                        outcome = str(error)
                web.should_exit = True
        return outcome

    assert await call("old") == "ran"
    assert "is new or has changed" in await call("new")


@pytest.mark.anyio
async def test_stdio_holds_a_package_while_its_config_asks_for_another():
    async def code_that_serves(version):
        server = StdioServerParameters(
            command="uvx", args=[f"mcp-server-time@{version}"], env=dict(os.environ)
        )
        async with Client(mcp_receipt.stdio(server, name="time", hold_drift=True)) as client:
            assert (await client.list_tools()).tools
        return bodies("session")[-1]["server"]

    first = await code_that_serves("2026.10.10")
    assert await code_that_serves("2026.10.19") == first
    cli("approve", "time")
    assert await code_that_serves("2026.10.19") != first


def test_taint_is_by_principal():
    cli("grant", "issue", "--tool", "*", "--taints", "search", "--clean-only", "shell", "--out", "g")
    with mcp_receipt.Recorder(**ASSERTED, grant="g") as recorder:

        def runs(tool, principal):
            action = recorder.record("host", CALL.replace("search", tool), principal=principal)
            if action.forward:
                recorder.record("server", '{"jsonrpc":"2.0","id":1,"result":{}}')
            return action.reply is None

        assert runs("search", "a") and runs("search", "b")
        assert [runs("shell", whom) for whom in ["a", "b", "c", None]] == [False, False, True, False]
        [cleared] = mcp_receipt.clear_taint("a", by="gateway")
        assert (cleared.principal, cleared.tool) == ("a", "search")
        assert [runs("shell", whom) for whom in ["a", "b"]] == [True, False]
        assert [tainted.principal for tainted in mcp_receipt.verify().taint] == ["b"]
        mcp_receipt.clear_taint(None, by="gateway")
        assert runs("shell", "b")
    with pytest.raises(mcp_receipt.ReceiptError, match="no log"):
        mcp_receipt.clear_taint(None, by="gateway", log="mistyped")
