"""What needs a real system: memory, a full disk, failing system calls, and `cargo install`."""

import json
import re
import shlex

import pytest

from conftest import BUILT, NODE_BIN, ROOT, call

PUPPET = BUILT / "examples/puppet"


def requests(*tools):
    lines = [{"jsonrpc": "2.0", "id": tool, "method": "tools/call", "params": call(tool)} for tool in tools]
    return "".join(json.dumps(line) + "\n" for line in lines)


def test_on_a_full_disk_a_call_is_refused_and_later_calls_work_again(user):
    (user.folder / "disk").mkdir()
    user.env["RECEIVED"] = "received"
    # Too long for what is left of the log's last block.
    during = "during" * 1000
    wrap = shlex.join(map(str, user.wrapped(PUPPET, flags=["--log", "disk/log.cbor"])))
    answered = "until [ $(wc -l < answers) = {} ]; do sleep 0.05; done".format
    script = f"""
        mount -t tmpfs -o size=256k tmpfs disk && touch answers || exit
        {{
            printf %s {shlex.quote(requests("before"))}; {answered(1)}
            cat /dev/zero > disk/filler
            printf %s {shlex.quote(requests(during))}; {answered(2)}
            rm disk/filler
            printf %s {shlex.quote(requests("after"))}
        }} | {wrap} > answers
        {shlex.quote(str(user.binary))} verify disk/log.cbor --json
    """
    report = json.loads(user.run("unshare", "--map-root-user", "--mount", "sh", "-c", script).stdout)
    before, refused, after = map(json.loads, (user.folder / "answers").read_text().splitlines())
    assert "result" in before and "result" in after
    assert "No space left on device" in refused["error"]["message"]
    assert (user.folder / "received").read_text() == requests("before", "after")
    assert (report["status"], report["kinds"]["call"]) == ("intact", 2)


def test_a_proxy_that_starts_on_a_full_disk_goes_on_once_that_is_freed(user):
    (user.folder / "disk").mkdir()
    user.env["MCP_RECEIPT_HOME"] = "disk/home"
    script = f"""
        mount -t tmpfs -o size=256k tmpfs disk && touch answers || exit
        cat /dev/zero > disk/filler
        {{
            printf %s {shlex.quote(requests("during"))}; until [ -s answers ]; do sleep 0.05; done
            rm disk/filler
            printf %s {shlex.quote(requests("after"))}
        }} | {shlex.join(map(str, user.wrapped(PUPPET)))} > answers
        {shlex.quote(str(user.binary))} verify
    """
    user.run("unshare", "--map-root-user", "--mount", "sh", "-c", script)
    refused, after = map(json.loads, (user.folder / "answers").read_text().splitlines())
    assert "No space left on device" in refused["error"]["message"] and "result" in after


def test_erase_frees_a_disk_that_kept_messages_have_filled(user):
    (user.folder / "disk").mkdir()
    user.env["MCP_RECEIPT_HOME"] = "disk/home"
    (user.folder / "requests").write_text(requests(*(f"tool{n}" for n in range(40))))
    binary = shlex.quote(str(user.binary))
    script = f"""
        mount -t tmpfs -o size=1m tmpfs disk || exit
        {shlex.join(map(str, user.wrapped(PUPPET, flags=["--keep-payloads"])))} < requests > answers
        cat /dev/zero > disk/filler
        {binary} erase --since 1d --reason {"full" * 2000} > said || exit
        find disk/home/payloads -type f > left
        {binary} verify --json
    """
    report = json.loads(user.run("unshare", "--map-root-user", "--mount", "sh", "-c", script).stdout)
    assert (report["status"], report["kinds"]["erasure"]) == ("intact", 1)
    assert (user.folder / "left").read_text() == ""


def test_a_call_is_synced_before_the_server_gets_it_and_calls_that_come_together_share_the_sync(user):
    user.run(*user.wrapped(PUPPET))
    trace = ["strace", "-f", "-y", "-s", "200", "-o", "trace", "-e", "trace=write,pwrite64,fdatasync"]
    user.run(*trace, *user.wrapped(PUPPET), stdin=requests(*(f"tool{n}" for n in range(20))))
    lines = (user.folder / "trace").read_text().splitlines()
    logged = [
        n for n, line in enumerate(lines) if re.search(r"pwrite64\(\d+<[^>]*log.cbor>.*tools/call", line)
    ]
    sent = [n for n, line in enumerate(lines) if re.search(r"write\(\d+<pipe.*tools/call", line)]
    assert len(logged) == len(sent) == 20
    assert any("fdatasync" in line for line in lines[logged[-1] : sent[0]])


def test_a_sync_that_the_kernel_fails_refuses_the_call_until_recover(user):
    user.env["RECEIVED"] = "received"
    user.run(*user.wrapped(PUPPET))
    failing = ["strace", "-f", "-o", "/dev/null", "-e", "inject=fdatasync:error=EIO"]
    for command in [[*failing, *user.wrapped(PUPPET)], user.wrapped(PUPPET)]:
        answer = json.loads(user.run(*command, stdin=requests("doomed"), check=False).stdout)
        assert "mcp-receipt recover" in answer["error"]["message"]
    user.cli("recover")
    user.run(*user.wrapped(PUPPET), stdin=requests("fine"))
    assert (user.folder / "received").read_text() == requests("fine")
    assert user.verify()[0] == 0


@pytest.mark.release
@pytest.mark.parametrize(
    "source", [["--path", ROOT / "crates/cli"], ["--git", ROOT.as_uri(), "mcp-receipt"]], ids=["path", "git"]
)
def test_cargo_install_gives_a_binary_that_works_on_its_own(user, source):
    user.run(
        "cargo",
        "install",
        "--locked",
        "--debug",
        "--root",
        "installed",
        "--target-dir",
        ROOT / "target",
        *source,
    )
    [user.binary] = (user.folder / "installed/bin").iterdir()
    user.drive(user.wrapped(NODE_BIN / "mcp-server-filesystem", "."), [call("list_directory", path=".")])
    assert user.verify()[0] == 0
    assert user.outcomes() == [("list_directory", "ok")]
