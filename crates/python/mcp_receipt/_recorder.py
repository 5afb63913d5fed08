import inspect
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, Self, TypedDict, Unpack

from . import _native
from ._callback import Signer, callback, describe
from ._fields import Finding, Receipt, StrPath, decode, encode

Side = Literal["host", "server"]
logger = logging.getLogger("mcp_receipt")


class SessionOptions(TypedDict, total=False):
    """The flags of `mcp-receipt wrap`."""

    name: str | None
    log: StrPath | None
    home: StrPath | None
    grant: StrPath
    """A grant's file."""
    token: str
    """Or its text."""
    signer: Signer | None
    lock: StrPath
    approvers: Sequence[StrPath]
    block_drift: bool
    hold_drift: bool
    on_drift: Callable[[Finding], object] | None
    """Called for each unapproved change, on the thread that records. By default a warning is logged."""
    keep_payloads: bool
    unsynced: bool
    code: Sequence[StrPath]
    exclude: Sequence[str]
    principal: str | None
    """Whom the host's requests are made for."""


class Options(SessionOptions, total=False):
    """With what the server is: the `command` that runs it, its `url`, or a `digest` that you assert."""

    command: Sequence[StrPath]
    cwd: StrPath | None
    env: Mapping[str, str] | None
    url: str | None
    digest: str | None
    reencoded: bool
    """Say so if you pass messages that were parsed and encoded anew."""


@dataclass(frozen=True)
class Launch:
    """How to start the code that was hashed. `env` is the whole environment."""

    command: str
    args: list[str]
    cwd: str
    env: dict[str, str]


@dataclass(frozen=True)
class Action:
    """What to do with a message."""

    forward: bytes | None
    """What its receiver gets, if anything."""
    reply: bytes | None
    """What its sender gets back."""
    complaint: str | None
    """Why something was held back. It may quote the peers."""
    receipts: list[Receipt] = field(default_factory=list, compare=False)
    """The entry of each request, response or refusal. Only a batch has several."""
    refused: Literal["invalid", "denied", "unapproved", "unrecorded"] | None = field(
        default=None, compare=False
    )
    """Why it was refused, if it was. With `unrecorded`, the log or the signer has failed."""


class Recorder:
    """One run of a server. Show it each message before passing that on.

    Its methods block, without the GIL, and threads may share it.
    """

    def __init__(self, **options: Unpack[Options]) -> None:
        self._on_drift = options.pop("on_drift", None) or _warn
        if inspect.iscoroutinefunction(self._on_drift):
            raise TypeError("`on_drift` is called on the thread that records, so it can't be async")
        insist_on_guards(options)
        signer = options.get("signer")
        self._native = _native.Recorder(encode({**options, "signer": describe(signer)}), callback(signer))
        self._announce()

    @property
    def obstacle(self) -> str | None:
        """Why the server must not start, if it mustn't. Every request is then refused."""
        return self._native.obstacle()

    def launch(self) -> Launch:
        """Start the server with this, so that a launcher can't resolve to other code."""
        return Launch(**decode(self._native.launch()))

    def record(
        self,
        sender: Side,
        message: bytes | str,
        *,
        principal: str | None = None,
        trace: str | None = None,
        ask: Callable[[bytes], object] | None = None,
    ) -> Action:
        """Records one JSON-RPC message or batch, without its framing.

        To enforce something on a tool that was not listed, the recorder needs a listing of its own.
        `ask` then sends that request to the server, while another thread records the answer.
        If there is no `ask`, or no answer, the call is refused.
        """
        data = message.encode() if isinstance(message, str) else bytes(message)
        verdict = self._native.record(sender, (data, principal, trace), partial(_send, ask) if ask else None)
        self._announce()
        forward, replacement, reply, complaint, places, refused = verdict
        receipts = [Receipt(*place) for place in places]
        return Action(data if forward == "unchanged" else replacement, reply, complaint, receipts, refused)

    def give_up_asking(self) -> None:
        """Says that no answer will come to the last `ask`, as when the server has gone."""
        self._native.give_up_asking()

    def close(self, reason: str = "the recorder was closed") -> None:
        """Gives each open call a `lost` result, and ends with a synced checkpoint."""
        self._native.close(reason)
        self._announce()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _announce(self) -> None:
        for finding in decode(self._native.take_findings()):
            try:
                self._on_drift(Finding(finding))
            except Exception:
                # A message that has its receipt must still go on.
                logger.exception("on_drift failed")


def insist_on_guards(options: Mapping[str, object]) -> None:
    """An unset variable must not switch a protection off."""
    for guard in ("grant", "token", "lock", "approvers"):
        if options.get(guard, "") is None:
            raise TypeError(f"`{guard}` is None; leave it out to run without it")


def _send(ask: Callable[[bytes], object], request: bytes) -> bool:
    try:
        ask(request)
    except Exception:
        logger.exception("the recorder's own listing was not sent")
        return False
    return True


def _warn(finding: Finding) -> None:
    logger.warning(
        "%a: %s changed at entry %d; see `mcp-receipt drift`", finding.server, finding["class"], finding.seq
    )
