"""Caps an agent's live workers. An idle conversation's worker is ended, and replayed on demand."""

import _thread
import contextlib
import gc
import sys
import threading
import time
import weakref
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Protocol

from legionpy._base.limits import require_number
from legionpy._base.runtime import Runtime, nesting
from legionpy._base.timers import Timer
from legionpy._engine.parked import Parked
from legionpy_sandbox.per_process import PerProcess

_MOST_UNCLOSED = 32


class Tenant(Protocol):
    def discard_worker(self) -> None: ...


class WorkerPool:
    """What an agent keeps alive for its conversations. A forked process starts with none of it."""

    def __init__(self, size: int, idle_seconds: float) -> None:
        require_number("max_workers", size)
        require_number("idle_seconds", idle_seconds, whole=False, zero=True)
        self.parked = Parked()
        self.places = PerProcess(partial(Places, size, idle_seconds))
        self.is_closed = False

    def close(self) -> None:
        self.is_closed = True
        _unclosed.pools.discard(self)
        self.places.get().close()
        self.parked.close()


class Closer:
    """Closes a pool once its owner has dropped this, so one that is never closed leaks nothing.

    A `weakref.finalize` would keep the pool, and through its tools often the owner itself.
    """

    def __init__(self, pool: WorkerPool) -> None:
        self._pool = pool
        _unclosed.add(pool)

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        """On a new thread, since the collector may have interrupted code that holds a lock."""
        if is_finalizing() or (pool := self._pool).is_closed:
            return
        _unclosed.pools.discard(pool)
        if pool.places.peek():
            with contextlib.suppress(RuntimeError):  # the interpreter is about to exit
                _thread.start_new_thread(pool.close, ())


class _Unclosed:
    """A traceback can keep an agent until the collector runs, which no lack of files prompts."""

    def __init__(self) -> None:
        self.pools = weakref.WeakSet[WorkerPool]()
        self._most = _MOST_UNCLOSED

    def add(self, pool: WorkerPool) -> None:
        if len(self.pools) >= self._most:
            gc.collect()
            self._most = _MOST_UNCLOSED + 2 * len(self.pools)
        self.pools.add(pool)


_unclosed = _Unclosed()


class Place:
    """One turn's claim to a worker."""

    def __init__(self, places: "Places", tenant: Tenant) -> None:
        self._places, self._tenant, self._level = places, tenant, nesting.get()

    async def take(self, runtime: Runtime) -> None:
        """Waits, in order, until there is room."""
        if seated := self._places.ask(self._tenant, self._level):
            with runtime.stop.waking(seated.cancel):
                await runtime.until(seated)
            runtime.stop.check()

    def share(self) -> None:
        """Until it is taken again, its worker is ended if another turn needs the room."""
        self._places.give_back(self._tenant, self._level, is_mid_turn=True)

    def leave(self) -> None:
        self._places.give_back(self._tenant, self._level, is_mid_turn=False)


class Places:
    """Each level of sub-agents has places of its own, so parents can't starve their children."""

    def __init__(self, size: int, idle_seconds: float) -> None:
        self._size = size
        self._idle_seconds = idle_seconds
        self._lock = threading.RLock()
        self._busy: defaultdict[int, set[Tenant]] = defaultdict(set)
        self._waiting: defaultdict[int, OrderedDict[Tenant, Future[None]]]
        self._waiting = defaultdict(OrderedDict)
        self._mid_turn: defaultdict[int, dict[Tenant, None]] = defaultdict(dict)  # oldest first
        self._idle: OrderedDict[Tenant, float] = OrderedDict()  # oldest first
        self._timer: Timer | None = None

    def ask(self, tenant: Tenant, level: int) -> Future[None] | None:
        """None if it has a place, or else a future that is cancelled once it has."""
        with self._lock:
            if tenant in self._busy[level] or len(self._busy[level]) < self._size:
                self._seat(tenant, level)
                return None
            seated = self._waiting[level][tenant] = Future()
            return seated

    def give_back(self, tenant: Tenant, level: int, *, is_mid_turn: bool) -> None:
        with self._lock:
            busy, waiting, mid_turn = self._busy[level], self._waiting[level], self._mid_turn[level]
            waiting.pop(tenant, None)
            if tenant in busy or tenant in mid_turn:
                busy.discard(tenant)
                mid_turn.pop(tenant, None)
                if is_mid_turn:
                    mid_turn[tenant] = None
                else:
                    self._idle[tenant] = time.monotonic()
            seated = None
            if waiting and len(busy) < self._size:
                successor, seated = waiting.popitem(last=False)
                self._seat(successor, level)
            self._evict()
        if seated:
            seated.cancel()

    def drop(self, tenant: Tenant) -> None:
        """Ends its worker, unless another thread has just started a turn with it."""
        with self._lock:
            if not any(tenant in each for each in (*self._busy.values(), *self._mid_turn.values())):
                self._idle.pop(tenant, None)
                tenant.discard_worker()

    def close(self) -> None:
        with self._lock:
            self._idle_seconds = 0
            self._evict()
            if self._timer:
                self._timer.cancel()

    def _seat(self, tenant: Tenant, level: int) -> None:
        busy, mid_turn = self._busy[level], self._mid_turn[level]
        self._idle.pop(tenant, None)
        mid_turn.pop(tenant, None)
        busy.add(tenant)
        while len(busy) + len(mid_turn) > self._size:
            # The latest to ask the model will be the last to need its worker.
            mid_turn.popitem()[0].discard_worker()
        self._evict()

    def _evict(self) -> None:
        if not self._idle:
            return
        room = self._size - sum(map(len, (*self._busy.values(), *self._mid_turn.values())))
        while self._idle:
            tenant, since = next(iter(self._idle.items()))
            left = since + self._idle_seconds - time.monotonic()
            if len(self._idle) <= room and left > 0:
                # Weakly, so that an agent that nobody uses any more can be freed.
                self._timer = self._timer or Timer(left, partial(_on_timer, weakref.ref(self)))
                return
            del self._idle[tenant]
            tenant.discard_worker()

    def expire(self) -> None:
        with self._lock:
            self._timer = None
            self._evict()


def _on_timer(places: Callable[[], Places | None]) -> None:
    if alive := places():
        alive.expire()
