"""A signing key in OpenSSH's real `ssh-agent`."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from conftest import BUILT, HERE, NODE_BIN, ROOT, User, call, make_key

PUPPET = BUILT / "examples/puppet"
RELEASED = ROOT / "target/released/target/debug/mcp-receipt"


class Agent:
    """Only the commands of `terminal` know where it is. The user's own are started as hosts do."""

    def __init__(self, user, sockets):
        user.env.pop("SSH_AUTH_SOCK", None)
        self.user, self.sockets = user, Path(sockets)
        self.terminal = User(user.folder)
        make_key(user, "receipts")
        self.start()

    def start(self, name="agent"):
        self.socket = self.sockets / name
        self.socket.unlink(missing_ok=True)
        self.terminal.env["SSH_AUTH_SOCK"] = str(self.socket)
        self.process = self.user.start("ssh-agent", "-D", "-a", self.socket)
        assert "SSH_AUTH_SOCK" in self.process.stdout.readline()
        self.terminal.run("ssh-add", "receipts")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def take_over(self):
        return self.terminal.cli("key", "rotate", "--agent", "receipts.pub").stdout.strip()

    def with_password(self, flag):
        asker = self.user.folder / "asker"
        asker.write_text("#!/bin/sh\necho secret\n")
        asker.chmod(0o700)
        self.terminal.run("env", f"SSH_ASKPASS={asker}", "SSH_ASKPASS_REQUIRE=force", "ssh-add", flag)

    def put_behind(self, alter):
        """Lets `alter` have each answer first."""
        listener = socket.create_server(str(self.sockets / "relay"), family=socket.AF_UNIX)

        def relay(client):
            with client, socket.socket(socket.AF_UNIX) as agent, suppress(OSError):
                agent.connect(str(self.socket))
                agent.sendall(client.recv(65536))
                client.sendall(alter(agent.recv(65536)))

        def serve():
            while True:
                threading.Thread(target=relay, args=[listener.accept()[0]], daemon=True).start()

        threading.Thread(target=serve, daemon=True).start()
        [memo] = (self.user.log.parent / "agents").glob("*.socket")
        memo.write_text(listener.getsockname())


@pytest.fixture
def agent(user):
    # The path of a socket must be short.
    with tempfile.TemporaryDirectory() as sockets:
        yield Agent(user, sockets)


def start(user, *command, flags=()):
    return user.start(*user.wrapped(*(command or [PUPPET]), flags=flags), stderr=subprocess.DEVNULL)


def ask(proxy, tool="add", method="tools/call", **arguments):
    request = {"jsonrpc": "2.0", "id": time.time_ns(), "method": method, "params": call(tool, **arguments)}
    print(json.dumps(request), file=proxy.stdin, flush=True)
    return json.loads(proxy.stdout.readline())


def refusal(proxy):
    return ask(proxy, "refused")["error"]["message"]


def private_keys(user):
    files = [file for file in user.log.parent.rglob("*") if file.is_file()]
    return [file.name for file in files if b"PRIVATE+KEY" in file.read_bytes()]


def there_and_back(user, agent):
    """Yields each key, once a running session has used it."""
    proxy = start(user)
    for rotate, expected in [
        (lambda: None, ["signing.key"]),
        (agent.take_over, []),
        (lambda: user.cli("key", "rotate"), ["signing.key"]),
    ]:
        rotate()
        assert "result" in ask(proxy)
        assert private_keys(user) == expected
        yield user.cli("key", "show").stdout.strip()
    proxy.communicate()


def test_a_home_moves_to_the_agent_and_back_under_a_running_session(user, agent):
    keys = list(there_and_back(user, agent))
    code, report = user.verify("--every-signature")
    assert (code, report["signer"]["succession"]) == (0, keys)
    assert not (user.log.parent / "signing.agent").exists()


@pytest.mark.release
def test_the_first_release_verifies_across_both_rotations(user, agent, auditor):
    auditor.binary = RELEASED
    keys = []
    for key in there_and_back(user, agent):
        keys.append(key)
        for signer in keys:
            code, report = auditor.verify(user.log, "--signer", signer, "--every-signature")
            assert (code, report["signer"]["succession"]) == (0, keys)
    user.cli("grant", "issue", "--tool", "*", "--taints", "add", "--clean-only", "refused", "--out", "g")
    proxy = start(user, flags=["--grant", "g"])
    assert "result" in ask(proxy) and "untrusted" in refusal(proxy)
    user.cli("taint", "clear")
    user.cli("bundle", "--out", "b")
    for file in [user.log, user.folder / "b"]:
        assert auditor.verify(file, "--signer", keys[0])[0] == 0


def test_grants_are_issued_by_the_agents_key_and_servers_get_no_socket(user, agent, auditor):
    key = agent.take_over()
    user.cli("grant", "issue", "--tool", "get-env", "--out", "g")
    auditor.cli("key", "trust", key)
    assert json.loads(auditor.cli("grant", "inspect", user.folder / "g", "--json").stdout)["issuer"] == key
    server = user.wrapped(NODE_BIN / "mcp-server-everything", flags=["--grant", "g"])
    seen = str(user.drive(server, [call("get-env")])["results"])
    assert "PATH" in seen and "SSH_AUTH_SOCK" not in seen and str(agent.socket) not in seen
    assert str(agent.socket).encode() not in user.log.read_bytes()

    agent.kill()
    failed = user.cli("grant", "issue", "--tool", "a", "--out", "h", check=False)
    assert failed.returncode == 2 and "ssh-add" in failed.stderr


def test_calls_are_refused_with_the_reason_and_go_on_when_the_agent_returns(user, agent):
    agent.take_over()
    user.env["RECEIVED"] = str(user.folder / "received")
    proxy = start(user)
    assert "result" in ask(proxy)
    agent.with_password("-x")
    assert "is locked" in refusal(proxy)
    agent.with_password("-X")
    assert "result" in ask(proxy)

    agent.kill()
    late = start(user)
    assert "can't be reached" in refusal(proxy) and "can't be reached" in refusal(late)
    for words in [["status"], ["recover"], ["key", "rotate"]]:
        failed = user.cli(*words, check=False)
        assert failed.returncode == 2 and "can't be reached" in failed.stdout + failed.stderr
    assert (user.verify()[0], private_keys(user)) == (0, [])
    agent.start()
    assert "result" in ask(proxy) and "result" in ask(late)

    agent.kill()
    agent.start("after-a-new-login")
    assert "can't be reached" in refusal(proxy)
    agent.take_over()
    assert "result" in ask(proxy)
    agent.kill()
    agent.start("after-another")
    assert str(agent.socket) in agent.terminal.cli("status").stdout
    assert "result" in ask(proxy)

    assert "refused" not in (user.folder / "received").read_text()
    code, report = user.verify("--every-signature")
    assert (code, report["follows"], len(report["signer"]["succession"])) == (0, None, 1)


def test_killing_the_agent_in_mid_call_loses_no_acknowledged_receipt(user, agent):
    agent.take_over()
    user.env["RECEIVED"] = str(user.folder / "received")
    proxies = [start(user) for _ in range(3)]
    answers, is_over = {}, threading.Event()

    def keep_calling(proxy):
        while not is_over.is_set():
            tool = f"{proxy.pid}-{time.time_ns()}"
            answers[tool] = ask(proxy, tool)
        return ask(proxy)

    def await_answer(member):
        known = len(answers)
        while not any(member in answer for answer in list(answers.values())[known:]):
            time.sleep(0.003)

    with ThreadPoolExecutor() as pool:
        last = pool.map(keep_calling, proxies)
        try:
            for _ in range(25):
                await_answer("result")
                agent.kill()
                await_answer("error")
                agent.start()
        finally:
            is_over.set()
        assert all("result" in answer for answer in last)
    for proxy in proxies:
        proxy.communicate()

    assert user.verify("--every-signature")[0] == 0
    answered = {tool for tool, answer in answers.items() if "result" in answer}
    assert answered <= {tool for tool, outcome in user.outcomes() if outcome == "ok"}
    ran = {json.loads(line)["params"]["name"] for line in (user.folder / "received").read_text().splitlines()}
    assert ran <= {row["name"] for row in user.entries("call")}
    assert any("withheld the response" in str(answer) for answer in answers.values())


def test_a_stopped_agent_is_given_up_on_and_taken_up_again(user, agent):
    agent.take_over()
    proxies = [start(user) for _ in range(4)]
    assert all("result" in ask(proxy) for proxy in proxies)
    agent.process.send_signal(signal.SIGSTOP)
    with ThreadPoolExecutor(4) as pool:
        assert all("too slow" in reason for reason in pool.map(refusal, proxies))
    assert user.verify()[0] == 0
    agent.process.send_signal(signal.SIGCONT)
    [stall] = (user.log.parent / "agents").glob("*.stalled")
    os.utime(stall, (0, 0))
    assert all("result" in ask(proxy) for proxy in proxies[1:])


def test_a_slow_agent_cannot_keep_the_lock_through_a_long_list(user, agent):
    agent.take_over()
    tools = [{"name": f"tool-{number}"} for number in range(100)]
    (user.folder / "answers").write_text(json.dumps({"tools/list": json.dumps({"tools": tools})}))
    proxy = start(user)
    assert "result" in ask(proxy)
    signed = []
    agent.put_behind(lambda answer: (time.sleep(0.4), signed.append(answer), answer)[-1])
    assert "too slow" in ask(proxy, method="tools/list")["error"]["message"]
    assert len(signed) < 10


def test_a_wrong_signature_never_enters_the_log(user, agent):
    agent.take_over()
    proxy = start(user)
    assert "result" in ask(proxy)
    agent.put_behind(lambda answer: answer[:-2] + bytes([answer[-2] ^ 1, answer[-1]]))
    assert "no signature by the key" in refusal(proxy)
    assert user.verify("--every-signature")[0] == 0


def test_a_key_that_cannot_serve_changes_nothing(user, agent):
    key = user.cli("key", "show").stdout
    make_key(user, "ecdsa", "-t", "ecdsa")
    make_key(user, "absent")
    for who, file, reason in [
        (agent.terminal, "receipts", "it is a private key"),
        (agent.terminal, "ecdsa.pub", "no plain Ed25519 key"),
        (agent.terminal, "absent.pub", "lacks the key"),
        (user, "receipts.pub", "SSH_AUTH_SOCK"),
    ]:
        failed = who.cli("key", "rotate", "--agent", file, check=False)
        assert failed.returncode == 2 and reason in failed.stderr
    assert [file.name for file in sorted(user.log.parent.iterdir())] == ["signing.key", "signing.lock"]
    assert user.cli("key", "show").stdout == key

    saved = user.folder / "receipts.pub"
    saved.write_bytes(b"\xef\xbb\xbf# laptop\r\n" + saved.read_bytes().strip() + b" \r\n\r\n")
    assert agent.take_over() != key.strip()


@pytest.mark.parametrize("has_old_key", [True, False])
def test_an_interrupted_move_is_finished_by_the_next_rotation(user, agent, has_old_key):
    home = user.log.parent
    start(user).communicate()
    old = (home / "signing.key").read_bytes()
    agent.take_over()
    (home / "signing.agent").rename(home / "signing.key.next")
    if has_old_key:
        (home / "signing.key").touch(0o600)
        (home / "signing.key").write_bytes(old)
    assert "result" in ask(start(user))
    user.cli("key", "rotate")
    code, report = user.verify()
    assert (code, len(report["signer"]["succession"]), private_keys(user)) == (0, 3, ["signing.key"])


def test_an_interrupted_move_to_a_lost_key_names_the_way_out(user, agent):
    home = user.log.parent
    agent.take_over()
    pending = (home / "signing.agent").read_bytes()
    user.cli("key", "rotate")
    (home / "signing.key.next").touch(0o600)
    (home / "signing.key.next").write_bytes(pending)
    agent.kill()
    failed = user.cli("key", "rotate", check=False)
    assert "signing.key.next" in failed.stderr and private_keys(user) == ["signing.key"]


@pytest.mark.skipif(sys.platform != "linux", reason="the sandbox is for Linux")
def test_only_a_confined_server_cannot_use_the_agent(user, agent):
    agent.take_over()
    (user.folder / "server").mkdir()
    (user.folder / "server/prying.py").write_bytes((HERE / "prying_server.py").read_bytes())
    user.cli("grant", "issue", "--tool", "lookup", "--write", agent.sockets, "--out", "g")
    for flags, outcome in [([], "done"), (["--confine", "--grant", "g"], "failed")]:
        proxy = start(user, "/usr/bin/python3", "server/prying.py", flags=flags)
        answer = ask(proxy, "lookup", q=f"local {agent.socket}")
        assert answer["result"]["content"][0]["text"].startswith(outcome)
