"""Runs a call whose intent is stored, and stores its outcome."""

import inspect
from time import perf_counter
from typing import Any

from legionpy import events
from legionpy._base.limits import MEGABYTE
from legionpy._base.runtime import Stopped, nesting
from legionpy._base.text import clip, storable
from legionpy._engine.current import CurrentCall, running_call
from legionpy._engine.hooks import run_hooks
from legionpy._engine.results import ToolCall, call_of
from legionpy._engine.state import Scope, Waiting
from legionpy._journal.entries import CallFinished, CallHeld
from legionpy._journal.records import CallRecord
from legionpy._tools import Exchange, Operation
from legionpy._tools.call.exchange import NotCarriedBack
from legionpy._tools.call.operation import SELF
from legionpy_sandbox.wire.protocol import Failure

_DATA = frozenset({type(None), bool, int, float, str, list, dict})  # quick to tell from awaitables


class Admitted:
    __slots__ = ("_arguments", "_exchange", "_record", "_scope", "operation")

    def __init__(
        self,
        scope: Scope,
        record: CallRecord,
        operation: Operation,
        arguments: dict[str, Any],
        exchange: Exchange,
    ) -> None:
        self._scope = scope
        self._record = record
        self._arguments = arguments
        self._exchange = exchange
        self.operation = operation

    def perform(self, on_pool: bool = False) -> CallFinished | None:
        """None if the tool waits for a person."""
        tracing = self._scope.tracing
        if not tracing.is_on:
            return self._perform(on_pool)
        name, record = self.operation.name, self._record
        attributes = {"tool.name": name, "tool.type": "function", "tool.call.id": record.key}
        with tracing.span("execute_tool", name, attributes) as span:
            tracing.emit(events.CallStarted, call_of(record))
            if finished := self._perform(on_pool):
                call = call_of(record)
                tracing.record_call(span, call)
                tracing.emit(events.CallFinished, call)
            return finished

    def _perform(self, on_pool: bool) -> CallFinished | None:
        scope = self._scope
        current = CurrentCall(scope, self._record)
        finished = CallFinished(self._record.made.index, "returned")
        # The result travels in this list alone, so that the exchange can tell who else holds it.
        result: list[Any] = []
        is_withheld = False
        started = perf_counter()
        call_token, nesting_token = running_call.set(current), nesting.set(nesting.get() + 1)
        try:
            try:
                self._invoke(on_pool, result)
            except Exception as error:
                finished.how, finished.failure = "raised", self.operation.failure(error)
                finished.failure.message = storable(finished.failure.message)
                if scope.crossing.contexts.open:
                    scope.crossing.contexts.last_error = error
            finished.seconds = perf_counter() - started
            is_withheld = bool(scope.hooks) and not self._after_hooks(finished, result)
        except Waiting as waiting:
            if self._record.finished is None:
                scope.journal.append(CallHeld(finished.index, waiting.holds, current._spent))
            return None
        finally:
            nesting.reset(nesting_token)
            running_call.reset(call_token)
        if not is_withheld:
            self._encode(finished, result)
        finished.spent = current._spent
        # After a second Ctrl-C its step was closed without it, and the journal has moved on.
        if self._record.finished is None:
            scope.journal.append(finished)
        return finished

    def _invoke(self, on_pool: bool, result: list[Any]) -> None:
        runtime, operation = self._scope.runtime, self.operation

        def invoke() -> None:
            self._arguments = self._exchange.begin(operation, self._arguments)
            result.append(operation.invoke(self._arguments))

        async def finish() -> None:
            result.append(await result.pop())

        if on_pool or operation.is_async or not runtime.hands_over:
            invoke()
        else:
            runtime.on_caller(invoke)
        if type(result[0]) not in _DATA and inspect.isawaitable(result[0]):
            runtime.wait(finish(), finish_if_suspended=True)
        if operation.entry.name == "__enter__":
            self._scope.crossing.contexts.enter(self._arguments[SELF])

    def _after_hooks(self, finished: CallFinished, result: list[Any]) -> bool:
        """False if they withhold the outcome."""
        name, failure = self.operation.name, finished.failure
        error = f"{failure.name}: {failure.message}" if failure else None
        value = result.pop() if result else None
        call = ToolCall(name, self._arguments, value, error, finished.seconds, finished.how)
        try:
            reason = run_hooks(self._scope.hooks, "after_call", call, self._scope.runtime)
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

    def _encode(self, finished: CallFinished, result: list[Any]) -> None:
        name, most = self.operation.name, self._scope.limits.message_mb
        self._arguments = {}
        try:
            value, changes, origins = self._exchange.end(self.operation, result)
        except NotCarriedBack as error:
            finished.failure = finished.failure or failure_of(
                "RuntimeError", f"{name} ran, but {error}"
            )
            return
        except Exception as error:
            reason = self.operation.failure(error).message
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


def failure_of(kind: str, message: str) -> Failure:
    return Failure(kind, storable(clip(message, 4000)), (kind,))
