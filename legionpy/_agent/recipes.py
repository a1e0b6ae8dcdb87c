"""Names an `output=` type in the log, so that another process can tell it and find it again."""

import functools
import json
import operator
import re
import sys
import types
import typing
from typing import Any, Literal, Union

# A module's name differs between a script and its import, and an address between two runs.
_INCIDENTAL = re.compile(r"(?:\w+\.|<locals>\.)+(?=[^\W\d]|<)| at 0x[0-9a-fA-F]+")


def name_of(kind: Any) -> str:
    return kind.__name__ if isinstance(kind, type) else _INCIDENTAL.sub("", repr(kind))


def recipe_of(kind: Any) -> str:
    """Empty for a type that can't be found by name, such as a class that a function made."""
    try:
        recipe = json.dumps(_describe(kind), separators=(",", ":"))
    except (AttributeError, TypeError):
        return ""
    return recipe if type_from(recipe) == kind else ""


def type_from(recipe: str) -> Any:
    """None if this process doesn't have it. Stored text never makes it import a module."""
    try:
        return _build(json.loads(recipe))
    except (AttributeError, LookupError, TypeError, ValueError):
        return None


def _describe(kind: Any) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    generic = getattr(kind, "__pydantic_generic_metadata__", None)
    if generic and generic["origin"]:
        origin, arguments = generic["origin"], generic["args"]
    if kind is None or kind is types.NoneType:
        return None
    if kind is ...:
        return "..."
    if origin is Literal:
        return ["literal", *arguments]
    if origin in (Union, types.UnionType):
        return ["union", *map(_describe, arguments)]
    if origin is typing.Annotated:
        raise TypeError("Its constraints and validators have no names.")
    if origin:
        return [_describe(origin), *map(_describe, arguments)]
    return f"{kind.__module__}:{getattr(kind, '__qualname__', None) or kind.__name__}"


def _build(recipe: Any) -> Any:
    match recipe:
        case None:
            return types.NoneType
        case "...":
            return ...
        case ["literal", *values]:
            return operator.getitem(Literal, tuple(values))
        case ["union", *members]:
            return functools.reduce(operator.or_, map(_build, members))
        case [origin, *arguments]:
            return _build(origin)[tuple(map(_build, arguments))]
    module, _, path = recipe.partition(":")
    return functools.reduce(
        lambda found, name: vars(found)[name], path.split("."), sys.modules[module]
    )
