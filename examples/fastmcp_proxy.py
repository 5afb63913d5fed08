"""A FastMCP proxy that records what it passes on. The lines that say `receipt` are all that it adds."""

import asyncio

from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy
from mcp import MCPError

from mcp_receipt.fastmcp import Receipts

command = ["mcp-server-filesystem", "."]
proxy = create_proxy(StdioTransport(command[0], command[1:]), mode="auto", provider_error_strategy="raise")
proxy.add_middleware(Receipts(command=command, name="files", grant="files.grant"))


async def main() -> None:
    async with Client(proxy) as client:
        print([tool.name for tool in await client.list_tools()])
        print((await client.call_tool("list_allowed_directories")).content)
        try:
            await client.call_tool("write_file", {"path": "a", "content": "b"})
        except MCPError as error:
            print(error)


asyncio.run(main())
