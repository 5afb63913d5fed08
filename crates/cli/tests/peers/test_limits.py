"""Oversized and deeply nested input, to every command that reads any, under a cap of 256 MiB."""

import json

import pytest

from conftest import BUILT, ROOT

CAP = ["prlimit", f"--data={256 << 20}", "timeout", "120"]
VECTORS = ROOT / "test-vectors/released/0.1"
DEPTH = 200_000
READERS = [
    "verify F", "verify home/log.cbor --signer F", "verify --checkpoint F", "verify --witness F", "show F", "drift F",
    "replay F", "replay --module F", "report F --out r", "export F --format csv", "checkpoint F", "recover F",
    "prove F --entry 1 --out p", "bundle F --out b", "erase --log F --server a", "approve a --log F", "push F store",
    "status --log F", "show --entry 4 --match F", "key trust F", "grant inspect F", "grant narrow F --tool a --out g",
    "grant revoke F", "grant suggest a --log F", "install --config F", "uninstall --config F", "serve F",
    "wrap --grant F -- true", "wrap --log F -- true", "login a --log F",
]  # fmt: skip


def start_of(name, length):
    return (VECTORS / name).read_bytes()[:length]


INPUTS = {
    "huge": lambda: (b"", 8 << 30),
    "huge-json": lambda: (b'{"a":"', 8 << 30),
    "huge-entry": lambda: (
        b"\x86\x00\x58\x20" + bytes(32) + b"\x00\x7b\x00\x00\x00\x02\x00\x00\x00\x00",
        1 << 30,
    ),
    "huge-bundle": lambda: (
        start_of("range.bundle", 24) + b"\x82\x01\x5b\x00\x00\x00\x02\x00\x00\x00\x00",
        1 << 30,
    ),
    "huge-proof": lambda: (start_of("call.tlog-proof", 40), 1 << 30),
    "wide-json": lambda: (b'{"a":[' + b"0," * 2_000_000 + b"0]}", 0),
    "wide-toml": lambda: (b"a=[" + b"0," * 2_000_000 + b"0]", 0),
    "deep-cbor": lambda: (b"\x86\x00\x58\x20" + bytes(32) + b"\x00\x61a\xa1\x61a" + b"\x81" * DEPTH, 0),
    "deep-json": lambda: (b'{"a":' * DEPTH, 0),
    "deep-toml": lambda: (b"a=" + b"[" * DEPTH, 0),
}


@pytest.mark.parametrize("sort", INPUTS)
def test_each_command_refuses_it(user, sort):
    call = json.dumps({"id": 1, "method": "tools/call", "params": {"name": "a"}}) + "\n"
    user.run(*user.wrapped(BUILT / "examples/puppet"), stdin=call)
    (start, length), name = INPUTS[sort](), "input.toml" if "toml" in sort else "input"
    with open(user.folder / name, "wb") as file:
        file.write(start)
        file.truncate(max(length, len(start)))
    for reader in READERS:
        done = user.run(*CAP, user.binary, *reader.replace("F", name).split(), check=False)
        assert done.returncode in (1, 2, 125) and "alloc" not in done.stderr, f"{reader}: {done.stderr[:300]}"


@pytest.mark.parametrize("side", ["host", "server"])
def test_wrap_ends_an_endless_line_and_passes_a_deep_one(user, side):
    endless = {"host": "cat /dev/zero | {} -- cat", "server": "sleep 1 | {} -- cat /dev/zero"}[side]
    done = user.run(*CAP, "sh", "-c", endless.format(f"{user.binary} wrap"), check=False)
    assert done.returncode == 125 and f"the {side} sent a message of over 256 MiB" in done.stderr
    deep = f'{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":"a","arguments":{"[" * DEPTH}{"]" * DEPTH}}}}}\n'
    assert user.run(*CAP, *user.wrapped("cat"), stdin=deep).stdout == deep
