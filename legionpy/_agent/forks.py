"""Branches a conversation as it stood after some of its turns, with those of its sub-agents."""

import contextlib
from functools import cache, partial
from itertools import takewhile
from typing import Any

from legionpy._agent.turns import Turns
from legionpy._base.errors import BusyError, ConfigError, LegionError
from legionpy._base.limits import require_number
from legionpy._base.stop import Stop
from legionpy._engine.endings import end_turn, unknown_outcome
from legionpy._engine.guard.checks import stored_after
from legionpy._engine.left_out import left_out_of
from legionpy._journal import forks
from legionpy._journal.effects import stored_turns
from legionpy._journal.entries import Entry, TurnReopened
from legionpy._journal.log import Journal
from legionpy._journal.records import TurnRecord
from legionpy._journal.stored import StoredJournal


def fork(source: Turns, branch: Turns, count: int | None) -> None:
    stored, copy = source.stored, branch.stored
    stored.check_stored_owner()
    log = forks.log_of(stored)
    whole = forks.view_of(log, stored)
    count = _checked(count, whole, stored)
    kept = forks.first_turns(log, count)
    if left_out := left_out_of(whole, count, cache(partial(_turns_of, source))):
        kept.append(left_out)
    kept += stored_after(whole, count)
    is_new = False
    try:
        with copy.writing(Stop()) as journal:
            if not (is_new := not (journal.stored or journal.log)):
                raise ConfigError(f"Conversation {copy.id!r} exists. Give the fork another id.")
            _copy(kept, stored, copy, source, branch)
    except BaseException:
        if is_new and copy.store:
            with contextlib.suppress(LegionError):  # the first error is the one to report
                copy.store.delete(copy.id)
        raise


def _checked(count: int | None, whole: Journal, stored: StoredJournal) -> int:
    with stored.reading() as journal:
        if journal.has_caller:
            raise ConfigError(f"Conversation {stored.id!r} is an MCP client's, and can't fork.")
    total = len(whole.turns)
    if count is None:
        count = total
    require_number("turns", count, zero=True)
    if count > total:
        raise ConfigError(f"Conversation {stored.id!r} has {total} turns, not {count}.")
    if count and not (last := whole.turns[count - 1]).ended:
        raise BusyError(
            f"Turn {count} of conversation {stored.id!r} is unfinished ({last.status}). "
            f"Finish or cancel it, or pass turns={count - 1}."
        )
    return count


def _turns_of(source: Turns, id: str) -> list[TurnRecord]:
    """Of one of its sub-agents, at any depth."""
    if store := source.stored.store:
        return stored_turns(store, id)
    children: dict[str, Any] = source.children.copy()
    if child := children.get(id):
        return list(child.turns.stored.journal.turns)
    return [turn for child in children.values() for turn in _turns_of(child.turns, id)]


def _copy(
    log: list[Entry],
    stored: StoredJournal,
    copy: StoredJournal,
    source: Turns | None,
    branch: Turns | None,
) -> None:
    """The `Turns` are those that are open here, with what no store can hold."""
    then = forks.view_of(log, stored)
    calls = [call for turn in then.turns for step in turn.steps for call in step.calls.values()]
    keys = {call.key for call in calls if call.children}
    for id in dict.fromkeys(id for call in calls for id in call.children):
        _copy_child(id, keys, stored, copy, source, branch)
    if then.turns and then.turn.status in ("running", "paused", "failed"):
        # It could otherwise be resumed on both sides, and its remaining calls made twice.
        then.log = log = log.copy()
        # An outcome that waits in this process for its store is the original's to take.
        in_flight = (call.made for call in calls if call.started and not call.finished)
        then.stage(TurnReopened(), *map(unknown_outcome, in_flight))
        end_turn(then, "cancelled", "The conversation was forked before this turn was finished.")
    forks.write_copy(log, stored, copy)
    if source and branch:
        branch.selection.components = source.selection.components.copy()
        branch.crossing.inherit(source.crossing)


def _copy_child(
    id: str,
    keys: set[str],
    parent: StoredJournal,
    fork: StoredJournal,
    source: Turns | None,
    branch: Turns | None,
) -> None:
    """Copies the turns of a sub-agent that the calls with these keys asked for."""
    new_id, store = forks.copy_id(fork.id, id), parent.store
    child: Any = source.children.get(id) if source else None
    twin: Any = None
    if child and branch:
        twin = branch.children[new_id] = child.twin(fork, new_id)
        stored, copy = child.turns.stored, twin.turns.stored
    elif store and (info := store.info(id)):
        stored = StoredJournal(id, info.agent, info.identity, store, parent.id)
        copy = StoredJournal(new_id, info.agent, info.identity, store, fork.id)
    else:
        return
    log = forks.log_of(stored)
    turns = forks.view_of(log, stored).turns
    count = len(list(takewhile(lambda turn: turn.parent_call in keys, turns)))
    if store:
        store.delete(new_id)  # a fork with this id may have died half made
    with copy.writing(Stop()):
        kept = forks.first_turns(log, count)
        _copy(kept, stored, copy, twin and child.turns, twin and twin.turns)
