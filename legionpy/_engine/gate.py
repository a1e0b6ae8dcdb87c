"""The one gate that every call passes, from a snippet or as JSON. A rule is a stage of it."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from legionpy._base.errors import ConfigError, NotFoundError
from legionpy._base.text import storable
from legionpy._engine import approvals, arguments, events, unstored
from legionpy._engine.current import checking
from legionpy._engine.depots import ArgumentFiles
from legionpy._engine.endings import failure_of, unknown_outcome
from legionpy._engine.guard import checks as guard
from legionpy._engine.hooks import run_hooks
from legionpy._engine.perform import HELD, Admitted, Held, Settled
from legionpy._engine.questions import answering
from legionpy._engine.repeats import Protected, Repeats
from legionpy._engine.state import Paused, RunningTurn
from legionpy._engine.tray import entry_of
from legionpy._journal.entries import CallFinished, CallHeld, CallMade, CallReleased, Hold
from legionpy._journal.records import CallRecord, StepRecord, hold_id
from legionpy._journal.views import ToolCall, call_of
from legionpy._prompts import notice
from legionpy._store.decisions import StoredDecision
from legionpy._tools import Exchange, Imprint, Operation
from legionpy._tools.define.callee import Marks
from legionpy_sandbox import wire
from legionpy_sandbox.folder import FILE_KEY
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
        self.marks = guard.marks_on(turn.offering)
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
            if record and entrant.edit:  # the person is to hear of it, and the model is not
                approvals.tray_of(self.turn).refuse(record.holds[0].id, refusal.failure.message)
                return HELD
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

    async def pass_through(self, index: int, call: Call) -> Settled | Held:
        """Admits a call and, if it is let in, makes it."""
        outcome = self.admit(index, call)
        return await outcome.perform_alone() if isinstance(outcome, Admitted) else outcome

    async def carry_out(self, waiting: list[CallRecord]) -> None:
        """A decision is about a recorded call, so it holds even if the snippet can't go on.

        Raises `Paused` while any of them is still undecided.
        """
        calls = [(call.made.index, Call(call.made.name, call.made.raw)) for call in waiting]
        if HELD in [await self.pass_through(*each) for each in calls]:
            raise Paused

    def free_calls(self) -> int:
        """A snippet's questions about the tools don't count against its limit, up to a point."""
        asked = sum(each.made.name in QUESTIONS for each in list(self.step.calls.values()))
        return min(asked, _MOST_FREE_CALLS)

    def is_decided(self, record: CallRecord) -> bool:
        """Whether there is news for a held call, or for one of its sub-agents'."""
        decisions, tray = self.turn.journal.turn.decisions, approvals.tray_of(self.turn)
        if any(hold.id in decisions or hold.id in tray.edits for hold in record.holds):
            return True
        if record.started:
            return tray.is_second_look
        return any(approvals.covering(self.step, hold) for hold in record.holds)

    def checking(self, call: "Entrant") -> AbstractContextManager[None]:
        return checking(self.turn, CallRecord(call.made, self.step.id, self.step.number))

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
    marks: Marks | None = None  # for the guard
    reasons: tuple[str, ...] = ()  # of the hooks that hold it for a person
    edit: StoredDecision | None = None  # a person's, until it has passed the stages

    def __init__(self, gate: Gate, index: int, call: Call, record: CallRecord | None) -> None:
        self.record = record  # if it has been here before: it was held, or its process died
        self.name, self.data = call.name[:NAME_CHARS], call.arguments
        self.made = record.made if record else CallMade(index, self.name, self.data)
        self.is_question = self.name in QUESTIONS and gate.step.snippet is not None
        self.exchange = Exchange(
            gate.turn.conversation.crossing, gate.turn.offering, gate.turn.context
        )
        self.files = ArgumentFiles(gate.turn, gate.step, self.made, record is None)
        if record and record.holds and not record.started:
            row = approvals.tray_of(gate.turn).edits.get(record.holds[0].id)
            self.edit = row and row.decision

    def hold(self, reason: str) -> None:
        self.reasons += (storable(reason),)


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
            given = arguments.from_json(call.data) | _changes(gate, call)
            call.arguments = call.operation.validate_named(given)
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
        if call.record and call.made.arguments:
            _validate_again(gate, call, args, kwargs)
        else:
            call.arguments = call.operation.validate(args, kwargs)
    except Exception as error:
        raise _refusal_for(call.files.explained(error)) from None


def _validate_again(gate: Gate, call: Entrant, args: list[Any], kwargs: dict[str, Any]) -> None:
    """For a call on record, whose function may have gained a parameter or moved one since."""
    assert call.record
    operation, changes = call.operation, _changes(gate, call)
    try:
        if changes:
            given = arguments.by_name(operation, args) | kwargs | changes
            call.arguments = operation.validate_named(given)
        else:
            call.arguments = operation.validate(args, kwargs)
    except TypeError:
        then = [*arguments.named(call.record.proposed or call.made.arguments)][: len(args)]
        if len(then) < len(args) or then == [*arguments.by_name(operation, args)]:
            raise
        given = dict(zip(then, args, strict=True)) | kwargs | changes
        call.arguments = operation.validate_named(given)
        call.exchange.withheld = frozenset(given)  # their places in the snippet are others'


def _changes(gate: Gate, call: Entrant) -> dict[str, Any]:
    if call.edit is None:
        return {}
    changes = arguments.revive(gate.turn, call.edit.changes, call.name)
    call.exchange.withheld = frozenset(changes)
    return changes


def _with_earlier_edit(gate: Gate, call: Entrant) -> None:
    """So that hooks see what is to run, as when the edit was checked."""
    if call.record and call.record.proposed:
        names = arguments.differing(call.record.proposed, call.made.arguments)
        call.arguments = _restored(gate, call, names)
        call.exchange.withheld |= {*names}


def _restored(gate: Gate, call: Entrant, names: Collection[str]) -> dict[str, Any]:
    """The arguments, with the recorded values for these."""
    try:
        others = {name: value for name, value in call.arguments.items() if name not in names}
        stored = arguments.revive(gate.turn, call.made.arguments, call.name, names)
        return call.operation.validate_named(others | stored, again=True)
    except Exception as error:
        raise _refusal_for(error) from None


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
    if any(hold.bookmark and hold.name == call.made.name for hold in call.record.holds):
        return None  # it stopped at a question, and goes on from there
    is_safe = call.operation.idempotent and (call.made.read_only or call.made.idempotent)
    return None if is_safe else gate.settle(call.made, unknown_outcome(call.made))


def _past_hooks(gate: Gate, call: Entrant) -> None:
    if not gate.settings.hooks:
        return
    seen, before = ToolCall(call.operation.name, call.arguments), Imprint(call.arguments)
    with gate.checking(call):
        reason = run_hooks(gate.settings.hooks, "before_call", seen, gate.turn.runtime, call.hold)
    if reason:
        call.made.arguments = call.made.arguments or arguments.encode(gate.turn, call.arguments)
        raise Refusal("PermissionError", f"{call.operation.name} was denied. {reason}")
    try:
        if changed := before.changed(seen.arguments):
            call.exchange.withheld |= {*changed}
            call.arguments = call.operation.validate_named(seen.arguments, again=True)
    except Exception as error:
        raise _refusal_for(error) from None


def _edit_applied(gate: Gate, call: Entrant) -> None:
    """What neither the person nor a hook has just changed stays as the person saw it."""
    if call.edit is None:
        return
    seen, now = call.made.arguments, arguments.encode(gate.turn, call.arguments)
    changed = call.exchange.withheld
    files = {file.hash for file in call.made.files}
    for each in arguments.carriers_in(now, changed):
        about: Any = each.value if isinstance(each, wire.Member) and each.key == FILE_KEY else None
        if about and about["sha256"] not in files:
            raise Refusal("ValueError", "An edit can't give a call another file.")
    new = arguments.named(now)
    merged = arguments.named(seen) | {name: new[name] for name in new if name in changed}
    data = wire.encode(
        {name: merged[name] for name in merged if name in new or name not in changed}
    )
    if arguments.differing(seen, data):
        call.made = replace(call.made, arguments=data)


def _as_recorded(gate: Gate, call: Entrant) -> None:
    """An approval or an idempotency key covers the recorded arguments and no others.

    A field that a class has gained since has its default, as a new parameter does.
    """
    made, operation = call.made, call.operation
    now = arguments.encode(gate.turn, call.arguments)
    if call.record is None:
        made.arguments = now
        made.read_only, made.idempotent = operation.read_only, operation.idempotent
        return
    changed = Refusal("PermissionError", notice("call_changed", name=made.name))
    names = arguments.differing(made.arguments, now)
    if names and call.exchange.holds_originals():  # on a copy, the call would miss its object
        names = arguments.differing(made.arguments, now, gaining=(wire.Record,))
        if any(isinstance(each, wire.Record) for each in arguments.carriers_in(now, names)):
            raise changed
    if not names:
        return
    restored = _restored(gate, call, names)
    then = arguments.encode(gate.turn, restored)
    if arguments.differing(made.arguments, then, gaining=(wire.Record, dict)):
        raise changed
    # Where they are equal the snippet's own stay, so that it hears of what the tool does to them.
    for name in arguments.differing(then, now):
        call.exchange.withheld |= {name}
        call.arguments.pop(name, None)
    call.arguments = restored | call.arguments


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
    reused.files, reused.origins = was.files, was.origins
    guard.note_reuse(gate.turn, call.operation, was)
    return gate.settle(call.made, reused)


def _edit_is_no_repeat(gate: Gate, call: Entrant) -> None:
    if not (call.record and call.edit) or call.made is call.record.made:
        return
    # Without `raw`, which is what the snippet sent, and may well be a retry.
    repeat = gate.repeats.judge(call.operation, replace(call.made, raw=b""))
    if repeat and (repeat.key or not call.record.holds[0].question):
        reason = "So edited, it would repeat a call of an interrupted step."
        raise Refusal("PermissionError", repeat.warning or reason)


def _targets_vouched_for(gate: Gate, call: Entrant) -> None:
    turn, made, operation = gate.turn, call.made, call.operation
    if gate.marks.is_empty and not (operation.callee.marks or turn.caller):
        return
    try:
        call.marks = guard.marks_of(turn, made, operation, call.arguments)
    except guard.Unguardable as error:
        raise Refusal("TypeError", str(error)) from None
    if call.record is None and (doubts := guard.doubts(turn, made, operation, call.marks)):
        call.warning = f"{call.warning} {doubts}".lstrip()


def _approved(gate: Gate, call: Entrant) -> Held | None:
    turn, made, record = gate.turn, call.made, call.record
    if record and record.started:
        return None
    if record and call.edit:
        id, is_changed = record.holds[0].id, made is not record.made
        approvals.record(turn, entry_of(id, call.edit, made.arguments if is_changed else b""))
        approvals.tray_of(turn).accept(id)
        call.edit = None
    # A call that was held stays held, even if the rule has since been dropped.
    if not (record or call.warning or call.reasons or _needs_approval(gate, call)):
        return None
    if not (record and gate.is_decided(record)) and not turn.account.has_tool_call():
        raise Refusal("RuntimeError", notice("no_calls_left"))  # so that nobody is asked in vain
    if record and record.holds:
        hold = record.holds[0]
    else:
        id = hold_id(gate.step.id, made.index, made.name, made.arguments)
        conversation, reason = turn.conversation.stored.id, " ".join(filter(None, call.reasons))
        hold = Hold(
            id, "approval", made.name, made.arguments, call.warning, conversation, reason=reason
        )
    with gate.checking(call):
        decision = approvals.decide(turn, hold)
    if decision is None:
        if record is None:
            turn.journal.stage(made, CallHeld(made.index, (hold,)))
            turn.journal.flush()
        return HELD
    if not decision.approved:
        parts = (f"{made.name} needs approval and was denied.", hold.text, decision.text)
        raise Refusal("PermissionError", " ".join(filter(None, parts)))
    turn.runtime.stop.check()  # the person may have taken a while
    return None


def _needs_approval(gate: Gate, call: Entrant) -> bool:
    if not call.operation.callee.approval_rules:
        return False
    with gate.checking(call):
        return call.operation.needs_approval(call.arguments, gate.turn.runtime.wait)


def _marks_stored(gate: Gate, call: Entrant) -> None:
    if call.marks or gate.turn.caller:
        guard.note_start(gate.turn, call.made, call.marks)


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
    _with_earlier_edit,
    _past_hooks,
    _edit_applied,
    _as_recorded,
    _no_stray_path,
    _no_repeat,
    _edit_is_no_repeat,
    _targets_vouched_for,
    _approved,
    _marks_stored,
    _within_budget_and_stored,
)
# Asking about the tools has no effect and no cost, so no limit, hook or person has a say in it.
_QUESTION_STAGES: tuple[_Stage, ...] = (_offered_and_valid, _noted)


def _refusal_for(error: Exception) -> Refusal:
    if isinstance(error, NotFoundError):
        return Refusal("NameError", str(error))
    known = (TypeError, LookupError, ValueError, AttributeError)
    kinds = (kind for kind in known if isinstance(error, kind))
    if kind := next(kinds, None):
        return Refusal(kind.__name__, str(error))
    # A validator of the user's failed, and its message wasn't written for the model.
    return Refusal("TypeError", f"The arguments could not be checked ({type(error).__name__}).")
