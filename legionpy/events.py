"""What `stream` yields, as it happens. Later releases may add kinds of event."""

from dataclasses import dataclass as _dataclass

from legionpy._engine import results as _results
from legionpy._models import protocol as _protocol

__all__ = [
    "CallFinished",
    "CallStarted",
    "Event",
    "ModelFinished",
    "ModelStarted",
    "ReasoningDelta",
    "SnippetStarted",
    "StepFinished",
    "TextDelta",
    "TurnFinished",
    "TurnStarted",
]


@_dataclass(frozen=True)
class Event:
    conversation_id: str


@_dataclass(frozen=True)
class TurnStarted(Event):
    """A turn begins, or continues after a pause or a crash."""

    task: str


@_dataclass(frozen=True)
class ModelStarted(Event):
    step: int


@_dataclass(frozen=True)
class TextDelta(Event):
    text: str


@_dataclass(frozen=True)
class ReasoningDelta(Event):
    text: str


@_dataclass(frozen=True)
class ModelFinished(Event):
    reply: _protocol.Reply
    usage: _protocol.Usage
    seconds: float


@_dataclass(frozen=True)
class SnippetStarted(Event):
    code: str


@_dataclass(frozen=True)
class CallStarted(Event):
    """A tool is about to run. A call that the gate refuses has only a `CallFinished`."""

    call: _results.ToolCall


@_dataclass(frozen=True)
class CallFinished(Event):
    call: _results.ToolCall


@_dataclass(frozen=True)
class StepFinished(Event):
    step: _results.Step


@_dataclass(frozen=True)
class TurnFinished(Event):
    """The last event, also of a turn that paused or met a limit."""

    result: _results.Result
