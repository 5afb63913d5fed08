import os
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import TypedDict, Unpack

from . import _native
from ._fields import StrPath, decode, encode
from ._recorder import insist_on_guards

PROGRAM = "mcp-receipt"


class WrapOptions(TypedDict, total=False):
    """The flags of `mcp-receipt wrap`."""

    name: str | None
    log: StrPath | None
    home: StrPath | None
    grant: StrPath
    lock: StrPath
    approvers: Sequence[StrPath]
    block_drift: bool
    hold_drift: bool
    keep_payloads: bool
    unsynced: bool
    env: Mapping[str, str] | None
    """The server's variables."""
    headers: Mapping[str, str] | None
    """For a URL. Their values go by `env`, and not by the command line."""
    flags: Sequence[str]
    """Any others, such as `["--confine"]`."""


class StdioCommand(TypedDict):
    """A stdio server, in the fields that frameworks take."""

    command: str
    args: list[str]
    env: dict[str, str]


def wrapped(server: Sequence[StrPath] | str, **options: Unpack[WrapOptions]) -> StdioCommand:
    """The command that runs `server` behind `mcp-receipt wrap`. Give a list of words, or a URL."""
    insist_on_guards(options)
    sort = "url" if isinstance(server, str) else "command"
    made = decode(_native.wrapped(encode({**options, sort: server})))
    return {"command": _program(), "args": made["args"], "env": dict(made["env"])}


def _program() -> str:
    """The one that was installed with this package, whatever the PATH has."""
    for file in metadata.files(PROGRAM) or []:
        if file.name.removesuffix(".exe") != PROGRAM:
            continue
        # After `pip install --target` it is beside the package, and not where pip says.
        beside = Path(__file__).parent.parent / "bin" / file.name
        for place in (beside, Path(str(file.locate()))):
            if place.is_file():
                return os.path.abspath(place)
    raise _native.ReceiptError(
        "the command line is missing from this package; install it again with pip or uv"
    )
