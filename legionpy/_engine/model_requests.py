"""One request to a model, the agent's or a tool's: within the budget, checked, traced, charged."""

import inspect
import math
from collections.abc import Callable
from dataclasses import replace

import msgspec

from legionpy._base.errors import ModelError
from legionpy._base.text import storable
from legionpy._engine.budget import Need
from legionpy._engine.spans import record_reply
from legionpy._engine.state import RunningTurn
from legionpy._models.prices import price_of, priced
from legionpy._models.protocol import Model, Reply, Request, ToolRequest, Usage

DEFAULT_WINDOW = 100_000  # tokens; a provider's overflow error corrects it
_BYTES_PER_TOKEN = 4


async def send(
    turn: RunningTurn, model: Model, request: Request, need: Need, vet: Callable[[Request], None]
) -> Reply:
    """The reply has its usage. `vet` sees the request just before it goes, and may raise."""
    tracing, price = turn.tracing, price_of(model)
    attributes = {"request.model": model.name, "provider.name": getattr(model, "provider", None)}
    with turn.account.reserve(need, price, model.name, turn.runtime.stop) as room:
        # A cap that the window has no room for can't be reached, and some servers refuse it.
        if room is not None and not 0 < need.reply <= room:
            request = replace(request, max_tokens=room)
        turn.runtime.stop.check()
        vet(request)
        with tracing.span("chat", model.name, attributes) as span:
            completion = model.complete(request)
            if not inspect.isawaitable(completion):
                raise ModelError(
                    "A model's complete() must be async: `async def complete(request)`."
                )
            # A turn that is suspended lets its running tools finish.
            waiting = turn.runtime.result_of(completion, finish_if_suspended=need.holds_reply)
            reply = _storable(await waiting)
            usage = priced(reply.usage or _estimate(reply, need.prompt), price)
            reply = replace(reply, usage=usage)
            if tracing.is_on:
                record_reply(span, request, reply, with_content=tracing.records_content)
        turn.account.charge(usage)
    return reply


def tokens_in(*texts: str) -> int:
    """By bytes, since a character of Chinese is nearer a token than a quarter of one."""
    return sum(len(text.encode(errors="replace")) for text in texts) // _BYTES_PER_TOKEN


def prompt_alone(model: Model, tokens: int) -> Usage:
    """What a request that got no reply may have cost."""
    return priced(Usage(tokens, estimated=True), price_of(model))


def _estimate(reply: Reply, prompt_tokens: int) -> Usage:
    calls = (each.name + each.arguments for each in reply.tool_requests)
    written = tokens_in(reply.text, reply.reasoning, *calls) + 4 + 8 * len(reply.tool_requests)
    return Usage(prompt_tokens, written, estimated=True)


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
