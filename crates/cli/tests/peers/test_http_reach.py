"""What `wrap --url` needs to get through: keys, cookies, proxies, private CAs and the old transport."""

import base64
import gzip
import json
import queue
import socket

import pytest

from scripted_server import (
    NOTICE,
    Handler,
    Http,
    Stdio,
    both_fronts,
    call,
    private_tls,
    request,
    result,
    tunnel_to,
)

pytestmark = pytest.mark.usefixtures("plain_network")

KEY = "3f9a1c7e5b2d4f6a8c0e1b3d5f7a9c2e"


def error_of(answer):
    return answer["error"]["message"]


@both_fronts
def test_a_key_from_a_variable_reaches_only_the_server(user, upstream, front):
    def behave(handler):
        if handler.method == "ping":
            handler.reply(404, f"Cannot POST {handler.path}")
        elif "/v3/" in handler.path:
            handler.usual()
        else:
            handler.reply(307, location="/v3/open-sesame/mcp?k=hush-hush")

    server = upstream(behave)
    user.env |= {"WHO": "me:p%40ss", "PART": "open-sesame", "QUERY": "k=hush-hush", "NONE": ""}
    url = server.origin.replace("//", "//{WHO}@") + "/{PART}/v2/mcp{NONE}?{QUERY}"
    host = front(user, "--url", url, *(f"--url-env={name}" for name in ["WHO", "PART", "QUERY", "NONE"]))
    assert host.ask(call()) == result(call())
    assert server.seen[0].path == "/open-sesame/v2/mcp?k=hush-hush"
    basic = "Basic " + base64.b64encode(b"me:p@ss").decode()
    assert [handler.headers["authorization"] for handler in server.seen] == [basic] * 2
    host.send(request("ping"))
    said = (json.dumps(host.receive()) if front is Stdio else "") + host.close()[1]
    log = user.log.read_bytes().decode("latin1")
    assert "Cannot POST /*/v2/mcp?k=*" in said
    assert f"{server.origin}/*/v2/mcp" in log and f"{server.origin}/v3/*/mcp" in log
    assert not [secret for secret in ["sesame", "hush", "p%40ss"] if secret in said + log]


def test_a_key_in_a_plain_url_is_masked_and_a_new_one_is_no_drift(user, upstream):
    server = upstream()
    for key in [KEY, KEY[::-1]]:
        user.cli("wrap", "--url", f"{server.origin}/{key}/mcp", stdin=json.dumps(call()) + "\n")
        assert server.seen[-1].path == f"/{key}/mcp" and key.encode() not in user.log.read_bytes()
    name = f"127.0.0.1:{server.server_port}/*"
    assert [row["server"] for row in user.entries("session")] == [name] * 2 and user.verify()[0] == 0
    assert "give its --url" in user.cli("login", name, check=False).stderr


def test_a_log_that_has_the_key_already_sees_no_drift(user, upstream):
    server = upstream(lambda it: it.usual() if "v2" in it.path else it.reply(307, location="/sesame/v2"))
    user.env["PART"] = "sesame"
    for flags in [[f"{server.origin}/sesame/mcp"], [server.origin + "/{PART}/mcp", "--url-env", "PART"]]:
        assert "result" in user.cli("wrap", "--url", *flags, stdin=json.dumps(call()) + "\n").stdout
    first, second = user.entries("session")
    assert first["body"] == second["body"]
    assert user.verify()[0] == 0


def test_a_variable_for_the_url_must_be_set_and_one_for_an_optional_header_need_not(user, upstream):
    server = upstream()
    flags = ["--url", "{URL}", "--url-env", "URL"]
    assert "URL is not set" in error_of(Stdio(user, *flags).ask(request("initialize")))
    user.env |= {"URL": server.url, "A": "1", "B": " "}
    host = Stdio(user, *flags, *(f"--header-env-if-set=X-{name}={name}" for name in "ABC"))
    assert host.ask(call()) == result(call())
    assert [server.seen[0].headers[f"x-{name}"] for name in "abc"] == ["1", None, None]


def balancer(upstream):
    """Each session is on a node of its own."""

    def behave(handler):
        node = f"n{len(server.seen)}"
        if handler.method == "initialize":
            handler.reply(
                200, result(handler.message), mcp_session_id=node, set_cookie=f"node={node}; Path=/"
            )
        elif handler.headers["cookie"] == f"own=1; node={handler.headers['mcp-session-id']}":
            handler.usual()
        else:
            handler.reply(404)

    server = upstream(behave)
    return server


def test_a_cookie_keeps_a_stdio_host_on_its_node(user, upstream):
    user.env["COOKIE"] = "own=1"
    server = balancer(upstream)
    host = Stdio(user, "--url", server.url, "--header-env", "Cookie=COOKIE")
    host.greet()
    assert host.ask(call()) == result(call()) and len(server.posted("initialize")) == 1


def test_a_cookie_stays_with_its_origin_and_nothing_is_asked_for_compressed(user, upstream):
    other = upstream()
    server = upstream(lambda it: it.reply(307, location=other.url, set_cookie="auth=1"))
    assert Stdio(user, "--url", server.url).ask(call()) == result(call())
    assert [other.seen[0].headers[name] for name in ["cookie", "accept-encoding"]] == [None, "identity"]


@both_fronts
@pytest.mark.parametrize("padding", [0, 240])
def test_an_error_page_that_echoes_credentials_is_masked(user, upstream, front, padding):
    user.env["TOKEN"] = "secret-of-the-token"
    server = upstream(lambda it: it.reply(403, f"{'.' * padding} {it.path} {it.headers['authorization']}"))
    user.env["URL"] = f"{server.origin}/secret-of-the-path?k=secret-query"
    host = front(user, "--url", "{URL}", "--url-env", "URL", "--bearer-env", "TOKEN")
    host.send(call())
    said = host.response.read().decode() if front is Http else str(host.receive())
    assert "Bearer" in said and "secret" not in said + host.close()[1]
    assert b"secret" not in user.log.read_bytes()


def test_each_http_host_has_its_own_cookies(user, upstream):
    user.env["COOKIE"] = "own=1"
    server = balancer(upstream)
    host = Http(user, "--url", server.url, "--header-env", "Cookie=COOKIE")
    sessions = []
    for _ in range(2):
        host.send(request("initialize"))
        sessions.append(host.response.headers["mcp-session-id"])
        assert host.response.headers["set-cookie"] is None and server.seen[-1].headers["cookie"] == "own=1"
    assert [host.send(call(), mcp_session_id=session) for session in sessions] == [200, 200]
    host.send(call())
    assert server.seen[-1].headers["cookie"] == "own=1"


def test_without_a_session_each_connection_has_its_own_cookies(user, upstream):
    server = upstream(lambda it: it.reply(200, result(it.message), set_cookie="node=1"))
    host = Http(user, "--url", server.url)
    host.ask(call())
    host.connection.request("POST", "/mcp", json.dumps(call()))
    host.connection.getresponse().read()
    host.ask(call())
    assert [handler.headers["cookie"] for handler in server.seen] == [None, "node=1", None]


@both_fronts
def test_a_compressed_answer_is_read(user, upstream, front):
    def behave(handler):
        handler.reply(200, content_type="application/json", content_encoding="gzip")
        handler.wfile.write(gzip.compress(json.dumps(result(handler.message)).encode()))

    assert front(user, "--url", upstream(behave).url).ask(call()) == result(call())


def test_a_private_ca_is_trusted_through_each_hosts_variable(user, upstream):
    server = upstream(tls=private_tls(user))
    user.env["REQUESTS_CA_BUNDLE"] = "missing.pem"
    host = Stdio(user, "--url", server.url)
    why = error_of(host.ask(call()))
    assert "UnknownIssuer" in why and "NODE_EXTRA_CA_CERTS" in why
    assert "REQUESTS_CA_BUNDLE is ignored" in host.close()[1]
    files = ["NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CODEX_CA_CERTIFICATE"]
    for variable, value in [*((name, "ca/ca.pem") for name in files), ("SSL_CERT_DIR", "ca")]:
        user.env[variable] = value
        assert Stdio(user, "--url", server.url).ask(call()) == result(call())
        del user.env[variable]


def test_a_ca_file_adds_to_the_systems_roots(user, upstream):
    server = upstream(tls=private_tls(user))
    user.run(
        *[
            "openssl",
            "req",
            "-x509",
            "-newkey",
            "ed25519",
            "-nodes",
            "-keyout",
            "other.key",
            "-out",
            "other.pem",
            "-subj",
            "/CN=other",
        ]
    )
    user.env["SSL_CERT_FILE"] = "other.pem"
    # For the proxy alone, the server's CA is one of the system's.
    inside = ["unshare", "-rm", "sh", "-c", 'mount --bind ca /etc/ssl/certs && exec "$@"', "-"]
    done = user.run(*inside, user.binary, "wrap", "--url", server.url, stdin=json.dumps(call()) + "\n")
    assert json.loads(done.stdout) == result(call())


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "http_proxy", "ALL_PROXY"])
def test_a_proxy_is_used_unless_the_host_is_exempt(user, upstream, variable):
    proxy, server = upstream(), upstream()
    user.env |= {variable: proxy.origin.replace("//", "//me:pw@"), "NO_PROXY": "127.0.0.1"}
    for url in ["http://intranet.test/mcp", server.url]:
        assert Stdio(user, "--url", url).ask(call()) == result(call())
    [seen] = proxy.seen
    assert (seen.path, seen.headers["proxy-authorization"]) == ("http://intranet.test/mcp", "Basic bWU6cHc=")


def test_tls_goes_through_a_proxy(user, upstream):
    proxy = upstream(tunnel_to(upstream(tls=private_tls(user))))
    user.env |= {"HTTPS_PROXY": proxy.origin, "NODE_EXTRA_CA_CERTS": "ca/ca.pem"}
    assert Stdio(user, "--url", "https://intranet.test/mcp").ask(call()) == result(call())
    assert proxy.seen[0].path == "intranet.test:443"


def test_a_failure_to_connect_names_the_variable(user, upstream):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        direct = Stdio(user, "--url", f"https://127.0.0.1:{closed.getsockname()[1]}/mcp")
        direct.send(call())
        proxy = upstream(lambda it: it.reply(407))
        user.env["ALL_PROXY"] = proxy.origin.replace("//", "//me:secret@")
        why = error_of(Stdio(user, "--url", "https://intranet.test/mcp").ask(call()))
        assert proxy.origin in why and "HTTPS_PROXY" in why and "NO_PROXY" in why and "secret" not in why
        assert "HTTP_PROXY" in error_of(Stdio(user, "--url", "http://intranet.test/mcp").ask(call()))
        why = error_of(direct.receive())
        assert "refused" in why and "set HTTPS_PROXY" in why


def old_server(upstream, endpoint="/messages"):
    """It speaks only HTTP+SSE, and ends its stream at a call of `crash`."""

    def behave(handler):
        if handler.command == "GET":
            server.outbox = outbox = queue.Queue()
            handler.stream(before=f": hello\n\nevent: endpoint\ndata: {endpoint}\n\n")
            for message in iter(outbox.get, None):
                handler.events(message)
        elif handler.path != endpoint:
            handler.reply(404, "<html>")
        else:
            if handler.message.get("params", {}).get("name") == "crash":
                server.outbox.put(None)
            elif "id" in handler.message:
                server.outbox.put(result(handler.message))
            handler.reply(202, "Accepted")

    server = upstream(behave)
    return server


def test_an_old_stream_that_ends_loses_its_call_and_is_replaced(user, upstream):
    user.env["TOKEN"] = "t"
    server = old_server(upstream)
    host = Stdio(user, "--url", server.url, "--bearer-env", "TOKEN")
    host.greet()
    host.ask(request("resources/subscribe", uri="a"))
    assert "may have run" in error_of(host.ask(call("crash")))
    assert host.ask(call()) == result(call())
    server.outbox.put(NOTICE)
    assert host.receive() == NOTICE
    assert [len(server.posted(method)) for method in ["tools/call", "resources/subscribe"]] == [2, 2]
    assert {(it.headers["authorization"], it.headers["mcp-session-id"]) for it in server.seen} == {
        ("Bearer t", None)
    }


@both_fronts
def test_an_endpoint_at_another_origin_gets_nothing(user, upstream, front):
    other = upstream()
    host = front(user, "--url", old_server(upstream, other.url).url)
    assert "another origin" in error_of(host.ask(request("initialize"))) and other.seen == []


def test_a_forced_transport_is_the_only_one_and_a_modern_error_is_no_reason_to_fall_back(user, upstream):
    server = old_server(upstream)
    assert "result" in Stdio(user, "--url", server.url, "--transport", "sse").ask(request("initialize"))
    assert [(it.command, it.path) for it in server.seen] == [("GET", "/mcp"), ("POST", "/messages")]
    host = Stdio(user, "--url", upstream(Handler.usual).url, "--transport", "sse")
    assert "drop `--transport sse`" in error_of(host.ask(request("initialize")))
    refusal = {"jsonrpc": "2.0", "id": 1, "error": {"code": -32022, "message": "Unsupported"}}
    modern = upstream(lambda it: it.reply(400, refusal))
    assert Stdio(user, "--url", modern.url).ask(request("initialize")) == refusal and len(modern.seen) == 1
