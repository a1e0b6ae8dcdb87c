"""Reads from a client's history what it wants: to watch, to send a message, or to go back.

Only the ids in it are used, to find the client's place among the turns that we have recorded.
"""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ag_ui import core

from legionpy._agui.errors import Refusal
from legionpy._agui.messages import task_id
from legionpy._agui.tasks import Task, task_of
from legionpy._agui.threads import Thread
from legionpy._journal.records import TurnRecord

_MOST_RECEIPTS, _MOST_RUNS = 10_000, 20
_LAST_REPLIES = 3  # the last step, the answer, and the links to files


@dataclass(frozen=True, slots=True)
class Watch:
    """Nothing new is asked. `turn` is None in a thread that has none."""

    branch: str | None
    turn: TurnRecord | None
    retries: bool = False  # a turn that has failed
    refusal: Refusal | None = None  # for when the client has its answer back


@dataclass(frozen=True, slots=True)
class Send:
    """A new turn after the first `kept` of `source`."""

    task: Task
    branches: list[str]
    source: str | None
    kept: int
    forks: bool
    unknown: Sequence[core.Message] = ()
    must_wait: bool = False  # for the turn before it


@dataclass(slots=True)
class _Receipt:
    runs: list[int] = field(default_factory=list)
    delivered: Sequence[str] | None = None  # the ids of the last replies, once all have been sent


class Receipts:
    """A resend and "regenerate" have the same history. Only the second has seen the answer.

    Whatever this process doesn't remember counts as a resend, which is the safe one.
    """

    def __init__(self) -> None:
        self._receipts: OrderedDict[tuple[str, str], _Receipt] = OrderedDict()

    def note(self, thread: Thread, message: str, run: str, replies: list[str] | None) -> None:
        """`replies` is None until the client has been sent them all."""
        receipt = self._receipts.pop((thread.stem, message), None) or _Receipt()
        receipt.runs = [*receipt.runs[-_MOST_RUNS:], hash(run)]
        receipt.delivered = replies and replies[-_LAST_REPLIES:]
        self._receipts[thread.stem, message] = receipt
        if len(self._receipts) > _MOST_RECEIPTS:
            self._receipts.popitem(last=False)

    def is_repeat(self, thread: Thread, message: str, run: str) -> bool:
        return hash(run) in self._receipts.get((thread.stem, message), _Receipt()).runs

    def delivered(self, thread: Thread, message: str) -> Sequence[str] | None:
        return self._receipts.get((thread.stem, message), _Receipt()).delivered


class _Branch(NamedTuple):
    id: str | None
    turns: list[TurnRecord]

    def places(self, messages: Sequence[core.Message]) -> list[int | None]:
        """For each message, the position of the turn that it is part of."""
        tasks = {task_id(turn): place for place, turn in enumerate(self.turns)}
        ids = {turn.started.id: place for place, turn in enumerate(self.turns)}
        return [
            tasks.get(m.id) if m.role == "user" else ids.get(m.id.partition("-")[0])
            for m in messages
        ]


class History:
    """Its methods block."""

    def __init__(self, thread: Thread, given: core.RunAgentInput, receipts: Receipts) -> None:
        self._thread, self._given, self._receipts = thread, given, receipts
        self._ids = thread.branches()
        self._current = next(self._branches(), _Branch(None, []))
        self._last = self._current.turns[-1] if self._current.turns else None

    def watch(self) -> Watch:
        return Watch(self._current.id, self._last)

    def plan(self) -> Watch | Send:
        messages, current = self._given.messages, self._current
        asked = [(at, m) for at, m in enumerate(messages) if isinstance(m, core.UserMessage)]
        if not asked:
            return self.watch()
        at, message = asked[-1]
        [place], responses = current.places([message]), self._given.resume or ()
        has_replies = any(map(_says_something, messages[at + 1 :]))
        if place is None:
            # An edit that this client hasn't heard of may have replaced it.
            is_old = (has_replies or responses) and any(
                branch.places([message]) != [None] for branch in self._branches()
            )
            return self.watch() if is_old else self._new(task_of(message, self._thread), at)
        turn = current.turns[place]
        watch = Watch(current.id, self._last, retries=turn is self._last)
        if any(each.status == "resolved" for each in responses):
            return watch
        if has_replies and (responses or _has_effects(turn) or not self._gave_back_answer(turn)):
            return watch
        task = task_of(message, self._thread)
        if not task.is_that_of(turn):  # an edit that has kept its id
            return self._send(task, current, place, at)
        if responses or turn.status in ("running", "paused", "failed"):
            return watch
        return self._again(task, turn, place, at)

    def _gave_back_answer(self, turn: TurnRecord) -> bool:
        """To regenerate, a front end may take out only the turn's last message, not its steps."""
        delivered = self._receipts.delivered(self._thread, task_id(turn)) or ()
        said = [message.id for message in self._given.messages if message.role == "assistant"]
        return bool(said) and said[-1] in delivered[:-1]

    def _again(self, task: Task, turn: TurnRecord, place: int, at: int) -> Watch | Send:
        thread, receipts, current = self._thread, self._receipts, self._current
        is_unseen = turn is self._last and receipts.delivered(thread, task.id) is None
        if is_unseen or receipts.is_repeat(thread, task.id, self._given.run_id):
            return Watch(current.id, turn)
        return self._send(task, current, place, at)

    def _new(self, task: Task, at: int) -> Watch | Send:
        messages = self._given.messages
        best, source, kept = -1, _Branch(None, []), 0
        for branch in self._branches():
            known = [(n, p) for n, p in enumerate(branch.places(messages)) if p is not None]
            known = [(n, place) for n, place in known if n != at]
            if known and known[-1][0] > best:
                best, source, kept = known[-1][0], branch, known[-1][1] + 1
            if best >= at - 1:  # no other branch can know more of it
                break
        return self._send(task, source, kept, at)

    def _send(self, task: Task, source: _Branch, kept: int, at: int) -> Watch | Send:
        current = self._current
        goes_on = kept == len(current.turns) and (source.id == current.id or not kept)
        forks = current.id is None or not goes_on
        if forks and (refusal := self._repetition(task, kept)):
            return Watch(current.id, self._last, refusal=refusal)
        earlier = self._given.messages[:at]
        places = _Branch(None, source.turns[:kept]).places(earlier)
        start = max((n + 1 for n, place in enumerate(places) if place is not None), default=0)
        unknown = earlier[start:]
        while start and unknown and unknown[0].role != "user":  # ours, under other ids
            unknown = unknown[1:]
        must_wait = self._last is not None and not self._last.ended
        source_id = source.id if forks and kept else current.id
        return Send(task, self._ids, source_id, kept, forks, unknown, must_wait)

    def _repetition(self, task: Task, kept: int) -> Refusal | None:
        """Going back makes the model forget what it has done, so the same words would redo it."""
        for branch in self._branches():
            for place, turn in enumerate(branch.turns):
                is_rival = task_id(turn) == task.id or place == kept
                if is_rival and task.is_that_of(turn) and _has_effects(turn):
                    return Refusal(
                        "has_effects",
                        "This answer can't be made again, since that could repeat what the "
                        "assistant has done. Send a new message instead.",
                    )
        return None

    def _branches(self) -> Iterator[_Branch]:
        for id in reversed(self._ids):
            with self._thread.open(id).stored.reading() as journal:
                turns = list(journal.turns)
            yield _Branch(id, turns)


def _says_something(message: core.Message) -> bool:
    """A front end may add an empty message for the answer that is to come."""
    if isinstance(message, core.AssistantMessage):
        return bool(message.content or message.tool_calls)
    return message.role in ("tool", "reasoning")


def _has_effects(turn: TurnRecord) -> bool:
    calls = (call for step in list(turn.steps) for call in list(step.calls.values()))
    return any(call.started and not call.made.read_only for call in calls)
