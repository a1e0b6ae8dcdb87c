"""`copy` reads and writes private state by a recipe and a memo, and snippets have a say in both."""

import copy
import os
from collections.abc import Callable
from typing import Any

from legionpy_sandbox.guest.language.attributes import read, require_own
from legionpy_sandbox.guest.language.names import dunders, exact, is_harmless, is_private
from legionpy_sandbox.guest.language.ownership import (
    FORWARDERS,
    is_class,
    is_imported,
    is_own_class,
    may_be_crafted,
)

_SECRET = int.from_bytes(os.urandom(16))
_REDUCERS = dunders("reduce reduce_ex")
_real_deepcopy = copy.deepcopy
_real_reconstruct = vars(copy)["_reconstruct"]


def patch_copy() -> None:
    vars(copy).update(id=_memo_key, deepcopy=_deepcopy_for_libraries, _reconstruct=_reconstruct)


def _memo_key(obj: object) -> int:
    """An address can be guessed, so it is the key only where a `__deepcopy__` may rely on that.

    Under any other key a snippet could fetch private state from the memo, or plant its own.
    """
    kind = type(obj)
    if (is_own_class(kind) or hasattr(kind, "__deepcopy__")) and not is_class(obj):
        return id(obj)
    return id(obj) ^ _SECRET


class _Memo(dict[int, Any]):
    """Every `__deepcopy__` sees the memo, and a plain one lists the state of what was copied."""

    def __init__(self) -> None:
        self._copies: dict[int, Any] = {}

    def get(self, key: int, default: Any = None, /) -> Any:
        return self._copies.get(key, default)

    def __getitem__(self, key: int) -> Any:
        return self._copies[key]

    def __setitem__(self, key: int, value: object) -> None:
        self._copies[key] = value
        if type(key) is int and key == id(value):  # the idiom for "share this, don't copy it"
            self._copies[_memo_key(value)] = value

    def __contains__(self, key: object) -> bool:
        return key in self._copies

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, ()


def deepcopy(x: Any, memo: Any = None) -> Any:
    if type(memo) is not _Memo:
        given, memo = memo or {}, _Memo()
        for key, value in given.items():
            if type(key) is int:  # another kind of key would be shown those that it collides with
                memo[key] = value
    return _real_deepcopy(x, memo)


def _deepcopy_for_libraries(x: Any, memo: Any = None) -> Any:
    """What `dataclasses.asdict` copies may hold a snippet's `__deepcopy__` too."""
    return _real_deepcopy(x, _Memo() if memo is None else memo)


def _reconstruct(original: object, memo: Any, make: Any, *recipe: Any, **options: Any) -> Any:
    """A snippet's `__reduce__` could name any object as the copy, and have state written to it."""
    if make is getattr:  # a builtin's method or descriptor, to be looked up on a copy of its owner
        return original
    if len(recipe) >= 2 and recipe[1] is not None and _may_choose_its_recipe(original):
        arguments, state, *items = recipe
        make = _making_own(make, type(original))
        recipe = (arguments, _with_checked_slots(original, state), *items)
    return _real_reconstruct(original, memo, make, *recipe, **options)


def _may_choose_its_recipe(obj: object) -> bool:
    return may_be_crafted(obj) or not _REDUCERS.isdisjoint(getattr(obj, "__dict__", {}).keys())


def _making_own(make: Callable[..., object], kind: type) -> Callable[..., object]:
    def checked(*args: object) -> object:
        made = make(*args)
        # Some classes belong to no module, such as those that stand in for a tool's exceptions.
        if type(made) is not kind or is_imported(kind) or issubclass(kind, (type, *FORWARDERS)):
            require_own(made, "restoring state in a copy")
        return made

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
