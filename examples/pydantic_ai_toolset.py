"""A server for Pydantic AI. Pass `files` to an `Agent` in its `toolsets`."""

import asyncio

from fastmcp.client.transports import StdioTransport
from pydantic_ai import ModelRetry
from pydantic_ai.mcp import MCPToolset

import mcp_receipt

server = mcp_receipt.wrapped(["mcp-server-filesystem", "."], name="files", grant="files.grant")


async def main() -> None:
    async with MCPToolset(StdioTransport(**server, keep_alive=False), init_timeout=30) as files:
        print([tool.name for tool in await files.list_tools()])
        print(await files.direct_call_tool("list_allowed_directories", {}))
        try:
            await files.direct_call_tool("write_file", {"path": "a", "content": "b"})
        except ModelRetry as error:
            print(error)


asyncio.run(main())
