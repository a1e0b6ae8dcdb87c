"""What `import asyncio` gives a snippet: tasks and their combinators, and no I/O.

The real event loop would need sockets, and orders tasks by the wall clock, which no replay could
repeat. Wherever an awaitable is taken, so is a plain value, since that is what a tool returns.
"""

import inspect
import types
from collections.abc import Awaitable, Callable, Generator, Iterable, Iterator
from typing import Any, Self

from legionpy_sandbox.guest import locks
from legionpy_sandbox.guest.language.clock import CLOCK
from legionpy_sandbox.guest.namespace import Namespace
from legionpy_sandbox.guest.tasks import (
    CancelledError,
    Future,
    InvalidStateError,
    Shared,
    Task,
    current_loop,
    ensure_future,
    run,
    running_task,
)

_SPINS = 100


@types.coroutine
def _yield() -> Generator[None, None, None]:
    yield


def _release(future: Future) -> None:
    if not future.done():
        future.set_result(None)


async def sleep(delay: float, result: Any = None) -> Any:
    """Lets other tasks run for `delay` seconds."""
    loop = current_loop()
    if delay != delay:
        raise ValueError("Invalid delay: NaN (not a number)")
    if delay <= 0:
        loop.spins += 1
        # A task that polls with sleep(0) must let calls and timers finish now and then.
        if loop.spins % _SPINS or not Shared.scheduler.has_waiters():
            await _yield()
            return result
        delay = 1e-3
    future = Future()
    cancel_timer = loop.later(float(delay), lambda: _release(future))
    try:
        await future
    finally:
        cancel_timer()
    return result


def create_task(coro: Any, *, name: object = None, context: object = None) -> Task:
    """Starts a coroutine beside the current one."""
    return Task(coro, name=name)


class _Gathering(Future):
    def __init__(self, children: list[Future], return_exceptions: bool) -> None:
        super().__init__()
        self._children = children
        self._return_exceptions = return_exceptions
        self._is_cancelling = False
        distinct = dict.fromkeys(children)
        self._left = len(distinct)
        for child in distinct:
            child.add_done_callback(self._on_child)
        if not children:
            self.set_result([])

    def cancel(self, msg: object = None) -> bool:
        if self._is_done:
            return False
        self._is_cancelling = any([child.cancel(msg) for child in self._children])  # noqa: C419
        return self._is_cancelling

    def _on_child(self, child: Future) -> None:
        self._left -= 1
        child._is_retrieved = True
        if self._is_done:
            return
        if child._error is not None and not self._return_exceptions:
            self.set_exception(child._error)
        elif not self._left and self._is_cancelling:
            super().cancel()
        elif not self._left:
            self.set_result([c._value if c._error is None else c._error for c in self._children])


def gather(*awaitables: Any, return_exceptions: bool = False) -> Future:
    """Runs them together and gives their results in order."""
    futures: dict[int, Future] = {}
    for awaitable in awaitables:
        if id(awaitable) not in futures:
            futures[id(awaitable)] = ensure_future(awaitable)
    return _Gathering([futures[id(each)] for each in awaitables], return_exceptions)


class Timeout:
    """Cancels the block after `delay` seconds of sleeping or waiting, and raises TimeoutError."""

    def __init__(self, delay: float | None) -> None:
        self._delay = delay
        self._cancel_timer: Callable[[], None] | None = None
        self._is_expired = self._is_over = False

    def expired(self) -> bool:
        return self._is_expired

    async def __aenter__(self) -> Self:
        self._task = _own_task()
        if self._delay is not None:
            self._cancel_timer = current_loop().later(max(0.0, float(self._delay)), self._expire)
        return self

    def _expire(self) -> None:
        if not self._is_over:
            self._is_expired = True
            self._task.cancel()

    async def __aexit__(self, kind: object, error: BaseException | None, _: object) -> None:
        self._is_over = True
        if self._cancel_timer is not None:
            self._cancel_timer()
        if self._is_expired and not self._task.uncancel() and isinstance(error, CancelledError):
            raise TimeoutError from None


def _own_task() -> Task:
    if (task := running_task.get()) is None:
        raise RuntimeError("this works only inside a coroutine that asyncio runs")
    return task


async def wait_for(awaitable: Any, timeout: float | None) -> Any:
    """Awaits it, or cancels it and raises TimeoutError. A tool call is never interrupted."""
    async with Timeout(timeout):
        return await ensure_future(awaitable)


async def wait(
    awaitables: Iterable[Any], *, timeout: float | None = None, return_when: str = "ALL_COMPLETED"
) -> tuple[set[Future], set[Future]]:
    """Gives the sets of finished and of pending tasks."""
    futures = [ensure_future(each) for each in awaitables]
    if not futures:
        raise ValueError("Set of Tasks/Futures is empty.")
    if return_when not in _WAIT_MODES:
        raise ValueError(f"Invalid return_when value: {return_when}")
    enough, pending = Future(), set(futures)

    def on_done(future: Future) -> None:
        pending.discard(future)
        has_failed = return_when == "FIRST_EXCEPTION" and isinstance(future._error, Exception)
        if not pending or has_failed or return_when == "FIRST_COMPLETED":
            _release(enough)

    for future in futures:
        future.add_done_callback(on_done)
    cancel_timer = (
        None if timeout is None else current_loop().later(timeout, lambda: _release(enough))
    )
    try:
        await enough
    finally:
        if cancel_timer is not None:
            cancel_timer()
    return {each for each in futures if each.done()}, {each for each in futures if not each.done()}


_WAIT_MODES = ("FIRST_COMPLETED", "FIRST_EXCEPTION", "ALL_COMPLETED")


class _Completions:
    def __init__(self, awaitables: Iterable[Any], timeout: float | None) -> None:
        futures = dict.fromkeys(ensure_future(each) for each in awaitables)
        self._left = self._unfinished = len(futures)
        self._finished = locks.Queue()
        self._cancel_timer = None
        for future in futures:
            future.add_done_callback(self._on_done)
        if timeout is not None and futures:
            self._cancel_timer = current_loop().later(timeout, self._expire)

    def _on_done(self, future: Future) -> None:
        self._finished.put_nowait(future)
        self._unfinished -= 1
        if self._cancel_timer is not None and not self._unfinished:
            self._cancel_timer()

    def _expire(self) -> None:
        for _ in range(self._unfinished):
            self._finished.put_nowait(None)

    async def _take(self, unwrap: bool) -> Any:
        if (future := await self._finished.get()) is None:
            raise TimeoutError
        return future.result() if unwrap else future

    def __iter__(self) -> Iterator[Awaitable[Any]]:
        return self

    def __next__(self) -> Awaitable[Any]:
        if not self._left:
            raise StopIteration
        self._left -= 1
        return self._take(unwrap=True)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        if not self._left:
            raise StopAsyncIteration
        self._left -= 1
        return await self._take(unwrap=False)


def as_completed(awaitables: Iterable[Any], *, timeout: float | None = None) -> _Completions:
    """Yields awaitables for the results, in the order in which they finish."""
    return _Completions(awaitables, timeout)


def shield(awaitable: Any) -> Future:
    """Keeps it running when the task that awaits it is cancelled."""
    inner, outer = ensure_future(awaitable), Future()

    def relay(_: Future) -> None:
        if not outer.done():
            inner._is_retrieved = True
            outer._settle(inner._value, inner._error)

    inner.add_done_callback(relay)
    return outer


async def to_thread(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls a function. Its tool calls overlap with those of other tasks."""
    return function(*args, **kwargs)


class TaskGroup:
    """Waits for its tasks on exit. If one fails, it cancels the rest and raises a group."""

    def __init__(self) -> None:
        self._tasks: dict[Future, None] = {}
        self._errors: list[Exception] = []
        self._parent: Task | None = None
        self._emptied: Future | None = None
        self._is_aborting = self._has_cancelled_parent = False

    async def __aenter__(self) -> Self:
        self._parent = _own_task()
        return self

    def create_task(self, coro: Any, *, name: object = None, context: object = None) -> Task:
        if self._parent is None or self._is_aborting:
            raise RuntimeError("the TaskGroup is not active")
        task = Task(coro, name=name)
        self._tasks[task] = None
        task.add_done_callback(self._on_done)
        return task

    def _abort(self) -> None:
        if not self._is_aborting:
            self._is_aborting = True
            for task in self._tasks:
                task.cancel()

    def _on_done(self, task: Future) -> None:
        del self._tasks[task]
        task._is_retrieved = True
        if isinstance(task._error, Exception):
            self._errors.append(task._error)
            if self._emptied is None and self._parent is not None and not self._is_aborting:
                self._has_cancelled_parent = self._parent.cancel()
            self._abort()
        if self._emptied is not None and not self._tasks:
            _release(self._emptied)

    async def __aexit__(self, kind: object, error: BaseException | None, _: object) -> None:
        if error is not None:
            if isinstance(error, MemoryError) or not isinstance(error, Exception | CancelledError):
                return  # the whole loop is ending
            self._abort()
        cancellation = None
        while self._tasks:
            self._emptied = Future()
            try:
                await self._emptied
            except CancelledError as raised:
                cancellation = raised
                self._abort()
        parent, self._parent = self._parent, None
        if parent is not None and self._has_cancelled_parent:
            parent.uncancel()
        if errors := self._errors + ([error] if isinstance(error, Exception) else []):
            raise ExceptionGroup("unhandled errors in a TaskGroup", errors) from None
        if cancellation is not None:
            raise cancellation


class EventLoop:
    """The few methods of a loop that ordinary programs use."""

    __slots__ = ()
    run_until_complete = staticmethod(run)
    create_task = staticmethod(create_task)

    def create_future(self) -> Future:
        return Future()

    def time(self) -> float:
        return CLOCK.monotonic()

    def run_in_executor(self, executor: object, function: Callable[..., Any], *args: Any) -> Task:
        return Task(to_thread(function, *args))

    def call_soon(self, callback: Callable[..., Any], *args: Any) -> Task:
        return Task(to_thread(callback, *args))

    def call_later(self, delay: float, callback: Callable[..., Any], *args: Any) -> Task:
        async def delayed() -> None:
            await sleep(delay)
            callback(*args)

        return Task(delayed())

    def is_running(self) -> bool:
        return running_task.get() is not None

    def close(self) -> None:
        pass  # each run cleans up after itself


def get_running_loop() -> EventLoop:
    if running_task.get() is None:
        raise RuntimeError("no running event loop")
    return EventLoop()


def discard_unstarted() -> None:
    """Tasks that no run has adopted don't outlive their step."""
    loop, Shared.waiting = Shared.waiting, None
    if loop is not None and loop.tasks:
        print(
            f"[{len(loop.tasks)} asyncio tasks never ran: await them in the step that makes them]"
        )
        for task in list(loop.tasks):
            task._close()


_NAMED: tuple[Any, ...] = (
    *(run, sleep, gather, wait, wait_for, as_completed, shield, to_thread),
    *(create_task, ensure_future, Future, Task, TaskGroup, Timeout),
    *(CancelledError, InvalidStateError, TimeoutError, locks.QueueEmpty, locks.QueueFull),
    *(locks.Lock, locks.Semaphore, locks.BoundedSemaphore, locks.Event, locks.Condition),
    *(locks.Queue, locks.LifoQueue, locks.PriorityQueue),
)
_MEMBERS: dict[str, object] = {
    **{member.__name__: member for member in _NAMED},
    **{mode: mode for mode in _WAIT_MODES},
    "timeout": Timeout,
    "get_running_loop": get_running_loop,
    "get_event_loop": EventLoop,
    "new_event_loop": EventLoop,
    "current_task": lambda: running_task.get(),
    "all_tasks": lambda: set(current_loop().tasks),
    "set_event_loop": lambda loop: None,
    "isfuture": lambda value: isinstance(value, Future),
    "iscoroutine": lambda value: inspect.iscoroutine(value),
    "iscoroutinefunction": lambda value: inspect.iscoroutinefunction(value),
}
MODULE = Namespace("asyncio", _MEMBERS)
