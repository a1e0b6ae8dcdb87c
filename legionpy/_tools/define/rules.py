"""What a rule leaves callable, by whichever route a member is reached.

A rule about `refund()` would be worth little if `order.refund()` got round it. So under a rule a
method must be listed, and the rule follows its function or class wherever else that is offered.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from functools import cached_property

from legionpy._tools.define import records
from legionpy._tools.define.callee import EMPTY, ApprovalRule, Callee
from legionpy._tools.define.classes import acting_constructors, mentioned_classes, returned_classes
from legionpy._tools.define.provenance import imported_by, reachable
from legionpy._tools.define.records import field_classes
from legionpy._tools.define.surface import Narrowing, Surface
from legionpy_sandbox.wire.special import EXITS


def keeping(surface: Surface, is_kept: Callable[[Callee], bool]) -> Surface:
    """Every cut is made here, so that what was cut is remembered."""
    kept = {path: callee for path, callee in surface.callees.items() if is_kept(callee)}
    if len(kept) == len(surface.callees):
        return surface
    # A record that acts when it is made was let through for a function that may now be gone.
    for callee in acting_constructors(kept.values()):
        if not callee.is_listed:
            del kept[callee.path]
    for path, callee in surface.callees.items():
        if callee.partner in surface.callees and callee.partner not in kept:
            kept.pop(path, None)
    # An object prints what it holds, so that would get round a rule about reading it.
    hidden = {e.owner for e in surface.callees.values() if e.is_passive and e.is_excluded}
    kept = {p: e for p, e in kept.items() if not (e.name == "__repr__" and e.owner in hidden)}
    cut = [callee for path, callee in surface.callees.items() if path not in kept]
    return replace(surface, callees=kept, cut=(*surface.cut, *cut), is_filtered=True)


def read_only(surface: Surface) -> Surface:
    def narrow(part: Surface) -> Surface:
        def is_kept(callee: Callee) -> bool:
            return callee.read_only or (callee.name in EXITS and callee.partner in part.callees)

        return replace(keeping(part, is_kept), is_filtered=True, is_guarded=True, is_closed=True)

    return surface.narrowed(narrow)


def switched_off(surface: Surface) -> Surface:
    """To exclude a whole tool is to exclude each of its functions."""
    cut = [callee.ruled(is_excluded=True) for callee in surface.functions]
    members = {path: callee for path, callee in surface.callees.items() if callee.owner}
    return replace(surface, callees=members, cut=(*surface.cut, *cut), is_guarded=True)


def withdrawn(surface: Surface) -> Surface:
    """A tool that was dropped, as extra modules must see it: with nothing left to call."""
    return replace(keeping(surface, lambda callee: callee.is_passive), is_guarded=True)


def within(surface: Surface) -> Narrowing:
    """Extends a tool's rules about its functions to the methods that stand for them."""
    guard = Guard(surface)
    return _bound_by(lambda callee: guard.namesakes(callee) if callee.owner else ())


def beside(surface: Surface, guards: Collection["Guard"]) -> Surface:
    """Applies other tools' rules to the classes that this one shares with them.

    Its functions are left alone: whoever passed it as a tool chose to offer those.
    """
    others = [guard for guard in guards if guard.surface is not surface]

    def verdicts(callee: Callee) -> Iterator[Verdict]:
        # A function that was found on demand is no such choice.
        is_chosen = not callee.owner and not callee.holders
        return (verdict for each in others if not is_chosen for verdict in each.verdicts(callee))

    return surface.narrowed(_bound_by(verdicts)) if others else surface


def as_extra(surface: Surface, guards: Collection["Guard"], owners: Collection[Surface]) -> Surface:
    """An extra module has no rules of its own. It has those of the tools that bring it."""

    def verdicts(callee: Callee) -> Iterator[Verdict]:
        return (v for each in guards for v in each.verdicts(callee, each.surface in owners))

    bound = surface.narrowed(_bound_by(verdicts))
    return replace(bound, is_guarded=True) if any(each.is_guarded for each in owners) else bound


def guards_of(surfaces: Iterable[Surface]) -> list["Guard"]:
    return [Guard(surface) for surface in surfaces if surface.is_guarded]


Verdict = ApprovalRule | None  # a further rule for a callee, or None if it can't be called


def _bound_by(verdicts: Callable[[Callee], Iterable[Verdict]]) -> Narrowing:
    def narrow(surface: Surface) -> Surface:
        changed, refused = {}, set()
        for path, callee in surface.callees.items():
            found = [] if callee.is_named else list(verdicts(callee))
            rules = tuple(dict.fromkeys((*callee.approval_rules, *filter(None, found))))
            if None in found:
                refused.add(path)
            elif rules != callee.approval_rules:
                changed[path] = callee.ruled(approval_rules=rules)
        if not (changed or refused):
            return surface
        surface = replace(surface, callees={**surface.callees, **changed}, is_guarded=True)
        return keeping(surface, lambda callee: callee.path not in refused)

    return narrow


class Guard:
    """One tool's rules, as they bear on the same function or class reached another way."""

    def __init__(self, surface: Surface) -> None:
        self.surface = surface
        self._by_name: dict[str, list[Callee]] = {}
        self._by_code: dict[int, list[Callee]] = {}
        for callee in (*surface.callees.values(), *surface.cut):
            self._by_name.setdefault(callee.defined_as, []).append(callee)
            self._by_code.setdefault(id(callee.inner), []).append(callee)

    def verdicts(self, callee: Callee, is_its_extra: bool = False) -> Iterator[Verdict]:
        """What it has to say about a callee of another tool."""
        cls, twins = callee.owner, self._twins(callee)
        for twin in twins:
            # Excluding a whole class only leaves it unlisted: another tool may be there for it.
            bases = twin.owner.__mro__ if twin.owner else ()
            if twin.is_excluded and self.surface.excluded_classes.isdisjoint(bases):
                yield None
            yield from twin.approval_rules if twin.is_listed else ()
        if callee.is_passive:
            return
        is_reached = is_its_extra or cls is None or self._hands_out(cls)
        if is_reached or any(twin.kind == "function" or twin.is_excluded for twin in twins):
            kept = [twin for twin in twins if self.surface.callees.get(twin.path) is twin]
            yield from (rule for twin in kept for rule in twin.approval_rules)
            is_left_out = len(kept) < len(twins) or (cls is not None and not twins)
            if is_left_out and not callee.is_listed:
                yield None
        if is_its_extra or (cls and (is_reached or cls.__module__ in self._modules)):
            yield from self.namesakes(callee)

    def namesakes(self, callee: Callee) -> Iterator[Verdict]:
        """The rules of the functions that have this one's name, or its code."""
        if callee.is_passive:
            return
        names = {path.rpartition(".")[2] for path in (callee.path, *callee.aliases)}
        alike = [other for name in sorted(names) for other in self._by_name.get(name, ())]
        for other in (*alike, *self._by_code.get(id(callee.inner), ())):
            if other.kind == "function":
                yield from [None] if other.is_excluded else other.namesake_rules

    def _twins(self, callee: Callee) -> list[Callee]:
        """The same code, or the same member of a class above or below its own."""
        cls = callee.owner
        same_code = self._by_code.get(id(callee.inner), ())
        # Two classes that inherit one method are ruled apart.
        twins = [other for other in same_code if cls is None or other.owner is None]
        same_name = self._by_name.get(callee.defined_as, ())
        return twins + [e for e in same_name if cls and e.owner and _related(cls, e.owner)]

    def _hands_out(self, cls: type) -> bool:
        home = self.surface.home
        if home.is_library:  # which of its classes a snippet will meet can't be known
            return any(map(home.owns, cls.__mro__[:-1])) or any(
                _related(cls, c) for c in self.surface.handles
            )
        return any(_related(cls, each) for each in self._handed_out)

    @cached_property
    def _handed_out(self) -> set[type]:
        """The classes whose instances a snippet may get from this tool."""
        surface = self.surface

        def can_cross(cls: type) -> bool:
            return cls in surface.classes or records.kind_of(cls) == "record"

        def given_by(cls: type) -> Iterable[type]:
            fields = field_classes(cls) if records.kind_of(cls) == "record" else ()
            return filter(can_cross, (*_results(surface.members(cls)), *fields))

        exported = (cls for cls, each in surface.classes.items() if each.is_exported)
        start = (*surface.handles, *exported, *_results(surface.functions))
        return reachable(filter(can_cross, start), given_by)

    @cached_property
    def _modules(self) -> set[str]:
        return imported_by(self.surface.home.module)


def _related(one: type, other: type) -> bool:
    return one in other.__mro__ or other in one.__mro__


def _results(callees: Iterable[Callee]) -> Iterator[type]:
    for callee in callees:
        is_annotated = callee.signature.return_annotation is not EMPTY
        yield from returned_classes(callee) if is_annotated else mentioned_classes(callee)
