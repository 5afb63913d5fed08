"""Replicas of the `gateway` example on one log in a real PostgreSQL, which each test starts."""

import itertools
import json
import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest

from conftest import NODE_BIN, OPTIMISED, ROOT, call

pytestmark = pytest.mark.release

GATEWAY, PUPPET = (OPTIMISED / "examples" / name for name in ["gateway", "puppet"])
PASSWORD = "hush-hush"
CALLS = 100_000


class Database:
    def __init__(self, folder):
        self.programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
        self.folder, self.data = folder, folder / "data"
        # It refuses to run as root.
        self.account = {"user": "postgres", "group": "postgres"} if os.geteuid() == 0 else {}
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"postgres://gateway:{PASSWORD}@localhost:{self.port}/postgres#tools"
        self.hand_over(folder)
        self.write("password", PASSWORD)
        flags = ["-U", "gateway", "--pwfile=password", "--auth=scram-sha-256", "--no-sync"]
        subprocess.run([self.programs / "initdb", *flags, self.data], check=True, **self.options())

    def hand_over(self, path):
        if self.account:
            shutil.chown(path, **self.account)

    def write(self, name, text):
        (self.folder / name).write_text(text)
        (self.folder / name).chmod(0o600)
        self.hand_over(self.folder / name)
        return self.folder / name

    def options(self):
        return {
            "cwd": self.folder,
            "stdout": subprocess.DEVNULL,
            "stderr": subprocess.DEVNULL,
            **self.account,
        }

    def start(self, *settings):
        # The store must turn durable commits back on.
        settings = [
            "listen_addresses=127.0.0.1",
            "unix_socket_directories=",
            "synchronous_commit=off",
            *settings,
        ]
        command = [
            self.programs / "postgres",
            "-D",
            self.data,
            f"-p{self.port}",
            *(f"-c{s}" for s in settings),
        ]
        ready = [self.programs / "pg_isready", "-q", "-h127.0.0.1", f"-p{self.port}"]
        self.process, deadline = subprocess.Popen(command, **self.options()), time.monotonic() + 90
        while subprocess.run(ready, check=False).returncode != 0:
            assert time.monotonic() < deadline
            if self.process.poll() is not None:
                self.process = subprocess.Popen(command, **self.options())
            time.sleep(0.1)

    def kill(self):
        """All its processes at once, so that none writes anything out."""
        pid = self.process.pid
        self.process.send_signal(signal.SIGSTOP)
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            os.kill(int(child), signal.SIGKILL)
        self.process.kill()
        self.process.wait()

    def sql(self, statement):
        command = [self.programs / "psql", self.url.partition("#")[0], "-Atc", statement]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@pytest.fixture
def database(user):
    user.binary = OPTIMISED / "mcp-receipt"
    (user.folder / "seed").write_bytes(os.urandom(32))
    with tempfile.TemporaryDirectory() as folder:
        database = Database(Path(folder))
        database.start()
        yield database
        database.process.send_signal(signal.SIGINT)
        database.process.wait()


def start(user, url):
    """A replica. Its key is then in the file `key`."""
    replica = user.start(GATEWAY, url, "seed", PUPPET)
    (user.folder / "key").write_text(replica.stderr.readline().removeprefix("signing as "))
    return replica


def request(number):
    meta = {"traceparent": f"00-{number:032x}-{1:016x}-01"}
    params = {"name": "a", "_meta": meta}
    return json.dumps({"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params}) + "\n"


def ask(replica, number):
    replica.stdin.write(request(number))
    replica.stdin.flush()
    return json.loads(replica.stdout.readline())


def session(user, url, calls=3):
    replica = start(user, url)
    assert all("result" in ask(replica, number) for number in range(1, calls + 1))
    replica.communicate()
    assert replica.returncode == 0


class Load:
    """Four replicas with eight calls in flight each. One that dies is started again."""

    def __init__(self, user, url, calls):
        self.answered, self.refused, self.replicas = [], [], [None] * 4
        self.user, self.url, self.calls, self.numbers = user, url, calls, itertools.count(1)
        self.threads = [threading.Thread(target=self.drive, args=[place], daemon=True) for place in range(4)]
        self.began = time.monotonic()
        for thread in self.threads:
            thread.start()

    def drive(self, place):
        while len(self.answered) < self.calls:
            replica = self.user.start(GATEWAY, self.url, "seed", PUPPET, stderr=subprocess.DEVNULL)
            self.replicas[place] = replica
            with suppress(BrokenPipeError, json.JSONDecodeError):
                while len(self.answered) < self.calls:
                    self.round(replica)
            with suppress(BrokenPipeError):
                replica.stdin.close()
            replica.wait()
            time.sleep(0.05)

    def round(self, replica):
        replica.stdin.write("".join(request(next(self.numbers)) for _ in range(8)))
        replica.stdin.flush()
        for _ in range(8):
            answer = json.loads(replica.stdout.readline())
            (self.answered if "result" in answer else self.refused).append(answer["id"])

    def rate(self):
        for thread in self.threads:
            thread.join(600)
        assert len(self.answered) >= self.calls
        return len(self.answered) / (time.monotonic() - self.began)


def test_a_real_client_and_server_leave_a_log_that_verify_bundle_and_push_read(user, database):
    server = [NODE_BIN / "mcp-server-filesystem", "."]
    user.drive([GATEWAY, database.url, "seed", *server], [call("list_allowed_directories")])
    session(user, database.url)
    code, report = user.verify(database.url, "--signer", "key", "--every-signature")
    assert (code, len(report["served"]), report["file"]) == (0, 2, "postgres://localhost/postgres#tools")
    assert user.verify(database.url)[0] == 5

    said = user.cli("bundle", database.url, "--out", "all.bundle")
    assert PASSWORD not in said.stdout + said.stderr
    user.cli("bundle", database.url, "--trace", f"{2:032x}", "--out", "one.bundle")
    user.cli("push", database.url, "copy")
    kinds = [user.verify(file, "--signer", "key") for file in ["all.bundle", "one.bundle", "copy"]]
    calls = report["kinds"]["call"]
    assert [(code, own["kinds"]["call"]) for code, own in kinds] == [(0, calls), (0, 1), (0, calls)]

    for wrong in [database.url + "s", database.url.replace("gateway:", "stranger:"), database.url + "/x"]:
        done = user.cli("verify", wrong, check=False)
        assert done.returncode == 2 and PASSWORD not in done.stdout + done.stderr


def test_the_guide_leads_from_nothing_to_a_verified_log(user, database):
    blocks = (ROOT / "docs/gateways.md").read_text().split("```sh\n")[1:3]
    script = "".join(block.split("```")[0] for block in blocks)
    script = script.replace("postgres://gateway@localhost/receipts#tools", database.url)
    path = os.pathsep.join(map(str, [OPTIMISED, NODE_BIN, user.env["PATH"]]))
    user.env |= {"REPOSITORY": ROOT.as_uri(), "CARGO_TARGET_DIR": str(ROOT / "target"), "PATH": path}
    done = user.run("bash", "-euc", script)
    assert "Allowed directories" in done.stdout and "#tools: intact" in done.stdout


@pytest.mark.parametrize(
    "change",
    [
        "DELETE FROM mcp_receipt_entries WHERE start = {row}",
        "DELETE FROM mcp_receipt_entries WHERE start >= {row}",
        "DELETE FROM mcp_receipt_entries WHERE start = (SELECT max(start) FROM mcp_receipt_entries)",
        "DELETE FROM mcp_receipt_entries",
        "UPDATE mcp_receipt_entries SET bytes = set_byte(bytes, 9, 255 - get_byte(bytes, 9)) WHERE start = {row}",
    ],
)
def test_a_changed_or_missing_row_is_damage_and_stops_writers(user, database, change):
    session(user, database.url)
    database.sql(change.format(row="(SELECT start FROM mcp_receipt_entries ORDER BY 1 OFFSET 4 LIMIT 1)"))
    assert user.verify(database.url, "--signer", "key")[0] == 1
    assert user.run(GATEWAY, database.url, "seed", PUPPET, check=False, stdin=request(1)).stdout == ""


def test_half_an_entry_at_the_end_is_moved_to_a_side_log(user, database):
    session(user, database.url)
    last = "(SELECT max(start) FROM mcp_receipt_entries)"
    database.sql(f"UPDATE mcp_receipt_entries SET bytes = bytes || '\\x8618'::bytea WHERE start = {last}")
    assert user.verify(database.url, "--signer", "key")[0] == 4
    session(user, database.url)
    code, report = user.verify(database.url, "--signer", "key")
    assert (code, report["kinds"]["recovery"]) == (0, 1)
    assert database.sql("SELECT start, bytes FROM mcp_receipt_entries WHERE log <> 'tools'") == "0|\\x8618\n"


def test_no_call_runs_while_the_database_is_away_and_the_session_goes_on(user, database):
    replica = start(user, database.url)
    assert "result" in ask(replica, 1)
    database.kill()
    assert "can't be recorded" in ask(replica, 2)["error"]["message"]
    database.start()
    assert "result" in ask(replica, 3)
    database.kill()
    database.start()
    assert "result" in ask(replica, 4)
    assert user.verify(database.url, "--signer", "key")[1]["kinds"]["call"] == 3


def test_a_certificate_is_checked(user, database):
    subject = ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"]
    flags = [
        "-x509",
        "-nodes",
        "-addext",
        "basicConstraints=CA:FALSE",
        "-keyout",
        "tls.key",
        "-out",
        "tls.crt",
    ]
    user.run("openssl", "req", *subject, *flags)
    key, certificate = (database.write(n, (user.folder / n).read_text()) for n in ["tls.key", "tls.crt"])
    session(user, database.url)
    database.kill()
    database.start("ssl=on", f"ssl_key_file={key}", f"ssl_cert_file={certificate}")
    url = database.url.replace("#", "?sslmode=require#")
    assert "certificate" in user.cli("verify", url, check=False).stderr
    user.env["SSL_CERT_FILE"] = "tls.crt"
    assert user.verify(url, "--signer", "key")[0] == 0


def test_four_replicas_lose_no_answered_call_while_they_and_the_database_are_killed(user, database):
    session(user, database.url, calls=0)
    dice, kills, notes = random.Random(1), 0, []
    load = Load(user, database.url, CALLS)
    while len(load.answered) < CALLS:
        assert time.monotonic() < load.began + 900
        if len(load.answered) < (kills + 1) * CALLS / 41:
            time.sleep(0.05)
            continue
        kills += 1
        if kills % 8:
            dice.choice(load.replicas).kill()
            continue
        notes += ["--checkpoint", user.folder / f"{kills}.note"]
        memo = "SELECT convert_from(bytes, 'UTF8') FROM mcp_receipt_memos WHERE name = 'checkpoint'"
        notes[-1].write_text(database.sql(memo).removesuffix("\n"))
        database.kill()
        database.start()
    load.rate()
    session(user, database.url, calls=0)

    code, report = user.verify(database.url, "--signer", "key", "--every-signature", *notes)
    assert (code, report["warnings"]) == (0, [])
    user.cli("bundle", database.url, "--out", "all.bundle")
    rows = [json.loads(line) for line in user.cli("show", "all.bundle", "--json").stdout.splitlines()]
    traces = {row["seq"]: row["body"]["trace"] for row in rows if row["kind"] == "call"}
    done = [traces[row["body"]["call"]] for row in rows if row["outcome"] == "ok"]
    assert len(set(traces.values())) == len(traces)
    assert set(load.answered) <= {int(trace.split("-")[1], 16) for trace in done}
    assert load.refused and kills >= 40
    print(f"{len(load.answered)} answered, {len(load.refused)} refused, {kills} kills")


def test_four_replicas_share_a_file_too(user, database):
    """It prints both rates."""
    for name, url in [("PostgreSQL", database.url), ("a file", user.folder / "log.cbor")]:
        session(user, url, calls=0)
        load = Load(user, url, CALLS // 10)
        print(f"{name}: {load.rate():.0f} calls a second")
        code, report = user.verify(url, "--signer", "key")
        assert (code, report["kinds"]["call"], load.refused) == (0, len(load.answered), [])
