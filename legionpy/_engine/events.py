"""The events of a turn. `legionpy.events` exports them."""

from dataclasses import dataclass

from legionpy._engine.results import Result, Step
from legionpy._journal.views import ToolCall
from legionpy._models.protocol import Reply, Usage


@dataclass(frozen=True)
class Event:
    conversation_id: str


@dataclass(frozen=True)
class TurnStarted(Event):
    """A turn begins, or continues after a pause or a crash."""

    task: str


@dataclass(frozen=True)
class ModelStarted(Event):
    step: int


@dataclass(frozen=True)
class TextDelta(Event):
    text: str


@dataclass(frozen=True)
class ReasoningDelta(Event):
    text: str


@dataclass(frozen=True)
class ModelFinished(Event):
    reply: Reply
    usage: Usage
    seconds: float


@dataclass(frozen=True)
class SnippetStarted(Event):
    code: str


@dataclass(frozen=True)
class CallStarted(Event):
    """A tool is about to run. A call that the gate refuses has only a `CallFinished`."""

    call: ToolCall


@dataclass(frozen=True)
class CallFinished(Event):
    call: ToolCall


@dataclass(frozen=True)
class StepFinished(Event):
    step: Step


@dataclass(frozen=True)
class TurnFinished(Event):
    """The last event, also of a turn that paused or met a limit."""

    result: Result
