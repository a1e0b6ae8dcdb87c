"""One request to the model: fitted to its window, within the budget, and recorded."""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from time import perf_counter
from typing import Literal

import msgspec

from legionpy._agent.compaction import compact
from legionpy._agent.replies.attempts import Callables, interpret
from legionpy._agent.setup import Setup
from legionpy._agent.spans import record_reply
from legionpy._agent.streamed_thoughts import ThoughtSplitter, opens_in_thought
from legionpy._agent.transcript import (
    CHARS_PER_TOKEN,
    fixed_size_of,
    messages_of,
    size_of,
    task_message,
)
from legionpy._base.errors import ContextOverflow, Denied, ModelError
from legionpy._base.text import storable
from legionpy._engine import events
from legionpy._engine.current import refusal_of
from legionpy._engine.state import RunningTurn
from legionpy._journal.records import StepRecord
from legionpy._models.prices import price_of, priced
from legionpy._models.protocol import Message, Reply, Request, ToolRequest, Usage

_TOOLS_TEMPERATURE = 0.2
_FULL = 0.75  # of the window; the rest is for the reply, and for the error in our estimate


def call_model(setup: Setup, turn: RunningTurn) -> StepRecord:
    """Opens the next step."""
    journal = turn.journal
    started = perf_counter()
    task = size_of([task_message(journal.turn)])  # never compacted, like the system prompt
    while True:
        request = request_for(setup, turn, messages_of(journal.turns, journal.compaction))
        fixed, variable = fixed_size_of(request) + task, size_of(request.messages) - task
        tokens = max((fixed + variable) // CHARS_PER_TOKEN, _tokens_by_last_count(turn))
        if tokens > setup.window * _FULL:
            # Well below the limit, so that the cached prefix changes seldom.
            room = int((fixed + variable) * setup.window * _FULL / tokens - fixed) // 2
            if compact(journal, room):
                continue
        try:
            reply = complete(setup, turn, request, tokens)
            break
        except ContextOverflow:
            if not compact(journal, variable // 2):
                raise
    callables = Callables(turn.offering, setup.answer_type.schema)
    by_code = journal.turn.started.mode == "code"
    seconds = perf_counter() - started
    journal.append(interpret(reply, seconds, callables, by_code=by_code, by_call=setup.by_call))
    return journal.turn.steps[-1]


def request_for(setup: Setup, turn: RunningTurn, messages: Sequence[Message]) -> Request:
    record = turn.journal.turn
    by_json = record.started.mode == "tools"
    return Request(
        record.system,
        messages,
        turn.offering.schemas() if by_json else setup.code_tools,
        must_answer=by_json and record.last_request is not None,
        temperature=_TOOLS_TEMPERATURE if by_json else None,
        on_delta=_delta_sender(turn) if turn.tracing.streams else None,
        examples=setup.examples_for(turn.offering),
    )


def complete(setup: Setup, turn: RunningTurn, request: Request, prompt_tokens: int) -> Reply:
    """`prompt_tokens` is an estimate."""
    model, tracing, price = setup.model, turn.tracing, price_of(setup.model)
    attributes = {"request.model": model.name, "provider.name": getattr(model, "provider", None)}
    with turn.account.reserve(prompt_tokens, price, model.name) as room:
        # A cap that the window has no room for can't be reached, and some servers refuse it.
        if room is not None and not 0 < setup.window - prompt_tokens <= room:
            request = replace(request, max_tokens=room)
        if turn.conversation.settings.hooks:
            seen = replace(request, messages=tuple(request.messages), on_delta=None)
            if reason := refusal_of(turn, "before_request", seen):
                raise Denied(f"The request was not sent to the model. {reason}")
        turn.runtime.stop.check()
        tracing.emit(events.ModelStarted, turn.journal.steps + 1)
        started = perf_counter()
        with tracing.span("chat", model.name, attributes) as span:
            reply = _ask(setup, turn, request)
            usage = priced(reply.usage or _estimate(reply, prompt_tokens), price)
            reply = replace(reply, usage=usage)
            if tracing.is_on:
                record_reply(span, request, reply, with_content=tracing.records_content)
        turn.account.charge(usage)
    tracing.emit(events.ModelFinished, reply, usage, perf_counter() - started)
    if reply.finish == "refusal":
        raise ModelError(
            f"The model refused the request. {reply.text[:500]}".strip()
            + " Reword the task, or use another model."
        )
    return reply


def _ask(setup: Setup, turn: RunningTurn, request: Request) -> Reply:
    splitter = None
    if request.on_delta:
        steps = (step for each in reversed(turn.journal.turns) for step in reversed(each.steps))
        last = next((step.replied.reply.text for step in steps if step.replied), "")
        splitter = ThoughtSplitter(request.on_delta, may_be_thinking=opens_in_thought(last))
        request = replace(request, on_delta=splitter.add)
    completion = setup.model.complete(replace(request, context_window=setup.context_window))
    if not inspect.isawaitable(completion):
        raise ModelError("A model's complete() must be async: `async def complete(request)`.")
    reply = _storable(turn.runtime.wait(completion))
    if splitter:
        splitter.finish()
    return reply


def _tokens_by_last_count(turn: RunningTurn) -> int:
    """Text such as numbers or Chinese has far more tokens than its length suggests."""
    journal = turn.journal
    step = journal.turn.steps[-1] if journal.turn.steps else None
    if not (step and step.replied and step.observed and step.compaction is journal.compaction):
        return 0
    usage = step.replied.reply.usage or Usage()
    added = len(step.observed.text) + sum(map(len, step.observed.results))
    return usage.total_tokens - usage.reasoning_tokens + added // CHARS_PER_TOKEN


def _delta_sender(turn: RunningTurn) -> Callable[[Literal["text", "reasoning"], str], None]:
    def send(kind: str, text: str) -> None:
        turn.tracing.emit(events.TextDelta if kind == "text" else events.ReasoningDelta, text)

    return send


def _estimate(reply: Reply, prompt_tokens: int) -> Usage:
    written = size_of([Message("assistant", reply.text, (), reply.tool_requests)])
    return Usage(prompt_tokens, (written + len(reply.reasoning)) // CHARS_PER_TOKEN, estimated=True)


def _storable(reply: Reply) -> Reply:
    if not isinstance(reply, Reply):
        raise ModelError(f"complete() must return a models.Reply, not a {type(reply).__name__}.")
    cost = getattr(reply.usage, "cost", None)
    if cost is not None and not (isinstance(cost, int | float) and 0 <= cost < math.inf):
        raise ModelError(f"complete() returned the cost {cost!r}. Give a float, 0 or more.")
    try:
        msgspec.json.decode(msgspec.json.encode(reply), type=Reply)
    except msgspec.ValidationError as error:  # once stored, it could never be read again
        raise ModelError(f"complete() returned a malformed Reply: {error}.") from None
    except (TypeError, ValueError):  # half a surrogate pair, or native data that isn't JSON
        requests = tuple(
            ToolRequest(storable(r.id), storable(r.name), storable(r.arguments))
            for r in reply.tool_requests
        )
        text, reasoning = storable(reply.text), storable(reply.reasoning)
        broken = storable(reply.broken_call)
        return Reply(text, reasoning, requests, reply.finish, reply.usage, broken_call=broken)
    return reply
