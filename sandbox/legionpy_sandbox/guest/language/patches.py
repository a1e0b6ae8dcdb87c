"""Closes the routes through standard classes and functions that snippets hold as they are.

Each of these reads an attribute whose name, or a `__dict__` whose owner, a snippet can choose.
They keep working as before for ordinary objects, since libraries use them too.
"""

import collections
import copy
import dataclasses
import enum
import functools
import operator
import pprint
import typing
from collections.abc import Callable
from types import FunctionType, GenericAlias, SimpleNamespace
from typing import Any

from legionpy_sandbox.guest.language.attributes import get_attribute, read
from legionpy_sandbox.guest.language.copying import patch_copy
from legionpy_sandbox.guest.language.guarded_classes import is_becoming_a_dataclass
from legionpy_sandbox.guest.language.names import dunders, exact, is_dunder
from legionpy_sandbox.guest.language.ownership import is_class, may_be_crafted

_LOOKUPS_OF_DATACLASSES = dunders("annotate dataclass_params weakrefoffset dictoffset")


def patch_standard_library() -> None:
    for name in ("format", "format_map"):
        setattr(collections.UserString, name, _user_string_method(name))
    for cls in (collections.UserDict, collections.UserList):
        setattr(cls, "__copy__", _refusing_forwarders(_user_collection_copier(cls)))  # noqa: B010
    _wrap(functools.cached_property, "__get__", _refusing_forwarders)
    _wrap(typing.ForwardRef, "__init__", _refusing_other_classes)
    _wrap(enum.property, "__get__", _with_checked_getattr)
    setattr(vars(typing)["_GenericAlias"], "__reduce__", _reduce_alias)  # noqa: B010
    patch_copy()
    vars(dataclasses)["getattr"] = vars(pprint)["getattr"] = _get_field
    printers, key = vars(pprint.PrettyPrinter)["_dispatch"], SimpleNamespace.__repr__
    printers[key] = _refusing_forwarders(printers[key])


def _wrap(owner: object, name: str, wrapper: Callable[[Any], Any]) -> None:
    setattr(owner, name, wrapper(vars(owner)[name]))


def _user_string_method(name: str) -> Callable[..., Any]:
    return lambda self, /, *args, **kwargs: read(self.data, name)(*args, **kwargs)


def _user_collection_copier(base: type) -> Callable[[Any], Any]:
    """The original writes the state into whatever object a subclass's `__new__` returns."""

    def __copy__(self: Any) -> Any:
        kind: Any = type(self)
        if not type.__subclasscheck__(base, kind) or type(made := kind.__new__(kind)) is not kind:
            raise TypeError(f"only a {base.__name__} whose __new__ gives its own class is copied")
        vars(made).update(vars(self), data=copy.copy(vars(self)["data"]))
        return made

    return __copy__


def _refusing_forwarders(method: Callable[..., Any]) -> Callable[..., Any]:
    """The `__dict__` of `list[int]` is that of `list`, with nothing filtered out."""

    def checked(*args: object, **kwargs: object) -> Any:
        for value in (*args[:2], *kwargs.values()):
            if issubclass(type(value), (GenericAlias, super)):
                raise TypeError(f"{method.__qualname__} can't be used on an alias or on super()")
        return method(*args, **kwargs)

    return checked


def _refusing_other_classes(initialise: Callable[..., None]) -> Callable[..., None]:
    """A forward reference compiles its text without the policy, and keeps the code on `self`."""

    def checked(self: object, /, *args: object, **kwargs: object) -> None:
        if type(self) is not typing.ForwardRef:
            raise TypeError("ForwardRef can't initialise an object of another class")
        initialise(self, *args, **kwargs)

    return checked


def _reduce_alias(alias: Any) -> tuple[Any, ...]:
    """The original looks the name up among all of typing's globals, the real builtins included."""
    origin, args = alias.__origin__, alias.__args__
    if (name := alias._name) and (name := exact(name)) in vars(typing)["__all__"]:
        origin = vars(typing)[name]
    return operator.getitem, (
        origin,
        args[0] if len(args) == 1 and type(args[0]) is not tuple else args,
    )


def _with_checked_getattr(function: FunctionType) -> FunctionType:
    scope = {**function.__globals__, "getattr": get_attribute}
    return FunctionType(function.__code__, scope, None, function.__defaults__, function.__closure__)


def _get_field(obj: object, name: str, /, *default: object) -> Any:
    """`getattr` for code that takes the names from `__dataclass_fields__`."""
    name = exact(name)
    is_doubtful = may_be_crafted(obj) or (
        is_becoming_a_dataclass(obj) if is_class(obj) else is_dunder(name)
    )
    if is_doubtful and name not in _LOOKUPS_OF_DATACLASSES:
        return get_attribute(obj, name, *default)
    return getattr(obj, name, *default)
