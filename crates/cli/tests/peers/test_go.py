"""Go's `sumdb/note` and `sumdb/tlog` accept our checkpoints and proofs."""

import json

from conftest import BUILT, HERE


def test_checkpoints_and_both_kinds_of_proof(user):
    for calls in [3, 150, 200]:
        user.run(BUILT / "examples/many_calls", calls)
        user.cli("key", "rotate")
    proofs = json.loads(user.run(BUILT / "examples/proofs", user.log).stdout)
    assert proofs["checkpoints"][-1]["note"] == user.cli("checkpoint").stdout

    user.env |= {"GO111MODULE": "off", "GOPATH": "/usr/share/gocode"}
    user.run("go", "build", "-o", "check", HERE / "check_proofs.go")
    checkpoints, checked = map(int, user.run("./check", stdin=json.dumps(proofs)).stdout.split())
    assert checkpoints == 7 and checked > 4000

    last = proofs["checkpoints"][-1]
    for field, spoiled in [
        ("inclusion", last["inclusion"][::-1]),
        ("consistency", last["consistency"][::-1]),
        ("note", "x" + last["note"]),
    ]:
        wrong = proofs | {"checkpoints": [last | {field: spoiled}]}
        assert user.run("./check", stdin=json.dumps(wrong), check=False).returncode == 1
