"""The agent loop.

It keeps no state of its own: what to do next is read from the journal. So starting a turn,
continuing after an approval and recovering from a crash are all the same code.
"""

from collections import Counter
from itertools import takewhile

from legionpy._agent import actions
from legionpy._agent.changed_tools import with_changed_tools
from legionpy._agent.model_call import call_model
from legionpy._agent.response import Response
from legionpy._agent.setup import Setup
from legionpy._agent.tool_images import make_room_for_images, with_tool_images
from legionpy._agent.transcript import messages_of
from legionpy._base.text import one_line
from legionpy._engine import events
from legionpy._engine.budget import OutOfBudget
from legionpy._engine.endings import end_turn
from legionpy._engine.engine import Engine
from legionpy._engine.repeats import without_plan
from legionpy._engine.results import Step
from legionpy._engine.state import RunningTurn
from legionpy._engine.tracing import logger
from legionpy._journal.entries import LastRequested, Observed, TurnEnded
from legionpy._journal.records import StepRecord
from legionpy._prompts import notice
from legionpy._prompts.edits import describe_edits

_PATIENCE = 3  # times max_failures, for attempts that differ


class Loop:
    def __init__(self, setup: Setup, engine: Engine, turn: RunningTurn) -> None:
        self._setup = setup
        self._engine = engine
        self._turn = turn
        self._record = turn.journal.turn
        self._answer: actions.Answer | None = None
        self._unreported: StepRecord | None = None

    async def run(self) -> actions.Answer | None:
        """Takes the turn as far as it can go."""
        try:
            await self._engine.run(self._turn, self._steps)
        finally:
            self._report()  # a step that was cut short
        return self._answer

    async def _steps(self) -> None:
        try:
            while self._record.ended is None:
                await self._step()
        except OutOfBudget as reason:
            end_turn(self._turn.journal, "limit", str(reason))

    async def _step(self) -> None:
        record, journal = self._record, self._turn.journal
        step = record.open_step
        if step is None:
            if record.last_request is None:
                self._check_limits()
            if self._setup.show_images:
                make_room_for_images(journal)
            if not record.steps and record.started.mode == "code":
                self._turn.conversation.settings.expect_worker(self._turn.offering)
            self._engine.share_worker(self._turn)
            step = await call_model(self._setup, self._turn)
        self._unreported = step

        verdict = await actions.act(self._setup, self._engine, self._turn, step)
        journal.stage(self._with_news(step, verdict))
        answer = self._answer = verdict.answer
        data, is_text = (answer.data, answer.is_text) if answer else (b"", False)
        if record.last_request:
            journal.append(TurnEnded("limit", record.last_request.reason, data, is_text))
        elif answer:
            journal.append(TurnEnded("done", "", data, is_text))
        else:
            journal.flush()
        self._report()

    def _with_news(self, step: StepRecord, verdict: actions.Verdict) -> Observed:
        """Adds what the model has to know, whichever kind of step it was."""
        observed = verdict.observed
        if edits := describe_edits(step):
            observed.text = f"{observed.text}\n{edits}".lstrip()
        if verdict.answer or self._record.last_request:
            return observed
        if self._setup.show_images:
            observed = with_tool_images(self._turn, step, observed)
        return with_changed_tools(self._turn, observed)

    def _check_limits(self) -> None:
        """At a limit the model gets one last request, in which it can call no tool."""
        setup, turn, steps = self._setup, self._turn, self._record.steps
        failures = list(takewhile(lambda s: s.observed and s.observed.failed, reversed(steps)))
        alike = max(Counter(map(_attempt, failures)).values(), default=0)
        if alike >= setup.max_failures or len(failures) >= _PATIENCE * setup.max_failures:
            told = f"{len(failures)} steps in a row have failed."
            reason = f"{told[:-1]} (max_failures). The last error: {_error_line(steps[-1])}"
        elif turn.account.out_of_calls:
            told = reason = "The budget of tool calls is used up."
        elif len(steps) >= setup.max_steps:
            told = "You have used all your steps."
            reason = f"There was no answer within {setup.max_steps} steps (max_steps)."
        else:
            return
        by_code = self._record.started.mode == "code"
        text = notice("last_by_code" if by_code else "last_by_text", reason=told)
        turn.journal.stage(LastRequested(reason, text))
        if len(steps) < setup.max_steps:
            return
        if setup.on_max_steps:
            last = steps[-1]
            history = messages_of(turn.journal.turns, last.compaction, before=last.number)
            turn.runtime.call(setup.on_max_steps, Response(self._engine, turn, last, history))
        else:
            logger.warning("Agent %a reached max_steps=%d.", setup.name, setup.max_steps)

    def _report(self) -> None:
        turn, step, self._unreported = self._turn, self._unreported, None
        if turn.tracing.is_on and step and not (step.is_open or turn.journal.failure):
            turn.tracing.emit(events.StepFinished, Step(step, self._engine.decoder(turn.offering)))


def _attempt(step: StepRecord) -> object:
    """Equal for two failed steps if the second tried nothing new."""
    assert step.replied
    reply, kind = step.replied.reply, step.problem and step.problem.type
    if step.code is not None:
        return without_plan(step.code)
    if kind == "WrongAnswer":
        return reply.text
    calls = tuple((each.name, each.arguments) for each in reply.tool_requests)
    return calls if step.calls else kind


def _error_line(step: StepRecord) -> str:
    problem = (step.finished and step.finished.problem) or (step.observed and step.observed.problem)
    return one_line(f"{problem.type}: {problem.message}", 300) if problem else "unknown"
