"""A server for the OpenAI Agents SDK. Pass `files` to an `Agent` in its `mcp_servers`."""

import asyncio

from agents.mcp import MCPServerStdio
from mcp import MCPError

import mcp_receipt

server = mcp_receipt.wrapped(["mcp-server-filesystem", "."], name="files", grant="files.grant")


async def main() -> None:
    async with MCPServerStdio({**server}, client_session_timeout_seconds=30) as files:
        print([tool.name for tool in await files.list_tools()])
        print((await files.call_tool("list_allowed_directories", {})).content)
        try:
            await files.call_tool("write_file", {"path": "a", "content": "b"})
        except MCPError as error:
            print(error)


asyncio.run(main())
