"""An HTTP server that does what a test says, and hosts that talk to it through `wrap --url`."""

import http.client
import json
import select
import socket
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

TOOLS = {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in ["search", "shell"]]}
NOTICE = {"jsonrpc": "2.0", "method": "notifications/message", "params": {"data": "é"}}
MODERN = {"io.modelcontextprotocol/protocolVersion": "2026-07-28"}


def request(method, number=1, **params):
    return {"jsonrpc": "2.0", "id": number, "method": method, "params": params}


def call(name="search", number=1, **params):
    return request("tools/call", number, name=name, **params)


def result(message, **value):
    return {"jsonrpc": "2.0", "id": message["id"], "result": value}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.message = json.loads(self.body) if self.body[:1] in [b"{", b"["] else {}
        self.method = self.message.get("method") if isinstance(self.message, dict) else None
        self.server.seen.append(self)
        self.server.behave(self)

    do_GET = do_DELETE = do_CONNECT = do_POST

    def usual(self):
        if isinstance(self.message, list):
            self.reply(200, [result(member) for member in self.message])
        elif self.method and "id" in self.message:
            self.reply(200, result(self.message, **(TOOLS if self.message["method"] == "tools/list" else {})))
        else:
            self.reply(202 if self.message else 405)

    def reply(self, status, body="", **headers):
        body = (body if isinstance(body, str) else json.dumps(body, indent=1)).encode()
        usual = {"content_type": "application/json", "content_length": len(body)}
        self.send_response(status)
        for name, value in (headers if "content_type" in headers else usual | headers).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def stream(self, *messages, before=""):
        self.reply(200, before, content_type="text/event-stream")
        self.events(*messages)

    def events(self, *messages):
        for message in messages:
            self.wfile.write(f"data: {json.dumps(message, ensure_ascii=False)}\r\n\r\n".encode())

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """`behave` answers each request, and `seen` keeps them."""

    def __init__(self, behave=Handler.usual, tls=None, address="127.0.0.1"):
        super().__init__((address, 0), Handler)
        self.socket = tls.wrap_socket(self.socket, server_side=True) if tls else self.socket
        self.behave, self.seen = behave, []
        self.origin = f"http{'s' if tls else ''}://{address}:{self.server_port}"
        self.url = f"{self.origin}/mcp"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def posted(self, method):
        return [handler for handler in self.seen if handler.method == method]


class Stdio:
    def __init__(self, user, *flags):
        self.proxy = user.start(user.binary, "wrap", "--name", "remote", *flags)

    def send(self, message):
        print(json.dumps(message), file=self.proxy.stdin, flush=True)

    def receive(self):
        return json.loads(self.proxy.stdout.readline())

    def ask(self, message):
        self.send(message)
        return self.receive()

    def greet(self):
        greeting = self.ask(request("initialize"))
        self.send({"jsonrpc": "2.0", "method": "notifications/initialized"})
        return greeting

    def close(self):
        return self.proxy.communicate()


class Http(Stdio):
    def __init__(self, user, *flags):
        self.proxy, self.url = user.listen("--name", "remote", *flags)

    def send(self, message, **headers):
        self.connection = http.client.HTTPConnection(urlsplit(self.url).netloc)
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        self.connection.request("POST", "/mcp", json.dumps(message), headers)
        self.response = self.connection.getresponse()
        return self.response.status

    def receive(self):
        if self.response.headers["content-type"] != "text/event-stream":
            return json.load(self.response)
        return next(
            json.loads(line[5:]) for line in self.response if line[:5] == b"data:" and line[5:].strip()
        )

    def close(self):
        self.proxy.terminate()
        return self.proxy.communicate()


both_fronts = pytest.mark.parametrize("front", [Stdio, Http])


def with_sessions(upstream):
    def behave(handler):
        if handler.message.get("method") == "initialize":
            server.alive = f"s{len(server.seen)}"
            greeting = result(handler.message, protocolVersion="2025-11-25")
            handler.reply(200, greeting, mcp_session_id=server.alive)
        elif handler.headers["mcp-session-id"] == server.alive:
            handler.usual()
        else:
            handler.reply(404)

    server = upstream(behave)
    return server


def private_tls(user):
    """For a server whose certificate the CA in `ca/ca.pem` signed."""
    (user.folder / "ca").mkdir()
    new = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes"]
    user.run(*new, "-keyout", "ca.key", "-out", "ca/ca.pem", "-subj", "/CN=ca")
    names = [
        "-addext",
        "subjectAltName=IP:127.0.0.1,DNS:intranet.test",
        "-addext",
        "basicConstraints=CA:FALSE",
    ]
    user.run(
        *new,
        "-keyout",
        "key",
        "-out",
        "cert",
        "-subj",
        "/CN=a",
        "-CA",
        "ca/ca.pem",
        "-CAkey",
        "ca.key",
        *names,
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(user.folder / "cert", user.folder / "key")
    return tls


def tunnel_to(server):
    """A proxy for which every name is that server's."""

    def behave(handler):
        handler.reply(200, content_type="text/plain")
        with socket.create_connection(server.server_address) as far:
            peers = {far: handler.connection, handler.connection: far}
            while data := (ready := select.select(list(peers), [], [])[0][0]).recv(1 << 16):
                peers[ready].sendall(data)

    return behave
