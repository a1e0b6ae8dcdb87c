"""Tells what the snippets defined from what they were given.

Nothing here asks an object about itself: `__class__`, `__mro__`, `__eq__` and `__hash__` can all
be overridden, so types are read through their C descriptors and compared by identity.
"""

import collections.abc
import sys
import typing
from abc import ABC
from collections.abc import Callable, Iterator, Mapping
from types import FunctionType, GenericAlias, MethodType, ModuleType
from typing import Any, NamedTuple

from legionpy_sandbox.guest.language.names import exact, is_private, words

# The snippets' `__name__`. Every way of making a class copies this very object into `__module__`,
# which marks the class as theirs. A tool's class from the host's __main__ has only an equal one.
MAIN = "".join(["__main", "__"])

STEP_PREFIX = "<step "
LOADED_PREFIX = "<loaded "  # source that a tool gave
EVALUATED = "<evaluated>"  # the file name of what eval() and exec() compile
GENERATED = "<generated>"  # and of the methods that dataclasses writes
SNIPPET_FILES = (STEP_PREFIX, LOADED_PREFIX, EVALUATED, GENERATED)

mro_of: Callable[[type], tuple[type, ...]] = vars(type)["__mro__"].__get__
dict_of: Callable[[type], Mapping[str, Any]] = vars(type)["__dict__"].__get__
name_of: Callable[[type], str] = vars(type)["__name__"].__get__
_flags_of: Callable[[type], int] = vars(type)["__flags__"].__get__
_qualname_of: Callable[[type], str] = vars(type)["__qualname__"].__get__
_IMMUTABLE = 1 << 8  # only a class written in C has this flag
_class_of_super: Callable[[object], type | None] = vars(super)["__self_class__"].__get__

# These pass attribute access on to some other object.
FORWARDERS: tuple[type, ...] = (GenericAlias, vars(typing)["_BaseGenericAlias"], super, ModuleType)

_COLLECTION_BASES = [getattr(collections.abc, name) for name in vars(collections.abc)["__all__"]]
_BASES_WITHOUT_SECRETS = frozenset(
    map(id, (ABC, typing.Generic, typing.Protocol, *_COLLECTION_BASES))
)
_ENUM_API = words("""
    _name_ _value_ _missing_ _generate_next_value_ _member_names_ _member_map_ _value2member_map_
    _add_alias_ _add_value_alias_
""")


class Heritage(NamedTuple):
    """What a class has from bases that the snippets didn't define."""

    cls: type  # keeps the id in use
    names: frozenset[str]
    has_hook: bool  # a __getattr__ or __getattribute__ written in Python
    is_plain: bool  # so little that every private name of an instance is the snippets' own


_heritages: dict[int, Heritage] = {}


def forget_classes() -> None:
    _heritages.clear()


def is_class(obj: object) -> bool:
    return issubclass(type(obj), type)


def is_own_class(cls: type) -> bool:
    return dict_of(cls).get("__module__") is MAIN and not issubclass(cls, FORWARDERS)


def is_own_function(obj: object) -> bool:
    if type(obj) is MethodType:
        obj = obj.__func__
    if type(obj) is not FunctionType:
        return False
    return obj.__code__.co_filename.startswith(SNIPPET_FILES)


def is_own(obj: Any) -> bool:
    """Whether this is a function or class of the snippets, or an instance of such a class."""
    if type(obj) is FunctionType:
        return is_own_function(obj)
    return is_own_class(obj if is_class(obj) else type(obj))


def is_imported(cls: type) -> bool:
    """Whether a module really defined it. A snippet's class can claim any `__module__`."""
    if _flags_of(cls) & _IMMUTABLE:
        return True
    module = dict_of(cls).get("__module__")
    if type(module) is not str or module == MAIN:
        return False
    found = sys.modules.get(module)
    return type(found) is ModuleType and vars(found).get(exact(_qualname_of(cls))) is cls


def may_be_crafted(obj: object) -> bool:
    """Whether a snippet may have chosen how it answers. Not being theirs proves nothing."""
    return is_own(obj) or issubclass(type(obj), FORWARDERS) or not is_imported(type(obj))


def is_or_wraps_own(obj: object) -> bool:
    """What a decorator such as functools.cache made of a snippet's function counts as theirs."""
    return is_own(obj) or is_own_function(obj) or is_own_function(getattr(obj, "__wrapped__", None))


def behind_super(obj: object) -> object:
    return _class_of_super(obj) if type(obj) is super else obj


def owns_attribute(obj: Any, name: str) -> bool:
    """Whether the object is the snippets' own and has this name from none of its other bases."""
    obj = behind_super(obj)
    if not is_own(obj) or name in heritage(type(obj)).names:
        return False
    return not (is_class(obj) and name in heritage(obj).names)


def heritage(cls: type) -> Heritage:
    known = _heritages.get(id(cls))
    if known is None:
        bases = [base for base in mro_of(cls) if not is_own_class(base)]
        names = frozenset(name for base in bases for name in _names_used_by(base)) - _ENUM_API
        has_hook = any(
            type(dict_of(base).get(hook)) is FunctionType
            for base in bases
            for hook in ("__getattr__", "__getattribute__")
        )
        is_plain = not (has_hook or issubclass(cls, type) or any(map(is_private, names)))
        known = _heritages[id(cls)] = Heritage(cls, names, has_hook, is_plain)
    return known


def _names_used_by(cls: type) -> Iterator[str]:
    """Its own attributes, and the private ones that its methods keep on instances."""
    if id(cls) in _BASES_WITHOUT_SECRETS:
        return
    for name, member in dict_of(cls).items():
        if type(name) is str and name != "_abc_impl":
            yield name
        if type(member) is property:
            member = member.fget
        elif type(member) is classmethod or type(member) is staticmethod:
            member = member.__func__
        if type(member) is FunctionType:
            yield from filter(is_private, member.__code__.co_names)
