"""`Agent.respond`: one reply of the model, in a turn that is never stored."""

import time
from collections.abc import Sequence
from dataclasses import replace

import msgspec

from legionpy._agent.instructions import Caller
from legionpy._agent.model_call import complete, request_for
from legionpy._agent.recounting import recount
from legionpy._agent.replies.attempts import Callables, call_id, interpret
from legionpy._agent.request import TurnRequest
from legionpy._agent.response import UNREADABLE, Response
from legionpy._agent.selection import Selection
from legionpy._agent.setup import Setup
from legionpy._agent.transcript import CHARS_PER_TOKEN, fixed_size_of, size_of
from legionpy._base.errors import ConfigError, ModelError
from legionpy._base.runtime import Runtime
from legionpy._base.stop import Stopped
from legionpy._engine.budget import OutOfBudget
from legionpy._engine.engine import Engine
from legionpy._journal.entries import TurnStarted
from legionpy._journal.records import random_id
from legionpy._journal.stored import StoredJournal
from legionpy._models.protocol import Message, ToolRequest
from legionpy._prompts import paragraphs


async def respond(
    setup: Setup, task: TurnRequest, history: Sequence[Message], runtime: Runtime
) -> Response:
    """`setup` is in JSON mode."""
    if task.inputs:
        raise ConfigError("respond runs no code, so it takes no inputs=. Put them in the task.")
    if task.files:
        raise ConfigError("respond has no working folder, so it takes no files=. Use run.")
    draft, stored = Selection(setup).for_new_turn(task, []), StoredJournal(random_id())
    setup, offering = draft.setup, draft.offering
    try:
        instructions = draft.instructions_for(Caller(stored.id, None, task.context), runtime)
    except Stopped:
        raise ModelError(runtime.stop.reason) from None
    system = setup.prompt_for(offering, instructions)
    journal, engine = stored.journal, Engine(stored, setup.sandbox)
    started = TurnStarted(stored.id, time.time(), "tools", system=system, budget=task.budget)
    started.instructions = instructions
    journal.stage(started)
    turn = engine.enter(offering, task.context, runtime, setup.budget)

    recount(turn, [*history, Message("user", task.task)])
    text = paragraphs(task.task, *(component.prompt() for component in task.components))
    messages = [*history, Message("user", text, task.images)] if text or task.images else [*history]
    request = request_for(setup, turn, messages)
    tokens = (fixed_size_of(request) + size_of(messages)) // CHARS_PER_TOKEN
    try:
        with runtime.stop.after(turn.account.budget.seconds):
            reply = await complete(setup, turn, request, tokens)
    except OutOfBudget:
        raise ConfigError(f"The request needs about {tokens:,} tokens, over its budget.") from None
    except Stopped:
        raise ModelError(runtime.stop.reason) from None
    if reply.finish == "length" and reply.tool_requests:  # their arguments may be cut short
        reply = replace(reply, tool_requests=(), native=None)
    callables = Callables(offering, setup.answer_type.schema)
    replied = interpret(reply, 0, callables, by_code=False)
    reply = replied.reply
    if reply.broken_call and not reply.tool_requests:
        # The caller's loop ends at a reply without calls, so it gets one that can only fail.
        name = callables.first_named(reply.broken_call) or "unknown"
        reply = replace(reply, tool_requests=(ToolRequest(call_id(), name, UNREADABLE),))
    journal.stage(msgspec.structs.replace(replied, reply=reply))
    return Response(engine, turn, journal.turn.steps[-1], messages)
