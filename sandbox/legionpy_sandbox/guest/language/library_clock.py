"""The time of day as libraries read it, which is recorded too, apart for each reader.

A library may read the clock more or less often in a replay, as when it polls. With a record for
each function, that shifts nothing that any other has read.
"""

import ctypes
import gc
import sys
import time
import zlib
from _thread import get_ident
from collections.abc import Callable
from datetime import UTC, date, datetime, tzinfo
from types import SimpleNamespace
from typing import Any

from legionpy_sandbox.guest.language.clock import CLOCK, PATCHED_READERS

_real = SimpleNamespace(**vars(time))


class LibraryClock:
    """Its members are bound methods, which a class that holds one doesn't bind again."""

    def __init__(self) -> None:
        self.recorded_thread: Callable[[], int | None] = lambda: None

    def _nanoseconds(self) -> int:
        if self.recorded_thread() != get_ident():
            return _real.time_ns()  # type: ignore[no-any-return]
        reader = sys._getframe(2)
        name = f"{reader.f_globals.get('__name__')} {reader.f_code.co_name}"
        return 1000 * CLOCK.of_reader(zlib.crc32(name.encode(errors="replace")) | 1).microseconds()

    def time(self) -> float:
        return self._nanoseconds() / 1e9

    def time_ns(self) -> int:
        return self._nanoseconds()

    def localtime(self, seconds: float | None = None, /) -> Any:
        return _real.localtime(self._nanoseconds() / 1e9 if seconds is None else seconds)

    def gmtime(self, seconds: float | None = None, /) -> Any:
        return _real.gmtime(self._nanoseconds() / 1e9 if seconds is None else seconds)

    def strftime(self, format: str, moment: Any = None, /) -> Any:
        return _real.strftime(format, moment or _real.localtime(self._nanoseconds() / 1e9))


LIBRARY_CLOCK = LibraryClock()


def now(cls: type[datetime], tz: tzinfo | None = None) -> datetime:
    return cls.fromtimestamp(LIBRARY_CLOCK._nanoseconds() / 1e9, tz)


def utcnow(cls: type[datetime]) -> datetime:
    return cls.fromtimestamp(LIBRARY_CLOCK._nanoseconds() / 1e9, UTC).replace(tzinfo=None)


def today(cls: type[date]) -> date:
    return cls.fromtimestamp(LIBRARY_CLOCK._nanoseconds() / 1e9)


def install() -> None:
    """Before any library is imported, since some keep the functions that they find."""
    for name in ("time", "time_ns", "localtime", "gmtime", "strftime"):
        setattr(time, name, getattr(LIBRARY_CLOCK, name))
    # Compiled code, such as pandas' Timestamp, holds the class itself, so no subclass would do.
    for cls, method in ((datetime, now), (datetime, utcnow), (date, today)):
        method.__doc__ = getattr(cls, method.__name__).__doc__
        gc.get_referents(vars(cls))[0][method.__name__] = classmethod(method)
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(cls))
        PATCHED_READERS.append(method)
