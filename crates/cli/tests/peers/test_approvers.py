"""Signed approvals, with the real ssh-keygen and ssh-agent."""

import json
import time
from datetime import UTC, datetime

import pytest

from conftest import make_key, run_edit

NAMESPACE = "mcp-receipt-approval"


def sign(user, key="ana", *flags):
    return json.loads(user.cli("approve", "server", "--sign-with", key, "--json", *flags).stdout)["signed"]


def ssh_keygen_accepts(user, signed, signers, principal):
    (user.folder / "statement.sig").write_text(signed["signature"])
    flags = ["-f", signers, "-I", principal, "-n", NAMESPACE, "-s", "statement.sig"]
    return (
        user.run("ssh-keygen", "-Y", "verify", *flags, stdin=signed["statement"], check=False).returncode == 0
    )


@pytest.fixture
def changed(user):
    """Its server's code has changed, and has served a call."""
    run_edit(user, "1")
    run_edit(user, "2")
    return user


@pytest.mark.parametrize("kind", ["ed25519", "ecdsa -b 256", "ecdsa -b 384", "ecdsa -b 521", "rsa -b 2048"])
def test_ssh_keygen_accepts_an_approval_by_each_kind_of_key_and_so_do_we(changed, kind):
    user = changed
    (user.folder / "signers").write_text(f"ana {make_key(user, 'ana', '-t', *kind.split())}\n")
    signed = sign(user, "ana", "--reason", "gepr\u00fcft\nserver 00")
    assert ssh_keygen_accepts(user, signed, "signers", "ana")
    assert [user.verify("--approver", file)[0] for file in ["signers", "ana.pub"]] == [0, 0]


def test_a_plain_approval_another_keys_and_one_of_other_code_do_not_count(changed, auditor):
    user = changed
    for name in ["ana", "eve"]:
        make_key(user, name)
    asked = ["--approver", user.folder / "ana.pub"]
    user.cli("approve", "server", "--by", "ana")
    assert (user.verify()[0], user.verify(*asked)[0]) == (0, 3)
    sign(user, "eve", "--by", "ana")
    assert user.verify(*asked)[0] == 3
    said = user.cli("verify", *asked, check=False).stdout
    assert "by ana (claimed, so it doesn't count)" in said and "signed by ana (NOT PROVED" in said

    sign(user, "ana", "--by", "bo")
    assert "signed by bo (not checked" in user.cli("verify").stdout
    user.cli("bundle", "--since", "1h", "--out", "all.bundle")
    user.cli("report", *asked, "--out", "page.html")
    trust = ["--signer", user.verify()[1]["signer"]["key"], *asked]
    said = auditor.cli("verify", user.folder / "all.bundle", *trust).stdout
    assert "signed by ana@team.invalid (proved)" in said
    assert "signed</td><td>ana@team.invalid (proved)<" in (user.folder / "page.html").read_text()

    run_edit(user, "3")
    user.cli("approve", "server")
    assert user.verify(*asked)[0] == 3


def test_a_signature_that_is_moved_to_another_digest_does_not_count(changed, auditor):
    user = changed
    make_key(user, "ana")
    signed = sign(user)
    user.cli("lock", "--out", "mcp.lock")
    run_edit(user, "3")
    other = user.entries("session")[-1]["body"]["server"]
    lock = (user.folder / "mcp.lock").read_text()
    asked = ["--approver", user.folder / "ana.pub"]
    # In the lock's own list alone, and then in the statement too.
    for name, count in [("listed.lock", 1), ("stated.lock", -1)]:
        (auditor.folder / name).write_text(lock.replace(signed["server"], other, count))
        assert "no approver has signed" in run_edit(auditor, "3", "--lock", name, *asked).stdout
        assert run_edit(auditor, "3", "--lock", name).returncode == 0
        assert (auditor.verify()[0], auditor.verify(*asked)[0]) == (0, 3)
        assert auditor.cli("lock", "--check", name, *asked, check=False).returncode == 3


def test_wrap_starts_changed_code_only_once_it_is_signed_even_after_a_recovery(user):
    make_key(user, "ana")
    asked = ["--approver", "ana.pub"]
    assert run_edit(user, "1", *asked).returncode == 0
    assert "--sign-with" in run_edit(user, "2", *asked).stdout
    user.cli("approve", "server")
    assert [run_edit(user, "2", *flags).returncode for flags in [asked, ["--on-drift", "block"]]] == [125, 0]
    sign(user)
    assert run_edit(user, "2", *asked).returncode == 0

    run_edit(user, "3")
    user.cli("approve", "server")
    user.log.rename(user.folder / "old.cbor")
    user.cli("recover")
    assert [run_edit(user, text, *asked).returncode for text in "23"] == [0, 125]


LINES = {
    "ana {ana}": True,
    '"ana,bo" {ana} a comment': True,
    'ana namespaces="git,mcp-*" {ana}': True,
    'ana namespaces="git" {ana}': False,
    'ana namespaces="*,!mcp-receipt-approval" {ana}': False,
    'ana valid-after="20200101",VALID-BEFORE="20990101120000Z" {ana}': True,
    'ana valid-before="202001010000" {ana}': False,
    'ana valid-after="20990101Z" {ana}': False,
    "ana cert-authority {ana}": False,
    "ana {ca}": False,
}
CERTIFIED = {
    "a* cert-authority {ca}": True,
    "b* cert-authority {ca}": False,
    "ana {ca}": False,
    "ana cert-authority {ana}": False,
}


@pytest.mark.parametrize(("key", "lines"), [("ana", LINES), ("ana-cert.pub", CERTIFIED)])
def test_each_allowed_signer_counts_as_it_does_for_ssh_keygen(changed, key, lines):
    user = changed
    keys = {name: make_key(user, name) for name in ["ana", "ca", "other"]}
    user.run("ssh-keygen", "-q", "-s", "ca", "-I", "ana", "-n", "ana", "-V", "-1h:+1h", "ana.pub")
    signed = sign(user, key)
    for line, counts in lines.items():
        text = f"# The team\n\nother {keys['other']}\n{line.format(**keys)}\n"
        (user.folder / "signers").write_text(text)
        (user.folder / "as-saved").write_text("\ufeff" + text.replace("\n", "  \r\n"))
        ours = [user.verify("--approver", file)[0] for file in ["signers", "as-saved"]]
        assert (ssh_keygen_accepts(user, signed, "signers", "ana"), ours) == (
            counts,
            [0 if counts else 3] * 2,
        ), line


def test_a_key_in_the_agent_signs(changed):
    user = changed
    make_key(user, "ana")
    socket = user.folder / "agent"
    user.start("ssh-agent", "-D", "-a", socket)
    while not socket.exists():
        time.sleep(0.01)
    user.env["SSH_AUTH_SOCK"] = str(socket)
    user.run("ssh-add", "ana")
    (user.folder / "ana").unlink()
    sign(user, "ana.pub")
    assert user.verify("--approver", "ana.pub")[0] == 0


def test_a_file_of_no_use_is_named_with_the_next_step(changed):
    user = changed
    key = make_key(user, "ana")
    for text, said in [
        ((user.folder / "ana").read_text(), "give its .pub file"),
        ("# nobody\n", "holds no key"),
        (f'ana namespaces="git" {key}\n', f"add {NAMESPACE}"),
        (f"ana {key}\nbo {key[:-9]}\n", "line 2: it has no SSH public key"),
        (f"ana no-touch {key}\n", "`no-touch` is no option"),
        (f'ana valid-after="2026" {key}\n', "`2026` is no time"),
    ]:
        (user.folder / "signers").write_text(text)
        done = user.cli("verify", "--approver", "signers", check=False)
        assert (done.returncode, said in done.stderr) == (2, True), done.stderr
    assert "missing" in user.cli("approve", "server", "--sign-with", "missing", check=False).stderr
    assert user.verify()[0] == 3
    assert "NOT SIGNED" in user.cli("approve", "server", "--sign-with", "signers", check=False).stderr


def test_only_a_signature_from_afterwards_approves_less_protection(user):
    def exceptions_of_a_run():
        since = datetime.now(UTC).isoformat()
        run_edit(user, "1")
        report = user.verify("--approver", "ana.pub", "--strict", "--since", since)[1]
        return [own["kind"] for own in report["exceptions"]]

    make_key(user, "ana")
    run_edit(user, "1", "--on-drift", "block")
    sign(user)
    assert exceptions_of_a_run() == ["protection"]
    user.cli("approve", "server")
    assert exceptions_of_a_run() == ["protection"]
    sign(user)
    assert exceptions_of_a_run() == []
