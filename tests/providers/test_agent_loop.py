"""The agent's loop through each real SDK."""

import asyncio
import json

import pytest

from legionpy import Agent, Image, ModelError
from support.provider import HANG, KEY, Fail, Say


def double(n: int) -> int:
    """Twice n."""
    return 2 * n


def finish(agent, task, streamed):
    return list(agent.stream(task))[-1].result if streamed else agent.run(task)


def test_code_runs_and_its_output_goes_back(provider, api, streamed):
    first = "```python\nx = double(21)\nprint('got', x)\n```\nOutput: invented"
    provider.replies = [Say(first, reasoning="Private."), Fail(429)]
    provider.replies += ["```python\nfinal_answer(x)\n```"]
    with Agent(provider.model(api), tools=[double]) as agent:
        result = finish(agent, "Double 21.", streamed)
    assert (result.output, result.steps[0].reasoning) == (42, "Private.")
    assert (result.usage.total_tokens, result.usage.cached_tokens) == (240, 60)
    sent = provider.requests[-1]
    assert "got 42" in sent.text and "tools" not in sent.body
    assert "Private." in json.dumps(sent.body) and "Output: invented" not in json.dumps(sent.body)


def test_json_calls_run_and_their_results_go_back(provider, api, streamed):
    calls = [("double", {"n": 21}), ("double", "{oops"), ("nothing", {})]
    provider.replies = [Say(calls=calls, reasoning="Private."), "It is 42."]
    with Agent(provider.model(api), tools=[double], mode="tools") as agent:
        result = finish(agent, "Double 21.", streamed)
    assert (result.output, result.steps[0].tool_calls[0].result) == ("It is 42.", 42)
    history = json.dumps(provider.requests[1].messages)
    assert [history.count(f"call_1_{index}") for index in range(3)] == [2, 2, 2]
    assert '"42"' in history and "Private." in history
    assert provider.requests[0].body.get("temperature") == (None if api == "anthropic" else 0.2)


@pytest.mark.parametrize(
    ("mode", "cut"),
    [
        ("code", Say("```python\ndouble(1)\n```", finish="length")),
        ("tools", Say(calls=[("double", {"n": 1})], finish="length")),
    ],
)
def test_a_reply_cut_off_by_the_token_limit_calls_nothing(provider, api, mode, cut):
    called = []

    def double(n: int) -> None:
        """Notes n."""
        called.append(n)

    provider.replies = [cut, "Never mind."]
    with Agent(provider.model(api), tools=[double], mode=mode) as agent:
        assert (agent.run("Go.").output, called) == ("Never mind.", [])


def test_an_image_is_sent_and_missing_usage_is_estimated(provider, api):
    provider.replies = [Say("A dot.", usage=False)]
    with Agent(provider.model(api)) as agent:
        result = agent.run("What is it?", images=[Image(b"pixels")])
    assert result.usage.estimated and result.usage.total_tokens > 0
    assert "cGl4ZWxz" in json.dumps(provider.requests[0].messages)


def test_a_providers_error_has_caller(provider, api):
    provider.replies = [Fail(401, f"Bad key {KEY}"), "Never asked for."]
    with Agent(provider.model(api)) as agent, pytest.raises(ModelError, match=r"Bad key \[key\]"):
        agent.run("Go.")
    assert len(provider.requests) == 1


def test_cancelling_a_run_closes_its_request(provider, api):
    provider.replies = [HANG]

    async def cancel(agent):
        run = asyncio.create_task(agent.arun("Go."))
        assert await asyncio.to_thread(provider.hanging.wait, 60)
        run.cancel()
        await asyncio.wait([run])

    with Agent(provider.model(api)) as agent:
        asyncio.run(cancel(agent))
        assert provider.hung_up.wait(30)
