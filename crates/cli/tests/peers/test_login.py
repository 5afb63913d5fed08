"""`login`, and the tokens in `wrap --url`, against an authorization server that does what a test says."""

import base64
import json
import sys
import urllib.request
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest

from conftest import HERE
from scripted_server import MODERN, Stdio, both_fronts, call, private_tls, request, result, tunnel_to

pytestmark = pytest.mark.usefixtures("plain_network")


class Protected:
    """An MCP server that challenges only POST, and its authorization server. A tool is its own scope."""

    def __init__(self, upstream, host="127.0.0.1", **options):
        self.server = upstream(self.behave, **options)
        self.origin = f"{urlsplit(self.server.origin).scheme}://{host}:{self.server.server_port}"
        self.url = f"{self.origin}/mcp"
        self.client = {"client_id": "c"}
        self.tokens, self.scopes, self.missing = {}, [], 0
        self.metadata = {
            "issuer": f"{self.origin}/as",
            "code_challenge_methods_supported": ["S256"],
            "token_endpoint_auth_methods_supported": ["client_secret_basic", "client_secret_post"],
        } | {
            f"{name}_endpoint": f"{self.origin}/as/{name}"
            for name in ["authorization", "token", "registration"]
        }

    def behave(self, handler):
        resource = {"resource": self.url, "authorization_servers": [f"{self.origin}/as"]}
        documents = {
            "/meta": resource | {"scopes_supported": ["search", "shell", "admin"]},
            "/.well-known/oauth-authorization-server/as": self.metadata,
        }
        path = urlsplit(handler.path).path
        if path == "/meta" and self.missing:
            self.missing -= 1
            handler.reply(404)
        elif path in documents:
            handler.reply(200, documents[path])
        elif path == "/as/registration":
            handler.reply(201, self.client)
        elif path == "/as/token":
            self.issue(handler)
        elif (handler.command, path) == ("POST", "/mcp"):
            self.serve(handler)
        else:
            handler.reply(404)

    def issue(self, handler):
        form = dict(parse_qsl(handler.body.decode()))
        secret = self.client.get("client_secret")
        if self.client.get("token_endpoint_auth_method") == "client_secret_post":
            is_known = form.get("client_secret") == secret
        else:
            basic = "Basic " + base64.b64encode(f"{self.client['client_id']}:{secret}".encode()).decode()
            is_known = handler.headers["authorization"] == (secret and basic)
        if not is_known or form["resource"] != self.url:
            return handler.reply(401, {"error": "invalid_client"})
        token = f"t{len(self.server.seen)}"
        self.tokens[f"Bearer {token}"] = self.scopes
        return handler.reply(200, {"access_token": token, "token_type": "Bearer", "refresh_token": "r"})

    def serve(self, handler):
        scopes = self.tokens.get(handler.headers["authorization"])
        needed = handler.message.get("params", {}).get("name", "search")
        challenge = f'Bearer resource_metadata="{self.origin}/meta", scope="{needed}"'
        if scopes is None:
            handler.reply(401, www_authenticate=challenge)
        elif needed not in scopes:
            handler.reply(403, www_authenticate=f'{challenge}, error="insufficient_scope"')
        else:
            handler.usual()

    def log_in(self, user, *flags):
        """Agrees as a browser would, and returns what was asked."""
        login = user.start(user.binary, "login", "remote", "--url", self.url, "--no-browser", *flags)
        line = login.stderr.readline()
        assert ", open " in line, line
        asked = dict(parse_qsl(urlsplit(line.split()[-1]).query))
        self.scopes = asked["scope"].split()
        back = asked["redirect_uri"] + "?" + urlencode({"code": "x", "state": asked["state"]})
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(back).close()
        assert login.wait() == 0, login.stderr.read()
        return asked

    def assert_refreshes(self, user):
        self.tokens.clear()
        assert Stdio(user, "--url", self.url).ask(call()) == result(call())


def login_file(user):
    [file] = (user.log.parent / "logins").glob("*.json")
    return file


@both_fronts
def test_a_login_asks_for_the_challenged_scope_and_steps_up(user, upstream, front):
    server = Protected(upstream)
    assert server.log_in(user)["scope"] == "search"
    host = front(user, "--url", server.url)
    assert host.ask(call()) == result(call())
    for tool, scope in [("shell", "search shell"), ("admin", "search shell admin")]:
        why = host.ask(call(tool))["error"]["message"]
        assert f"scope `{tool}`" in why and "mcp-receipt login remote" in why
        assert server.log_in(user)["scope"] == scope
        assert host.ask(call(tool)) == result(call())
    assert server.log_in(user, "--scope", "shell")["scope"] == "shell"


@pytest.mark.parametrize("method", ["client_secret_basic", "client_secret_post"])
def test_a_secret_from_registration_is_kept_and_sent_as_agreed(user, upstream, method):
    server = Protected(upstream)
    server.client |= {"client_secret": "hush", "token_endpoint_auth_method": method}
    server.log_in(user)
    for _ in range(2):
        server.assert_refreshes(user)
    assert b"hush" not in user.log.read_bytes()


def test_a_preregistered_client_is_kept_for_refreshes_and_the_next_login(user, upstream):
    server = Protected(upstream)
    del server.metadata["registration_endpoint"]
    server.client = {"client_id": "mine", "client_secret": "hush"}
    assert "--client-id" in user.cli("login", "remote", "--url", server.url, check=False).stderr
    user.env["SECRET"] = "hush"
    server.log_in(user, "--client-id", "mine", "--client-secret-env", "SECRET")
    del user.env["SECRET"]
    server.assert_refreshes(user)
    assert server.log_in(user)["client_id"] == "mine"


def test_a_modern_server_that_checks_the_revision_first_gets_its_login(user, upstream):
    server = Protected(upstream)
    refusal = {"jsonrpc": "2.0", "id": 1, "error": {"code": -32020, "message": "No revision"}}
    serve = server.serve
    server.serve = lambda it: serve(it) if it.headers["mcp-protocol-version"] else it.reply(400, refusal)
    assert server.log_in(user)["scope"] == "search"
    login_file(user).unlink()
    # A host probes in one process, and falls back in another.
    for message in [request("server/discover", _meta=MODERN), request("initialize")]:
        assert "mcp-receipt login remote" in Stdio(user, "--url", server.url).ask(message)["error"]["message"]
    server.log_in(user)
    assert Stdio(user, "--url", server.url).ask(request("initialize")) == refusal


def test_metadata_that_is_missing_for_a_while_costs_no_login(user, upstream):
    server = Protected(upstream)
    server.missing = 2
    server.log_in(user)
    server.missing = 1000
    assert Stdio(user, "--url", server.url).ask(call()) == result(call())
    server.assert_refreshes(user)


def test_a_login_file_of_the_first_release_works_and_outlasts_missing_metadata(user, upstream):
    server = Protected(upstream)
    server.log_in(user)
    saved = json.loads(login_file(user).read_text())
    fields = ["client_id", "token_response", "granted_scopes", "token_received_at", "issuer"]
    login_file(user).write_text(json.dumps({field: saved[field] for field in fields}))
    server.tokens.clear()
    host = Stdio(user, "--url", server.url)
    assert "got no token" in host.ask(call())["error"]["message"]
    usual = server.server.behave

    # That release could log in only where metadata has its well-known path, or GET is challenged.
    def with_well_known_path(handler):
        handler.path = handler.path.replace("/.well-known/oauth-protected-resource/mcp", "/meta")
        usual(handler)

    server.server.behave = with_well_known_path
    assert host.ask(call()) == result(call())


def test_oauth_goes_through_a_proxy_to_an_intranet_name_with_a_private_ca(user, upstream):
    server = Protected(upstream, "intranet.test", tls=private_tls(user))
    user.env["HTTPS_PROXY"] = upstream(tunnel_to(server.server)).origin
    assert "NODE_EXTRA_CA_CERTS" in user.cli("login", "remote", "--url", server.url, check=False).stderr
    user.env["NODE_EXTRA_CA_CERTS"] = "ca/ca.pem"
    server.log_in(user)
    server.assert_refreshes(user)


def test_a_login_works_at_private_addresses(user):
    (user.folder / "hosts").write_text("127.0.0.1 localhost alias.test\n10.1.2.3 intranet.test\n")
    script = (
        'ip link set lo up && ip address add 10.1.2.3 dev lo && mount --bind hosts /etc/hosts && exec "$@"'
    )
    user.run("unshare", "-rmn", "sh", "-c", script, "-", sys.executable, HERE / "intranet.py")


def test_a_server_elsewhere_cannot_send_a_login_to_loopback(user, upstream):
    server, local = Protected(upstream, "intranet.test"), upstream()
    user.env |= {"HTTP_PROXY": server.server.origin, "NO_PROXY": "127.0.0.1,localhost"}
    for endpoint in [local.url, local.url.replace("127.0.0.1", "localhost")]:
        server.metadata["registration_endpoint"] = endpoint
        assert "loopback" in user.cli("login", "remote", "--url", server.url, check=False).stderr
    assert local.seen == []
