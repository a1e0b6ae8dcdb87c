"""Budgets, and every way to cancel."""

import asyncio
import os
import signal
import threading

import pytest

from legionpy import Agent, Budget, Limits, ModelError, Usage, events, tool
from legionpy.models import Reply
from legionpy.testing import ScriptedModel
from support.scripts import py, writes

# Far longer than the test's own timeout, so that only a cancellation can end these steps.
PATIENT = Limits(seconds=3600)
SPIN = "started()\nwhile True: pass"


class Signal:
    def __init__(self):
        self.event = threading.Event()

        def started() -> None:
            self.event.set()

        self.tool = started

    def then(self, action):
        def wait():
            assert self.event.wait(60)
            action()

        threading.Thread(target=wait).start()


def test_the_token_budget_is_checked_before_a_request_is_made():
    model = ScriptedModel(lambda r: Reply(py(f"x = {len(r.messages)}"), usage=Usage(2400, 100)))
    result = Agent(model).run("Go.", budget=Budget(tokens=6000))
    assert (result.status, result.usage.total_tokens, len(model.requests)) == ("limit", 5000, 2)
    assert "tokens" in result.reason and model.requests[1].max_tokens <= 1000


def test_the_call_over_the_budget_is_not_made():
    made = []

    def note(n: int) -> None:
        made.append(n)

    model = writes("note(0)", "for n in range(1, 9): note(n)", "final_answer('partly')")
    result = Agent(model, tools=[note], budget=Budget(tool_calls=3)).run("Go.")
    assert (made, result.status, result.guess) == ([0, 1, 2], "limit", "partly")


async def never(request):
    await asyncio.Event().wait()


@pytest.mark.parametrize("reply", [never, py("while True: pass")])
def test_the_time_budget_stops_a_request_or_a_snippet(reply):
    result = Agent(ScriptedModel([reply]), limits=PATIENT).run("Go.", budget=Budget(seconds=0.2))
    assert result.status == "limit" and "0.2 seconds" in result.reason


def test_cancel_stops_the_worker_keeps_finished_steps_and_the_conversation_goes_on():
    started = Signal()
    model = writes("x = 1", f"x = 2\n{SPIN}", "final_answer(x)")
    with Agent(model, tools=[started.tool], limits=PATIENT) as agent:
        chat = agent.conversation()
        started.then(chat.cancel)
        result = chat.send("Go.")
        assert result.status == "cancelled"
        assert [step.rolled_back for step in result.steps] == [False, True]
        assert chat.send("What is x?").output == 1
    assert any("started()" in m.text for m in model.requests[-1].messages if m.role == "user")


def test_a_running_sync_tool_finishes_and_is_recorded():
    def slow() -> str:
        chat.cancel()
        return "finished"

    with Agent(writes("slow()\nslow()"), tools=[slow]) as agent:
        chat = agent.conversation()
        result = chat.send("Go.")
    assert result.status == "cancelled"
    assert [call.result for call in result.steps[0].tool_calls] == ["finished"]


def test_cancelling_the_task_cancels_the_turn():
    started = Signal()

    async def main(chat):
        run = asyncio.create_task(chat.asend("Go."))
        await asyncio.to_thread(started.event.wait, 60)
        run.cancel()
        with pytest.raises(asyncio.CancelledError):
            await run

    with Agent(writes("x = 1", SPIN), tools=[started.tool], limits=PATIENT) as agent:
        chat = agent.conversation()
        asyncio.run(main(chat))
        assert [(r.status, len(r.steps)) for r in chat.results()] == [("cancelled", 2)]


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
@pytest.mark.parametrize("streamed", [False, True])
def test_ctrl_c_cancels_the_turn_and_is_raised(streamed):
    started = Signal()
    with Agent(writes(SPIN), tools=[started.tool], limits=PATIENT) as agent:
        chat = agent.conversation()
        started.then(lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            list(chat.stream("Go.")) if streamed else chat.send("Go.")
        assert chat.results()[0].status == "cancelled"


def test_leaving_a_stream_cancels_the_request():
    with Agent(ScriptedModel([py("x = 1"), never])) as agent:
        chat = agent.conversation()
        for event in chat.stream("Go."):
            if isinstance(event, events.ModelStarted) and event.step == 2:
                break
        assert [(r.status, len(r.steps)) for r in chat.results()] == [("cancelled", 1)]


def test_leaving_an_async_stream_cancels_the_snippet():
    async def main(chat):
        stream = chat.astream("Go.")
        while not isinstance(await anext(stream), events.SnippetStarted):
            pass
        await stream.aclose()

    with Agent(writes("while True: pass"), limits=PATIENT) as agent:
        chat = agent.conversation()
        asyncio.run(main(chat))
        assert chat.results()[0].status == "cancelled"


def test_closing_the_agent_cancels_its_runs():
    started = Signal()
    agent = Agent(writes(SPIN), tools=[started.tool], limits=PATIENT)
    started.then(agent.close)
    assert agent.run("Go.").status == "cancelled"


def test_the_time_budget_stops_a_single_response():
    with pytest.raises(ModelError, match="seconds is used up"):
        Agent(ScriptedModel([never])).respond("Go.", budget=Budget(seconds=0.05))


@pytest.mark.parametrize("how", ["cancel", "close"])
def test_cancelling_while_the_context_is_fetched_is_not_lost(how):
    def context_for(identity):
        getattr(chat, how)()
        return {"user": identity}

    model = ScriptedModel(["Hello."])
    chat = Agent(model, context_for=context_for).conversation(identity="ann")
    assert chat.send("Go.").status == "cancelled" and not model.requests


def test_nobody_is_asked_about_a_call_that_the_budget_would_refuse():
    asked = []

    def pay(amount: int) -> None:
        "Pays."

    agent = Agent(
        writes("pay(1)\npay(2)", "final_answer(0)"),
        tools=[tool(pay, needs_approval=True)],
        approver=lambda pending: not asked.append(pending.arguments),
        budget=Budget(tool_calls=1),
    )
    result = agent.run("Go.")
    assert [call.outcome for call in result.steps[0].tool_calls] == ["returned", "refused"]
    assert (asked, result.status) == ([{"amount": 1}], "limit")


def test_a_denial_keeps_its_reason_once_the_budget_is_spent():
    def pay(amount: int) -> None:
        "Pays."

    model = writes("print(parallel(pay, [1, 2]))", "final_answer(0)")
    agent = Agent(model, tools=[tool(pay, needs_approval=True)], budget=Budget(tool_calls=1))
    chat = agent.conversation()
    first, second = chat.send("Go.").pending
    chat.approve(first.id)
    result = chat.deny(second.id, "Wrong account.")
    assert result.status == "done" and "Wrong account." in result.steps[0].observation


def test_a_cancellation_inside_an_async_tool_fails_its_call_and_not_the_turn():
    async def fetch() -> None:
        "Waits for something that is called off."
        future = asyncio.get_running_loop().create_future()
        future.cancel()
        await future

    result = Agent(writes("fetch()", "final_answer(1)"), tools=[fetch]).run("Go.")
    assert "was cancelled" in result.steps[0].error.message
    assert result.output == 1
