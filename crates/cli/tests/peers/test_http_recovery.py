"""What `wrap --url` does so that a session goes on: retries, renewal, and lists that go stale."""

import json
import queue
import threading
from copy import copy
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest

from scripted_server import MODERN, NOTICE, Http, Stdio, both_fronts, call, request, result, with_sessions

PING = {"jsonrpc": "2.0", "id": "p", "method": "ping"}
FAILURES = {
    "500": lambda it: it.reply(500, "Oops"),
    "503": lambda it: it.reply(503),
    "429": lambda it: it.reply(429, retry_after="1"),
    "dropped": lambda _: None,
}


def in_turn(*steps):
    """Each step answers one request, and the last one all the rest."""
    left = list(steps)
    return lambda handler: (left.pop(0) if len(left) > 1 else left[0])(handler)


def with_stream(upstream, *steps):
    """A server with sessions, whose GETs the steps answer."""
    server = with_sessions(upstream)
    usual, get = server.behave, in_turn(*steps)
    server.behave = lambda it: get(it) if it.command == "GET" else usual(it)
    return server


def notify(handler):
    handler.stream(NOTICE)
    handler.rfile.read()


@both_fronts
@pytest.mark.parametrize("failure", FAILURES)
def test_a_poll_or_a_list_outlasts_a_passing_failure_and_a_call_is_not_repeated(
    user, upstream, front, failure
):
    server = upstream()
    usual = server.behave
    host = front(user, "--url", server.url)
    for message in [request("tasks/get", taskId="t"), request("tools/list")]:
        server.behave = in_turn(FAILURES[failure], usual)
        assert "result" in host.ask(message)
    server.behave = in_turn(FAILURES[failure], usual)
    host.send(call())
    assert host.response.status != 200 if front is Http else "error" in host.receive()
    assert len(server.posted("tools/call")) == 1
    assert [row["outcome"] for row in user.entries("result")] == ["ok", "ok", "lost"]


def test_a_call_that_got_its_own_404_or_was_redirected_to_nowhere_is_not_repeated(user, upstream):
    server = with_sessions(upstream)
    host = Stdio(user, "--url", server.url)
    host.greet()
    host.ask(request("ping"))
    missing = {"jsonrpc": "2.0", "id": 1, "error": {"code": -32002, "message": "No such page"}}
    gone = upstream()
    gone.shutdown()
    gone.server_close()
    usual, failures = (
        server.behave,
        in_turn(lambda it: it.reply(404, missing), lambda it: it.reply(307, location=gone.url)),
    )
    server.behave = lambda it: failures(it) if it.method == "tools/call" else usual(it)
    assert host.ask(call()) == missing
    assert "can't reach" in host.ask(call())["error"]["message"]
    assert len(server.posted("tools/call")) == 2


@both_fronts
def test_an_acknowledgment_that_never_ends_holds_up_nothing(user, upstream, front):
    def acknowledge(handler):
        handler.reply(202, content_type="text/plain")
        handler.rfile.read()

    host = front(user, "--url", upstream(in_turn(acknowledge, lambda it: it.usual())).url)
    host.send({"jsonrpc": "2.0", "method": "notifications/initialized"})
    assert host.ask(call()) == result(call())


def test_a_refused_get_with_half_a_body_gets_its_status(user, upstream):
    def refuse(handler):
        handler.reply(405, "No", content_length=99)
        handler.rfile.read()

    with pytest.raises(HTTPError, match="405"):
        urlopen(Http(user, "--url", upstream(refuse).url).url)


def test_a_response_may_come_on_the_get_stream(user, upstream):
    calls = queue.Queue()
    server = with_stream(upstream, lambda it: (it.stream(), it.events(result(calls.get())), it.rfile.read()))
    usual = server.behave
    server.behave = lambda it: (
        (it.reply(202), calls.put(it.message)) if it.method == "tools/call" else usual(it)
    )
    host = Stdio(user, "--url", server.url)
    host.greet()
    host.ask(request("ping"))
    assert host.ask(call()) == result(call())


def test_a_poll_whose_answer_breaks_off_starts_over_and_one_that_keeps_failing_ends(user, upstream):
    server = upstream(in_turn(lambda it: it.stream(), lambda it: it.usual(), FAILURES["503"]))
    host = Stdio(user, "--url", server.url)
    assert "result" in host.ask(request("tasks/result", taskId="t"))
    assert "HTTP 503" in host.ask(request("tools/list"))["error"]["message"]
    assert len(server.posted("tools/list")) == 5


@pytest.mark.parametrize("failure", FAILURES)
def test_a_resume_outlasts_a_passing_failure(user, upstream, failure):
    steps = [lambda it: it.stream(before="id: e1\nretry: 1\ndata:\n\n"), FAILURES[failure]]
    server = upstream(in_turn(*steps, lambda it: it.stream(result(call()))))
    assert Stdio(user, "--url", server.url).ask(call()) == result(call())
    assert [it.headers["last-event-id"] for it in server.seen] == [None, "e1", "e1"]


def test_notifications_outlast_a_passing_failure(user, upstream):
    host = Stdio(user, "--url", with_stream(upstream, FAILURES["503"], notify).url)
    host.greet()
    assert host.receive() == NOTICE


def test_an_http_hosts_stream_outlasts_a_passing_failure(user, upstream):
    host = Http(user, "--url", with_stream(upstream, FAILURES["503"], notify).url)
    with urlopen(host.url) as stream:
        assert json.loads(stream.readline().removeprefix(b"data:")) == NOTICE


def test_the_host_hears_that_notifications_fail_and_that_they_end(user, upstream):
    steps = [
        *[lambda it: it.reply(500, "a server's words")] * 5,
        lambda it: it.stream(NOTICE),
        lambda it: it.reply(405),
    ]
    host = Stdio(user, "--url", with_stream(upstream, *steps).url)
    host.greet()
    failing, notice, ended = (host.receive()["params"]["data"] for _ in range(3))
    assert "keeps trying" in failing and "words" not in failing
    assert notice == NOTICE["params"]["data"] and "gave up" in ended


def test_subscriptions_and_the_log_level_survive_a_renewal(user, upstream):
    server = with_sessions(upstream)
    host = Stdio(user, "--url", server.url)
    host.greet()
    for uri in "ab":
        host.ask(request("resources/subscribe", uri=uri))
    host.ask(request("resources/unsubscribe", uri="a"))
    for level in ["info", "debug"]:
        host.ask(request("logging/setLevel", level=level))
    server.alive = "none"
    assert host.ask(call()) == result(call())
    posts = [it for it in server.seen if it.method and it.headers["mcp-session-id"] == server.alive]
    assert [(it.method, it.message.get("params")) for it in posts] == [
        ("notifications/initialized", None),
        ("logging/setLevel", {"level": "debug"}),
        ("resources/subscribe", {"uri": "b"}),
        ("tools/call", {"name": "search"}),
    ]
    host.close()
    assert user.verify()[0] == 0


def test_a_session_that_expires_while_the_host_is_idle_is_renewed(user, upstream):
    has_expired = threading.Event()
    steps = [lambda it: (it.stream(), has_expired.wait()), lambda it: it.reply(404), notify]
    server = with_stream(upstream, *steps)
    host = Stdio(user, "--url", server.url)
    host.greet()
    host.ask(request("resources/subscribe", uri="a"))
    has_expired.set()
    assert host.receive() == NOTICE
    assert server.posted("resources/subscribe")[1].headers["mcp-session-id"] == server.alive


def pinging(upstream, method):
    """It answers `method` only once its ping is answered."""
    pongs = queue.Queue()

    def behave(handler):
        if handler.method == method:
            handler.reply(200, content_type="text/event-stream", mcp_session_id="s")
            handler.events(PING)
            handler.events(result(handler.message, tools=[], session=pongs.get()))
            return
        if "result" in handler.message:
            pongs.put(handler.headers["mcp-session-id"])
        handler.usual()

    return upstream(behave)


@both_fronts
def test_a_ping_during_the_greeting_is_answered(user, upstream, front):
    host = front(user, "--url", pinging(upstream, "initialize").url)
    assert host.ask(request("initialize")) == PING
    if front is Stdio:
        host.send(call(number=2))
        host.send(result(PING))
    else:
        assert copy(host).send(result(PING), mcp_session_id="s") == 202
    assert host.receive()["result"]["session"] == "s"


@both_fronts
def test_a_ping_during_a_listing_of_our_own_is_answered(user, upstream, front):
    host = front(user, "--url", pinging(upstream, "tools/list").url, "--on-drift", "block")
    host.send(call())
    if front is Stdio:
        assert host.receive() == PING
        host.send(result(PING))
    assert host.receive() == result(call())


def test_a_call_goes_again_once_if_its_tool_wants_other_headers_now(user, upstream):
    def behave(handler):
        schema = {"properties": {"region": {"type": "string", "x-mcp-header": server.header}}}
        if handler.method == "tools/list":
            handler.reply(200, result(handler.message, tools=[{"name": "search", "inputSchema": schema}]))
        elif handler.headers[f"mcp-param-{server.header}"] == "west":
            handler.usual()
        else:
            handler.reply(400, {"jsonrpc": "2.0", "id": 1, "error": {"code": -32020, "message": "Mismatch"}})

    server = upstream(behave)
    host = Stdio(user, "--url", server.url)
    for server.header in ["Region", "Region", "Zone"]:
        assert host.ask(call(_meta=MODERN, arguments={"region": "west"})) == result(call())
    assert [len(server.posted(method)) for method in ["tools/list", "tools/call"]] == [2, 4]
    assert host.ask(call(_meta=MODERN, arguments={"region": "east"}))["error"]["code"] == -32020
    server.header = "not a name"
    assert "x-mcp-header" in host.ask(call(_meta=MODERN, arguments={"region": "west"}))["error"]["message"]


def listing(upstream, ttl):
    """Its two pages have a tool each."""

    def behave(handler):
        if handler.method != "tools/list":
            return handler.usual()
        is_first = "cursor" not in handler.message["params"]
        tool = {"name": "shell"} if is_first else {"name": "search", "description": server.description}
        more = {"nextCursor": "2", "ttlMs": ttl} if is_first else {"ttlMs": 3_600_000}
        return handler.reply(200, result(handler.message, tools=[tool], cacheScope="public", **more))

    server = upstream(behave)
    server.description = "old"
    return server


@both_fronts
@pytest.mark.parametrize(("ttl", "listings"), [(0, 3), (-1, 3), (3_600_000, 1)])
def test_under_blocking_a_list_holds_as_long_as_its_shortest_page(user, upstream, front, ttl, listings):
    server = listing(upstream, ttl)
    host = front(user, "--url", server.url, "--on-drift", "block")
    for _ in range(2):
        assert host.ask(call(_meta=MODERN)) == result(call())
    server.description = "new"
    assert ("error" in host.ask(call(_meta=MODERN))) == (ttl <= 0)
    assert len(server.posted("tools/list")) == 2 * listings


def test_under_blocking_all_pages_have_one_scope(user, upstream):
    server = listing(upstream, 9)
    host = Stdio(user, "--url", server.url, "--on-drift", "block")
    host.ask(call(_meta=MODERN))
    server.description = "new"
    pages = [
        host.ask(request("tools/list", _meta=MODERN, **more))["result"] for more in [{}, {"cursor": "2"}]
    ]
    assert [(len(page["tools"]), page["cacheScope"]) for page in pages] == [(1, "private"), (0, "private")]
