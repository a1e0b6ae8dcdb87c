"""What a tool offers, as data. Discovery makes one, and each set of options narrows it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from legionpy._tools.define.callee import Callee
from legionpy._tools.define.provenance import Home
from legionpy._tools.define.records import ClassKind

ApprovalRule = Callable[[dict[str, Any]], object]

COMPARISONS = frozenset({"__eq__", "__lt__", "__le__", "__gt__", "__ge__"})
OPERATORS = COMPARISONS | {"__add__", "__radd__", "__sub__", "__mul__", "__rmul__", "__truediv__"}
_PARTNERS = {"__enter__": "__exit__", "__exit__": "__enter__"}


@dataclass(frozen=True, eq=False, repr=False)
class Entry:
    """Something that runs in the host when a snippet asks."""

    path: str  # "orders", "Cart" or "Cart.add"
    kind: Literal["function", "constructor", "method", "static", "property"]
    callee: Callee
    owner: type | None = None
    # Other paths to the same code. A rule on any of them holds for this one too.
    aliases: frozenset[str] = frozenset()
    bound: Mapping[str, Any] = field(default_factory=dict)
    reserved: frozenset[str] = frozenset()  # bound somewhere in the tool, so never the model's
    approval_rules: tuple[ApprovalRule, ...] = ()
    namesake_rules: tuple[ApprovalRule, ...] = ()  # for a method that has this function's name
    read_only: bool = False
    idempotent: bool = False
    is_passive: bool = False  # it only builds or reads data, so no filter needs to list it
    is_listed: bool = False  # an option names it, or its class
    is_named: bool = False  # an option names this very member
    is_excluded: bool = False

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]

    @property
    def partner(self) -> str | None:
        """The path of the other half of a `with`."""
        owner, _, name = self.path.rpartition(".")
        return f"{owner}.{_PARTNERS[name]}" if name in _PARTNERS else None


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
    entries: Mapping[str, Entry]
    classes: Mapping[type, OfferedClass]
    constants: Mapping[str, Any]
    handles: frozenset[type] = frozenset()  # the option of that name
    is_filtered: bool = False
    excluded: frozenset[str] = frozenset()
    is_guarded: bool = False  # by `only`, `exclude`, an approval rule or a read-only set
    cut: tuple[Entry, ...] = ()  # what the rules took out of `entries`
    excluded_classes: frozenset[type] = frozenset()

    @cached_property
    def functions(self) -> list[Entry]:
        return [entry for entry in self.entries.values() if entry.kind == "function"]

    @cached_property
    def handle_classes(self) -> frozenset[type]:
        return frozenset(cls for cls, offered in self.classes.items() if offered.kind == "handle")

    @cached_property
    def bound_values(self) -> list[Any]:
        values = (value for entry in self.entries.values() for value in entry.bound.values())
        return list({id(value): value for value in values}.values())

    @cached_property
    def _members(self) -> dict[type | None, list[Entry]]:
        members: dict[type | None, list[Entry]] = {}
        for entry in self.entries.values():
            members.setdefault(entry.owner, []).append(entry)
        return members

    def members(self, cls: type) -> list[Entry]:
        return self._members.get(cls, [])

    def nearest(self, cls: type) -> OfferedClass | None:
        """The offered class that instances of `cls` are shown as."""
        if cls in self.classes:
            return self.classes[cls]
        # An excluded class must not pass for its base, whose methods it may override.
        known = (b for b in cls.__mro__ if b in self.classes or b in self.excluded_classes)
        return self.classes.get(next(known, cls))
