"""Class patterns read attributes, and a class chooses which through `__match_args__`."""

from datetime import date
from types import MethodType
from typing import Any

from legionpy_sandbox.guest.language.attributes import read
from legionpy_sandbox.guest.language.names import WATCHED, is_harmless, is_private
from legionpy_sandbox.guest.language.ownership import (
    FORWARDERS,
    heritage,
    is_class,
    is_own,
    owns_attribute,
)

_MATCH_THEMSELVES = (bytearray, bytes, dict, float, frozenset, int, list, set, str, tuple)

# On these a watched name may give a harmless value now, and the unchecked one a moment later.
_WATCHED_KINDS = (str, date, type, AttributeError, MethodType, *FORWARDERS)

_stand_ins: dict[tuple[int, tuple[str, ...]], tuple[object, type]] = {}


def forget() -> None:
    _stand_ins.clear()


def pattern_class(cls: Any, keywords: tuple[str, ...]) -> Any:
    """A class that matches what `cls` matches, with attribute names that can no longer change."""
    if not is_class(cls):
        raise TypeError("called match pattern must be a class")
    positional = getattr(cls, "__match_args__", None)
    known = _stand_ins.get((id(cls), keywords))
    if known is None or known[0] is not positional:
        known = _stand_ins[id(cls), keywords] = (positional, _stand_in(cls, positional, keywords))
    return known[1]


def _stand_in(cls: type, positional: Any, keywords: tuple[str, ...]) -> type:
    if positional is not None and (
        type(positional) is not tuple or any(type(name) is not str for name in positional)
    ):
        raise TypeError(f"{cls.__name__}.__match_args__ must be a tuple of strings")
    doubtful = [name for name in (*(positional or ()), *keywords) if not is_harmless(name)]

    class Matcher(type):
        def __instancecheck__(self, subject: object) -> bool:
            if not isinstance(subject, cls):
                return False
            for name in doubtful:
                _check(subject, name)
            return True

    if positional is not None:
        return Matcher(cls.__name__, (), {"__match_args__": positional})
    return Matcher(cls.__name__, (int,) if issubclass(cls, _MATCH_THEMSELVES) else (), {})


def _check(subject: object, name: str) -> None:
    """The interpreter will read the attribute itself, so there is no handing it a safe version."""
    if is_private(name) or name in WATCHED:
        is_hooked = is_own(subject) and heritage(type(subject)).has_hook
        if owns_attribute(subject, name) and not is_hooked:
            return
        is_plain = name in WATCHED and not issubclass(type(subject), _WATCHED_KINDS)
        if is_plain and not callable(read(subject, name)):
            return
    raise TypeError(
        f"a class pattern can't read {name!r} of this {type(subject).__name__!r} object in the "
        "sandbox; match on the class alone, and use public attributes in the case's body"
    )
