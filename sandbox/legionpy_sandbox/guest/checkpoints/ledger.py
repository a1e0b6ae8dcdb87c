"""Follows which variables each step can reach, so that only those are loaded, and saved."""

import time
from collections.abc import Collection, Iterable

from legionpy_sandbox.guest.checkpoints import footprint
from legionpy_sandbox.guest.checkpoints.footprint import ANY_NAME, CODE, Footprint
from legionpy_sandbox.guest.checkpoints.references import ATOMS
from legionpy_sandbox.guest.checkpoints.span import Held, Span
from legionpy_sandbox.guest.language import Program, is_module
from legionpy_sandbox.guest.language.importer import IMPORTER
from legionpy_sandbox.guest.language.scope import NAMESPACE
from legionpy_sandbox.guest.language.situation import NOW
from legionpy_sandbox.wire.checkpoint import is_variable
from legionpy_sandbox.wire.protocol import Variable

_STEP_SECONDS = 3e-4  # what the replay of any step takes
_MOST_REPLAY_SECONDS = 0.01  # of repeatable steps, before they are saved too
_UNBOUND = object()


class Ledger:
    def __init__(self) -> None:
        self.held: dict[str, Held] = {}
        self.span = Span()
        self.tied: set[Held] = set()  # a tool call may change these
        self.summaries: tuple[Variable, ...] = ()  # from the last worker
        self.born = time.monotonic()
        self.used_now: set[str] = set()
        self._before: dict[str, int] = {}  # ids of the costly values that this code only rebinds
        self._aliases: set[str] = set()
        self._started = 0.0

    def reach(self, used: set[str]) -> dict[Held, None]:
        """The groups that these words lead to. Adds what their code uses in turn."""
        held, reached = self.held, dict[Held, None]()
        new: Collection[str] = used
        while new and held:
            if ANY_NAME in new:
                found = list(held.values())
            else:
                found = [held[key] for name in new for key in (name, f"[{name}]") if key in held]
            new = {name for each in found if each not in reached for name in each.group.uses} - used
            reached.update(dict.fromkeys(found))
            used.update(new)
        return reached

    def enter(self, program: Program, words: set[str]) -> list[str]:
        """Before code runs. Gives the names that must be loaded first."""
        span, held, used = self.span, self.held, set(words)
        if footprint.reflects(program.source, words):
            used.add(ANY_NAME)
        costly = [n for n in words if n in span.given or (n in held and held[n].is_costly)]
        if costly:
            closer = Footprint(program.tree)
            for name in (name for name in costly if name not in closer.read):
                used.remove(name)
                if name in closer.bound:
                    self._before[name] = id(NAMESPACE.get(name, _UNBOUND))
            span.changed |= closer.changed | closer.bound
            self._aliases = closer.changed & (closer.bound | span.fresh - span.given)
        reached, self.used_now = self.reach(used), used
        if CODE in used or ANY_NAME in used:
            span.changed.add(ANY_NAME)
        span.read |= reached
        span.used |= used
        if span.is_repeatable:
            span.is_repeatable = self._is_repeatable(program, used, reached)
        self._started = time.process_time()
        absent = {each for each in reached if not each.is_present}
        return [name for each in absent for name in self.names_of(each)]

    def _is_repeatable(self, program: Program, used: set[str], reached: Iterable[Held]) -> bool:
        """Plain Python reads a recorded clock and draws from a seed. Libraries may do anything."""
        return not (
            NOW.has_first_rules
            or ANY_NAME in used
            or not used.isdisjoint(NOW.libraries)
            or not IMPORTER.everyday.keys().isdisjoint(used)
            or footprint.may_depend_on_addresses(program.source, program.code, used)
            or not all(each.group.is_plain for each in reached)
        )

    def leave(self) -> None:
        """After it has run, or failed."""
        span = self.span
        span.seconds += _STEP_SECONDS + (self._started and time.process_time() - self._started)
        self._started = 0.0
        if span.has_result:
            self.held.pop("_", None)
        while self._before:
            name, before = self._before.popitem()
            if name in NAMESPACE and id(NAMESPACE[name]) != before:
                self.rebound([name])
            elif name in NAMESPACE:  # the old value, or a new one at its address
                span.used.add(name)
                # What it uses was not loaded for this code, and would seem to have been deleted.
                span.read |= {each: None for each in self.reach({name}) if each.is_present}
        if any(type(NAMESPACE.get(name, _UNBOUND)) not in ATOMS for name in self._aliases):
            span.changed.add(ANY_NAME)  # it wrote through a name that may stand for anything
        self._aliases = set()

    def rebound(self, names: Iterable[str], *, are_inputs: bool = False) -> None:
        span = self.span
        for name in names:
            self.held.pop(name, None)
            span.fresh.add(name)
            if are_inputs:
                span.given.add(name)
                span.changed.discard(name)

    def note_loaded_source(self, words: set[str]) -> None:
        """What it does to a seed or a library is the step's doing. It reaches no variable."""
        self.span.is_repeatable = False
        self.span.used |= {w for w in words if w not in NAMESPACE or is_module(NAMESPACE[w])}

    def note_changes_by_a_tool(self) -> None:
        for each in self.tied:
            self.span.read[each] = None
            self.span.changed.update(each.group.names)

    def names_of(self, held: Held) -> list[str]:
        return [name for name in held.group.names if self.held.get(name) is held]

    def absent(self) -> tuple[Variable, ...]:
        """The variables that no step has needed in this worker yet."""
        held = self.held
        known = (each for each in self.summaries if each.name in held)
        self.summaries = tuple(each for each in known if not held[each.name].is_present)
        return self.summaries

    def hold(self, held: Held, names: Iterable[str]) -> None:
        self.held.update(dict.fromkeys(names, held))
        if held.group.is_eager and is_variable(held.group.names[0]):
            self.tied = {each for each in self.tied if self.names_of(each)} | {held}

    @property
    def wants_saving(self) -> bool:
        return not self.span.is_repeatable or self.span.seconds > _MOST_REPLAY_SECONDS
