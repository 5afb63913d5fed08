"""Part of `test_sandbox.py`, run in a network namespace where port 53 is ours."""

import socket
import sys
import threading
from pathlib import Path

from test_sandbox import Owner, was_contacted

ADDRESSES = {b"\x03api\x04shop\x04test": "127.0.0.5", b"\x05other\x04test": "127.0.0.6"}
# It counts as public, and in this network it is only one more address of the loopback device.
PUBLIC = "11.0.0.1"
asked = []


def resolve(resolver):
    while True:
        query, client = resolver.recvfrom(512)
        end = query.index(0, 12)
        asked.append(query[12:end])
        record = b"\xc0\x0c\0\1\0\1\0\0\0\x3c\0\4" + socket.inet_aton(ADDRESSES[asked[-1]])
        is_ipv4 = query[end + 2] == 1
        head = query[:2] + b"\x81\x80\0\1\0" + bytes([is_ipv4]) + bytes(4)
        resolver.sendto(head + query[12 : end + 5] + record * is_ipv4, client)


resolver = socket.socket(type=socket.SOCK_DGRAM)
resolver.bind(("127.0.0.1", 53))
threading.Thread(target=resolve, args=[resolver], daemon=True).start()
listeners = [socket.create_server((address, 443)) for address in ADDRESSES.values()]
for listener in listeners:
    listener.setblocking(False)

Path(sys.argv[1]).mkdir()
owner = Owner(Path(sys.argv[1]), is_ordinary=False)
deeds = [f"contact {host} 443" for host in ["api.shop.test", "other.test", "127.0.0.6"]]
owner.session(["--observe"], *deeds[:2])
assert owner.attempts() == [
    (0, "lookup", "api.shop.test"),
    (0, "contact", "api.shop.test:443"),
    (1, "lookup", "other.test"),
    (1, "contact", "other.test:443"),
], owner.attempts()
assert [was_contacted(listener) for listener in listeners] == [True, True]

asked.clear()
answers = owner.session(owner.granting("--host", "*.shop.test:443"), *deeds, "contact api.shop.test 80")
assert [answer[:4] for answer in answers] == ["done", "fail", "fail", "fail"], answers
assert [was_contacted(listener) for listener in listeners] == [True, False]
assert set(asked) == {b"\x03api\x04shop\x04test"}, "a name that isn't granted must not leave"
assert (3, "contact", "api.shop.test:80", "refused") in owner.attempts(), owner.attempts()

owner.run("ip", "address", "add", PUBLIC, "dev", "lo")
ADDRESSES[b"\x04news\x04test"] = PUBLIC
listeners.append(socket.create_server((PUBLIC, 443)))
listeners[-1].setblocking(False)
deeds = ["news.test 443", f"{PUBLIC} 443", "news.test 80", "other.test 443"]
answers = owner.session(owner.granting("--host", "*:443"), *[f"contact {deed}" for deed in deeds])
assert [answer[:4] for answer in answers] == ["done", "done", "fail", "fail"], answers
assert [was_contacted(listener) for listener in listeners] == [False, False, True]
assert {
    (0, "contact", "news.test:443"),
    (2, "contact", "news.test:80", "refused"),
    (3, "contact", "other.test:443", "refused"),
} <= set(owner.attempts()), owner.attempts()
