"""What `concurrent.futures` gives a snippet: a pool whose threads are the scheduler's branches.

Real threads would switch by the wall clock, which no replay could repeat. These run one at a time,
and their tool calls overlap, as in `parallel`. A job starts once its submitter waits for anything.
"""

import itertools
import operator
from collections import deque, namedtuple
from collections.abc import Callable, Iterable, Iterator
from contextvars import copy_context
from functools import partial
from typing import Any, Self

from legionpy_sandbox.guest.branches import Workload
from legionpy_sandbox.guest.language import Halt
from legionpy_sandbox.guest.output import shorten
from legionpy_sandbox.guest.tasks import Shared

_DEFAULT_WORKERS = 32
_MOST_REPORTED = 3
_MODES = ("FIRST_COMPLETED", "FIRST_EXCEPTION", "ALL_COMPLETED")

_order = itertools.count()
_unnoticed: dict[int, BaseException] = {}  # by the future's order, until something looks at it

DoneAndNotDoneFutures = namedtuple("DoneAndNotDoneFutures", "done not_done")


class CancelledError(Exception):
    """The future was cancelled."""


class InvalidStateError(Exception):
    """The future is not in a state that allows this."""


class Future:
    """The result of a job, which may not be there yet."""

    __class_getitem__ = classmethod(lambda cls, _: cls)

    def __init__(self) -> None:
        self._state = "pending"
        self._result: Any = None
        self._exception: BaseException | None = None
        self._watchers: list[Callable[[Any], object]] = []
        self._number = next(_order)

    def __hash__(self) -> int:
        return self._number  # not the address, so that a set of futures replays in the same order

    def __repr__(self) -> str:
        return f"<Future state={self._state}>"

    def cancel(self) -> bool:
        if self._state == "pending":
            self._settle("cancelled")
        return self._state == "cancelled"

    def cancelled(self) -> bool:
        return self._state == "cancelled"

    def running(self) -> bool:
        return self._state == "running"

    def done(self) -> bool:
        if not self._is_done():
            Shared.scheduler.poll()
        return self._is_done()

    def result(self, timeout: float | None = None) -> Any:
        if (error := self.exception(timeout)) is not None:
            raise error
        return self._result

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if not Shared.scheduler.wait_until(self._is_done, timeout):
            raise TimeoutError
        if self._state == "cancelled":
            raise CancelledError
        _unnoticed.pop(self._number, None)
        return self._exception

    def add_done_callback(self, fn: Callable[[Any], object]) -> None:
        if self._is_done():
            self._notify(fn)
        else:
            self._watchers.append(fn)

    def set_result(self, result: object) -> None:
        self._settle("finished", result)

    def set_exception(self, exception: BaseException | None) -> None:
        self._settle("finished", None, exception)

    def _is_done(self) -> bool:
        return self._state in ("finished", "cancelled")

    def _settle(self, state: str, result: object = None, error: Any = None) -> None:
        if self._is_done():
            raise InvalidStateError(f"the future is already {self._state}")
        self._state, self._result, self._exception = state, result, error
        watchers, self._watchers = self._watchers, []
        for watcher in watchers:
            self._notify(watcher)

    def _notify(self, watcher: Callable[[Any], object]) -> None:
        try:
            watcher(self)
        except MemoryError:
            raise
        except Exception as error:
            print(f"[a future's callback failed: {type(error).__name__}: {error}]")


class Executor:
    def submit(self, fn: Callable[..., Any], /, *args: object, **kwargs: object) -> Future:
        raise NotImplementedError

    def map(
        self,
        fn: Callable[..., Any],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[Any]:
        futures = deque(self.submit(fn, *args) for args in zip(*iterables, strict=False))
        left = _countdown(timeout)

        def results() -> Iterator[Any]:
            try:
                while futures:
                    yield futures.popleft().result(left())
            finally:
                for future in futures:
                    future.cancel()

        return results()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        is_over = kind is Halt or kind is MemoryError
        self.shutdown(not is_over, cancel_futures=is_over)


class ThreadPoolExecutor(Executor):
    """Runs jobs so that their tool calls overlap."""

    def __init__(
        self,
        max_workers: int | None = None,
        thread_name_prefix: str = "",
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[object] = (),
    ) -> None:
        workers = _DEFAULT_WORKERS if max_workers is None else operator.index(max_workers)
        if workers <= 0:
            raise ValueError("max_workers must be greater than 0")
        self._pool = Workload(most_helpers=workers)
        self._unfinished: dict[Future, None] = {}
        self._initializer = initializer and partial(initializer, *initargs)
        self._is_shut_down = False

    def submit(self, fn: Callable[..., Any], /, *args: object, **kwargs: object) -> Future:
        if self._is_shut_down:
            raise RuntimeError("cannot schedule new futures after shutdown")
        if self._initializer:  # there is nothing that a thread could keep to itself
            initialize, self._initializer = self._initializer, None
            initialize()
        future = Future()
        self._unfinished[future] = None
        future._watchers.append(self._unfinished.pop)
        job = partial(copy_context().run, _carry_out, future, partial(fn, *args, **kwargs))
        Shared.scheduler.add_in_background(self._pool, job, future.cancel)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._is_shut_down = True
        for future in list(self._unfinished) if cancel_futures else ():
            future.cancel()
        if wait:
            Shared.scheduler.wait_until(lambda: not self._unfinished)


class ProcessPoolExecutor(ThreadPoolExecutor):
    """There is one process, so this is a pool of threads too."""

    def __init__(self, max_workers: int | None = None, mp_context: object = None, **options: Any):
        options.pop("max_tasks_per_child", None)
        super().__init__(max_workers, **options)


def _carry_out(future: Future, job: Callable[[], object]) -> None:
    if future._state != "pending":
        return
    future._state = "running"
    try:
        result = job()
    except (Halt, MemoryError):
        future._settle("cancelled")
        raise
    except BaseException as error:
        _unnoticed[future._number] = error
        future.set_exception(error)
    else:
        future.set_result(result)


def _countdown(timeout: float | None) -> Callable[[], float | None]:
    start = Shared.scheduler.now
    return lambda: None if timeout is None else max(0.0, start + timeout - Shared.scheduler.now)


def _each_once(fs: Iterable[Future]) -> list[Future]:
    futures = list(dict.fromkeys(fs))
    if not all(isinstance(future, Future) for future in futures):
        raise TypeError("this takes futures, such as those that executor.submit() returns")
    return futures


def as_completed(fs: Iterable[Future], timeout: float | None = None) -> Iterator[Future]:
    """Yields each future when it has finished."""
    futures, left = _each_once(fs), _countdown(timeout)
    ready: deque[Future] = deque()
    for future in futures:
        future.add_done_callback(ready.append)
    for position in range(len(futures)):
        if not Shared.scheduler.wait_until(lambda: bool(ready), left()):
            raise TimeoutError(f"{len(futures) - position} (of {len(futures)}) futures unfinished")
        yield ready.popleft()


def wait(
    fs: Iterable[Future], timeout: float | None = None, return_when: str = "ALL_COMPLETED"
) -> DoneAndNotDoneFutures:
    """Waits for the futures, and returns the set of those that are done and the set of the rest."""
    if return_when not in _MODES:
        raise ValueError(f"Invalid return condition: {return_when!r}")
    futures = _each_once(fs)
    done: set[Future] = set()
    is_enough = not futures

    def note(future: Future) -> None:
        nonlocal is_enough
        done.add(future)
        is_enough |= len(done) == len(futures) or return_when == "FIRST_COMPLETED"
        is_enough |= return_when == "FIRST_EXCEPTION" and future._exception is not None

    for future in futures:
        future.add_done_callback(note)
    Shared.scheduler.wait_until(lambda: is_enough, timeout)
    return DoneAndNotDoneFutures(set(done), set(futures) - done)


def finish_jobs() -> None:
    """As at the end of a script, all that was submitted is done. A failure must not go unseen."""
    try:
        Shared.scheduler.finish_background()
    finally:
        if _unnoticed:
            errors = list(_unnoticed.values())
            _unnoticed.clear()
            print(f"[{len(errors)} of the submitted jobs failed, and nothing read their results]")
            for error in errors[:_MOST_REPORTED]:
                print(f"  {type(error).__name__}: {shorten(str(error), 300)}")


_NAMED: tuple[Any, ...] = (
    *(Executor, ThreadPoolExecutor, ProcessPoolExecutor, Future, as_completed, wait),
    *(CancelledError, InvalidStateError, TimeoutError),
)
MEMBERS: dict[str, object] = {
    **{member.__name__: member for member in _NAMED},
    **{mode: mode for mode in _MODES},
}
