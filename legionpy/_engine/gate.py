"""The one gate that every call passes, from a snippet or as JSON. A rule is a stage of it."""

import json
from collections.abc import Callable
from functools import cached_property
from typing import Any

from legionpy._base.errors import ConfigError, NotFoundError
from legionpy._base.runtime import run_context
from legionpy._engine import events, unstored
from legionpy._engine.approvals import decide
from legionpy._engine.depots import ArgumentFiles
from legionpy._engine.endings import failure_of, unknown_outcome
from legionpy._engine.hooks import run_hooks
from legionpy._engine.perform import HELD, Admitted, Held, Settled
from legionpy._engine.questions import answering
from legionpy._engine.repeats import Protected, Repeats
from legionpy._engine.state import Paused, RunningTurn
from legionpy._journal.entries import CallFinished, CallHeld, CallMade, CallReleased, Hold
from legionpy._journal.records import CallRecord, StepRecord, hold_id
from legionpy._journal.values import canonical
from legionpy._journal.views import ToolCall, call_of
from legionpy._prompts import notice
from legionpy._tools import Exchange, Imprint, Operation
from legionpy_sandbox import wire
from legionpy_sandbox.wire.protocol import QUESTIONS, Call
from legionpy_sandbox.wire.special import CALLING

NAME_CHARS = 300
_MOST_FREE_CALLS = 1_000
Ruling = Admitted | Settled | Held


class Refusal(Exception):
    def __init__(self, kind: str, message: str) -> None:
        self.failure = failure_of(kind, message)


class Gate:
    """For the calls of one step."""

    def __init__(self, turn: RunningTurn, step: StepRecord, protected: Protected) -> None:
        self.turn = turn
        self.step = step
        self.settings = turn.conversation.settings
        self._protected = protected

    @cached_property
    def repeats(self) -> Repeats:
        return Repeats(self.turn, self.step, self._protected)

    def admit(self, index: int, call: Call) -> Ruling:
        record = self.step.calls.get(index)
        if record is not None:
            if record.finished:
                return Settled(record.finished)
            if record.started and (known := unstored.recover(self.turn.journal, record)):
                return Settled(known)
            if record.holds and not self.is_decided(record) and self.turn.approver is None:
                return HELD
        self.turn.runtime.stop.check()
        entrant = Entrant(self, index, call, record)
        try:
            with entrant.files:
                for stage in _QUESTION_STAGES if entrant.is_question else _STAGES:
                    if outcome := stage(self, entrant):
                        return outcome
        except Refusal as refusal:
            if record and record.started:
                return self.settle(entrant.made, unknown_outcome(entrant.made))
            return self.settle(entrant.made, CallFinished(index, "refused", b"", refusal.failure))
        return Admitted(
            self.turn,
            self.step.calls[index],
            entrant.operation,
            entrant.arguments,
            entrant.exchange,
        )

    def pass_through(self, index: int, call: Call) -> Settled | Held:
        """Admits a call and, if it is let in, makes it on this thread."""
        outcome = self.admit(index, call)
        return outcome.perform() if isinstance(outcome, Admitted) else outcome

    def carry_out(self, waiting: list[CallRecord]) -> None:
        """A decision is about a recorded call, so it holds even if the snippet can't go on.

        Raises `Paused` while any of them is still undecided.
        """
        recorded = (call.made for call in waiting)
        if HELD in [self.pass_through(made.index, Call(made.name, made.raw)) for made in recorded]:
            raise Paused

    def free_calls(self) -> int:
        """A snippet's questions about the tools don't count against its limit, up to a point."""
        asked = sum(each.made.name in QUESTIONS for each in list(self.step.calls.values()))
        return min(asked, _MOST_FREE_CALLS)

    def is_decided(self, record: CallRecord) -> bool:
        return any(hold.id in self.turn.journal.turn.decisions for hold in record.holds)

    def settle(self, made: CallMade, finished: CallFinished) -> Settled:
        """Records an outcome for which no tool ran now."""
        turn = self.turn
        if made.index in self.step.calls:
            turn.journal.stage(finished)
        else:
            turn.journal.stage(made, finished)  # as one: another thread may store between two
        if turn.tracing.is_on and made.name not in QUESTIONS:
            turn.tracing.emit(events.CallFinished, call_of(self.step.calls[made.index]))
        return Settled(finished)


class Entrant:
    """A call on its way through the stages, each of which adds what it has found."""

    operation: Operation
    arguments: dict[str, Any]
    warning = ""  # why a person has to be asked, whatever the tool's rules

    def __init__(self, gate: Gate, index: int, call: Call, record: CallRecord | None) -> None:
        self.record = record  # if it has been here before: it was held, or its process died
        self.name, self.data = call.name[:NAME_CHARS], call.arguments
        self.made = record.made if record else CallMade(index, self.name, self.data)
        self.is_question = self.name in QUESTIONS and gate.step.snippet is not None
        self.exchange = Exchange(
            gate.turn.conversation.crossing, gate.turn.offering, gate.turn.context
        )
        self.files = ArgumentFiles(gate.turn, gate.step, self.made, record is None)


# A stage gives an outcome or raises `Refusal` to stop a call, and gives None to pass it on.


def _within_step_limit(gate: Gate, call: Entrant) -> None:
    made, most = call.made, gate.settings.limits.tool_calls
    if made.index >= most and made.index >= most + gate.free_calls():
        earlier = (each.made for each in gate.step.calls.values())
        is_looping = sum((each.name, each.raw) == (made.name, made.raw) for each in earlier) > 1
        advice = notice("same_call", name=made.name) if is_looping else notice("call_less")
        raise Refusal("RuntimeError", notice("too_many_calls", most=f"{most:,}", advice=advice))


def _tools_are_open(gate: Gate, call: Entrant) -> None:
    if gate.turn.journal.turn.last_request:
        raise Refusal("PermissionError", notice("gate_closed"))


def _offered_and_valid(gate: Gate, call: Entrant) -> None:
    offering = gate.turn.offering
    try:
        if gate.step.snippet is None:
            call.operation = offering.json_operation(call.name)
            call.arguments = call.operation.validate_named(_json_arguments(call.data))
            if call.record is None:
                call.made.name = call.operation.name  # not the spelling that a provider required
            return
        args, kwargs = call.exchange.decode(call.data, call.name)
        if type(args) not in (list, tuple) or type(kwargs) is not dict:
            raise TypeError("The arguments of the call are malformed.")
        if call.is_question:
            call.operation = answering(call.name)
        else:
            is_call = kwargs.pop(CALLING, False) is True
            call.operation = offering.operation(call.name, args, is_call=is_call)
        call.exchange.positional = len(args)
        call.arguments = call.operation.validate(args, kwargs)
    except Exception as error:
        raise _refusal_for(call.files.explained(error)) from None


def _context_is_there(gate: Gate, call: Entrant) -> None:
    try:
        if call.operation.callee.bound:
            call.operation.require_context(gate.turn.context)
    except ConfigError as error:
        raise Refusal("RuntimeError", str(error)) from None


def _not_in_flight(gate: Gate, call: Entrant) -> Settled | None:
    """One that had started may start again only if that was safe then, and still is."""
    if call.record is None or not call.record.started:
        return None
    is_safe = call.operation.idempotent and (call.made.read_only or call.made.idempotent)
    return None if is_safe else gate.settle(call.made, unknown_outcome(call.made))


def _past_hooks(gate: Gate, call: Entrant) -> None:
    if not gate.settings.hooks:
        return
    seen, before = ToolCall(call.operation.name, call.arguments), Imprint(call.arguments)
    if reason := run_hooks(gate.settings.hooks, "before_call", seen, gate.turn.runtime):
        call.made.arguments = call.made.arguments or _encode(gate.turn, call.arguments)
        raise Refusal("PermissionError", f"{call.operation.name} was denied. {reason}")
    try:
        if changed := before.changed(seen.arguments):
            call.exchange.withheld = frozenset(changed)
            call.arguments = call.operation.validate_named(seen.arguments, again=True)
    except Exception as error:
        raise _refusal_for(error) from None


def _as_recorded(gate: Gate, call: Entrant) -> None:
    """An approval or an idempotency key covers the recorded arguments and no others."""
    made, operation = call.made, call.operation
    if call.record is None:
        made.arguments = _encode(gate.turn, call.arguments)
        made.read_only, made.idempotent = operation.read_only, operation.idempotent
        return

    def is_the_same() -> bool:
        now = wire.decode(_encode(gate.turn, call.arguments))
        return bool(canonical(now) == canonical(wire.decode(made.arguments)))

    if is_the_same():
        return
    if not call.exchange.holds_originals():  # on a copy, the call would miss its object
        try:
            stored = call.exchange.decode(made.arguments, made.name, trusted=True)
            call.arguments = operation.validate_named(stored, again=True)
        except Exception as error:
            raise _refusal_for(error) from None
    if not is_the_same():
        raise Refusal("PermissionError", notice("call_changed", name=made.name))


def _no_stray_path(gate: Gate, call: Entrant) -> None:
    call.files.note_paths_in_text(call.operation, call.arguments)
    if fault := call.files.fault():
        raise Refusal("TypeError", f"{call.operation.name} was not run. {fault}")


def _no_repeat(gate: Gate, call: Entrant) -> Settled | None:
    if call.record or not (repeat := gate.repeats.judge(call.operation, call.made)):
        return None
    call.made.key, call.warning = repeat.key, repeat.warning
    if (was := repeat.outcome) is None:
        return None
    reused = CallFinished(call.made.index, "reused", was.value, was.failure, changes=was.changes)
    reused.files = was.files
    return gate.settle(call.made, reused)


def _approved(gate: Gate, call: Entrant) -> Held | None:
    turn, made, record = gate.turn, call.made, call.record
    if record and record.started:
        return None
    # A call that was held stays held, even if the rule has since been dropped.
    if not (record or call.warning or _needs_approval(turn, call)):
        return None
    if not (record and gate.is_decided(record)) and not turn.account.has_tool_call():
        raise Refusal("RuntimeError", notice("no_calls_left"))  # so that nobody is asked in vain
    hold = Hold(
        id=hold_id(gate.step.id, made.index, made.name, made.arguments),
        kind="approval",
        name=made.name,
        arguments=made.arguments,
        question=record.holds[0].question if record and record.holds else call.warning,
        conversation_id=turn.conversation.stored.id,
    )
    decision = decide(turn, hold)
    if decision is None:
        if record is None:
            turn.journal.stage(made, CallHeld(made.index, (hold,)))
            turn.journal.flush()
        return HELD
    if not decision.approved:
        parts = (f"{made.name} needs approval and was denied.", hold.question, decision.text)
        raise Refusal("PermissionError", " ".join(filter(None, parts)))
    turn.runtime.stop.check()  # the person may have taken a while
    return None


def _needs_approval(turn: RunningTurn, call: Entrant) -> bool:
    token = run_context.set(turn.context)
    try:
        return call.operation.needs_approval(call.arguments)
    finally:
        run_context.reset(token)


def _within_budget_and_stored(gate: Gate, call: Entrant) -> None:
    """The intent is stored before the tool runs."""
    if call.record and call.record.started:
        return
    if not gate.turn.account.take_tool_call():
        raise Refusal("RuntimeError", notice("no_calls_left"))
    if call.record is None:
        call.made.started = True
    gate.turn.journal.append(CallReleased(call.made.index) if call.record else call.made)


def _noted(gate: Gate, call: Entrant) -> None:
    if call.record is None:
        call.made.read_only = True
        gate.turn.journal.stage(call.made)


_Stage = Callable[[Gate, Entrant], Settled | Held | None]
_STAGES: tuple[_Stage, ...] = (
    _within_step_limit,
    _tools_are_open,
    _offered_and_valid,
    _context_is_there,
    _not_in_flight,
    _past_hooks,
    _as_recorded,
    _no_stray_path,
    _no_repeat,
    _approved,
    _within_budget_and_stored,
)
# Asking about the tools has no effect and no cost, so no limit, hook or person has a say in it.
_QUESTION_STAGES: tuple[_Stage, ...] = (_offered_and_valid, _noted)


def _json_arguments(data: bytes) -> dict[str, Any]:
    try:
        arguments = json.loads(str(wire.decode(data)).strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise ValueError(f"The arguments are not valid JSON: {error}.") from None
    if not isinstance(arguments, dict):
        raise TypeError("The arguments must be a JSON object of names and values.")
    return arguments


def _encode(turn: RunningTurn, arguments: dict[str, Any]) -> bytes:
    crossing = turn.conversation.crossing
    try:
        return crossing.encode(arguments, turn.offering)
    except (TypeError, ValueError):  # validation can build objects that don't cross
        crossable = {name: _crossable(turn, value) for name, value in arguments.items()}
        return crossing.encode(crossable, turn.offering)


def _crossable(turn: RunningTurn, value: object) -> object:
    from pydantic_core import to_jsonable_python

    try:
        turn.conversation.crossing.encode(value, turn.offering)
    except (TypeError, ValueError):
        try:
            return to_jsonable_python(value, fallback=str)
        except ValueError:
            return str(value)
    return value


def _refusal_for(error: Exception) -> Refusal:
    if isinstance(error, NotFoundError):
        return Refusal("NameError", str(error))
    known = (TypeError, LookupError, ValueError, AttributeError)
    kinds = (kind for kind in known if isinstance(error, kind))
    if kind := next(kinds, None):
        return Refusal(kind.__name__, str(error))
    # A validator of the user's failed, and its message wasn't written for the model.
    return Refusal("TypeError", f"The arguments could not be checked ({type(error).__name__}).")
