"""`push`, and reading a fleet, against SeaweedFS on loopback."""

import json
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from conftest import BUILT, ROOT, User

pytestmark = pytest.mark.release

PUPPET = BUILT / "examples/puppet"
REQUEST = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "a"}}) + "\n"
PORTS = [f"-{part}.port{kind}" for part in ["master", "volume", "filer", "s3"] for kind in ["", ".grpc"]]


class Store:
    def __init__(self, folder):
        with ExitStack() as sockets:
            ports = {
                flag: sockets.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
                for flag in PORTS
            }
        url = f"http://127.0.0.1:{ports['-s3.port']}"
        # With keys given, no client looks for them anywhere else.
        self.variables = {
            "AWS_ENDPOINT_URL": url,
            "AWS_ACCESS_KEY_ID": "fleet",
            "AWS_SECRET_ACCESS_KEY": "test-only",
            "AWS_REGION": "us-east-1",
        }
        self.flags = [
            f"-dir={folder}",
            "-ip=127.0.0.1",
            "-s3",
            "-s3.port.iceberg=0",
            "-master.telemetry=false",
            "-volume.max=20",
            "-master.volumeSizeLimitMB=256",
            "-volume.preStopSeconds=0",
        ]
        self.flags += [f"-{part}.localSocket={folder}/{part}.sock" for part in ["filer", "s3"]]
        self.flags += [f"{flag}={port}" for flag, port in ports.items()]
        quick = Config(retries={"total_max_attempts": 1})
        self.client = boto3.client(
            "s3",
            "us-east-1",
            endpoint_url=url,
            aws_access_key_id="fleet",
            aws_secret_access_key="test-only",
            config=quick,
        )
        self.folder = folder

    def start(self):
        command = [ROOT / "target/seaweedfs/bin/weed", "server", *self.flags]
        self.process = subprocess.Popen(
            command, cwd=self.folder, env=self.variables, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        for _ in range(600):
            try:
                if not self.client.list_buckets()["Buckets"]:
                    self.client.create_bucket(Bucket="evidence")
                return self.client.put_object(Bucket="evidence", Key="ready", Body=bytes(4096))
            except (BotoCoreError, ClientError):
                time.sleep(0.2)
        raise AssertionError("SeaweedFS didn't start")

    def stop(self):
        self.process.kill()
        self.process.wait()

    def keys(self, prefix):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket="evidence", Prefix=prefix)
        return [found["Key"] for page in pages for found in page.get("Contents", [])]

    def joined(self, prefix):
        return b"".join(
            self.client.get_object(Bucket="evidence", Key=key)["Body"].read() for key in self.keys(prefix)
        )

    def member(self, folder):
        folder.mkdir()
        user = User(folder)
        user.env = {
            name: value for name, value in user.env.items() if not name.startswith("AWS_")
        } | self.variables
        return user


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("weed"))
    try:
        store.start()
        yield store
    finally:
        store.stop()


def test_in_a_fleet_of_200_drift_names_the_one_that_ran_other_code(store, tmp_path, browse):
    def work(number):
        user = store.member(tmp_path / f"host{number}")
        (user.folder / "plugin.js").write_text("other" if number == 137 else "usual")
        for _ in range(5):
            user.run(
                *user.wrapped("sh", "-c", "read -r line", flags=["--code", "plugin.js", "--sync", "never"]),
                stdin=REQUEST,
            )
            user.cli("push", f"s3://evidence/fleet/host{number}")
        return user.cli("key", "show").stdout

    with ThreadPoolExecutor(4) as pool:
        keys = list(pool.map(work, range(200)))
    auditor, fleet = store.member(tmp_path / "auditor"), ["s3://evidence/fleet", "--signer", "fleet.vkeys"]
    (auditor.folder / "fleet.vkeys").write_text("".join(keys))
    assert len(store.keys("fleet/")) == 1200
    assert "200 of 200 logs intact" in auditor.cli("verify", *fleet).stdout
    digests = json.loads(auditor.cli("drift", "--json", *fleet).stdout)["census"]["servers"]["server"][
        "digests"
    ]
    [odd], usual = sorted((runs["logs"] for runs in digests.values()), key=len)
    assert odd["file"].startswith("s3://evidence/fleet/host137/") and len(usual) == 199
    assert auditor.cli("export", "--format", "jsonl", *fleet).stdout.count('"kind":"call"') == 1000
    assert auditor.cli("show", "--json", odd["file"]).stdout.count('"kind":"call"') == 5

    store.client.delete_object(Bucket="evidence", Key=store.keys("fleet/host3/")[2])
    store.client.put_object(Bucket="evidence", Key=store.keys("fleet/host4/")[-1], Body=b"\x86")
    done = auditor.cli("verify", *fleet, check=False)
    assert done.returncode == 1 and done.stdout.count("DAMAGED") == 2 and "198 of 200" in done.stdout
    assert auditor.cli("report", "--out", "fleet.html", *fleet, check=False).returncode == 1
    page = browse(auditor.folder / "fleet.html")
    assert page.inner_text("h1") == "2 of 200 logs need a look" and "host137" in page.inner_text("#census")


def test_pushes_at_once_agree_and_another_history_is_refused(store, tmp_path):
    user, place = store.member(tmp_path / "host"), "s3://evidence/races"

    def work(_):
        user.run(*user.wrapped(PUPPET, flags=["--keep-payloads"]), stdin=REQUEST)
        user.cli("push", place)

    work(0)
    (user.folder / "fork.cbor").write_bytes(user.log.read_bytes())
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(36)))
    user.run(*user.wrapped(PUPPET, flags=["--log", "fork.cbor"]), stdin=REQUEST * 200)
    done = user.cli("push", "fork.cbor", place, check=False)
    assert done.returncode == 1 and "DIFFERENT HISTORY" in done.stderr
    assert store.joined("races/") == user.log.read_bytes()


def test_stopping_the_server_in_mid_push_loses_nothing(store, tmp_path):
    user, place = store.member(tmp_path / "host"), "s3://evidence/long"
    user.run(BUILT / "examples/many_calls", 100_000)
    push = user.start(user.binary, "push", place)
    while len(store.keys("long/")) < 2:
        assert push.poll() is None
    store.stop()
    assert push.wait() == 2 and "run it again" in push.stderr.read()
    store.start()
    assert json.loads(user.cli("push", "--json", place).stdout)["segments"] > 0
    assert store.joined("long/") == user.log.read_bytes() and user.verify(place)[0] == 0


def test_a_mistyped_setting_gets_an_error(store, tmp_path):
    user = store.member(tmp_path / "user")
    for place, name, ending in [
        ("s3://bad bucket/x", "AWS_REGION", ""),
        ("s3:///x", "AWS_REGION", ""),
        ("s3://evidence", "AWS_REGION", "\r"),
        ("s3://evidence", "AWS_ACCESS_KEY_ID", "\r"),
        ("s3://evidence", "AWS_ENDPOINT_URL", ":1"),
    ]:
        user.env |= store.variables | {name: store.variables[name] + ending}
        done = user.run(user.binary, "verify", place, check=False)
        assert done.returncode == 2 and "can't use" in done.stderr and "panic" not in done.stderr, done.stderr
