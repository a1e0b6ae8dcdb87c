"""What a tool offers, as data. Discovery makes one, and each set of options narrows it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from legionpy._tools.define.callee import Callee
from legionpy._tools.define.provenance import Home
from legionpy._tools.define.records import ClassKind, runs_own_code

COMPARISONS = frozenset({"__eq__", "__lt__", "__le__", "__gt__", "__ge__"})
OPERATORS = COMPARISONS | {"__add__", "__radd__", "__sub__", "__mul__", "__rmul__", "__truediv__"}


@dataclass(frozen=True, eq=False, repr=False)
class OfferedClass:
    name: str
    cls: type
    kind: ClassKind
    constants: Mapping[str, Any]
    is_exported: bool  # false for one that is only ever reached through a result


@dataclass(frozen=True, eq=False, repr=False)
class Surface:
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

    @cached_property
    def functions(self) -> list[Callee]:
        return [callee for callee in self.callees.values() if callee.kind == "function"]

    @cached_property
    def handle_classes(self) -> frozenset[type]:
        return frozenset(cls for cls, offered in self.classes.items() if offered.kind == "handle")

    @cached_property
    def never_from_data(self) -> frozenset[type]:
        """What validation must not build: handles, and records that act under a rule."""
        makers = (
            each for each in (*self.callees.values(), *self.cut) if each.kind == "constructor"
        )
        ruled = {each.owner for each in makers if each.is_excluded or each.approval_rules}
        return self.handle_classes | {cls for cls in ruled if cls and runs_own_code(cls)}

    @cached_property
    def bound_values(self) -> list[Any]:
        values = (value for callee in self.callees.values() for value in callee.bound.values())
        return list({id(value): value for value in values}.values())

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
