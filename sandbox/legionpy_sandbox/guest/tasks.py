"""Futures and tasks for the asyncio stand-in. Snippets hold these: internals stay private."""

from collections.abc import Callable, Generator
from contextvars import Context, ContextVar, copy_context
from functools import partial
from types import CoroutineType
from typing import Any

from legionpy_sandbox.guest.branches import Job, Scheduler, Workload


class CancelledError(BaseException):
    """The task was cancelled."""


class InvalidStateError(Exception):
    """The future is not in a state that allows this."""


class Shared:
    """What all loops share. Tasks made outside of any loop wait in one that the next run adopts."""

    scheduler: Scheduler  # one per process, set when the worker starts
    waiting: "Loop | None" = None


class Loop:
    """One asyncio.run(). A snippet's subclass of Task sees it, so it must lead nowhere else."""

    def __init__(self) -> None:
        self._work = Workload()
        self.tasks: dict[Task, None] = {}  # unfinished, in order
        self.failed: list[Task] = []
        self.spins = 0

    def soon(self, job: Job) -> None:
        Shared.scheduler.add(self._work, job)

    def later(self, seconds: float, job: Job) -> Callable[[], None]:
        """Returns what cancels it."""
        return Shared.scheduler.call_later(seconds, partial(self.soon, job), self._work).cancel

    def run(self, task: "Task") -> Any:
        try:
            Shared.scheduler.run(self._work, task.done)
            for other in list(self.tasks):
                other.cancel("it was still running when asyncio.run() or its step ended")
            Shared.scheduler.run(self._work, lambda: not self.tasks and not self._work.helpers)
        finally:
            for unfinished in list(self.tasks):
                unfinished._close()
        for failed in self.failed:
            if failed is not task and not failed._is_retrieved:
                error = failed._error
                print(f"[a task that nothing awaited failed: {type(error).__name__}: {error}]")
        return task.result()


running_task: ContextVar["Task | None"] = ContextVar("running_task", default=None)


def current_loop() -> Loop:
    if task := running_task.get():
        return task._loop
    if Shared.waiting is None:
        Shared.waiting = Loop()
    return Shared.waiting


def run(main: Any, *, debug: object = None) -> Any:
    """Runs a coroutine to its end and returns its result. A plain value is returned as it is."""
    if not is_awaitable(main):
        return main
    loop, Shared.waiting = Shared.waiting or Loop(), None
    return loop.run(Task(main, _loop=loop))


def run_in(context: Context, main: Any) -> Any:
    """Runs a step that awaits at its top level, in the context that all steps share."""
    loop = Loop()
    task = Task(main, _loop=loop)
    task._context = context
    context.run(running_task.set, task)
    try:
        return loop.run(task)
    finally:
        context.run(running_task.set, None)


def is_awaitable(value: object) -> bool:
    return hasattr(type(value), "__await__")


class Future:
    """A result that isn't there yet."""

    __class_getitem__ = classmethod(lambda cls, _: cls)

    def __init__(self) -> None:
        self._is_done = False
        self._is_retrieved = False
        self._value: Any = None
        self._error: BaseException | None = None
        self._callbacks: list[tuple[Callable[[Any], object], Loop]] = []
        self._order = next(_ORDER)

    def __hash__(self) -> int:
        return self._order  # not the address, so that a set of tasks replays in the same order

    def __repr__(self) -> str:
        state = "cancelled" if self.cancelled() else "finished" if self._is_done else "pending"
        return f"<{type(self).__name__} {state}>"

    def __await__(self) -> Generator[Any, None, Any]:
        if not self._is_done:
            yield self
        return self.result()

    def done(self) -> bool:
        return self._is_done

    def cancelled(self) -> bool:
        return isinstance(self._error, CancelledError)

    def result(self) -> Any:
        if (error := self.exception()) is not None:
            raise error
        return self._value

    def exception(self) -> BaseException | None:
        if not self._is_done:
            raise InvalidStateError("the result is not ready: await it first")
        self._is_retrieved = True
        if isinstance(self._error, CancelledError):
            raise self._error
        return self._error

    def set_result(self, value: object) -> None:
        self._settle(value, None)

    def set_exception(self, error: BaseException | type[BaseException]) -> None:
        self._settle(None, error() if isinstance(error, type) else error)

    def cancel(self, msg: object = None) -> bool:
        if self._is_done:
            return False
        self._settle(None, _cancellation(msg))
        return True

    def add_done_callback(self, callback: Callable[[Any], object]) -> None:
        if self._is_done:
            current_loop().soon(partial(_notify, callback, self))
        else:
            self._callbacks.append((callback, current_loop()))

    def remove_done_callback(self, callback: Callable[[Any], object]) -> int:
        before = len(self._callbacks)
        self._callbacks = [entry for entry in self._callbacks if entry[0] != callback]
        return before - len(self._callbacks)

    def _settle(self, value: object, error: BaseException | None) -> None:
        if self._is_done:
            raise InvalidStateError("the future already has its result")
        self._is_done, self._value, self._error = True, value, error
        callbacks, self._callbacks = self._callbacks, []
        for callback, loop in callbacks:
            loop.soon(partial(_notify, callback, self))


def _notify(callback: Callable[[Any], object], future: Future) -> None:
    callback(future)


def _cancellation(message: object) -> CancelledError:
    return CancelledError() if message is None else CancelledError(message)


_ORDER = iter(range(2**62))


class Task(Future):
    """A coroutine that runs beside others."""

    def __init__(self, coro: Any, *, name: object = None, _loop: Loop | None = None) -> None:
        super().__init__()
        self._loop = _loop if type(_loop) is Loop else current_loop()
        self._coroutine = coro if type(coro) is CoroutineType else _resolve(coro)
        self._name = f"Task-{self._order}" if name is None else str(name)
        self._context: Context = copy_context()
        self._context.run(running_task.set, self)
        self._awaited: Future | None = None
        self._pending_error: BaseException | None = None
        self._cancel_requests = 0
        self._loop.tasks[self] = None
        self._loop.soon(self._step)

    def get_name(self) -> str:
        return self._name

    def set_name(self, name: object) -> None:
        self._name = str(name)

    def cancel(self, msg: object = None) -> bool:
        if self._is_done:
            return False
        self._cancel_requests += 1
        if self._awaited is None or not self._awaited.cancel(msg):
            self._pending_error = _cancellation(msg)
        return True

    def cancelling(self) -> int:
        return self._cancel_requests

    def uncancel(self) -> int:
        self._cancel_requests = max(0, self._cancel_requests - 1)
        if not self._cancel_requests:
            self._pending_error = None
        return self._cancel_requests

    def _step(self, _: object = None) -> None:
        error, self._pending_error, self._awaited = self._pending_error, None, None
        resume: Any = self._coroutine.send if error is None else self._coroutine.throw
        try:
            awaited = self._context.run(resume, error)
        except StopIteration as stop:
            self._finish(stop.value, None)
        except MemoryError:
            raise
        except (Exception, CancelledError) as raised:
            self._finish(None, raised)
        else:
            self._suspend(awaited)

    def _suspend(self, awaited: object) -> None:
        if isinstance(awaited, Future) and awaited is not self and not awaited._is_done:
            self._awaited = awaited
            awaited._callbacks.append((self._step, self._loop))
            if self._pending_error is not None and awaited.cancel(*self._pending_error.args):
                self._pending_error = None
            return
        if awaited is not None:
            self._pending_error = RuntimeError("a task can await only coroutines and other tasks")
        self._loop.soon(self._step)

    def _finish(self, value: object, error: BaseException | None) -> None:
        del self._loop.tasks[self]
        self._settle(value, error)
        if isinstance(error, Exception):
            self._loop.failed.append(self)

    def _close(self) -> None:
        """Ends a task whose loop has stopped, so that its `finally` blocks run in this step."""
        self._finish(None, CancelledError("its event loop has stopped"))
        try:
            self._context.run(self._coroutine.close)
        except Exception as error:
            print(f"[a task failed while it was closed: {type(error).__name__}: {error}]")


async def _resolve(value: Any) -> Any:
    return await value if is_awaitable(value) else value


def ensure_future(value: Any) -> Future:
    """A future for a coroutine, or a finished one for a plain value such as a tool's result."""
    if isinstance(value, Future):
        return value
    if is_awaitable(value):
        return Task(value)
    future = Future()
    future.set_result(value)
    return future
