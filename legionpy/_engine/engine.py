"""The engine: runs one conversation's snippets and calls, for the loop, `Sandbox` and MCP alike."""

import contextlib
import time
import weakref
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from legionpy._base.driver import Steps
from legionpy._base.errors import LegionError
from legionpy._base.files import File
from legionpy._base.limits import MEGABYTE, Budget
from legionpy._base.runtime import Runtime
from legionpy._base.stop import Stopped
from legionpy._base.text import clip, storable
from legionpy._base.threads import aside
from legionpy._engine import endings, events, losses, parked
from legionpy._engine.budget import Account
from legionpy._engine.calls import OpenCalls
from legionpy._engine.current import refusal_of, running_call
from legionpy._engine.gate import Gate
from legionpy._engine.given_files import give
from legionpy._engine.guard import checks as guard
from legionpy._engine.inputs import decode_value
from legionpy._engine.pool import Place, Tenant, WorkerPool
from legionpy._engine.repeats import Protected
from legionpy._engine.replay import Replica
from legionpy._engine.restoring import Lost
from legionpy._engine.results import Decoder, Step
from legionpy._engine.settings import Settings
from legionpy._engine.state import CallersError, ConversationState, Paused, RunningTurn
from legionpy._engine.tracing import Tracing
from legionpy._engine.workspace import Diverged
from legionpy._journal import entries
from legionpy._journal.log import Journal
from legionpy._journal.records import StepRecord, random_id
from legionpy._journal.stored import StoredJournal
from legionpy._prompts import notice
from legionpy._prompts.insides import with_inside_hint
from legionpy._tools import Crossing, Offering
from legionpy._tools.following import followed
from legionpy_sandbox.launch.supervisor import Overrun
from legionpy_sandbox.wire.protocol import RULES, Call, Problem
from legionpy_sandbox.zone import time_zone


class Engine:
    def __init__(
        self,
        stored: StoredJournal,
        settings: Settings,
        pool: WorkerPool | None = None,
        owner: Tenant | None = None,
    ) -> None:
        """A `pool` keeps the `owner` alive while it has a worker, and may take that away."""
        crossing = pool and pool.parked.find(stored)
        crossing = crossing or Crossing(settings.limits.journal_mb * MEGABYTE)
        crossing.originals.recall = partial(_sent_records, weakref.ref(stored))
        self.conversation = ConversationState(stored, settings, crossing, Protected())
        self.replica = Replica(settings)
        self._pool, self._owner = pool, owner and weakref.ref(owner)
        self._place: Place | None = None
        self._is_cut_short = False  # the last snippet, so that what its calls told it may be lost

    def decoder(self, offering: Offering) -> Decoder:
        return partial(decode_value, crossing=self.conversation.crossing, offering=offering)

    def enter(
        self,
        offering: Offering,
        context: Mapping[str, Any] | None,
        runtime: Runtime,
        budget: Budget,
        *,
        can_pause: bool = False,
        parent: RunningTurn | None = None,
    ) -> RunningTurn:
        """Takes up the journal's latest turn."""
        stored, settings = self.conversation.stored, self.conversation.settings
        record = stored.journal.turn
        account = Account(record.started.budget or budget, parent.account if parent else None)
        if record.steps:
            account.charge_for(record.spent)
        turn = RunningTurn(
            conversation=self.conversation,
            journal=stored.journal,
            offering=offering,
            context=context,
            runtime=runtime,
            tracing=Tracing(stored.id, runtime.listener, settings.trace_content),
            account=account,
            approver=settings.approver or (parent.approver if parent else None),
            can_pause=parent.can_pause if parent else can_pause,
            parent=parent,
        )
        guard.begin(turn, running_call.get())
        return turn

    async def run(self, turn: RunningTurn, work: Callable[[], Steps[None]]) -> None:
        """Does a turn's work, and records however that is cut short. All of it is then stored."""
        journal, stop = turn.journal, turn.runtime.stop
        if self._pool:  # or closing the agent would end its blocks under a running tool
            self._pool.parked.remove(self.conversation.stored)
        try:
            with stop.after(turn.account.budget.seconds):
                await work()
        except Paused:
            journal.flush()
        except Stopped:
            if stop.kind == "suspended":  # another process will resume it
                journal.flush()
            else:
                endings.end_turn(journal, stop.kind or "cancelled", stop.reason)
        except KeyboardInterrupt:
            endings.end_turn(journal, "cancelled", "The turn was interrupted.")
            raise
        except CallersError as wrapped:
            _fail(journal, wrapped.error)
            raise wrapped.error from None
        except BaseException as error:
            _fail(journal, error)
            raise
        finally:
            self._leave(turn)

    async def run_snippet(
        self,
        code: str,
        offering: Offering,
        context: Mapping[str, Any] | None,
        runtime: Runtime,
        budget: Budget,
        inputs: tuple[bytes, bytes] = (b"", b""),
        files: Collection[File] = (),
        untrusted: tuple[str, ...] = (),
        instructions: str = "",
    ) -> StepRecord | None:
        """A whole turn whose one snippet is the caller's. None if it was stopped before that."""
        journal = self.conversation.stored.journal
        if journal.turns and not journal.turn.ended:  # its process died
            endings.end_turn(journal, "cancelled", "It was interrupted.")
        started = entries.TurnStarted(random_id(), time.time(), "repl", storable(clip(code, 200)))
        started.inputs, started.origins = inputs
        started.untrusted = untrusted
        if instructions != (journal.turn.instructions if journal.turns else ""):
            started.instructions = instructions
        journal.stage(started)
        give(journal, files)
        if journal.history is None:
            endings.reset_variables(journal)
        turn = self.enter(followed(offering), context, runtime, budget)

        async def work() -> None:
            await self.run_code(turn, code)
            journal.append(entries.TurnEnded("done"))

        try:
            await self.run(turn, work)
        finally:
            if journal.turn.open_step and not journal.failure:  # nobody can resume it
                endings.abandon_step(journal, runtime.stop.reason or "It was interrupted.")
        step = next(iter(journal.turn.steps), None)
        if step and turn.tracing.is_on:
            turn.tracing.emit(events.StepFinished, Step(step, self.decoder(offering)))
        return step

    async def run_code(self, turn: RunningTurn, code: str) -> StepRecord:
        """Runs a step's snippet to its end, from its start or from where its record stops."""
        if self._pool and not self._place and (owner := self._owner and self._owner()):
            self._place = Place(self._pool.places.get(), owner)
        if self._place:
            await self._place.take(turn.runtime)
        with aside:
            step = turn.journal.turn.open_step
            if step is None or step.snippet is None:
                step = self._begin(turn, code)
            if step.finished is None:
                turn.tracing.emit(events.SnippetStarted, step.code)
                await self._finish(turn, step)
        return step

    def share_worker(self, turn: RunningTurn) -> None:
        """While the model is asked, a turn that needs a worker may have this one's place."""
        if self._place and self.replica.is_replaceable(turn.journal):
            self._place.share()

    async def run_calls(self, turn: RunningTurn, step: StepRecord, new: list[Call]) -> None:
        """Makes the open step's JSON calls, side by side."""
        with aside, contextlib.closing(OpenCalls(self._gate(turn, step))) as calls:
            await calls.next_outcome(new)
            for _ in new[1:]:
                await calls.next_outcome([])

    async def run_call(
        self, turn: RunningTurn, step: StepRecord, index: int, call: Call, runtime: Runtime
    ) -> None:
        """Makes one of them for the caller, whose own turn isn't ended by how that goes."""
        try:
            with aside:
                await self._gate(replace(turn, runtime=runtime), step).pass_through(index, call)
        except Stopped:
            return
        except CallersError as wrapped:
            raise wrapped.error from None

    def release(self, reason: str) -> None:
        """For a paused turn that has ended: lets go of its objects, and ends their blocks."""
        parked.end_blocks(self.conversation.stored.journal, reason, even_if_waiting=True)
        if self._pool:
            self._pool.parked.release(self.conversation.stored, reason)

    def _gate(self, turn: RunningTurn, step: StepRecord) -> Gate:
        parked.take_up(turn)
        self.conversation.protected.catch_up(turn.journal)
        if step.replied is None:  # no model will read the earlier turns, and there may be millions
            del turn.journal.turns[:-1]
            guard.let_go(turn)
        return Gate(turn, step, self.conversation.protected)

    def _begin(self, turn: RunningTurn, code: str) -> StepRecord:
        """Records a new snippet. One that may not run is finished at once."""
        settings, refusal = self.conversation.settings, None
        if len(code) > (most := settings.limits.snippet_chars):
            message = f"The snippet has {len(code):,} characters, over the limit of {most:,}."
            refusal = Problem("ValueError", message, hint="Split it into several steps.")
            code = clip(code, most)
        elif reason := refusal_of(turn, "before_snippet", code):
            refusal = Problem("PermissionError", storable(f"The code was not run. {reason}"))
        self.replica.offer(turn.journal, turn.offering)
        turn.journal.stage(entries.SnippetStarted(storable(code), RULES, time_zone()))
        step = turn.journal.turn.steps[-1]
        if refusal:
            endings.roll_back(turn.journal, step, refusal)
        return step

    async def _finish(self, turn: RunningTurn, step: StepRecord) -> None:
        journal, contexts = turn.journal, self.conversation.crossing.contexts
        started, gate = time.perf_counter(), self._gate(turn, step)
        calls, was_waiting = OpenCalls(gate), step.waiting_calls()
        if self._is_cut_short:
            self.conversation.crossing.originals.doubt()
        self._is_cut_short = True
        try:
            try:
                if step.calls and len(step.open_blocks()) > len(contexts.open):
                    self.replica.discard_worker()
                    raise Overrun(_block_problem("block_ended"))
                done, changes = await self.replica.run(turn, step, calls)
            finally:
                calls.close()
        except (Overrun, Diverged, Lost) as stopped:
            await gate.carry_out(was_waiting)
            if isinstance(stopped, Diverged):
                self._end_blocks(turn, "The step was stopped.")
                losses.undo_step(journal, step, str(stopped))
            elif isinstance(stopped, Lost):
                self._end_blocks(turn, "The step was stopped.")
                keeps_inputs = self.conversation.settings.keeps_earlier_inputs
                losses.record_loss(journal, step, stopped, keeps_inputs)
            else:
                self._end_blocks(turn, stopped.problem.message)
                seconds, stdout = time.perf_counter() - started, stopped.stdout
                endings.roll_back(journal, step, stopped.problem, seconds=seconds, stdout=stdout)
            return
        except BaseException as error:
            if not isinstance(error, Paused):
                self._end_blocks(turn, "The step was stopped.")
            raise
        self._is_cut_short = False
        if contexts.open and not done.problem:
            done.problem, done.finished = _block_problem("block_left_open"), False
        self._end_blocks(turn, "The step ended inside the block.")
        endings.close_open_calls(journal, step)
        finished = entries.SnippetFinished(
            seconds=time.perf_counter() - started,
            stdout=done.stdout,
            text=done.text,
            value=done.value,
            finished=done.finished,
            problem=with_inside_hint(done.problem, turn.offering),
            variables=done.variables,
            images=done.images,
            digest=done.digest,
        )
        if changes:
            changes.record(finished, journal.contents)
        if step.checkpoints:
            _add_files_of_marks(finished, step, journal.files)
        journal.stage(finished)
        self.replica.settle(journal, done)
        most = self.conversation.settings.limits.disk_mb * MEGABYTE
        journal.contents.trim(journal.files.values(), most)

    def _end_blocks(self, turn: RunningTurn, reason: str) -> None:
        """Ends each `with` that a snippet left open on a tool's object, as an error would."""
        contexts = self.conversation.crossing.contexts
        if contexts.open:
            turn.runtime.on_caller(partial(contexts.abort, reason))
        contexts.last_error = None

    def _leave(self, turn: RunningTurn) -> None:
        place, self._place = self._place, None
        if place:
            place.leave()
        stored = self.conversation.stored
        if self._pool and turn.journal.turn.status == "paused":
            self._pool.parked.add(stored, self.conversation.crossing)
            parked.leave_open(turn)
        else:
            self._end_blocks(turn, "The step was stopped.")


def _fail(journal: Journal, error: BaseException) -> None:
    """A model's open step stays open, so that the turn can be resumed from there."""
    if journal.failure or journal.turn.ended:
        return
    # Only our own errors are known to hold no key and no context.
    detail = f": {error}" if isinstance(error, LegionError) else "."
    with contextlib.suppress(LegionError):  # the first error is the one to report
        if journal.has_caller:
            endings.abandon_step(journal, f"It was interrupted by a {type(error).__name__}.")
        journal.append(entries.TurnEnded("failed", storable(f"{type(error).__name__}{detail}")))


def _add_files_of_marks(
    finished: entries.SnippetFinished, step: StepRecord, before: Collection[str]
) -> None:
    """Each mark has the changes since the one before, and the step's end has them all."""
    marks = [each.mark for each in step.checkpoints if each.mark]
    parts: list[entries.Mark | entries.SnippetFinished] = [*marks, finished]
    latest: dict[str, entries.FileVersion | None] = {}
    for part in parts:
        latest.update(dict.fromkeys(part.removed))
        latest.update((file.name, file) for file in part.files)
    finished.files = tuple(file for file in latest.values() if file)
    finished.removed = tuple(name for name in before if latest.get(name, True) is None)
    finished.not_kept = tuple(note for part in parts for note in part.not_kept)


def _block_problem(name: str) -> Problem:
    return Problem("RuntimeError", notice(name), hint=notice("block_undone"))


def _sent_records(stored: "weakref.ref[StoredJournal]") -> Iterable[tuple[bytes, bytes, bytes]]:
    """Weakly, so that the objects of a paused turn don't keep its whole journal in memory."""
    return found.journal.sent_records() if (found := stored()) else ()
