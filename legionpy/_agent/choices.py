"""A turn's own model and output type: what the log says of them, and finding them again."""

import contextlib
import weakref
from dataclasses import dataclass, field
from typing import Any

from legionpy._agent.output import AnswerType
from legionpy._agent.recipes import type_from
from legionpy._agent.request import TurnRequest
from legionpy._agent.setup import Setup
from legionpy._base.errors import ConfigError
from legionpy._journal.entries import ModelChoice, OutputChoice, TurnStarted
from legionpy._models.protocol import Model

_UNTYPED = AnswerType(None)
_MOST_SHARED = 10_000


@dataclass(slots=True)
class Choices:
    """One conversation's. The agent's model or type never stands in for a turn's own."""

    setup: Setup
    _latest: dict[str, Setup] = field(default_factory=dict)  # by id, of the one that can go on
    _types: dict[str, AnswerType] = field(default_factory=dict)  # by the id of their turn

    def for_new_turn(self, request: TurnRequest) -> tuple[Setup, ModelChoice | None, OutputChoice]:
        given, setup = request.model, self.setup
        model = choice = None
        if isinstance(given, str):
            model, choice = setup.model_named(given), ModelChoice(given, is_spec=True)
        elif given is not None and not setup.has_model(given):
            model, choice = given, ModelChoice(given.name)
        output = request.output.choice if request.output else OutputChoice(setup.answer_type.name)
        return setup.for_turn(model, request.output), choice, output

    def remember(self, started: TurnStarted, setup: Setup) -> None:
        self._latest = {started.id: setup}
        if started.model:
            self._share(started, "model", setup.model)
        if started.output and started.output.is_own:
            self._types[started.id] = setup.answer_type
            self._share(started, "output", setup.answer_type.kind)

    def setup_of(self, started: TurnStarted) -> Setup:
        """Of a turn that has just been remembered or taken up."""
        return self._latest[started.id]

    def take_up(self, started: TurnStarted, request: TurnRequest) -> None:
        """For a turn that goes on. Raises unless it can do so as it began."""
        setup = self.setup.for_turn(
            self._model_for(started, request.model), self._type_for(started, request.output)
        )
        self.remember(started, setup)

    def type_of_answer(self, started: TurnStarted) -> AnswerType:
        """Where the type that it was given under is not at hand, it stays plain data."""
        recorded, agents = started.output, self.setup.answer_type
        if recorded and recorded.is_own:
            return self._own_type(started, recorded) or _UNTYPED
        return agents if recorded is None or recorded.name == agents.name else _UNTYPED

    def _model_for(self, started: TurnStarted, given: str | Model | None) -> Model | None:
        recorded, setup = started.model, self.setup
        model = setup.model_named(given) if isinstance(given, str) else given
        if recorded is None:
            if model is not None and model.name != setup.model.name:
                raise _differs("model", setup.model.name, model.name)
            return None if model is None or isinstance(given, str) else model
        if model is not None:
            name = setup.model_named(recorded.name).name if recorded.is_spec else recorded.name
            if model.name != name:
                raise _differs("model", name, model.name)
            return model
        if known := self._latest.get(started.id):
            return known.model
        if recorded.is_spec:
            return setup.model_named(recorded.name)
        kept: Model | None = self._shared(started, "model")
        if kept is None:
            raise ConfigError(
                f"This turn was started with a model of its own, {recorded.name!r}, which can't "
                'be stored. Pass it as model= again. One given as "PROVIDER:NAME" needs no passing.'
            )
        return kept

    def _type_for(self, started: TurnStarted, given: AnswerType | None) -> AnswerType | None:
        recorded = started.output
        name = recorded.name if recorded else self.setup.answer_type.name
        if given and given.name != name:
            raise _differs("output", name, given.name)
        if given or not (recorded and recorded.is_own):
            return given
        if (found := self._own_type(started, recorded)) is None:
            raise ConfigError(
                f"This turn was started with output={name}, and this process doesn't have that "
                "type as it was then. Pass it as output= again."
            )
        return found

    def _own_type(self, started: TurnStarted, recorded: OutputChoice) -> AnswerType | None:
        if started.id not in self._types:
            kind = self._shared(started, "output")
            if (found := find_type(recorded, kind, self.setup.answer_type)) is None:
                return None
            self._types[started.id] = found
        return self._types[started.id]

    def _share(self, started: TurnStarted, what: str, value: Any) -> None:
        """With the agent, since a paused conversation is mostly let go and opened again."""
        shared = self.setup.of_turns
        with contextlib.suppress(TypeError):  # it can't be referred to weakly
            shared[started.id, what] = weakref.ref(value)
        if len(shared) > _MOST_SHARED:
            shared.popitem(last=False)

    def _shared(self, started: TurnStarted, what: str) -> Any:
        reference = self.setup.of_turns.get((started.id, what))
        return reference() if reference else None


def find_type(recorded: OutputChoice, known: Any, agents: AnswerType) -> AnswerType | None:
    kind = type_from(recorded.recipe) if known is None else known
    with contextlib.suppress(ConfigError):  # its name now stands for something else
        found = agents if kind is None else AnswerType(kind)
        choice = found.choice
        if (choice.name, choice.schema) == (recorded.name, recorded.schema):
            return found
    return None


def _differs(option: str, then: str, now: str) -> ConfigError:
    return ConfigError(
        f"This turn was started with {option}={then}, so it can't go on with {now}. Pass the same "
        "again, or cancel() the turn and send the task anew."
    )
