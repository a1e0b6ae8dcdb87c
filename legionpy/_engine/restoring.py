"""Brings a conversation's variables into a new worker: from checkpoints, and else by replay.

Nothing is loaded before a step needs it. Only the steps that a needed value depends on are
replayed, and what they give is checked before it is believed.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import groupby
from time import monotonic

from legionpy._engine.folder import TooFull
from legionpy._engine.workspace import Diverged, Workspace, expected, match, run_message
from legionpy._journal import entries
from legionpy._journal.contents import MissingContent
from legionpy._journal.lineage import Lineage, Part, Span, Version
from legionpy_sandbox.launch.supervisor import Overrun
from legionpy_sandbox.wire.checkpoint import is_variable
from legionpy_sandbox.wire.protocol import (
    Calls,
    Check,
    Checked,
    Done,
    Keeping,
    Known,
    Missing,
    Outcome,
    Proceed,
    Recall,
    Resume,
    Variable,
)

_MOST_FAILED_LOADS = 3  # after these a library has changed, and its other values aren't tried


class StartOver(Exception):
    """Something has been learned that takes a new worker."""


class Lost(Exception):
    """These variables can't be brought back. With `is_tail`, nor can the latest steps' work."""

    def __init__(self, versions: Mapping[str, Version], reason: str, is_tail: bool = False) -> None:
        self.versions, self.reason, self.is_tail = versions, reason, is_tail


class Lessons:
    """What the attempts to restore have shown so far."""

    def __init__(self) -> None:
        self.wanted: set[str] = set()  # variables that have to be recomputed
        self.unloadable: set[Version] = set()
        self.broken: dict[Span, str] = {}  # each with the reason

    def can_load(self, version: Version) -> bool:
        if not version.group.is_whole or version in self.unloadable:
            return False
        is_suspect = len(self.unloadable) >= _MOST_FAILED_LOADS and version.group.uses
        return not is_suspect or version.span.items is None or version.span in self.broken


class Restoration:
    def __init__(self, space: Workspace, lineage: Lineage, lessons: Lessons) -> None:
        self._space, self._lineage, self._lessons = space, lineage, lessons
        self._current = lineage.current.copy()
        self._present: dict[str, Version] = {}
        self._lost: dict[Version, str] = {}  # each with the reason
        self._taught = 0
        self._too_large = f"their record is over the limit of {space.limits.journal_mb} MB"
        space.blobs = lineage.blobs

    def run(self, variables: tuple[Variable, ...]) -> None:
        """Raises `StartOver` or `Lost`."""
        lineage, current = self._lineage, self._current
        eager = [name for name, version in current.items() if version.group.is_eager]
        versions = {current[name] for name in (*eager, *self._lessons.wanted) if name in current}
        # With all their names, since those that are loaded apart no longer share their objects.
        wanted = {name: version for name, version in current.items() if version in versions}
        for span in lineage.needs(wanted.values(), self._lessons.can_load)[1]:
            self._recompute(span)
        try:
            self._go_to(lineage.tail)
            self._present = {n: v for n, v in self._present.items() if current.get(n) is v}
            self._bring(wanted)
            self._require(eager)
            if current:
                self._resume(variables)
            try:
                difference = self._replay(lineage.tail, "follow")
            except Lost as lost:
                raise Lost(lost.versions, lost.reason, is_tail=True) from None
            if difference:
                raise Diverged(difference)
        except Diverged as diverged:
            raise Lost({}, str(diverged), is_tail=True) from None

    def supply(self, message: Missing) -> None:
        """Loads what a step is about to use. Raises `StartOver` or `Lost`."""
        lessons = self._lessons
        missing = {name: self._current[name] for name in message.names if name in self._current}
        self._require(name for name, version in missing.items() if version in self._lost)
        if costly := {name for name, version in missing.items() if not lessons.can_load(version)}:
            if costly <= lessons.wanted:
                raise Lost({n: missing[n] for n in costly}, "they can't be computed again")
            lessons.wanted |= costly
            raise StartOver
        self._bring(missing)
        self._space.worker.outbox.append(Proceed())

    def _require(self, names: Iterable[str]) -> None:
        gone = [self._current[name] for name in names if name not in self._present]
        if gone:
            lost = {*gone, *self._lost}
            versions = {n: v for n, v in self._current.items() if v in lost}
            versions = {n: v for n, v in versions.items() if not self._has_data(n, v)}
            raise Lost(versions, self._lost.get(gone[0], "they can't be computed again"))

    def _has_data(self, name: str, version: Version) -> bool:
        group = version.group
        is_there = group.has_data and name not in group.left_out
        return is_there and version not in self._lessons.unloadable

    def _resume(self, variables: tuple[Variable, ...]) -> None:
        names: dict[Version, list[str]] = defaultdict(list)
        for name, version in self._current.items():
            names[version].append(name)
        known = []
        for version, its in names.items():
            size = sum(blob.size for blob in self._lineage.blobs_of([version]))
            its.sort(key=self._present.__contains__)  # the worker goes by the first
            known.append(Known(version.group, its, size, version.seconds))
        self._space.worker.outbox.append(Resume(list(self._present), known, variables))

    def _go_to(self, span: Span) -> None:
        """Gives the worker the tools and the files that the span started with."""
        skipped = self._lineage.lessons[self._taught : span.lessons]
        for is_offer, lessons in groupby(skipped, lambda x: type(x) is entries.ToolsOffered):
            lookups = []
            for each in lessons:
                if isinstance(each, entries.ToolsOffered):
                    self._space.feed(each)
                elif each.finished and each.finished.value:
                    lookups.append((each.made.raw, each.finished.value))
            if not is_offer:
                self._space.worker.outbox.append(Recall(lookups))
        self._taught = span.lessons
        self._space.set_files(span.files)

    def _bring(self, wanted: Mapping[str, Version]) -> None:
        """Loads those that aren't there and have data. Imports come first, and counters last."""
        names: dict[Version, list[str]] = defaultdict(list)
        for name in sorted(
            wanted, key=lambda n: (n != "<imports>", is_variable(n), n == "<counters>")
        ):
            version = wanted[name]
            if self._present.get(name) is not version:
                self._present.pop(name, None)
                if self._has_data(name, version):
                    names[version].append(name)
        for version, its in names.items():
            if not self._space.load(version.group, its):
                self._lessons.unloadable.add(version)
                self._lessons.wanted.update(n for n in its if self._current.get(n) is version)
                raise StartOver
            self._present.update(dict.fromkeys(its, version))

    def _recompute(self, span: Span) -> None:
        lessons, space = self._lessons, self._space
        outputs = [version for version in span.outputs if not lessons.can_load(version)]
        # One that gained its data afterwards is among the outputs as it first was.
        known = {*self._current.values()}
        outputs += [v for v in known if v.span is span and v in lessons.unloadable]
        if span.items is None:
            lessons.broken[span] = self._too_large
        if span in lessons.broken:
            self._lost.update(dict.fromkeys(outputs, lessons.broken[span]))
            return
        try:
            self._go_to(span)
            self._bring(span.inputs)
            space.worker.outbox.append(Resume(list(self._present)))
            difference = self._replay(span, "off")
            results = space.ask(Check([version.group for version in outputs]), Checked).results
        except (Diverged, Overrun) as error:
            is_told = isinstance(error, Diverged)
            lessons.broken[span] = str(error) if is_told else "their replay did not finish"
            raise StartOver from None
        self._taught = span.lessons_after
        for name, version in list(self._present.items()):  # the replay may have changed them
            if version.group.is_whole and lessons.can_load(version) and name in span.inputs:
                del self._present[name]
        for name in (name for version in span.outputs for name in version.group.names):
            self._present.pop(name, None)
        for version, is_equal in zip(outputs, results, strict=False):
            if _is_proven(version, is_equal, not difference):
                self._present.update(dict.fromkeys(version.group.names, version))
            else:
                why = "they came out differently when their steps were run again"
                self._lost[version] = difference or why

    def _replay(self, span: Span, keeping: Keeping) -> str:
        """How its output differed, if it did. Raises `Diverged` if the worker can't go on."""
        if span.items is None:
            raise Diverged(self._too_large)
        difference = ""
        for item in span.items:
            if not isinstance(item, Part):
                self._space.feed(item)
                continue
            number = item.step.number
            try:
                if not self._replay_part(item, keeping) and not difference:
                    difference = f"step {number} gave other results when it was replayed"
            except MissingContent:
                raise Diverged(f"the store has lost something that step {number} got") from None
            except (OSError, TooFull):
                raise Diverged(f"the files of step {number} did not fit again") from None
            except Overrun:
                raise Diverged(f"step {number} did not finish when it was replayed") from None
            if difference and keeping == "follow":
                break
        return difference

    def _replay_part(self, part: Part, keeping: Keeping) -> bool:
        space, step, calls = self._space, part.step, part.calls
        deadline = monotonic() + space.patience(part.outcome.seconds)
        made = answered = calls.start
        space.worker.outbox.append(run_message(part, keeping, replaying=True))
        while type(message := space.worker.exchange(deadline - monotonic())) is not Done:
            if type(message) is Missing:
                self.supply(message)
                continue
            new = expected(message, Calls).calls
            match(step, made, new)
            made += len(new)
            outcome = step.calls[answered].finished if answered < made else None
            if outcome is None:
                raise Diverged(f"step {step.number} waited for a call that is not on record")
            answered += 1
            if outcome.files:
                if not all(space.contents.has(file.hash) for file in outcome.files):
                    raise Diverged(f"a file that step {step.number} got is no longer kept")
                space.deliver(step.calls[outcome.index])
            answer = Outcome(outcome.value, outcome.failure, False, outcome.changes)
            space.worker.outbox.append(answer)
        if message.fatal:
            raise Diverged(f"step {step.number} did not finish when it was replayed")
        space.correct_files(part)
        return made == calls.stop and message.digest == part.outcome.digest


def _is_proven(version: Version, is_equal: bool | None, is_faithful: bool) -> bool:
    """By its fingerprint, or where that can't tell, by the steps' calls, output and digests."""
    group = version.group
    if is_equal is None:
        return False
    if is_equal:
        return is_faithful or not group.is_partial
    return is_faithful and (group.is_stale or not group.fingerprint)
