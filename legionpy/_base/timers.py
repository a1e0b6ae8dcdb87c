"""All of a process's timers, on one thread."""

import heapq
import itertools
import logging
import threading
import time
from collections.abc import Callable

from legionpy_sandbox.per_process import PerProcess

_LONGEST_SLEEP = 3600  # a lock's timeout has a maximum, and a budget has none
_numbers = itertools.count()


class Timer:
    """Its action must be quick, since every other timer waits for it."""

    __slots__ = ("action",)

    def __init__(self, seconds: float, action: Callable[[], object]) -> None:
        self.action: Callable[[], object] | None = action
        _clock.get().add(time.monotonic() + seconds, self)

    def cancel(self) -> None:
        self.action = None


class _Clock:
    def __init__(self) -> None:
        self._due: list[tuple[float, int, Timer]] = []
        self._changed = threading.Condition()
        self._sweep_at = 0
        threading.Thread(target=self._serve, name="legionpy-timers", daemon=True).start()

    def add(self, when: float, timer: Timer) -> None:
        with self._changed:
            if len(self._due) > self._sweep_at:  # most timers are cancelled long before their time
                self._due = sorted(entry for entry in self._due if entry[2].action)
                self._sweep_at = 2 * len(self._due) + 100
            heapq.heappush(self._due, (when, next(_numbers), timer))
            if self._due[0][2] is timer:
                self._changed.notify()

    def _serve(self) -> None:
        while True:
            _ring(self._next())

    def _next(self) -> Timer:
        with self._changed:
            while (left := self._due[0][0] - time.monotonic() if self._due else _LONGEST_SLEEP) > 0:
                self._changed.wait(min(left, _LONGEST_SLEEP))
            return heapq.heappop(self._due)[2]


def _ring(timer: Timer) -> None:
    action, timer.action = timer.action, None
    try:
        if action:
            action()
    except Exception:
        logging.getLogger("legionpy").exception("A timer's action raised.")


_clock = PerProcess(_Clock)
