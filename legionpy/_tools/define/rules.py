"""What a rule leaves callable, by whichever route a member is reached.

A rule about `refund()` would be worth little if `order.refund()` got round it. So under a rule a
method must be listed, and the rule follows its function or class wherever else that is offered.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from functools import cached_property

from legionpy._tools.define import records
from legionpy._tools.define.callee import EMPTY
from legionpy._tools.define.discovery import (
    acting_constructors,
    classes_in,
    mentioned_classes,
    returned_classes,
)
from legionpy._tools.define.provenance import imported_by
from legionpy._tools.define.surface import ApprovalRule, Entry, Surface


def is_callable(entry: Entry, *, must_be_listed: bool) -> bool:
    if entry.is_excluded:
        return False
    return entry.kind == "function" or entry.is_passive or entry.is_listed or not must_be_listed


def keeping(surface: Surface, is_kept: Callable[[Entry], bool]) -> Surface:
    """Every cut is made here, so that what was cut is remembered."""
    kept = {path: entry for path, entry in surface.entries.items() if is_kept(entry)}
    if len(kept) == len(surface.entries):
        return surface
    # A record that acts when it is made was let through for a function that may now be gone.
    for entry in acting_constructors(kept.values()):
        if not entry.is_listed:
            del kept[entry.path]
    for path, entry in surface.entries.items():
        if entry.partner in surface.entries and entry.partner not in kept:
            kept.pop(path, None)
    cut = [entry for path, entry in surface.entries.items() if path not in kept]
    return replace(surface, entries=kept, cut=(*surface.cut, *cut), is_filtered=True)


def read_only(surface: Surface) -> Surface:
    def is_kept(entry: Entry) -> bool:
        return entry.read_only or (entry.name == "__exit__" and entry.partner in surface.entries)

    return replace(keeping(surface, is_kept), is_filtered=True, is_guarded=True)


def switched_off(surface: Surface) -> Surface:
    """To exclude a whole tool is to exclude each of its functions."""
    cut = [replace(entry, is_excluded=True) for entry in surface.functions]
    members = {path: entry for path, entry in surface.entries.items() if entry.owner}
    return replace(surface, entries=members, cut=(*surface.cut, *cut), is_guarded=True)


def withdrawn(surface: Surface) -> Surface:
    """A tool that was dropped, as extra modules must see it: with nothing left to call."""
    return replace(keeping(surface, lambda entry: entry.is_passive), is_guarded=True)


def within(surface: Surface) -> Surface:
    """Extends a tool's rules about its functions to the methods that stand for them."""
    guard = Guard(surface)
    return _bound_by(surface, lambda entry: guard.namesakes(entry) if entry.owner else ())


def beside(surface: Surface, guards: Collection["Guard"]) -> Surface:
    """Applies other tools' rules to the classes that this one shares with them.

    Its functions are left alone: whoever passed it as a tool chose to offer those.
    """
    others = [guard for guard in guards if guard.surface is not surface]
    return _bound_by(
        surface, lambda entry: (v for each in others if entry.owner for v in each.verdicts(entry))
    )


def as_extra(surface: Surface, guards: Collection["Guard"], owners: Collection[Surface]) -> Surface:
    """An extra module has no rules of its own. It has those of the tools that bring it."""
    bound = _bound_by(
        surface,
        lambda entry: (v for each in guards for v in each.verdicts(entry, each.surface in owners)),
    )
    return replace(bound, is_guarded=True) if any(each.is_guarded for each in owners) else bound


def guards_of(surfaces: Iterable[Surface]) -> list["Guard"]:
    return [Guard(surface) for surface in surfaces if surface.is_guarded]


Verdict = ApprovalRule | None  # a further rule for an entry, or None if it can't be called


def _bound_by(surface: Surface, verdicts: Callable[[Entry], Iterable[Verdict]]) -> Surface:
    changed, refused = {}, set()
    for path, entry in surface.entries.items():
        found = [] if entry.is_named else list(verdicts(entry))
        rules = tuple(dict.fromkeys((*entry.approval_rules, *filter(None, found))))
        if None in found:
            refused.add(path)
        elif rules != entry.approval_rules:
            changed[path] = replace(entry, approval_rules=rules)
    if not (changed or refused):
        return surface
    surface = replace(surface, entries={**surface.entries, **changed}, is_guarded=True)
    return keeping(surface, lambda entry: entry.path not in refused)


class Guard:
    """One tool's rules, as they bear on the same function or class reached another way."""

    def __init__(self, surface: Surface) -> None:
        self.surface = surface
        self._by_name: dict[str, list[Entry]] = {}
        self._by_code: dict[int, list[Entry]] = {}
        for entry in (*surface.entries.values(), *surface.cut):
            self._by_name.setdefault(_member_name(entry), []).append(entry)
            self._by_code.setdefault(id(entry.callee.inner), []).append(entry)

    def verdicts(self, entry: Entry, is_its_extra: bool = False) -> Iterator[Verdict]:
        """What it has to say about an entry of another tool."""
        cls, twins = entry.owner, self._twins(entry)
        for twin in twins:
            # Excluding a whole class only leaves it unlisted: another tool may be there for it.
            bases = twin.owner.__mro__ if twin.owner else ()
            if twin.is_excluded and self.surface.excluded_classes.isdisjoint(bases):
                yield None
            yield from twin.approval_rules if twin.is_listed else ()
        if entry.is_passive:
            return
        is_reached = is_its_extra or cls is None or any(_related(cls, c) for c in self._handed_out)
        if is_reached or any(twin.kind == "function" or twin.is_excluded for twin in twins):
            kept = [twin for twin in twins if self.surface.entries.get(twin.path) is twin]
            yield from (rule for twin in kept for rule in twin.approval_rules)
            is_left_out = len(kept) < len(twins) or (cls is not None and not twins)
            if is_left_out and not entry.is_listed:
                yield None
        if is_its_extra or (cls and (is_reached or cls.__module__ in self._modules)):
            yield from self.namesakes(entry)

    def namesakes(self, entry: Entry) -> Iterator[Verdict]:
        """The rules of the functions that have this one's name, or its code."""
        if entry.is_passive:
            return
        names = {path.rpartition(".")[2] for path in (entry.path, *entry.aliases)}
        alike = [other for name in sorted(names) for other in self._by_name.get(name, ())]
        for other in (*alike, *self._by_code.get(id(entry.callee.inner), ())):
            if other.kind == "function":
                yield from [None] if other.is_excluded else other.namesake_rules

    def _twins(self, entry: Entry) -> list[Entry]:
        """The same code, or the same member of a class above or below its own."""
        cls = entry.owner
        same_code = self._by_code.get(id(entry.callee.inner), ())
        # Two classes that inherit one method are ruled apart.
        twins = [other for other in same_code if cls is None or other.owner is None]
        same_name = self._by_name.get(_member_name(entry), ())
        return twins + [e for e in same_name if cls and e.owner and _related(cls, e.owner)]

    @cached_property
    def _handed_out(self) -> set[type]:
        """The classes whose instances a snippet may get from this tool."""
        surface = self.surface
        pending = [
            *surface.handles,
            *(c for c, each in surface.classes.items() if each.is_exported),
        ]
        pending += (cls for entry in surface.functions for cls in _results(entry))
        found: set[type] = set()
        while pending:
            cls = pending.pop()
            is_record = records.kind_of(cls) == "record"
            if cls not in found and (is_record or cls in surface.classes):
                found.add(cls)
                pending += (each for entry in surface.members(cls) for each in _results(entry))
                hints = records.field_hints(cls).values() if is_record else ()
                pending += (each for hint in hints for each in classes_in(hint))
        return found

    @cached_property
    def _modules(self) -> set[str]:
        return imported_by(self.surface.home.module)


def _member_name(entry: Entry) -> str:
    return "__init__" if entry.kind == "constructor" else entry.name


def _related(one: type, other: type) -> bool:
    return one in other.__mro__ or other in one.__mro__


def _results(entry: Entry) -> list[type]:
    is_annotated = entry.callee.signature.return_annotation is not EMPTY
    return returned_classes(entry.callee) if is_annotated else mentioned_classes(entry.callee)
