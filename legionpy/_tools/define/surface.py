"""What a tool offers, as data. Discovery makes one, and each set of options narrows it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import ModuleType
from typing import Any

from legionpy._tools.define.callee import Callee
from legionpy._tools.define.provenance import Home
from legionpy._tools.define.records import ClassKind

Narrowing = Callable[["Surface"], "Surface"]


@dataclass(frozen=True, eq=False, repr=False)
class OfferedClass:
    name: str
    cls: type
    kind: ClassKind
    constants: Mapping[str, Any]
    is_exported: bool  # false for one that is only ever reached through a result
    is_sibling: bool = False  # from another module of the user's, so it can only be read
    is_found: bool = False  # on demand, so its name may not be its alone
    route: str = ""  # the path by which snippets reach the class itself, if it has one

    @property
    def identity(self) -> str:
        return f"{self.cls.__module__}:{self.cls.__qualname__}"


@dataclass(frozen=True, eq=False, repr=False)
class Surface:
    """All of a user's own tool. Of a library, only its top level and what the options name: the
    rest is found when it is used, each part as a surface that goes through the same `narrowings`.
    """

    home: Home
    callees: Mapping[str, Callee]
    classes: Mapping[type, OfferedClass]
    constants: Mapping[str, Any]
    handles: frozenset[type] = frozenset()  # the option of that name
    is_filtered: bool = False
    excluded: frozenset[str] = frozenset()
    is_guarded: bool = False  # by `only`, `exclude`, an approval rule or a read-only set
    cut: tuple[Callee, ...] = ()  # what the rules took out of `callees`
    excluded_classes: frozenset[type] = frozenset()
    is_closed: bool = False  # by `only` or a read-only set, so that nothing unnamed can be called
    submodules: Mapping[str, ModuleType] = field(default_factory=dict)  # of the user's own
    names: Mapping[str, str] = field(default_factory=dict)  # other spellings of paths
    objects: Mapping[str, Any] = field(default_factory=dict)  # the sub-clients that options name
    variables: Mapping[str, Any] = field(default_factory=dict)  # what holds each changing literal
    reserved: frozenset[str] = frozenset()  # the names that are bound
    bound_values: tuple[Any, ...] = ()
    narrowings: tuple[Narrowing, ...] = ()

    def narrowed(self, narrowing: Narrowing) -> "Surface":
        return replace(narrowing(self), narrowings=(*self.narrowings, narrowing))

    @cached_property
    def known(self) -> tuple[Callee, ...]:
        return (*self.callees.values(), *self.cut)

    @cached_property
    def by_code(self) -> dict[int, list[Callee]]:
        found: dict[int, list[Callee]] = {}
        for callee in self.known:
            found.setdefault(id(callee.inner), []).append(callee)
        return found

    @cached_property
    def functions(self) -> list[Callee]:
        return [callee for callee in self.callees.values() if callee.kind == "function"]

    @cached_property
    def _members(self) -> dict[type | None, list[Callee]]:
        members: dict[type | None, list[Callee]] = {}
        for callee in self.callees.values():
            members.setdefault(callee.owner, []).append(callee)
        return members

    def members(self, cls: type | None) -> list[Callee]:
        return self._members.get(cls, [])

    def nearest(self, cls: type) -> OfferedClass | None:
        """The offered class that instances of `cls` are shown as."""
        if cls in self.classes:
            return self.classes[cls]
        # An excluded class must not pass for its base, whose methods it may override.
        known = (b for b in cls.__mro__ if b in self.classes or b in self.excluded_classes)
        return self.classes.get(next(known, cls))
