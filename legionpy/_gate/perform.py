"""Runs a call whose intent is stored, and stores its outcome."""

import inspect
from functools import partial
from time import perf_counter
from typing import Any, Literal

from legionpy import events
from legionpy._gate.current import CurrentCall, running_call
from legionpy._gate.hooks import run_hooks
from legionpy._gate.scope import Scope, Waiting
from legionpy._journal.entries import CallFinished, CallHeld
from legionpy._journal.records import CallRecord
from legionpy._limits import MEGABYTE
from legionpy._results import ToolCall, call_of
from legionpy._runtime import Stopped, nesting
from legionpy._text import clip, storable
from legionpy._tools import Operation
from legionpy_sandbox.protocol import Failure

_DATA = frozenset({type(None), bool, int, float, str, list, dict})  # quick to tell from awaitables


class Admitted:
    __slots__ = ("_arguments", "_record", "_scope", "operation")

    def __init__(
        self, scope: Scope, record: CallRecord, operation: Operation, arguments: dict[str, Any]
    ) -> None:
        self._scope = scope
        self._record = record
        self._arguments = arguments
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
        scope, index = self._scope, self._record.made.index
        current = CurrentCall(scope, self._record)
        result, failure, value = None, None, b""
        how: Literal["returned", "raised"] = "returned"
        started = perf_counter()
        call_token, nesting_token = running_call.set(current), nesting.set(nesting.get() + 1)
        try:
            try:
                result = self._invoke(on_pool)
            except Exception as error:
                how, failure = "raised", self.operation.failure(error)
                failure.message = storable(failure.message)
            seconds = perf_counter() - started
            if scope.hooks:
                result, failure = self._after_hooks(how, result, failure, seconds)
        except Waiting as waiting:
            if self._record.finished is None:
                scope.journal.append(CallHeld(index, waiting.holds, current._spent))
            return None
        finally:
            nesting.reset(nesting_token)
            running_call.reset(call_token)
        if failure is None:
            value, failure = self._encode(result)
        finished = CallFinished(index, how, value, failure, seconds, current._spent)
        # After a second Ctrl-C its step was closed without it, and the journal has moved on.
        if self._record.finished is None:
            scope.journal.append(finished)
        return finished

    def _invoke(self, on_pool: bool) -> Any:
        runtime, operation = self._scope.runtime, self.operation
        if on_pool or operation.is_async or not runtime.hands_over:
            result = operation.invoke(self._arguments)
        else:
            result = runtime.on_caller(partial(operation.invoke, self._arguments))
        if type(result) not in _DATA and inspect.isawaitable(result):
            return runtime.wait(result, finish_if_suspended=True)
        return result

    def _after_hooks(
        self, how: Literal["returned", "raised"], result: Any, failure: Failure | None, took: float
    ) -> tuple[Any, Failure | None]:
        error = f"{failure.name}: {failure.message}" if failure else None
        call = ToolCall(self.operation.name, self._arguments, result, error, took, how)
        try:
            reason = run_hooks(self._scope.hooks, "after_call", call, self._scope.runtime)
        except Stopped:
            reason = "The turn was stopped."  # the tool did run, and that must be recorded
        if reason is not None:
            message = f"{self.operation.name} ran, but its result is withheld. {reason}"
            return None, failure_of("PermissionError", message)
        if call.error is None:
            return call.result, None
        return None, failure if call.error == error else failure_of("RuntimeError", str(call.error))

    def _encode(self, result: Any) -> tuple[bytes, Failure | None]:
        scope, name = self._scope, self.operation.name
        try:
            value = scope.crossing.encode(result, scope.offering, self.operation)
        except Exception as error:
            reason = self.operation.failure(error).message
            return b"", failure_of(
                "TypeError", f"{name} ran, but its result can't be used. {reason}"
            )
        if len(value) > scope.limits.message_mb * MEGABYTE:
            return b"", failure_of(
                "ValueError",
                f"{name} ran, but its result of {len(value) / MEGABYTE:,.1f} MB is over the limit "
                f"of {scope.limits.message_mb} MB. Ask for less at a time.",
            )
        return value, None


def failure_of(kind: str, message: str) -> Failure:
    return Failure(kind, storable(clip(message, 4000)), (kind,))
