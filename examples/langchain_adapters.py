"""A server for LangChain's adapters. Pass `tools` to an agent."""

import asyncio

from langchain_mcp_adapters.client import MultiServerMCPClient
from langchain_mcp_adapters.tools import load_mcp_tools
from mcp import McpError

import mcp_receipt

server = mcp_receipt.wrapped(["mcp-server-filesystem", "."], name="files", grant="files.grant")


async def main() -> None:
    client = MultiServerMCPClient({"files": {"transport": "stdio", **server}})
    async with client.session("files") as session:
        tools = {tool.name: tool for tool in await load_mcp_tools(session)}
        print(list(tools))
        print(await tools["list_allowed_directories"].ainvoke({}))
        try:
            await session.call_tool("write_file", {"path": "a", "content": "b"})
        except McpError as error:
            print(error)


asyncio.run(main())
