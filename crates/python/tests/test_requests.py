"""Deciding, handing over evidence, and a signer of the host's own."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

import mcp_receipt

ROOT = Path(__file__).parents[3]
sys.path.append(str(ROOT / "crates/cli/tests/peers"))


class Service:
    def __init__(self):
        self.key, self.is_down = Ed25519PrivateKey.generate(), False
        self.signer = mcp_receipt.Signer(
            "example.com/host", self.key.public_key().public_bytes_raw(), self.sign
        )

    def sign(self, message):
        if self.is_down:
            raise TimeoutError("the key service is away")
        return self.key.sign(message)


def call(recorder, number=1):
    request = {"jsonrpc": "2.0", "id": number, "method": "prompts/list"}
    return recorder.record("host", json.dumps(request))


def run(place, **options):
    with mcp_receipt.Recorder(name="search", url=f"https://example.com/{place}", **options) as recorder:
        return call(recorder)


def test_a_host_with_its_own_signer_decides_and_hands_over_evidence():
    own = {"signer": Service().signer}
    [receipt] = run("a", **own).receipts
    assert run("b", block_drift=True, **own).refused == "unapproved"
    assert len(mcp_receipt.approve("search", by="operator", **own).approved) == 1
    assert run("b", block_drift=True, **own).refused is None
    assert run("c", block_drift=True, **own).refused == "unapproved"
    assert mcp_receipt.reject("search", by="operator", reason="no", **own).release.reason == "no"

    untrusted = mcp_receipt.verify()
    assert untrusted.signer.key.startswith("example.com/host+")
    Path("proof").write_text(mcp_receipt.prove(receipt, **own))
    Path("range").write_bytes(mcp_receipt.bundle(**own))
    Path("selection").write_bytes(mcp_receipt.bundle(entries=[receipt.seq], **own))
    reports = [
        mcp_receipt.verify(file, signers=[untrusted.signer.key]) for file in ["proof", "range", "selection"]
    ]
    assert [(report.exit_code, report.kinds["call"]) for report in reports] == [(0, 1), (0, 2), (0, 1)]
    with pytest.raises(mcp_receipt.ReceiptError, match="no log at"):
        mcp_receipt.approve("search", by="operator", log="mistyped")


def test_a_signer_that_fails_or_lies_refuses_the_call_and_harms_no_log():
    service = Service()
    with mcp_receipt.Recorder(name="a", digest="ab" * 32, signer=service.signer) as recorder:
        service.is_down = True
        action = call(recorder)
        assert (action.refused, action.receipts) == ("unrecorded", []) and b"is away" in action.reply
        service.is_down, right, service.key = False, service.key, Ed25519PrivateKey.generate()
        assert call(recorder).refused == "unrecorded"
        service.key = right
        assert call(recorder).refused is None
    assert (mcp_receipt.verify().status, mcp_receipt.verify().kinds["call"]) == ("intact", 1)


def test_a_witness_cosigns_and_one_that_fails_is_named():
    from witness_double import Witness, serve

    run("a")
    key = mcp_receipt.verify().signer.key
    good, bad = (Witness(name, "ed25519", key) for name in ["example.com/good", "example.com/bad"])
    for url, witness in [(good.url, good), (serve(lambda _: (500, "")), bad)]:
        subprocess.run([ROOT / "target/debug/mcp-receipt", "witness", "add", url, witness.vkey], check=True)
    outcomes = {own.witness: own.error is None for own in mcp_receipt.submit()}
    assert outcomes == {"example.com/good": True, "example.com/bad": False}
    assert mcp_receipt.verify(witnesses=[good.vkey]).exit_code == 0


@pytest.mark.parametrize("guard", ["lock", "approvers"])
def test_a_guard_that_is_missing_starts_nothing(guard):
    with pytest.raises(TypeError):
        run("a", **{guard: None})
    with pytest.raises(mcp_receipt.ReceiptError, match="mistyped"):
        run("a", **{guard: "mistyped" if guard == "lock" else ["mistyped"]})
