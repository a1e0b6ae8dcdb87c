"""What a caller sends with a task."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypedDict

from legionpy import _models
from legionpy._agent.instructions import Instructions, check_instructions
from legionpy._agent.output import AnswerType
from legionpy._base.errors import ConfigError, optional
from legionpy._base.limits import Budget
from legionpy._base.text import storable
from legionpy._engine.given_files import FileSource, FileSources, listed
from legionpy._engine.inputs import check_context, check_inputs, untrusted_in, without_marks
from legionpy._engine.settings import names_in
from legionpy._models.protocol import Image, Model
from legionpy._tools import Component, ToolSet


class _Unstored(TypedDict, total=False):
    context: Mapping[str, Any] | None
    tools: Iterable[Any]
    components: Iterable[Component]
    model: str | Model | None


class ResumeOptions(_Unstored, total=False):
    """What a store can't hold, and so has to be given again to continue a turn."""

    output: Any


class TurnOptions(_Unstored, total=False):
    """Besides `output`, which is a parameter of its own since it decides the type of the result."""

    instructions: Instructions | None
    inputs: Mapping[str, Any] | None
    files: FileSources | None
    images: Iterable[Image | str | os.PathLike[str]]
    without: Iterable[str]
    budget: Budget | None


@dataclass(slots=True)
class TurnRequest:
    task: str = ""
    key: str | None = None
    inputs: Mapping[str, Any] | None = None
    context: Mapping[str, Any] | None = None
    images: tuple[Image, ...] = ()
    tools: ToolSet = field(default_factory=ToolSet)
    without: tuple[str, ...] = ()
    components: tuple[Component, ...] = ()
    budget: Budget | None = None
    files: tuple[FileSource, ...] = ()
    # The turn's own. None stands for the agent's.
    instructions: Instructions | None = None
    model: str | Model | None = None
    output: AnswerType | None = None
    untrusted: tuple[str, ...] = ()  # the inputs and files that were marked


def new_turn(task: str, options: Mapping[str, Any], key: str | None = None) -> TurnRequest:
    if not isinstance(task, str):
        raise ConfigError(
            f"The task must be text, not a {type(task).__name__}. Pass data as inputs={{...}}."
        )
    request = _checked(options, TurnOptions.__optional_keys__ | {"output"})
    if not task.strip() and not request.images:
        raise ConfigError("The task is empty. Say what the agent should do.")
    if optional("key", key, str) == "":
        raise ConfigError("A message's key can't be empty. Leave it out instead.")
    request.task, request.key = storable(task), key and storable(key)
    return request


def resumption(options: Mapping[str, Any]) -> TurnRequest:
    return _checked(options, ResumeOptions.__optional_keys__)


def _checked(options: Mapping[str, Any], known: frozenset[str]) -> TurnRequest:
    for name in options.keys() - known:
        raise TypeError(f"Unexpected option {name!r}. The options: {', '.join(sorted(known))}.")
    given = {name: value for name, value in options.items() if value is not None}
    check_context(given.get("context"))
    check_inputs(given.get("inputs"))
    instructions, model = given.get("instructions"), given.get("model")
    files = listed(given.get("files"))
    return TurnRequest(
        inputs=without_marks(given.get("inputs")),
        untrusted=untrusted_in(given.get("inputs"), files),
        context=given.get("context"),
        images=tuple(map(_image, _several(given.get("images", ())))),
        tools=ToolSet(given.get("tools", ())),
        without=names_in("without", given.get("without", ())),
        components=tuple(map(_component, _several(given.get("components", ())))),
        budget=optional("budget", given.get("budget"), Budget),
        instructions=None if instructions is None else check_instructions(instructions),
        model=model if model is None or isinstance(model, str) else _models.resolve(model),
        output=AnswerType(given["output"]) if "output" in given else None,
        files=files,
    )


def _several(items: Any) -> Iterable[Any]:
    is_one = isinstance(items, str | bytes | Component) or not isinstance(items, Iterable)
    return [items] if is_one else items


def _image(item: object) -> Image:
    if isinstance(item, Image):
        return item
    if not isinstance(item, str | os.PathLike):
        raise ConfigError(f"images= takes paths or legionpy.Image, not a {type(item).__name__}.")
    try:
        return Image.open(item)
    except OSError as error:
        raise ConfigError(f"Can't read the image {item}: {error.strerror}.") from None


def _component(item: object) -> Component:
    if not isinstance(item, Component):
        raise ConfigError(
            f"components= takes instances of a legionpy.Component subclass, not {item!r}. "
            "Pass plain tools as tools=."
        )
    return item
