"""A FastMCP server that records its own calls. The lines that say `receipt` are all that it adds."""

import asyncio
import sys

from fastmcp import Client, FastMCP
from mcp import MCPError

from mcp_receipt.fastmcp import Receipts

server = FastMCP("notes")
server.add_middleware(Receipts(command=[sys.executable, __file__], name="files", grant="files.grant"))


@server.tool
def list_allowed_directories() -> list[str]:
    return ["notes"]


@server.tool
def write_file(path: str, content: str) -> None:
    print(f"would write {content!r} to {path}")


async def main() -> None:
    async with Client(server) as client:
        print([tool.name for tool in await client.list_tools()])
        print((await client.call_tool("list_allowed_directories")).data)
        try:
            await client.call_tool("write_file", {"path": "a", "content": "b"})
        except MCPError as error:
            print(error)


asyncio.run(main())
