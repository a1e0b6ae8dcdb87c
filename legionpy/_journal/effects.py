"""What a stopped step has done outside the sandbox, which stopping it doesn't take back."""

from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

from legionpy._journal.contents import Contents
from legionpy._journal.entries import CallMade
from legionpy._journal.log import Journal
from legionpy._journal.records import CallRecord, StepRecord, TurnRecord
from legionpy._store.protocol import Store
from legionpy_sandbox import wire
from legionpy_sandbox.wire.protocol import QUESTIONS

Kind = Literal["unknown", "stands", "raised", "in block"]
# A sub-agent's turns, by the id of its conversation. There are none if it was not stored.
TurnsOf = Callable[[str], list[TurnRecord]]

HEADINGS: dict[Kind, str] = {
    "unknown": "Outcome unknown, so check whether these took effect",
    "stands": "These calls were made, and their effects stand",
    "raised": "These calls failed, perhaps after doing a part of their work",
    "in block": "These calls were in a `with` that was cut short, which may have undone them",
}
NO_EFFECTS = "It made no call that has an effect."
DROPPED = "Its changes to the sandbox's variables and files were dropped."


class Effect(NamedTuple):
    kind: Kind
    made: CallMade
    is_delegated: bool = False  # a sub-agent made it


def was_stopped(step: StepRecord, *, is_abandoned: bool = False) -> bool:
    """It was cancelled or killed at a limit, or lost touch with a call, here or in a sub-agent.

    `is_abandoned` says that its turn has failed or lost its process.
    """
    if step.is_open:
        return is_abandoned and bool(step.snippet or step.calls)
    spent = [call.spent for call in step.calls.values() if call.spent]
    return step.was_interrupted or any(each.was_interrupted for each in spent)


def effects_of(step: StepRecord, turns_of: TurnsOf) -> dict[Kind, list[Effect]]:
    """In the order of `HEADINGS`. The step must not be running."""
    effects = list(_of_step(step, turns_of))
    kinds = {kind: [each for each in effects if each.kind == kind] for kind in HEADINGS}
    return {kind: found for kind, found in kinds.items() if found}


def stored_turns(store: Store | None, id: str) -> list[TurnRecord]:
    journal = Journal(Contents(store, id), is_lazy=True)
    journal.load(store.read(id) if store else ())
    return journal.turns


def _of_step(step: StepRecord, turns_of: TurnsOf) -> list[Effect]:
    blocks: list[list[Effect]] = [[]]

    def leave_block(*, is_whole: bool) -> None:
        for effect in blocks.pop():
            is_sure = is_whole or effect.kind != "stands"
            blocks[-1].append(effect if is_sure else effect._replace(kind="in block"))

    for _, call in sorted(step.calls.items()):
        has_returned = call.finished is not None and call.finished.how == "returned"
        if call.enters:
            blocks += [[]] * has_returned
        elif not call.exits:
            blocks[-1] += _of_call(call, turns_of)
        elif len(blocks) > 1:
            sent: Any = wire.decode(call.made.raw)
            leave_block(is_whole=has_returned and not any(sent[0][1:]))  # given no exception
    while len(blocks) > 1:
        leave_block(is_whole=False)
    return blocks[0]


def _of_call(call: CallRecord, turns_of: TurnsOf) -> Iterator[Effect]:
    if not call.started or call.made.name in QUESTIONS:
        return
    if call.children:
        yield from (each._replace(is_delegated=True) for each in _of_children(call, turns_of))
    elif call.made.read_only:
        return
    elif call.finished is None:
        if not call.holds:  # else it only waits for the answer to its question
            yield Effect("unknown", call.made)
    elif call.finished.how == "returned":
        yield Effect("stands", call.made)
    elif call.finished.how in ("raised", "unknown"):
        yield Effect(call.finished.how, call.made)


def _of_children(call: CallRecord, turns_of: TurnsOf) -> Iterator[Effect]:
    """From their own logs, since a parent that was killed has recorded nothing of them."""
    logs = [turns_of(child) for child in dict.fromkeys(call.children)]
    if call.spent and not all(logs):
        yield from (Effect("stands", made) for made in call.spent.effects)
        yield from (Effect("unknown", made) for made in call.spent.in_doubt)
    elif not all(logs):
        yield Effect("unknown", call.made)
    else:
        for turn in (turn for turns in logs for turn in turns):
            if turn.parent_call == call.key:
                yield from (each for step in turn.steps for each in _of_step(step, turns_of))
