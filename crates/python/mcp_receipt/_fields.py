"""The CLI's JSON objects. Each is a dict whose keys are attributes too; times are microseconds since 1970."""

import json
import os
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, NamedTuple

StrPath = str | os.PathLike[str]


class Fields(dict[str, Any]):
    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


class Receipt(NamedTuple):
    """Where an entry is: the origin of its log, and its place there."""

    origin: str
    seq: int


class Finding(Fields):
    """One change under a server's name. Its sort is `finding["class"]`."""

    server: str
    seq: int
    through: int
    silent: bool
    approved: bool
    added: list[str]
    removed: list[str]
    changed: list[str]


class Tainted(Fields):
    """A scope that has been given untrusted content. With no `principal`, it is the whole log."""

    principal: str | None
    server: str
    tool: str | None
    call: int | None
    seq: int
    time: int


class Signer(Fields):
    key: str | None
    trusted: bool
    succession: list[str]


class Problem(Fields):
    seq: int
    offset: int
    reason: str


class Report(Fields):
    """What `mcp-receipt verify --json` prints. All is well only if `exit_code` is 0."""

    exit_code: int
    status: Literal["intact", "incomplete", "damaged"]
    entries: int
    origin: str | None
    root: str
    signer: Signer
    problem: Problem | None
    drift: list[Finding]
    served: list[Fields]
    taint: list[Tainted]
    kinds: dict[str, int]


class Entry(Fields):
    """A line of `mcp-receipt show --json`. Its texts are untrusted."""

    seq: int
    time: int
    kind: str
    server: str | None
    method: str | None
    name: str | None
    outcome: str | None
    body: dict[str, Any]


def decode(text: str | bytes) -> Any:
    return json.loads(text, object_hook=Fields)


def encode(options: Mapping[str, object]) -> str:
    def plain(value: StrPath | datetime | Mapping[str, str]) -> object:
        if isinstance(value, datetime):
            return (value.astimezone() - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1)
        return dict(value) if isinstance(value, Mapping) else os.fspath(value)

    return json.dumps({name: value for name, value in options.items() if value is not None}, default=plain)
