"""Caps an agent's live workers. An idle conversation's worker is ended, and replayed on demand."""

import threading
import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from functools import partial
from typing import Protocol

from legionpy._base.limits import require_number
from legionpy._base.runtime import Stop, nesting
from legionpy._engine.parked import Parked
from legionpy_sandbox.per_process import PerProcess


class Tenant(Protocol):
    def discard_worker(self) -> None: ...


class WorkerPool:
    """What an agent keeps alive for its conversations. A forked process starts with none of it."""

    def __init__(self, size: int, idle_seconds: float) -> None:
        require_number("max_workers", size)
        require_number("idle_seconds", idle_seconds, whole=False, zero=True)
        self.parked = Parked()
        self.places = PerProcess(partial(Places, size, idle_seconds))

    def close(self) -> None:
        self.places.get().close()
        self.parked.close()


class Places:
    """Each level of sub-agents has places of its own, so parents can't starve their children."""

    def __init__(self, size: int, idle_seconds: float) -> None:
        self._size = size
        self._idle_seconds = idle_seconds
        self._lock = threading.RLock()
        self._busy: defaultdict[int, set[Tenant]] = defaultdict(set)
        self._waiting: defaultdict[int, OrderedDict[Tenant, threading.Event]]
        self._waiting = defaultdict(OrderedDict)
        self._idle: OrderedDict[Tenant, float] = OrderedDict()  # oldest first
        self._timer: threading.Timer | None = None

    def take(self, tenant: Tenant, stop: Stop) -> Callable[[], None]:
        """Waits, in order, for a place. Returns the function that gives it back."""
        level = nesting.get()
        with self._lock:
            is_free = len(self._busy[level]) < self._size
            if is_free:
                self._seat(tenant, level)
            else:
                seated = self._waiting[level][tenant] = threading.Event()
        if not is_free:
            try:
                with stop.waking(seated.set):
                    seated.wait()
                stop.check()
            except BaseException:
                self._give_back(tenant, level)
                raise
        return lambda: self._give_back(tenant, level)

    def drop(self, tenant: Tenant) -> None:
        """Ends its worker, unless another thread has just started a turn with it."""
        with self._lock:
            if not any(tenant in busy for busy in self._busy.values()):
                self._idle.pop(tenant, None)
                tenant.discard_worker()

    def close(self) -> None:
        with self._lock:
            self._idle_seconds = 0
            self._evict()
            if self._timer:
                self._timer.cancel()

    def _seat(self, tenant: Tenant, level: int) -> None:
        self._idle.pop(tenant, None)
        self._busy[level].add(tenant)
        self._evict()

    def _give_back(self, tenant: Tenant, level: int) -> None:
        with self._lock:
            waiting = self._waiting[level]
            if waiting.pop(tenant, None) or tenant not in self._busy[level]:
                return
            self._busy[level].remove(tenant)
            self._idle[tenant] = time.monotonic()
            if waiting:
                successor, seated = waiting.popitem(last=False)
                self._seat(successor, level)
                seated.set()
            self._evict()

    def _evict(self) -> None:
        room = self._size - sum(map(len, self._busy.values()))
        while self._idle:
            tenant, since = next(iter(self._idle.items()))
            left = since + self._idle_seconds - time.monotonic()
            if len(self._idle) <= room and left > 0:
                self._wake_in(left)
                return
            del self._idle[tenant]
            tenant.discard_worker()

    def _wake_in(self, seconds: float) -> None:
        if self._timer is None:
            self._timer = threading.Timer(min(seconds, 3600), self._on_timer)
            self._timer.name, self._timer.daemon = "legionpy-idle", True
            self._timer.start()

    def _on_timer(self) -> None:
        with self._lock:
            self._timer = None
            self._evict()
