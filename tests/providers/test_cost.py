"""What requests cost, and budgets in dollars."""

import asyncio
import subprocess
import sys
from dataclasses import replace
from decimal import Decimal

import pytest

from legionpy import Agent, Budget, ConfigError, ModelError, Usage, tool
from legionpy.models import Price, Reply, model
from legionpy.testing import ScriptedModel
from legionpy_tools import Subagents
from support.asking import ask
from support.provider import KEY, Raw, Say

CENT_A_REPLY = Price(input=0, output=100)  # for the 100 tokens of `spends`
STEP = "```python\nprint(1)\n```"


def spends(reply="Done.", **usage):
    reply = Reply(reply) if isinstance(reply, str) else reply
    return replace(reply, usage=Usage(1000, 100, **usage))


def chat_usage(prompt, completion, **more):
    usage = {"prompt_tokens": prompt, "completion_tokens": completion} | more.pop("usage", {})
    choice = {"message": {"content": "ok"}, "delta": {"content": "ok"}, "finish_reason": "stop"}
    whole = {"choices": [choice], "usage": usage, **more}
    return lambda sent: Raw([whole] if sent.body.get("stream") else whole)


def test_a_given_price_counts_cache_reads_and_writes(provider, api, streamed):
    provider.replies = ["ok"]
    price = {"input": 2, "output": 10, "cache_read": 0.5, "cache_write": 4}
    usage = ask(provider.model(api, price=price), streamed=streamed).usage
    written = 10 if api == "anthropic" else 0
    assert usage.cache_write_tokens == written and "price" not in provider.requests[0].body
    assert usage.cost == pytest.approx(((70 - written) * 2 + 15 + written * 4 + 200) / 1e6)


@pytest.mark.parametrize(
    "price", [3, {"input": 1}, {"input": 1, "output": 1, "cached": 1}, {"input": -1, "output": 1}]
)
def test_a_price_that_makes_no_sense_is_refused(price):
    with pytest.raises(ConfigError, match="price"):
        model("ollama:name", price=price)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cache", "write_price"),
    [({}, 3.75), ({"cache_control": {"type": "ephemeral", "ttl": "1h"}}, 6)],
)
def test_the_list_prices_cache_reads_and_writes(provider, streamed, cache, write_price):
    provider.replies = ["ok"]
    usage = ask(provider.model("anthropic", "claude-sonnet-4-5", **cache), streamed=streamed).usage
    assert usage.cost == pytest.approx((60 * 3 + 30 * 0.3 + 10 * write_price + 20 * 15) / 1e6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "prompt", "response", "cost"),
    [
        ("gpt-6-luna", 100_000, {}, 0.0105),
        ("gpt-6-luna", 100_000, {"service_tier": "flex"}, 0.00525),
        ("my-deployment", 100_000, {"model": "gpt-6-luna"}, 0.0105),
        ("anthropic/claude-sonnet-4-5", 100_000, {}, 0.315),
        ("claude-sonnet-4-5", 300_000, {}, 1.8225),  # a long prompt is in a dearer tier
        ("gpt-99", 100_000, {}, None),
        ("gpt-oss-120b", 100_000, {"usage": {"cost": 5}}, None),  # anyone can run it
    ],
)
def test_the_list_is_read_for_the_model_and_tier_that_served(
    provider, streamed, name, prompt, response, cost
):
    provider.replies = [chat_usage(prompt, 1000, **response)]
    assert ask(provider.model(name=name), streamed=streamed).usage.cost == pytest.approx(cost)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spec", "is_known"),
    [
        ("deepseek:deepseek-flash", True),
        ("gemini:models/gemini-2.5-pro", True),
        ("gemini:gemma-3", False),  # listed, but with no price
        ("ollama:gemini-2.5-pro", False),
    ],
)
def test_the_prefix_says_whose_prices_apply(provider, spec, is_known):
    provider.replies = [Say("ok", usage=False)]
    with Agent(model(spec, base_url=provider.url, api_key=KEY)) as agent:
        usage = agent.run("Go.").usage
    assert usage.estimated and (usage.cost > 0 if is_known else usage.cost is None)


@pytest.mark.parametrize(
    ("reported", "cost"),
    [
        ({"cost": 0.25}, 0.25),
        ({"cost": 0}, 0),
        ({"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 1}}, 1.25),
    ],
)
def test_openrouter_says_what_it_charged(provider, streamed, reported, cost):
    provider.replies = [chat_usage(10, 10, usage=reported)]
    chosen = model("openrouter:openrouter/auto", base_url=provider.url, api_key=KEY)
    assert ask(chosen, streamed=streamed).usage.cost == cost


@pytest.mark.slow
def test_a_budget_can_rest_on_reported_costs_while_they_come(provider):
    call = {"message": {"content": STEP}, "finish_reason": "stop"}
    provider.replies = [chat_usage(10, 10, usage={"cost": 0.3}, choices=[call])] * 3
    chosen = model("openrouter:openrouter/auto", base_url=provider.url, api_key=KEY)
    with Agent(chosen, budget=Budget(cost=0.5)) as agent:
        result = agent.run("Go.")
        assert (result.status, result.usage.cost) == ("limit", 0.6)
        provider.replies = [STEP, "Never asked for."]
        with pytest.raises(ConfigError, match="price of openrouter/auto"):
            agent.run("Go.")


def test_a_sum_with_an_unknown_cost_is_unknown():
    known, unknown = Usage(1, 1, cost=0.1), Usage(1, 1)
    assert sum([known] * 3, Usage()).cost == 0.3
    assert [(a + b).cost for a, b in [(known, unknown), (unknown, known)]] == [None, None]
    assert (known + Usage(1, 1, cost=0)).cost == 0.1


class Own:
    name = "own"
    price = Price(input=1, output=2)

    def __init__(self, **usage):
        self.usage = usage

    async def complete(self, request):
        return spends(**self.usage)


@pytest.mark.parametrize(("usage", "cost"), [({}, 0.0012), ({"cost": 7.0}, 7)])
def test_a_model_of_ones_own_has_a_price_or_reports_a_cost(usage, cost):
    assert Agent(Own(**usage)).run("Go.").usage.cost == cost


@pytest.mark.parametrize("cost", [-1, float("nan"), Decimal(1), "1"])
def test_a_reported_cost_must_be_an_amount(cost):
    with pytest.raises(ModelError, match="returned the cost"):
        Agent(Own(cost=cost)).run("Go.")


def test_a_cost_budget_without_a_price_is_an_error_before_any_request():
    scripted = ScriptedModel(["Hello."])
    with pytest.raises(ConfigError, match=r'price of scripted.*price=\{"input"'):
        Agent(scripted, budget=Budget(cost=1)).run("Go.")
    assert not scripted.requests and Agent(scripted).run("Go.").usage.cost is None


def nothing() -> None:
    """Does nothing."""


def looping(**options):
    call = ScriptedModel.call("nothing")
    return ScriptedModel(lambda _: spends(call), **{"price": CENT_A_REPLY, **options})


def test_what_is_left_of_the_cost_caps_each_reply_and_ends_the_turn():
    scripted = looping()
    result = Agent(scripted, tools=[nothing], mode="tools", budget=Budget(cost=0.03005)).run("Go.")
    assert (result.status, result.usage.cost, result.steps[0].usage.cost) == ("limit", 0.03, 0.01)
    assert [request.max_tokens for request in scripted.requests] == [300, 200, 100]
    assert "cost" in result.reason


def test_a_prompt_that_the_budget_cannot_pay_for_is_not_sent():
    scripted = ScriptedModel([], price=Price(input=1, output=0, cache_write=1000))
    assert Agent(scripted, budget=Budget(cost=0.5)).run("word " * 1000).status == "limit"


def test_a_free_model_fits_any_budget():
    scripted = ScriptedModel(["Hello."], price=Price(input=0, output=0))
    result = Agent(scripted, budget=Budget(cost=0)).run("Go.")
    assert (result.output, result.usage.cost) == ("Hello.", 0)


def parent_of(child, replies, **options):
    helper = Agent(child, tools=[nothing], mode="tools", name="helper")
    scripted = ScriptedModel([spends(reply) for reply in replies], price=CENT_A_REPLY)
    return Agent(scripted, tools=[Subagents([helper])], mode="tools", **options)


DELEGATE = ScriptedModel.call("Subagents_run", name="helper", task="Go.")


@pytest.mark.parametrize(("price", "cost"), [(Price(input=1, output=0), 0.021), (None, None)])
def test_a_sub_agent_counts_at_its_own_price(price, cost):
    agent = parent_of(ScriptedModel([spends()], price=price), [DELEGATE, "Done."])
    assert agent.run("Go.").usage.cost == cost


def test_a_sub_agent_spends_its_parents_budget():
    result = parent_of(looping(), [DELEGATE], budget=Budget(cost=0.03005)).run("Go.")
    assert (result.status, result.usage.cost) == ("limit", 0.03)


def test_a_sub_agent_without_a_price_fails_its_parents_cost_budget():
    agent = parent_of(looping(price=None, name="unlisted"), [DELEGATE], budget=Budget(cost=1))
    with pytest.raises(ConfigError, match="price of unlisted"):
        agent.run("Go.")


def test_sub_agents_in_parallel_do_not_count_on_the_same_money():
    async def slowly(_):
        await asyncio.sleep(0.05)
        return Reply("Done.", usage=Usage(10_000, 1))

    child = ScriptedModel(slowly, price=Price(input=100, output=0))  # a dollar for each task
    calls = ScriptedModel.calls(
        *[("Subagents_run", {"name": "helper", "task": f"{n}" + "word " * 8000}) for n in range(4)]
    )
    result = parent_of(child, [calls, "Done."], budget=Budget(cost=2.5)).run("Go.")
    assert 1 <= len(child.requests) <= 2 and result.usage.cost < 2.5


@pytest.mark.parametrize(("first_price", "cost"), [(CENT_A_REPLY, 0.03), (None, None)])
def test_the_budget_holds_when_another_process_resumes(tmp_path, first_price, cost):
    def agent(price, *replies, **options):
        scripted = ScriptedModel([spends(reply) for reply in replies], price=price)
        tools = [nothing, tool(nothing, name="risky", needs_approval=True)]
        return Agent(scripted, tools=tools, mode="tools", store=tmp_path / "runs.db", **options)

    harmless = ScriptedModel.call("nothing")
    with agent(first_price, harmless, ScriptedModel.call("risky")) as first:
        [pending] = first.conversation("c").send("Go.").pending
    with agent(CENT_A_REPLY, harmless, budget=Budget(cost=0.03005)) as second:
        result = second.conversation("c").approve(pending.id)
    assert (result.status, len(result.steps), result.usage.cost) == ("limit", 3, cost)


def test_a_stored_cost_does_not_move_with_the_price(tmp_path):
    for price in (CENT_A_REPLY, Price(input=9, output=9)):
        with Agent(ScriptedModel([spends()], price=price), store=tmp_path / "runs.db") as agent:
            chat = agent.conversation("c")
            chat.send("Go.")
            assert chat.results()[0].usage.cost == 0.01


@pytest.mark.slow
def test_the_list_is_not_loaded_for_a_model_that_cannot_be_in_it(provider):
    provider.replies = ["ok"]
    script = (
        "import sys; from legionpy import Agent; from legionpy.models import model\n"
        f"Agent(model('openai:mine', base_url={provider.url!r}, api_key='k')).run('Go.')\n"
        "print('genai_prices' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
