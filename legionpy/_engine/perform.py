"""Runs a call whose intent is stored, and stores its outcome."""

import inspect
from functools import partial
from time import perf_counter
from typing import Any

from legionpy._base.limits import MEGABYTE
from legionpy._base.runtime import Stopped, nesting, run_context
from legionpy._base.text import storable
from legionpy._engine import events, unstored
from legionpy._engine.current import checking, running_call
from legionpy._engine.depots import ResultFiles
from legionpy._engine.endings import failure_of
from legionpy._engine.hooks import run_hooks
from legionpy._engine.state import RunningCall, RunningTurn, Waiting
from legionpy._journal.entries import CallFinished, CallHeld
from legionpy._journal.records import CallRecord
from legionpy._journal.views import ToolCall, call_of, decisions_of
from legionpy._tools import SELF, Exchange, Invocation, NotCarriedBack, Operation
from legionpy_sandbox.wire.protocol import QUESTIONS
from legionpy_sandbox.wire.special import ENTERS

_DATA = frozenset({type(None), bool, int, float, str, list, dict})  # quick to tell from awaitables


class Settled:
    """The call has an outcome."""

    __slots__ = ("finished",)

    def __init__(self, finished: CallFinished) -> None:
        self.finished = finished


class Held:
    """The call waits for a person."""


HELD = Held()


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

    def perform(self, on_pool: bool = False) -> Settled | Held:
        tracing = self._turn.tracing
        if not tracing.is_on or self.operation.name in QUESTIONS:
            return self._perform(on_pool)
        name, record = self.operation.name, self._record
        attributes = {"tool.name": name, "tool.type": "function", "tool.call.id": record.key}
        with tracing.span("execute_tool", name, attributes) as span:
            tracing.emit(events.CallStarted, call_of(record))
            if isinstance(outcome := self._perform(on_pool), Settled):
                call = call_of(record)
                tracing.record_call(span, call)
                tracing.emit(events.CallFinished, call)
            return outcome

    def _perform(self, on_pool: bool) -> Settled | Held:
        turn = self._turn
        current = RunningCall(turn, self._record)
        finished = CallFinished(self._record.made.index, "returned")
        # The result travels in this list alone, so that the exchange can tell who else holds it.
        result: list[Any] = []
        is_withheld = is_stores_fault = False
        started = perf_counter()
        call_token, nesting_token = running_call.set(current), nesting.set(nesting.get() + 1)
        context_token = run_context.set(turn.context)
        try:
            try:
                self._invoke(on_pool, result)
            except Exception as error:
                is_stores_fault = error is turn.journal.failure
                finished.how, finished.failure = (
                    "raised",
                    self._exchange.failure(self.operation, error),
                )
                finished.failure.message = storable(finished.failure.message)
                if self._turn.conversation.crossing.contexts.open:
                    self._turn.conversation.crossing.contexts.last_error = error
            finished.seconds = perf_counter() - started
            if turn.conversation.settings.hooks and self.operation.name not in QUESTIONS:
                is_withheld = not self._after_hooks(finished, result)
        except Waiting as waiting:
            if self._record.finished is None:
                turn.journal.append(CallHeld(finished.index, waiting.holds, current.spent))
            return HELD
        finally:
            run_context.reset(context_token)
            nesting.reset(nesting_token)
            running_call.reset(call_token)
        if is_withheld:
            self._exchange.withhold()
        elif on_pool or self.operation.is_async or not turn.runtime.hands_over:
            self._send(finished, result, current)
        else:  # reading a result may run a query, on a connection that is tied to that thread
            turn.runtime.on_caller(partial(self._send, finished, result, current))
        finished.spent = current.spent
        # After a second Ctrl-C its step was closed without it, and the journal has moved on.
        if self._record.finished is not None:
            return Settled(finished)
        if is_stores_fault or current.questions or current.delegations:
            # It may have failed only because the store did, which is no outcome to keep.
            turn.journal.append(finished)
        else:
            unstored.store(turn.journal, self._record, finished)
        return Settled(finished)

    def _invoke(self, on_pool: bool, result: list[Any]) -> None:
        runtime, operation = self._turn.runtime, self.operation
        positional = self._exchange.positional
        # A hook that sees results has to see all of one.
        in_batches = positional is not None and not self._turn.conversation.settings.sees_results
        how = Invocation(self._turn.context, -1 if positional is None else positional, in_batches)

        def invoke() -> None:
            self._arguments = self._exchange.begin(operation, self._arguments)
            result.append(operation.invoke(self._arguments, how))

        async def finish() -> None:
            result.append(await result.pop())

        if on_pool or operation.is_async or not runtime.hands_over:
            invoke()
        else:
            runtime.on_caller(invoke)
        if type(result[0]) not in _DATA and inspect.isawaitable(result[0]):
            runtime.wait(finish(), finish_if_suspended=True)
        if operation.member in ENTERS:
            loop = runtime.loop if operation.member == "__aenter__" else None
            self._turn.conversation.crossing.contexts.enter(self._arguments[SELF], loop)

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
