"""Locks and queues for the asyncio stand-in."""

import heapq
from collections import deque
from collections.abc import Callable
from typing import Any

from legionpy_sandbox.guest.tasks import CancelledError, Future


class _Waiters:
    """Tasks that wait for a condition, first come, first served."""

    def __init__(self) -> None:
        self._futures: deque[Future] = deque()

    async def wait(self, pass_on: Callable[[], object]) -> None:
        """`pass_on` is called if the waiter is cancelled after it has been woken."""
        future = Future()
        self._futures.append(future)
        try:
            await future
        except CancelledError:
            if future.done() and not future.cancelled():
                pass_on()
            raise

    def wake_one(self) -> bool:
        while self._futures:
            if not (future := self._futures.popleft()).done():
                future.set_result(None)
                return True
        return False

    def wake_all(self) -> None:
        while self.wake_one():
            pass


class Semaphore:
    """Lets at most `value` tasks in at once."""

    def __init__(self, value: int = 1) -> None:
        if value < 0:
            raise ValueError("Semaphore initial value must be >= 0")
        self._free = self._initial = value
        self._waiters = _Waiters()

    def locked(self) -> bool:
        return not self._free

    async def acquire(self) -> bool:
        if self._free:
            self._free -= 1
        else:
            await self._waiters.wait(self.release)
        return True

    def release(self) -> None:
        if not self._waiters.wake_one():  # a waiter takes the place over directly
            self._free += 1

    async def __aenter__(self) -> None:
        await self.acquire()

    async def __aexit__(self, *_: object) -> None:
        self.release()


class BoundedSemaphore(Semaphore):
    def release(self) -> None:
        if self._free >= self._initial:
            raise ValueError("BoundedSemaphore released too many times")
        super().release()


class Lock(Semaphore):
    """Lets one task in at a time."""

    def __init__(self) -> None:
        super().__init__(1)

    def release(self) -> None:
        if self._free:
            raise RuntimeError("Lock is not acquired.")
        super().release()


class Event:
    def __init__(self) -> None:
        self._is_set = False
        self._waiters = _Waiters()

    def is_set(self) -> bool:
        return self._is_set

    def set(self) -> None:
        self._is_set = True
        self._waiters.wake_all()

    def clear(self) -> None:
        self._is_set = False

    async def wait(self) -> bool:
        if not self._is_set:
            await self._waiters.wait(bool)
        return True


class Condition:
    def __init__(self, lock: Lock | None = None) -> None:
        self._lock = lock or Lock()
        self._waiters = _Waiters()
        self.locked, self.acquire = self._lock.locked, self._lock.acquire
        self.release = self._lock.release

    async def __aenter__(self) -> None:
        await self.acquire()

    async def __aexit__(self, *_: object) -> None:
        self.release()

    async def wait(self) -> bool:
        self.release()
        try:
            await self._waiters.wait(self._waiters.wake_one)
        finally:
            await self.acquire()
        return True

    async def wait_for(self, predicate: Callable[[], Any]) -> Any:
        while not (result := predicate()):
            await self.wait()
        return result

    def notify(self, n: int = 1) -> None:
        for _ in range(n):
            self._waiters.wake_one()

    def notify_all(self) -> None:
        self._waiters.wake_all()


class QueueEmpty(Exception):
    pass


class QueueFull(Exception):
    pass


class Queue:
    """First in, first out; unbounded unless `maxsize` is positive."""

    __class_getitem__ = classmethod(lambda cls, _: cls)
    _store: Callable[[], Any] = deque

    def __init__(self, maxsize: int = 0) -> None:
        self.maxsize = maxsize
        self._items = type(self)._store()
        self._getters, self._putters, self._joiners = _Waiters(), _Waiters(), _Waiters()
        self._unfinished = 0

    def _put(self, item: Any) -> None:
        self._items.append(item)

    def _get(self) -> Any:
        return self._items.popleft()

    def qsize(self) -> int:
        return len(self._items)

    def empty(self) -> bool:
        return not self._items

    def full(self) -> bool:
        return 0 < self.maxsize <= len(self._items)

    def put_nowait(self, item: Any) -> None:
        if self.full():
            raise QueueFull
        self._put(item)
        self._unfinished += 1
        self._getters.wake_one()

    def get_nowait(self) -> Any:
        if self.empty():
            raise QueueEmpty
        self._putters.wake_one()
        return self._get()

    async def put(self, item: Any) -> None:
        while self.full():
            await self._putters.wait(self._putters.wake_one)
        self.put_nowait(item)

    async def get(self) -> Any:
        while self.empty():
            await self._getters.wait(self._getters.wake_one)
        return self.get_nowait()

    def task_done(self) -> None:
        if not self._unfinished:
            raise ValueError("task_done() called too many times")
        self._unfinished -= 1
        if not self._unfinished:
            self._joiners.wake_all()

    async def join(self) -> None:
        if self._unfinished:
            await self._joiners.wait(bool)


class LifoQueue(Queue):
    def _get(self) -> Any:
        return self._items.pop()


class PriorityQueue(Queue):
    _store = list

    def _put(self, item: Any) -> None:
        heapq.heappush(self._items, item)

    def _get(self) -> Any:
        return heapq.heappop(self._items)
