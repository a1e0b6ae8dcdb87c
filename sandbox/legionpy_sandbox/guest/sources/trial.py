"""Runs gathered source once, cut off from whatever might differ the next time."""

import contextlib
import gc
import sys
from collections.abc import Iterator
from types import FrameType, ModuleType
from typing import Any

from legionpy_sandbox.guest.language.control import STOP
from legionpy_sandbox.guest.language.situation import NOW

_GUEST = "legionpy_sandbox.guest."
_FILES, _CHANCE, _CLOCK = "uses files", "draws random numbers", "reads the clock"
# By module, what a call into it amounts to.
_OUTSIDE = {
    f"{_GUEST}methods": "calls a tool",
    f"{_GUEST}provided": "calls help, parallel or final_answer",
    f"{_GUEST}output": "prints",
    f"{_GUEST}language.clock": _CLOCK,
    f"{_GUEST}language.entropy": _CHANCE,
    f"{_GUEST}language.file_guards": _FILES,
    f"{_GUEST}language.os_module": _FILES,
    **dict.fromkeys(("posix", "nt", "io", "_io", "_sqlite3"), _FILES),
    **dict.fromkeys(("random", "_random"), _CHANCE),
    "time": _CLOCK,
}
_HARMLESS = frozenset({"fspath", "_path_normpath", "_path_splitroot_ex", "StringIO.readlines"})


class ReachedOut(BaseException):
    """Its argument says how."""


@contextlib.contextmanager
def sealed() -> Iterator[None]:
    """No wall, since the code is the snippet's own: it only tells what can't be made again."""
    before, halted = sys.getprofile(), STOP.reason
    gc.disable()  # or some finaliser's doings would count, at a moment that no replay repeats
    sys.setprofile(_watch)
    try:
        yield
    finally:
        sys.setprofile(before)
        gc.enable()
        if type(STOP.reason) is ReachedOut:
            reason, STOP.reason = STOP.reason, halted
            raise reason


def _watch(frame: FrameType, event: str, function: Any) -> None:
    if event == "call":
        module = frame.f_globals.get("__name__")
    elif event == "c_call" and function.__qualname__ not in _HARMLESS:
        owner = function.__self__
        module = owner.__name__ if type(owner) is ModuleType else type(owner).__module__
    else:
        return
    path = module if type(module) is str else ""
    root = path.partition(".")[0]
    if how := f"calls {root}" if root in NOW.libraries else _OUTSIDE.get(path):
        STOP.reason = ReachedOut(how)  # so that no `except` swallows it
        raise STOP.reason
