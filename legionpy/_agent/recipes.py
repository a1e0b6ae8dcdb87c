"""Names an `output=` type in the log, so that another process can tell it and find it again."""

import functools
import json
import operator
import re
import sys
import types
import typing
from typing import Annotated, Any, Literal, Union

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_IN_JSON = (str, int, bool, types.NoneType)


def name_of(kind: Any) -> str:
    """The same however the type is spelled, and without modules, which differ for a script."""
    origin, arguments = _parts(kind)
    if origin is Union:
        return " | ".join(map(name_of, arguments))
    if origin is Literal:
        return f"Literal[{', '.join(map(repr, arguments))}]"
    if origin and arguments:
        return f"{name_of(origin)}[{', '.join(map(name_of, arguments))}]"
    if kind is types.NoneType:
        return "None"
    return getattr(kind, "__name__", None) or _ADDRESS.sub("", repr(kind))


def recipe_of(kind: Any) -> str:
    """Empty for a type that can't be found by name, such as a class that a function made."""
    try:
        return json.dumps(_describe(kind), separators=(",", ":"))
    except (AttributeError, LookupError):
        return ""


def type_from(recipe: str) -> Any:
    """None if this process doesn't have it. Stored text never makes it import a module."""
    try:
        return _build(json.loads(recipe))
    except (AttributeError, LookupError, TypeError, ValueError):
        return None


def _parts(kind: Any) -> tuple[Any, tuple[Any, ...]]:
    generic = getattr(kind, "__pydantic_generic_metadata__", None)
    if isinstance(kind, type) and generic and generic["origin"]:
        return generic["origin"], generic["args"]
    origin = typing.get_origin(kind)
    return Union if origin is types.UnionType else origin, typing.get_args(kind)


def _describe(kind: Any) -> Any:
    origin, arguments = _parts(kind)
    if kind is None or kind is types.NoneType:
        return None
    if kind is ...:
        return "..."
    if origin is Literal and all(type(each) in _IN_JSON for each in arguments):
        return ["literal", *arguments]
    if origin is Union:
        return ["union", *map(_describe, arguments)]
    if origin in (Annotated, Literal):
        raise LookupError("Constraints, validators and members have no names.")
    if origin:
        return [_describe(origin), *map(_describe, arguments)] if arguments else _describe(origin)
    name = f"{kind.__module__}:{getattr(kind, '__qualname__', None) or kind.__name__}"
    if _build(name) is not kind:
        raise LookupError("Its name stands for something else.")
    return name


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
    found = sys.modules[module]
    for name in path.split("."):
        found = vars(found)[name]
    return found
