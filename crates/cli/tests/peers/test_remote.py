"""`wrap --url` and `login`, with a real server, real clients and the conformance suite."""

import json
import re
import stat
import subprocess
import sys
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from conftest import HERE, NODE_BIN, ROOT, call
from scripted_server import MODERN, Stdio, request

NODE_22 = ROOT / "target/node22/bin/node"
# The suite runs these scenarios, and doesn't score them.
EXTENSIONS = "client-credentials|enterprise-managed|dpop|wif-jwt"


def serve(user, *flags):
    server = user.start(sys.executable, HERE / "remote_server.py", *flags, stderr=subprocess.DEVNULL)
    return server.stdout.readline().strip()


def texts(seen):
    return [result.get("threw") or result["content"][0]["text"] for result in seen["results"]]


def conformance(user, revision, folder, *words):
    """Each check of each scenario, with its status."""
    user.run(NODE_22, NODE_BIN / "conformance", *words, "--requirements", revision, "-o", folder, check=False)
    return Counter(
        (re.sub(r"-\d{4}-\d\d-\d\dT.*", "", file.parent.name), check["id"], check["status"])
        for file in (user.folder / folder).rglob("checks.json")
        for check in json.loads(file.read_text())
    )


@pytest.mark.parametrize(("revision", "least"), [("2025-11-25", 55), ("2026-07-28", 145)])
def test_the_conformance_suite_sees_no_difference(user, revision, least):
    url = serve(user)
    proxy, address = user.listen("--url", url)
    direct = conformance(user, revision, "a", "server", "--url", url)
    through = conformance(user, revision, "b", "server", "--url", address)
    print(revision, Counter(status for *_, status in direct.elements()))
    assert through == direct
    assert sum(status == "SUCCESS" for *_, status in direct.elements()) >= least
    proxy.terminate()
    assert proxy.wait() == 0
    code, report = user.verify()
    assert (code, report["kinds"]["call"]) == (0, report["kinds"]["result"])


@pytest.mark.release
@pytest.mark.parametrize(("revision", "least"), [("2025-11-25", 200), ("2026-07-28", 330)])
def test_a_client_scores_the_same_behind_the_proxy(user, revision, least):
    def score(folder, *proxy):
        command = " ".join(map(str, [NODE_22, HERE / "conformance_client.mjs", *proxy]))
        checks = conformance(user, revision, folder, "client", "--timeout", "600000", "--command", command)
        # A check is made anew for each request, and two clients need not make as many.
        return {check for check in checks if check[2] != "INFO" and not re.match(EXTENSIONS, check[0])}

    direct, through = score("a"), score("b", user.binary)
    statuses = Counter(status for *_, status in through)
    print(revision, len({scenario for scenario, *_ in through}), statuses)
    # The proxy refuses a wrong resource before it asks the authorization server for anything.
    assert through == direct - {("resource-mismatch", "authorization-server-metadata", "SUCCESS")}
    assert statuses["SUCCESS"] >= least and statuses["FAILURE"] == statuses["WARNING"] == 0


@pytest.mark.parametrize("client", ["sdk-sampling", "node-auto", "python-auto", "python-legacy"])
def test_a_stdio_host_uses_a_remote_server(user, client):
    calls = [(call("test_tool_with_progress"), "done"), (call("test_custom_headers", region="é u"), "é u")]
    if client == "sdk-sampling":
        calls.append((call("test_sampling", prompt="hi"), "hi: sampled"))
    if client == "python-auto":
        calls.append((call("test_input_required_result_elicitation"), "state-ok"))
    wrapped = [user.binary, "wrap", "--name", "remote", "--url", serve(user)]
    seen = user.drive(wrapped, [made for made, _ in calls], client)
    assert texts(seen) == [text for _, text in calls]
    assert seen.get("revision", "2025-11-25") == ("2026-07-28" if "auto" in client else "2025-11-25")
    assert [name for name, outcome in user.outcomes() if outcome == "ok"] == [
        made["name"] for made, _ in calls
    ]
    assert user.verify()[0] == 0 and "code is unknown" in user.cli("verify").stdout


def test_clients_of_both_eras_share_one_listener(user):
    _, address = user.listen("--url", serve(user))
    user.env["MCP_RECEIPT_HOME"] = str(user.folder / "clients")

    def drive(number):
        calls = [call("test_custom_headers", region=f"r{number}")] * 10
        return texts(
            user.drive([user.binary, "wrap", "--url", address], calls, ["sdk", "node-auto"][number % 2])
        )

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(drive, range(6))) == [[f"r{number}"] * 10 for number in range(6)]
    user.env["MCP_RECEIPT_HOME"] = str(user.log.parent)
    assert user.outcomes() == [("test_custom_headers", "ok")] * 60 and user.verify()[0] == 0


def test_login_a_call_and_a_refresh(user):
    wrapped = [user.binary, "wrap", "--name", "remote", "--url", serve(user, "oauth")]

    def log_in():
        login = user.start(user.binary, "login", "remote", "--no-browser")
        urllib.request.urlopen(login.stderr.readline().split()[-1]).close()
        assert login.wait() == 0, login.stderr.read()

    def issued(*forgotten):
        return texts(user.drive(wrapped, [call("forget", tokens=tokens) for tokens in forgotten]))

    with pytest.raises(AssertionError, match="mcp-receipt login remote"):
        issued()
    log_in()
    [tokens] = (user.log.parent / "logins").glob("*.json")
    assert stat.S_IMODE(tokens.stat().st_mode) == 0o600
    assert issued([], ["access"], []) == ["1", "1", "2"]

    # Expired by the clock, with several sessions wanting the one refresh token.
    tokens.write_text(json.dumps(json.loads(tokens.read_text()) | {"token_received_at": 1}))
    with ThreadPoolExecutor(3) as pool:
        assert all(int(count) >= 3 for [count] in pool.map(issued, [[]] * 3))

    assert "mcp-receipt login remote" in issued(["access", "refresh"], [])[1]
    log_in()
    assert issued([])[0].isdigit()
    assert not re.search(rb"access-|refresh-", user.log.read_bytes()) and user.verify()[0] == 0


@pytest.mark.parametrize("client", ["sdk-sampling", "node-auto", "python-auto"])
@pytest.mark.parametrize("flags", [[], ["--transport", "sse"]], ids=["found", "forced"])
def test_a_stdio_host_uses_a_server_with_only_the_old_transport(user, client, flags):
    calls = [(call("test_tool_with_progress"), "done"), (call("test_tool_with_logging"), "logged")]
    if client == "sdk-sampling":
        calls.append((call("test_sampling", prompt="hi"), "hi: sampled"))
    wrapped = [user.binary, "wrap", "--url", serve(user, "sse"), "--on-drift", "block", *flags]
    assert texts(user.drive(wrapped, [made for made, _ in calls], client)) == [text for _, text in calls]
    assert user.outcomes() == [(made["name"], "ok") for made, _ in calls] and user.verify()[0] == 0


def test_http_hosts_each_get_a_session_of_a_server_with_only_the_old_transport(user):
    _, address = user.listen("--url", serve(user, "sse"))

    def drive(number):
        return texts(user.drive([address], [call("test_sampling", prompt=f"p{number}")] * 3, "sdk-sampling"))

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(drive, range(3))) == [[f"p{number}: sampled"] * 3 for number in range(3)]
    assert user.outcomes() == [("test_sampling", "ok")] * 9 and user.verify()[0] == 0


def test_a_call_without_a_listing_has_its_parameter_headers(user):
    meta = MODERN | {"io.modelcontextprotocol/clientCapabilities": {}}
    message = request("tools/call", name="test_custom_headers", arguments={"region": "west"}, _meta=meta)
    assert Stdio(user, "--url", serve(user)).ask(message)["result"]["content"][0]["text"] == "west"
    assert user.outcomes() == [("test_custom_headers", "ok")]
