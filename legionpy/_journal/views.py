"""Calls, pending calls, files and errors as callers read them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from legionpy._base.data import Data
from legionpy._base.files import File
from legionpy._journal import entries
from legionpy._journal.contents import Contents
from legionpy._journal.records import CallRecord, StepRecord
from legionpy._journal.values import plain
from legionpy_sandbox.wire.protocol import Problem

# What Python and SQLite leave beside a file. A -wal file is no litter: it holds committed rows.
_LITTER = re.compile(r"(^|/)__pycache__/|\.(db|sqlite3?)-(journal|shm)$")


@dataclass(frozen=True, slots=True)
class DecisionInfo(Data):
    """What a person decided about a call."""

    id: str  # that of the `Pending`
    name: str  # of the function, which may be a sub-agent's
    verdict: Literal["approved", "denied", "answered"]
    by: str
    time: float  # seconds since the epoch
    text: str = ""  # the answer, or the reason for a denial
    proposed: dict[str, Any] | None = None  # the arguments before the edit, if there was one
    arguments: dict[str, Any] | None = None  # and after it
    rest: bool = False  # it was for the step's further calls of that function too

    def __str__(self) -> str:
        words = [self.verdict, "with changed arguments" * (self.arguments is not None)]
        words += ["with the rest of its step" * self.rest, self.by and f"by {self.by}"]
        if self.time:
            words.append(f"at {datetime.fromtimestamp(self.time, UTC):%Y-%m-%d %H:%M:%S} UTC")
        return " ".join(filter(None, words))


@dataclass(slots=True)
class ToolCall(Data):
    """One call through the gate. A hook may change `arguments` before it and `result` after."""

    name: str
    """The function's, as in "shop.refund"."""
    arguments: dict[str, Any]
    """By name."""
    result: Any = None
    """What it returned."""
    error: str | None = None
    """The type and message of what it raised, or why it was refused."""
    seconds: float = 0.0
    outcome: Literal["open", "returned", "raised", "refused", "unknown", "reused"] = "open"
    """It is "unknown" if it was interrupted, and "reused" if an earlier call's result stood in."""
    children: tuple[str, ...] = ()
    """The ids of the conversations of the sub-agents that it ran."""
    decisions: tuple[DecisionInfo, ...] = ()
    """What people decided about it, its questions and its sub-agents' calls."""


@dataclass(frozen=True, slots=True)
class Pending(Data):
    """A call that waits for a person."""

    id: str
    """What `approve`, `deny` and `answer` take."""
    kind: Literal["approval", "question"]
    """An approval waits for `approve` or `deny`, and a question for `answer` or `deny`."""
    name: str
    arguments: dict[str, Any]
    question: str
    """For an approval, empty unless there is something to warn of."""
    conversation_id: str
    """A sub-agent's, if it is the one that waits."""


@dataclass(frozen=True, slots=True)
class StepError(Data):
    """Why a step failed. `str()` gives it as the model reads it."""

    type: str
    message: str
    line: int | None = None
    traceback: str = ""
    hint: str = ""

    def __str__(self) -> str:
        headline = f"{self.type}: {self.message}" if self.message else self.type
        parts = (self.traceback.rstrip("\n"), headline, self.hint and f"Hint: {self.hint}")
        return "\n".join(part for part in parts if part)


@dataclass(frozen=True, slots=True)
class Variable(Data):
    """One of the sandbox's variables: its name, its type's name, and its size in words."""

    name: str
    type: str
    size: str


def error_of(problem: Problem) -> StepError:
    return StepError(problem.type, problem.message, problem.line, problem.traceback, problem.hint)


def pending_of(hold: entries.Hold, contents: Contents | None = None) -> Pending:
    arguments = plain(hold.arguments, contents)
    return Pending(hold.id, hold.kind, hold.name, arguments, hold.text, hold.conversation_id)


def arguments_of(made: entries.CallMade, contents: Contents | None = None) -> dict[str, Any]:
    """By name, or as they were sent (by position too) if the call never passed validation."""
    try:
        if made.arguments:
            return dict(plain(made.arguments, contents))
        args, kwargs = plain(made.raw)
        return {**{str(position): value for position, value in enumerate(args)}, **kwargs}
    except (TypeError, ValueError):
        return {}


def decisions_of(record: CallRecord) -> tuple[DecisionInfo, ...]:
    return tuple(decision_of(decided, hold, record.made.name) for hold, decided in record.decisions)


def decision_of(
    decided: entries.Decided, hold: entries.Hold | None, name: str = ""
) -> DecisionInfo:
    is_question = hold.kind == "question" if hold else bool(decided.text)
    return DecisionInfo(
        id=decided.id,
        name=hold.name if hold else name,
        verdict="denied" if not decided.approved else "answered" if is_question else "approved",
        by=decided.by,
        time=decided.time,
        text=decided.text,
        proposed=plain(hold.arguments) if hold and decided.arguments else None,
        arguments=plain(decided.arguments) if decided.arguments else None,
        rest=decided.rest,
    )


def call_of(record: CallRecord) -> ToolCall:
    call = ToolCall(
        record.made.name, arguments_of(record.made, record.contents), children=record.children
    )
    if record.decisions:
        call.decisions = decisions_of(record)
    if finished := record.finished:
        call.outcome, call.seconds = finished.how, finished.seconds
        if finished.failure:
            call.error = f"{finished.failure.name}: {finished.failure.message}"
        else:
            call.result = plain(finished.value)
    return call


def is_litter(name: str) -> bool:
    return bool(_LITTER.search(name))


def files_of(steps: Iterable[StepRecord]) -> dict[str, File]:
    """What these steps made or changed, as the last of them left it."""
    latest = {name: (v, step.contents) for step in steps for name, v in list(step.files.items())}
    return {
        name: contents.file(version)
        for name, (version, contents) in sorted(latest.items())
        if version and contents and not is_litter(name)
    }
