"""Records the end of what will not go on: a call, a step, a turn or a history of variables."""

import os
import sys
from typing import Literal

from legionpy._base.text import clip, storable
from legionpy._engine import unstored
from legionpy._journal import entries
from legionpy._journal.log import Journal
from legionpy._journal.records import StepRecord
from legionpy._prompts import notice
from legionpy._prompts.observation import BRIEF_CHARS, describe_result, describe_snippet
from legionpy_sandbox.wire.protocol import Failure, Problem

PYTHON = sys.version.split()[0]


def failure_of(kind: str, message: str) -> Failure:
    return Failure(kind, storable(clip(message, 4000)), (kind,))


def unknown_outcome(made: entries.CallMade) -> entries.CallFinished:
    failure = Failure("OutcomeUnknown", notice("outcome_unknown", name=made.name))
    return entries.CallFinished(made.index, "unknown", failure=failure)


def close_open_calls(journal: Journal, step: StepRecord) -> None:
    for index, call in list(step.calls.items()):
        if call.finished is None and call.started:
            if not unstored.recover(journal, call):
                journal.stage(unknown_outcome(call.made))
        elif call.finished is None:
            failure = failure_of("PermissionError", "It was not run: the step ended first.")
            journal.stage(entries.CallFinished(index, "refused", failure=failure))


def roll_back(
    journal: Journal, step: StepRecord, problem: Problem, *, seconds: float = 0, stdout: str = ""
) -> None:
    """Ends a snippet so that replays skip it, and its finished calls aren't made again."""
    close_open_calls(journal, step)
    variables = journal.history.variables if journal.history else ()
    journal.stage(
        entries.SnippetFinished(
            seconds=seconds, stdout=stdout, problem=problem, rolled_back=True, variables=variables
        )
    )


def abandon_step(journal: Journal, reason: str) -> None:
    """Closes the open step, if any, with an account of which of its calls happened."""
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
    results = tuple(describe_result(each.finished if each else None, BRIEF_CHARS) for each in calls)
    text = describe_snippet(step, BRIEF_CHARS) if step.finished else ""
    text = f"{text}\n{notice('ended_early', reason=reason)}".strip()
    journal.stage(entries.Observed(text, results, failed=True, problem=problem))


def end_turn(journal: Journal, status: Literal["limit", "cancelled"], reason: str) -> None:
    if not (journal.failure or journal.turn.ended):
        abandon_step(journal, reason)
        journal.append(entries.TurnEnded(status, reason))


def reset_variables(journal: Journal, *, keep_earlier_inputs: bool = False) -> None:
    journal.stage(entries.VariablesReset(os.urandom(32), PYTHON, keep_earlier_inputs))
    journal.contents.keep_blobs(())
