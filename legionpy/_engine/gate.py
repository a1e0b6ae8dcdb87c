"""Admits or refuses a call: offered, valid, past the hooks, no double, approved, within budget."""

import json
from typing import Any

from legionpy import events
from legionpy._base.errors import NotFoundError
from legionpy._engine.approvals import decide, hold_id
from legionpy._engine.hooks import run_hooks
from legionpy._engine.perform import Admitted, failure_of
from legionpy._engine.repeats import Retries
from legionpy._engine.results import ToolCall, call_of
from legionpy._engine.state import Scope
from legionpy._journal.entries import CallFinished, CallHeld, CallMade, CallReleased, Hold
from legionpy._journal.log import Journal
from legionpy._journal.records import CallRecord, StepRecord
from legionpy._journal.values import canonical
from legionpy._tools import Exchange, Operation
from legionpy_sandbox import wire
from legionpy_sandbox.wire.protocol import HELP, Call, Failure
from legionpy_sandbox.wire.snapshot import Snapshot

NAME_CHARS = 300
_NO_CALLS_LEFT = "This run has used all its tool calls. It was not run."


class Refusal(Exception):
    def __init__(self, kind: str, message: str) -> None:
        self.failure = failure_of(kind, message)


def unknown_outcome(made: CallMade) -> CallFinished:
    message = (
        f"The outcome of this call of {made.name} is unknown: it was interrupted, and may or may "
        "not have taken effect. Don't simply repeat it: check with another tool, or tell the user."
    )
    return CallFinished(made.index, "unknown", failure=Failure("OutcomeUnknown", message))


def close_open_calls(journal: Journal, step: StepRecord) -> None:
    """For a step that will not go on."""
    for index, call in list(step.calls.items()):
        if call.finished is None and call.started:
            journal.stage(unknown_outcome(call.made))
        elif call.finished is None:
            failure = failure_of("PermissionError", "It was not run: the step ended first.")
            journal.stage(CallFinished(index, "refused", failure=failure))


class Gate:
    """For the calls of one step."""

    def __init__(self, scope: Scope, step: StepRecord, closed: str = "") -> None:
        self.scope = scope
        self.step = step
        self._closed = closed  # why no call is allowed
        self._retries: Retries | None = None

    def admit(self, index: int, call: Call) -> Admitted | CallFinished | None:
        """Gives the call to perform, or its outcome, or None if it waits for a person."""
        record = self.step.calls.get(index)
        if record is not None:
            if record.finished:
                return record.finished
            decisions = self.scope.journal.turn.decisions
            undecided = record.holds and not any(hold.id in decisions for hold in record.holds)
            if undecided and self.scope.approver is None:
                return None
        self.scope.runtime.stop.check()
        made = record.made if record else CallMade(index, call.name[:NAME_CHARS], call.arguments)
        try:
            return self._check(made, call, record)
        except Refusal as refusal:
            if record and record.started:
                return self._settle(made, unknown_outcome(made))
            return self._settle(made, CallFinished(index, "refused", failure=refusal.failure))

    def _check(
        self, made: CallMade, call: Call, record: CallRecord | None
    ) -> Admitted | CallFinished | None:
        scope = self.scope
        if made.index >= scope.limits.tool_calls and call.name != HELP:
            raise Refusal(
                "RuntimeError",
                f"A step may make at most {scope.limits.tool_calls:,} tool calls, and this one was "
                f"not run. {self._how_to_call_less(made)}",
            )
        if call.name == HELP and self.step.snippet:
            return self._help(made)
        if self._closed:
            raise Refusal("PermissionError", self._closed)
        exchange = Exchange(scope.crossing, scope.offering)
        operation, arguments = self._validate(call, exchange)
        if record is None and self.step.snippet is None:
            made.name = operation.name  # not the spelling that a provider required
        repeatable = operation.read_only or operation.idempotent
        if record and record.started and not (repeatable and (made.read_only or made.idempotent)):
            return self._settle(made, unknown_outcome(made))
        if scope.hooks:
            arguments = self._past_hooks(operation, arguments, made, exchange)
        if record is None:
            made.arguments = self._encode(arguments)
            made.read_only, made.idempotent = operation.read_only, operation.idempotent
        else:
            arguments = self._as_recorded(operation, arguments, made, exchange)
            if record.started:
                return Admitted(scope, record, operation, arguments, exchange)

        warning = record.holds[0].question if record and record.holds else ""
        journal = scope.journal
        protects = journal.salvaged or journal.in_doubt or journal.suspect
        if (protects or (scope.parent and scope.in_doubt())) and not (record or made.read_only):
            self._retries = self._retries or Retries(scope, self.step)
            if repeat := self._retries.judge(operation, made):
                made.key, warning = repeat.key, repeat.warning
                if was := repeat.reuse and repeat.reuse.finished:
                    reused = CallFinished(made.index, "reused", was.value, was.failure)
                    reused.changes = was.changes
                    return self._settle(made, reused)
        # A call that was held stays held, even if the rule has since been dropped.
        needs_person = record or warning or self._needs_approval(operation, arguments)
        is_decided = record and any(hold.id in journal.turn.decisions for hold in record.holds)
        if needs_person and not is_decided and not scope.account.has_tool_call():
            # Before the question, so that nobody is asked in vain.
            raise Refusal("RuntimeError", _NO_CALLS_LEFT)
        if needs_person and not self._approved(made, warning):
            return None

        if not scope.account.take_tool_call():
            raise Refusal("RuntimeError", _NO_CALLS_LEFT)
        if record is None:
            made.started = True
            journal.append(made)
        else:
            journal.append(CallReleased(made.index))
        return Admitted(scope, self.step.calls[made.index], operation, arguments, exchange)

    def _validate(self, call: Call, exchange: Exchange) -> tuple[Operation, dict[str, Any]]:
        scope = self.scope
        try:
            operation = scope.offering.operation(call.name[:NAME_CHARS])
            args, kwargs = exchange.decode(call.arguments)
            if type(args) not in (list, tuple) or type(kwargs) is not dict:
                raise TypeError("The arguments of the call are malformed.")
            exchange.positional = len(args)
            return operation, operation.validate(args, kwargs)
        except Exception as error:
            raise _refusal_for(error) from None

    def _past_hooks(
        self, operation: Operation, arguments: dict[str, Any], made: CallMade, exchange: Exchange
    ) -> dict[str, Any]:
        call, before = ToolCall(operation.name, arguments), Snapshot(arguments)
        reason = run_hooks(self.scope.hooks, "before_call", call, self.scope.runtime)
        if reason is not None:
            made.arguments = made.arguments or self._encode(arguments)
            raise Refusal("PermissionError", f"{operation.name} was denied. {reason}")
        try:
            if before.matches(call.arguments):
                return call.arguments
            exchange.withheld = frozenset(before.changed(call.arguments))
            return operation.validate_named(call.arguments, again=True)
        except Exception as error:
            raise _refusal_for(error) from None

    def _encode(self, arguments: dict[str, Any]) -> bytes:
        scope = self.scope
        try:
            return scope.crossing.encode(arguments, scope.offering)
        except (TypeError, ValueError):
            # Validation can build objects that don't cross, such as a Path or a URL.
            return scope.crossing.encode(
                {name: self._crossable(value) for name, value in arguments.items()}, scope.offering
            )

    def _crossable(self, value: object) -> object:
        from pydantic_core import to_jsonable_python

        try:
            self.scope.crossing.encode(value, self.scope.offering)
        except (TypeError, ValueError):
            try:
                return to_jsonable_python(value, fallback=str)
            except ValueError:
                return str(value)
        return value

    def _as_recorded(
        self, operation: Operation, arguments: dict[str, Any], made: CallMade, exchange: Exchange
    ) -> dict[str, Any]:
        """An approval or an idempotency key covers the recorded arguments and no others."""
        recorded = canonical(wire.decode(made.arguments))
        if canonical(wire.decode(self._encode(arguments))) == recorded:
            return arguments
        changed = f"It was not run: {made.name} or its arguments have changed since it was called."
        if exchange.holds_originals():  # on a copy, the call would miss the object that it is for
            raise Refusal("PermissionError", changed)
        try:
            stored = exchange.decode(made.arguments, trusted=True)
            arguments = operation.validate_named(stored, again=True)
        except Exception as error:
            raise _refusal_for(error) from None
        if canonical(wire.decode(self._encode(arguments))) != recorded:
            raise Refusal("PermissionError", changed)
        return arguments

    def _needs_approval(self, operation: Operation, arguments: dict[str, Any]) -> bool:
        try:
            return operation.needs_approval(arguments)
        except Exception:
            return True  # a rule that can't be evaluated leaves it to a person

    def _approved(self, made: CallMade, warning: str) -> bool:
        """False while it waits; raises if it is denied."""
        scope = self.scope
        hold = Hold(
            hold_id(self.step.id, made.index, made.name, made.arguments),
            "approval",
            made.name,
            made.arguments,
            warning,
            scope.tracing.conversation_id,
        )
        decision = decide(scope, hold)
        if decision is None:
            if made.index not in self.step.calls:
                scope.journal.stage(made, CallHeld(made.index, (hold,)))
                scope.journal.flush()
            return False
        if not decision.approved:
            parts = (f"{made.name} needs approval and was denied.", warning, decision.text)
            raise Refusal("PermissionError", " ".join(filter(None, parts)))
        scope.runtime.stop.check()  # the person may have taken a while
        return True

    def _how_to_call_less(self, made: CallMade) -> str:
        earlier = (each.made for each in self.step.calls.values())
        if sum((each.name, each.raw) == (made.name, made.raw) for each in earlier) > 1:
            return (
                f"{made.name} is called again and again with the same arguments. Change them, "
                "or call it once before the loop and keep its result in a variable."
            )
        return "Fetch more in each call, or continue in the next step."

    def _help(self, made: CallMade) -> CallFinished:
        try:
            args: Any = wire.decode(made.raw)
            topic = str(args[0][0])[:NAME_CHARS] if args[0] else None
        except (ValueError, TypeError, LookupError):
            raise Refusal("TypeError", "help() takes a tool, a function or some words.") from None
        made.read_only = True
        text = wire.encode(self.scope.offering.help(topic))
        return self._settle(made, CallFinished(made.index, "returned", text))

    def _settle(self, made: CallMade, finished: CallFinished) -> CallFinished:
        """Records an outcome for which no tool ran now."""
        journal = self.scope.journal
        if made.index in self.step.calls:
            journal.stage(finished)
        else:
            journal.stage(made, finished)  # as one: another thread may store between two
        if self.scope.tracing.is_on and made.name != HELP:
            self.scope.tracing.emit(events.CallFinished, call_of(self.step.calls[made.index]))
        return finished


class JsonGate(Gate):
    """The same gate, for calls whose arguments are the JSON text that a model wrote."""

    def _validate(self, call: Call, exchange: Exchange) -> tuple[Operation, dict[str, Any]]:
        try:
            operation = self.scope.offering.json_operation(call.name[:NAME_CHARS])
            try:
                arguments = json.loads(str(wire.decode(call.arguments)).strip() or "{}")
            except (ValueError, RecursionError) as error:
                raise ValueError(f"The arguments are not valid JSON: {error}.") from None
            if not isinstance(arguments, dict):
                raise TypeError("The arguments must be a JSON object of names and values.")
            return operation, operation.validate_named(arguments)
        except Exception as error:
            raise _refusal_for(error) from None


def _refusal_for(error: Exception) -> Refusal:
    if isinstance(error, NotFoundError):
        return Refusal("NameError", str(error))
    kinds = (kind for kind in (TypeError, LookupError, ValueError) if isinstance(error, kind))
    if kind := next(kinds, None):
        return Refusal(kind.__name__, str(error))
    # A validator of the user's failed, and its message wasn't written for the model.
    return Refusal("TypeError", f"The arguments could not be checked ({type(error).__name__}).")
