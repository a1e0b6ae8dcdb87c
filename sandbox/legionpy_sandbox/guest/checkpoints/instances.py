"""Saves an object by what it holds, so that none of its own methods has a say.

A snippet's `__reduce__` or `__setstate__` could otherwise have state written to any object, and
many classes lose attributes by the recipe that they inherit.
"""

import struct
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from types import GetSetDescriptorType, MemberDescriptorType, SimpleNamespace
from typing import Any, NamedTuple

from legionpy_sandbox.guest.checkpoints.references import Recipe, Unsavable
from legionpy_sandbox.guest.language.names import dunders
from legionpy_sandbox.guest.language.ownership import dict_of, is_class, mro_of

_HOOKS = dunders("reduce reduce_ex getstate setstate getnewargs getnewargs_ex")
_IMMUTABLE_TYPE, _POINTER = 1 << 8, struct.calcsize("P")
_GROUP_PARTS = ("message", "exceptions")
_ERROR_PARTS = ("args", "__cause__", "__context__", "__suppress_context__")


class _Base(NamedTuple):
    """How to get the contents of a builtin out, and in again: at creation, or afterwards."""

    read: Callable[[Any], Any]
    fill: Callable[[Any, Any], object] | None = None


def _refill(base: Any, add: Callable[[Any, Any], object]) -> Callable[[Any, Any], object]:
    return lambda target, items: (base.clear(target), add(target, items))


def _fill_ordered(target: Any, pairs: list[tuple[Any, Any]]) -> None:
    for key, value in pairs:
        OrderedDict.__setitem__(target, key, value)


def _of_deque(items: Any) -> tuple[list[Any], int | None]:
    return list(deque.__iter__(items)), vars(deque)["maxlen"].__get__(items)


_DICT = _Base(lambda mapping: list(dict.items(mapping)), _refill(dict, dict.update))
_NOTHING = _Base(lambda _: None, lambda *_: None)
_BASES: dict[type, _Base] = {
    object: _NOTHING,
    SimpleNamespace: _NOTHING,
    dict: _DICT,
    defaultdict: _DICT,
    OrderedDict: _Base(lambda m: list(OrderedDict.items(m)), _refill(OrderedDict, _fill_ordered)),
    list: _Base(list.copy, _refill(list, list.extend)),
    set: _Base(lambda items: list(set.__iter__(items)), _refill(set, set.update)),
    deque: _Base(_of_deque, lambda target, parts: deque.__init__(target, *parts)),
    tuple: _Base(lambda items: tuple(tuple.__iter__(items))),
    frozenset: _Base(lambda items: list(frozenset.__iter__(items))),
    str: _Base(str.__str__),
    bytes: _Base(lambda data: b"".join([data])),
    int: _Base(int.__int__),
    float: _Base(float.__float__),
}


def native_base(kind: type) -> Any:
    """The nearest ancestor that holds more than slots and a `__dict__`."""
    while kind is not object and _is_written_in_python(kind):
        kind = vars(type)["__base__"].__get__(kind)
    return kind


def is_immutable(cls: type) -> bool:
    """Only compiled code can make such a class."""
    return bool(vars(type)["__flags__"].__get__(cls) & _IMMUTABLE_TYPE)


def _is_written_in_python(cls: type) -> bool:
    size, base = vars(type)["__basicsize__"].__get__, vars(type)["__base__"].__get__(cls)
    if is_immutable(cls):
        return False
    members = dict_of(cls)
    if type(members.get("__new__")) is type(len):  # it is made by C code of its own
        return False
    slots = sum(type(member) is MemberDescriptorType for member in members.values())
    return bool(size(cls) - size(base) <= _POINTER * (slots + 2))


def is_transparent(kind: type) -> bool:
    base = native_base(kind)
    return base in _BASES or (issubclass(base, BaseException) and base.__module__ == "builtins")


def contents_of(value: object) -> Any:
    """What it holds as the list, dict or number that its class is derived from."""
    return _BASES.get(native_base(type(value)), _NOTHING).read(value)


def has_own_recipe(kind: type) -> bool:
    base = native_base(kind)
    written = (cls for cls in mro_of(kind) if not issubclass(base, cls))
    return any(not _HOOKS.isdisjoint(dict_of(cls)) for cls in written)


def has_hooks_of_its_own(value: object) -> bool:
    """Python looks for a recipe among an object's attributes too."""
    has_dict = vars(type)["__dictoffset__"].__get__(type(value)) and not is_class(value)
    return bool(has_dict) and not _HOOKS.isdisjoint(getattr(value, "__dict__", ()))


def is_slot(cls: type, name: str) -> bool:
    """Whether that member is what Python made for it. A class can hide one, but not forge it."""
    member: Any = dict_of(cls).get(name)
    is_native = type(member) is MemberDescriptorType or type(member) is GetSetDescriptorType
    if not is_native or member.__name__ != name:
        return False
    # Since 3.15 classes share the descriptors of these two, which then claim to be `object`'s.
    is_shared = name in ("__dict__", "__weakref__") and member.__objclass__ is object
    return is_shared or member.__objclass__ is cls


def _places(kind: type) -> list[tuple[type, str]]:
    """Where the descriptors of its slots and of its `__dict__` are."""
    found = [
        (cls, name)
        for cls in mro_of(kind)
        for name, member in dict_of(cls).items()
        if type(member) is MemberDescriptorType or name == "__dict__"
        if is_slot(cls, name) and name != "__weakref__"
    ]
    has_dict = vars(type)["__dictoffset__"].__get__(kind) != 0
    if has_dict and not any(name == "__dict__" for _, name in found):
        raise Unsavable
    return [(cls, name) for cls, name in found if not (cls is AttributeError and name == "obj")]


def recipe_maker(kind: type, *, is_a_librarys: bool = False) -> Callable[[Any], Recipe]:
    base, found = native_base(kind), _places(kind)
    is_error, is_group = issubclass(base, BaseException), issubclass(base, BaseExceptionGroup)
    if is_error:
        found = [(cls, name) for cls, name in found if cls is not BaseExceptionGroup]
        found += [(BaseException, name) for name in _ERROR_PARTS]
    how, fill = _BASES.get(base, _NOTHING), _fill_or_upgrade if is_a_librarys else _fill
    places, descriptors = tuple(found), [dict_of(cls)[name] for cls, name in found]

    def recipe(value: Any) -> Recipe:
        attributes = {}
        for position, descriptor in enumerate(descriptors):
            try:
                held = descriptor.__get__(value)
            except AttributeError:  # an empty slot
                continue
            # Setting an OSError's missing file name to None would change its message.
            if not (is_error and held is None and issubclass(base, places[position][0])):
                attributes[position] = held
        contents = how.read(value)
        first: tuple[Any, ...] = () if how.fill else (contents,)
        if is_group:
            first = tuple(vars(BaseExceptionGroup)[name].__get__(value) for name in _GROUP_PARTS)
        state = base, places, contents if how.fill else None, attributes
        return _create, (base, kind, *first), state, None, None, fill

    return recipe


def _create(base: Any, kind: type, *contents: object) -> Any:
    return base.__new__(kind, *contents)


def _fill_or_upgrade(target: Any, state: tuple[type, Any, Any, dict[int, Any]]) -> None:
    """A later version of the library may have gained the means to read this one's objects."""
    _fill(target, state)
    if hasattr(type(target), "__setstate__") and hasattr(target, "__dict__"):
        target.__setstate__(dict(vars(target)))


def _fill(target: object, state: tuple[type, Any, Any, dict[int, Any]]) -> None:
    base, places, contents, attributes = state
    for position, value in attributes.items():
        owner, name = places[position]
        if not is_slot(owner, name):
            raise TypeError(f"{name} is no longer a slot")
        descriptor = dict_of(owner)[name]
        if name == "__dict__" and type(descriptor) is MemberDescriptorType:
            descriptor.__get__(target).update(value)
        else:
            descriptor.__set__(target, value)
    if fill := _BASES.get(base, _NOTHING).fill:
        fill(target, contents)
