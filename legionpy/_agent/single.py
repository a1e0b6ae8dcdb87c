"""Turns that skip the loop: one reply of the model, or one snippet of the caller's."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import msgspec

from legionpy import events
from legionpy._agent.actions import abandon_step
from legionpy._agent.model_call import OutOfTokens, complete, request_for
from legionpy._agent.replies.attempts import Callables, call_id, interpret
from legionpy._agent.request import Ask
from legionpy._agent.response import UNREADABLE, Response
from legionpy._agent.selection import Selection
from legionpy._agent.setup import Setup
from legionpy._agent.transcript import CHARS_PER_TOKEN, fixed_size_of, size_of
from legionpy._agent.turns import Driver
from legionpy._base.errors import BusyError, ConfigError, ModelError
from legionpy._base.runtime import Runtime, Stopped
from legionpy._base.text import clip, storable
from legionpy._engine.engine import reset_variables
from legionpy._engine.results import Step
from legionpy._engine.state import CallersError
from legionpy._journal.entries import TurnEnded, TurnStarted
from legionpy._journal.log import Journal
from legionpy._journal.records import random_id
from legionpy._journal.stored import Custody
from legionpy._models.protocol import Message, ToolRequest
from legionpy._prompts import paragraphs


def respond(setup: Setup, ask: Ask, history: Sequence[Message], runtime: Runtime) -> Response:
    """`setup` is in JSON mode. Nothing is stored."""
    if ask.inputs:
        raise ConfigError("respond runs no code, so it takes no inputs=. Put them in the task.")
    custody = Custody(random_id(), agent=setup.name, identity=None, parent=None, store=None)
    offering, _, _ = Selection(setup).for_new_turn(ask, [])
    system = setup.system_prompt(offering)
    journal = custody.journal
    journal.stage(TurnStarted(custody.id, time.time(), "tools", system=system, budget=ask.budget))
    scope = Driver(setup, custody, can_pause=False).scope(offering, ask.context, runtime)

    text = paragraphs(ask.task, *(component.prompt() for component in ask.components))
    messages = [*history, Message("user", text, ask.images)] if text or ask.images else [*history]
    request = request_for(setup, scope, messages)
    tokens = (fixed_size_of(request) + size_of(messages)) // CHARS_PER_TOKEN
    try:
        with runtime.stop.after(scope.account.budget.seconds):
            reply = complete(setup, scope, request, tokens)
    except OutOfTokens:
        raise ConfigError(f"The request needs about {tokens:,} tokens, over its budget.") from None
    except Stopped:
        raise ModelError(runtime.stop.reason) from None
    if reply.finish == "length" and reply.tool_requests:  # their arguments may be cut short
        reply = replace(reply, tool_requests=(), native=None)
    callables = Callables(offering, setup.output.schema)
    replied = interpret(reply, 0, callables, by_code=False)
    reply = replied.reply
    if reply.broken_call and not reply.tool_requests:
        # The caller's loop ends at a reply without calls, so it gets one that can only fail.
        name = callables.first_named(reply.broken_call) or "unknown"
        reply = replace(reply, tool_requests=(ToolRequest(call_id(), name, UNREADABLE),))
    journal.stage(msgspec.structs.replace(replied, reply=reply))
    return Response(scope, journal.turn.steps[-1], messages)


def run_snippet(driver: Driver, code: str, context: Mapping[str, Any], runtime: Runtime) -> Step:
    """A turn in which the caller is the model, as over MCP. It is stored, and rate limited."""
    setup, stop = driver.setup, runtime.stop
    with driver.custody.writing(stop, setup.rate_limit) as journal:
        if journal.turns and not journal.turn.ended:  # its process died
            _end_early(journal, "cancelled", "It was interrupted.")
        title = storable(clip(code, 200))
        journal.stage(TurnStarted(random_id(), time.time(), "repl", title))
        if journal.history is None:
            reset_variables(journal)
        scope = driver.scope(setup.offering, context, runtime)
        scope.can_pause = False  # the caller can't be the one who approves
        try:
            with stop.after(setup.budget.seconds), driver.worker(stop) as session:
                session().finish(scope, session().begin(scope, code))
        except Stopped:
            _end_early(journal, "limit" if stop.kind == "limit" else "cancelled", stop.reason)
            if not journal.turn.steps:
                raise BusyError(f"The code was not run. {stop.reason}") from None
        except BaseException as error:
            cause = error.error if isinstance(error, CallersError) else error
            _end_early(journal, "failed", f"It was interrupted by a {type(cause).__name__}.")
            raise cause from cause.__cause__
        else:
            journal.append(TurnEnded("done"))
        step = Step(journal.turn.steps[-1])
    scope.tracing.emit(events.StepFinished, step)
    return step


def _end_early(
    journal: Journal, status: Literal["cancelled", "limit", "failed"], reason: str
) -> None:
    if not journal.failure:
        abandon_step(journal, reason)
        journal.stage(TurnEnded(status, reason))
