"""One request to the model: fitted to its window, within the budget, and recorded."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from time import perf_counter
from typing import Literal

from legionpy._agent.compaction import compact
from legionpy._agent.replies.attempts import Callables, interpret
from legionpy._agent.setup import Setup
from legionpy._agent.streamed_thoughts import ThoughtSplitter, opens_in_thought
from legionpy._agent.transcript import (
    CHARS_PER_TOKEN,
    fixed_size_of,
    size_of,
    task_message,
    transcript_of,
)
from legionpy._base.errors import ContextOverflow, Denied, ModelError
from legionpy._engine import events
from legionpy._engine.budget import Need
from legionpy._engine.current import refusal_of
from legionpy._engine.model_requests import send
from legionpy._engine.state import RunningTurn
from legionpy._journal.records import StepRecord
from legionpy._models.protocol import Message, Reply, Request, Usage

_TOOLS_TEMPERATURE = 0.2
_FULL = 0.75  # of the window; the rest is for the reply, and for the error in our estimate


async def call_model(setup: Setup, turn: RunningTurn) -> StepRecord:
    """Opens the next step."""
    journal = turn.journal
    started = perf_counter()
    task = size_of([task_message(journal.turn)])  # never compacted, like the system prompt
    while True:
        transcript = transcript_of(journal)
        request = request_for(setup, turn, transcript.messages.copy())
        fixed, variable = fixed_size_of(request) + task, transcript.size - task
        tokens = max((fixed + variable) // CHARS_PER_TOKEN, _tokens_by_last_count(turn))
        if tokens > setup.window * _FULL:
            # Well below the limit, so that the cached prefix changes seldom.
            room = int((fixed + variable) * setup.window * _FULL / tokens - fixed) // 2
            if compact(journal, room):
                continue
        try:
            reply = await complete(setup, turn, request, tokens)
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


async def complete(setup: Setup, turn: RunningTurn, request: Request, prompt_tokens: int) -> Reply:
    """`prompt_tokens` is an estimate."""
    request, splitter = replace(request, context_window=setup.context_window), None
    if request.on_delta:
        steps = (step for each in reversed(turn.journal.turns) for step in reversed(each.steps))
        last = next((step.replied.reply.text for step in steps if step.replied), "")
        splitter = ThoughtSplitter(request.on_delta, may_be_thinking=opens_in_thought(last))
        request = replace(request, on_delta=splitter.add)

    def vet(final: Request) -> None:
        if turn.conversation.settings.hooks:
            seen = replace(final, messages=tuple(final.messages), on_delta=None)
            if reason := refusal_of(turn, "before_request", seen):
                raise Denied(f"The request was not sent to the model. {reason}")
        turn.runtime.stop.check()
        turn.tracing.emit(events.ModelStarted, turn.journal.steps + 1)

    started = perf_counter()
    need = Need(prompt_tokens, setup.window - prompt_tokens)
    reply = await send(turn, setup.model, request, need, vet)
    if splitter:
        splitter.finish()
    turn.tracing.emit(events.ModelFinished, reply, reply.usage, perf_counter() - started)
    if reply.finish == "refusal":
        raise ModelError(
            f"The model refused the request. {reply.text[:500]}".strip()
            + " Reword the task, or use another model."
        )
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
