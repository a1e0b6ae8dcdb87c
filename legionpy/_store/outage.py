"""Waits for a server that has gone away, as it does for a restart."""

import contextvars
import time
from collections.abc import Callable
from typing import TypeVar

from legionpy._base.errors import StoreError
from legionpy._base.threads import aside

T = TypeVar("T")
PATIENCE_SECONDS = 30.0
_LONGEST_PAUSE = 0.25

# Tells whether the turn for which this thread uses the store is cancelled, which ends the wait.
is_cancelled = contextvars.ContextVar[Callable[[], bool]]("legionpy_cancelled", default=bool)


class Unreachable(StoreError):
    """The connection was refused or ended. What was sent on it may have been committed."""


class Outage:
    """The patience is for a whole outage, so that a turn that fails doesn't wait at each write."""

    def __init__(self) -> None:
        self._seen: tuple[float, float] | None = None  # when it was first and last met

    def end(self) -> None:
        self._seen = None

    def ride_out(self, work: Callable[[], T]) -> T:
        pause, since = 0.02, float("inf")
        while True:
            try:
                return work()
            except Unreachable as error:
                # Its own start counts too: other work may succeed where this never does.
                since = min(since, self._note())
                if is_cancelled.get()() or time.monotonic() - since >= PATIENCE_SECONDS:
                    raise StoreError(*error.args) from None
            with aside:
                time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _note(self) -> float:
        """Gives the time when the outage began."""
        now, seen = time.monotonic(), self._seen
        first = seen[0] if seen and now - seen[1] < PATIENCE_SECONDS else now
        self._seen = first, now
        return first
