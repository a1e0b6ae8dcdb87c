"""What `stream` yields, as it happens. Later releases may add kinds of event."""

from legionpy._engine.events import (
    CallFinished,
    CallStarted,
    Event,
    ModelFinished,
    ModelStarted,
    ReasoningDelta,
    SnippetStarted,
    StepFinished,
    TextDelta,
    TurnFinished,
    TurnStarted,
)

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
