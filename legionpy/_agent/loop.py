"""The agent loop.

It keeps no state of its own: what to do next is read from the journal. So starting a turn,
continuing after an approval and recovering from a crash are all the same code.
"""

import contextlib
from collections.abc import Callable
from itertools import takewhile
from typing import Any, Literal

from legionpy import events
from legionpy._agent import actions as acting
from legionpy._agent.model_call import OutOfTokens, ask_model
from legionpy._agent.response import Response
from legionpy._agent.setup import Setup
from legionpy._agent.transcript import messages_of
from legionpy._base.errors import LegionError
from legionpy._base.runtime import Stopped
from legionpy._base.text import one_line, storable
from legionpy._engine.engine import Session
from legionpy._engine.results import Step
from legionpy._engine.state import CallersError, Paused, Scope
from legionpy._engine.tracing import logger
from legionpy._journal.entries import LastRequested, TurnEnded
from legionpy._journal.records import StepRecord
from legionpy._prompts import notice


class Loop:
    def __init__(
        self,
        setup: Setup,
        scope: Scope,
        session: Callable[[], Session],
        decode: Callable[[bytes], Any],
    ) -> None:
        self.answer: acting.Answer | None = None
        self._setup = setup
        self._scope = scope
        self._session = session  # waits for a worker's place, so ask only to run code
        self._decode = decode
        self._journal = scope.journal
        self._turn = scope.journal.turn

    def run(self) -> None:
        """Takes the turn as far as it can go, and leaves all of it stored."""
        stop = self._scope.runtime.stop
        try:
            with stop.after(self._scope.account.budget.seconds):
                while self._turn.ended is None:
                    self._step()
        except Paused:
            self._journal.flush()
        except OutOfTokens:
            self._end("limit", "The budget has too few tokens left for another request.")
        except Stopped:
            if stop.kind == "suspended":  # another process will resume it
                self._journal.flush()
            else:
                self._end(stop.kind or "cancelled", stop.reason)
        except KeyboardInterrupt:
            self._end("cancelled", "The turn was interrupted.")
            raise
        except CallersError as wrapped:
            self._fail(wrapped.error)
            raise wrapped.error from None
        except BaseException as error:
            self._fail(error)
            raise

    def _step(self) -> None:
        turn, journal = self._turn, self._journal
        step = turn.open_step
        if step is None:
            if turn.last_request is None:
                self._check_limits()
            step = ask_model(self._setup, self._scope)

        verdict = self._act(step)
        journal.stage(verdict.observed)
        answer = self.answer = verdict.answer
        data, is_text = (answer.data, answer.is_text) if answer else (b"", False)
        if turn.last_request:
            journal.append(TurnEnded("limit", turn.last_request.reason, data, is_text))
        elif answer:
            journal.append(TurnEnded("done", "", data, is_text))
        else:
            journal.flush()
        self._report(step)

    def _act(self, step: StepRecord) -> acting.Verdict:
        setup, scope = self._setup, self._scope
        assert step.replied
        scope.runtime.stop.check()
        if step.replied.reply.tool_requests:
            return acting.make_calls(setup, scope, step)
        if step.code is None:
            return acting.take_text(setup, scope, step)
        if repeat := acting.refuse_repeat(setup, self._turn, step):
            return repeat
        with scope.tracing.span("execute_snippet", "python", {}) as span:
            verdict = acting.run_code(setup, scope, self._session(), step)
            if step.finished and step.finished.problem:
                span.fail(step.finished.problem.type)
            return verdict

    def _check_limits(self) -> None:
        """At a limit the model gets one last request, in which it can call no tool."""
        setup, steps = self._setup, self._turn.steps
        failures = list(takewhile(lambda s: s.observed and s.observed.failed, reversed(steps)))
        if len(failures) >= setup.max_failures:
            told = f"{len(failures)} steps in a row have failed."
            reason = f"{told[:-1]} (max_failures). The last error: {_error_line(steps[-1])}"
        elif self._scope.account.out_of_calls:
            told = reason = "The budget of tool calls is used up."
        elif len(steps) >= setup.max_steps:
            told = "You have used all your steps."
            reason = f"There was no answer within {setup.max_steps} steps (max_steps)."
        else:
            return
        by_code = self._turn.started.mode == "code"
        text = notice("last_by_code" if by_code else "last_by_text", reason=told)
        self._journal.stage(LastRequested(reason, text))
        if len(steps) < setup.max_steps:
            return
        if setup.on_max_steps:
            last = steps[-1]
            history = messages_of(self._journal.turns, last.compaction, before=last.number)
            self._scope.runtime.call(setup.on_max_steps, Response(self._scope, last, history))
        else:
            logger.warning("Agent %a reached max_steps=%d.", setup.name, setup.max_steps)

    def _end(self, status: Literal["limit", "cancelled"], reason: str) -> None:
        if self._journal.failure or self._turn.ended:
            return
        step = self._turn.open_step
        acting.abandon_step(self._journal, reason)
        self._journal.append(TurnEnded(status, reason))
        if step:
            self._report(step)

    def _fail(self, error: BaseException) -> None:
        """The open step stays open, so that `resume` can go on from there."""
        if self._journal.failure or self._turn.ended:
            return
        # Only our own errors are known to hold no key and no context.
        detail = f": {error}" if isinstance(error, LegionError) else "."
        reason = storable(f"{type(error).__name__}{detail}")
        with contextlib.suppress(LegionError):  # the first error is the one to report
            self._journal.append(TurnEnded("failed", reason))

    def _report(self, step: StepRecord) -> None:
        if self._scope.tracing.is_on:
            self._scope.tracing.emit(events.StepFinished, Step(step, self._decode))


def _error_line(step: StepRecord) -> str:
    problem = (step.finished and step.finished.problem) or (step.observed and step.observed.problem)
    return one_line(f"{problem.type}: {problem.message}", 300) if problem else "unknown"
