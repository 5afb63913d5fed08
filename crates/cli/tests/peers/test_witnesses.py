"""Cosignatures, from an independent witness and from a double that can also misbehave."""

import json
import re
import shutil
import subprocess
import threading
import time

import pytest

from conftest import BUILT, HERE, ROOT, call
from witness_double import Witness, serve

PUPPET = BUILT / "examples/puppet"
REQUEST = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call("a")}) + "\n"


def session(user, *flags):
    done = user.run(*user.wrapped(PUPPET, flags=flags), stdin=REQUEST)
    assert "result" in json.loads(done.stdout)
    return done.stderr


def key(user):
    return user.cli("key", "show").stdout.strip()


def added(user, algorithm="ed25519", name="example.com/witness"):
    witness = Witness(name, algorithm, key(user))
    user.cli("witness", "add", witness.url, witness.vkey)
    return witness


@pytest.mark.release
def test_an_independent_witness_cosigns_a_growing_log(user):
    session(user)
    manifest, target = HERE / "witness/Cargo.toml", ROOT / "target"
    user.run("cargo", "build", "--quiet", "--locked", "--manifest-path", manifest, "--target-dir", target)
    # The refusal names the key for the operator.
    user.cli("witness", "add", serve(lambda _: (404, "")), Witness("a", "ed25519", "").vkey)
    command = [target / "debug/witness", user.cli("witness", "submit", check=False).stderr.split()[-1]]
    user.cli("witness", "remove", "a")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as witness:

        def answer(request):
            print(request.encode().hex(), file=witness.stdin, flush=True)
            status, _, body = witness.stdout.readline().strip().partition(" ")
            return int(status), bytes.fromhex(body).decode()

        vkey = witness.stdout.readline().strip()
        user.cli("witness", "add", serve(answer), vkey)
        for calls in [1, 7, 300]:
            user.run(BUILT / "examples/many_calls", calls)
            user.cli("witness", "submit")
            code, report = user.verify("--witness", vkey)
            # Its clock counts cosignatures from 1970 and can't be set, so it refutes our times.
            assert (code, report["objections"]) == (3, ["refuted-time"])
            assert report["witnessed"][0]["complete"]
    assert len(user.entries("cosignature")) == 3


@pytest.mark.parametrize("algorithm", ["ed25519", "ml-dsa-44"])
def test_wrap_submits_and_the_cosignatures_travel_with_logs_bundles_and_proofs(user, auditor, algorithm):
    witnesses, start = [added(user, algorithm), added(user, name="example.org/second")], int(time.time())
    session(user)
    session(user)
    user.cli("witness", "submit")
    length = user.log.stat().st_size
    user.cli("witness", "submit")
    assert user.log.stat().st_size == length, "there was nothing new"
    assert b"stranger" not in user.log.read_bytes()

    seq = user.entries("call")[-1]["seq"]
    shutil.copy(user.log, auditor.folder / "log")
    user.cli("bundle", "--since", "1h", "--out", auditor.folder / "range")
    user.cli("bundle", "--entry", seq, "--out", auditor.folder / "selection")
    user.cli("prove", "--entry", seq, "--out", auditor.folder / "proof")
    (auditor.folder / "witnesses").write_text("\ufeff" + "".join(f"{w.vkey} \r\n" for w in witnesses))
    stranger = Witness(witnesses[0].name, algorithm, "").vkey
    for file in ["log", "range", "selection", "proof"]:
        code, report = auditor.verify(file, "--signer", key(user), "--witness", "witnesses")
        assert (code, len(report["witnessed"])) == (0, 2), file
        for seen in report["witnessed"]:
            assert seen["complete"] and seen["size"] > seq and start <= seen["time"] / 1e6 <= time.time()
        code, report = auditor.verify(file, "--signer", key(user), "--witness", stranger)
        assert code == 1 and "cosigned no checkpoint" in report["problem"]["reason"]


def test_wrap_submits_while_it_runs(user):
    added(user)
    with subprocess.Popen(user.wrapped(PUPPET), env=user.env, stdin=subprocess.PIPE) as running:
        deadline = time.monotonic() + 90
        while not (user.log.exists() and user.entries("cosignature")):
            assert time.monotonic() < deadline and running.poll() is None
            time.sleep(0.2)


def test_a_round_of_an_idle_wrap_reads_only_what_is_new(user):
    witness = added(user)
    user.run(BUILT / "examples/many_calls", 10_000)
    user.cli("witness", "submit")
    before, reads = witness.latest, user.folder / "reads"
    traced = ["strace", "-f", "-qq", "-e", "trace=read,pread64", "-P", user.log, "-o", reads]
    with subprocess.Popen([*traced, *user.wrapped(PUPPET)], env=user.env, stdin=subprocess.PIPE) as running:
        deadline = time.monotonic() + 90
        while witness.latest == before:
            assert time.monotonic() < deadline and running.poll() is None
            time.sleep(0.2)
    counts = re.findall(r" = (\d+)$", reads.read_text(), re.MULTILINE)
    assert 0 < sum(map(int, counts)) < user.log.stat().st_size / 20


def test_a_cut_or_a_fork_is_caught_by_the_witness_and_against_its_checkpoint(user):
    witness = added(user)
    session(user)
    user.cli("witness", "submit")
    shutil.copytree(user.log.parent, user.folder / "backup")
    user.run(BUILT / "examples/many_calls", 5)
    code, report = user.verify("--witness", witness.vkey)
    assert code == 0 and not report["witnessed"][0]["complete"]
    user.cli("witness", "submit")
    (user.folder / "latest").write_text(witness.latest)

    # With the whole home restored, nothing on this machine can tell.
    shutil.copytree(user.folder / "backup", user.log.parent, dirs_exist_ok=True)
    assert user.verify()[0] == 0
    for calls, why in [(0, "was cut"), (20, "was rewritten")]:
        user.run(BUILT / "examples/many_calls", calls)
        done = user.cli("witness", "submit", check=False)
        assert done.returncode == 1 and why in done.stderr
        code, report = user.verify("--witness", witness.vkey, "--checkpoint", "latest")
        assert code == 1 and why in report["problem"]["reason"]


def test_a_witness_that_hangs_fails_or_lies_stops_no_call_and_gets_nothing_into_the_log(user):
    witness, asked, released = added(user), threading.Event(), threading.Event()
    user.cli("witness", "add", serve(lambda _: (asked.set(), released.wait(), (500, ""))[2]), witness.vkey)
    assert "not every witness has cosigned" in session(user)
    healthy = added(user, name="example.org/healthy")
    asked.clear()
    with subprocess.Popen([user.binary, "witness", "submit"], env=user.env) as waiting:
        assert asked.wait(90)
        session(user)
        assert healthy.latest
        released.set()
    assert waiting.returncode == 1
    user.cli("witness", "remove", healthy.name)

    impostor = Witness(witness.name, "ed25519", key(user))
    for url, why in [
        (impostor.url, "no valid cosignature"),
        (Witness("other", "ed25519", "a+00000000+").url, "give its operator the origin"),
        (serve(lambda _: (409, "1\n")), "keeps naming"),
        (serve(lambda _: (200, "\x1b[2J" * 1_000_000)), "can't be reached"),
    ]:
        user.cli("witness", "add", url, witness.vkey)
        session(user)
        done = user.cli("witness", "submit", check=False)
        assert done.returncode == 1 and why in done.stderr
    assert [row["body"]["witness"] for row in user.entries("cosignature")] == [healthy.name]
    user.cli("witness", "remove", witness.name)
    assert (session(user), user.verify()[0]) == ("", 0)
