"""A worker with its folder, and what the host asks of it besides running a new step."""

import contextlib
from collections.abc import Collection, Iterator
from time import monotonic
from typing import TypeVar

from msgspec.msgpack import encode

from legionpy._base.content import PIECE, Content, copy_of
from legionpy._base.errors import SandboxError
from legionpy._base.limits import MEGABYTE, Limits
from legionpy._engine import weights
from legionpy._engine.folder import Folder, TooFull
from legionpy._engine.gate import NAME_CHARS
from legionpy._journal import entries
from legionpy._journal.contents import Contents, MissingContent
from legionpy._journal.lineage import Files, Part
from legionpy._journal.records import CallRecord, StepRecord
from legionpy_sandbox.launch.supervisor import Overrun, Supervisor, crashed
from legionpy_sandbox.wire.checkpoint import BLOB_HEADER, Group
from legionpy_sandbox.wire.protocol import (
    Assign,
    Call,
    Check,
    Checked,
    HostMessage,
    Keeping,
    Load,
    Offer,
    Piece,
    Run,
    Saved,
    WorkerMessage,
)

M = TypeVar("M")
_MOST_NAMES = 100_000  # in one checkpoint
_LEAST_PIECE = 2**14  # what a smaller one counts as
_RECORD_WEIGHT = 8  # of a byte that stays in the host's memory, against one of a blob
_SHARE, _STORED_PER_SECOND = 0.04, 100e6  # of the time that passes; bytes


class Diverged(Exception):
    """A replay did not do what the record says. The message follows "because"."""


class Workspace:
    def __init__(
        self, worker: Supervisor, folder: Folder | None, limits: Limits, contents: Contents
    ) -> None:
        self.worker, self.folder, self.contents = worker, folder, contents
        self.blobs: dict[str, entries.Blob] = {}  # those that the worker may name
        self.limits = limits
        self._names: set[str] = set()  # of the files that were put there, or that replays made
        self._marked: StepRecord | None = None  # the step that is using the allowance
        self._allowance = _Allowance(0, 0)

    def patience(self, seconds: float = 0.0) -> float:
        """For work that was done before, in `seconds`, perhaps on a much faster machine."""
        return 10 * max(self.limits.seconds, seconds) + 10

    def ask(self, message: HostMessage, kind: type[M]) -> M:
        self.worker.outbox.append(message)
        return expected(self.worker.exchange(self.patience()), kind)

    def feed(self, item: entries.TurnStarted | entries.ToolsOffered | entries.FilesGiven) -> None:
        if isinstance(item, entries.TurnStarted):
            self._assign(item.inputs)
        elif isinstance(item, entries.ToolsOffered):
            self.worker.outbox.append(Offer(item.manifest))
        elif not all(self.contents.has(file.hash) for file in item.files):
            raise Diverged("a file that they were made from is no longer kept")
        elif self.folder:
            try:
                self.folder.put(self._with_contents(item.files))
            except OSError as error:
                raise self._misfit(error) from None
            self._names.update(file.name for file in item.files)

    def _assign(self, inputs: bytes) -> None:
        """A worker holds inputs unread until it is asked something, superseded ones too."""
        unread = sum(len(each.variables) for each in self.worker.outbox if type(each) is Assign)
        if unread and unread + len(inputs) > self.limits.memory_mb * MEGABYTE // 16:
            self.ask(Check([]), Checked)
        self.worker.outbox.append(Assign(inputs))

    def set_files(self, files: Files) -> None:
        """Makes the folder hold these, whatever steps have been skipped."""
        if self.folder is None or not (files or self._names):
            return
        try:
            gone = tuple(self._names.difference(files))
            ran = entries.SnippetFinished(files=tuple(files.values()), removed=gone)
            self.folder.correct(ran, self.contents)
        except (OSError, TooFull) as error:
            raise self._misfit(error) from None
        self._names = set(files)

    def correct_files(self, part: Part) -> None:
        if self.folder:
            outcome = part.outcome
            self._names.update(file.name for file in outcome.files)
            ran = entries.SnippetFinished(files=outcome.files, removed=part.removed)
            self.folder.correct(ran, self.contents)

    def _misfit(self, error: Exception) -> Exception:
        if self._names:  # a new history starts with a folder that holds nothing else
            return Diverged("the files did not fit in the working folder")
        return SandboxError(
            "The conversation's files can't be put in the working folder: "
            f"{getattr(error, 'strerror', error)}. "
            "Check Limits.disk_mb, mounts= and the space for temporary files."
        )

    def deliver(self, call: CallRecord) -> None:
        """A call's files, just before its outcome, so that a replay finds them at that moment."""
        if self.folder and call.finished:
            files = self._with_contents(call.finished.files)
            self.folder.make_way(files, [given.name for given in call.made.files])
            self.folder.put(files, is_news=True)

    def _with_contents(
        self, files: Collection[entries.FileVersion]
    ) -> dict[entries.FileVersion, Content]:
        return {file: self.contents.get(file.hash, file.size) for file in files}

    def load(self, group: Group, names: list[str]) -> bool:
        """False if it doesn't load, after which the worker may be of no use."""
        try:
            blobs = [self.blobs[key] for key in group.blobs]
            sizes = [blob.size - len(BLOB_HEADER) for blob in blobs]
            self.worker.outbox.append(Load(names, group.data, sizes))
            self.worker.send_with(self._raw(blobs), self.patience())
            return expected(self.worker.exchange(self.patience()), Checked).results == [True]
        except (KeyError, MissingContent, Overrun):
            return False

    def _raw(self, blobs: list[entries.Blob]) -> Iterator[bytes | memoryview]:
        for blob in blobs:
            for number, piece in enumerate(self.contents.get(blob.hash, blob.size).pieces()):
                yield piece if number else memoryview(piece)[len(BLOB_HEADER) :]

    def receive_checkpoint(self, within: StepRecord | None = None) -> entries.Checkpointed:
        """The host only counts and keeps these bytes. Raises `Overrun`."""
        if within is None or within is not self._marked:
            self._allowance = _Allowance(2 * self.limits.memory_mb * MEGABYTE, self.patience())
        self._marked, allowance = within, self._allowance
        arrived: dict[str, Content] = {}

        def pieces(piece: Piece) -> Iterator[bytes]:
            data = BLOB_HEADER + piece.data
            while True:
                if len(data) > PIECE or (len(data) < PIECE and not piece.is_last):
                    raise _too_large()
                allowance.spend(max(len(data), _LEAST_PIECE))
                yield data
                if piece.is_last:
                    return
                piece = expected(self.worker.exchange(deadline - monotonic()), Piece)
                data = piece.data

        with allowance.in_use() as deadline:
            while type(message := self.worker.exchange(deadline - monotonic())) is Piece:
                arrived[message.key[:64]] = copy_of(pieces(message))
        saved = expected(message, Saved)
        allowance.spend(_RECORD_WEIGHT * len(encode(saved)))
        groups = tuple(group for group in saved.groups if group.names)
        names = sum(len(g.names) + len(g.uses) + len(g.blobs) + len(g.left_out) for g in groups)
        if names + len(saved.reads) + len(saved.removed) > _MOST_NAMES:
            raise _too_large()
        blobs = []
        for key in sorted(arrived.keys() & {key for group in groups for key in group.blobs}):
            self.contents.add_blob(content := arrived[key])
            blobs.append(entries.Blob(key, content.hash, content.size))
        self.blobs.update((blob.key, blob) for blob in blobs)
        return entries.Checkpointed(groups, tuple(saved.reads), tuple(saved.removed), tuple(blobs))


class _Allowance:
    """For one checkpoint, or all those within a step. It grows faster than a worker's own does."""

    def __init__(self, size: float, seconds: float) -> None:
        self._size, self._seconds = size, seconds
        self._idle_since = monotonic()

    @contextlib.contextmanager
    def in_use(self) -> Iterator[float]:
        """Gives the deadline."""
        started = monotonic()
        earned = _SHARE * (started - self._idle_since)
        self._size += earned * _STORED_PER_SECOND
        deadline = started + self._seconds + earned
        yield deadline
        self._idle_since = monotonic()
        self._seconds = deadline - self._idle_since

    def spend(self, size: int) -> None:
        self._size -= size
        if self._size < 0:
            raise _too_large()


def _too_large() -> Overrun:
    return crashed("The worker was stopped: its checkpoint is too large.")


def expected(message: WorkerMessage, kind: type[M]) -> M:
    if not isinstance(message, kind):
        raise crashed(f"The worker was stopped: it sent {type(message).__name__} out of turn.")
    return message


def run_message(part: Part, keeping: Keeping, *, replaying: bool) -> Run:
    step, start = part.step, part.start
    assert step.snippet
    return Run(
        code=step.snippet.code,
        number=step.number,
        wants_value=step.replied is None,  # a model is only ever shown the text
        replaying=replaying,
        readings=part.readings if step.readings else b"",
        rules=step.snippet.rules,
        zone=step.snippet.zone,
        keeping=keeping,
        first_line=start.line if start else 0,
        end_line=part.end.line if part.end else 0,
        stdout=start.stdout if start else "",
    )


def match(step: StepRecord, first: int, calls: list[Call]) -> None:
    for index, call in enumerate(calls, first):
        record = step.calls.get(index)
        if not (
            record
            and record.made.name == call.name[:NAME_CHARS]
            and weights.stands_for(record.made.raw, call.arguments)
        ):
            raise Diverged(f"step {step.number} made a different tool call when it was replayed")
