"""Histories with tool calls, against a server that refuses what the real ones refuse."""

import json

import pytest

from legionpy import Image
from legionpy.models import Message, ToolRequest, ToolSchema
from support import provider_rules as rules
from support.asking import ask

PLOT = ToolSchema("plot", "Draws.", {"type": "object", "properties": {}})
PIXELS, ENCODED = Image(b"pixels"), "cGl4ZWxz"


@pytest.fixture(autouse=True)
def strict(provider):
    provider.rules += rules.EVERY_API
    provider.replies = lambda _: "ok"


def calls(*ids):
    return Message("assistant", tool_requests=tuple(ToolRequest(id, "plot", "{}") for id in ids))


def result(id, text="drawn", **fields):
    return Message("tool", text, request_id=id, **fields)


@pytest.mark.parametrize("is_error", [False, True])
@pytest.mark.parametrize("text", ["", "drawn"])
def test_the_images_of_a_result_reach_the_model(provider, api, text, is_error):
    first = result("a", text, images=(PIXELS,), is_error=is_error)
    ask(provider.model(api), "Plot.", calls("a", "b"), first, result("b"), "Go on.", tools=[PLOT])
    [sent] = provider.requests
    [holder] = [message for message in sent.messages if ENCODED in json.dumps(message)]
    if api == "anthropic":
        [holder] = [block for block in holder["content"] if ENCODED in json.dumps(block)]
    is_inside = holder.get("type") in ("function_call_output", "tool_result")
    assert is_inside == (api == "responses" or (api == "anthropic" and not is_error))
    assert is_inside or "result of the tool call a" in sent.text
    assert '"text": ""' not in json.dumps(sent.body) and sent.text.endswith("Go on.")


@pytest.mark.parametrize("offer", [{}, {"must_answer": True}, {"tools": [PLOT]}])
def test_turns_with_and_without_calls_may_be_mixed(provider, api, offer):
    provider.rules.append(rules.calls_need_tools)
    model, answer = provider.model(api), Message("assistant", "Done.")
    for _ in range(2):
        ask(model, "Hi.", answer, "Plot.", calls("a"), result("a"), answer, "Thanks.", **offer)
    is_learned = api != "anthropic" and "tools" not in offer
    assert len(provider.requests) == 2 + is_learned
    may_call = provider.requests[-1].body.get("tool_choice") not in ("none", {"type": "none"})
    assert may_call == ("tools" in offer)


def test_mistral_gets_a_reply_between_a_result_and_the_user(provider):
    provider.rules.append(rules.mistral_order)
    ask(provider.model(), "Plot.", calls("a"), result("a", images=(PIXELS,)), tools=[PLOT])
    roles = [message["role"] for message in provider.requests[-1].messages]
    assert roles[-3:] == ["tool", "assistant", "user"]
