"""Runs a sub-agent's turn within a tool call, in such a way that recovery enters it again."""

import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from legionpy._agent.request import Ask, new_turn
from legionpy._agent.turns import Driver
from legionpy._base.errors import ConfigError, StoreError
from legionpy._base.text import one_line
from legionpy._engine.current import CurrentCall
from legionpy._engine.results import Result
from legionpy._engine.state import CallersError, Scope, Waiting
from legionpy._journal.entries import CallHeld, ChildStarted, Spent
from legionpy._journal.records import TurnRecord, derive_id
from legionpy._journal.stored import Custody
from legionpy._models.protocol import Usage
from legionpy._prompts import notice
from legionpy._prompts.observation import describe_calls

if TYPE_CHECKING:
    from legionpy._agent.agent import Agent

_NOTHING = Spent(Usage(), 0, 0, 0)


class _Child:
    """A sub-agent's conversation. Calls that continue it take turns."""

    def __init__(self, scope: Scope, agent: "Agent", id: str) -> None:
        parent = scope.tracing.conversation_id
        custody = Custody(
            id, agent=agent.name, identity=scope.identity, parent=parent, store=scope.store
        )
        self.driver = Driver(agent._setup, custody)
        self.lock = threading.Lock()
        self.close = self.driver.close


def delegate(
    current: CurrentCall,
    agent: "Agent",
    task: str,
    inputs: Mapping[str, Any] | None,
    conversation: str | None,
) -> Any:
    scope = current._scope
    key = f"{current.idempotency_key}/{current._delegations}"
    ask = new_turn(task, {"inputs": inputs, "context": scope.context}, key)
    named = (current.conversation_id, agent.name, conversation)
    id = derive_id(key) if conversation is None else derive_id(*named)
    child: _Child = scope.children.setdefault(id, _Child(scope, agent, id))
    try:
        with child.lock:
            result = _take_turn(current, child.driver, ask)
    finally:
        if conversation is None:
            child.close()
            if not child.driver.custody.journal.turns:
                scope.children.pop(id, None)
    # Without a store, only this object can tell a repeated call that the work is done.
    if conversation is None and (scope.store or not scope.can_pause):
        scope.children.pop(id, None)
    if result.status == "done":
        return result.output
    guess = "" if result.guess is None else f" Its last guess: {one_line(repr(result.guess), 500)}"
    effects = _effects(child.driver, key)
    raise RuntimeError(f"{agent.name} gave no answer. {result.reason}{guess}{effects}")


def _effects(child: Driver, key: str) -> str:
    """So that the parent doesn't have them done again."""
    turns = (turn for turn in child.custody.journal.turns if turn.started.key == key)
    calls = (call for turn in turns for step in turn.steps for call in step.calls.values())
    effects = [call for call in calls if call.started and not call.made.read_only]
    return f"\n{notice('calls_happened', calls=describe_calls(effects))}" if effects else ""


def _take_turn(current: CurrentCall, child: Driver, ask: Ask) -> Result:
    scope, record = current._scope, current._record
    try:
        _admit(current, child, ask)
    except StoreError as error:
        raise CallersError(error) from None
    # Only on coming back to it: an owner that stalls after starting it must not take it back.
    take_over = child.custody.id in record.children
    if not take_over:
        scope.journal.append(ChildStarted(record.made.index, child.custody.id))
    try:
        result = _run(scope, child, ask, take_over)
    except BaseException as error:
        has_started = _count(current, child, ask.key) is not None
        if record.finished is None:
            scope.journal.stage(CallHeld(record.made.index, (), current._spent))
        if not isinstance(error, Exception) or (isinstance(error, ConfigError) and not has_started):
            raise  # a ConfigError is then about the inputs that the snippet passed
        # Told of it, the model would start another child. The parent fails, and can be resumed.
        raise CallersError(error) from None
    turn = _count(current, child, ask.key)
    if result.status == "paused" and turn:
        raise Waiting(tuple(turn.holds))
    return result


def _admit(current: CurrentCall, child: Driver, ask: Ask) -> None:
    scope, record = current._scope, current._record
    scope.runtime.stop.check()
    with child.custody.reading() as journal:
        turns = list(journal.turns)
    is_new = all(turn.started.key != ask.key for turn in turns)
    if is_new and turns and turns[-1].ended is None:
        _make_way(scope, child, turns[-1])
    if current._spent is None:
        current._spent = _NOTHING
        if record.spent:  # the children are about to be entered again, and will charge it anew
            scope.account.charge_for(record.spent, -1)
    if not is_new:
        scope.account.charge(subagents=1)  # it was let in before, so no cap can strand it now
    elif refusal := scope.account.take_subagent():
        raise RuntimeError(f"{refusal} Do the rest of the work yourself.")


def _make_way(scope: Scope, child: Driver, unfinished: TurnRecord) -> None:
    """A named conversation holds another call's turn: one of this step, or an abandoned one."""
    open_keys = {c.key for c in list(scope.journal.turn.steps[-1].calls.values()) if not c.finished}
    if (unfinished.started.key or "").partition("/")[0] in open_keys:
        raise RuntimeError(
            "That conversation is waiting within another call. Continue it one call at a time."
        )
    child.cancel()


def _run(scope: Scope, child: Driver, ask: Ask, take_over: bool) -> Result:
    stop, runtime = scope.runtime.stop, scope.runtime.for_child()
    with stop.waking(lambda: runtime.stop.trip(stop.kind or "cancelled", stop.reason)):
        result = child.send(ask, runtime, scope, take_over=take_over)
    if result.status != "done":
        stop.check()
    return result


def _count(current: CurrentCall, child: Driver, key: str | None) -> TurnRecord | None:
    journal = child.custody.journal
    turn = next((t for t in journal.turns if t.started.key == key), None)
    if turn:
        doubtful = (call for call in journal.in_doubt if not call.made.idempotent)
        before, added = current._spent or _NOTHING, turn.spent
        current._spent = Spent(
            before.usage + added.usage,
            before.steps + added.steps,
            before.tool_calls + added.tool_calls,
            before.subagents + added.subagents + 1,
            before.in_doubt + tuple(replace(call.made, key=call.key) for call in doubtful),
        )
    return turn
