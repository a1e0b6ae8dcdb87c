"""Turns, steps and calls, as far as the log has told of them."""

import os
import uuid
from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from legionpy._journal import entries
from legionpy._journal.contents import Contents
from legionpy._models.protocol import Usage
from legionpy._store.protocol import Status
from legionpy_sandbox.wire.protocol import Problem, Variable
from legionpy_sandbox.wire.special import ENTERS, EXITS


def random_id() -> str:
    return os.urandom(16).hex()


def derive_id(*parts: object) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, ascii(parts)))


def hold_id(*parts: object) -> str:
    return derive_id(*parts).replace("-", "")[:16]


class CallRecord:
    """A plain class with shared defaults, because one is made on every tool call."""

    finished: entries.CallFinished | None = None
    holds: tuple[entries.Hold, ...] = ()
    was_held = False
    # Its sub-agents' too. Each has its hold, unless it was decided without waiting.
    decisions: tuple[tuple[entries.Hold | None, entries.Decided], ...] = ()
    proposed = b""  # the arguments that it had before a person edited them
    spent: entries.Spent | None = None
    children: tuple[str, ...] = ()
    contents: Contents | None = None  # if there are files among its arguments

    def __init__(self, made: entries.CallMade, step_id: str, step_number: int) -> None:
        self.made = made
        self.started = made.started
        self.step_number = step_number
        self._step_id = step_id

    @cached_property
    def key(self) -> str:
        return self.made.key or derive_id(self._step_id, self.made.index)

    def edit(self, arguments: bytes) -> None:
        """With other arguments it retries no earlier call, so it has a key of its own."""
        self.proposed = self.made.arguments
        self.made = replace(self.made, arguments=arguments, key="")
        vars(self).pop("key", None)

    @property
    def enters(self) -> bool:
        return self.made.name.rpartition(".")[2] in ENTERS

    @property
    def exits(self) -> bool:
        return self.made.name.rpartition(".")[2] in EXITS

    @property
    def had_effect(self) -> bool:
        if self.finished is None or self.made.read_only:
            return False
        # A sub-agent that gave no answer may still have done most of its work.
        how = self.finished.how
        return how == "returned" or (how == "raised" and bool(self.children))


@dataclass(slots=True, eq=False)
class StepRecord:
    number: int  # counts through the whole conversation
    id: str
    replied: entries.ModelReplied | None = None
    compaction: entries.Compacted | None = None  # the one that the model's prompt was under
    snippet: entries.SnippetStarted | None = None
    readings: list[bytes] = field(default_factory=list)
    calls: dict[int, CallRecord] = field(default_factory=dict)
    asked: list[entries.ModelAsked] = field(default_factory=list)  # by its calls
    # Its calls of unknown outcome that may have had an effect, and those of its sub-agents.
    in_doubt: list[CallRecord] = field(default_factory=list)
    delegated: list[CallRecord] = field(default_factory=list)  # its sub-agents' finished effects
    held: dict[str, tuple[CallRecord, entries.Hold]] = field(default_factory=dict)  # by hold id
    unfinished_held: set[int] = field(default_factory=set)  # the indexes of those calls
    decided_early: dict[str, entries.Decided] = field(default_factory=dict)  # before their calls
    approved_rest: dict[str, entries.Decided] = field(default_factory=dict)  # by function
    block_calls: list[CallRecord] = field(default_factory=list)  # among the first `calls_read`
    calls_read: int = 0
    size: int = 0  # bytes recorded for its calls
    weight: int = 0  # and for all of it, once it has finished
    checkpoints: list[entries.Checkpointed] = field(default_factory=list)  # within it
    waited: entries.Waited | None = None
    finished: entries.SnippetFinished | None = None
    observed: entries.Observed | None = None
    # By name, the files that it made or changed, and as None those that it removed.
    files: dict[str, entries.FileVersion | None] = field(default_factory=dict)
    contents: Contents | None = None  # of those files
    claimed_names: dict[str, str] = field(default_factory=dict)  # by its calls, each for a hash

    @property
    def code(self) -> str | None:
        if self.snippet:
            return self.snippet.code
        return self.replied.code if self.replied else None

    @property
    def is_open(self) -> bool:
        return (self.observed if self.replied else self.finished) is None

    @property
    def last_mark(self) -> entries.Mark | None:
        return next((each.mark for each in reversed(self.checkpoints) if each.mark), None)

    @property
    def problem(self) -> Problem | None:
        ending = self.finished or self.observed
        return ending.problem if ending else None

    @property
    def was_interrupted(self) -> bool:
        """Whether it was stopped from outside, or one of its calls has an unknown outcome."""
        if any(call.finished and call.finished.how == "unknown" for call in self.calls.values()):
            return True
        if self.finished:
            return self.finished.rolled_back
        return self.problem is not None and self.problem.type == "Cancelled"

    def note_decision(self, decided: entries.Decided) -> None:
        if decided.id not in self.held:
            self.decided_early[decided.id] = decided
            return
        call, hold = self.held[decided.id]
        call.decisions += ((hold, decided),)
        if not call.started:  # else the hold is a question, or a sub-agent's
            if decided.arguments:
                call.edit(decided.arguments)
            if decided.rest:
                self.approved_rest[hold.name] = decided

    def find_early_decision(self, call: CallRecord) -> None:
        id = hold_id(self.id, call.made.index, call.made.name, call.made.arguments)
        if decided := self.decided_early.pop(id, None):
            call.decisions = ((None, decided),)

    def waiting_calls(self) -> list[CallRecord]:
        """Those that were held for a person and have no outcome, decided or not."""
        calls = (self.calls[index] for index in sorted(self.unfinished_held))
        return [call for call in calls if call.was_held]

    def open_blocks(self) -> list[CallRecord]:
        """The calls that entered a `with` which no call has left."""
        # Each call's name is read once, since this is asked at every approval.
        new = list(self.calls.values())[self.calls_read :]
        self.calls_read += len(new)
        self.block_calls += [call for call in new if call.enters or call.exits]
        entered = []
        for call in self.block_calls:
            if call.enters and call.finished:
                entered += [call] * (call.finished.how == "returned")
            elif call.exits and call.started:
                del entered[-1:]
        return entered

    @property
    def usage(self) -> Usage:
        own = self.replied.reply.usage if self.replied else None
        calls = list(self.calls.values())  # a running turn may add one meanwhile
        own = sum((each.usage for each in list(self.asked)), own or Usage())
        return sum((call.spent.usage for call in calls if call.spent), own)


@dataclass(slots=True, eq=False)
class TurnRecord:
    started: entries.TurnStarted
    system: str
    steps: list[StepRecord] = field(default_factory=list)
    decisions: dict[str, entries.Decided] = field(default_factory=dict)
    last_request: entries.LastRequested | None = None
    steps_before_last_request: int = 0
    ended: entries.TurnEnded | None = None
    given: tuple[entries.FileVersion, ...] = ()
    instructions: str = ""
    history: tuple[entries.Said, ...] = ()  # what was said before it; only a first turn has any

    @property
    def parent_call(self) -> str:
        """In a sub-agent's conversation, the key of the call that asked for this turn."""
        call, slash, _ = (self.started.key or "").partition("/")
        return call if slash else ""

    @property
    def open_step(self) -> StepRecord | None:
        return self.steps[-1] if self.steps and self.steps[-1].is_open else None

    @property
    def holds(self) -> list[entries.Hold]:
        """What waits for a person now."""
        step = self.open_step
        if self.ended or step is None:
            return []
        waiting = (step.calls[index] for index in sorted(step.unfinished_held.copy()))
        return [hold for call in waiting for hold in call.holds if hold.id not in self.decisions]

    @property
    def status(self) -> Status:
        if self.ended:
            return self.ended.status
        return "paused" if self.holds else "running"

    @property
    def spent(self) -> entries.Spent:
        calls = [call for step in self.steps for call in step.calls.values()]
        children = [call.spent for call in calls if call.spent]
        return entries.Spent(
            usage=sum((step.usage for step in self.steps), Usage()),
            steps=len(self.steps) + sum(child.steps for child in children),
            tool_calls=sum(call.started for call in calls) + sum(c.tool_calls for c in children),
            subagents=sum(child.subagents for child in children),
        )


HistoryItem = (
    entries.TurnStarted
    | entries.FilesGiven
    | entries.ToolsOffered
    | entries.Checkpointed
    | StepRecord
)


@dataclass(slots=True, eq=False)
class History:
    """All that has made today's variables and files."""

    reset: entries.VariablesReset
    items: list[HistoryItem]
    size: int = 0
    manifest: bytes | None = None
    variables: tuple[Variable, ...] = ()
    forgotten: int = 0  # items let go from the front because the history grew too large
