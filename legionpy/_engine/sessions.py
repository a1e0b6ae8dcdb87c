"""The sessions of a `Sandbox`: each has its own variables, files and worker."""

import contextlib
import threading
import time
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import partial
from uuid import UUID

from legionpy._base.errors import ConfigError, SandboxError
from legionpy._base.limits import require_number
from legionpy._base.runtime import Runtime
from legionpy._base.stop import Stop
from legionpy._base.timers import Timer
from legionpy._engine.current import running_call
from legionpy._engine.endings import reset_variables
from legionpy._engine.engine import Engine
from legionpy._engine.pool import WorkerPool
from legionpy._engine.settings import Settings
from legionpy._journal.entries import Observed
from legionpy._journal.records import StepRecord, random_id
from legionpy._journal.stored import StoredJournal
from legionpy._prompts.observation import describe_snippet
from legionpy._prompts.sessions import SESSION_ENDED, SESSION_IS_NEW
from legionpy_sandbox.per_process import PerProcess

Key = str | int | UUID | tuple[str | int | UUID, ...]
CLOSED = "This sandbox is closed. Create a new one."
_MOST_ENDED = 100_000  # keys that are remembered, so that their models can be told


class Ticket:
    """One call's place in a session's queue."""

    __slots__ = ("called", "session")

    def __init__(self, session: "Session") -> None:
        self.session = session
        self.called: Future[None] | None = None  # unless it was first


class Session:
    """Its steps run one at a time, in the order that they were asked for."""

    def __init__(self, settings: Settings, pool: WorkerPool | None = None, news: str = "") -> None:
        self.engine = Engine(StoredJournal(random_id()), settings, pool, self)
        self.last_used = time.monotonic()
        self._pool, self._news = pool, news
        self._queue = PerProcess(lambda: (threading.Lock(), deque[Ticket]()))
        self._running: Stop | None = None
        self._closed = ""  # why it can't be used
        reset_variables(self.engine.conversation.stored.journal)

    @property
    def is_in_use(self) -> bool:
        return bool(self._queue.get()[1])

    def join(self) -> Ticket:
        ticket, (lock, queue) = Ticket(self), self._queue.get()
        with lock:
            ticket.called = Future() if queue else None
            queue.append(ticket)
        return ticket

    def leave(self, ticket: Ticket) -> None:
        lock, queue = self._queue.get()
        with lock:
            if ticket in queue:
                queue.remove(ticket)
                self.last_used = time.monotonic()
                if queue and (called := queue[0].called):
                    called.cancel()  # the one way to end a future that can be done twice

    @contextlib.contextmanager
    def running(self, ticket: Ticket, stop: Stop) -> Iterator[Engine]:
        try:
            self._running = stop
            if self._closed:
                raise SandboxError(self._closed)
            yield self.engine
        finally:
            self._running = None
            if self._closed:
                self._drop_worker()
            self.leave(ticket)  # here, since an async caller's loop may be blocked on the next

    def add_news(self, step: StepRecord, stop: Stop) -> None:
        """The model's own history may well be longer than the session's."""
        if not (self._news and step.finished and (step.code or "").strip()) or stop.kind:
            return
        news, self._news = self._news, ""
        misses = step.problem and step.problem.type in ("NameError", "FileNotFoundError")
        if misses or news == SESSION_ENDED:
            text = f"{news}\n{describe_snippet(step)}"
            self.engine.conversation.stored.journal.stage(Observed(text))

    def discard_worker(self) -> None:
        self.engine.replica.discard_worker()

    def close(self, reason: str, refusal: str) -> None:
        """`reason` is for a step that is running, and `refusal` for those after it."""
        self._closed = refusal
        if running := self._running:
            running.trip(reason=reason)
        else:
            self._drop_worker()

    def _drop_worker(self) -> None:
        if self._pool:
            self._pool.places.get().drop(self)
        else:
            self.discard_worker()

    async def wait_for_turn(self, ticket: Ticket, runtime: Runtime) -> None:
        if (called := ticket.called) is None:
            return
        caller, stop = running_call.get(), runtime.stop
        if caller and caller.turn.conversation is self.engine.conversation:
            raise SandboxError("A tool can't run code in the sandbox that is calling it.")
        with stop.waking(called.cancel):
            await runtime.until(called)
        if stop.kind:
            raise SandboxError("Cancelled while waiting for another step to end.")


class Sessions:
    """By key. The least recently used is ended first, and never one that has a call."""

    def __init__(self, settings: Settings, pool: WorkerPool, most: int, seconds: float) -> None:
        require_number("max_sessions", most)
        require_number("session_seconds", seconds, whole=False)
        self._settings, self._pool, self._most, self._seconds = settings, pool, most, seconds
        self._open: OrderedDict[Key, Session] = OrderedDict()
        self._ended: OrderedDict[int, None] = OrderedDict()  # the hashes of their keys
        self._lock = PerProcess(threading.RLock)
        self._timer = PerProcess[list[Timer]](list)  # none outlives a fork
        self._is_closed = False

    @contextlib.contextmanager
    def using(self, key: Key) -> Iterator[Ticket]:
        _check(key)
        with self._lock.get():
            if self._is_closed:
                raise SandboxError(CLOSED)
            if (session := self._open.get(key)) is None:
                news = SESSION_ENDED if _hash(key) in self._ended else SESSION_IS_NEW
                session = self._open[key] = Session(self._settings, self._pool, news)
            ticket = session.join()
            self.trim()
        try:
            yield ticket
        finally:
            with self._lock.get():
                session.leave(ticket)
                if self._open.get(key) is session:
                    self._open.move_to_end(key)
                self.trim()

    def end(self, key: Key) -> None:
        _check(key)
        with self._lock.get():
            if session := self._open.pop(key, None):
                self._ended[_hash(key)] = None
                if len(self._ended) > _MOST_ENDED:
                    self._ended.popitem(last=False)
                session.close("The session was ended.", "The session was ended while this waited.")

    def close(self) -> None:
        with self._lock.get():
            self._is_closed = True
            while self._open:
                self._open.popitem()[1].close("The sandbox was closed.", CLOSED)
            for timer in self._timer.get():
                timer.cancel()
        self._pool.close()

    def trim(self, *, by_timer: bool = False) -> None:
        with self._lock.get():
            if by_timer:
                self._timer.get().clear()
            while (key := self._longest_idle()) is not None:
                left = self._open[key].last_used + self._seconds - time.monotonic()
                if left > 0 and len(self._open) <= self._most:
                    self._wake_in(left)
                    return
                self.end(key)

    def _longest_idle(self) -> Key | None:
        return next((key for key, each in self._open.items() if not each.is_in_use), None)

    def _wake_in(self, seconds: float) -> None:
        if not (timer := self._timer.get()):
            timer.append(Timer(seconds, partial(_wake, weakref.ref(self))))


def _wake(sessions: Callable[[], Sessions | None]) -> None:
    if alive := sessions():
        alive.trim(by_timer=True)


def _hash(key: Key) -> int:
    return hash(repr(key))


def _check(key: object) -> None:
    """A key that is missing must not put its users into one session."""
    parts = key if isinstance(key, tuple) and key else (key,)
    if not all(isinstance(p, str | int | UUID) and type(p) is not bool and p != "" for p in parts):
        shown = repr(key) if isinstance(key, str | tuple | None) else f"a {type(key).__name__}"
        raise ConfigError(
            "session= takes a key that tells one user's chat from another's: text, a whole number, "
            f"a UUID or a tuple of those, not {shown}."
        )
