"""A witness on loopback, written from C2SP's tlog-witness and tlog-cosignature and RFC 9162."""

import threading
import time
from base64 import b64decode, b64encode
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography.hazmat.primitives.asymmetric import ed25519, mldsa


def serve(answer):
    """`answer` turns the body of an add-checkpoint request into a status and a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.path == "/w/add-checkpoint"
            status, body = answer(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/w/"


def is_consistent(old, old_root, size, root, proof):
    if old in (0, size):
        return not proof and (old == 0 or old_root == root)
    first, *rest = [old_root, *proof] if old.bit_count() == 1 else proof
    left, right, a, b = old - 1, size - 1, first, first
    while left & 1:
        left, right = left >> 1, right >> 1
    for node in rest:
        if left & 1 or left == right:
            a, b = (sha256(b"\1" + node + side).digest() for side in (a, b))
            while left and not left & 1:
                left, right = left >> 1, right >> 1
        else:
            b = sha256(b"\1" + b + node).digest()
        left, right = left >> 1, right >> 1
    return (a, b, right) == (old_root, root, 0)


class Witness:
    def __init__(self, name, algorithm, log_key):
        self.name, self.log_key, self.logs, self.latest = name, log_key, {}, None
        self.is_ed25519 = algorithm == "ed25519"
        self.key = (ed25519.Ed25519PrivateKey if self.is_ed25519 else mldsa.MLDSA44PrivateKey).generate()
        typed = (b"\4" if self.is_ed25519 else b"\6") + self.key.public_key().public_bytes_raw()
        self.id = sha256(name.encode() + b"\n" + typed).digest()[:4]
        self.vkey = f"{name}+{self.id.hex()}+{b64encode(typed).decode()}"
        self.url = serve(self.answer)

    def answer(self, request):
        head, text, signature = request.split("\n\n")
        first, *proof = head.split("\n")
        origin, size, root = text.split("\n")
        old, size, root, text = int(first.removeprefix("old ")), int(size), b64decode(root), text + "\n"
        _, key_id, key = self.log_key.split("+", 2)
        signature = b64decode(signature.split()[2])
        if signature[:4].hex() != key_id:
            return 403, ""
        ed25519.Ed25519PublicKey.from_public_bytes(b64decode(key)[1:]).verify(signature[4:], text.encode())
        known, known_root = self.logs.get(origin, (0, None))
        if old != known:
            return 409, f"{known}\n"
        if not is_consistent(old, known_root, size, root, [b64decode(line) for line in proof]):
            return 422, ""
        self.logs[origin] = size, root
        line = self.cosign(text, origin, size, root)
        self.latest = request.split("\n\n", 1)[1] + line
        return 200, "\u2014 stranger AAAAAAAA\n" + line

    def cosign(self, text, origin, size, root):
        now = int(time.time())
        message = f"cosignature/v1\ntime {now}\n{text}".encode()
        if not self.is_ed25519:
            name, origin = (bytes([len(word)]) + word.encode() for word in (self.name, origin))
            message = b"subtree/v1\n\0" + name + now.to_bytes(8) + origin + bytes(8) + size.to_bytes(8) + root
        signature = self.id + now.to_bytes(8) + self.key.sign(message)
        return f"\u2014 {self.name} {b64encode(signature).decode()}\n"
