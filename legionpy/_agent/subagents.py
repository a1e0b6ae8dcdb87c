"""Runs a sub-agent's turn within a tool call, in such a way that recovery enters it again."""

import threading
from collections.abc import Mapping
from functools import cache
from typing import Any

from msgspec.structs import replace

from legionpy._agent.request import TurnRequest, new_turn
from legionpy._agent.setup import Setup
from legionpy._agent.turns import Turns
from legionpy._base.errors import ConfigError, StoreError
from legionpy._base.text import one_line
from legionpy._engine.given_files import FileSources
from legionpy._engine.results import Result
from legionpy._engine.state import CallersError, RunningCall, RunningTurn, Waiting
from legionpy._journal.entries import ChildStarted, Spent
from legionpy._journal.forks import named_child_id
from legionpy._journal.records import CallRecord, TurnRecord, derive_id
from legionpy._journal.stored import StoredJournal
from legionpy._models.protocol import Usage
from legionpy._prompts import notice
from legionpy._prompts.observation import describe_calls

_NOTHING = Spent(Usage(), 0, 0, 0)


class _Child:
    """A sub-agent's conversation. Calls that continue it take turns."""

    def __init__(self, parent: StoredJournal, setup: Setup, id: str) -> None:
        self.turns = Turns(
            setup, StoredJournal(id, setup.name, parent.identity, parent.store, parent.id)
        )
        self.lock = threading.Lock()
        self.close = self.turns.close
        self._setup = setup

    def twin(self, fork: StoredJournal, id: str) -> "_Child":
        return _Child(fork, self._setup, id)


async def delegate(
    current: RunningCall,
    setup: Setup,
    task: str,
    inputs: Mapping[str, Any] | None,
    conversation: str | None,
    files: FileSources | None,
) -> Any:
    """A coroutine, so that all of it goes on if the sub-agent leaves a hung tool its thread."""
    parent = current.turn
    stored, children = parent.conversation.stored, parent.conversation.children
    key = f"{current.record.key}/{current.delegations}"
    request = new_turn(task, {"inputs": inputs, "files": files, "context": parent.context}, key)
    id = (
        derive_id(key) if conversation is None else named_child_id(stored, setup.name, conversation)
    )
    child: _Child = children.setdefault(id, _Child(stored, setup, id))
    try:
        with child.lock:
            result = await _take_turn(current, child.turns, request)
        if conversation is not None and child.turns.crossing.holds_live_objects:
            parent.runtime.keeps_thread = True  # its next task has to find them on this thread
    finally:
        if conversation is None:
            child.close()
            if not child.turns.stored.journal.turns:
                children.pop(id, None)
    # Without a store, only this object can tell a repeated call that the work is done.
    if conversation is None and (stored.store or not parent.can_pause):
        children.pop(id, None)
    if result.status == "done":
        current.files += tuple(result.files.values())
        return result.output
    guess = "" if result.guess is None else f" Its last guess: {one_line(repr(result.guess), 500)}"
    effects = _effects(child.turns, key)
    raise RuntimeError(f"{setup.name} gave no answer. {result.reason}{guess}{effects}")


def _effects(child: Turns, key: str) -> str:
    """So that the parent doesn't have them done again."""
    turns = (turn for turn in child.stored.journal.turns if turn.started.key == key)
    calls = (call for turn in turns for step in turn.steps for call in step.calls.values())
    effects = [call for call in calls if call.started and not call.made.read_only]
    return f"\n{notice('calls_happened', calls=describe_calls(effects))}" if effects else ""


async def _take_turn(current: RunningCall, child: Turns, request: TurnRequest) -> Result:
    parent, record = current.turn, current.record
    try:
        _admit(current, child, request)
    except StoreError as error:
        raise CallersError(error) from None
    # Only on coming back to it: an owner that stalls after starting it must not take it back.
    take_over = child.stored.id in record.children
    if not take_over:
        parent.journal.append(ChildStarted(record.made.index, child.stored.id))
    count_once = cache(lambda: _count(current, child, request.key))

    def tally() -> TurnRecord | None:
        with parent.account.lock:
            return count_once()

    current.tallies += (tally,)
    try:
        result = await _run(parent, child, request, take_over)
    except BaseException as error:
        has_started = tally() is not None
        if not isinstance(error, Exception) or (isinstance(error, ConfigError) and not has_started):
            raise  # a ConfigError is then about the inputs that the snippet passed
        # Told of it, the model would start another child. The parent fails, and can be resumed.
        raise CallersError(error) from None
    turn = tally()
    if result.status == "paused" and turn:
        for call in turn.steps[-1].calls.values():  # so that a person can read what is to be sent
            for file in call.made.files if call.holds else ():
                parent.journal.contents.add(child.stored.journal.contents.get(file.hash, file.size))
        raise Waiting(tuple(turn.holds))
    return result


def _admit(current: RunningCall, child: Turns, request: TurnRequest) -> None:
    parent, record = current.turn, current.record
    parent.runtime.stop.check()
    with child.stored.reading() as journal:
        turns = list(journal.turns)
    is_new = all(turn.started.key != request.key for turn in turns)
    if is_new and turns and turns[-1].ended is None:
        _make_way(parent, child, turns[-1])
    if current.spent is None:
        current.spent = _NOTHING
        if record.spent:  # the children are about to be entered again, and will charge it anew
            parent.account.charge_for(record.spent, -1)
    if not is_new:
        parent.account.charge(subagents=1)  # it was let in before, so no cap can strand it now
    elif refusal := parent.account.take_subagent():
        raise RuntimeError(f"{refusal} Do the rest of the work yourself.")


def _make_way(parent: RunningTurn, child: Turns, unfinished: TurnRecord) -> None:
    """A named conversation holds another call's turn: one of this step, or an abandoned one."""
    open_keys = {
        c.key for c in list(parent.journal.turn.steps[-1].calls.values()) if not c.finished
    }
    if unfinished.parent_call in open_keys:
        raise RuntimeError(
            "That conversation is waiting within another call. Continue it one call at a time."
        )
    child.cancel()


async def _run(parent: RunningTurn, child: Turns, request: TurnRequest, take_over: bool) -> Result:
    stop, runtime = parent.runtime.stop, parent.runtime.for_child()
    with runtime.stop.following(stop):
        result = await child.start(request, runtime, parent, take_over=take_over)
    if result.status != "done":
        stop.check()
    return result


def _count(current: RunningCall, child: Turns, key: str | None) -> TurnRecord | None:
    journal = child.stored.journal
    turn = next((t for t in journal.turns if t.started.key == key), None)
    if turn:
        calls = [call for step in turn.steps for call in (*step.calls.values(), *step.delegated)]
        # A delegation is no effect in itself: the calls that it made are listed.
        unknown = [call for step in turn.steps for call in step.in_doubt]
        if child.stored.running:  # its parent has given up on it
            unknown += filter(_is_under_way, calls)
        doubtful = (call for call in unknown if not call.children)
        done = (call for call in calls if call.had_effect and not call.children)
        before, added = current.spent or _NOTHING, turn.spent
        current.spent = Spent(
            before.usage + added.usage,
            before.steps + added.steps,
            before.tool_calls + added.tool_calls,
            before.subagents + added.subagents + 1,
            before.in_doubt + tuple(replace(call.made, key=call.key) for call in doubtful),
            before.effects + tuple(replace(call.made, key=call.key, raw=b"") for call in done),
            before.was_interrupted
            or current.turn.runtime.stop.kind in ("limit", "cancelled")
            or any(step.was_interrupted for step in turn.steps)
            or any(call.spent.was_interrupted for call in calls if call.spent),
        )
    return turn


def _is_under_way(call: CallRecord) -> bool:
    return call.started and not (call.finished or call.made.read_only)
