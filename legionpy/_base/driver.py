"""Runs a turn's coroutine, which needs no event loop.

A turn is blocking code that is written with `async def` for one reason: at each `await` it can be
put down, and taken up on another thread. It awaits only two things in the end. `Until` is a wait,
for the model or for a worker. An `Attempt` is a sync tool, which may never return.
"""

import contextlib
import contextvars
import threading
from collections.abc import Callable, Coroutine, Generator
from concurrent.futures import Future
from functools import partial
from typing import Any, Generic, TypeVar

from legionpy._base.attempts import Attempt
from legionpy._base.stop import Stopped
from legionpy._base.threads import Borrower, aside, lender_for, spare_threads

T = TypeVar("T")
Steps = Coroutine[Any, None, T]


class Until:
    """Waits until a future is done or cancelled."""

    __slots__ = ("future", "keeps_thread")

    def __init__(self, future: Future[Any], *, keeps_thread: bool) -> None:
        self.future, self.keeps_thread = future, keeps_thread

    def __await__(self) -> Generator["Until", None, None]:
        if not self.future.done():
            yield self

    def block(self) -> None:
        done = threading.Lock()
        done.acquire()
        self.future.add_done_callback(lambda _: done.release())
        with aside:
            done.acquire()


def finish(steps: Steps[T]) -> T:
    """On this thread, which blocks for each wait."""
    driver, before = _Driver(steps), contextvars.copy_context()
    if settle := driver.advance():
        settle()
    else:  # the turn has undone its settings elsewhere, in a copy of this context
        for variable in contextvars.copy_context():
            with contextlib.suppress(LookupError):
                variable.set(before.run(variable.get))
    try:
        return driver.outcome.result()
    finally:
        del driver  # an error's traceback has this frame, and the outcome has the error


def start_beside(steps: Steps[T]) -> Future[T]:
    """At once, on another thread."""
    driver = _Driver(steps)
    spare_threads.get().run(partial(contextvars.copy_context().run, driver.advance))
    return driver.outcome


def start_in_turn(steps: Steps[T], level: int) -> Future[T]:
    """On borrowed threads. The future can be cancelled until the first of them is free."""
    borrower = Borrower(lender_for(level))
    driver = _Driver(steps, on_loss=partial(borrower.lender.write_off, borrower))
    advance = partial(driver.advance_on_loan, borrower, contextvars.copy_context())

    def begin() -> Callable[[], object] | None:
        return advance() if driver.outcome.set_running_or_notify_cancel() else steps.close

    borrower.lender.run(borrower, begin, is_new=True)
    return driver.outcome


class _Driver(Generic[T]):
    def __init__(self, steps: Steps[T], on_loss: Callable[[], None] | None = None) -> None:
        self._steps, self._on_loss = steps, on_loss
        self.outcome = Future[T]()

    def advance(
        self, error: BaseException | None = None, put_down: Callable[[Until], Any] | None = None
    ) -> Callable[[], object] | None:
        """Goes as far as this thread should. Gives what is left to do, or None if it is lost."""
        while True:
            try:
                awaited = self._steps.send(None) if error is None else self._steps.throw(error)
            except StopIteration as end:
                return partial(self.outcome.set_result, end.value)
            except BaseException as raised:
                try:
                    return partial(self.outcome.set_exception, raised)
                finally:
                    del self, error, put_down  # the traceback has this frame
            error = None
            try:
                if type(awaited) is Attempt:
                    if not awaited.run(self._move_on):
                        return None
                elif put_down and (take_up_later := put_down(awaited)):
                    return take_up_later  # type: ignore[no-any-return]
                else:
                    awaited.block()
            except BaseException as interruption:  # such as Ctrl-C, which is the turn's to record
                error = interruption
            del awaited

    def advance_on_loan(
        self, borrower: Borrower, context: contextvars.Context
    ) -> Callable[[], object] | None:
        lender, again = borrower.lender, partial(self.advance_on_loan, borrower, context)

        def put_down(wait: Until) -> Callable[[], None] | None:
            if wait.keeps_thread or lender.may_keep_thread(borrower):
                return None
            return partial(wait.future.add_done_callback, lambda _: lender.run(borrower, again))

        return context.run(self.advance, None, put_down)

    def _move_on(self, context: contextvars.Context) -> None:
        on_loss, self._on_loss = self._on_loss, None  # only its first thread was on loan
        if on_loss:
            on_loss()
        spare_threads.get().run(partial(context.run, self.advance, Stopped()))
