from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import TypedDict, Unpack

from . import _native
from ._fields import Entry, Report, StrPath, decode, encode


class Questions(TypedDict, total=False):
    """The flags of `mcp-receipt verify`. A key may also be the path of a file of keys."""

    signers: Sequence[StrPath] | None
    checkpoints: Sequence[StrPath]
    witnesses: Sequence[StrPath]
    approvers: Sequence[StrPath]
    expect: Sequence[str]
    since: datetime | None
    until: datetime | None
    every_signature: bool
    strict: bool
    home: StrPath | None


def verify(path: StrPath | None = None, **questions: Unpack[Questions]) -> Report:
    """Verifies a log, a bundle or a proof; by default the home's log.

    Damage is in the report. `ReceiptError` means that there is no verdict, as for a missing file.
    """
    return Report(decode(_native.verify(path, encode(questions))))


def entries(path: StrPath | None = None, **questions: Unpack[Questions]) -> Iterator[Entry]:
    """Yields the entries that verify, and then raises `ReceiptError` if the file is damaged.

    Without `signers`, it doesn't judge who signed.
    """
    reader = _native.Entries(path, encode(questions))
    while batch := reader.next_batch():
        yield from map(Entry, decode(batch))
