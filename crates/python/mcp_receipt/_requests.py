"""The commands that decide, or hand over evidence. They block, without the GIL."""

from collections.abc import Sequence
from datetime import datetime
from typing import TypedDict, Unpack

from . import _native
from ._callback import Signer, callback, describe
from ._fields import Fields, Receipt, StrPath, Tainted, decode, encode


class Place(TypedDict, total=False):
    """Which log, and who signs it."""

    log: StrPath | None
    home: StrPath | None
    signer: Signer | None


def approve(
    name: str,
    *,
    by: str,
    reason: str | None = None,
    release: str | None = None,
    through: int | None = None,
    **place: Unpack[Place],
) -> Fields:
    """As `mcp-receipt approve --json`. With a finding's `through`, it accepts nothing that came later."""
    done = _carry_out(
        place, verb="approve", name=name, by=by, reason=reason, release=release, through=through
    )
    return Fields(decode(done))


def reject(
    name: str, *, by: str, reason: str | None = None, release: str | None = None, **place: Unpack[Place]
) -> Fields:
    """As `mcp-receipt reject --json`."""
    return Fields(decode(_carry_out(place, verb="reject", name=name, by=by, reason=reason, release=release)))


def clear_taint(
    principal: str | None, *, by: str, reason: str | None = None, **place: Unpack[Place]
) -> list[Tainted]:
    """Lets the clean-only calls of `principal` through again, or with `None` everybody's, and records that.

    Call it once the untrusted content is out of the conversation. Returns what it cleared.
    """
    done = _carry_out(place, verb="clear-taint", principal=principal, by=by, reason=reason)
    return [Tainted(cleared) for cleared in decode(done)]


def bundle(
    *,
    since: datetime | None = None,
    until: datetime | None = None,
    entries: Sequence[int] | None = None,
    disclose: bool = False,
    **place: Unpack[Place],
) -> bytes:
    """A bundle of a period, or of the calls with these `seq`. It is of one log, without its archives."""
    return _carry_out(place, verb="bundle", since=since, until=until, entries=entries, disclose=disclose)


def prove(receipt: Receipt, **place: Unpack[Place]) -> str:
    """A proof that the entry is in the log. It reads the whole log."""
    return _carry_out(place, verb="prove", origin=receipt.origin, seq=receipt.seq).decode()


def submit(**place: Unpack[Place]) -> list[Fields]:
    """Asks the home's witnesses to cosign. Each `witness` gets the `size` that it cosigned, or an `error`."""
    return list(decode(_carry_out(place, verb="submit")))


def _carry_out(place: Place, **request: object) -> bytes:
    signer = place.get("signer")
    return _native.carry_out(encode({**place, "signer": describe(signer)}), encode(request), callback(signer))
