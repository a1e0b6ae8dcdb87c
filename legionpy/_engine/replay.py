"""Keeps a worker level with a journal, and runs the open snippet in it."""

import contextlib
import re
import weakref
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from time import monotonic

import msgspec

from legionpy._base.errors import SandboxError
from legionpy._base.limits import MEGABYTE
from legionpy._engine import weights
from legionpy._engine.calls import OpenCalls
from legionpy._engine.folder import Changes, Folder, TooFull
from legionpy._engine.restoring import Lessons, Lost, Restoration, StartOver
from legionpy._engine.settings import Settings
from legionpy._engine.state import Paused, RunningTurn
from legionpy._engine.workspace import Diverged, Workspace, expected, match, run_message
from legionpy._journal import entries
from legionpy._journal.lineage import Part
from legionpy._journal.log import Journal
from legionpy._journal.records import History, StepRecord
from legionpy._prompts import notice
from legionpy._tools import Offering, is_installed
from legionpy_sandbox.isolation import Isolation
from legionpy_sandbox.launch.supervisor import Overrun, Supervisor, crashed
from legionpy_sandbox.text import clip
from legionpy_sandbox.wire.manifest import Manifest
from legionpy_sandbox.wire.protocol import (
    AddData,
    Call,
    Calls,
    Done,
    Keeping,
    Mark,
    Missing,
    Outcome,
    Probe,
    Probed,
    Problem,
    Proceed,
    Save,
    Start,
)

_MOST_MARKS = 100  # in a step
_SAVED_IN_THE_LOG = 2 * MEGABYTE  # for a group, in a store that can never let go of it
_ADDRESS = re.compile(r"(?<![\w.])id\(")
_FED = (entries.TurnStarted, entries.ToolsOffered, entries.FilesGiven)


@dataclass(slots=True)
class _Wait:
    """Where a worker stands while its step waits for a person."""

    step: StepRecord
    recorded: tuple[int, int, int]
    calls: list[Call]  # those that it has no outcome of
    answered: int
    seconds_left: float


class Replica:
    """One conversation's worker, and how far along its history that is."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._limits = settings.limits
        self._space: Workspace | None = None
        self._history: History | None = None  # the one that the worker follows
        self._position = 0  # how many of its items the worker has had
        self._restoration: Restoration | None = None
        self._lessons = Lessons()
        self._wait: _Wait | None = None
        self._saves = True  # until saving has cost a worker its life
        self._knows_addresses = False  # a dict by `id()` would come back, and match nothing
        self._libraries: frozenset[str] = frozenset()
        self._offering: Offering | None = None
        self._manifest = b""

    def discard_worker(self) -> None:
        space, self._space, self._wait, self._restoration = self._space, None, None, None
        if space:
            space.worker.close()

    def is_replaceable(self, journal: Journal) -> bool:
        """Whether a new worker is sure to get the same variables."""
        if not self._space:
            return True
        return self._saves and not self._knows_addresses and journal.lineage().is_sure_to_restore()

    def start_worker(self, journal: Journal, offering: Offering) -> Isolation:
        self.discard_worker()
        self._knows_addresses = False
        limits, history, lineage = self._limits, journal.history, journal.lineage()
        assert history
        libraries = {*self._settings.libraries(offering), *_libraries_in(lineage.manifests)}
        worker = self._settings.start(libraries, load_parts=not _has_first_rules(journal))
        start = Start(
            seed=history.reset.seed,
            memory_mb=limits.memory_mb,
            output_chars=limits.output_chars,
            message_bytes=limits.message_mb * MEGABYTE,
            parallel_calls=limits.parallel_calls,
        )
        if journal.contents.is_in_log:
            start.saved_bytes = _SAVED_IN_THE_LOG
        path, mounts = worker.folder, self._settings.mounts
        folder = Folder(path, worker.pid, mounts, limits.disk_mb) if path else None
        supervisor = Supervisor(worker, start, limits.seconds)
        self._space = Workspace(supervisor, folder, limits, journal.contents)
        # This keeps the worker out of any cycle, where its socket might be finalized before it.
        weakref.finalize(self._space, worker.close).atexit = False
        if history is not self._history:
            self._lessons = Lessons()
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

    async def run(
        self, turn: RunningTurn, step: StepRecord, calls: OpenCalls
    ) -> tuple[Done, Changes | None]:
        """Runs the open snippet to its end. Its calls on record are answered from the record.

        Raises `Overrun`, `Diverged` if it can't be continued, or `Lost`.
        """
        stop = turn.runtime.stop
        stop.wakers.add(self._kill)
        try:
            while True:
                stop.check()
                try:
                    space = self._level(turn, step)
                    self._knows_addresses |= bool(_ADDRESS.search(step.code or ""))
                    turn.conversation.folder = space.folder
                    done = await self._run(space, turn, step, calls)
                    return done, self._changes(space, done.stdout)
                except StartOver:
                    self.discard_worker()
        except Paused:
            if self._wait is None:
                self.discard_worker()
            raise
        except BaseException as error:
            self.discard_worker()
            if isinstance(error, Overrun | Diverged | Lost | SandboxError):
                stop.check()  # the worker was killed on request, and is not to blame
            raise
        finally:
            turn.conversation.folder = None
            stop.wakers.discard(self._kill)
            if stop.kind is not None:
                self._lessons = Lessons()
                self.discard_worker()

    def _kill(self) -> None:
        if space := self._space:
            space.worker.kill()

    def _level(self, turn: RunningTurn, step: StepRecord) -> Workspace:
        """A worker that has had all of the history before this step, or up to its last mark."""
        journal, space, wait = turn.journal, self._space, self._wait
        history = journal.history
        assert history
        is_usable = space and self._history is history and space.worker.is_usable()
        if space and is_usable and wait and (wait.step, wait.recorded) == (step, _recorded(step)):
            return space
        if wait or not (is_usable and _needs_no_restoring(history, self._position, step)):
            self.start_worker(journal, turn.offering)
            turn.runtime.stop.check()
        space = self._space
        assert space
        if self._position or _needs_no_restoring(history, 0, step):
            for item in history.items[self._position - history.forgotten : -1]:
                try:
                    space.feed(item)  # type: ignore[arg-type]
                except Diverged as error:
                    raise Lost({}, str(error), is_tail=True) from None
        else:
            lineage = journal.lineage().with_marks_of(step)
            self._restoration = Restoration(space, lineage, self._lessons)
            with _off_the_clock(turn):
                self._restoration.run(history.variables)
        self._position = history.forgotten + len(history.items)
        return space

    def _keeping(self, turn: RunningTurn, step: StepRecord) -> Keeping:
        if not self._saves or (step.snippet and step.snippet.rules == 1):
            return "follow"
        may_be_resumed = turn.can_pause or turn.conversation.stored.store
        return "mark" if may_be_resumed and step.replied else "save"

    async def _run(
        self, space: Workspace, turn: RunningTurn, step: StepRecord, calls: OpenCalls
    ) -> Done:
        journal, worker, wait = turn.journal, space.worker, self._wait
        recorded, waiting, self._wait = len(step.calls), deque[Call](), None
        with contextlib.ExitStack() as catching_up:
            if wait:
                calls.start_at(wait.answered)
                left, message, recorded = wait.seconds_left, Calls(wait.calls), 0
                message.cwd = space.folder.current if space.folder else "."
            else:
                part = Part(step, step.last_mark, None)
                calls.start_at(part.calls.start)
                is_replay = recorded > calls.made
                worker.outbox.append(
                    run_message(part, self._keeping(turn, step), replaying=is_replay)
                )
                left, message = space.patience() if is_replay else self._limits.seconds, None
                if is_replay:
                    catching_up.enter_context(_off_the_clock(turn))
            while True:
                if message is None:
                    sent = monotonic()
                    received = worker.exchange(left)
                    left -= monotonic() - sent
                    if type(received) is not Calls:
                        if type(received) is Done:
                            break
                        self._attend_to(received, space, turn, step, calls)
                        continue
                    message = received
                if message.readings:
                    journal.stage(entries.ClockRead(message.readings))
                if calls.made < recorded:
                    match(step, calls.made, message.calls[: recorded - calls.made])
                if recorded and _has_caught_up(step, calls, len(message.calls)):
                    self._compare(space, step, calls, len(message.calls))
                    catching_up.close()
                    left = min(left, self._limits.seconds)
                if calls.made + len(message.calls) == calls.answered:
                    raise crashed("The worker was stopped: it waited without making a call.")
                if problem := calls.excess(len(message.calls)):
                    raise Overrun(problem)
                if space.folder:
                    space.folder.current = message.cwd
                waiting += message.calls
                answered = calls.answered
                try:
                    outcome = await calls.next_outcome(message.calls)
                except Paused:
                    self._pause(space, journal, _Wait(step, (0, 0, 0), [*waiting], answered, left))
                    raise
                waiting.popleft()
                if outcome.files:
                    self._deliver(space, step, outcome.index)
                if (live := calls.answered >= recorded) and recorded:
                    catching_up.close()
                    left = min(left, self._limits.seconds)
                worker.outbox.append(Outcome(outcome.value, outcome.failure, live, outcome.changes))
                message = None

        if received.readings:
            journal.stage(entries.ClockRead(received.readings))
        if received.fatal:
            problem = received.problem or Problem("RuntimeError", "The worker ended.")
            raise Overrun(problem, received.stdout)
        if calls.made < recorded:
            raise Diverged(f"step {step.number} made fewer tool calls when it was replayed")
        await calls.finish_all()
        weights.drop_heavy_value(received, self._limits)
        return received

    def _attend_to(
        self,
        message: object,
        space: Workspace,
        turn: RunningTurn,
        step: StepRecord,
        calls: OpenCalls,
    ) -> None:
        if type(message) is Missing and self._restoration:
            with _off_the_clock(turn):
                self._restoration.supply(message)
            return
        mark, journal = expected(message, Mark), turn.journal  # type: ignore[arg-type]
        is_idle = calls.made == calls.answered == len(step.calls)
        if not is_idle or len(step.checkpoints) > _MOST_MARKS + len(step.held):
            raise crashed("The worker was stopped: it sent Mark out of turn.")
        if problem := calls.excess(0):
            raise Overrun(problem)
        if mark.readings:
            journal.stage(entries.ClockRead(mark.readings))
        try:
            checkpoint = space.receive_checkpoint(within=step)
        except Overrun:
            self._saves &= turn.runtime.stop.kind is not None  # or it was killed on request
            raise
        stdout = clip(mark.stdout, self._limits.output_chars + 2000)
        checkpoint.mark = entries.Mark(
            mark.line, calls.made, len(step.readings), stdout, mark.digest[:64]
        )
        checkpoint.mark.seconds = mark.seconds if 0 <= mark.seconds < space.patience() else 0.0
        if changes := self._changes(space, stdout):
            changes.record(checkpoint.mark, journal.contents)  # type: ignore[arg-type]
        journal.stage(checkpoint)
        space.worker.outbox.append(Proceed())

    def _deliver(self, space: Workspace, step: StepRecord, index: int) -> None:
        try:
            space.deliver(step.calls[index])
        except OSError as error:
            why = f"A tool's file could not be saved: {error.strerror}."
            raise Overrun(Problem("OSError", why, hint=notice("folder_full"))) from None

    def _changes(self, space: Workspace, stdout: str) -> Changes | None:
        try:
            return space.folder.changes() if space.folder else None
        except TooFull as error:
            message = f"The working folder held {error}."
        except OSError as error:
            message = f"The step's files could not be kept: {error.strerror}."
        raise Overrun(Problem("OSError", message, hint=notice("folder_full")), stdout)

    def _pause(self, space: Workspace, journal: Journal, wait: _Wait) -> None:
        """The wait may be long, so this is the time to store what would be slow to recompute."""
        step = wait.step
        if self._saves and step.snippet and step.snippet.rules > 1:
            try:
                self._add_data(space, journal, AddData())
                prints = dict(list(space.ask(Probe(), Probed).fingerprints.items())[:200])
            except Overrun:
                return
            prints = {name[:200]: value[:16] for name, value in prints.items()}
            journal.stage(entries.Waited(wait.answered + len(wait.calls), wait.answered, prints))
        wait.recorded, self._wait = _recorded(step), wait

    def _compare(self, space: Workspace, step: StepRecord, calls: OpenCalls, new: int) -> None:
        """The statement that waited was run again, so what it has at hand may have changed."""
        then = step.waited
        if then and (then.made, then.answered) == (calls.made + new, calls.answered):
            now = space.ask(Probe(), Probed).fingerprints
            if changed := [n for n, was in then.fingerprints.items() if now.get(n, was) != was]:
                names = ", ".join(changed[:10])
                raise Diverged(f"running it again up to the wait gave another value to {names}")

    def _add_data(self, space: Workspace, journal: Journal, request: AddData) -> None:
        space.worker.outbox.append(request)
        if (checkpoint := space.receive_checkpoint()).groups:
            checkpoint.kind = "addition"
            journal.stage(checkpoint)

    def settle(self, journal: Journal, done: Done) -> None:
        """After a step is on record: takes its checkpoint, and lets go of what that supersedes."""
        space, history, most = self._space, self._history, self._limits.journal_mb * MEGABYTE
        if space is None or history is None:
            return
        since = self._position - 2  # the step before may have been undone, or its values lost
        try:
            is_due = self._saves and history.size > most and not done.saves
            if is_due:
                space.worker.outbox.append(Save())
            if is_due or done.saves:
                journal.stage(space.receive_checkpoint())
            if (
                self._saves
                and history.size > most
                and journal.lineage().shed(float("inf")) > most // 2
            ):
                self._add_data(space, journal, AddData(whatever_it_takes=True))
        except Overrun:  # the step is on record, so the next worker can replay it
            self._saves = False
            self.discard_worker()
        except BaseException:
            self.discard_worker()
            raise
        if history.size > most:
            history.size = min(journal.lineage().shed(most), most // 2)
            history.forgotten += len(history.items)
            history.items.clear()
        if journal.contents.has_blobs and (lineage := journal.lineage()).outdated_at >= since:
            journal.contents.keep_blobs(blob.hash for blob in lineage.blobs_of_turns(most))
        self._position = history.forgotten + len(history.items)


def _needs_no_restoring(history: History, position: int, step: StepRecord) -> bool:
    """Whether a worker at this position has missed no step."""
    if position < history.forgotten or step.checkpoints or history.items[-1] is not step:
        return False
    return all(isinstance(item, _FED) for item in history.items[position - history.forgotten : -1])


def _recorded(step: StepRecord) -> tuple[int, int, int]:
    """It differs once another process has taken the step further."""
    return len(step.calls), len(step.readings), len(step.checkpoints)


def _has_caught_up(step: StepRecord, calls: OpenCalls, new: int) -> bool:
    """Whether the next outcome is one that the record lacks, or the one that was waited for."""
    then, call = step.waited, step.calls.get(calls.answered)
    is_at_the_wait = then and (then.made, then.answered) == (calls.made + new, calls.answered)
    return bool(is_at_the_wait) or call is None or call.finished is None


@contextlib.contextmanager
def _off_the_clock(turn: RunningTurn | None) -> Iterator[None]:
    """Catching up is no work of the turn's, nor of its parents'."""
    with contextlib.ExitStack() as stack:
        while turn is not None:
            stack.enter_context(turn.runtime.stop.not_counting())
            turn = turn.parent
        yield


def _has_first_rules(journal: Journal) -> bool:
    step = journal.turn.open_step if journal.turns else None
    return journal.lineage().has_first_rules or bool(
        step and step.snippet and step.snippet.rules == 1
    )


def _libraries_in(manifests: set[bytes]) -> set[str]:
    """Old snippets may have used libraries that are no longer on offer."""
    return {
        name
        for manifest in manifests
        for name in msgspec.msgpack.decode(manifest, type=Manifest).libraries
        if is_installed(name)
    }
