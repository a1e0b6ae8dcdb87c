"""The events of a turn. `legionpy.events` exports them."""

import copy
from dataclasses import dataclass, field
from typing import Any, Generic, Self

from legionpy._base.data import View, no_dataclass
from legionpy._base.json import jsonable
from legionpy._engine.results import Output, Result, Step
from legionpy._journal.views import ToolCall
from legionpy._models.protocol import Reply, Usage


@dataclass(frozen=True)
class Event(View, Generic[Output]):
    """Something that happened in a turn. Tell the kinds apart with `match`, or by `type`."""

    type: str = field(init=False, repr=False)  # the name of its class
    conversation_id: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "type", type(self).__name__)

    def to_dict(self) -> dict[str, Any]:
        """Its `type` and its other fields, as data that strict JSON can hold."""
        return {name: jsonable(getattr(self, name)) for name in ("type", *self.__match_args__)}

    def __copy__(self) -> Self:
        return copy.deepcopy(self)


@dataclass(frozen=True)
class TurnStarted(Event):
    """A turn begins, or continues after a pause or a crash."""

    task: str


@dataclass(frozen=True)
class ModelStarted(Event):
    """The model is asked for the step of this number."""

    step: int


@dataclass(frozen=True)
class TextDelta(Event):
    """The next piece of the reply's text, which may be prose or code."""

    text: str


@dataclass(frozen=True)
class ReasoningDelta(Event):
    """The next piece of the model's thinking."""

    text: str


@no_dataclass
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


@dataclass(frozen=True)
class SnippetStarted(Event):
    """This code is about to run, or to go on after a pause or a crash."""

    code: str


@no_dataclass
@dataclass(frozen=True)
class CallStarted(Event):
    """A tool is about to run. A call that the gate refuses has only a `CallFinished`."""

    call: ToolCall


@no_dataclass
@dataclass(frozen=True)
class CallFinished(Event):
    """A call has its outcome: see `call.outcome`, `call.result` and `call.error`."""

    call: ToolCall


@dataclass(frozen=True)
class StepFinished(Event):
    """A step is over, whether it succeeded or not."""

    step: Step


@dataclass(frozen=True)
class TurnFinished(Event[Output]):
    """The last event, also of a turn that paused or met a limit."""

    result: Result[Output]


# mypy forgets the answer's type when it narrows an `Event` to a subclass, so that is named too.
Streamed = Event[Output] | TurnFinished[Output]
