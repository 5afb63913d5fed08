"""Signed receipts for every MCP call, tied to the code that served it.

`wrapped` is for any framework that can start a stdio server. `stdio` and `wrap` are for the official
`mcp` SDK, which only they need, and `mcp_receipt.fastmcp` for FastMCP. `Recorder` is for any other
host or proxy. `verify` and `entries` read a log, a bundle or a proof.
"""

from typing import TYPE_CHECKING

from ._callback import Signer
from ._fields import Entry, Finding, Receipt, Report, Tainted
from ._native import ReceiptError
from ._reading import Questions, entries, verify
from ._recorder import Action, Launch, Options, Recorder
from ._requests import approve, bundle, clear_taint, prove, reject, submit
from ._wrapped import StdioCommand, wrapped

if TYPE_CHECKING:
    from ._transport import stdio as stdio
    from ._transport import wrap as wrap
else:

    def __getattr__(name: str) -> object:
        if name not in ("stdio", "wrap"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from . import _transport

        return getattr(_transport, name)


__all__ = [
    "Action",
    "Entry",
    "Finding",
    "Launch",
    "Options",
    "Questions",
    "Receipt",
    "ReceiptError",
    "Recorder",
    "Report",
    "Signer",
    "StdioCommand",
    "Tainted",
    "approve",
    "bundle",
    "clear_taint",
    "entries",
    "prove",
    "reject",
    "submit",
    "verify",
    "wrapped",
]
