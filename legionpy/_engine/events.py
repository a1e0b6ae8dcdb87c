"""The events of a turn. `legionpy.events` exports them."""

import copy
from dataclasses import dataclass, fields
from typing import Any, Generic, Self

from legionpy._base.data import View, encoded_whole
from legionpy._base.json import jsonable
from legionpy._engine.results import Output, Result, Step
from legionpy._journal.views import ToolCall
from legionpy._models.protocol import Reply, Usage


@encoded_whole
@dataclass(frozen=True)
class Event(View, Generic[Output]):
    """Something that happened in a turn. Tell the kinds apart with `match`, or by `type`."""

    conversation_id: str

    @property
    def type(self) -> str:
        """The name of its class."""
        return type(self).__name__

    def to_dict(self) -> dict[str, Any]:
        """Its `type` and its fields, as data that strict JSON can hold."""
        names = ("type", *(field.name for field in fields(self)))
        return {name: jsonable(getattr(self, name)) for name in names}

    def __copy__(self) -> Self:
        return copy.deepcopy(self)


@encoded_whole
@dataclass(frozen=True)
class TurnStarted(Event):
    """A turn begins, or continues after a pause or a crash."""

    task: str


@encoded_whole
@dataclass(frozen=True)
class ModelStarted(Event):
    """The model is asked for the step of this number."""

    step: int


@encoded_whole
@dataclass(frozen=True)
class TextDelta(Event):
    """The next piece of the reply's text, which may be prose or code."""

    text: str


@encoded_whole
@dataclass(frozen=True)
class ReasoningDelta(Event):
    """The next piece of the model's thinking."""

    text: str


@encoded_whole
@dataclass(frozen=True)
class ModelFinished(Event):
    """The model's reply is complete. Nothing that it asks for has run yet."""

    reply: Reply
    usage: Usage
    seconds: float

    def to_dict(self) -> dict[str, Any]:
        """As for any event, but without the reply's `native`, which is for its provider alone."""
        data = super().to_dict()
        del data["reply"]["native"]
        return data


@encoded_whole
@dataclass(frozen=True)
class SnippetStarted(Event):
    """This code is about to run, or to go on after a pause or a crash."""

    code: str


@encoded_whole
@dataclass(frozen=True)
class CallStarted(Event):
    """A tool is about to run. A call that the gate refuses has only a `CallFinished`."""

    call: ToolCall


@encoded_whole
@dataclass(frozen=True)
class CallFinished(Event):
    """A call has its outcome: see `call.outcome`, `call.result` and `call.error`."""

    call: ToolCall


@encoded_whole
@dataclass(frozen=True)
class StepFinished(Event):
    """A step is over, whether it succeeded or not."""

    step: Step


@encoded_whole
@dataclass(frozen=True)
class TurnFinished(Event[Output]):
    """The last event, also of a turn that paused or met a limit."""

    result: Result[Output]


# mypy forgets the answer's type when it narrows an `Event` to a subclass, so that is named too.
Streamed = Event[Output] | TurnFinished[Output]
