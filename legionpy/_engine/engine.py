"""Keeps a worker in step with a journal: runs new snippets, and replays old ones when it must."""

import os
import sys
from functools import partial
from time import perf_counter

import msgspec

from legionpy import events
from legionpy._base.limits import MEGABYTE
from legionpy._base.text import clip, storable
from legionpy._engine.calls import OpenCalls
from legionpy._engine.gate import Gate, close_open_calls
from legionpy._engine.hooks import run_hooks
from legionpy._engine.perform import Admitted
from legionpy._engine.replay import Diverged, Link, Overrun
from legionpy._engine.settings import Settings
from legionpy._engine.state import Paused, Scope
from legionpy._journal import entries
from legionpy._journal.log import Journal
from legionpy._journal.records import CallRecord, History, StepRecord
from legionpy._tools import Offering
from legionpy._tools.define.provenance import is_installed
from legionpy_sandbox.isolation import Isolation
from legionpy_sandbox.wire import protocol
from legionpy_sandbox.wire.manifest import Manifest
from legionpy_sandbox.wire.protocol import Problem

_PYTHON = sys.version.split()[0]
_BLOCK_ENDED = Problem(
    "RuntimeError",
    "The step was interrupted inside a `with` on a tool's object, and that block has ended.",
    hint="What was done inside it may have been undone. Check before you do it again.",
)
_BLOCK_LEFT_OPEN = Problem(
    "RuntimeError",
    "A `with` on a tool's object was still open at the end of the step, so it was ended as by an "
    "error.",
    hint="What was done inside it may have been undone. Open and close it within one step.",
)


def reset_variables(journal: Journal, *, keep_earlier_inputs: bool = False) -> None:
    seed, python = os.urandom(32), _PYTHON
    journal.stage(entries.VariablesReset(seed, python, keep_earlier_inputs))


def roll_back(journal: Journal, step: StepRecord, problem: Problem, **seen: object) -> None:
    """Ends a snippet so that replays skip it, and its finished calls aren't made again."""
    close_open_calls(journal, step)
    finished = entries.SnippetFinished(problem=problem, rolled_back=True)
    journal.stage(msgspec.structs.replace(finished, variables=_variables(journal), **seen))


def end_blocks(scope: Scope, reason: str) -> None:
    """Ends each `with` that a snippet left open on a tool's object, as an error would."""
    contexts = scope.crossing.contexts
    if contexts.open:
        scope.runtime.on_caller(partial(contexts.abort, reason))
    contexts.last_error = None


def _variables(journal: Journal) -> tuple[protocol.Variable, ...]:
    return journal.history.variables if journal.history else ()


class Session:
    def __init__(self, settings: Settings, *, keeps_earlier_inputs: bool = True) -> None:
        self._settings = settings
        self._keeps_earlier_inputs = keeps_earlier_inputs
        self._link: Link | None = None
        self._history: History | None = None  # the one that the worker follows
        self._position = 0  # how many of its items the worker has had
        self._libraries: frozenset[str] = frozenset()
        self._offering: Offering | None = None
        self._manifest = b""

    def discard_worker(self) -> None:
        link, self._link = self._link, None
        if link:
            link.close()

    def start_worker(self, journal: Journal, offering: Offering) -> Isolation:
        history = journal.history
        assert history
        self.discard_worker()
        libraries = {*self._settings.libraries(offering), *_recorded_libraries(history)}
        worker = self._settings.start(libraries)
        self._link = Link(worker, self._settings.limits, history.reset.seed)
        self._history, self._position, self._libraries = history, 0, frozenset(libraries)
        return worker.isolation

    def begin(self, scope: Scope, code: str) -> StepRecord:
        """Records a new snippet. One that may not run is finished at once."""
        journal, limit = scope.journal, scope.limits.snippet_chars
        refusal = None
        if len(code) > limit:
            refusal = Problem(
                "ValueError",
                f"The snippet has {len(code):,} characters, over the limit of {limit:,}.",
                hint="Split it into several steps.",
            )
            code = clip(code, limit)
        elif scope.hooks:
            reason = run_hooks(scope.hooks, "before_snippet", code, scope.runtime)
            if reason is not None:
                refusal = Problem("PermissionError", storable(f"The code was not run. {reason}"))

        if scope.offering is not self._offering:
            self._offering = scope.offering
            self._manifest = self._settings.manifest(scope.offering)
            if not self._libraries.issuperset(self._settings.libraries(scope.offering)):
                self.discard_worker()
        assert journal.history
        if journal.history.manifest != self._manifest:
            journal.stage(entries.ToolsOffered(self._manifest))
        journal.stage(entries.SnippetStarted(storable(code), protocol.RULES))
        step = journal.turn.steps[-1]
        if refusal:
            roll_back(journal, step, refusal)
        return step

    def finish(self, scope: Scope, step: StepRecord, closed: str = "") -> None:
        """Runs the open snippet to its end, from its start or from where its record stops."""
        if step.finished:
            return
        journal = scope.journal
        scope.tracing.emit(events.SnippetStarted, step.code)
        started = perf_counter()
        gate = Gate(scope, step, closed)
        calls, was_waiting = OpenCalls(gate), step.waiting_calls()
        try:
            try:
                if step.calls and len(step.open_blocks()) > len(scope.crossing.contexts.open):
                    raise Overrun(_BLOCK_ENDED)
                done = self._execute(scope, step, calls)
            except BaseException:
                self.discard_worker()
                raise
            finally:
                calls.close()
        except Overrun as overrun:
            _carry_out(gate, was_waiting)
            end_blocks(scope, overrun.problem.message)
            seconds = perf_counter() - started
            roll_back(journal, step, overrun.problem, seconds=seconds, stdout=overrun.stdout)
        except Diverged as divergence:
            _carry_out(gate, was_waiting)
            end_blocks(scope, "The step was stopped.")
            self._lose_variables(journal, step, str(divergence))
        except BaseException as error:
            if not isinstance(error, Paused):
                end_blocks(scope, "The step was stopped.")
            raise
        else:
            if scope.crossing.contexts.open and not done.problem:
                done.problem, done.finished = _BLOCK_LEFT_OPEN, False
            end_blocks(scope, "The step ended inside the block.")
            if calls.made:
                close_open_calls(journal, step)
            journal.stage(_finished(done, perf_counter() - started))
            self._forget_if_too_large()

    def _execute(self, scope: Scope, step: StepRecord, calls: OpenCalls) -> protocol.Done:
        link = self._link
        if link is None or self._history is not scope.journal.history or not link.is_usable():
            self.start_worker(scope.journal, scope.offering)
            link = self._link
            assert link
        stop = scope.runtime.stop
        stop.wakers.add(link.kill)
        try:
            stop.check()
            self._catch_up(link, step)
            self._position += 1
            return link.run(step, calls, scope.journal)
        except (Overrun, Diverged):
            stop.check()  # the worker was killed on request, and is not to blame
            raise
        finally:
            stop.wakers.discard(link.kill)
            if stop.kind is not None:
                self.discard_worker()

    def _catch_up(self, link: Link, step: StepRecord) -> None:
        history = self._history
        assert history
        if self._position < history.forgotten:
            raise self._too_large()
        while (item := history.items[self._position - history.forgotten]) is not step:
            if isinstance(item, entries.TurnStarted):
                link.queue(protocol.Assign(item.inputs))
            elif isinstance(item, entries.ToolsOffered):
                link.queue(protocol.Offer(item.manifest))
            elif item.finished and not item.finished.rolled_back:
                if self._is_too_large(history):
                    raise self._too_large()
                link.replay(item)
            self._position += 1

    def _too_large(self) -> Diverged:
        return Diverged(f"their record is over the limit of {self._settings.limits.journal_mb} MB")

    def _is_too_large(self, history: History) -> bool:
        return history.size > self._settings.limits.journal_mb * MEGABYTE

    def _forget_if_too_large(self) -> None:
        """The live worker keeps its variables; only rebuilding them is given up."""
        history = self._history
        if history and self._is_too_large(history):
            history.forgotten += len(history.items)
            history.items.clear()

    def _lose_variables(self, journal: Journal, step: StepRecord, reason: str) -> None:
        assert journal.history
        then, now = journal.history.reset.python, _PYTHON
        if then != now:
            reason += f" (it first ran on Python {then}, and this is {now})"
        # A Sandbox has its earlier inputs only in the history.
        lost_inputs = journal.history.forgotten and not journal.keeps_turns
        kept = "The tools and the latest inputs" if lost_inputs else "Inputs and tools"
        problem = Problem(
            "VariablesLost",
            f"The variables of earlier steps are gone, because {reason}. This step was stopped, "
            "and no tool call was repeated.",
            hint=f"{kept} are still there. Define again what you need, without redoing "
            "anything that has already taken effect.",
        )
        journal.history.variables = ()
        roll_back(journal, step, problem)
        reset_variables(journal, keep_earlier_inputs=self._keeps_earlier_inputs)


def _carry_out(gate: Gate, waiting: list[CallRecord]) -> None:
    """A decision is about a recorded call, so it holds even if the snippet can't go on.

    Raises `Paused` while any of them is still undecided.
    """
    outcomes = []
    for call in waiting:
        outcome = gate.admit(call.made.index, protocol.Call(call.made.name, call.made.raw))
        outcomes.append(outcome.perform() if isinstance(outcome, Admitted) else outcome)
    if None in outcomes:
        raise Paused


def _recorded_libraries(history: History) -> set[str]:
    """Old snippets may have used libraries that are no longer on offer."""
    manifests = {i.manifest for i in history.items if isinstance(i, entries.ToolsOffered)}
    return {
        name
        for manifest in manifests
        for name in msgspec.msgpack.decode(manifest, type=Manifest).libraries
        if is_installed(name)
    }


def _finished(done: protocol.Done, seconds: float) -> entries.SnippetFinished:
    return entries.SnippetFinished(
        seconds,
        done.stdout,
        done.text,
        done.value,
        done.finished,
        done.problem,
        False,
        done.variables,
        done.images,
        done.digest,
    )
