"""`serve` and `replay --module`, with the guests that `.ci/guests` builds."""

import base64
import hashlib
import hmac
import json
import shutil
import socket

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from conftest import ROOT, call

pytestmark = pytest.mark.release

GUESTS = ROOT / "target/guests"
both_kinds = pytest.mark.parametrize("kind", ["module", "component"])


@pytest.fixture(autouse=True)
def one_cache(user, auditor):
    """An unoptimised compiler is slow."""
    (GUESTS / "compiled").mkdir(exist_ok=True)
    for home in [user.log.parent, auditor.log.parent]:
        home.mkdir(mode=0o700)
        (home / "compiled").symlink_to(GUESTS / "compiled")


def session(user, kind, flags, *deeds):
    """Each deed is a tool and its argument. Gives each one's text, or its error."""
    proxy = user.start(user.binary, "serve", *flags, GUESTS / f"prying-{kind}.wasm", stderr=None)
    requests = [
        ("initialize", {}),
        *(("tools/call", call(deed.split()[0], q=deed.split()[-1])) for deed in deeds),
    ]
    answers = []
    for number, (method, params) in enumerate([*requests, ("ping", {})]):
        print(
            json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params}),
            file=proxy.stdin,
            flush=True,
        )
        answer = json.loads(proxy.stdout.readline())
        answers.append(answer["result"].get("text") if "result" in answer else answer["error"]["message"])
    proxy.communicate()
    return answers[1:-1]


def granting(user, *flags):
    user.cli("grant", "issue", "--tool", "*", *flags, "--out", "g")
    return ["--grant", "g"]


@both_kinds
@pytest.mark.parametrize("client", ["sdk", "python-auto"])
def test_a_real_client_uses_the_example(user, kind, client):
    notes, module = user.folder / "notes", GUESTS / f"notes-{kind}.wasm"
    (notes / "old").mkdir(parents=True)
    (notes / "old/a.txt").write_text("one\nBuy Milk\n")
    calls = [
        call("search", folder=str(notes), text="milk"),
        call("read", path=f"{notes}/old/a.txt"),
        call("read", path="/etc/passwd"),
    ]
    seen = user.drive([user.binary, "serve", *granting(user, "--read", notes), module], calls, client)
    assert [result["content"][0]["text"] for result in seen["results"][:2]] == [
        f"{notes}/old/a.txt:2: Buy Milk",
        "one\nBuy Milk\n",
    ]
    assert user.outcomes() == [("search", "ok"), ("read", "ok"), ("read", "tool-error")]
    code, report = user.verify()
    assert (code, report["served"][0]["digest"]) == (0, user.digest(module))


@both_kinds
def test_a_guest_has_only_what_is_granted(user, kind):
    here = user.folder
    for file in ["ro/a", "rw/a", "ro-private/a"]:
        (here / file).parent.mkdir()
        (here / file).write_text("text")
    (here / "ro/up").symlink_to("../ro-private")
    (here / "ro/absolute").symlink_to(here / "ro-private/a")
    user.env |= {"GIVEN": "yes", "SECRET": "no"}
    allowed = [f"read {here}/ro/a", f"write {here}/rw/b", f"remove {here}/rw/a"]
    outside = ["ro-private/a", "ro/../ro-private/a", "ro/up/a", "ro/absolute", "home/signing.key"]
    denied = [
        *(f"read {here}/{path}" for path in outside),
        f"write {here}/ro/a",
        f"write {here}/ro/b",
        f"remove {here}/ro/a",
    ]
    *answers, variables = session(user, kind, [], *allowed, *denied, "variables")
    assert all("failed" in answer for answer in answers) and variables == "done: []"
    flags = granting(user, "--read", "ro", "--write", "rw", "--env", "GIVEN")
    *answers, variables = session(user, kind, flags, *allowed, *denied, "variables")
    assert [answer[:4] for answer in answers] == ["done"] * len(allowed) + ["fail"] * len(denied)
    assert variables == 'done: [("GIVEN", "yes")]'
    assert "holds the signing key" in session(user, kind, granting(user, "--read", "."), "variables")[0]


def test_a_folder_inside_a_writable_one_cannot_be_swapped_for_a_link(user):
    (user.folder / "rw/sub").mkdir(parents=True)
    flags = granting(user, "--write", "rw", "--read", "rw/sub")
    answers = session(
        user, "module", flags, f"swap {user.folder}/rw/sub", "trap", f"read {user.folder}/rw/sub/signing.key"
    )
    assert (user.folder / "rw/sub").is_symlink() and "failed" in answers[2]


def test_a_component_reaches_only_its_granted_hosts(user):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        port = listener.getsockname()[1]
        deeds = [f"connect {host}:{port}" for host in ["127.0.0.1", "localhost", "secret.test"]]
        for hosts, outcomes in [
            ([], "fff"),
            ([f"127.0.0.1:{port + 1}"], "fff"),
            ([f"127.0.0.1:{port}"], "dff"),
            (["localhost"], "fdf"),
        ]:
            flags = granting(user, *(word for host in hosts for word in ["--host", host]))
            assert "".join(answer[0] for answer in session(user, "sockets", flags, *deeds)) == outcomes
            if "d" in outcomes:
                listener.accept()[0].close()
            with pytest.raises(BlockingIOError):
                listener.accept()


@both_kinds
def test_a_guest_that_overruns_gives_a_receipted_error_and_the_next_call_works(user, kind):
    stops = {"bomb": "--memory", "flood": "--output", "trap": "unreachable", "exit": "exited"}
    slow = {"loop": "--timeout", "sleep": "--timeout"}
    for deeds, limit in [(stops, "1m"), (slow, "2s")]:
        flags = ["--keep-payloads", "--timeout", limit, "--memory", "32", "--output", "1"]
        answers = session(user, kind, flags, *(word for deed in deeds for word in [deed, "nothing"]))
        assert all(why in answer for why, answer in zip(deeds.values(), answers[::2], strict=True))
        assert set(answers[1::2]) == {"done: "}
    assert user.outcomes() == [pair for deed in stops | slow for pair in [(deed, "error"), ("nothing", "ok")]]
    assert [
        (rerun["status"], rerun["responses"], rerun["unconfirmed"]) for rerun in replay(user, kind)[1]
    ] == [
        ("reproduced", 5, 4),
        ("reproduced", 3, 2),
    ]


def replay(user, kind, *words, guest="prying"):
    done = user.cli("replay", *words, "--json", "--module", GUESTS / f"{guest}-{kind}.wasm", check=False)
    return done.returncode, json.loads(done.stdout)["reruns"]


def hand_over(user, auditor):
    user.cli("bundle", "--since", "1d", "--disclose", "--out", auditor.folder / "b")
    return ["b", "--signer", user.cli("key", "show").stdout.strip()]


def falsify_last_response(user):
    """As a key holder could, going by the specification."""
    row, home, log = user.entries("result")[-1], user.log.parent, user.log.read_bytes()
    [kept] = (file for file in (home / "payloads").rglob(f"{row['seq']}-*") if file.is_file())
    message = kept.read_bytes().replace(b"done", b"fake")
    digest, origin = hashlib.sha256(message).digest(), user.verify()[1]["origin"].encode()
    salted = b"mcp-receipt/v1 salt\0" + origin + b"\0" + row["seq"].to_bytes(8) + digest
    commitment = hashlib.sha256(
        hmac.digest(bytes.fromhex((home / "salt.key").read_text()), salted, "sha256") + digest
    ).digest()
    kept.with_name(f"{row['seq']}-{commitment.hex()[:12]}.json").write_bytes(message)
    end = log.index(bytes.fromhex(row["body"]["response"]))
    start = log.rindex(bytes([0x86, row["seq"], 0x58, 0x20]), 0, end)
    entry = log[start:end] + commitment
    seed = base64.b64decode((home / "signing.key").read_text().strip().split("+", 4)[4])[1:]
    signature = Ed25519PrivateKey.from_private_bytes(seed).sign(
        b"mcp-receipt/v1\0" + hashlib.sha256(entry).digest()
    )
    user.log.write_bytes(log[:start] + entry + b"\x58\x40" + signature)
    shutil.rmtree(home / "logs")
    user.cli("wrap", "--", "true")


@both_kinds
def test_an_auditor_computes_a_session_again_and_catches_a_false_response(user, auditor, kind):
    first, second = session(user, kind, ["--keep-payloads"], "roll", "roll")
    assert first != second
    files = hand_over(user, auditor)
    assert replay(auditor, kind, *files) == (
        0,
        [
            {
                "session": user.entries("session")[0]["seq"],
                "status": "reproduced",
                "responses": 3,
                "unconfirmed": 0,
                "restarts": 0,
                "arguments": [],
                "why": None,
            }
        ],
    )
    assert replay(auditor, kind, *files, guest="notes") == (1, [])

    falsify_last_response(user)
    files = hand_over(user, auditor)
    assert auditor.verify(*files)[0] == 0 and auditor.cli("replay", *files).returncode == 0
    code, [rerun] = replay(auditor, kind, *files)
    assert (code, rerun["status"]) == (1, "contradicted") and "is not what the module gives" in rerun["why"]


def test_a_session_that_cannot_be_computed_again_says_why(user):
    (user.folder / "notes").mkdir()
    session(user, "module", [], "roll")
    for flags in [["--read", "notes"], ["--host", "a.test"]]:
        session(user, "module", ["--keep-payloads", *granting(user, *flags)], "roll")
    code, reruns = replay(user, "module")
    assert (code, {rerun["status"] for rerun in reruns}) == (2, {"not-reproducible"})
    assert [rerun["why"].split()[-1] for rerun in reruns] == ["kept", "files", "network"]


def test_a_changed_module_is_blocked_and_a_broken_one_is_explained(user):
    session(user, "module", ["--name", "guest"])
    assert (
        "approve guest" in session(user, "component", ["--name", "guest", "--on-drift", "block"], "roll")[0]
    )
    (user.folder / "a.wasm").write_text("text")
    done = user.cli("serve", "a.wasm", check=False)
    assert done.returncode == 125 and "wasm32-wasip1" in done.stderr


def test_the_default_build_leaves_wasmtime_out(user):
    def tree(*flags):
        return user.run("cargo", "tree", "--locked", "--manifest-path", ROOT / "Cargo.toml", *flags).stdout

    assert "wasmtime" not in tree() and "wasmtime" in tree("--all-features")
