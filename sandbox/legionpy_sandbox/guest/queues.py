"""What `queue` gives a snippet. To wait on one of these lets the other branches run."""

import heapq
from collections import deque
from typing import Any

from legionpy_sandbox.guest.tasks import Shared


class Empty(Exception):
    """There is nothing to get."""


class Full(Exception):
    """There is no room to put."""


def _patience(block: bool, timeout: float | None) -> float | None:
    if block and timeout is not None and timeout < 0:
        raise ValueError("'timeout' must be a non-negative number")
    return timeout if block else 0


class Queue:
    """First in, first out. With a `maxsize` above 0, `put` waits for room."""

    __class_getitem__ = classmethod(lambda cls, _: cls)

    def __init__(self, maxsize: int = 0) -> None:
        self.maxsize = maxsize
        self.unfinished_tasks = 0
        self._init(maxsize)

    def qsize(self) -> int:
        return self._qsize()

    def empty(self) -> bool:
        Shared.scheduler.poll()
        return not self._qsize()

    def full(self) -> bool:
        Shared.scheduler.poll()
        return not self._has_room()

    def put(self, item: object, block: bool = True, timeout: float | None = None) -> None:
        if not Shared.scheduler.wait_until(self._has_room, _patience(block, timeout)):
            raise Full
        self._put(item)
        self.unfinished_tasks += 1

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        if not Shared.scheduler.wait_until(self._qsize, _patience(block, timeout)):
            raise Empty
        return self._get()

    def put_nowait(self, item: object) -> None:
        self.put(item, block=False)

    def get_nowait(self) -> Any:
        return self.get(block=False)

    def task_done(self) -> None:
        if self.unfinished_tasks <= 0:
            raise ValueError("task_done() called too many times")
        self.unfinished_tasks -= 1

    def join(self) -> None:
        Shared.scheduler.wait_until(lambda: not self.unfinished_tasks)

    def _has_room(self) -> bool:
        return not 0 < self.maxsize <= self._qsize()

    # As in the real module, a subclass overrides these four.

    def _init(self, maxsize: int) -> None:
        self.queue: Any = deque()

    def _qsize(self) -> int:
        return len(self.queue)

    def _put(self, item: object) -> None:
        self.queue.append(item)

    def _get(self) -> Any:
        return self.queue.popleft()


class LifoQueue(Queue):
    """Last in, first out."""

    def _init(self, maxsize: int) -> None:
        self.queue = []

    def _get(self) -> Any:
        return self.queue.pop()


class PriorityQueue(Queue):
    """The lowest comes out first."""

    def _init(self, maxsize: int) -> None:
        self.queue = []

    def _put(self, item: Any) -> None:
        heapq.heappush(self.queue, item)

    def _get(self) -> Any:
        return heapq.heappop(self.queue)


class SimpleQueue(Queue):
    """First in, first out, with no limit."""

    def __init__(self) -> None:
        super().__init__()


MEMBERS: dict[str, object] = {
    member.__name__: member
    for member in (Empty, Full, LifoQueue, PriorityQueue, Queue, SimpleQueue)
}
