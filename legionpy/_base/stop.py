"""Ends a turn early: on request, or when its time is up."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal

from legionpy._base.timers import Timer

StopKind = Literal["cancelled", "limit", "suspended"]


class Stopped(BaseException):
    """Unwinds a turn whose `Stop` was tripped. Not an Exception, so tools don't swallow it."""


class Stop:
    """A request, from any thread, that a turn end early."""

    __slots__ = ("_countdown", "kind", "reason", "waits_for_tools", "wakers")

    def __init__(self) -> None:
        self.kind: StopKind | None = None
        self.reason = ""
        self.waits_for_tools = False  # however long they take, as the first Ctrl-C does
        self.wakers: set[Callable[[], object]] = set()
        self._countdown: _Countdown | None = None

    def trip(self, kind: StopKind = "cancelled", reason: str = "The turn was cancelled.") -> None:
        if self.kind is None:
            self.reason, self.kind = reason, kind
        for wake in self.wakers.copy():
            wake()

    def check(self) -> None:
        if self.kind is not None:
            raise Stopped

    @contextlib.contextmanager
    def waking(self, wake: Callable[[], object]) -> Iterator[None]:
        """Calls `wake` if the stop is tripped before or during the block."""
        self.wakers.add(wake)
        try:
            if self.kind is not None:
                wake()
            yield
        finally:
            self.wakers.discard(wake)

    def following(self, outer: "Stop") -> contextlib.AbstractContextManager[None]:
        """Trips if `outer` does, before or during the block."""

        def follow() -> None:
            self.waits_for_tools = outer.waits_for_tools
            self.trip(outer.kind or "cancelled", outer.reason)

        return outer.waking(follow)

    def after(self, seconds: float | None) -> contextlib.AbstractContextManager[None]:
        """Trips if the block outlasts a budget of time."""
        return contextlib.nullcontext() if seconds is None else self._timed(seconds)

    @contextlib.contextmanager
    def _timed(self, seconds: float) -> Iterator[None]:
        reason = f"The budget of {seconds:g} seconds is used up."
        if seconds == 0:
            self.trip("limit", reason)
        self._countdown = _Countdown(seconds, partial(self.trip, "limit", reason))
        try:
            yield
        finally:
            countdown, self._countdown = self._countdown, None
            countdown.hold()

    @contextlib.contextmanager
    def not_counting(self) -> Iterator[None]:
        """The time that this block takes is left out of the budget."""
        if (countdown := self._countdown) is None:
            yield
            return
        countdown.hold()
        try:
            yield
        finally:
            countdown.go_on()


class _Countdown:
    """A timer that runs while nobody holds it."""

    def __init__(self, seconds: float, action: Callable[[], object]) -> None:
        self._left, self._action = seconds, action
        self._holds = 1
        self._lock = threading.Lock()
        self.go_on()

    def go_on(self) -> None:
        with self._lock:
            self._holds -= 1
            if not self._holds:
                self._timer, self._since = Timer(self._left, self._action), time.monotonic()

    def hold(self) -> None:
        with self._lock:
            self._holds += 1
            if self._holds == 1:
                self._timer.cancel()
                self._left -= time.monotonic() - self._since
