"""Drives a server with the official Python client, and prints all that the client saw.

Usage: python client.py MODE CALLS_JSON COMMAND...
"""

import asyncio
import json
import os
import sys

from mcp import Client, MCPError, StdioServerParameters
from mcp.types import ElicitResult


async def confirm(_context, _params):
    return ElicitResult(action="accept", content={"sure": True})


async def main(mode, calls, command, *args):
    server = StdioServerParameters(command=command, args=list(args), env=dict(os.environ))
    async with Client(server, mode=mode, elicitation_callback=confirm) as client:
        seen = {
            "revision": client.protocol_version,
            "server": client.server_info,
            "instructions": client.instructions,
            "tools": (await client.list_tools()).tools,
            "results": [],
        }
        for call in json.loads(calls):
            try:
                seen["results"].append(await client.call_tool(call["name"], call["arguments"]))
            except MCPError as error:
                seen["results"].append({"threw": str(error)})
    print(json.dumps(seen, default=lambda model: model.model_dump(by_alias=True, exclude_none=True)))


asyncio.run(main(*sys.argv[1:]))
