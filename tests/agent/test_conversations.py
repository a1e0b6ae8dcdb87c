"""Turns that share messages and variables, however long they get."""

import asyncio
import sqlite3
import threading
from itertools import pairwise

import pytest

from legionpy import Agent, BusyError, ConfigError, Image, ModelError, Usage, current_call
from legionpy.models import ContextOverflow, Reply
from legionpy.testing import ScriptedModel
from support.scripts import py, writes

DEFINED = "final_answer(sorted({'a', 'given'} & set(dir())))"


def text_of(request):
    return "\n".join([request.system, *(message.text for message in request.messages)])


def test_a_later_turn_has_the_messages_and_variables_of_earlier_ones():
    model = writes("x = 20\nfinal_answer('first')", "final_answer(x + step)")
    with Agent(model) as agent:
        agent.conversation("c", identity="ann").send("Remember.", inputs={"step": 1})
        chat = agent.conversation("c", identity="ann")
        assert chat.send("Add.").output == 21 and "Remember." in text_of(model.requests[1])
        assert [result.output for result in chat.results()] == ["first", 21]
        for other in ("bob", None):
            with pytest.raises(ConfigError, match="another identity"):
                agent.conversation("c", identity=other)


@pytest.mark.parametrize(
    ("variables", "within", "after"),
    [
        ("conversation", ["a", "given"], ["a", "given"]),
        ("turn", ["a", "given"], []),
        ("step", ["given"], []),
    ],
)
def test_how_long_variables_last(variables, within, after):
    with Agent(writes("a = 1", DEFINED, DEFINED), variables=variables) as agent:
        chat = agent.conversation()
        assert chat.send("One.", inputs={"given": 0}).output == within
        assert chat.send("Two.").output == after


def test_a_conversation_runs_one_turn_at_a_time():
    def meddle() -> str:
        with pytest.raises(BusyError):
            chat.send("Me too.")
        return "refused"

    with Agent(writes("final_answer(meddle())"), tools=[meddle]) as agent:
        chat = agent.conversation()
        assert chat.send("Go.").output == "refused"


@pytest.mark.parametrize("streamed", [False, True])
def test_sync_tools_run_on_the_callers_thread(streamed):
    database = sqlite3.connect(":memory:")

    def two() -> int:
        return database.execute("select 2").fetchone()[0]

    agent = Agent(writes("final_answer(two())"), tools=[two])
    result = list(agent.stream("Go."))[-1].result if streamed else agent.run("Go.")
    database.close()
    assert result.output == 2


def test_a_sync_tool_does_not_block_the_event_loop():
    released = threading.Event()
    entered = threading.Event()

    def wait() -> bool:
        entered.set()
        return released.wait(60)

    async def main():
        run = asyncio.create_task(Agent(writes("final_answer(wait())"), tools=[wait]).arun("Go."))
        await asyncio.to_thread(entered.wait, 60)
        released.set()
        return (await run).output

    assert asyncio.run(main()) is True


def test_200_steps_hold_a_bounded_prompt_with_the_task_and_the_variables():
    def reply(request):
        number = len(model.requests)
        if number == 1:
            return py("keep = 'kept'")
        return py(f"print('{number}' * 300)" if number < 200 else "final_answer(keep)")

    model = ScriptedModel(reply, context_window=4000)
    result = Agent(model, max_steps=200).run("The one task.")
    assert (result.output, len(result.steps)) == ("kept", 200)
    sizes = [len(text_of(request)) for request in model.requests]
    assert max(sizes) <= 4000 * 4
    assert all("The one task." in text_of(request) for request in model.requests)
    assert "keep (str" in text_of(model.requests[-1])
    assert sum(b < a for a, b in pairwise(sizes)) < 50  # caches stay useful


def test_an_overflow_error_compacts_and_drops_signed_reasoning():
    refused = []

    def reply(request):
        if sum(len(message.text) for message in request.messages) > 9000:
            refused.append(len(model.requests))
            return ContextOverflow("Too long.")
        done = len(model.requests) > 12
        return Reply(
            py("final_answer(1)" if done else f"print('{len(model.requests)}' * 999)"), native={}
        )

    model = ScriptedModel(reply)
    assert Agent(model, max_steps=20).run("Go.").output == 1
    before, after = model.requests[refused[0] - 1 : refused[0] + 1]
    assert any(message.native == {} for message in before.messages)
    assert all(message.native is None for message in after.messages)


def test_a_task_that_can_never_fit_has_caller_error():
    model = ScriptedModel(lambda request: ContextOverflow("Too long."))
    with pytest.raises(ContextOverflow):
        Agent(model).run("word " * 10_000)
    assert len(model.requests) == 1


def test_the_providers_token_count_triggers_compaction_for_dense_text():
    def reply(request):
        usage = Usage(sum(len(message.text) for message in request.messages), 5)
        counts.append(usage.prompt_tokens)
        return Reply(py(f"print('{len(counts)}' + '字' * 500)"), usage=usage)

    counts = []
    Agent(ScriptedModel(reply, context_window=8000), max_steps=30).run("Go.")
    assert max(counts) < 8000


def test_earlier_turns_are_compacted_but_their_inputs_stay():
    model = ScriptedModel(lambda request: py("final_answer(first)"), context_window=3000)
    with Agent(model) as agent:
        chat = agent.conversation()
        chat.send("Start.", inputs={"first": 5})
        results = [chat.send(f"Question {n}: " + "blah " * 200) for n in range(20)]
    assert results[-1].output == 5
    assert max(len(text_of(request)) for request in model.requests) <= 3000 * 4
    assert "Question 19" in text_of(model.requests[-1])


def test_the_images_of_earlier_tasks_are_compacted_too():
    def reply(request):
        images = sum(len(message.images) for message in request.messages)
        return ContextOverflow("Too long.") if images > 4 else "A cat."

    chat = Agent(ScriptedModel(reply)).conversation()
    assert {chat.send("What is it?", images=[Image(b"png")]).output for _ in range(12)} == {
        "A cat."
    }


def test_a_long_task_does_not_squeeze_out_the_latest_result():
    def page(n: int) -> str:
        return str(n) * 1500

    pages = [ScriptedModel.call("page", n=n) for n in range(9)]
    model = ScriptedModel([*pages, "Read."], context_window=8000)
    Agent(model, tools=[page], mode="tools").run("word " * 2800)
    assert len(model.requests[-1].messages) < 19
    assert [r.messages[-1].text for r in model.requests[1:]] == [page(n) for n in range(9)]


@pytest.mark.slow
def test_200_concurrent_runs_have_no_cross_talk():
    def who() -> str:
        return current_call().context("user", str)

    async def also_who() -> str:
        await asyncio.sleep(0.01)
        return current_call().context("user", str)

    def reply(request):
        started = request.messages[-2:][0].text.endswith("who()\n```")
        return py("final_answer([mine, a, also_who()])" if started else "a = who()")

    async def main():
        async with Agent(ScriptedModel(reply), tools=[who, also_who], max_workers=20) as agent:
            runs = [agent.arun("Go.", context={"user": n}, inputs={"mine": n}) for n in names]
            return [result.output for result in await asyncio.gather(*runs)]

    names = [f"user-{n}" for n in range(200)]
    assert asyncio.run(main()) == [[name] * 3 for name in names]


def test_an_image_that_the_provider_rejects_does_not_end_the_conversation():
    def reply(request):
        has_image = any(message.images for message in request.messages)
        return ModelError("Bad image.") if has_image else "Hello."

    chat = Agent(ScriptedModel(reply)).conversation()
    for options in ({"images": [Image(b"junk")]}, {}):
        with pytest.raises(ModelError):
            chat.send("Look.", **options)
    assert chat.send("Never mind.").output == "Hello."
