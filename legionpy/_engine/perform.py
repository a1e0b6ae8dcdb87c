"""Runs a call whose intent is stored, and stores its outcome."""

import inspect
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any, Literal

from legionpy._base.attempts import Attempt
from legionpy._base.driver import start_beside
from legionpy._base.limits import MEGABYTE
from legionpy._base.runtime import nesting, run_context
from legionpy._base.stop import Stopped
from legionpy._base.text import storable
from legionpy._base.timers import Timer
from legionpy._engine import events, unstored
from legionpy._engine.current import checking, running_call
from legionpy._engine.depots import ResultFiles
from legionpy._engine.endings import failure_of
from legionpy._engine.hooks import run_hooks
from legionpy._engine.state import RunningCall, RunningTurn, Waiting
from legionpy._engine.tracing import logger
from legionpy._journal.entries import CallFinished, CallHeld, Spent
from legionpy._journal.records import CallRecord
from legionpy._journal.views import ToolCall, call_of, decisions_of
from legionpy._prompts import notice
from legionpy._tools import SELF, Exchange, Invocation, NotCarriedBack, Operation
from legionpy_sandbox.wire.protocol import QUESTIONS, Failure
from legionpy_sandbox.wire.special import ENTERS

_DATA = frozenset({type(None), bool, int, float, str, list, dict})  # quick to tell from awaitables
_GRACE_SECONDS = 1.5  # for a running tool to finish and be recorded, once its turn is stopped


class Settled:
    """The call has an outcome."""

    __slots__ = ("finished",)

    def __init__(self, finished: CallFinished) -> None:
        self.finished = finished


class Held:
    """The call waits for a person."""


HELD = Held()


class _TimedOut(BaseException):
    """The call was given up on, and its turn goes on."""


class Admitted:
    """The call may run."""

    __slots__ = ("_arguments", "_exchange", "_record", "_turn", "operation")

    def __init__(
        self,
        turn: RunningTurn,
        record: CallRecord,
        operation: Operation,
        arguments: dict[str, Any],
        exchange: Exchange,
    ) -> None:
        self._turn = turn
        self._record = record
        self._arguments = arguments
        self._exchange = exchange
        self.operation = operation

    async def perform_alone(self) -> Settled | Held:
        """On the turn's thread, unless the turn has to be able to go on without it."""
        operation = self.operation
        if operation.tool.timeout is None or not operation.pooled or operation.is_async:
            return await self.perform(on_pool=False)
        running = start_beside(self.perform(on_pool=True))
        await self._turn.runtime.until(running)
        return running.result()

    async def perform(self, *, on_pool: bool) -> Settled | Held:
        tracing = self._turn.tracing
        if not tracing.is_on or self.operation.name in QUESTIONS:
            return await self._perform(on_pool)
        name, record = self.operation.name, self._record
        attributes = {"tool.name": name, "tool.type": "function", "tool.call.id": record.key}
        with tracing.span("execute_tool", name, attributes) as span:
            tracing.emit(events.CallStarted, call_of(record))
            if isinstance(outcome := await self._perform(on_pool), Settled):
                call = call_of(record)
                tracing.record_call(span, call)
                tracing.emit(events.CallFinished, call)
            return outcome

    async def _perform(self, on_pool: bool) -> Settled | Held:
        turn = self._turn
        current = RunningCall(turn, self._record)
        finished = CallFinished(self._record.made.index, "returned")
        # The result travels in this list alone, so that the exchange can tell who else holds it.
        result: list[Any] = []
        is_withheld = is_stores_fault = has_timed_out = False
        started = perf_counter()
        # Not undone by tokens, which fail once a turn has moved on from a hung tool's thread.
        outer_call, level, outer_context = running_call.get(), nesting.get(), run_context.get()
        running_call.set(current)
        nesting.set(level + 1)
        run_context.set(turn.context)
        try:
            if (seconds := self.operation.tool.timeout) is None:
                error = await self._invoke(current, on_pool, result)
            else:
                error = await self._invoke_within(seconds, current, on_pool, result)
            if has_timed_out := type(error) is _TimedOut:
                result = []  # the tool may yet add to the other
                finished.how, finished.failure = self._timed_out()
            elif isinstance(error, Exception):
                is_stores_fault = error is turn.journal.failure
                failure = self._exchange.failure(self.operation, error)
                failure.message = storable(failure.message)
                finished.how, finished.failure = "raised", failure
                if turn.conversation.crossing.contexts.open:
                    turn.conversation.crossing.contexts.last_error = error
            elif error is not None:
                raise error
            del error  # its frames refer to the arguments
            finished.seconds = perf_counter() - started
            if turn.conversation.settings.hooks and self.operation.name not in QUESTIONS:
                is_withheld = not self._after_hooks(finished, result)
        except Waiting as waiting:
            if self._record.finished is None:
                turn.journal.append(CallHeld(finished.index, waiting.holds, current.spent))
            return HELD
        except BaseException:
            if (spent := _spent_so_far(current)) and self._record.finished is None:
                turn.journal.stage(CallHeld(finished.index, (), spent))
            raise
        finally:
            run_context.set(outer_context)
            nesting.set(level)
            running_call.set(outer_call)
        if is_withheld:
            self._exchange.withhold()
        elif has_timed_out and not result:
            pass  # it may still be changing its arguments, so they aren't read
        elif on_pool or self.operation.is_async or not turn.runtime.hands_over:
            self._send(finished, result, current)
        else:  # reading a result may run a query, on a connection that is tied to that thread
            turn.runtime.on_caller(partial(self._send, finished, result, current))
        finished.spent = _spent_so_far(current)
        if not (on_pool or self.operation.is_async or turn.runtime.keeps_thread):
            is_tied = not self.operation.pooled and self.operation.name not in QUESTIONS
            turn.runtime.keeps_thread = is_tied or turn.conversation.crossing.holds_live_objects
        # After a second Ctrl-C its step was closed without it, and the journal has moved on.
        if self._record.finished is not None:
            return Settled(finished)
        if is_stores_fault or current.questions or current.delegations:
            # It may have failed only because the store did, which is no outcome to keep.
            turn.journal.append(finished)
        else:
            unstored.store(turn.journal, self._record, finished)
        return Settled(finished)

    async def _invoke(
        self,
        current: RunningCall,
        on_pool: bool,
        result: list[Any],
        on_start: Callable[[], object] | None = None,
    ) -> BaseException | None:
        """Gives what the tool raised."""
        runtime, operation = current.turn.runtime, self.operation
        positional, contexts = self._exchange.positional, self._turn.conversation.crossing.contexts
        # A hook that sees results has to see all of one.
        in_batches = positional is not None and not self._turn.conversation.settings.sees_results
        how = Invocation(self._turn.context, -1 if positional is None else positional, in_batches)

        def invoke() -> None:
            if on_start:
                on_start()
            self._arguments = self._exchange.begin(operation, self._arguments)
            result.append(operation.invoke(self._arguments, how))

        async def finish() -> None:
            result.append(await result.pop())

        hands_over = runtime.hands_over and not (on_pool or operation.is_async)
        patience = partial(self._patience, current)
        attempt = Attempt(invoke, runtime.stop, patience, runtime.on_caller if hands_over else None)
        try:
            if (error := await attempt) is not None:
                return error
            if type(result[0]) not in _DATA and inspect.isawaitable(result[0]):
                await runtime.result_of(finish(), finish_if_suspended=True)
        except Stopped as stopped:
            if attempt.returned:
                self._leave_behind(attempt.returned, on_pool)
            return stopped
        except Exception as error:
            return error
        if operation.member in ENTERS:
            loop = runtime.loop if operation.member == "__aenter__" else None
            contexts.enter(self._arguments[SELF], loop)
        return None

    async def _invoke_within(
        self, seconds: float, current: RunningCall, on_pool: bool, result: list[Any]
    ) -> BaseException | None:
        """The call gets a stop of its own, which also ends its requests and its sub-agents."""
        outer, runtime = self._turn.runtime.stop, self._turn.runtime.with_own_stop()
        current.turn = replace(self._turn, runtime=runtime)
        timers: list[Timer] = []

        def start_timer() -> None:  # no sooner, since the reader of a stream may be slow to come
            timers.append(Timer(seconds, partial(runtime.stop.trip, "limit", self._overran())))

        try:
            with runtime.stop.following(outer):
                error = await self._invoke(current, on_pool, result, start_timer)
        finally:
            for timer in timers:
                timer.cancel()
        if isinstance(error, Stopped) and runtime.stop.kind == "limit" and not outer.kind:
            return _TimedOut()
        if isinstance(error, Stopped):
            outer.trip(runtime.stop.kind or "cancelled", runtime.stop.reason)
        return error

    def _patience(self, current: RunningCall) -> float:
        """A sub-agent has to give up on its own tools first, and a request to record its cost."""
        if current.delegations or current.replies is not None:
            return _GRACE_SECONDS * (1 + 1 / len(self._turn.account.chain))  # the deeper, the less
        return _GRACE_SECONDS if self._turn.runtime.stop.kind else 0  # a timeout was its grace

    def _leave_behind(self, returned: Future[None], on_pool: bool) -> None:
        """The tool is still running, on a thread that the turn no longer has."""
        stop = self._turn.runtime.stop
        logger.warning("%a was given up on, and is still running.", self.operation.name)
        if not on_pool:
            stop.trip("limit", f"{self._overran()} It has the thread that its tool is tied to.")
        if stop.kind:  # a rollback would wait for the call, or pull its connection from under it
            blocks = self._turn.conversation.crossing.contexts.detach()
            returned.add_done_callback(lambda _: blocks.abort("The step was stopped."))

    def _overran(self) -> str:
        seconds = self.operation.tool.timeout or 0
        return f"{self.operation.name} did not return within its timeout of {seconds:g} s."

    def _timed_out(self) -> tuple[Literal["raised", "unknown"], Failure]:
        if self.operation.read_only:
            return "raised", failure_of("TimeoutError", self._overran())
        message = f"{self._overran()} {notice('may_still_happen')}"
        return "unknown", failure_of("TimeoutError", message)

    def _after_hooks(self, finished: CallFinished, result: list[Any]) -> bool:
        """False if they withhold the outcome."""
        name, failure = self.operation.name, finished.failure
        error = f"{failure.name}: {failure.message}" if failure else None
        value = result.pop() if result else None
        call = ToolCall(name, self._arguments, value, error, finished.seconds, finished.how)
        call.decisions = decisions_of(self._record)
        try:
            with checking(self._turn, self._record):
                reason = run_hooks(
                    self._turn.conversation.settings.hooks, "after_call", call, self._turn.runtime
                )
        except Stopped:
            reason = "The turn was stopped."  # the tool did run, and that must be recorded
        if reason is not None:
            message = f"{name} ran, but its result is withheld. {reason}"
            finished.failure = failure_of("PermissionError", message)
        elif call.error is None:
            finished.failure = None
            result.append(call.result)
        elif call.error != error:
            finished.failure = failure_of("RuntimeError", str(call.error))
        return reason is None

    def _send(self, finished: CallFinished, result: list[Any], current: RunningCall) -> None:
        with ResultFiles(self._turn, self._record) as files:
            self._encode(finished, result)
        files.record(finished, current.files)

    def _encode(self, finished: CallFinished, result: list[Any]) -> None:
        name, most = self.operation.name, self._turn.conversation.settings.limits.message_mb
        self._arguments = {}
        try:
            value, changes, origins = self._exchange.end(self.operation, result)
        except NotCarriedBack as error:
            finished.failure = finished.failure or failure_of(
                "RuntimeError", f"{name} ran, but {error}"
            )
            return
        except Exception as error:
            reason = self.operation.failure(error, self._turn.context).message
            message = f"{name} ran, but its result can't be used. {reason}"
            finished.failure = finished.failure or failure_of("TypeError", message)
            return
        if (size := (len(value) + len(changes)) / MEGABYTE) <= most:
            finished.value, finished.changes, finished.origins = value, changes, origins
            return
        finished.failure = finished.failure or failure_of(
            "ValueError",
            f"{name} ran, but its result of {size:,.1f} MB is over the limit of {most} MB. "
            "Ask for less at a time.",
        )


def _spent_so_far(current: RunningCall) -> Spent | None:
    """With that of sub-agents which haven't come back, or their effects might be repeated."""
    for tally in current.tallies:
        tally()
    return current.spent
