import asyncio
import contextlib
import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from legionpy import BusyError, RateLimit, RateLimitError, Usage, events, tool
from legionpy.models import Reply
from legionpy_sandbox import launch
from legionpy_tools import Subagents
from support.bank import Bank, follows, outcomes
from support.processes import alive, eventually

COUNT = ["n = 1\nfinal_answer(n)", *["n += 1\nfinal_answer(n)"] * 2]
PAY = "final_answer(Bank.pay(1))"


@pytest.fixture
def workers(monkeypatch):
    """Counts the living processes among the workers that were handed out, which spares aren't."""
    started = []

    def start_worker(*arguments, **options):
        worker = launch.start_worker(*arguments, **options)
        started.append(psutil.Process(worker.pid))
        return worker

    monkeypatch.setattr("legionpy._engine.settings.start_worker", start_worker)
    return lambda: sum(map(alive, started))


@contextlib.contextmanager
def stalled(turn):
    """Runs `turn(bank)` on a thread, and holds it inside its first payment."""
    entered, release = threading.Event(), threading.Event()
    bank = Bank(during=lambda _: (entered.set(), release.wait(60)))
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(turn, bank)
        try:
            assert entered.wait(60), running.result()
            yield bank, running
        finally:
            release.set()


@pytest.mark.parametrize("stored", [True, False])
def test_conversations_outnumber_workers_and_keep_their_variables(start, store, workers, stored):
    agent = start(follows(*COUNT), max_workers=2, store=store if stored else None)

    async def talk(id):
        return [(await agent.conversation(id).asend("Count.")).output for _ in COUNT]

    async def main():
        return await asyncio.gather(*map(talk, "abcdef"))

    assert asyncio.run(main()) == [[1, 2, 3]] * 6
    assert eventually(lambda: workers() == 2)
    agent.close()
    assert eventually(lambda: workers() == 0)


def test_an_idle_conversation_gives_up_its_worker(start, workers):
    chat = start(follows(*COUNT), idle_seconds=0.05).conversation()
    chat.send("Count.")
    assert eventually(lambda: workers() == 0)
    assert chat.send("Count.").output == 2


def test_a_paused_turn_has_no_worker(start, bank, workers):
    assert start(follows(PAY), tool(bank, needs_approval="pay")).run("Pay.").status == "paused"
    assert eventually(lambda: workers() == 0)


def test_closing_a_conversation_ends_its_sub_agents_workers(start, workers):
    clerk = start(follows(*COUNT), name="clerk", store=None)
    code = "final_answer([Subagents.run('clerk', 'Go.', conversation=c) for c in ('a', None)])"
    with start(follows(code), Subagents([clerk])).conversation() as chat:
        chat.send("Go.")
        assert eventually(lambda: workers() == 2)
    assert eventually(lambda: workers() == 0)


def test_a_stored_conversation_is_not_kept_in_memory(start):
    class Cart:
        def size(self) -> int:
            return 0

    carts = weakref.WeakSet()

    def cart() -> Cart:
        carts.add(made := Cart())
        return made

    agent = start(follows("c = cart()\nfinal_answer(0)"), tool(cart, handles=[Cart]), max_workers=1)
    for id in "abc":
        agent.conversation(id).send("Go.")
    gc.collect()
    assert len(carts) == 1


def test_a_turn_waits_for_a_worker_and_can_be_cancelled_meanwhile(start):
    agents = []

    def first(bank):
        agents.append(start(follows(PAY), bank, max_workers=1))
        return agents[0].run("Pay.")

    with stalled(first) as (bank, _):
        chat = agents[0].conversation()
        for event in chat.stream("Pay."):
            if isinstance(event, events.ModelFinished):
                chat.cancel()
        patient = agents[0].stream("Pay.")
        assert any(isinstance(event, events.ModelFinished) for event in patient)
        assert (event.result.status, bank.paid) == ("cancelled", [1])
    assert list(patient)[-1].result.output == "receipt 1"


def test_parents_that_fill_the_pool_do_not_starve_their_children(start):
    clerk = start(follows("final_answer(1)"), name="clerk", max_workers=1, store=None)
    code = "final_answer(sum(parallel(lambda _: Subagents.run('clerk', 'Go.'), range(3))))"
    agent = start(follows(code), Subagents([clerk]), max_workers=1)
    with ThreadPoolExecutor(3) as pool:
        assert [result.output for result in pool.map(agent.run, "ABC")] == [3, 3, 3]


def test_an_owner_that_was_taken_over_makes_no_further_call(start, store_url):
    model = follows("Bank.pay(1)\nBank.pay(2)", "final_answer('in doubt')")

    def chat(bank):
        return start(model, bank, store=store_url).conversation("c")

    with stalled(lambda bank: chat(bank).send("Pay.")) as (bank, old):
        other = chat(bank)
        for attempt in (other.resume, other.cancel, lambda: other.send("Hello?")):
            with pytest.raises(BusyError):
                attempt()
        result = other.resume(take_over=True)
    assert isinstance(old.exception(), BusyError)
    assert (outcomes(result.steps[0]), bank.paid) == (["unknown"], [1])
    assert [turn.output for turn in chat(bank).results()] == ["in doubt"]


def test_taking_over_a_parent_fences_its_running_child_too(start):
    def chat(bank):
        child = follows("Bank.pay(1)\nBank.pay(2)", "final_answer('in doubt')")
        clerk = start(child, bank, name="clerk", store=None)
        model = follows("final_answer(Subagents.run('clerk', 'Pay.'))")
        return start(model, Subagents([clerk])).conversation("c")

    with stalled(lambda bank: chat(bank).send("Go.")) as (bank, old):
        assert chat(bank).resume(take_over=True).output == "in doubt"
    assert isinstance(old.exception(), BusyError) and bank.paid == [1]


@pytest.mark.parametrize(
    "limit", [RateLimit(tokens=20), RateLimit(steps=2)], ids=["tokens", "steps"]
)
def test_a_rate_limit_holds_for_an_identity_across_connections(start, store_url, limit):
    model = follows(Reply("Hello.", usage=Usage(7, 3)))
    one, other = (start(model, store=store_url, rate_limit=limit) for _ in "12")
    one.conversation("c", identity="u7").send("Hi.", key="k")
    other.run("Hi.", identity="u7")
    with pytest.raises(RateLimitError) as refusal:
        one.run("Hi.", identity="u7")
    assert 0 < refusal.value.retry_after <= 3600
    assert (len(model.requests), len(one.store.find())) == (2, 2)
    assert other.conversation("c", identity="u7").send("Hi.", key="k").output == "Hello."
    assert other.run("Hi.", identity="u8").output == "Hello."


def test_concurrent_turns_are_limited_for_an_identity(start, store_url):
    options = {"store": store_url, "rate_limit": RateLimit(concurrent_turns=1)}
    other = start(follows(Reply("Hello.")), **options)
    with stalled(lambda bank: start(follows(PAY), bank, **options).run("Pay.", identity="u7")):
        with pytest.raises(RateLimitError, match="concurrent turns"):
            other.run("Hi.", identity="u7")
        assert other.run("Hi.", identity="u8").status == "done"
    assert other.run("Hi.", identity="u7").status == "done"
