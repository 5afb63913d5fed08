"""Times a warm start, up to the answer to `initialize`, with and without `wrap`, turn about."""

import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from conftest import User

ROUNDS = 15
SERVERS = [
    ["npx", "-y", "@modelcontextprotocol/server-filesystem@2026.8.31", "."],
    ["uvx", "mcp-server-time@2026.10.19"],
]
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}


def start(user: User, command: list) -> float:
    began = time.perf_counter()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=user.env, cwd=user.folder, text=True, **pipes) as server:
        request = {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": HELLO}
        print(json.dumps(request), file=server.stdin, flush=True)
        assert "result" in json.loads(server.stdout.readline())
        return time.perf_counter() - began


with tempfile.TemporaryDirectory() as folder:
    user = User(Path(folder))
    for bare in SERVERS:
        rounds = [(start(user, bare), start(user, user.wrapped(*bare, name=None))) for _ in range(ROUNDS + 1)]
        direct, wrapped = (statistics.median(times) for times in zip(*rounds[1:], strict=True))
        print(
            f"{bare[0]}: {direct:.2f} s bare, {wrapped:.2f} s wrapped ({wrapped - direct:+.2f} s,"
            f" {wrapped / direct:.2f}x); first wrapped start {rounds[0][1]:.2f} s"
        )
