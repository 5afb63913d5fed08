"""Middleware for a FastMCP server or proxy.

FastMCP hands middleware its own objects, so receipts commit to an encoding of those.
"""

import atexit
import itertools
import json
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack

import anyio
import anyio.from_thread
import anyio.to_thread
from fastmcp.server.middleware import CallNext, Middleware, MiddlewareContext
from mcp import MCPError

from . import _fastmcp_wire as wire
from ._recorder import Action, Options, Recorder, Side, logger

__all__ = ["Receipts"]

Labels = Callable[[MiddlewareContext[Any]], tuple[str | None, str | None]]
# So many messages of each side may wait together, and share a sync.
THREADS = 64


@dataclass
class _Asking:
    """A listing that the recorder has asked for, and so has the request of already."""

    middleware: "Receipts"
    method: str
    # Tasks that start meanwhile inherit this, so it lets one request through, once.
    is_due: bool = True
    items: Sequence[Any] | None = None


_asking: ContextVar[_Asking | None] = ContextVar("mcp_receipt_asking", default=None)


class Receipts(Middleware):
    """Records each request of every client in one session, and refuses what the grant doesn't allow.

    Add it before your other middleware, so that no request is answered without it. Say what the server is, with
    `command`, `url` or `digest`. `labels` gives a request's principal and trace id; either may be None.
    """

    def __init__(self, *, labels: Labels | None = None, **options: Unpack[Options]) -> None:
        options["reencoded"] = True
        self._recorder = Recorder(**options)
        self._labels = labels
        self._ids = itertools.count(1)
        self._limiters = {side: anyio.CapacityLimiter(THREADS) for side in ("host", "server")}
        atexit.register(self.close)

    def close(self) -> None:
        """Ends the session with a checkpoint. Otherwise that happens when Python exits."""
        atexit.unregister(self.close)
        self._recorder.close("the server ended")

    async def on_request(self, context: MiddlewareContext[Any], call_next: CallNext[Any, Any]) -> Any:
        asking = _asking.get()
        if asking and asking.is_due and asking.middleware is self and asking.method == context.method:
            asking.is_due = False
            asking.items = await call_next(context)
            return asking.items
        number = next(self._ids)
        await self._admit(number, context)
        try:
            result = await call_next(context)
        except anyio.get_cancelled_exc_class():
            await self._record("host", wire.cancellation(number))
            raise
        except Exception as error:
            _insist(await self._record("server", wire.failure(number, context.method, error)))
            raise
        return await self._release(number, context, result)

    async def _admit(self, number: int, context: MiddlewareContext[Any]) -> None:
        principal, trace = self._labels(context) if self._labels else (None, None)

        def ask(listing: bytes) -> None:
            anyio.from_thread.run(self._list_for_recorder, context, listing)

        request = wire.request(number, context)
        _insist(await self._record("host", request, principal=principal, trace=trace, ask=ask))

    async def _release(self, number: int, context: MiddlewareContext[Any], result: Any) -> Any:
        """The result as far as the client may see it."""
        answer = wire.answer(number, context, result)
        passed = _insist(await self._record("server", answer))
        if passed == answer:
            return result
        if isinstance(result, Sequence):
            return wire.keep_listed(context.method, result, passed["result"])
        return passed["result"] if isinstance(result, dict) else type(result).model_validate(passed["result"])

    async def _list_for_recorder(self, context: MiddlewareContext[Any], data: bytes) -> None:
        request = json.loads(data)
        asking = _Asking(self, request["method"])
        token = _asking.set(asking)
        try:
            items = await wire.list_anew(asking.method, context)
            # As they passed here, like a client's. FastMCP puts middleware of its own before ours.
            answer = wire.page(request["id"], asking.method, items if asking.items is None else asking.items)
        except Exception as error:  # noqa: BLE001 - The recorder then refuses the call.
            answer = wire.failure(request["id"], asking.method, error)
        finally:
            asking.is_due = False
            _asking.reset(token)
        await self._record("server", answer)

    async def _record(self, sender: Side, message: wire.Message, **more: Any) -> Action:
        record = partial(self._recorder.record, sender, json.dumps(message), **more)
        # A call that was cancelled still gets its entries.
        with anyio.CancelScope(shield=True):
            action = await anyio.to_thread.run_sync(record, limiter=self._limiters[sender])
        if action.complaint:
            logger.warning("%a", action.complaint)
        return action


def _insist(action: Action) -> wire.Message:
    """The message that goes on. If the recorder held it back, it raises the error that the client gets instead."""
    if action.forward and not action.refused:
        message: wire.Message = json.loads(action.forward)
        return message
    instead = json.loads(action.reply or action.forward or "{}")
    raise MCPError(**instead.get("error", wire.UNRECORDED))
