"""`current_call().complete`: a tool's own request to a model, which is recorded as it is paid."""

import hashlib
from collections.abc import Callable
from dataclasses import replace

import msgspec

from legionpy._base.driver import finish
from legionpy._base.errors import (
    ConfigError,
    ContextOverflow,
    ModelError,
    RateLimitError,
    StoreError,
)
from legionpy._base.limits import require_number
from legionpy._base.stop import Stopped
from legionpy._base.text import storable
from legionpy._engine.budget import Need, OutOfAllowance, OutOfBudget
from legionpy._engine.model_requests import DEFAULT_WINDOW, prompt_alone, send, tokens_in
from legionpy._engine.state import CallersError, RunningCall, RunningTurn
from legionpy._journal.entries import ModelAsked
from legionpy._models.protocol import Message, Model, Reply, Request, Usage
from legionpy._prompts.requests import cut_off_by_budget, over_budget, over_window

_IMAGE_TOKENS = 1000  # about what providers charge for one
_encode = msgspec.json.Encoder(enc_hook=repr).encode


def complete_for_tool(
    call: RunningCall, model: Model, request: Request, refusal: Callable[[Request], str | None]
) -> Reply:
    request = _checked(call, model, request)
    content = [model.name, replace(request, on_delta=None)]
    digest = hashlib.sha256(_encode(content)).hexdigest()[:32]
    reply = _on_record(call, digest) or _paid_for(call, model, request, digest, refusal)
    if reply.finish == "refusal":
        raise ModelError(f"The model refused the request. {reply.text[:500]}".strip())
    return reply


def _checked(call: RunningCall, model: Model, request: Request) -> Request:
    if call.record.finished:
        raise ConfigError("current_call().complete was used after its tool had returned.")
    if not hasattr(model, "complete"):
        raise ConfigError('complete takes a model, such as legionpy.models.model("openai:NAME").')
    if not (isinstance(request, Request) and all(type(m) is Message for m in request.messages)):
        raise ConfigError(
            'complete takes a models.Request(system, [models.Message("user", text)]).'
        )
    if request.max_tokens is not None:
        require_number("max_tokens", request.max_tokens)
    messages = [replace(each, text=storable(each.text)) for each in request.messages]
    return replace(request, system=storable(request.system), messages=messages)


def _on_record(call: RunningCall, digest: str) -> Reply | None:
    """From before this call's tool was entered again, or from a step that was cut short."""
    journal, index = call.turn.journal, call.record.made.index
    with call.turn.account.lock:  # so that two requests can't take one reply
        if call.replies is None:
            call.replies = [a for a in list(journal.turn.steps[-1].asked) if a.index == index]
        for asked in call.replies:
            if asked.request == digest and asked.reply:
                call.replies.remove(asked)
                return asked.reply
        if reply := journal.spare_replies.find(digest):
            journal.stage(ModelAsked(index, digest, Usage(), reply, is_reused=True))
        return reply


def _paid_for(
    call: RunningCall,
    model: Model,
    request: Request,
    digest: str,
    refusal: Callable[[Request], str | None],
) -> Reply:
    turn, index = call.turn, call.record.made.index
    window = request.context_window or getattr(model, "context_window", None) or DEFAULT_WINDOW
    tokens, cap = _tokens_of(request), request.max_tokens or window
    if tokens > (most := window - min(cap, window // 4)):
        raise ContextOverflow(over_window(tokens, most))
    if cap > window - tokens:
        request = replace(request, max_tokens=None)  # some servers refuse a cap past the window
    need, sent = Need(tokens, min(cap, window - tokens), holds_reply=True), list[Request]()

    def vet(final: Request) -> None:
        if reason := refusal(replace(final, on_delta=None)):
            raise PermissionError(f"The request was not sent to the model. {reason}")
        sent.append(final)

    def record(usage: Usage, reply: Reply | None) -> None:
        if call.record.finished is None:  # after a second Ctrl-C the journal has moved on
            turn.journal.append(ModelAsked(index, digest, usage, reply))

    try:
        _read_allowance(turn)
        reply = finish(send(turn, model, request, need, vet))
    except OutOfAllowance as error:
        raise RateLimitError(over_budget("rate limit", tokens, error.tokens_left)) from None
    except OutOfBudget as error:
        raise RuntimeError(over_budget("budget", tokens, error.tokens_left)) from None
    except ContextOverflow:  # our estimate was low
        raise ContextOverflow(over_window(tokens, None)) from None
    except (ConfigError, StoreError) as error:  # no snippet can mend a missing price or key
        raise CallersError(error) from None
    except Stopped:
        if sent:
            turn.account.charge(usage := prompt_alone(model, tokens))
            record(usage, None)
        raise
    # The tool can't know of a cap that it didn't set.
    is_starved = reply.finish == "length" and sent[0].max_tokens != request.max_tokens
    record(reply.usage or Usage(), None if is_starved else reply)
    if is_starved:
        raise RuntimeError(cut_off_by_budget())
    return reply


def _tokens_of(request: Request) -> int:
    texts = [request.system, *(f"{t.name}{t.description}{t.parameters}" for t in request.tools)]
    for message in request.messages:
        texts += [message.text, *(each.arguments for each in message.tool_requests)]
    return tokens_in(*texts) + sum(4 + _IMAGE_TOKENS * len(m.images) for m in request.messages)


def _read_allowance(turn: RunningTurn) -> None:
    """A rate limit is checked as a turn starts, and one step can make a thousand requests."""
    while turn.parent:
        turn = turn.parent
    limit, stored = turn.conversation.settings.rate_limit, turn.conversation.stored
    if limit is None or limit.tokens is None:
        return
    count = getattr(stored.store, "tokens_used", None)  # a store of the user's own can't tell
    used = count(stored.agent, stored.identity, limit.window_seconds) if count else 0
    turn.account.note_allowance(limit.tokens, used)
