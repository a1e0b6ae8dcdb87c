"""Closes the routes through standard classes and functions that snippets hold as they are.

Each of these reads an attribute whose name, or a `__dict__` whose owner, a snippet can choose.
They keep working as before for ordinary objects, since libraries use them too.
"""

import collections
import copy
import dataclasses
import enum
import functools
import pprint
import typing
from collections.abc import Callable
from types import FunctionType, GenericAlias, SimpleNamespace
from typing import Any

from legionpy_sandbox.language.attributes import get_attribute, read, require_own
from legionpy_sandbox.language.names import dunders, exact, is_dunder, is_harmless, is_private
from legionpy_sandbox.language.ownership import FORWARDERS, is_class, is_own

_LOOKUPS_OF_DATACLASSES = dunders("annotate dataclass_params weakrefoffset dictoffset")


def patch_standard_library() -> None:
    for name in ("format", "format_map"):
        setattr(collections.UserString, name, _user_string_method(name))
    for cls in (collections.UserDict, collections.UserList):
        _wrap(cls, "__copy__", _refusing_forwarders)
    _wrap(functools.cached_property, "__get__", _refusing_forwarders)
    _wrap(typing.ForwardRef, "__init__", _refusing_other_classes)
    _wrap(enum.property, "__get__", _with_checked_getattr)
    _wrap(copy, "_reconstruct", _checking_state)
    vars(dataclasses)["getattr"] = vars(pprint)["getattr"] = _get_field
    printers, key = vars(pprint.PrettyPrinter)["_dispatch"], SimpleNamespace.__repr__
    printers[key] = _refusing_forwarders(printers[key])


def _wrap(owner: object, name: str, wrapper: Callable[[Any], Any]) -> None:
    setattr(owner, name, wrapper(vars(owner)[name]))


def _user_string_method(name: str) -> Callable[..., Any]:
    return lambda self, /, *args, **kwargs: read(self.data, name)(*args, **kwargs)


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


def _with_checked_getattr(function: FunctionType) -> FunctionType:
    scope = {**function.__globals__, "getattr": get_attribute}
    return FunctionType(function.__code__, scope, None, function.__defaults__, function.__closure__)


def _may_be_crafted(obj: object) -> bool:
    return is_own(obj) or issubclass(type(obj), FORWARDERS)


def _get_field(obj: object, name: str, /, *default: object) -> Any:
    """`getattr` for code that takes the names from `__dataclass_fields__`."""
    name = exact(name)
    is_doubtful = _may_be_crafted(obj) or (is_dunder(name) and not is_class(obj))
    if is_doubtful and name not in _LOOKUPS_OF_DATACLASSES:
        return get_attribute(obj, name, *default)
    return getattr(obj, name, *default)


def _checking_state(reconstruct: Callable[..., Any]) -> Callable[..., Any]:
    """A snippet's `__reduce__` could name any object as the copy, and have state written to it."""

    def checked(original: object, memo: Any, make: Any, *recipe: Any, **options: Any) -> Any:
        if len(recipe) < 2 or recipe[1] is None or not _may_be_crafted(original):
            return reconstruct(original, memo, make, *recipe, **options)

        def make_own(*args: object) -> object:
            made = make(*args)
            require_own(made, "restoring state in a copy")
            return made

        arguments, state, *items = recipe
        state = _with_checked_slots(original, state)
        return reconstruct(original, memo, make_own, arguments, state, *items, **options)

    return checked


def _with_checked_slots(original: object, state: Any) -> Any:
    """The default state holds whichever attributes the class lists in `__slotnames__`."""
    if type(state) is not tuple or len(state) != 2 or type(state[1]) is not dict:
        return state
    slots = dict(state[1])
    for key in slots:
        if issubclass(type(key), str) and not (is_harmless(name := exact(key)) or is_private(name)):
            slots[key] = read(original, name)
    return state[0], slots
