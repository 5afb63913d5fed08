"""The call that turns a command or a URL into its wrapped command."""

import socket
import sys
from pathlib import Path

import anyio
import pytest
import uvicorn
from mcp import Client, StdioServerParameters
from mcp.server.mcpserver import Context, MCPServer

import mcp_receipt

SERVER = """
import os
from mcp.server.mcpserver import MCPServer

server = MCPServer("s")
server.add_tool(lambda: os.environ["GIVEN"], name="given")
server.run()
"""


def results():
    return [(row.name, row.outcome) for row in mcp_receipt.entries() if row.kind == "result" and row.name]


@pytest.mark.anyio
async def test_it_works_from_another_folder_and_without_our_variables(tmp_path):
    Path("server.py").write_text(SERVER)
    Path("elsewhere").mkdir()
    command = [sys.executable, tmp_path / "server.py"]
    server = mcp_receipt.wrapped(
        command, name="-a b", log="home/log.cbor", env={"GIVEN": "x"}, block_drift=True
    )
    async with Client(StdioServerParameters(**server, cwd="elsewhere")) as client:
        assert (await client.call_tool("given")).content[0].text == "x"
    assert (mcp_receipt.verify().exit_code, results()) == (0, [("given", "ok")])
    [session] = [row for row in mcp_receipt.entries() if row.kind == "session"]
    assert session.server == "-a b" and session.body["blocking"] and "reencoded" not in session.body


@pytest.mark.anyio
async def test_a_header_reaches_the_server_and_no_command_line():
    remote = MCPServer("s")

    @remote.tool()
    def key(context: Context) -> str:
        return context.request_context.request.headers["x-key"]

    with socket.create_server(("127.0.0.1", 0)) as listener:
        web = uvicorn.Server(uvicorn.Config(remote.streamable_http_app(), log_level="error"))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        server = mcp_receipt.wrapped(url, name="remote", headers={"X-Key": "s3cret"})
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(web.serve, [listener])
            async with Client(StdioServerParameters(**server)) as client:
                answer = await client.call_tool("key")
            web.should_exit = True
    assert answer.content[0].text == "s3cret" and "s3cret" not in str(server["args"])
    assert results() == [("key", "ok")]


@pytest.mark.parametrize(
    ("server", "options", "cause"),
    [
        ("npx -y server", {}, "list of words"),
        ([], {}, "list of words"),
        (["cat"], {"grnat": "a"}, "grnat"),
        (["cat"], {"grant": None}, "leave it out"),
        (["cat"], {"grant": ""}, "can't go on a command line"),
        (["cat"], {"approvers": []}, "leave it out"),
        (["cat"], {"headers": {"a": "b"}}, "with a URL"),
    ],
)
def test_a_mistake_is_named_and_never_drops_a_guard(server, options, cause):
    with pytest.raises((mcp_receipt.ReceiptError, TypeError), match=cause):
        mcp_receipt.wrapped(server, **options)
