"""Transports for `mcp` 1 and 2. They hand over parsed messages, so receipts commit to a re-encoding."""

import contextvars
import math
import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any, Self, TextIO, Unpack, cast

import anyio
import anyio.from_thread
import anyio.to_thread
from mcp.client.stdio import StdioServerParameters, get_default_environment, stdio_client
from mcp.shared.message import ClientMessageMetadata, MessageMetadata, SessionMessage
from mcp.types import JSONRPCMessage, JSONRPCRequest
from pydantic import TypeAdapter

from ._recorder import Options, Recorder, SessionOptions, Side, logger
from ._streams import ReadStream, WriteStream

Incoming = SessionMessage | Exception
Streams = tuple[ReadStream[Incoming], WriteStream[SessionMessage]]
Send = Callable[[SessionMessage], Coroutine[Any, Any, None]]
Labels = Callable[[SessionMessage], tuple[str | None, str | None]]
CLOSED = (anyio.ClosedResourceError, anyio.BrokenResourceError)
# So many requests may wait together, and share a sync.
THREADS = 64
MESSAGES: TypeAdapter[JSONRPCMessage] = TypeAdapter(JSONRPCMessage)


@asynccontextmanager
async def stdio(
    server: StdioServerParameters,
    *,
    labels: Labels | None = None,
    errlog: TextIO = sys.stderr,
    **options: Unpack[SessionOptions],
) -> AsyncIterator[Streams]:
    """Use it in place of `stdio_client(server)`. It starts the code that it hashed.

    If that code awaits approval or the grant is unusable, the handshake is refused with that reason.
    `labels` gives a request's principal and trace id, either of which may be None.
    """
    command, env = [server.command, *server.args], get_default_environment() | (server.env or {})
    whole = cast(Options, {**options, "command": command, "cwd": server.cwd, "env": env})
    async with _recording(whole) as recorder:
        transport = None
        if not recorder.obstacle:
            launch = await anyio.to_thread.run_sync(recorder.launch)
            transport = stdio_client(server.model_copy(update=vars(launch)), errlog)
        async with _relay(transport, recorder, "host", labels) as streams:
            yield streams


@asynccontextmanager
async def wrap(
    transport: AbstractAsyncContextManager[Streams],
    *,
    side: Side = "host",
    labels: Labels | None = None,
    **options: Unpack[Options],
) -> AsyncIterator[Streams]:
    """Wraps any transport, of a client or, with `side="server"`, of a server. Say what the server is."""
    if side not in ("host", "server"):
        raise ValueError('`side` is "host" or "server"')
    async with _recording(options) as recorder:
        is_barred = side == "host" and recorder.obstacle
        async with _relay(None if is_barred else transport, recorder, side, labels) as streams:
            yield streams


@asynccontextmanager
async def _recording(options: Options) -> AsyncIterator[Recorder]:
    options["reencoded"] = True
    recorder = await anyio.to_thread.run_sync(partial(Recorder, **options))
    try:
        yield recorder
    finally:
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(recorder.close, "the transport was closed")


@asynccontextmanager
async def _relay(
    transport: AbstractAsyncContextManager[Streams] | None,
    recorder: Recorder,
    side: Side,
    labels: Labels | None,
) -> AsyncIterator[Streams]:
    async with AsyncExitStack() as stack:
        read, write = await stack.enter_async_context(transport) if transport else (None, None)
        inbox = await stack.enter_async_context(_Inbox())
        outbox = _Outbox(_Lane(recorder, side, labels, THREADS), write, inbox)
        lane = _Lane(recorder, "server" if side == "host" else "host", labels, 1)

        async def pump(read: ReadStream[Incoming]) -> None:
            async with read:
                with inbox.writer, suppress(*CLOSED):
                    async for item in read:
                        deliver = partial(inbox.put, context=getattr(read, "last_context", None))
                        if isinstance(item, Exception):
                            await deliver(item)
                        else:
                            await lane.carry(item, deliver, outbox.pass_on)
                        await inbox.taken()
            await anyio.to_thread.run_sync(recorder.give_up_asking)

        tasks = await stack.enter_async_context(anyio.create_task_group())
        stack.callback(tasks.cancel_scope.cancel)
        if read:
            tasks.start_soon(pump, read)
        yield inbox, outbox


class _Lane:
    """Takes one side's messages through the recorder, on threads of its own."""

    def __init__(self, recorder: Recorder, sender: Side, labels: Labels | None, threads: int) -> None:
        self._record = partial(recorder.record, sender)
        self._labels = labels
        self._limiter = anyio.CapacityLimiter(threads)

    async def carry(self, item: SessionMessage, onward: Send, back: Send) -> None:
        data = item.message.model_dump_json(by_alias=True, exclude_unset=True).encode()
        # In `mcp` 1 each message is inside a root model.
        is_request = isinstance(getattr(item.message, "root", item.message), JSONRPCRequest)
        principal, trace = self._labels(item) if self._labels and is_request else (None, None)

        def ask(request: bytes) -> None:
            metadata = _as_for(JSONRPCRequest.model_validate_json(request), item.metadata)
            anyio.from_thread.run(onward, SessionMessage(_parse(request).message, metadata))

        record = partial(self._record, data, principal=principal, trace=trace, ask=ask)
        action = await anyio.to_thread.run_sync(record, limiter=self._limiter)
        if action.complaint:
            logger.warning("%a", action.complaint)
        if action.reply:
            await back(_parse(action.reply))
        if action.forward:
            is_same = action.forward is data
            await onward(item if is_same else SessionMessage(_parse(action.forward).message, item.metadata))


class _Inbox:
    """The SDK's read stream. Replies never wait for room in it, since the SDK may be the one sending."""

    last_context: contextvars.Context | None = None

    def __init__(self) -> None:
        streams = anyio.create_memory_object_stream[tuple[Incoming, contextvars.Context | None]](math.inf)
        self.writer, self._reader = streams
        self._was_read = anyio.Event()

    async def put(self, item: Incoming, context: contextvars.Context | None = None) -> None:
        self.writer.send_nowait((item, context))

    async def taken(self) -> None:
        """Waits while the SDK is far behind, so that it slows the peer."""
        while self._reader.statistics().current_buffer_used > THREADS:
            self._was_read = anyio.Event()
            await self._was_read.wait()

    async def receive(self) -> Incoming:
        item, self.last_context = await self._reader.receive()
        self._was_read.set()
        return item

    async def aclose(self) -> None:
        self._reader.close()
        self.writer.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Incoming:
        try:
            return await self.receive()
        except anyio.EndOfStream:
            raise StopAsyncIteration from None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


class _Outbox:
    """The SDK's write stream. It works in the sender's task, so the sender's context goes along."""

    def __init__(self, lane: _Lane, inner: WriteStream[SessionMessage] | None, inbox: _Inbox) -> None:
        self._lane, self._inner, self._inbox = lane, inner, inbox

    async def send(self, item: SessionMessage, /) -> None:
        await self._lane.carry(item, self.pass_on, self._inbox.put)

    async def pass_on(self, item: SessionMessage) -> None:
        if self._inner:
            await self._inner.send(item)

    async def aclose(self) -> None:
        if self._inner:
            await self._inner.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def _as_for(listing: JSONRPCRequest, calls: MessageMetadata) -> MessageMetadata:
    """A call's metadata, as the listing that precedes it needs them."""
    if not isinstance(calls, ClientMessageMetadata):
        return calls
    if not hasattr(calls, "headers"):
        return None
    headers = {name.lower(): value for name, value in (calls.headers or {}).items()}
    kept = {name: value for name, value in headers.items() if not name.startswith(("mcp-name", "mcp-param-"))}
    return ClientMessageMetadata(
        headers=kept | ({"mcp-method": listing.method} if "mcp-method" in kept else {})
    )


def _parse(data: bytes) -> SessionMessage:
    return SessionMessage(MESSAGES.validate_json(data, by_name=False))
