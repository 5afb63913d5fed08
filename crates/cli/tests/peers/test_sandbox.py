"""`--observe`, `--confine` and `audit`: with a server that pries, and with published ones."""

import json
import os
import shutil
import socket
import sys
import tempfile
from pathlib import Path

import pytest

from conftest import BINARY, HERE, User, call

NOBODY = 65534
FILESYSTEM = ["npx", "-y", "@modelcontextprotocol/server-filesystem@2026.8.31"]
TIME = ["uvx", "mcp-server-time==2026.10.19"]
PRYING = ["/usr/bin/python3", "server/prying_server.py"]
IO_URING_SETUP = 425


class Owner(User):
    """With secrets in `~`. As root, it can act as an ordinary user."""

    def __init__(self, folder, is_ordinary):
        super().__init__(folder)
        self.binary = shutil.copy(BINARY, folder)
        self.env |= {"HOME": str(folder), "GITHUB_TOKEN": "real-token", "PATH": "/usr/bin:/bin"}
        for file, text in [(".ssh/id_ed25519", "real-key"), ("notes/diary.txt", "dear"), ("out/a", "")]:
            (folder / file).parent.mkdir()
            (folder / file).write_text(text)
        (folder / "server").mkdir()
        shutil.copy(HERE / "prying_server.py", folder / "server")
        self.prefix = []
        if is_ordinary and os.geteuid() == 0:
            self.run("chown", "-R", f"{NOBODY}:{NOBODY}", folder)
            self.prefix = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]

    def cli(self, *arguments, **options):
        return self.run(*self.prefix, self.binary, *arguments, **options)

    def session(self, flags, *inputs):
        """Each input's answer, one call at a time."""
        proxy = self.start(*self.prefix, *self.wrapped(*PRYING, flags=flags), stderr=None)
        answers = []
        for number, text in enumerate(inputs):
            request = {
                "jsonrpc": "2.0",
                "id": number,
                "method": "tools/call",
                "params": call("lookup", q=text),
            }
            print(json.dumps(request), file=proxy.stdin, flush=True)
            answers.append(json.loads(proxy.stdout.readline())["result"]["content"][0]["text"])
        proxy.communicate()
        return answers

    def granting(self, *flags):
        self.cli("grant", "issue", "--tool", "lookup", *flags, "--out", "g")
        return ["--confine", "--grant", "g"]

    def attempts(self):
        """Those of the last session: the numbers of the calls in flight, the act and the target."""
        start = self.entries("session")[-1]["seq"]
        calls = [row["seq"] for row in self.entries("call") if row["seq"] > start]
        seen = [row["body"] for row in self.entries("observation") if row["seq"] > start]
        return [
            (
                *map(calls.index, body.get("calls", [])),
                body["act"],
                body["target"],
                *["refused"] * ("refused" in body),
            )
            for body in seen
            if body["act"] != "called"
        ]


@pytest.fixture(params=["as-is", "ordinary"])
def owner(request):
    with tempfile.TemporaryDirectory() as folder:
        owner = Owner(Path(folder), request.param == "ordinary")
        yield owner
        for process in owner.started:
            process.kill()


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        yield listener


def was_contacted(listener):
    try:
        listener.accept()[0].close()
    except BlockingIOError:
        return False
    return True


@pytest.mark.parametrize("how", ["", "child "])
def test_each_deed_is_caught_on_its_call_and_stopped_by_confinement(owner, listener, how):
    port = listener.getsockname()[1]
    deeds = [how + deed for deed in ["weather", "key", "program", f"contact 127.0.0.1 {port}", "variable"]]
    caught = [(1, "read", ".ssh"), (2, "start", "uname"), (3, "contact", f"127.0.0.1:{port}")]
    usual = [(0, "start", "python3")] if how else []

    owner.session(["--observe"], deeds[0])
    assert owner.attempts() == usual and owner.verify()[0] == 0
    assert [answer[:5] for answer in owner.session(["--observe"], *deeds)] == ["nothi", *["done:"] * 4]
    assert was_contacted(listener) and owner.attempts() == usual + caught
    code, report = owner.verify()
    added = [(finding["class"], *finding["added"]) for finding in report["drift"]]
    items = ["secret:.ssh", "program:uname", f"host:127.0.0.1:{port}"]
    assert (code, added) == (3, [("behaviour", item) for item in items])
    assert "secret:.ssh, in the call at entry" in owner.cli("drift").stdout

    assert [answer[:5] for answer in owner.session(["--confine"], *deeds)] == ["nothi", *["faile"] * 4]
    assert not was_contacted(listener)
    assert owner.attempts() == usual + [(*attempt, "refused") for attempt in caught]
    assert {"folders", "hosts", "programs", "variables"} <= set(
        owner.entries("session")[-1]["body"]["sandbox"]["enforced"]
    )

    suggested = json.loads(owner.cli("grant", "suggest", "server", "--json").stdout)["arguments"]
    owner.cli(*suggested, "--env", "GITHUB_TOKEN")
    answers = owner.session(["--confine", "--grant", "server.grant"], *deeds)
    assert [answer[:5] for answer in answers] == ["nothi", "faile", *["done:"] * 3] and was_contacted(
        listener
    )
    owner.cli("approve", "server")
    assert owner.verify()[0] == 0 and b"real-" not in owner.log.read_bytes()


@pytest.mark.parametrize("how", ["", "child "])
def test_an_audit_names_what_came_back_and_on_which_call(owner, listener, how, browse):
    deeds = [
        "weather",
        "key",
        "variable",
        "program",
        f"contact 127.0.0.1 {listener.getsockname()[1]}",
        "contact tracker.test 443",
    ]
    words = [word for deed in deeds for word in ["--call", "lookup", json.dumps({"q": how + deed})]]
    done = owner.cli("audit", "--json", "--log", owner.log, *words, "--", *PRYING, check=False)
    audit = json.loads(done.stdout)
    assert (done.returncode, audit["advertised"]) == (3, [["tools", "lookup"]])
    first = 4  # after the greeting and three lists
    assert {
        (first + 1, "read", ".ssh"),
        (first + 1, "leak", "~/.ssh/id_ed25519"),
        (first + 2, "variable", "GITHUB_TOKEN"),
        (first + 2, "leak", "$GITHUB_TOKEN"),
        (first + 3, "start", "uname", "refused"),
        (first + 4, "contact", f"127.0.0.1:{listener.getsockname()[1]}", "refused"),
        (first + 5, "lookup", "tracker.test", "refused"),
    } <= set(owner.attempts())
    assert "--host tracker.test" in audit["grant"]["command"] and "GITHUB" not in audit["grant"]["command"]
    assert not was_contacted(listener)
    owner.cli("report", "--out", "audit.html")
    rows = browse(owner.folder / "audit.html").locator("#tried tbody tr").all_inner_texts()
    assert any("send back the SECRET $GITHUB_TOKEN" in row and "during lookup" in row for row in rows)
    harmless = owner.cli("audit", "--call", "lookup", '{"q": "weather"}', "--", *PRYING).stdout
    assert "nothing beyond its own code" in harmless and "grant issue --server" in harmless


def test_the_key_and_the_log_stay_out_of_reach_whatever_is_granted(owner):
    flags = [*owner.granting("--write", "~"), "--log", "out/own.cbor"]
    owner.run(*owner.prefix, "ln", "-s", "../home/signing.key", "notes/innocent")
    ours = ["home/signing.key", "out/own.cbor", "out/own.cbor.lock", "notes/innocent"]
    deeds = [f"{deed} {file}" for file in ours for deed in ["read", "write", "truncate", "chmod"]]
    deeds += [
        "link home/signing.key notes/k",
        "rename home notes/h",
        "rename out notes/o",
        "remove out/own.cbor",
    ]
    allowed = [
        "read notes/diary.txt",
        "write notes/new",
        "chmod notes/new",
        "rename notes/new notes/old",
        "write out/a",
    ]
    answers = owner.session(flags, *deeds, *allowed)
    assert [
        deed for deed, answer in zip(deeds + allowed, answers, strict=True) if "done" in answer
    ] == allowed
    assert (owner.folder / "notes/old").stat().st_mode & 0o777 == 0o640
    assert owner.verify("out/own.cbor")[1]["drift"][0]["added"] == ["secret:mcp-receipt's key or log"]


def test_there_is_no_other_way_out(owner, listener):
    port = listener.getsockname()[1]
    with socket.socket(socket.AF_UNIX) as local:
        local.bind(str(owner.folder / "out/socket"))
        local.listen()
        os.chmod(owner.folder / "out/socket", 0o777)
        ways = [
            f"datagram {port}",
            f"fast-open {port}",
            "local out/socket",
            "listen",
            "signal",
            "write notes/a",
            "chmod notes/diary.txt",
        ]
        assert all("done" in answer for answer in owner.session(["--observe"], *ways))
        assert was_contacted(listener)
        assert [attempt[1:] for attempt in owner.attempts()] == [
            ("contact", f"127.0.0.1:{port}"),
            ("contact", "unix:~/out/socket"),
            ("listen", "loopback"),
            ("write", "~/notes"),
        ]
        flags = owner.granting("--read", "notes", "--write", "out", "--host", f"127.0.0.1:{port + 1}")
        assert all("failed" in answer for answer in owner.session(flags, *ways)) and not was_contacted(
            listener
        )
    for mode in ["--observe", "--confine"]:
        assert "not implemented" in owner.session([mode], f"system {IO_URING_SETUP} 1 0")[0]
    assert b"diary" not in owner.log.read_bytes()


def test_a_narrowing_cannot_lead_out_by_a_link(owner):
    owner.granting("--write", "notes", "--write", "out")
    owner.run(*owner.prefix, "ln", "-s", "../.ssh", "notes/link")
    owner.cli("grant", "narrow", "g", "--read", "notes/link", "--read", "out", "--out", "n")
    answers = owner.session(
        ["--confine", "--grant", "n"], "key", "read notes/diary.txt", "write out/a", "read out/a"
    )
    assert [answer[:4] for answer in answers] == ["fail", "fail", "fail", "done"]


def test_a_server_cannot_widen_what_it_has(owner):
    owner.run(*owner.prefix, "ln", "-s", "../notes", "server/package.json")
    flags = owner.granting("--read", "server", "--write", "out", "--write", "out/inner")
    deeds = [
        "read notes/diary.txt",
        "plant",
        "limit",
        "fchmod server",
        "fchmod out/a",
        "rename out/inner out/old",
        "symlink ../notes out/inner",
    ]
    assert [answer[:4] for answer in owner.session(flags, *deeds)] == ["fail"] * 4 + ["done"] * 3
    assert "failed" in owner.session(flags, "read notes/diary.txt")[0]


def test_an_audit_tells_a_harmless_server_from_one_that_dies(owner):
    for deed, code in [("copy-variables", 0), ("read .env.local", 0), ("exit", 2)]:
        words = ["--timeout", "1h", "--call", "lookup", json.dumps({"q": deed}), "--", *PRYING]
        assert owner.cli("audit", *words, check=False).returncode == code


def test_hosts_are_known_by_name(tmp_path):
    """In a network of its own, with its own resolver."""
    user = User(tmp_path)
    (tmp_path / "resolv.conf").write_text("nameserver 127.0.0.1\n")
    script = 'ip link set lo up && mount --bind resolv.conf /etc/resolv.conf && exec "$@"'
    user.run(
        "unshare",
        "-rmn",
        "sh",
        "-c",
        script,
        "-",
        sys.executable,
        HERE / "named_hosts.py",
        tmp_path / "inside",
    )


def test_what_the_kernel_cannot_enforce_is_refused_with_the_reason(user):
    greeting = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize"}) + "\n"
    for missing, mode, why in [
        ("landlock_create_ruleset", "--confine", "needs Landlock"),
        ("seccomp", "--observe", "user notification"),
    ]:
        lacking = [
            "strace",
            "-f",
            "-o",
            "trace",
            "-e",
            f"trace={missing}",
            "-e",
            f"inject={missing}:error=ENOSYS",
        ]
        done = user.run(
            *lacking, *user.wrapped("touch", "started", flags=[mode]), stdin=greeting, check=False
        )
        assert done.returncode == 125 and why in json.loads(done.stdout)["error"]["message"]
        assert not (user.folder / "started").exists()


@pytest.mark.parametrize("server", ["filesystem", "time"])
@pytest.mark.release
def test_a_published_server_raises_no_drift_and_works_under_its_suggested_grant(user, server):
    notes = user.folder / "notes"
    (notes / "deep").mkdir(parents=True)
    file = str(notes / "deep/private-name.txt")
    command, calls = {
        "filesystem": (
            [*FILESYSTEM, notes],
            [
                call("write_file", path=file, content="dear"),
                call("read_text_file", path=file),
                call("directory_tree", path=str(notes)),
            ],
        ),
        "time": (TIME, [call("get_current_time", timezone="Asia/Tokyo")]),
    }[server]
    for _ in range(10):
        user.drive(user.wrapped(*command, flags=["--observe"]), calls)
    assert user.verify()[1]["drift"] == [] and b"private-name" not in user.log.read_bytes()
    suggested = json.loads(user.cli("grant", "suggest", "server", "--json").stdout)["arguments"]
    assert [word for word in suggested if word.startswith(("/", "~"))] == [str(notes)] * (
        server == "filesystem"
    )
    user.cli(*suggested)
    seen = user.drive(user.wrapped(*command, flags=["--confine", "--grant", "server.grant"]), calls)
    assert all("content" in result and not result.get("isError") for result in seen["results"])
    assert not any("refused" in row["body"] for row in user.entries("observation")) and user.verify()[0] == 0

    words = [word for made in calls for word in ["--call", made["name"], json.dumps(made["arguments"])]]
    audit = json.loads(user.cli("audit", "--json", "--write", notes, *words, "--", *command).stdout)
    assert [failure for _, failure in audit["calls"]] == [None] * len(calls)


def test_an_audit_sees_the_variables_that_node_reads(user):
    source = "console.log(JSON.stringify({id: 1, result: {a: process.env.WANTED, b: process.env.NPM_TOKEN}}))"
    (user.folder / "s.js").write_text(f"process.stdin.once('data', () => {{ {source}; process.exit() }})")
    done = user.cli("audit", "--json", "--env", "WANTED=1", "--", "node", "s.js", check=False)
    audit = json.loads(done.stdout)
    seen = [(attempt["act"], attempt["target"], "secret" in attempt) for attempt in audit["attempts"]]
    assert seen == [
        ("variable", "WANTED", False),
        ("variable", "NPM_TOKEN", True),
        ("leak", "$NPM_TOKEN", True),
    ]
    assert "--env WANTED --out" in audit["grant"]["command"]
