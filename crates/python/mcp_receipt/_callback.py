"""What the native part asks of Python: a signature, or a post to a witness."""

import http.client
import json
import urllib.request
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial

POST_SECONDS = 10
MAX_ANSWER_BYTES = 64 << 10


@dataclass(frozen=True)
class Signer:
    """An Ed25519 key of your own, which signs the log in place of the home's."""

    name: str
    public_key: bytes
    """Its 32 bytes."""
    sign: Callable[[bytes], bytes]
    """Any thread may call it, while the log is locked. So it needs a time limit, and can't be async."""


def describe(signer: Signer | None) -> dict[str, object] | None:
    return {"name": signer.name, "key": list(signer.public_key)} if signer else None


def callback(signer: Signer | None) -> Callable[[str, bytes], bytes]:
    return partial(_answer, signer)


def _answer(signer: Signer | None, verb: str, data: bytes) -> bytes:
    if verb == "sign" and signer:
        return signer.sign(data)
    return json.dumps(_post(*json.loads(data))).encode()


def _post(url: str, body: str) -> tuple[int, str]:
    # With no other handlers it follows no redirect, and takes any status for an answer.
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.ProxyHandler())
    opener.add_handler(urllib.request.HTTPHandler())
    opener.add_handler(urllib.request.HTTPSHandler())
    request = urllib.request.Request(url, body.encode(), {"Content-Type": "text/plain"})
    answer: http.client.HTTPResponse = opener.open(request, timeout=POST_SECONDS)
    with closing(answer):
        return answer.status, answer.read(MAX_ANSWER_BYTES).decode(errors="replace")
