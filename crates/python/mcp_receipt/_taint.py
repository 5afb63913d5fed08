from . import _native
from ._fields import StrPath, Tainted, decode, encode


def clear_taint(
    principal: str | None,
    *,
    by: str,
    reason: str | None = None,
    log: StrPath | None = None,
    home: StrPath | None = None,
) -> list[Tainted]:
    """Lets the clean-only calls of `principal` through again, or with `None` everybody's, and records that.

    Call it once the untrusted content is out of the conversation. Returns what it cleared.
    """
    options = {"principal": principal, "by": by, "reason": reason, "log": log, "home": home}
    return [Tainted(cleared) for cleared in decode(_native.clear_taint(encode(options)))]
