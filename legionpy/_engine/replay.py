"""Keeps a worker level with a journal: runs a new snippet, after replaying old ones if it must."""

from collections.abc import Collection
from time import monotonic

import msgspec

from legionpy._base.content import Content
from legionpy._base.errors import SandboxError
from legionpy._base.limits import MEGABYTE
from legionpy._engine import weights
from legionpy._engine.calls import OpenCalls
from legionpy._engine.folder import Changes, Folder, TooFull
from legionpy._engine.gate import NAME_CHARS
from legionpy._engine.settings import Settings
from legionpy._engine.state import RunningTurn
from legionpy._journal import entries
from legionpy._journal.contents import Contents
from legionpy._journal.log import Journal
from legionpy._journal.records import CallRecord, History, StepRecord
from legionpy._prompts import notice
from legionpy._tools import Offering, is_installed
from legionpy_sandbox.isolation import Isolation
from legionpy_sandbox.launch.supervisor import Overrun, Supervisor, crashed
from legionpy_sandbox.wire.manifest import Manifest
from legionpy_sandbox.wire.protocol import Assign, Call, Done, Offer, Outcome, Problem, Run, Start


class Diverged(Exception):
    """A replay did not do what the record says. The message follows "because"."""


class Replica:
    """One conversation's worker, and how far along its history that is."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._limits = settings.limits
        self._worker: Supervisor | None = None
        self._folder: Folder | None = None
        self._history: History | None = None  # the one that the worker follows
        self._position = 0  # how many of its items the worker has had
        self._libraries: frozenset[str] = frozenset()
        self._offering: Offering | None = None
        self._manifest = b""

    def discard_worker(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            worker.close()

    def start_worker(self, history: History, offering: Offering) -> Isolation:
        self.discard_worker()
        limits = self._limits
        libraries = {*self._settings.libraries(offering), *_recorded_libraries(history)}
        worker = self._settings.start(libraries, load_parts=not _has_first_rules(history))
        start = Start(
            seed=history.reset.seed,
            memory_mb=limits.memory_mb,
            output_chars=limits.output_chars,
            message_bytes=limits.message_mb * MEGABYTE,
            parallel_calls=limits.parallel_calls,
        )
        self._worker = Supervisor(worker, start, limits.seconds)
        path = worker.folder
        self._folder = (
            Folder(path, worker.pid, self._settings.mounts, limits.disk_mb) if path else None
        )
        self._history, self._position, self._libraries = history, 0, frozenset(libraries)
        return worker.isolation

    def offer(self, journal: Journal, offering: Offering) -> None:
        """Records the tools for the next snippet, if they have changed."""
        if offering is not self._offering:
            self._offering, self._manifest = offering, self._settings.manifest(offering)
            if not self._libraries.issuperset(self._settings.libraries(offering)):
                self.discard_worker()
        if journal.history and journal.history.manifest != self._manifest:
            journal.stage(entries.ToolsOffered(self._manifest))

    def run(
        self, turn: RunningTurn, step: StepRecord, calls: OpenCalls
    ) -> tuple[Done, Changes | None]:
        """Runs the open snippet to its end. Its calls on record are answered from the record."""
        history, stop = turn.journal.history, turn.runtime.stop
        assert history
        if not (self._worker and self._history is history and self._worker.is_usable()):
            self.start_worker(history, turn.offering)
        worker = self._worker
        assert worker
        stop.wakers.add(worker.kill)
        try:
            stop.check()
            self._catch_up(worker, history, step, turn.journal.contents)
            turn.conversation.folder = self._folder
            done = self._run(worker, step, calls, turn.journal)
            return done, self._changes(done)
        except BaseException as error:
            self.discard_worker()
            if isinstance(error, Overrun | Diverged | SandboxError):
                stop.check()  # the worker was killed on request, and is not to blame
            raise
        finally:
            turn.conversation.folder = None
            stop.wakers.discard(worker.kill)
            if stop.kind is not None:
                self.discard_worker()

    def forget_if_too_large(self) -> None:
        """The live worker keeps its variables; only rebuilding them is given up."""
        history = self._history
        if history and history.size > self._limits.journal_mb * MEGABYTE:
            history.forgotten += len(history.items)
            history.items.clear()

    def _catch_up(
        self, worker: Supervisor, history: History, step: StepRecord, contents: Contents
    ) -> None:
        most = self._limits.journal_mb
        too_large = f"their record is over the limit of {most} MB"
        if self._position < history.forgotten:
            raise Diverged(too_large)
        while (item := history.items[self._position - history.forgotten]) is not step:
            if isinstance(item, entries.TurnStarted):
                worker.outbox.append(Assign(item.inputs))
            elif isinstance(item, entries.ToolsOffered):
                worker.outbox.append(Offer(item.manifest))
            elif isinstance(item, entries.FilesGiven):
                self._put_given(item, contents)
            elif item.finished and not item.finished.rolled_back:
                if history.size > most * MEGABYTE:
                    raise Diverged(too_large)
                try:
                    self._replay(worker, item, item.finished, contents)
                except (OSError, TooFull):
                    raise Diverged(f"the files of step {item.number} did not fit again") from None
            self._position += 1
        self._position += 1

    def _put_given(self, given: entries.FilesGiven, contents: Contents) -> None:
        if not all(contents.has(file.hash) for file in given.files):
            raise Diverged("a file that they were made from is no longer kept")
        try:
            if self._folder:
                self._folder.put(_with_contents(given.files, contents))
        except OSError as error:
            if self._position:  # a new history starts with a folder that holds nothing else
                raise Diverged("the files did not fit in the working folder") from None
            raise SandboxError(
                f"The conversation's files can't be put in the working folder: {error.strerror}. "
                "Check Limits.disk_mb, mounts= and the space for temporary files."
            ) from None

    def _deliver(self, call: CallRecord, contents: Contents) -> None:
        """Just before its outcome, so that a replay finds them at the same moment."""
        if self._folder and call.finished:
            files = _with_contents(call.finished.files, contents)
            self._folder.make_way(files, [given.name for given in call.made.files])
            self._folder.put(files, is_news=True)

    def _changes(self, done: Done) -> Changes | None:
        try:
            return self._folder.changes() if self._folder else None
        except TooFull as error:
            message = f"The working folder held {error}."
        except OSError as error:
            message = f"The step's files could not be kept: {error.strerror}."
        raise Overrun(Problem("OSError", message, hint=notice("folder_full")), done.stdout)

    def _run(
        self, worker: Supervisor, step: StepRecord, calls: OpenCalls, journal: Journal
    ) -> Done:
        recorded, left = len(step.calls), self._limits.seconds
        worker.outbox.append(_run_message(step, replaying=recorded > 0))
        while True:
            sent = monotonic()
            message = worker.exchange(left)
            left -= monotonic() - sent
            if message.readings:
                journal.stage(entries.ClockRead(message.readings))
            if isinstance(message, Done):
                break
            if calls.made < recorded:
                _match(step, calls.made, message.calls[: recorded - calls.made])
            if calls.made + len(message.calls) == calls.answered:
                raise crashed("The worker was stopped: it waited without making a call.")
            if problem := calls.excess(len(message.calls)):
                raise Overrun(problem)
            if self._folder:
                self._folder.current = message.cwd
            outcome = calls.next_outcome(message.calls)
            if outcome.files:
                try:
                    self._deliver(step.calls[outcome.index], journal.contents)
                except OSError as error:
                    why = f"A tool's file could not be saved: {error.strerror}."
                    raise Overrun(Problem("OSError", why, hint=notice("folder_full"))) from None
            live = calls.answered >= recorded
            worker.outbox.append(Outcome(outcome.value, outcome.failure, live, outcome.changes))

        if message.fatal:
            problem = message.problem or Problem("RuntimeError", "The worker ended.")
            raise Overrun(problem, message.stdout)
        if calls.made < recorded:
            raise Diverged(f"step {step.number} made fewer tool calls when it was replayed")
        calls.finish_all()
        weights.drop_heavy_value(message, self._limits)
        return message

    def _replay(
        self, worker: Supervisor, step: StepRecord, ran: entries.SnippetFinished, contents: Contents
    ) -> None:
        # Generous, because a step that just made the limit may now run on a busier machine.
        deadline = monotonic() + 3 * max(self._limits.seconds, ran.seconds) + 5
        made = answered = 0
        worker.outbox.append(_run_message(step, replaying=True))
        while True:
            try:
                message = worker.exchange(deadline - monotonic())
            except Overrun:
                raise Diverged(f"step {step.number} did not finish when it was replayed") from None
            if isinstance(message, Done):
                break
            _match(step, made, message.calls)
            made += len(message.calls)
            outcome = step.calls[answered].finished if answered < made else None
            if outcome is None:
                raise Diverged(f"step {step.number} waited for a call that is not on record")
            answered += 1
            if outcome.files:
                if not all(contents.has(file.hash) for file in outcome.files):
                    raise Diverged(f"a file that step {step.number} got is no longer kept")
                self._deliver(step.calls[outcome.index], contents)
            worker.outbox.append(Outcome(outcome.value, outcome.failure, False, outcome.changes))
        if message.fatal or made != len(step.calls) or message.digest != ran.digest:
            raise Diverged(f"step {step.number} gave other results when it was replayed")
        if self._folder:
            self._folder.correct(ran, contents)


def _with_contents(
    files: Collection[entries.FileVersion], contents: Contents
) -> dict[entries.FileVersion, Content]:
    return {file: contents.get(file.hash, file.size) for file in files}


def _run_message(step: StepRecord, *, replaying: bool) -> Run:
    assert step.snippet
    wants_value = step.replied is None  # a model is only ever shown the text
    readings = b"".join(step.readings)
    return Run(step.snippet.code, step.number, wants_value, replaying, readings, step.snippet.rules)


def _match(step: StepRecord, first: int, calls: list[Call]) -> None:
    for index, call in enumerate(calls, first):
        record = step.calls.get(index)
        if not (
            record
            and record.made.name == call.name[:NAME_CHARS]
            and weights.stands_for(record.made.raw, call.arguments)
        ):
            raise Diverged(f"step {step.number} made a different tool call when it was replayed")


def _has_first_rules(history: History) -> bool:
    steps = (item for item in history.items if isinstance(item, StepRecord))
    return any(step.snippet and step.snippet.rules == 1 for step in steps)


def _recorded_libraries(history: History) -> set[str]:
    """Old snippets may have used libraries that are no longer on offer."""
    manifests = {i.manifest for i in history.items if isinstance(i, entries.ToolsOffered)}
    return {
        name
        for manifest in manifests
        for name in msgspec.msgpack.decode(manifest, type=Manifest).libraries
        if is_installed(name)
    }
