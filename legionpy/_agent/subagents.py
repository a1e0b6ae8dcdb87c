"""Runs a sub-agent's turn within a tool call, in such a way that recovery enters it again."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from legionpy._agent.ask import Ask, new_turn
from legionpy._agent.custody import Custody
from legionpy._agent.driver import Driver
from legionpy._errors import ConfigError, LegionError
from legionpy._gate.current import CurrentCall
from legionpy._gate.scope import CallersError, Scope, Waiting
from legionpy._journal.entries import CallHeld, ChildStarted, Spent
from legionpy._journal.records import TurnRecord, derive_id
from legionpy._models.protocol import Usage
from legionpy._results import Result
from legionpy._text import one_line

if TYPE_CHECKING:
    from legionpy._agent.agent import Agent

_NOTHING = Spent(Usage(), 0, 0, 0)


def delegate(
    current: CurrentCall,
    agent: "Agent",
    task: str,
    inputs: Mapping[str, Any] | None,
    conversation: str | None,
) -> Any:
    scope, record = current._scope, current._record
    key = f"{current.idempotency_key}/{current._delegations}"
    ask = new_turn(task, {"inputs": inputs, "context": scope.context}, key)
    if current._spent is None:
        current._spent = _NOTHING
        if record.spent:  # the children are about to be entered again, and will charge it anew
            scope.account.charge_for(record.spent, -1)
    if refusal := scope.account.take_subagent():
        raise RuntimeError(f"{refusal} Do the rest of the work yourself.")

    named = (current.conversation_id, agent.name, conversation)
    child = _child(scope, agent, derive_id(key) if conversation is None else derive_id(*named))
    if child.custody.id not in record.children:
        scope.journal.append(ChildStarted(record.made.index, child.custody.id))
    try:
        result = _run(scope, child, ask)
    except BaseException:
        _count(current, child, key)
        scope.journal.stage(CallHeld(record.made.index, (), current._spent))
        raise
    turn = _count(current, child, key)
    if result.status == "paused" and turn:
        raise Waiting(tuple(turn.holds))
    if conversation is None:
        child.close()
        # Without a store, only this object can tell a repeated call that the work is done.
        if scope.store or not scope.can_pause:
            scope.children.pop(child.custody.id, None)
    if result.status == "done":
        return result.output
    guess = "" if result.guess is None else f" Its last guess: {one_line(repr(result.guess), 500)}"
    raise RuntimeError(f"{agent.name} gave no answer. {result.reason}{guess}")


def _child(scope: Scope, agent: "Agent", id: str) -> Driver:
    parent = scope.tracing.conversation_id
    custody = Custody(
        id, agent=agent.name, identity=scope.identity, parent=parent, store=scope.store
    )
    child: Driver = scope.children.setdefault(id, Driver(agent._setup, custody))
    return child


def _run(scope: Scope, child: Driver, ask: Ask) -> Result:
    _make_way(scope, child, ask)
    stop, runtime = scope.runtime.stop, scope.runtime.for_child()
    try:
        with stop.waking(lambda: runtime.stop.trip(stop.kind or "cancelled", stop.reason)):
            result = child.send(ask, runtime, scope)
    except ConfigError:
        raise  # the snippet passed inputs that the child can't take
    except LegionError as error:
        raise CallersError(error) from None
    if result.status != "done":
        stop.check()
    return result


def _make_way(scope: Scope, child: Driver, ask: Ask) -> None:
    """A named conversation may hold another call's turn: one of this step, or an abandoned one."""
    with child.custody.reading() as journal:
        last = journal.turn if journal.turns else None
    is_others = last is not None and last.ended is None and last.started.key != ask.key
    if not is_others and not child.custody.running:
        return
    open_keys = {c.key for c in list(scope.journal.turn.steps[-1].calls.values()) if not c.finished}
    if child.custody.running or (last and (last.started.key or "").partition("/")[0] in open_keys):
        raise RuntimeError(
            "That conversation is busy with another call. Continue it one call at a time."
        )
    child.cancel()


def _count(current: CurrentCall, child: Driver, key: str) -> TurnRecord | None:
    turn = next((t for t in child.custody.journal.turns if t.started.key == key), None)
    if turn:
        before, added = current._spent or _NOTHING, turn.spent
        current._spent = Spent(
            before.usage + added.usage,
            before.steps + added.steps,
            before.tool_calls + added.tool_calls,
            before.subagents + added.subagents + 1,
        )
    return turn
