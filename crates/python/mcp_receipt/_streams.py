"""What either version of the SDK needs of a transport's two streams. It has no public name for that."""

from types import TracebackType
from typing import Protocol, Self, TypeVar

Read_co = TypeVar("Read_co", covariant=True)
Written_contra = TypeVar("Written_contra", contravariant=True)


class Stream(Protocol):
    async def __aenter__(self) -> Self: ...
    async def __aexit__(
        self,
        exc_type: type[BaseException] | None,
        exc_val: BaseException | None,
        exc_tb: TracebackType | None,
    ) -> bool | None: ...
    async def aclose(self) -> None: ...


class ReadStream(Stream, Protocol[Read_co]):
    def __aiter__(self) -> "ReadStream[Read_co]": ...
    async def __anext__(self) -> Read_co: ...
    async def receive(self) -> Read_co: ...


class WriteStream(Stream, Protocol[Written_contra]):
    async def send(self, item: Written_contra, /) -> None: ...
