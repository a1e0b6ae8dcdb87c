"""What every adapter must do, streamed or not."""

import asyncio
import base64
import json

import pytest

from legionpy import Image, ModelError, Usage
from legionpy.models import ContextOverflow, Message, ToolRequest, ToolSchema
from support.asking import ask, request, said
from support.provider import HANG, KEY, OVERFLOW, Fail, Raw, Say

SEARCH = ToolSchema("search", "Finds things.", {"type": "object", "properties": {}})


def test_a_reply_has_its_text_reasoning_and_usage(provider, api, streamed):
    provider.replies = [Say("It is 4 €.", reasoning="Two and two.")]
    reply = ask(provider.model(api), "Sum?", streamed=streamed)
    assert (reply.text, reply.reasoning, reply.finish) == ("It is 4 €.", "Two and two.", "stop")
    assert (reply.usage, reply.model, reply.id) == (Usage(100, 20, 30, 5), "test-model", "reply_1")
    [sent] = provider.requests
    assert (sent.api, sent.text, sent.body.get("stream", False)) == (api, "Sum?", streamed)
    assert "Be brief." in json.dumps(sent.body)
    assert sent.headers["authorization"] == f"Bearer {KEY}"
    assert not {"temperature", "tools", "tool_choice", "stop"} & sent.body.keys()


def test_a_stream_gives_each_piece(provider, api):
    provider.replies, pieces = [Say("a b", reasoning="c d")], []
    ask(provider.model(api), on_delta=lambda *piece: pieces.append(piece))
    assert pieces == [("reasoning", "c "), ("reasoning", "d"), ("text", "a "), ("text", "b")]


def test_a_listeners_error_is_not_blamed_on_the_provider(provider, api):
    provider.replies = ["a b"]
    with pytest.raises(KeyError, match="a "):
        ask(provider.model(api), on_delta=lambda kind, text: {}[text])


@pytest.mark.parametrize("finish", ["length", "refusal"])
def test_the_finish_reason_is_reported(provider, api, streamed, finish):
    provider.replies = [Say("So", finish=finish)]
    assert ask(provider.model(api), streamed=streamed).finish == finish


def test_null_content_and_missing_usage_are_no_error(provider, api, streamed):
    provider.replies = [Say(None, usage=False)]
    reply = ask(provider.model(api), streamed=streamed)
    assert (reply.text, reply.usage) == ("", None)


def test_tool_calls_and_their_results_make_the_round_trip(provider, api, streamed):
    provider.replies = [Say(calls=[("search", {"q": "a b"}), ("search", '{"q": oops')]), "Done"]
    model = provider.model(api)
    reply = ask(model, tools=[SEARCH], streamed=streamed)
    first, second = reply.tool_requests
    assert (first.name, json.loads(first.arguments)) == ("search", {"q": "a b"})
    assert second.arguments == '{"q": oops'

    results = [Message("tool", "found", request_id=first.id)]
    results += [Message("tool", "bad JSON", request_id=second.id, is_error=True)]
    ask(model, "Hello", said(reply), *results, tools=[SEARCH], must_answer=True, streamed=streamed)
    sent = provider.requests[1]
    history = json.dumps(sent.messages)
    assert (history.count(first.id), history.count(second.id)) == (2, 2)
    assert "invalid_arguments" in history and sent.text.endswith("bad JSON")
    assert "Finds things." in json.dumps(sent.body["tools"])
    assert sent.body["tool_choice"] in ("none", {"type": "none"})


def test_reasoning_goes_back_with_the_shortened_text(provider, api, streamed):
    provider.replies = [Say("Kept. Invented.", reasoning="Private."), "ok", "ok"]
    model = provider.model(api)
    reply = ask(model, streamed=streamed)
    stored = Message("assistant", "Kept.", native=json.loads(json.dumps(reply.native)))
    ask(model, "Hello", stored, "More")
    ask(provider.model(api, name="other"), "Hello", stored, "More")
    same, other = (json.dumps(sent.body) for sent in provider.requests[1:])
    assert "Kept." in same and "Private." in same and "Invented" not in same
    assert api == "chat" or "sealed-1" in same
    assert "Kept." in other and "Private." not in other


def test_reasoning_that_is_refused_is_left_out(provider, api):
    refusal = Fail(400, "messages.1.content.0: Invalid `signature` in `thinking` block")
    provider.replies = [Say("a", reasoning="Private."), refusal, "ok"]
    model = provider.model(api)
    assert ask(model, "Hello", said(ask(model)), "More").text == "ok"
    assert "Private." not in json.dumps(provider.requests[-1].body)


def test_an_untidy_history_is_made_acceptable(provider, api):
    provider.replies = ["ok"]
    foreign = Message("assistant", "b", native=["someone", "else's"])
    ask(provider.model(api), "a", Message("assistant", " "), "half \ud800", foreign, "")
    messages = [m for m in provider.requests[0].messages if m["role"] != "system"]
    assert [message["role"] for message in messages] == ["user", "assistant", "user"]
    assert provider.requests[0].text == "(empty)"
    assert "half" in json.dumps(messages[0])


def test_a_call_with_an_illegal_name_does_not_spoil_the_history(provider, api):
    provider.replies = ["ok"]
    call = Message("assistant", tool_requests=(ToolRequest("1", "shop.orders", ""),))
    ask(provider.model(api), "a", call, Message("tool", "No such tool", request_id="1"))
    assert '"name": "shop_orders"' in json.dumps(provider.requests[0].messages)


def test_images_are_sent(provider, api):
    provider.replies = ["ok"]
    ask(provider.model(api), Message("user", "What is it?", (Image(b"pixels", "image/webp"),)))
    sent = json.dumps(provider.requests[0].messages[-1])
    assert base64.b64encode(b"pixels").decode() in sent and "image/webp" in sent
    assert provider.requests[0].text == "What is it?"


def test_rate_limits_and_server_errors_are_retried(provider, api, streamed):
    provider.replies = [Fail(429), Fail(500), Fail(529), "ok"]
    assert ask(provider.model(api), streamed=streamed).text == "ok"


def test_retries_are_bounded(provider, api, streamed):
    provider.replies = lambda _: Fail(503)
    with pytest.raises(ModelError, match=r"HTTP 503 after 3 attempts: Something broke\. Try"):
        ask(provider.model(api, max_retries=2), streamed=streamed)
    assert len(provider.requests) == 3


@pytest.mark.parametrize(
    ("fault", "advice"),
    [
        (Fail(429, headers={"retry-after": "3600"}), "Try again in 3600 s"),
        (Fail(429, "insufficient_quota"), "billing"),
        (Fail(401), "Check the key in api_key"),
        (Fail(404), "Check the model's name"),
        (Fail(400), "name and settings"),
    ],
)
def test_what_waiting_will_not_cure_fails_at_once_with_advice(provider, api, fault, advice):
    provider.replies = [fault, "ok"]
    with pytest.raises(ModelError, match=advice):
        ask(provider.model(api))


@pytest.mark.parametrize("fault", ["cut", "drop"])
def test_a_reply_that_breaks_off_is_an_error(provider, api, streamed, fault):
    provider.replies = [Say("one two three four five six", fault=fault), "ok"]
    # Once part of a reply has been shown, another attempt would contradict it.
    model = provider.model(api, max_retries=3 if streamed else 0)
    with pytest.raises(ModelError, match=r"without a finish reason|connection failed"):
        ask(model, streamed=streamed)


def test_a_stream_that_fails_before_any_text_is_retried(provider, api):
    overloaded = {"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}
    provider.replies = [Raw([overloaded]), "ok"]
    assert ask(provider.model(api), streamed=True).text == "ok"


@pytest.mark.parametrize(
    "answer", [Raw({}), Fail(400, "You must be verified to stream this model")]
)
def test_a_server_that_cannot_stream_is_asked_for_the_whole_reply(provider, api, answer):
    provider.replies, pieces = lambda sent: answer if sent.body.get("stream") else "a b", []
    model = provider.model(api)
    for _ in range(2):
        ask(model, on_delta=lambda *piece: pieces.append(piece))
    assert (pieces, len(provider.requests)) == ([("text", "a b")] * 2, 3)


def test_overflow_is_told_apart(provider, api, streamed):
    provider.replies = [OVERFLOW, "ok"]
    with pytest.raises(ContextOverflow):
        ask(provider.model(api), streamed=streamed)


@pytest.mark.parametrize("body", ["<html>Welcome</html>", {"hello": 1}, 3])
def test_a_server_of_another_kind_gives_a_model_error(provider, api, streamed, body):
    provider.replies = lambda _: Raw(body)
    with pytest.raises(ModelError, match="base_url"):
        ask(provider.model(api, max_retries=0), streamed=streamed)


def test_an_error_holds_no_key_and_no_terminal_codes(provider, api, streamed):
    provider.replies = [Fail(401, f"Bad key {KEY} or sk-proj-****abcd\x1b[2J")]
    model = provider.model(api)
    with pytest.raises(ModelError) as caught:
        ask(model, streamed=streamed)
    assert "Bad key [key] or [key] [2J" in str(caught.value)
    assert caught.value.__cause__ is caught.value.__context__ is None
    assert KEY not in repr(model)


def test_a_silent_server_times_out(provider, api, streamed):
    provider.replies = [HANG]
    with pytest.raises(ModelError, match=r"timed out.*timeout="):
        ask(provider.model(api, timeout=0.05, max_retries=0), streamed=streamed)


def test_cancelling_closes_the_request(provider, api, streamed):
    provider.replies = [HANG]

    async def cancel():
        task = asyncio.create_task(provider.model(api).complete(request(streamed=streamed)))
        assert await asyncio.to_thread(provider.hanging.wait, 60)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert await asyncio.to_thread(provider.hung_up.wait, 30)

    asyncio.run(cancel())


def test_one_connection_serves_one_event_loop_after_another(provider, api, streamed):
    provider.replies = lambda _: "ok"
    model = provider.model(api)
    assert [ask(model, streamed=streamed).text for _ in range(3)] == ["ok"] * 3
    if not streamed:  # a stream may be closed at its last event, before its body has ended
        assert len({sent.port for sent in provider.requests}) == 1
