"""Does what a reply asks for, and judges it: code to run, JSON calls to make, or an answer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from legionpy._agent.output import WrongAnswer
from legionpy._agent.replies.attempts import Callables, how_to_call
from legionpy._agent.replies.markdown import read_reply
from legionpy._agent.setup import Setup
from legionpy._base.binary import without_binary
from legionpy._base.text import clip, one_line, storable
from legionpy._engine.current import refusal_of
from legionpy._engine.depots import RecordedFiles
from legionpy._engine.endings import reset_variables
from legionpy._engine.engine import Engine
from legionpy._engine.hooks import overriding
from legionpy._engine.repeats import repeated_step, without_plan
from legionpy._engine.state import RunningTurn
from legionpy._engine.weights import metered_answer
from legionpy._journal.entries import Observed
from legionpy._journal.records import StepRecord, TurnRecord
from legionpy._prompts import CODE_TOOL, notice
from legionpy._prompts.marking import as_data, clip_marked
from legionpy._prompts.observation import (
    BRIEF_CHARS,
    describe_replies,
    describe_result,
    describe_snippet,
)
from legionpy_sandbox import wire
from legionpy_sandbox.wire.protocol import Call, Problem


@dataclass(frozen=True, slots=True)
class Answer:
    value: Any  # validated
    data: bytes  # as it was given
    is_text: bool


@dataclass(frozen=True, slots=True)
class Verdict:
    observed: Observed
    answer: Answer | None = None


async def act(setup: Setup, engine: Engine, turn: RunningTurn, step: StepRecord) -> Verdict:
    assert step.replied
    turn.runtime.stop.check()
    if step.replied.reply.tool_requests:
        return await _make_calls(setup, engine, turn, step)
    if step.code is None:
        return _take_text(setup, turn, step)
    record = turn.journal.turn
    if not (step.snippet or record.last_request) and (earlier := repeated_step(turn, step)):
        assert earlier.finished
        result = clip_marked(earlier.observed.text if earlier.observed else "", BRIEF_CHARS)
        advice = notice("after_failure" if earlier.finished.problem else "after_success")
        told = notice("repeated", result=result, advice=advice)
        return _failure("RepeatedCode", told, "It was not run.")
    with turn.tracing.span("execute_snippet", "python", {}) as span:
        verdict = await _run_code(setup, engine, turn, step)
        if step.finished and step.finished.problem:
            span.fail(step.finished.problem.type)
        return verdict


async def _run_code(setup: Setup, engine: Engine, turn: RunningTurn, step: StepRecord) -> Verdict:
    journal = turn.journal
    assert step.replied and step.code is not None
    if step.snippet is None and setup.variables == "step" and len(journal.turn.steps) > 1:
        reset_variables(journal)
    await engine.run_code(turn, step.code)
    ran = step.finished
    assert ran

    text = describe_snippet(step, setup.output_chars)

    def answer() -> Any:
        with metered_answer(ran.value, setup.sandbox.limits), _files_of(turn):
            return setup.answer_type.from_value(engine.decoder(turn.offering)(ran.value))

    if ran.finished:
        try:
            value = answer()
        except WrongAnswer as wrong:
            told = notice("wrong_value", reason=as_data(str(wrong)))
            return _failure("WrongAnswer", f"{text}\n{told}", wrong)
        if refused := _refused(turn, answer, text):
            return refused
        brief = clip(without_binary(ran.text or "None"), BRIEF_CHARS)
        told = notice("answered", answer=as_data(brief))
        return Verdict(Observed(told), Answer(value, ran.value, is_text=False))
    if step.replied.kept is not None and read_reply(step.replied.reply.text).dropped:
        text = f"{text}\n{notice('dropped')}"
    if step.replied.reply.broken_call:
        text = f"{text}\n{notice('first_call_only' if step.replied.code_calls else 'call_ignored')}"
    for reply in describe_replies(journal.turn, step):
        text = f"{text}\n{clip(reply, setup.output_chars)}"
    if _failed_as_before(journal.turn, step):
        text = f"{text}\n{notice('failed_again')}"
    with_images = setup.show_images and bool(ran.images)
    return Verdict(Observed(text, failed=ran.problem is not None, with_images=with_images))


def _failed_as_before(turn: TurnRecord, step: StepRecord) -> bool:
    def failure(each: StepRecord) -> object:
        problem = each.finished and each.finished.problem
        return problem and (without_plan(each.code or ""), problem.type, problem.message)

    return len(turn.steps) > 1 and bool(failure(step)) and failure(step) == failure(turn.steps[-2])


async def _make_calls(setup: Setup, engine: Engine, turn: RunningTurn, step: StepRecord) -> Verdict:
    assert step.replied
    reply = step.replied.reply
    if reply.finish == "length":
        results = (notice("cut_off"),) * len(reply.tool_requests)
        return Verdict(Observed("", results, True, problem=Problem("CutOff", results[0])))
    new = [Call(request.name, wire.encode(request.arguments)) for request in reply.tool_requests]
    await engine.run_calls(turn, step, new)
    outcomes = [step.calls[index].finished for index in range(len(new))]
    limit = min(setup.output_chars, setup.sandbox.limits.output_chars)
    results = tuple(describe_result(outcome, limit) for outcome in outcomes)
    failures = [outcome.failure for outcome in outcomes if outcome and outcome.failure]
    if len(failures) < len(outcomes):
        return Verdict(Observed("", results))
    problem = Problem(failures[0].name, failures[0].message)
    return Verdict(Observed("", results, failed=True, problem=problem))


def _take_text(setup: Setup, turn: RunningTurn, step: StepRecord) -> Verdict:
    """A reply that asks for nothing is the answer, if it is one."""
    assert step.replied
    reply, by_code = step.replied.reply, turn.journal.turn.started.mode == "code"
    callables = Callables(turn.offering, setup.answer_type.schema)
    reading = read_reply(reply.text, tools=callables)  # an earlier release may have stored it
    if reply.finish == "length" or (by_code and reading.unfinished):
        return _failure("CutOff", notice("cut_off"), "The reply was not finished.")
    if written := reply.broken_call or (reading.attempt and reading.attempt.markup):
        told = how_to_call(written, callables, by_code=by_code, by_call=setup.by_call)
        return _failure("BrokenCall", told, f"A tool call could not be made: {written}")
    if setup.by_call and reading.code:
        told = notice("shown_code", tool=CODE_TOOL)
        return _failure("BrokenCall", told, "Its Python block may not have been meant to run.")
    text = reading.text
    if not text:
        return _failure("EmptyReply", notice("empty"), "The reply was empty.")

    def answer() -> Any:
        with _files_of(turn):
            return setup.answer_type.from_text(text)

    try:
        value = answer()
    except WrongAnswer as wrong:
        advice = "needs_code_call" if setup.by_call else "needs_code" if by_code else "wrong_text"
        told = notice(advice, reason=as_data(str(wrong)))
        return _failure("WrongAnswer", told, wrong)
    accepted = Verdict(Observed(), Answer(value, wire.encode(text), is_text=True))
    return _refused(turn, answer) or accepted


def _refused(turn: RunningTurn, answer: Callable[[], Any], output: str = "") -> Verdict | None:
    """Hooks get an answer of their own, since a change to it would never reach the store."""
    if not overriding(turn.conversation.settings.hooks, "before_answer"):
        return None
    if (reason := refusal_of(turn, "before_answer", answer())) is None:
        return None
    told = notice("answer_refused", reason=as_data(reason))
    return _failure("WrongAnswer", f"{output}\n{told}".lstrip(), reason)


def _files_of(turn: RunningTurn) -> RecordedFiles:
    """For an answer whose type has a `File` in it."""
    return RecordedFiles(lambda: turn.journal.files, turn.journal.contents)


def _failure(kind: str, told: str, message: object) -> Verdict:
    problem = Problem(kind, storable(one_line(str(message), 1000)))
    return Verdict(Observed(storable(told), failed=True, problem=problem))
