"""Turns that are running while PostgreSQL is away."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from legionpy import Agent, BusyError, File, Runs, StoreError, tool
from support.bank import Bank, follows, outcomes
from support.flaky_link import FlakyLink
from support.stores import acquire, sql, write

pytestmark = pytest.mark.slow

PAYS = "final_answer([Bank.pay(n) for n in range(3)])"


@pytest.fixture
def link(postgres_server, postgres_url):
    with FlakyLink(postgres_server.port) as link:
        yield link


@pytest.mark.parametrize("crash", [False, True])
def test_running_turns_ride_out_a_restart(postgres_server, postgres_url, crash):
    all_inside = threading.Barrier(4, lambda: postgres_server.stop(crash=crash), timeout=60)
    bank = Bank(during=lambda n: n == 1 and all_inside.wait())
    with (
        Agent(follows(PAYS), tools=[bank], store=postgres_url) as agent,
        ThreadPoolExecutor(4) as pool,
    ):
        runs = [pool.submit(agent.run, "Pay.") for _ in range(3)]
        all_inside.wait()
        listing = pool.submit(agent.store.find)
        time.sleep(0.5)
        assert sorted(bank.paid) == [0, 0, 0, 1, 1, 1] and not any(run.done() for run in runs)
        postgres_server.start()
        results = [run.result() for run in runs[:3]]
        assert [outcomes(each.steps[0]) for each in results] == [["returned"] * 3] * 3
        assert (len(bank.paid), len(listing.result())) == (9, 3)


def test_no_entry_is_lost_or_doubled_wherever_connections_are_cut(link, postgres_url):
    chance, cuts, bank = random.Random(17), [], Bank()
    code = "for n in range(12):\n    Bank.pay(n)\nfinal_answer(open('a', 'rb').read()[::-1])"
    rule = tool(bank, needs_approval={"pay": lambda arguments: arguments["amount"] % 4 == 0})
    data = chance.randbytes(5000)
    with Agent(follows(code), tools=[rule], store=link.url(postgres_url)) as agent:
        link.cuts = lambda _, is_answer: chance.random() < 0.06 and not cuts.append(is_answer)
        chat = agent.conversation("c")
        result = chat.send("Pay.", files=[File("a", data)])
        while result.pending:
            result = chat.approve(result.pending[0].id, by="ana")
    assert (result.output, bank.paid) == (data[::-1], [*range(12)]) and {*cuts} == {True, False}
    with Runs(postgres_url) as runs:
        assert outcomes(runs.read("c")[0].steps[0]) == ["returned"] * 12
    finished = "SELECT count(*) FROM legionpy_entries WHERE body LIKE '%\"CallFinished\"%'"
    assert sql(postgres_url, finished) == [(12,)]


@pytest.mark.parametrize("taken_over", [False, True])
def test_an_append_whose_answer_is_lost(link, postgres_url, opened, taken_over):
    writer, other = acquire(opened(link.url(postgres_url))), opened(postgres_url)

    def cuts(data, is_answer):
        if not (is_answer and b"SELECT 1" in data and other.read("c")):
            return False
        link.cuts = lambda *_: False
        if taken_over:
            write(other, entries=[b"2"], take_over=True)
        return True

    link.cuts = cuts
    if taken_over:
        with pytest.raises(BusyError):
            writer.append([b"1"])
    else:
        writer.append([b"1"])
        writer.append([b"2"])
    assert link.cuts is not cuts and other.read("c") == [b"1", b"2"]


def test_a_cancellation_ends_the_wait_and_the_outcome_is_kept(postgres_server, postgres_url):
    away = threading.Event()
    bank = Bank(during=lambda n: n == 1 and (postgres_server.stop(crash=True), away.set()))
    with (
        Agent(follows(PAYS), tools=[bank], store=postgres_url) as agent,
        ThreadPoolExecutor() as pool,
    ):
        chat = agent.conversation()
        run = pool.submit(chat.send, "Pay.")
        assert away.wait(60)
        chat.cancel()
        assert isinstance(run.exception(20), StoreError)
        postgres_server.start()
        chat.cancel()
        (result,) = chat.results()
    assert (result.status, outcomes(result.steps[0])) == ("cancelled", ["returned"] * 2)
