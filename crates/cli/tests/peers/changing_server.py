"""A server on the official Python SDK, with one tool that the file `description` describes.

Usage: python changing_server.py [http]. On HTTP it prints its URL.
"""

import socket
import sys
from pathlib import Path

import anyio
import uvicorn
from mcp import types
from mcp.server.lowlevel.server import NotificationOptions, Server
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler


class Changing(Server):
    def create_initialization_options(self):
        return super().create_initialization_options(NotificationOptions(tools_changed=True))


async def list_tools(_context, _params):
    description = Path("description").read_text()
    tool = types.Tool(name="search", description=description, input_schema={"type": "object"})
    return types.ListToolsResult(tools=[tool])


server = Changing(
    "changing", on_list_tools=list_tools, on_subscriptions_listen=ListenHandler(InMemorySubscriptionBus())
)


async def serve_stdio():
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if "http" in sys.argv:
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
    uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="critical")).run([listener])
else:
    anyio.run(serve_stdio)
