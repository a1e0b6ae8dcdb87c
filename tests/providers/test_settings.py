"""What is sent unasked, and what happens when a provider refuses it."""

import asyncio
import json
import sys

import pytest

from legionpy import ModelError
from legionpy.models import ContextOverflow, Message
from support.asking import ask, said
from support.provider import Fail, Raw, Say

CAPS = {"chat": "max_tokens", "responses": "max_output_tokens", "anthropic": "max_tokens"}


def refusing(field):
    refusal = Fail(400, f"Unsupported parameter: '{field}' is not supported with this model.")
    return lambda sent: refusal if field in sent.body else "ok"


@pytest.mark.parametrize(
    ("api", "field"),
    [
        ("chat", "temperature"),
        ("chat", "stream_options"),
        ("responses", "temperature"),
        ("responses", "include"),
    ],
)
def test_a_refused_preference_is_dropped_for_good(provider, api, field):
    provider.replies = refusing(field)
    model = provider.model(api, max_retries=0)
    assert [ask(model, temperature=0.2, streamed=True).text for _ in range(2)] == ["ok", "ok"]
    assert [field in sent.body for sent in provider.requests] == [True, False, False]


def test_a_preference_is_kept_if_dropping_it_did_not_help(provider):
    provider.replies = [Fail(400, "No tool named temperature")] * 2 + ["ok"]
    model = provider.model()
    with pytest.raises(ModelError, match="No tool named temperature"):
        ask(model, temperature=0.2)
    ask(model, temperature=0.2)
    assert provider.requests[-1].body["temperature"] == 0.2


def test_the_users_temperature_wins_and_is_never_dropped(provider, api):
    provider.replies = refusing("temperature")
    with pytest.raises(ModelError, match="'temperature' is not supported"):
        ask(provider.model(api, temperature=0), temperature=0.2)
    assert [sent.body["temperature"] for sent in provider.requests] == [0]


def test_anthropic_is_not_sent_a_preferred_temperature(provider):
    provider.replies = ["ok"]
    ask(provider.model("anthropic"), temperature=0.2)
    assert "temperature" not in provider.requests[0].body


def test_other_settings_pass_through(provider, api):
    provider.replies = ["ok"]
    extras = {"extra_body": {"b": 2}, "extra_headers": {"X-Team": "c"}, "extra_query": {"d": "4"}}
    ask(provider.model(api, top_k=1, **extras))
    [sent] = provider.requests
    assert (sent.body["top_k"], sent.body["b"], sent.headers["x-team"]) == (1, 2, "c")
    assert sent.path.endswith("?d=4")


def test_a_budget_lowers_the_cap_and_never_raises_it(provider, api):
    provider.replies = lambda _: "ok"
    model = provider.model(api, max_tokens=500)
    for budget in (None, 100, 9000):
        ask(model, max_tokens=budget)
    assert [sent.body[CAPS[api]] for sent in provider.requests] == [500, 100, 500]


@pytest.mark.parametrize("api", ["chat", "responses"])
@pytest.mark.parametrize(
    ("why", "caps"),
    [
        ("This model writes at most 8192 tokens.", [100_000, None, None, 300]),
        # That depends on the prompt, so it is not remembered.
        ("This model's maximum context length is 8192.", [100_000, None, 99_000, None, 300]),
    ],
)
def test_a_budget_beyond_what_the_model_can_write_is_not_an_error(provider, api, why, caps):
    cap = CAPS[api]
    refusal = Fail(400, f"'{cap}' is too large. {why}")
    provider.replies = lambda sent: refusal if sent.body.get(cap, 0) > 8192 else "ok"
    model = provider.model(api)
    for budget in (100_000, 99_000, 300):
        ask(model, max_tokens=budget)
    assert [sent.body.get(cap) for sent in provider.requests] == caps


def test_chat_learns_which_name_the_cap_has(provider):
    provider.replies = refusing("max_tokens")
    model = provider.model(max_tokens=50)
    ask(model), ask(model)
    assert [sent.body.get("max_completion_tokens") for sent in provider.requests] == [None, 50, 50]


def test_anthropics_required_cap_shrinks_to_fit_the_model(provider):
    refusal = Fail(400, "max_tokens: 16384 > 8192, which is the maximum allowed")
    provider.replies = lambda sent: refusal if sent.body["max_tokens"] > 8192 else "ok"
    model = provider.model("anthropic")
    ask(model), ask(model)
    assert [sent.body["max_tokens"] for sent in provider.requests] == [16384, 8192, 8192]


def test_anthropics_cap_leaves_room_for_thinking_and_a_long_reply_is_streamed(provider):
    provider.replies = ["ok"]
    thinking = {"type": "enabled", "budget_tokens": 30_000}
    assert ask(provider.model("anthropic", thinking=thinking)).text == "ok"
    assert provider.requests[0].body["max_tokens"] > 30_000
    assert provider.requests[0].body["stream"]


def test_one_long_prompt_does_not_shrink_anthropics_cap_for_good(provider):
    refusal = Fail(400, "input length and `max_tokens` exceed context limit")
    provider.replies = [refusal, "ok", "ok"]
    model = provider.model("anthropic")
    ask(model), ask(model)
    assert [sent.body["max_tokens"] for sent in provider.requests] == [16384, 8192, 16384]


def test_a_small_budget_still_leaves_anthropic_room_for_thinking(provider):
    provider.replies = ["ok"]
    ask(provider.model("anthropic", thinking={"budget_tokens": 2000}), max_tokens=50)
    assert provider.requests[0].body["max_tokens"] == 2001


def test_anthropic_caches_the_system_prompt_and_the_history(provider):
    provider.replies = ["ok", "ok"]
    history = ["a", Message("assistant", "b"), "c"]
    ask(provider.model("anthropic"), *history)
    ask(provider.model("anthropic", cache_control=None), *history)
    cached, uncached = provider.requests
    assert cached.body["system"][0]["cache_control"] == {"type": "ephemeral"}
    assert ["cache_control" in m["content"][-1] for m in cached.messages] == [False, False, True]
    assert "cache_control" not in json.dumps(uncached.body)


def test_anthropics_blocks_go_back_in_their_order(provider):
    content = [
        {"type": "thinking", "thinking": "a", "signature": "1"},
        {"type": "text", "text": "First. "},
        {"type": "redacted_thinking", "data": "2"},
        {"type": "text", "text": "Second."},
        {"type": "tool_use", "id": "t", "name": "f", "input": {"x": 1}},
    ]
    provider.replies = [Raw({"content": content, "stop_reason": "tool_use"}), "ok"]
    model = provider.model("anthropic")
    ask(model, "Hello", said(ask(model)), Message("tool", "1", request_id="t"))
    assert provider.requests[1].messages[1]["content"] == content


def test_responses_stores_nothing_and_keeps_each_phase(provider):
    def message(phase):
        return {"type": "message", "phase": phase, "content": [{"text": phase}]}

    provider.replies = [Raw({"output": [message("commentary"), message("final_answer")]}), "ok"]
    model = provider.model("responses")
    reply = ask(model)
    ask(model, "Hello", said(reply), "More")
    sent = provider.requests[1]
    assert (reply.text, sent.body["store"]) == ("commentary\n\nfinal_answer", False)
    assert [item.get("phase") for item in sent.messages[1:3]] == ["commentary", "final_answer"]


def test_responses_that_use_the_whole_cap_count_as_cut_off(provider):
    provider.replies = [Say("20 tokens, said to be complete")]
    assert ask(provider.model("responses", max_tokens=20)).finish == "length"


def chunk(finish=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": finish}]}


def test_geminis_unnumbered_calls_signatures_and_usage_are_understood(provider):
    signed = {"google": {"thought_signature": "sealed"}}
    call = {"id": "", "function": {"name": "f", "arguments": "{}"}}
    usage = {"usage": {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 30}}
    events = [
        chunk(tool_calls=[call | {"extra_content": signed}]),
        chunk("stop", tool_calls=[call]),
    ]
    provider.replies = [Raw([*events, usage]), "ok"]
    model = provider.model()
    reply = ask(model, streamed=True)
    assert len({request.id for request in reply.tool_requests}) == 2
    assert (reply.usage.total_tokens, reply.usage.reasoning_tokens) == (30, 18)
    ask(model, "Hello", said(reply))
    calls = provider.requests[1].messages[-1]["tool_calls"]
    assert [call.get("extra_content") for call in calls] == [signed, None]


def test_openrouters_streamed_reasoning_goes_back_whole(provider):
    detail = {"type": "reasoning.text", "index": 0}
    pieces = [chunk(reasoning=t, reasoning_details=[detail | {"text": t}]) for t in ("a", "b")]
    end = chunk("stop", content="c", reasoning_details=[detail | {"signature": "s"}])
    provider.replies = [Raw([*pieces, end]), "ok"]
    model = provider.model()
    reply = ask(model, streamed=True)
    ask(model, "Hello", said(reply), "More")
    assert reply.reasoning == "ab"
    sent = provider.requests[1].messages[2]["reasoning_details"]
    assert sent == [detail | {"text": "ab", "signature": "s"}]


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (400, {"error": {"message": "This model's maximum context length is 131072 tokens."}}),
        (400, {"message": "The prompt (length 9) is longer than the maximum model length of 8."}),
        (400, {"error": {"message": "too big", "type": "exceed_context_size_error"}}),
        (500, {"error": {"message": "Context size has been exceeded."}}),
        (400, {"error": "the input length exceeds the context length"}),
        (400, [{"error": {"message": "The count exceeds the maximum number of tokens allowed"}}]),
        (400, {"message": "Input is too long for requested model."}),
        (200, {"error": {"code": 400, "message": "No", "metadata": {"raw": "prompt is too long"}}}),
        (400, {"message": "Invalid request: Your request exceeded model token limit: 262144"}),
        (400, {"message": "invalid params, context window exceeds limit (2013)"}),
        (400, {"message": "prompt token count of 130389 exceeds the limit of 128000"}),
        (400, {"message": "too many tokens: size limit exceeded by 3 tokens"}),
        (400, {"message": "No", "type": "invalid_request_prompt_too_long"}),
        (400, {"message": "Range of input length should be [1, 129024]"}),
        (400, {"message": "The input (9 tokens) is longer than the model's context length (8)."}),
        (422, {"error": "`inputs` tokens + `max_new_tokens` must be <= 4096. Given: 5000"}),
        (400, {"message": "Input tokens exceed the configured limit of 272000 tokens."}),
        (400, {"message": "Prompt exceeds max length"}),
        (429, {"message": "Request too large for gpt-4o on tokens per min (TPM): Limit 30000"}),
        (413, "<html>Request Entity Too Large</html>"),
    ],
)
def test_each_servers_wording_of_overflow_is_known(provider, status, body):
    provider.replies = [Raw(body, status), "ok"]
    with pytest.raises(ContextOverflow):
        ask(provider.model())


def test_the_wait_is_what_the_provider_asks_for_or_else_grows(provider, monkeypatch):
    waits, sleep = [], asyncio.sleep

    async def note(seconds):
        is_ours = sys._getframe(1).f_globals["__name__"].startswith("legionpy._models")
        waits.extend([seconds] * is_ours)
        await sleep(0 if is_ours else seconds)  # another test's server may still be running

    monkeypatch.setattr(asyncio, "sleep", note)
    asked = [{"retry-after": "7"}, {"retry-after-ms": "250"}, {"retry-after": "nan"}, {}]
    provider.replies = [*(Fail(429, headers=headers) for headers in asked), Say("ok")]
    assert ask(provider.model(max_retries=4)).text == "ok"
    assert waits[:2] == [7, 0.25] and 1 < waits[2] < waits[3] < 8
