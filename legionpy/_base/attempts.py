"""Runs a sync tool on the thread that it belongs on, in such a way that a turn can give up on it.

Python can interrupt only its main thread. On any other, the tool keeps the thread, and the turn
moves to a new one in order to end.
"""

import _signal  # type: ignore[import-not-found]  # `signal` wraps this, at some cost for each call
import contextvars
import signal
import threading
from collections.abc import Callable, Generator
from concurrent.futures import Future

from legionpy._base.stop import Stop, Stopped
from legionpy._base.timers import Timer

_UNWINDING_SECONDS = 0.25  # for an interrupted tool, which may be in C code that takes no notice
# One that programs hardly ever use. Windows has no way to signal a thread.
_SIGNAL = signal.SIGRTMAX - 5 if hasattr(signal, "SIGRTMAX") else getattr(signal, "SIGURG", None)
_overdue: list["Attempt"] = []  # on the main thread, and about to be interrupted


class Attempt:
    """Awaiting it gives what the function raised, if anything, or raises `Stopped`.

    `patience` says how many more seconds the function has once the stop is tripped.
    """

    returned: Future[None] | None = None  # set if it was given up on while it still had its thread
    _error: BaseException | None = None
    _is_on_main = _was_interrupted = False

    def __init__(
        self,
        function: Callable[[], object],
        stop: Stop,
        patience: Callable[[], float],
        hand_over: Callable[[Callable[[], None]], None] | None = None,
    ) -> None:
        self._function, self._hand_over = function, hand_over
        self._stop, self._patience = stop, patience
        self._turn: list[tuple[Callable[[contextvars.Context], object], contextvars.Context]] = []

    def __await__(self) -> Generator["Attempt", None, BaseException | None]:
        yield self
        error, self._error = self._error, None
        return error  # not raised, which would turn a StopIteration into a RuntimeError

    def run(self, move_on: Callable[[contextvars.Context], object]) -> bool:
        """False if the turn has moved on without this thread."""
        stop = self._stop
        self._turn.append((move_on, contextvars.copy_context()))  # whoever takes it goes on
        stop.wakers.add(self._on_stop)
        try:
            if stop.kind:
                self._on_stop()
            if self._hand_over:
                self._hand_over(self._call)
            else:
                self._call()
        except BaseException as error:
            self._error = error
        if self._was_interrupted and isinstance(self._error, Exception | None):
            self._error = Stopped()  # whatever the function made of it, it was cut short
        stop.wakers.discard(self._on_stop)
        try:
            self._turn.pop()
        except IndexError:
            assert self.returned
            self.returned.set_result(None)
            return False
        self.returned = None
        return True

    def _call(self) -> None:
        if not self._turn:  # it was given up on while the caller was busy with an event
            return
        try:
            self._is_on_main = threading.get_ident() == threading.main_thread().ident and _listen()
            self._function()
        finally:
            self._is_on_main = False

    def _on_stop(self) -> None:
        if self._stop.kind != "suspended" and not self._stop.waits_for_tools:
            self._stop.wakers.discard(self._on_stop)
            Timer(self._patience(), self._interrupt)

    def _interrupt(self) -> None:
        if self._is_on_main and _signal.getsignal(_SIGNAL) is _on_signal:
            _overdue.append(self)
            signal.pthread_kill(threading.main_thread().ident or 0, _SIGNAL or 0)
            Timer(_UNWINDING_SECONDS, self._leave_behind)
        else:
            self._leave_behind()

    def _leave_behind(self) -> None:
        self.returned = Future()
        try:
            move_on, context = self._turn.pop()
        except IndexError:  # it has returned
            self.returned = None
            return
        move_on(context)

    def is_interruptible(self) -> bool:
        """Says so only once."""
        was_on_main, self._is_on_main = self._is_on_main, False
        self._was_interrupted |= was_on_main
        return was_on_main


def _listen() -> bool:
    """Whether the signal is ours. A handler of the program's own is left alone."""
    if _SIGNAL is None:
        return False
    if (handler := _signal.getsignal(_SIGNAL)) == _signal.SIG_DFL:
        _signal.signal(_SIGNAL, handler := _on_signal)
    return handler is _on_signal


def _on_signal(*_: object) -> None:
    due = [_overdue.pop().is_interruptible() for _ in range(len(_overdue))]
    if any(due):
        raise Stopped
