"""Turns the sources that arrive on stdin into bytecode on stdout. It runs none of them, and opens no file."""

import marshal
import os
import sys
from importlib.util import MAGIC_NUMBER, cache_from_source


def compiled(path: str, cache_name: str, source: bytes) -> bytes:
    for level in range(3):
        if os.path.basename(cache_from_source(path, optimization=level or "")) == cache_name:
            return MAGIC_NUMBER + marshal.dumps(
                compile(source, path, "exec", dont_inherit=True, optimize=level)
            )
    return b""


for lengths in sys.stdin.buffer:
    path, cache_name, source = [sys.stdin.buffer.read(int(length)) for length in lengths.split()]
    try:
        answer = compiled(os.fsdecode(path), os.fsdecode(cache_name), source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        answer = b""
    sys.stdout.buffer.write(len(answer).to_bytes(4, "little") + answer)
    sys.stdout.buffer.flush()
