"""Does what a reply asks for, and judges it: code to run, JSON calls to make, or an answer."""

import json
from dataclasses import dataclass
from itertools import dropwhile
from typing import Any

from legionpy._agent.output import WrongAnswer
from legionpy._agent.replies.attempts import Callables, how_to_call
from legionpy._agent.replies.markdown import read_reply
from legionpy._agent.setup import Setup
from legionpy._base.text import clip, one_line, safe_repr, storable
from legionpy._engine.calls import OpenCalls
from legionpy._engine.engine import Session, reset_variables, roll_back
from legionpy._engine.gate import JsonGate, close_open_calls
from legionpy._engine.inputs import decode_value
from legionpy._engine.state import Scope
from legionpy._engine.weights import metered_answer
from legionpy._journal.entries import CallFinished, Observed
from legionpy._journal.log import Journal
from legionpy._journal.records import StepRecord, TurnRecord
from legionpy._journal.values import plain
from legionpy._prompts import notice
from legionpy._prompts.observation import describe_snippet
from legionpy_sandbox import wire
from legionpy_sandbox.wire.protocol import Call, Problem

_REPLY_CHARS = 2000


@dataclass(frozen=True, slots=True)
class Answer:
    value: Any  # validated
    data: bytes  # as it was given
    is_text: bool


@dataclass(frozen=True, slots=True)
class Verdict:
    observed: Observed
    answer: Answer | None = None


def run_code(setup: Setup, scope: Scope, session: Session, step: StepRecord) -> Verdict:
    journal = scope.journal
    assert step.replied and step.code is not None
    if step.snippet is None:
        if setup.variables == "step" and len(journal.turn.steps) > 1:
            reset_variables(journal)
        session.begin(scope, step.code)
    session.finish(scope, step, _closed(journal.turn))
    ran = step.finished
    assert ran

    text = describe_snippet(step, _output_limit(setup))
    if ran.finished:
        try:
            with metered_answer(ran.value, scope.limits):
                given = decode_value(ran.value, scope.crossing, scope.offering)
                value = setup.output.from_value(given)
        except WrongAnswer as wrong:
            return _failure("WrongAnswer", f"{text}\n{notice('wrong_value', reason=wrong)}", wrong)
        told = notice("answered", answer=clip(ran.text or "None", _REPLY_CHARS))
        return Verdict(Observed(told), Answer(value, ran.value, is_text=False))
    if step.replied.kept is not None and read_reply(step.replied.reply.text).dropped:
        text = f"{text}\n{notice('dropped')}"
    if step.replied.reply.broken_call:
        text = f"{text}\n{notice('call_ignored')}"
    if _failed_as_before(journal.turn, step):
        text = f"{text}\n{notice('failed_again')}"
    with_images = setup.show_images and bool(ran.images)
    return Verdict(Observed(text, failed=ran.problem is not None, with_images=with_images))


def _failed_as_before(turn: TurnRecord, step: StepRecord) -> bool:
    def failure(each: StepRecord) -> object:
        problem = each.finished and each.finished.problem
        return problem and (_without_plan(each.code or ""), problem.type, problem.message)

    return len(turn.steps) > 1 and bool(failure(step)) and failure(step) == failure(turn.steps[-2])


def _without_plan(code: str) -> str:
    """The examples open with a comment, and a model may reword its own without meaning to."""
    lines = dropwhile(lambda line: line.strip()[:1] in ("", "#"), code.splitlines())
    return "\n".join(lines).strip()


def refuse_repeat(setup: Setup, turn: TurnRecord, step: StepRecord) -> Verdict | None:
    """Small models often send their last reply again, and tools must not act twice for that."""
    if step.snippet or turn.last_request:
        return None
    code = _without_plan(step.code or "")
    ran = [each for each in turn.steps if each.snippet and each.finished]
    for earlier in reversed(ran):
        assert earlier.snippet and earlier.finished
        # The gate answers the calls of an undone step from the record.
        if _without_plan(earlier.snippet.code) != code or earlier.finished.rolled_back:
            continue
        acted = any(call.had_effect for call in earlier.calls.values())
        # Code that failed before it did anything may well work now.
        if acted or (earlier is ran[-1] and earlier.finished.problem is None):
            result = clip(earlier.observed.text if earlier.observed else "", _REPLY_CHARS)
            advice = notice("after_failure" if earlier.finished.problem else "after_success")
            told = notice("repeated", result=result, advice=advice)
            return _failure("RepeatedCode", told, "It was not run.")
    return None


def make_calls(setup: Setup, scope: Scope, step: StepRecord) -> Verdict:
    assert step.replied
    reply = step.replied.reply
    if reply.finish == "length":
        results = (notice("cut_off"),) * len(reply.tool_requests)
        return Verdict(Observed("", results, True, problem=Problem("CutOff", results[0])))
    calls = OpenCalls(JsonGate(scope, step, _closed(scope.journal.turn)))
    try:
        new = [
            Call(request.name, wire.encode(request.arguments)) for request in reply.tool_requests
        ]
        outcomes = [calls.next_outcome(new), *(calls.next_outcome([]) for _ in new[1:])]
    finally:
        calls.close()
    limit = min(_output_limit(setup), scope.limits.output_chars)
    results = tuple(clip(result_text(outcome), limit) for outcome in outcomes)
    failures = [outcome.failure for outcome in outcomes if outcome.failure]
    if len(failures) < len(outcomes):
        return Verdict(Observed("", results))
    problem = Problem(failures[0].name, failures[0].message)
    return Verdict(Observed("", results, failed=True, problem=problem))


def result_text(outcome: CallFinished | None) -> str:
    if outcome is None:
        return "This call was not run."
    if outcome.failure:
        return f"{outcome.failure.name}: {outcome.failure.message}"
    value = plain(outcome.value)
    try:
        text = value if isinstance(value, str) else _json(value)
    except (TypeError, ValueError):
        text = safe_repr(value)
    reused = "[This call had already been made. Its recorded result follows.]\n"
    return storable(reused + text if outcome.how == "reused" else text)


def _json(value: object) -> str:
    def other(item: Any) -> Any:
        if hasattr(item, "to_csv"):
            return item.to_csv()
        if hasattr(item, "tolist"):
            return item.tolist()
        return list(item) if isinstance(item, set | frozenset) else str(item)

    return json.dumps(value, default=other, ensure_ascii=False, separators=(",", ":"))


def take_text(setup: Setup, scope: Scope, step: StepRecord) -> Verdict:
    """A reply that asks for nothing is the answer, if it is one."""
    assert step.replied
    reply, by_code = step.replied.reply, scope.journal.turn.started.mode == "code"
    callables = Callables(scope.offering, setup.output.schema)
    reading = read_reply(reply.text, tools=callables)  # an earlier release may have stored it
    if reply.finish == "length" or (by_code and reading.unfinished):
        return _failure("CutOff", notice("cut_off"), "The reply was not finished.")
    if written := reply.broken_call or (reading.attempt and reading.attempt.markup):
        told = how_to_call(written, callables, by_code=by_code)
        return _failure("BrokenCall", told, f"A tool call could not be made: {written}")
    text = reading.text
    if not text:
        return _failure("EmptyReply", notice("empty"), "The reply was empty.")
    try:
        value = setup.output.from_text(text)
    except WrongAnswer as wrong:
        told = notice("needs_code" if by_code else "wrong_text", reason=wrong)
        return _failure("WrongAnswer", told, wrong)
    return Verdict(Observed(), Answer(value, wire.encode(text), is_text=True))


def abandon_step(journal: Journal, reason: str) -> None:
    """Closes the open step, if any, so that the model will know which of its calls happened."""
    step = journal.turn.open_step
    if step is None:
        return
    problem = Problem("Cancelled", reason)
    if step.snippet and step.finished is None:
        roll_back(journal, step, problem)
    close_open_calls(journal, step)
    if step.replied is None:
        return
    calls = (step.calls.get(index) for index in range(len(step.replied.reply.tool_requests)))
    results = tuple(
        clip(result_text(call.finished if call else None), _REPLY_CHARS) for call in calls
    )
    text = describe_snippet(step, _REPLY_CHARS) if step.finished else ""
    text = f"{text}\n{notice('ended_early', reason=reason)}".strip()
    journal.stage(Observed(text, results, failed=True, problem=problem))


def _closed(turn: TurnRecord) -> str:
    return notice("gate_closed") if turn.last_request else ""


def _output_limit(setup: Setup) -> int:
    return setup.window // 4  # characters, so about a sixteenth of the window


def _failure(kind: str, told: str, message: object) -> Verdict:
    problem = Problem(kind, storable(one_line(str(message), 1000)))
    return Verdict(Observed(storable(told), failed=True, problem=problem))
