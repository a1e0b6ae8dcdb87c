"""Where each variable's value can be had: from a checkpoint, or by replaying which steps."""

import copy
import re
import unicodedata
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from legionpy._journal import entries
from legionpy._journal.large import size_of
from legionpy._journal.records import CallRecord, HistoryItem, StepRecord
from legionpy_sandbox.wire.checkpoint import Group, is_variable
from legionpy_sandbox.wire.protocol import LOOKUP

_ANY_NAME = re.compile(r"\b(eval|exec|globals|locals|vars)\b|import\s*\*")
_TURNS_KEPT = 10
Files = dict[str, entries.FileVersion]


class Part(NamedTuple):
    """A step from one mark to the next. None is its start, or its end."""

    step: StepRecord
    start: entries.Mark | None
    end: entries.Mark | None

    @property
    def calls(self) -> range:
        first = self.start.calls if self.start else 0
        return range(first, self.end.calls if self.end else len(self.step.calls))

    @property
    def readings(self) -> bytes:
        first = self.start.readings if self.start else 0
        return b"".join(self.step.readings[first : self.end.readings if self.end else None])

    @property
    def removed(self) -> tuple[str, ...]:
        """The step's end names only the files that were there before the step."""
        if self.end or not self.step.checkpoints:
            return self.outcome.removed
        marks = (each.mark for each in self.step.checkpoints if each.mark)
        made = {file.name for mark in marks for file in mark.files}
        return (*self.outcome.removed, *made.difference(file.name for file in self.outcome.files))

    @property
    def outcome(self) -> entries.Mark | entries.SnippetFinished:
        outcome = self.end or self.step.finished
        assert outcome
        return outcome


Item = entries.TurnStarted | entries.FilesGiven | entries.ToolsOffered | Part


@dataclass(slots=True, eq=False)
class Span:
    """All that happened between two checkpoints."""

    number: int
    files: Files  # at its start
    lessons: int  # how many of the lineage's lie before it
    lessons_after: int = 0
    items: list[Item] | None = field(default_factory=list)  # None once they are let go
    inputs: "dict[str, Version]" = field(default_factory=dict)
    outputs: "list[Version]" = field(default_factory=list)
    seconds: float = 0.0
    size: int = 0


@dataclass(slots=True, eq=False)
class Version:
    group: Group
    span: Span
    seconds: float  # that recomputing it takes, with all that it needs


class Lineage:
    def __init__(self) -> None:
        self.position = 0  # how many of the history's items it has taken in
        self.current: dict[str, Version] = {}
        self.blobs: dict[str, entries.Blob] = {}  # by key
        # What workers have learned of the tools: from offers, and from lookups.
        self.lessons: list[entries.ToolsOffered | CallRecord] = []
        self.manifests: set[bytes] = set()
        self.has_first_rules = False
        self.files: Files = {}
        self.tail = Span(0, self.files, 0)  # since the last checkpoint
        self.outdated_at = 0  # the position at which a blob may last have become needless
        self._eager: set[str] = set()
        self._unstored: set[str] = set()  # the names that a checkpoint has left to replay
        self._turn = ""  # the id of the latest step's
        self._after_turns = deque[list[Version]](maxlen=_TURNS_KEPT)  # latest first
        self._branch: tuple[entries.Checkpointed, Lineage] | None = None

    def with_marks_of(self, step: StepRecord) -> "Lineage":
        """As it is in a step that is still open, and may yet be undone.

        Asked again, it gives the same versions and spans, so what was learned of them holds.
        """
        if not step.checkpoints:
            return self
        if self._branch is None or self._branch[0] is not step.checkpoints[-1]:
            self._branch = None
            twin = copy.copy(self)
            Lineage._branch_off(twin, step)
            self._branch = step.checkpoints[-1], twin
        return self._branch[1]

    def _branch_off(self, step: StepRecord) -> None:
        self.current, self.lessons = self.current.copy(), self.lessons.copy()
        self._eager, self.tail = self._eager.copy(), copy.copy(self.tail)
        self._unstored = self._unstored.copy()
        self.tail.items = copy.copy(self.tail.items)
        self._add_marks(step)

    def add(self, item: HistoryItem) -> None:
        self.position += 1
        self._branch = None
        if isinstance(item, StepRecord):
            if self._turn != (turn := item.id.partition("/")[0]):
                self._turn = turn
                if self.blobs:
                    self._note_end_of_turn()
            if item.finished and not item.finished.rolled_back:
                self._add_item(Part(item, self._add_marks(item), None))
            elif any(each.blobs for each in item.checkpoints):
                self.outdated_at = self.position
        elif isinstance(item, entries.Checkpointed):
            self._add_checkpoint(item)
        else:
            self._add_item(item)

    def _note_end_of_turn(self) -> None:
        kept = self._after_turns
        if len(kept) == _TURNS_KEPT and kept[-1] != kept[-2]:  # the oldest is about to go
            self.outdated_at = self.position
        kept.appendleft(list(self.current.values()))

    def _add_marks(self, step: StepRecord) -> entries.Mark | None:
        last = None
        for checkpoint in step.checkpoints:
            if checkpoint.mark:
                self._add_item(Part(step, last, checkpoint.mark))
                last = checkpoint.mark
            self._add_checkpoint(checkpoint)
        return last

    def _add_item(self, item: Item) -> None:
        tail = self.tail
        if tail.items is not None:
            tail.items.append(item)
        if isinstance(item, entries.TurnStarted):
            tail.size += size_of(item, "inputs")
        elif isinstance(item, entries.ToolsOffered):
            self.lessons.append(item)
            self.manifests.add(item.manifest)
        elif isinstance(item, entries.FilesGiven):
            self._change_files(item.files, ())
        else:
            step, outcome = item.step, item.outcome
            calls = (step.calls.get(index) for index in item.calls)
            self.lessons += [call for call in calls if call and call.made.name == LOOKUP]
            self._change_files(outcome.files, item.removed)
            self.has_first_rules |= bool(step.snippet and step.snippet.rules == 1)
            tail.seconds += outcome.seconds
            tail.size += step.weight

    def _change_files(self, files: tuple[entries.FileVersion, ...], gone: tuple[str, ...]) -> None:
        if files or gone:  # in a copy, since spans keep the earlier ones
            self.files = self.files | {file.name: file for file in files}
            for name in gone:
                self.files.pop(name, None)

    def _add_checkpoint(self, checkpoint: entries.Checkpointed) -> None:
        current, span = self.current, self.tail
        self.blobs.update((blob.key, blob) for blob in checkpoint.blobs)
        if self.blobs and self._may_outdate_blobs(checkpoint):
            self.outdated_at = self.position
        if checkpoint.kind == "addition":
            for group in checkpoint.groups:
                if (was := current.get(group.names[0])) is not None:
                    current.update(dict.fromkeys(group.names, Version(group, was.span, 0.0)))
        else:
            wanted = (*checkpoint.reads, *self._eager)
            span.inputs = {name: current[name] for name in wanted if name in current}
            seconds = span.seconds + max((v.seconds for v in span.inputs.values()), default=0.0)
            span.outputs = [
                Version(group, span, 0.0 if group.is_whole else seconds)
                for group in checkpoint.groups
            ]
            for version in span.outputs:
                current.update(dict.fromkeys(version.group.names, version))
                self._eager.update(name for name in version.group.names if name[:1] == "<")
                if not version.group.is_whole:
                    self._unstored.update(version.group.names)
            span.lessons_after = len(self.lessons)
            self.tail = Span(span.number + 1, self.files, len(self.lessons))
            if checkpoint.kind == "loss":  # but the inputs need no replay
                for item in span.items or ():
                    if isinstance(item, entries.TurnStarted):
                        self._add_item(item)
        for name in checkpoint.removed:
            current.pop(name, None)

    def _may_outdate_blobs(self, checkpoint: entries.Checkpointed) -> bool:
        """A value that is left to replay keeps those that it is made from."""
        dropped, reads = set(checkpoint.removed), set(checkpoint.reads)
        for group in checkpoint.groups:
            dropped.update(name for name in group.names if group.is_whole or name not in reads)
        groups = (self.current[name].group for name in dropped & self.current.keys())
        return any(group.blobs or not group.is_whole for group in groups)

    def is_sure_to_restore(self) -> bool:
        """False if a new worker may lack a variable, such as a connection or a generator."""
        left = {n: v for n in self._unstored if (v := self.current.get(n)) and not _is_whole(v)}
        self._unstored = set(left)
        return self.tail.items is not None and not any(
            version.group.is_partial or version.span.items is None for version in left.values()
        )

    def reached_by_tail(self) -> list[str]:
        """The variables that the steps since the last checkpoint may have changed."""
        if self.tail.items is None:
            return list(self.current)
        steps = [item.step for item in self.tail.items if type(item) is Part]
        code = unicodedata.normalize("NFKC", "\n".join(step.code or "" for step in steps))
        found: set[str] = set()
        new = {"*"} if _ANY_NAME.search(code) else set(re.findall(r"\w+", code))
        outcomes = (call.finished for step in steps for call in step.calls.values())
        if any(each and each.changes for each in outcomes):  # a tool changed one of its objects
            new.update(name for name, version in self.current.items() if version.group.is_eager)
        while new:
            found |= new
            names = self.current.keys() if "*" in new else new & self.current.keys()
            groups = [self.current[name].group for name in names]
            new = {name for group in groups for name in (*group.names, *group.uses)} - found
        return [name for name in self.current if name in found and is_variable(name)]

    def needs(
        self, versions: Iterable[Version], is_at_hand: Callable[[Version], bool]
    ) -> tuple[set[Version], list[Span]]:
        """All the versions that these depend on, and the spans to replay, oldest first."""
        found, spans, new = set[Version](), set[Span](), list(versions)
        while new:
            found.add(version := new.pop())
            if not is_at_hand(version) and version.span not in spans:
                spans.add(version.span)
                new += version.span.inputs.values()
        return found, sorted(spans, key=lambda span: span.number)

    def in_use(self) -> tuple[set[Version], list[Span]]:
        return self.needs(set(self.current.values()), _is_whole)

    def blobs_of(self, versions: Iterable[Version]) -> Iterator[entries.Blob]:
        keys = {key for version in versions for key in version.group.blobs}
        return (self.blobs[key] for key in keys if key in self.blobs)

    def blobs_of_turns(self, most_bytes: float) -> set[entries.Blob]:
        """What a fork needs: always to go back one turn, and further while that takes no more."""
        current, kept = set(self.blobs_of(self.in_use()[0])), set[entries.Blob]()
        for back, versions in enumerate(self._after_turns):
            more = kept.union(self.blobs_of(self.needs(set(versions), _is_whole)[0])) - current
            if back and sum(blob.size for blob in more) > most_bytes:
                break
            kept = more
        return kept | current

    def shed(self, most_bytes: float) -> int:
        """Lets go of the steps that no variable needs, then of the oldest. Gives what is left."""
        versions, spans = self.in_use()
        size = sum(len(version.group.data) for version in versions)
        for span in {version.span for version in versions}.difference(spans):
            span.items, span.inputs, span.outputs, span.size = None, {}, [], 0
        size += sum(span.size for span in (*spans, self.tail))
        for span in (*spans, self.tail):
            if size > most_bytes:
                size -= span.size
                span.items, span.size = None, 0
        return size


def _is_whole(version: Version) -> bool:
    return version.group.is_whole
