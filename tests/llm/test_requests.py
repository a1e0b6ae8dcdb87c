"""A tool's requests to a model: counted, bounded, traced and paid for once."""

import asyncio
import contextlib
import runpy
import subprocess
import sys
import threading

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from legionpy import (
    Agent,
    Budget,
    ConfigError,
    Denied,
    Hook,
    Limits,
    ModelError,
    RateLimit,
    RateLimitError,
    Sandbox,
    Usage,
    current_call,
    events,
    tool,
)
from legionpy.models import ContextOverflow, Message, Reply, Request
from legionpy.stores import open_store
from legionpy.testing import ScriptedModel
from legionpy_tools import LLM, Subagents
from support.provider import KEY, Provider
from support.scripts import py
from support.ui import served, words

pytestmark = pytest.mark.slow
PRICE = {"input": 1000, "output": 1000}  # a tenth of a cent for each token
MANY = """got = parallel(lambda n: LLM.ask(f"{n:400}"), range(200))
final_answer([type(each).__name__ + str(each) for each in got if isinstance(each, Exception)])"""


def writer(*snippets):
    """Each of its replies is 10 tokens."""
    return ScriptedModel([Reply(py(code), usage=Usage(5, 5)) for code in snippets], price=PRICE)


def reader(**options):
    """Each of its replies is 100 tokens, and tells which request it was."""
    model = ScriptedModel(
        lambda _: Reply(f"r{len(model.requests)}", usage=Usage(90, 10)), **options
    )
    return model


def talker():
    """It takes its time, and writes as much as it is allowed."""

    async def reply(request):
        model.most_open = max(model.most_open, len(model.requests) - len(done))
        await asyncio.sleep(0.005)
        done.append(request)
        return Reply("Words.", usage=Usage(104, request.max_tokens))

    model, done = ScriptedModel(reply, price=PRICE), []
    model.most_open = 0
    return model


@pytest.fixture
def store():
    with contextlib.closing(open_store("sqlite:///:memory:")) as store:
        yield store


def test_ten_megabytes_are_read_while_the_agents_prompt_stays_the_same_size():
    code = """parts = [text[at : at + 50_000] for at in range(0, len(text), 50_000)]
print(f"{sum(parallel(lambda part: LLM.ask('Count the errors:' + part, int), parts)):9}")"""

    def run(lines):
        model = ScriptedModel([py(code), "Done."])
        counter = ScriptedModel(lambda request: str(request.messages[0].text.count("ERROR")))
        text = "".join(f"{'ok' if n % 50 else 'ERROR'} {n}".ljust(99) + "\n" for n in range(lines))
        with Agent(model, tools=[LLM(counter)]) as agent:
            result = agent.run("Count the errors.", inputs={"text": text})
        assert int(result.steps[0].stdout) == lines // 50
        assert sum(len(each.messages[0].text) for each in counter.requests) > len(text)
        assert result.usage.prompt_tokens > len(text) // 4
        last = model.requests[-1]
        return len(text), len(last.system) + sum(len(each.text) for each in last.messages)

    (_, small), (size, large) = run(1000), run(100_000)
    assert size == 10_000_000
    assert abs(large - small) < 20  # the digits of the variables' lengths


def test_requests_count_in_the_step_the_result_the_store_and_the_page(store):
    model = writer("final_answer(parallel(LLM.ask, 'abc'))")
    with Agent(model, tools=[LLM(reader(price=PRICE))], store=store) as agent:
        result = agent.conversation("c").send("Go.")
    assert result.usage == result.steps[0].usage == Usage(275, 35, cost=0.31)
    info = store.info("c")
    assert (info.tokens, info.steps, info.cost) == (310, 1, pytest.approx(0.31))
    with served(store) as visitor:
        assert "310 tokens" in words(visitor.page("c"))


def test_a_request_is_traced_under_its_call_and_streams_nothing(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    model = writer("parallel(LLM.ask, 'ab')\nfinal_answer(1)")
    with Agent(model, tools=[LLM(reader(name="reader"))]) as agent:
        seen = list(agent.stream("Go."))
    assert "r1" not in "".join(each.text for each in seen if isinstance(each, events.TextDelta))
    assert sum(isinstance(each, events.ModelStarted | events.ModelFinished) for each in seen) == 2
    spans = {span.context.span_id: span for span in exporter.get_finished_spans()}
    chats = [span for span in spans.values() if span.name == "chat reader"]
    assert [spans[span.parent.span_id].name for span in chats] == ["execute_tool LLM.ask"] * 2
    assert chats[0].attributes["gen_ai.usage.input_tokens"] == 90


def test_a_prompt_past_the_window_or_the_budget_is_not_sent():
    model = reader(context_window=200_000)
    with Sandbox([LLM(model)], budget=Budget(tokens=20_000)) as box:
        window, budget = (box.run(f"LLM.ask('x' * {size})").error for size in (2_000_000, 200_000))
        assert box.run("LLM.ask('字' * 30_000)").error.type == "RuntimeError"
    assert window.type == "ContextOverflow" and "Split the text into 4 or more" in window.message
    assert "50,004 tokens, and the budget has 20,000 left" in budget.message
    assert model.requests == []


@pytest.mark.parametrize("budget", [Budget(tokens=5000), Budget(cost=5)], ids=["tokens", "cost"])
def test_a_budget_holds_when_many_long_replies_are_in_progress(budget):
    model = talker()
    with Agent(writer(MANY), tools=[LLM(model, max_tokens=300)], budget=budget) as agent:
        result = agent.run("Go.")
    assert 4890 < result.usage.total_tokens <= 5000 and model.most_open > 1
    assert len(result.output) == 200 - len(model.requests)
    assert all(each.startswith("RuntimeError") and "not sent" in each for each in result.output)


def test_room_that_is_only_held_for_other_replies_is_waited_for():
    model = reader()
    with Agent(writer(MANY), tools=[LLM(model, max_tokens=20_000)]) as agent:
        assert agent.run("Go.", budget=Budget(tokens=21_000)).output == []


def test_a_sub_agents_requests_are_within_its_parents_budget():
    child = Agent(writer(MANY), "child", [LLM(talker(), max_tokens=300)])
    model = writer("final_answer(Subagents.run('child', 'Go.'))")
    with child, Agent(model, tools=[Subagents([child])], budget=Budget(tokens=3000)) as agent:
        assert 2890 < agent.run("Go.").usage.total_tokens <= 3000


@pytest.mark.parametrize("by_child", [False, True])
def test_one_step_cannot_spend_past_the_identitys_rate_limit(store, by_child):
    tools, code = [LLM(talker(), max_tokens=300)], MANY
    with Agent(writer(MANY), "child", tools) as child:
        if by_child:
            tools, code = (
                [*tools, Subagents([child])],
                "final_answer(Subagents.run('child', 'Go.'))",
            )
        model = writer("final_answer(LLM.ask('Earlier.'))", code)
        with Agent(model, tools=tools, store=store, rate_limit=RateLimit(tokens=3000)) as agent:
            first, second = (agent.conversation(id, identity="ann").send("Go.") for id in "ab")
    assert 2890 < first.usage.total_tokens + second.usage.total_tokens <= 3010
    assert second.output and all(each.startswith(RateLimitError.__name__) for each in second.output)


def test_a_reply_that_the_budget_cut_off_is_an_error_for_any_tool():
    def summary(text: str) -> str:
        return current_call().complete(model, Request("Sum up.", [Message("user", text)])).text

    model = ScriptedModel([Reply("Half", finish="length", usage=Usage(10, 90))])
    with Sandbox([summary], budget=Budget(tokens=100)) as box:
        step = box.run("summary('Long.')")
    assert "cut off, because the budget" in step.error.message and step.usage.total_tokens == 100


def test_a_failed_request_is_an_exception_and_a_refusal_is_still_counted():
    refusal = Reply("No.", finish="refusal", usage=Usage(7, 1))
    model = ScriptedModel([ModelError("Down."), ContextOverflow("Long."), refusal, "Fine."])
    with Sandbox([LLM(model)], budget=Budget(tokens=50)) as box:
        steps = [box.run("LLM.ask('Go.')") for _ in range(4)]
    assert [step.usage.total_tokens for step in steps[:3]] == [0, 0, 8]
    down, long, refused = (step.error.message for step in steps[:3])
    assert (down, "Split" in long, "refused" in refused) == ("Down.", True, True)
    assert steps[3].value == "Fine." and steps[3].usage.estimated


def test_a_cost_budget_without_a_price_is_the_callers_error():
    agent = Agent(writer("LLM.ask('a')"), tools=[LLM(reader())], budget=Budget(cost=1))
    with agent, pytest.raises(ConfigError, match="needs the price"):
        agent.run("Go.")


def test_cancelling_ends_a_request_and_the_retry_pays_only_for_what_is_missing(store):
    hanging, code = threading.Event(), "final_answer([LLM.ask(each) for each in 'aab'])"

    async def hang(_):
        hanging.set()
        await asyncio.sleep(60)

    model = ScriptedModel([*(Reply(n, usage=Usage(90, 10)) for n in "12"), hang, "3"])
    with Agent(writer(code), tools=[LLM(model)], store=store) as agent:
        chat = agent.conversation("c")
        threading.Thread(target=lambda: hanging.wait(30) and chat.cancel()).start()
        result = chat.send("Go.")
    assert result.status == "cancelled"
    assert (result.usage.total_tokens, result.usage.estimated) == (214, True)
    with Agent(writer(code), tools=[LLM(model)], store=store) as agent:
        result = agent.conversation("c").send("Try again.")
    assert result.output == ["1", "2", "3"] and result.usage.total_tokens < 30


def test_the_retry_of_a_stopped_step_reuses_each_reply_once_and_asks_nobody():
    model, ask = reader(), "got = [LLM.ask(f'Item {n // 2}') for n in range(4)]"
    with Sandbox([LLM(model)], limits=Limits(memory_mb=64)) as box:
        assert box.run(f"{ask}\nbytearray(2**30)").rolled_back
        assert box.run(f"{ask}\n1 / 0").usage == Usage()
        step = box.run(f"{ask}\ngot + [LLM.ask('Item 2')]")
        assert (step.value, step.usage.total_tokens) == (["r1", "r2", "r3", "r4", "r5"], 100)
        assert box.run("LLM.ask('Item 0')").value == "r6"


def test_work_past_a_steps_limit_of_calls_goes_on_in_later_steps_at_no_further_cost():
    model = reader()
    with Sandbox([LLM(model)], limits=Limits(tool_calls=50)) as box:
        assert "may make 50 calls" in box.description
        assert box.run("got = parallel(LLM.ask, map(str, range(3000)))").rolled_back
        box.run("got = parallel(LLM.ask, map(str, range(50)))")
        assert box.run("len(got + parallel(LLM.ask, map(str, range(50, 100))))").value == 100
    assert len(model.requests) == 100


def test_a_replay_and_a_resumption_pay_nothing_and_keep_what_was_spent(store):
    def pay(note: str) -> str:
        return note

    model = reader()
    tools = [LLM(model), tool(pay, needs_approval=True)]
    first = "notes = (each for each in [LLM.ask('a')])"  # only a replay can bring it back
    second = "final_answer([next(notes), pay(LLM.ask('b')), *parallel(LLM.ask, ['c' * 12_000])])"
    with Agent(writer(first, second), tools=tools, store=store) as agent:
        assert agent.conversation("c").send("Go.", budget=Budget(tokens=3000)).status == "paused"
    with Agent(writer("final_answer(0)"), tools=tools, store=store) as agent:
        chat = agent.conversation("c")
        result = chat.approve(chat.pending[0].id)
    calls = result.steps[1].tool_calls
    assert [call.result for call in calls[:2]] == ["r2", "r2"] and "has 2,780 left" in calls[
        2
    ].error
    assert len(model.requests) == 2 and store.info("c").tokens == result.usage.total_tokens


def test_after_a_crash_only_the_request_that_was_in_progress_is_sent_again(tmp_path):
    program = """
import os
from legionpy import Agent
from legionpy.testing import ScriptedModel
from legionpy_tools import LLM
writer = ScriptedModel(["```python\\nfinal_answer([LLM.ask(each, int) for each in 'ab'])\\n```"])
reader = ScriptedModel(["1", "Two, I think.", lambda _: os._exit(9)])
Agent(writer, tools=[LLM(reader)], store="runs.db").conversation("c").send("Go.")
"""
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path).returncode == 9
    model = ScriptedModel(["2"])
    with Agent(writer(), tools=[LLM(model)], store=tmp_path / "runs.db") as agent:
        assert agent.conversation("c").resume().output == [1, 2]
    assert [each.text for each in model.requests[0].messages[:2]] == ["b", "Two, I think."]


def test_a_tool_that_is_entered_again_after_a_question_does_not_pay_again(store):
    def draft(topic: str) -> list[str]:
        call, request = current_call(), Request("", [Message("user", topic)])
        texts = [call.complete(model, request).text for _ in range(2)]
        return [*texts, call.ask("Good?"), call.complete(model, request).text]

    model, tools = reader(), [tool(draft, read_only=True)]
    with Agent(writer("final_answer(draft('x'))"), tools=tools, store=store) as agent:
        assert agent.conversation("c").send("Go.").usage.total_tokens == 210
    with Agent(writer(), tools=tools, store=store) as agent:
        chat = agent.conversation("c")
        result = chat.answer(chat.pending[0].id, "yes")
    assert (result.output, result.usage.total_tokens) == (["r1", "r2", "yes", "r3"], 310)


def test_a_hook_sees_each_request_and_can_refuse_it():
    class NoSecrets(Hook):
        def before_request(self, request):
            if "secret" in request.messages[0].text:
                raise Denied("It has a secret.")

    model = reader()
    with Sandbox([LLM(model)], hooks=[NoSecrets()]) as box:
        step = box.run("[repr(each) for each in parallel(LLM.ask, ['a secret', 'news'])]")
    assert step.value[0].startswith("PermissionError") and step.value[1] == "'r1'"


def test_an_async_tool_and_a_type_of_the_host():
    async def count(text: str) -> set[int]:
        return await asyncio.to_thread(llm.ask, text, set[int])

    async def blocking(text: str) -> str:
        return llm.ask(text)

    llm = LLM(ScriptedModel(["[1, 2]"]))
    with Sandbox([count, blocking]) as box:
        assert asyncio.run(box.arun("count('Go.')")).value == {1, 2}
        with pytest.raises(ConfigError, match="to_thread"):
            box.run("blocking('Go.')")


def test_json_mode_takes_choices_and_schemas():
    calls = ScriptedModel.calls(
        ("LLM_ask", {"prompt": "a", "output": ["yes", "no"]}),
        ("LLM_ask", {"prompt": "b", "output": {"type": "integer"}}),
        ("LLM_ask", {"prompt": "c"}),
        ("LLM_ask", {"prompt": "d", "output": 5}),
    )
    replies = {"a": "No.", "b": "4", "c": "Text."}
    model = ScriptedModel(
        lambda request: Reply(replies[request.messages[0].text], usage=Usage(1000))
    )
    with Agent(ScriptedModel([calls, "Done."]), tools=[LLM(model)], mode="tools") as agent:
        step = agent.run("Go.").steps[0]
    assert [call.result for call in step.tool_calls] == ["no", 4, "Text.", None]
    assert "a list of choices or a JSON Schema" in step.tool_calls[-1].error
    assert step.usage.prompt_tokens > 3000


def test_the_model_is_told_the_limits_under_the_tools_own_name():
    model, small = ScriptedModel(lambda _: "Done."), LLM(reader(context_window=4000))
    tools = [tool(small, name="cheap"), Subagents([Agent(model, "child")])]
    with Agent(model, tools=tools, limits=Limits(tool_calls=70)) as agent:
        agent.run("Go.")
        agent.run("Go.", budget=Budget(subagents=5, tokens=9000, tool_calls=40))
    first, second = (request.system for request in model.requests)
    for told in ("cheap.ask(", "9,000 characters", "1,000 tokens", "70 calls", "32 such calls"):
        assert told in first
    assert "5 such calls" in second and "budget of 9,000 tokens and 40 tool calls" in second


def test_a_settings_file_gives_it_a_model_with_settings(tmp_path):
    with Provider(["7"]) as provider:
        (tmp_path / "legionpy.toml").write_text(f"""
[tools.LLM]
source = "legionpy_tools:LLM"
[tools.LLM.arguments]
model = {{ name = "openai:small", base_url = "{provider.url}", api_key = "{KEY}" }}
max_tokens = "50"
instructions = "Be brief."
""")
        model = writer("final_answer(LLM.ask('Count.', int))")
        with Agent.from_config(tmp_path / "legionpy.toml", model=model) as agent:
            result = agent.run("Go.")
    (request,) = provider.requests
    assert (result.output, result.usage.total_tokens, request.text) == (7, 130, "Count.")
    assert request.messages[0]["content"].startswith("Be brief.") and 50 in request.body.values()


@pytest.mark.parametrize(
    ("name", "value"), [("model", None), ("model", "nobody:x"), ("max_tokens", 0), ("retries", "2")]
)
def test_bad_arguments_are_refused_at_once(name, value):
    with pytest.raises(ConfigError, match="nobody" if value == "nobody:x" else name):
        LLM(**{"model": reader(), name: value})


def test_the_example_runs(pytestconfig):
    command = [sys.executable, pytestconfig.rootpath / "examples/model_as_a_function.py"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "scripted" in printed and printed.endswith("Answer: {'broken': 500, 'late': 250}\n")


def test_the_benchmark_tells_right_answers_from_wrong_ones_and_from_failures(capsys, pytestconfig):
    def reply(request):
        if "Sender" in request.system:
            return '{"name": "Ana", "order": 412}'
        if "integer" in request.system:
            return "77" if "Omar" in request.messages[0].text else "I can't tell."
        return "Late."

    benchmark = runpy.run_path(str(pytestconfig.rootpath / "benchmarks/llm_ask.py"))
    benchmark["measure"](ScriptedModel(reply))
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines() if "| `" in line]
    assert [row[1:4] for row in rows[1:]] == [["2", "3", "0"], ["1", "0", "4"], ["1", "4", "0"]]
