"""A timeout, a deadline and a cancellation each give up on a sync tool that doesn't return."""

import asyncio
import contextvars
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from legionpy import (
    Agent,
    Budget,
    ConfigError,
    Hook,
    LegionError,
    Sandbox,
    Tool,
    current_call,
    events,
    tool,
)
from legionpy._base import threads as lending
from legionpy._engine import perform
from legionpy.testing import ScriptedModel
from support.processes import eventually
from support.scripts import writes


@pytest.fixture(autouse=True)
def short_grace(monkeypatch):
    monkeypatch.setattr(perform, "_GRACE_SECONDS", 0.1)


class Line:
    """A bank that takes a payment and then says nothing until the test is over."""

    def __init__(self):
        self.paid, self.returned = [], []
        self.entered, self.freed = threading.Event(), threading.Event()

        def pay(amount: int) -> str:
            self.paid.append(amount)
            self.entered.set()
            self.freed.wait(60)
            self.returned.append(amount)
            return "paid"

        self.pay = pay


@pytest.fixture
def line():
    line = Line()
    yield line
    line.freed.set()


def outcomes(result):
    return [call.outcome for step in result.steps for call in step.tool_calls]


def by_run(agent, **options):
    return agent.run("Pay.", **options)


def by_arun(agent, **options):
    return asyncio.run(agent.arun("Pay.", **options))


def by_stream(agent, **options):
    return list(agent.stream("Pay.", **options))[-1].result


EVERY_API = pytest.mark.parametrize("run", [by_run, by_arun, by_stream])


@EVERY_API
def test_a_timeout_fails_the_call_and_a_retry_is_not_made(line, run):
    retry = "for _ in range(2):\n try: pay(5)\n except OSError as e: print(repr(e))"
    model = writes(retry, "pay(5)", "final_answer('unsure')")
    with Agent(model, tools=[tool(line.pay, timeout=0.1)]) as agent:
        result = run(agent)
    assert (result.output, line.paid, line.returned) == ("unsure", [5], [])
    assert outcomes(result) == ["unknown", "refused", "refused"]
    assert "TimeoutError" in result.steps[0].stdout
    assert "pay did not return within its timeout of 0.1 s" in result.steps[0].stdout


@EVERY_API
@pytest.mark.parametrize("code", ["pay(5)", "parallel(pay, [5, 6])"])
def test_a_deadline_ends_the_turn(line, run, code):
    with Agent(writes(code), tools=[line.pay]) as agent:
        result = run(agent, budget=Budget(seconds=1))
    assert (result.status, line.returned) == ("limit", [])
    assert outcomes(result) == ["unknown"] * len(line.paid) != []
    with pytest.raises(LegionError, match="only inside a tool"):
        current_call()


def test_cancelling_an_async_turn_frees_its_worker_for_another(line):
    async def main(agent):
        chat = agent.conversation()
        turn = asyncio.create_task(chat.asend("Pay."))
        await asyncio.to_thread(line.entered.wait)
        turn.cancel()
        await asyncio.wait([turn])
        return chat.results()[0], await agent.arun("Add.")

    with Agent(writes("pay(5)", "final_answer(2)"), tools=[line.pay], max_workers=1) as agent:
        cancelled, other = asyncio.run(main(agent))
    assert (cancelled.status, outcomes(cancelled)) == ("cancelled", ["unknown"])
    assert (other.output, line.returned) == (2, [])


def test_threads_that_hung_tools_have_keep_no_new_turn_waiting(line, monkeypatch):
    monkeypatch.setattr(lending, "_MOST_THREADS", 1)
    model = writes("pay(5)", "final_answer(2)")
    with Agent(model, tools=[tool(line.pay, timeout=0.05, threads=False)]) as agent:
        assert by_arun(agent).status == "limit"
        assert asyncio.run(asyncio.wait_for(agent.arun("Add."), 20)).output == 2


def test_a_tool_that_has_its_callers_thread_holds_up_nobody_else(line, tmp_path):
    tenant = contextvars.ContextVar("tenant", default="none")
    model = writes("pay(5)", "final_answer(2)")

    def call(chat):
        tenant.set("acme")
        result = chat.send("Pay.")
        with pytest.raises(LegionError, match="only inside a tool"):
            current_call()
        return result, tenant.get()

    with (
        Agent(model, tools=[line.pay], max_workers=1, store=tmp_path / "runs.db") as agent,
        ThreadPoolExecutor() as threads,
    ):
        chat = agent.conversation()
        stuck = threads.submit(call, chat)
        line.entered.wait()
        chat.cancel()
        assert (agent.run("Add.").output, line.returned) == (2, [])
        line.freed.set()
        result, seen = stuck.result()
        assert (result.status, seen) == ("cancelled", "acme")
        assert outcomes(chat.results()[0]) == ["unknown"]


def test_a_tool_that_finishes_soon_after_the_stop_is_recorded(line, monkeypatch):
    monkeypatch.setattr(perform, "_GRACE_SECONDS", 60)
    with Agent(writes("pay(5)"), tools=[line.pay]) as agent, ThreadPoolExecutor() as threads:
        chat = agent.conversation()
        running = threads.submit(chat.send, "Pay.")
        line.entered.wait()
        chat.cancel()
        line.freed.set()
        assert outcomes(running.result()) == ["returned"]


def test_a_deadline_leaves_tools_on_the_callers_thread():
    connection = sqlite3.connect(":memory:")

    def two() -> int:
        return connection.execute("select 2").fetchone()[0]

    with Agent(writes("final_answer(two())"), tools=[two], budget=Budget(seconds=60)) as agent:
        assert agent.run("Count.").output == 2
    connection.close()


def test_a_timeout_interrupts_a_tool_that_is_tied_to_the_main_thread(line):
    with Sandbox([tool(line.pay, timeout=0.1, threads=False)]) as box:
        step = box.run("try:\n    pay(5)\nexcept TimeoutError:\n    print('late')")
    assert (step.stdout, step.tool_calls[0].outcome) == ("late\n", "unknown")


def test_a_tool_that_catches_its_interruption_still_has_an_unknown_outcome(line):
    def pay(amount: int) -> str:
        try:
            return line.pay(amount)
        except BaseException:
            raise RuntimeError("Declined.") from None

    with Sandbox([tool(pay, timeout=0.05, threads=False)]) as box:
        steps = [box.run("pay(5)"), box.run("pay(5)")]
    assert ([step.tool_calls[0].outcome for step in steps], line.paid) == (
        ["unknown", "refused"],
        [5],
    )


def test_a_stream_does_not_start_a_call_that_its_turn_has_given_up_on(line):
    line.freed.set()
    with Agent(writes("pay(5)"), tools=[line.pay]) as agent:
        chat = agent.conversation()
        for event in chat.stream("Pay."):
            if isinstance(event, events.CallStarted):
                chat.cancel()
                eventually(lambda: chat.results()[0].status == "cancelled")
    assert line.paid == []


def test_a_slow_reader_of_a_stream_uses_up_no_timeout(line):
    line.freed.set()
    paying = tool(line.pay, timeout=0.1, threads=False)
    with Agent(writes("final_answer(pay(5))"), tools=[paying]) as agent:
        for event in agent.stream("Pay."):
            time.sleep(0.2 * isinstance(event, events.CallStarted))
    assert event.result.output == "paid"


def test_a_timeout_ends_a_turn_that_loses_the_thread_of_its_tools(line):
    paying = tool(line.pay, timeout=0.1, threads=False)
    with Agent(writes("pay(5)"), tools=[paying]) as agent:
        result = by_arun(agent)
    assert (result.status, outcomes(result)) == ("limit", ["unknown"])
    assert "pay did not return within its timeout" in result.reason


def test_a_read_that_timed_out_may_be_tried_again(line):
    with Sandbox([tool(line.pay, timeout=0.05, read_only=True)]) as box:
        steps = [box.run("pay(1)"), box.run("pay(1)")]
    assert [step.error.type for step in steps] == ["TimeoutError"] * 2
    assert line.paid == [1, 1]


def test_a_timeout_cancels_an_async_tool_and_hooks_hear_of_it():
    seen, cancelled = [], threading.Event()

    class Audit(Hook):
        def after_call(self, call):
            seen.append(call.outcome)

    async def fetch() -> None:
        try:
            await asyncio.sleep(60)
        finally:
            cancelled.set()

    model = ScriptedModel([ScriptedModel.call("fetch"), "It is down."])
    with Agent(model, tools=[tool(fetch, timeout=0.05)], mode="tools", hooks=[Audit()]) as agent:
        assert agent.run("Fetch.").output == "It is down."
    assert seen == ["unknown"]
    assert cancelled.wait(10)


@pytest.mark.parametrize("run", [by_run, by_arun])
def test_a_deadline_reaches_a_sub_agents_tool(line, run):
    clerk = Agent(writes("pay(5)"), tools=[line.pay], name="clerk")

    def hand_on(task: str) -> object:
        return current_call().delegate(clerk, task)

    with clerk, Agent(writes("hand_on('Pay.')"), tools=[tool(hand_on, idempotent=True)]) as agent:
        result = run(agent, budget=Budget(seconds=1))
    assert (result.status, line.paid, line.returned) == ("limit", [5], [])


def delegating(agent, *, in_thread=False, conversation=None, **options):
    def hand_on(task: str) -> object:
        return current_call().delegate(agent, task, conversation=conversation)

    async def hand_on_later(task: str) -> object:
        return await asyncio.to_thread(hand_on, task)

    function = hand_on_later if in_thread else hand_on
    return tool(function, name="hand_on", **options or {"idempotent": True})


@pytest.mark.parametrize("in_thread", [False, True])
def test_a_parent_does_not_repeat_the_call_that_its_sub_agent_hung_in(line, in_thread):
    async def main(chat):
        turn = asyncio.create_task(chat.asend("Pay."))
        await asyncio.to_thread(line.entered.wait)
        chat.cancel()
        await turn
        try:
            return await chat.asend("Try again.")
        finally:
            line.freed.set()

    clerk = Agent(writes("pay(5)"), tools=[line.pay], name="clerk")
    tools = [tool(line.pay, timeout=1), delegating(clerk, in_thread=in_thread)]
    with clerk, Agent(writes("hand_on('Pay.')", "pay(5)"), tools=tools) as agent:
        assert (asyncio.run(main(agent.conversation())).status, line.paid) == ("paused", [5])


def test_a_sub_agent_whose_tool_hung_can_be_given_another_task(line):
    clerk = Agent(writes("pay(5)", "final_answer(2)"), tools=[line.pay], name="clerk")
    model = writes("hand_on('Pay.')", "final_answer(hand_on('Add.'))")
    tools = [delegating(clerk, conversation="desk", read_only=True)]
    with clerk, Agent(model, tools=tools) as agent, ThreadPoolExecutor() as threads:
        chat = agent.conversation()
        stuck = threads.submit(asyncio.run, chat.asend("Pay."))
        line.entered.wait()
        chat.cancel()
        stuck.result()
        assert (chat.send("Add.").output, line.returned) == (2, [])


@pytest.mark.parametrize("hangs_in", ["model", "hook"])
def test_what_a_sub_agent_did_before_its_timeout_is_not_repeated(line, hangs_in):
    sent = []

    def send(amount: int) -> None:
        sent.append(amount)

    async def reply(request):
        await asyncio.sleep(60 if sent else 0)
        return ScriptedModel.call("send", amount=5)

    class Slow(Hook):
        def before_request(self, request):
            line.freed.wait(60 if sent and hangs_in == "hook" else 0)

    clerk = Agent(ScriptedModel(reply), tools=[send], hooks=[Slow()], mode="tools", name="clerk")
    model = writes("hand_on('Send.')", "send(5)", "final_answer(0)")
    tools = [send, delegating(clerk, read_only=True, timeout=0.3)]
    with clerk, Agent(model, tools=tools) as agent:
        agent.run("Send.")
    assert sent == [5]


def test_a_block_is_ended_only_once_its_hung_call_has_returned(line):
    ended = threading.Event()

    class Transaction:
        def __enter__(self) -> None:
            pass

        def __exit__(self, *error: object) -> None:
            ended.set()

    def begin() -> Transaction:
        return Transaction()

    tools = [line.pay, tool(begin, handles=[Transaction])]
    with Agent(writes("with begin():\n    pay(5)"), tools=tools) as agent:
        assert by_arun(agent, budget=Budget(seconds=1)).status == "limit"
        assert (line.paid, ended.is_set()) == ([5], False)
        line.freed.set()
        assert ended.wait(10)


def test_a_tool_that_was_given_up_on_gets_no_late_answer(line):
    answers, ended = [], threading.Event()

    def confirm() -> None:
        try:
            answers.append(current_call().ask("Sure?"))
        finally:
            ended.set()

    tools, model = (
        [tool(confirm, idempotent=True, timeout=0.05)],
        writes("confirm()", "final_answer(0)"),
    )
    with Agent(model, tools=tools, approver=lambda _: line.pay(0)) as agent:
        assert outcomes(agent.run("Ask.")) == ["unknown"]
        line.freed.set()
        assert (ended.wait(10), answers) == (True, [])


def test_a_call_within_its_timeout_is_as_any_other():
    def tag(items: list[str]) -> str:
        items.append("new")
        return current_call().context("user")

    model = writes("items = []\nfinal_answer([tag(items), items])")
    with Agent(model, tools=[tool(tag, timeout=60)]) as agent:
        seen = list(agent.stream("Tag.", context={"user": "ana"}))
    assert seen[-1].result.output == ["ana", ["new"]]
    assert sum(isinstance(each, events.CallFinished) for each in seen) == 1


@pytest.mark.parametrize("seconds", [0, -1, True, "10", float("inf"), float("nan")])
def test_a_timeout_is_a_number_of_seconds(line, seconds):
    with pytest.raises(ConfigError, match="seconds, above 0"):
        tool(line.pay, timeout=seconds)


def test_a_timeout_can_only_be_shortened(line):
    assert tool(tool(line.pay, timeout=5), timeout=1).timeout == 1
    with pytest.raises(ConfigError, match="`timeout` would widen"):
        tool(tool(line.pay, timeout=5), timeout=10)


def test_a_tools_own_attribute_of_that_name_is_no_option():
    class Client(Tool):
        timeout = 30_000

        def ping(self) -> int:
            return self.timeout

    assert tool(Client).timeout is None
