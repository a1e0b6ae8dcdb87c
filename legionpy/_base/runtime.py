"""Runs the one blocking core under the sync, async and streaming APIs.

Under the sync API a turn runs on the caller's thread, and under the async API on threads that it
borrows between its waits. A lone tool call runs on the turn's thread. Real coroutines (model
requests, async tools) go to the caller's event loop, or to a background one.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` wraps this, at a quarter of a step's time
import _thread
import contextlib
import contextvars
import copy
import inspect
import queue
import sys
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Mapping
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from legionpy._base.driver import Steps, Until, finish, start_in_turn
from legionpy._base.stop import Stop, Stopped
from legionpy._base.threads import aside
from legionpy_sandbox.per_process import PerProcess

if TYPE_CHECKING:
    import asyncio  # a quarter of the time of `import legionpy`, and a Sandbox may never need it

T = TypeVar("T")
Work = Callable[["Runtime"], Steps[T]]

# How many tool calls enclose this code. Each level has its own threads and workers, so a parent
# never holds what its child waits for.
nesting = contextvars.ContextVar("legionpy_nesting", default=0)
# The run's `context=`, while a tool or its approval rule runs.
run_context = contextvars.ContextVar[Mapping[str, Any] | None]("legionpy_context", default=None)
_this_thread = threading.local()


class Runtime:
    """Where a turn runs the user's code, and where it sends its events."""

    hands_over = False  # whether the caller's thread is another than the turn's
    keeps_thread = False  # the user's code has left something that may be tied to the turn's thread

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

    def with_own_stop(self) -> Runtime:
        """For one call, which can then be stopped without its turn."""
        twin = copy.copy(self)
        twin.stop = Stop()
        return twin

    def on_caller(self, function: Callable[[], T]) -> T:
        with aside:
            return function()

    def until(self, future: Future[Any]) -> Until:
        return Until(future, keeps_thread=self.keeps_thread)

    def call(
        self, function: Callable[..., Any], *args: Any, finish_if_suspended: bool = False
    ) -> Any:
        """Calls a hook or callback of the user's, sync or async."""
        result = self.on_caller(partial(function, *args))
        if not inspect.isawaitable(result):
            return result
        return self.wait(result, finish_if_suspended=finish_if_suspended)

    def wait(self, awaitable: Awaitable[T], *, finish_if_suspended: bool = False) -> T:
        """As `result_of`, but it blocks."""
        return finish(self.result_of(awaitable, finish_if_suspended=finish_if_suspended))

    async def result_of(self, awaitable: Awaitable[T], *, finish_if_suspended: bool = False) -> T:
        """Runs a real coroutine on the event loop. Tripping the stop cancels it."""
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
                await self.until(future)
            except BaseException:  # such as Ctrl-C
                future.cancel()
                raise
        if future.cancelled():
            self.stop.trip()  # also when a closing loop cancelled it
            raise Stopped
        return future.result()


# Closing an inherited loop would unregister the parent's descriptors from the shared epoll.
_loops = PerProcess[dict[int, "asyncio.AbstractEventLoop"]](dict)
_loops_lock = PerProcess(threading.Lock)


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
            stop.waits_for_tools = True
            stop.reason, stop.kind = "The turn was interrupted.", "cancelled"
        # Wakers take locks that the interrupted code may hold.
        _thread.start_new_thread(stop.trip, ())
        if self._presses > 1 or self._runtime.prompting:
            raise KeyboardInterrupt


def run_sync(work: Work[T]) -> T:
    runtime = Runtime()
    with _GentleInterrupt(runtime):
        return finish(work(runtime))


async def run_async(work: Work[T], listener: Callable[[Any], object] | None = None) -> T:
    import asyncio

    runtime = Runtime(asyncio.get_running_loop(), listener)
    running = start_in_turn(work(runtime), nesting.get())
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


async def stream_async(work: Work[object]) -> AsyncGenerator[Any, None]:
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


def stream_sync(work: Work[object]) -> Generator[Any, None, None]:
    runtime = _StreamRuntime()
    turn = _Job(partial(finish, work(runtime)))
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
