"""The snippets' clock. Its readings are recorded, so that a replay sees the same times."""

import os
import struct
import time
from collections import deque
from collections.abc import Callable
from datetime import UTC, date, datetime, tzinfo
from types import BuiltinMethodType, MethodType
from typing import Any

from legionpy_sandbox.zone import time_zone

# Microseconds since 1970, how many times in a row that was read, and by whom: 0 for a snippet.
_RUN = struct.Struct("<qII")
_real_time_ns = time.time_ns
PATCHED_READERS: list[object] = []  # in the place of datetime's own methods

# A replay may happen on another machine, so monotonic time is wall time that never goes back.
# Counting from a recent moment keeps the floats precise.
_MONOTONIC_ORIGIN = 1_600_000_000_000_000


def _resolution(runs: int) -> int:
    """In microseconds. It coarsens as a step keeps reading, to keep a busy loop's record small."""
    if runs < 200:
        return 1
    if runs < 1000:
        return 1_000
    return 10_000 if runs < 2000 else 100_000


class Clock:
    zone = ""  # the process's

    def __init__(self, reader: int = 0) -> None:
        self._reader = reader
        self._others: dict[int, Clock] = {}
        self.wait: Callable[[float], None] = time.sleep
        self._recorded: deque[list[int]] = deque()
        self._fresh: list[list[int]] = []
        self._latest = 0
        self._holds_until = 0
        self._runs = 0

    def begin(self, readings: bytes) -> None:
        """Starts a step. These readings are served before the real clock is asked."""
        self._recorded.clear()
        self._others.clear()
        for moment, times, reader in _RUN.iter_unpack(readings):
            (self.of_reader(reader) if reader else self)._recorded.append([moment, times])
        self._fresh.clear()
        self._runs = self._holds_until = 0

    def of_reader(self, reader: int) -> "Clock":
        return self._others.get(reader) or self._others.setdefault(reader, Clock(reader))

    @property
    def is_on_record(self) -> bool:
        return bool(self._recorded) or any(each._recorded for each in self._others.values())

    def take(self) -> bytes:
        """The readings of the real clock since the last call."""
        if not (self._fresh or self._others):
            return b""
        readings = [_RUN.pack(*run, self._reader) for run in self._fresh]
        self._fresh.clear()
        self._holds_until = 0
        return b"".join([*readings, *(each.take() for each in self._others.values())])

    def microseconds(self) -> int:
        if self._recorded:
            run = self._recorded[0]
            run[1] -= 1
            if run[1] <= 0:
                self._recorded.popleft()
            self._latest = run[0]
            return run[0]
        now = _real_time_ns() // 1000
        if now < self._holds_until:
            self._fresh[-1][1] += 1
        else:
            self._latest = max(self._latest, now)
            self._holds_until = self._latest + _resolution(self._runs)
            self._runs += 1
            self._fresh.append([self._latest, 1])
        return self._latest

    def observed(self, seconds: float) -> float:
        """Records a file's time like a reading, since a replay makes the file anew."""
        if self._recorded:
            latest, moment = self._latest, self.microseconds()
            self._latest = latest
        else:
            moment = round(seconds * 1e6)
            self._fresh.append([moment, 1])
            self._holds_until = 0
        return moment / 1e6

    def time(self) -> float:
        return self.microseconds() / 1e6

    def time_ns(self) -> int:
        return self.microseconds() * 1000

    def monotonic(self) -> float:
        return (self.microseconds() - _MONOTONIC_ORIGIN) / 1e6

    def monotonic_ns(self) -> int:
        return (self.microseconds() - _MONOTONIC_ORIGIN) * 1000

    def sleep(self, seconds: float, /) -> None:
        if not hasattr(seconds, "__float__"):
            raise TypeError(f"sleep() takes a number of seconds, not {type(seconds).__name__!r}")
        seconds = float(seconds)
        if not seconds >= 0:
            raise ValueError("sleep length must be non-negative")
        self.wait(seconds)
        if seconds >= 0.001:
            self._holds_until = 0  # however coarse the clock has become, a sleep shows on it


CLOCK = Clock()
CLOCK.zone = time_zone()


def recorded(method: Any) -> Any:
    """`now`, `utcnow` or `today` on the recorded clock. Any other callable stays as it is."""
    is_patched = type(method) is MethodType and any(method.__func__ is f for f in PATCHED_READERS)
    is_builtin = type(method) is BuiltinMethodType and method.__name__ in ("now", "utcnow", "today")
    if not (is_patched or is_builtin):
        return method
    cls: Any = method.__self__
    if not (isinstance(cls, type) and issubclass(cls, date)):
        return method
    if method.__name__ == "today":
        return lambda: cls.fromtimestamp(CLOCK.time())
    assert issubclass(cls, datetime)

    def now(tz: tzinfo | None = None) -> datetime:
        return cls.fromtimestamp(CLOCK.time(), tz)

    def utcnow() -> datetime:
        return now(UTC).replace(tzinfo=None)

    return now if method.__name__ == "now" else utcnow


def time_functions() -> dict[str, object]:
    """The members of `time` that read the clock."""

    def or_now(function: Callable[[float], Any]) -> Callable[..., Any]:
        return lambda seconds=None, /: function(CLOCK.time() if seconds is None else seconds)

    localtime = or_now(time.localtime)
    functions: dict[str, object] = {
        "time": lambda: CLOCK.time(),
        "time_ns": lambda: CLOCK.time_ns(),
        "sleep": lambda seconds, /: CLOCK.sleep(seconds),
        "localtime": localtime,
        "gmtime": or_now(time.gmtime),
        "ctime": or_now(time.ctime),
        "asctime": lambda moment=None, /: time.asctime(moment or localtime()),
        "strftime": lambda format, moment=None, /: time.strftime(format, moment or localtime()),
    }
    for name in ("monotonic", "perf_counter", "process_time", "thread_time"):
        functions[name] = lambda: CLOCK.monotonic()
        functions[f"{name}_ns"] = lambda: CLOCK.monotonic_ns()
    return functions


def set_zone(zone: str, stand_in: object) -> None:
    """A step runs in the time zone that it first ran in. `zone` is a value for TZ."""
    if zone and zone != CLOCK.zone and hasattr(time, "tzset"):
        CLOCK.zone = os.environ["TZ"] = zone
        time.tzset()
        names = ("altzone", "daylight", "timezone", "tzname")
        vars(stand_in).update({name: getattr(time, name) for name in names})
