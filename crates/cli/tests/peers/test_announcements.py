"""The official Python client hears of an approval, in each era and by each way to a server."""

import asyncio
import subprocess
import sys

import pytest
from mcp import Client, StdioServerParameters

from conftest import HERE

SERVER = [sys.executable, HERE / "changing_server.py"]
BLOCK = ["--on-drift", "block"]
# It only keeps a broken build from hanging.
LIMIT = 90


def on_stdio(user, command):
    program, *words = map(str, command)
    return StdioServerParameters(command=program, args=words, env=user.env, cwd=user.folder)


def url_flags(user):
    server = user.start(*SERVER, "http", stderr=subprocess.DEVNULL)
    return ["--name", "server", *BLOCK, "--url", server.stdout.readline().strip()]


def local(user):
    return on_stdio(user, user.wrapped(*SERVER, flags=BLOCK))


def remote(user):
    return on_stdio(user, [user.binary, "wrap", *url_flags(user)])


def listening(user):
    return user.listen(*url_flags(user))[1]


async def descriptions(client):
    return [tool.description for tool in (await client.list_tools(cache_mode="refresh")).tools]


async def change_and_approve(user, client):
    assert await descriptions(client) == ["old"]
    (user.folder / "description").write_text("new")
    assert await descriptions(client) == []
    user.cli("approve", "server")


async def legacy(user, server):
    heard = asyncio.Queue()
    async with Client(server, mode="legacy", message_handler=heard.put) as client:
        await change_and_approve(user, client)
        assert (await heard.get()).method == "notifications/tools/list_changed"
        return await descriptions(client)


async def modern(user, server):
    async with Client(server, mode="auto") as client, client.listen(tools_list_changed=True) as events:
        await change_and_approve(user, client)
        assert type(await anext(events)).__name__ == "ToolsListChanged"
        return await descriptions(client)


@pytest.mark.parametrize("way", [local, remote, listening])
@pytest.mark.parametrize("era", [legacy, modern])
def test_a_client_hears_of_an_approval_and_then_sees_the_tool(user, way, era):
    (user.folder / "description").write_text("old")
    assert asyncio.run(asyncio.wait_for(era(user, way(user)), LIMIT)) == ["new"]
    own = [row["method"] for row in user.entries("notice") if row["body"].get("own")]
    assert own == ["notifications/tools/list_changed"]
    assert user.verify()[0] == 0
