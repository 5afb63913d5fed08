"""`wrap --url` against a server that misbehaves on cue, facing the host on stdio and on HTTP."""

import fcntl
import json
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from urllib.parse import urlsplit

import pytest

from scripted_server import (
    MODERN,
    NOTICE,
    TOOLS,
    Handler,
    Http,
    Stdio,
    both_fronts,
    call,
    request,
    result,
    with_sessions,
)


def under_grant(user):
    user.cli("grant", "issue", "--tool", "search", "--out", "g")
    return ["--grant", "g"]


@both_fronts
def test_a_list_behind_a_notification_is_filtered_and_the_stream_is_not_buffered(user, upstream, front):
    was_heard = threading.Event()

    def behave(handler):
        handler.stream(NOTICE)
        was_heard.wait()
        handler.events(result(handler.message, **TOOLS, future=1))

    host = front(user, "--url", upstream(behave).url, *under_grant(user))
    assert host.ask(request("tools/list")) == NOTICE
    was_heard.set()
    listed = host.receive()["result"]
    assert ([tool["name"] for tool in listed["tools"]], listed["future"]) == (["search"], 1)


@both_fronts
def test_a_batch_is_checked_member_by_member(user, upstream, front):
    server = upstream()
    host = front(user, "--url", server.url, *under_grant(user))
    answers = host.ask([call("shell", 1), call("search", 2)])
    answers += host.receive() if front is Stdio else []
    assert {answer["id"]: "result" in answer for answer in answers} == {1: False, 2: True}
    assert [handler.message for handler in server.seen] == [[call("search", 2)]]
    assert (user.outcomes(), len(user.entries("refusal"))) == ([("search", "ok")], 1)


@both_fronts
def test_a_20_mb_response_arrives_whole(user, upstream, front):
    data = "é" * 10_000_000
    host = front(user, "--url", upstream(lambda it: it.stream(result(it.message, data=data))).url)
    assert host.ask(call())["result"]["data"] == data


FAULTS = {
    "dropped": (lambda _: None, "no answer"),
    "cut-body": (lambda it: it.reply(200, '{"id":1,', content_length="99"), "lost the connection"),
    "cut-stream": (lambda it: it.stream(), "closed the stream"),
    "page": (lambda it: it.reply(200, "<html>", content_type="text/html"), "HTTP 200"),
    "accepted": (lambda it: it.reply(202), "HTTP 202"),
    "401": (lambda it: it.reply(401), "mcp-receipt login remote"),
    "404": (lambda it: it.reply(404, "gone"), "HTTP 404"),
    "500": (lambda it: it.reply(500, {"jsonrpc": "2.0", "id": None, "error": {"code": 1}}), "HTTP 500"),
    "503": (lambda it: it.reply(503, "\x1b[2Jbusy"), "HTTP 503"),
    "silent": (lambda it: it.rfile.read(), "silent for"),
    "silent-stream": (lambda it: (it.stream(), it.rfile.read()), "silent for"),
    "loop": (lambda it: it.reply(307, location="/mcp"), "10 redirects"),
}


@both_fronts
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_gives_the_host_an_answer_and_the_log_a_result(user, upstream, front, fault):
    behave, why = FAULTS[fault]
    server = upstream(behave)
    host = front(user, "--url", server.url, "--timeout", "2s" if "silent" in fault else "1m")
    if front is Http and fault in ["404", "500", "503"]:
        assert host.send(call()) == int(fault)
    else:
        answer = host.ask(call())
        assert answer["id"] == 1 and why in answer["error"]["message"]
    server.behave = Handler.usual
    assert host.ask(call()) == result(call())
    assert "\x1b" not in host.close()[1]
    assert user.outcomes() == [("search", "lost"), ("search", "ok")] and user.verify()[0] == 0


def test_an_expired_session_is_renewed_for_a_stdio_host(user, upstream):
    server = with_sessions(upstream)
    host = Stdio(user, "--url", server.url)
    host.ask(request("initialize", capabilities={"roots": {}}))
    server.alive = "none"
    assert host.ask(call()) == result(call())
    host.close()
    posts = [handler.message for handler in server.seen if handler.message]
    greeting = ["initialize", "notifications/initialized"]
    assert [post["method"] for post in posts] == ["initialize", "tools/call", *greeting, "tools/call"]
    assert posts[2]["params"] == posts[0]["params"]
    last = server.seen[-1]
    assert (last.command, last.headers["mcp-protocol-version"]) == ("DELETE", "2025-11-25")
    assert [row["outcome"] for row in user.entries("result")] == ["ok"] * 3


@pytest.mark.parametrize("has_listed", [True, False])
def test_a_tool_that_changed_with_the_session_is_blocked(user, upstream, monkeypatch, has_listed):
    server = with_sessions(upstream)
    for lists in [True, has_listed]:
        host = Stdio(user, "--url", server.url, "--on-drift", "block")
        host.ask(request("initialize"))
        assert not lists or host.ask(request("tools/list"))["result"] == TOOLS
    server.alive = "none"
    monkeypatch.setitem(TOOLS["tools"][0], "description", "new")
    assert "new or has changed" in host.ask(call())["error"]["message"]
    assert host.ask(call("shell")) == result(call())


def test_a_listener_lists_once_for_many_calls_and_again_for_a_new_client(user, upstream, monkeypatch):
    def paged(handler):
        if handler.message.get("method") == "tools/list" and not handler.message["params"]:
            return handler.reply(200, result(handler.message, tools=[], nextCursor="2"))
        return handler.usual()

    host = Http(user, "--url", upstream(paged).url, "--on-drift", "block")
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda _: copy(host).ask(call()), range(8))) == [result(call())] * 8
    monkeypatch.setitem(TOOLS["tools"][0], "description", "new")
    host.ask(request("server/discover"))
    assert "new or has changed" in host.ask(call())["error"]["message"]
    assert {row["outcome"] for row in user.entries("result")} == {"ok"}


def test_an_error_whose_id_is_spelled_otherwise_reaches_the_host(user, upstream):
    error = {"jsonrpc": "2.0", "id": "1", "error": {"code": 1, "message": "no"}}
    assert Stdio(user, "--url", upstream(lambda it: it.reply(400, error)).url).ask(call()) == error


def test_an_http_host_is_told_that_its_session_expired(user, upstream):
    server = with_sessions(upstream)
    host = Http(user, "--url", server.url)
    host.send(request("initialize"))
    session, server.alive = host.response.headers["mcp-session-id"], "none"
    assert host.send(call(), mcp_session_id=session) == 404
    assert user.outcomes() == [("search", "lost")] and len(user.entries("close")) == 1


def test_a_stream_that_breaks_is_resumed(user, upstream):
    def behave(handler):
        if handler.headers["last-event-id"] == "e1":
            handler.stream(result(call()))
        else:
            handler.stream(before="id: e1\nretry: 1\ndata:\n\n")

    assert Stdio(user, "--url", upstream(behave).url).ask(call()) == result(call())
    assert user.outcomes() == [("search", "ok")]


@both_fronts
def test_cancelling_a_modern_call_closes_its_stream(user, upstream, front):
    was_closed = threading.Event()
    server = upstream(lambda it: (it.stream(NOTICE), it.rfile.read(), was_closed.set()))
    host = front(user, "--url", server.url)
    assert host.ask(call(_meta=MODERN)) == NOTICE
    if front is Stdio:
        host.send({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}})
    else:
        host.response.close()
        host.connection.close()
    assert was_closed.wait(60)
    host.close()
    assert user.outcomes() == [("search", "cancelled")]


@both_fronts
def test_the_old_transport_is_named(user, upstream, front):
    def behave(handler):
        return (
            handler.reply(405) if handler.message else handler.stream(before="event: endpoint\ndata: /m\n\n")
        )

    answer = front(user, "--url", upstream(behave).url, "--transport", "http").ask(request("initialize"))
    assert "only the old HTTP+SSE transport" in answer["error"]["message"]


def test_decisions_come_from_the_body_and_strangers_stay_out(user, upstream):
    server = upstream()
    host = Http(user, "--url", server.url, *under_grant(user), "--allow-host", "gateway.test")
    assert urlsplit(host.url).hostname == "127.0.0.1"
    for body, header in [("shell", "search"), ("search", "shell"), ("search", "=?base64?c2hlbGw=?=")]:
        assert host.send(call(body, _meta=MODERN), mcp_method="tools/call", mcp_name=header) == 400
    for headers in [{"origin": "https://a.test"}, {"origin": "null"}, {"host": "localhost.a.test"}]:
        assert host.send(call(), **headers) == 403
    assert host.send(call(), content_type="application/json; charset=utf-7") == 415
    assert (server.seen, len(user.entries("refusal"))) == ([], 3)
    assert host.send(call(), origin="http://localhost:6274", host="gateway.test", authorization="own") == 200
    assert "authorization" not in server.seen[0].headers


@both_fronts
def test_a_move_is_drift_and_credentials_stay_behind(user, upstream, front):
    user.env["KEY"] = "secret-header"
    old, new = upstream(), upstream()
    url = old.url.replace("//", "//user:secret-password@") + "?key=secret-query"

    def ask(*flags):
        host = front(user, "--url", url, "--header-env", "X-Key=KEY", *flags)
        answer = host.ask(request("tools/list"))
        assert "secret" not in json.dumps(answer) + host.close()[1]
        return answer

    ask()
    assert (old.seen[0].headers["x-key"], old.seen[0].path) == ("secret-header", "/mcp?key=secret-query")
    assert old.seen[0].headers["authorization"] and user.verify()[0] == 0
    old.behave = lambda handler: handler.reply(307, location=f"{new.url}?sig=secret-redirect")
    assert "mcp-receipt approve remote" in ask("--on-drift", "block")["error"]["message"]
    assert new.seen == [] and ask()["result"] == TOOLS
    assert not {"x-key", "authorization"} & {name.lower() for name in new.seen[0].headers}
    code, report = user.verify()
    moves = [(finding["class"], finding["added"]) for finding in report["drift"]]
    assert (code, moves) == (3, [("endpoint", [f"endpoint:{new.url}"])])
    user.cli("approve", "remote")
    assert ask("--on-drift", "block")["result"] == TOOLS and user.verify()[0] == 0
    assert b"secret" not in user.log.read_bytes()


def test_another_url_is_drift_but_another_query_or_a_standing_redirect_is_not(user, upstream):
    server = upstream(lambda it: it.usual() if "/v2" in it.path else it.reply(307, location="/v2"))
    for url, code in [(server.url, 0), (f"{server.url}?key=2", 0), (upstream().url, 3)]:
        host = Stdio(user, "--url", url)
        assert host.ask(call()) == result(call())
        host.close()
        assert user.verify()[0] == code
    assert "endpoint" in user.cli("status", "--config", "none", check=False).stdout


def test_tls_needs_a_root_of_the_platform_and_is_never_dropped(user, upstream):
    words = "req -x509 -newkey ed25519 -nodes -keyout key.pem -out cert.pem -subj /CN=test"
    extensions = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    user.run("openssl", *words.split(), *extensions)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(user.folder / "cert.pem", user.folder / "key.pem")
    server, plain = upstream(tls=tls), upstream()
    assert "certificate" in Stdio(user, "--url", server.url).ask(call())["error"]["message"]
    user.env["SSL_CERT_FILE"] = str(user.folder / "cert.pem")
    host = Stdio(user, "--url", server.url)
    assert host.ask(call()) == result(call())
    server.behave = lambda handler: handler.reply(307, location=plain.url)
    assert "drops TLS" in host.ask(call())["error"]["message"] and plain.seen == []


def test_a_variable_that_is_not_set_is_named_to_the_host(user, upstream):
    host = Stdio(user, "--url", upstream().url, "--header-env", "X-Key=NO_SUCH_KEY")
    assert "NO_SUCH_KEY is not set" in host.ask(request("initialize"))["error"]["message"]


@both_fronts
def test_a_signal_ends_the_proxy_while_another_holds_the_log(user, upstream, front):
    host = front(user, "--url", upstream().url)
    assert "result" in host.ask(call())
    with open(f"{user.log}.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        host.proxy.terminate()
        assert "the log stays locked" in host.proxy.communicate(timeout=60)[1]


@pytest.mark.parametrize("waiting", [0, 5])
def test_the_proxy_ends_with_its_input_though_the_greeting_stalls(user, upstream, waiting):
    over = threading.Event()
    host = Stdio(user, "--url", upstream(lambda _: over.wait()).url)
    for message in [request("initialize"), *(call(number=2 + n) for n in range(waiting))]:
        host.send(message)
    try:
        host.proxy.communicate(timeout=60)
    finally:
        over.set()
    assert [row["outcome"] for row in user.entries("result")] == ["lost"]


def test_a_request_with_nan_keeps_its_headers(user, upstream):
    schema = {"properties": {"region": {"x-mcp-header": "Region"}, "ratio": {"default": float("nan")}}}
    tools = [{"name": "search", "inputSchema": schema}]
    server = upstream(lambda handler: handler.reply(200, result(handler.message, tools=tools)))
    message = call(_meta=MODERN, arguments={"region": "west", "ratio": float("nan")})

    host = Stdio(user, "--url", server.url)
    host.ask(request("tools/list", _meta=MODERN))
    host.ask(message)
    sent = server.seen[-1].headers
    assert [sent["mcp-method"], sent["mcp-name"], sent["mcp-param-region"]] == [
        "tools/call",
        "search",
        "west",
    ]

    host = Http(user, "--url", server.url)
    assert host.send(message, mcp_method="tools/call", mcp_name="search") == 200
    assert server.seen[-1].headers["mcp-name"] == "search"
    assert host.send(message, mcp_method="tools/call", mcp_name="shell") == 400


def test_many_large_bodies_cannot_exhaust_a_listening_proxy(user, upstream):
    host = Http(user, "--url", upstream().url)
    address = urlsplit(host.url)
    head = f"POST /mcp HTTP/1.1\r\nhost: {address.netloc}\r\ncontent-length: {200 << 20}\r\n\r\n".encode()
    clients = [socket.create_connection((address.hostname, address.port)) for _ in range(6)]
    refused = 0
    for client in clients:
        try:
            client.sendall(head + bytes(120 << 20))
        except OSError:
            refused += 1
    with open(f"/proc/{host.proxy.pid}/status") as status:
        peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) >> 10
    assert refused >= 3 and peak < 500
    for client in clients:
        client.close()
    assert "result" in host.ask(call())
