"""Tells the sandbox which variables a Python server reads. The standard library's own reads don't count."""

import os
import sys

_STANDARD = os.path.dirname(os.__file__)
_Environ = type(os.environ)
# A copy reads each variable once, which `*` has said already.
_listed: set[str] = set()
_get, _iterate = _Environ.__getitem__, _Environ.__iter__


def _tell(name: str) -> None:
    caller = sys._getframe(2)
    while caller.f_back and caller.f_globals.get("__name__") in ("os", "collections.abc", "_collections_abc"):
        caller = caller.f_back
    file = caller.f_code.co_filename
    if "-packages" in file or not file.startswith((_STANDARD, "<frozen")):
        try:
            os.close(os.open(f"SIGNAL/{name}", os.O_RDONLY))
        except (OSError, ValueError):
            pass


def _getitem(self: "os._Environ[str]", name: str) -> str:
    if name in _listed:
        _listed.discard(name)
    else:
        _tell(os.fsdecode(name))
    return _get(self, name)


def _iter(self: "os._Environ[str]") -> object:
    _tell("*")
    _listed.update(_iterate(self))
    return _iterate(self)


setattr(_Environ, "__getitem__", _getitem)  # noqa: B010 - a type checker refuses the assignment
setattr(_Environ, "__iter__", _iter)  # noqa: B010
