"""Runs the one blocking core under the sync, async and streaming APIs.

A turn is plain blocking code: under the sync API it runs on the caller's thread, and under the
async API on one thread of its own. A lone tool call runs on that same thread. Coroutines
(model requests, async tools) go to the caller's event loop, or to a background one.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` wraps this, at a quarter of a step's time
import _thread
import contextlib
import contextvars
import inspect
import queue
import sys
import threading
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterator, Mapping
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from legionpy_sandbox.per_process import PerProcess

if TYPE_CHECKING:
    import asyncio  # a quarter of the time of `import legionpy`, and a Sandbox may never need it

T = TypeVar("T")
StopKind = Literal["cancelled", "limit", "suspended"]

MAX_RUNNING_TURNS = 1024  # under the async API; further ones wait without holding a thread

# How many tool calls enclose this code. Each level has its own threads and workers, so a parent
# never holds what its child waits for.
nesting = contextvars.ContextVar("legionpy_nesting", default=0)
# The run's `context=`, while a tool or its approval rule runs.
run_context = contextvars.ContextVar[Mapping[str, Any] | None]("legionpy_context", default=None)
_this_thread = threading.local()


class Stopped(BaseException):
    """Unwinds a turn whose `Stop` was tripped. Not an Exception, so tools don't swallow it."""


class Stop:
    """A request, from any thread, that a turn end early."""

    __slots__ = ("_countdown", "kind", "reason", "wakers")

    def __init__(self) -> None:
        self.kind: StopKind | None = None
        self.reason = ""
        self.wakers: set[Callable[[], object]] = set()
        self._countdown: _Countdown | None = None

    def trip(self, kind: StopKind = "cancelled", reason: str = "The turn was cancelled.") -> None:
        if self.kind is None:
            self.reason, self.kind = reason, kind
        for wake in self.wakers.copy():
            wake()

    def check(self) -> None:
        if self.kind is not None:
            raise Stopped

    @contextlib.contextmanager
    def waking(self, wake: Callable[[], object]) -> Iterator[None]:
        """Calls `wake` if the stop is tripped before or during the block."""
        self.wakers.add(wake)
        try:
            if self.kind is not None:
                wake()
            yield
        finally:
            self.wakers.discard(wake)

    def after(self, seconds: float | None) -> contextlib.AbstractContextManager[None]:
        """Trips if the block outlasts a budget of time."""
        return contextlib.nullcontext() if seconds is None else self._timed(seconds)

    @contextlib.contextmanager
    def _timed(self, seconds: float) -> Iterator[None]:
        reason = f"The budget of {seconds:g} seconds is used up."
        if seconds == 0:
            self.trip("limit", reason)
        self._countdown = _Countdown(seconds, partial(self.trip, "limit", reason))
        try:
            yield
        finally:
            countdown, self._countdown = self._countdown, None
            countdown.hold()

    @contextlib.contextmanager
    def not_counting(self) -> Iterator[None]:
        """The time that this block takes is left out of the budget."""
        if (countdown := self._countdown) is None:
            yield
            return
        countdown.hold()
        try:
            yield
        finally:
            countdown.go_on()


class _Countdown:
    """A timer that runs while nobody holds it."""

    def __init__(self, seconds: float, action: Callable[[], object]) -> None:
        self._left, self._action = seconds, action
        self._holds = 1
        self._lock = threading.Lock()
        self.go_on()

    def go_on(self) -> None:
        with self._lock:
            self._holds -= 1
            if not self._holds:
                self._timer = threading.Timer(min(self._left, threading.TIMEOUT_MAX), self._action)
                self._timer.daemon, self._since = True, time.monotonic()
                self._timer.start()

    def hold(self) -> None:
        with self._lock:
            self._holds += 1
            if self._holds == 1:
                self._timer.cancel()
                self._left -= time.monotonic() - self._since


class Runtime:
    """Where a turn runs the user's code, and where it sends its events."""

    hands_over = False  # whether the caller's thread is another than the turn's

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop | None = None,
        listener: Callable[[Any], object] | None = None,
    ) -> None:
        self.stop = Stop()
        self.listener = listener
        self.root = self  # that of the outermost turn, which Ctrl-C reaches
        self.prompting = False  # a person is being asked, so Ctrl-C need not wait
        self.prompt_lock = threading.RLock()  # a person is asked one thing at a time
        self.loop = loop

    def for_child(self) -> Runtime:
        child = Runtime(self.loop)
        child.root = self.root
        return child

    def on_caller(self, function: Callable[[], T]) -> T:
        return function()

    def call(
        self, function: Callable[..., Any], *args: Any, finish_if_suspended: bool = False
    ) -> Any:
        """Calls a hook or callback of the user's, sync or async."""
        result = self.on_caller(partial(function, *args))
        if not inspect.isawaitable(result):
            return result
        return self.wait(result, finish_if_suspended=finish_if_suspended)

    def wait(self, awaitable: Awaitable[T], *, finish_if_suspended: bool = False) -> T:
        """Blocks on a coroutine. Tripping the stop cancels it."""
        import asyncio

        if self.loop is None:
            # An async tool that calls the sync API blocks its own loop, so it needs the next.
            self.loop = background_loop(getattr(_this_thread, "loop_level", -1) + 1)

        async def run() -> T:
            return await awaitable

        coroutine = awaitable if inspect.iscoroutine(awaitable) else run()
        future: Future[T] = asyncio.run_coroutine_threadsafe(coroutine, self.loop)

        def wake() -> None:
            if not (finish_if_suspended and self.stop.kind == "suspended"):
                future.cancel()

        with self.stop.waking(wake):
            try:
                return future.result()
            except CancelledError:
                if not future.cancelled():
                    raise
                self.stop.trip()  # also when a closing loop cancelled it
                raise Stopped from None
            except KeyboardInterrupt:
                future.cancel()
                raise


# Closing an inherited loop would unregister the parent's descriptors from the shared epoll.
_loops = PerProcess[dict[int, "asyncio.AbstractEventLoop"]](dict)
_loops_lock = PerProcess(threading.Lock)
_turn_threads = PerProcess[dict[int, ThreadPoolExecutor]](dict)


def background_loop(level: int = 0) -> asyncio.AbstractEventLoop:
    import asyncio

    def serve(loop: asyncio.AbstractEventLoop) -> None:
        _this_thread.loop_level = level
        while True:
            # asyncio lets these out of a task; the waiting caller gets them from its future.
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                loop.run_forever()

    loops = _loops.get()
    with _loops_lock.get():
        if level not in loops:
            # A loop keeps the context that it is made in, and so would keep the first turn alive.
            loop = loops[level] = contextvars.Context().run(asyncio.new_event_loop)
            threading.Thread(target=serve, args=(loop,), name="legionpy-loop", daemon=True).start()
        return loops[level]


def _threads_for(level: int) -> ThreadPoolExecutor:
    pools, name = _turn_threads.get(), f"legionpy-turn-{level}"
    return pools.get(level) or pools.setdefault(level, ThreadPoolExecutor(MAX_RUNNING_TURNS, name))


class _GentleInterrupt:
    """Holds the first Ctrl-C back until a running tool is finished and recorded."""

    __slots__ = ("_is_installed", "_presses", "_runtime")

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._presses = 0

    def __enter__(self) -> None:
        self._is_installed = (
            threading.current_thread() is threading.main_thread()
            and _signal.getsignal(_signal.SIGINT) is _signal.default_int_handler
        )
        if self._is_installed:
            _signal.signal(_signal.SIGINT, self._interrupt)

    def __exit__(self, error_type: object, *_: object) -> None:
        if self._is_installed:
            _signal.signal(_signal.SIGINT, _signal.default_int_handler)
        if self._presses and error_type is not KeyboardInterrupt:
            raise KeyboardInterrupt

    def _interrupt(self, *_: object) -> None:
        self._presses += 1
        stop = self._runtime.stop
        if stop.kind is None:
            stop.reason, stop.kind = "The turn was interrupted.", "cancelled"
        # Wakers take locks that the interrupted code may hold.
        _thread.start_new_thread(stop.trip, ())
        if self._presses > 1 or self._runtime.prompting:
            raise KeyboardInterrupt


def run_sync(work: Callable[[Runtime], T]) -> T:
    runtime = Runtime()
    with _GentleInterrupt(runtime):
        return work(runtime)


async def run_async(
    work: Callable[[Runtime], T], listener: Callable[[Any], object] | None = None
) -> T:
    import asyncio

    runtime = Runtime(asyncio.get_running_loop(), listener)
    running = _threads_for(nesting.get()).submit(contextvars.copy_context().run, work, runtime)
    waiting = asyncio.wrap_future(running)
    try:
        await asyncio.wait([waiting])
    except asyncio.CancelledError:
        if not running.cancel():
            runtime.stop.trip()
            while not waiting.done():
                with contextlib.suppress(asyncio.CancelledError):
                    await asyncio.wait([waiting])
            waiting.exception()  # the cancellation is what the caller hears of
        raise
    return waiting.result()


async def stream_async(work: Callable[[Runtime], object]) -> AsyncGenerator[Any, None]:
    import asyncio

    loop = asyncio.get_running_loop()
    events: asyncio.Queue[Any] = asyncio.Queue()
    turn = asyncio.create_task(
        run_async(work, lambda event: loop.call_soon_threadsafe(events.put_nowait, event))
    )
    turn.add_done_callback(events.put_nowait)
    try:
        while (event := await events.get()) is not turn:
            yield event
        turn.result()
    finally:
        if turn.cancel():
            await asyncio.wait([turn])
        if not turn.cancelled():
            turn.exception()


class _Job(Future[Any]):
    """User code that the turn's thread hands to the caller's."""

    def __init__(self, function: Callable[[], Any]) -> None:
        super().__init__()
        self._function, self._context = function, contextvars.copy_context()

    def run(self) -> None:
        try:
            self.set_result(self._context.run(self._function))
        except BaseException as error:
            self.set_exception(error)


class _StreamRuntime(Runtime):
    hands_over = True

    def __init__(self) -> None:
        self.inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._caller = threading.get_ident()
        super().__init__(listener=self.inbox.put)

    def on_caller(self, function: Callable[[], T]) -> T:
        if threading.get_ident() == self._caller:
            return function()
        job = _Job(function)
        self.inbox.put(job)
        result: T = job.result()
        return result

    def next_event(self, turn: _Job) -> Any:
        """Runs the turn's sync tools until it has an event, or `turn` itself at the end."""
        self._caller = threading.get_ident()
        while isinstance(item := self.inbox.get(), _Job) and item is not turn:
            item.run()  # even after a stop: its intent is stored, so it counts as running
        return item


def stream_sync(work: Callable[[Runtime], object]) -> Generator[Any, None, None]:
    runtime = _StreamRuntime()
    turn = _Job(partial(work, runtime))
    turn.add_done_callback(runtime.inbox.put)
    # A daemon, because a stream that is dropped unfinished must not hold up the exit.
    threading.Thread(target=turn.run, name="legionpy-stream", daemon=True).start()
    event = None
    try:
        while True:
            with _GentleInterrupt(runtime):
                event = runtime.next_event(turn)
            if event is turn:
                turn.result()
                return
            yield event
    finally:
        if event is not turn and not sys.is_finalizing():  # daemons no longer run then
            runtime.stop.trip()
            while runtime.next_event(turn) is not turn:
                pass
