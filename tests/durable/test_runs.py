import json
from decimal import Decimal

import pytest

from legionpy import NotFoundError, Runs, StoreError, tool
from legionpy_tools import Subagents
from support.bank import Bank, follows, outcomes
from support.processes import run_host
from support.stores import sql


def test_conversations_are_listed_read_exported_and_deleted_with_no_agent(start, store_url, bank):
    clerk = start(follows("final_answer(Bank.pay(1))"), bank, name="clerk", store=None)
    model = follows(
        "import decimal\nfinal_answer([Subagents.run('clerk', 'Pay.'), decimal.Decimal('1.5')])",
        "Bank.pay(2)",
    )
    agent = start(model, Subagents([clerk]), tool(bank, needs_approval="pay"), store=store_url)
    chat = agent.conversation("c", identity="u7")
    chat.send("Pay the clerk.")
    chat.send("Pay again.")
    with Runs(store_url) as runs:
        (info,) = runs.find(status="paused", identity="u7", search="CLERK")
        assert (info.id, info.title, info.steps) == ("c", "Pay the clerk.", 3)
        done, paused = runs.read("c")
        assert (done.output, paused.pending) == (["receipt 1", Decimal("1.5")], chat.pending)

        exported = json.loads(runs.export("c"))
        assert exported["turns"][0]["output"] == ["receipt 1", "1.5"]
        assert exported["turns"][1]["pending"][0]["arguments"] == {"amount": 2}
        assert len(exported["log"]) == info.entries
        (child,) = exported["subagents"]
        assert child["turns"][0]["steps"][0]["tool_calls"][0]["result"] == "receipt 1"

        runs.delete("c")
        for attempt in (runs.read, runs.export, runs.delete):
            for id in ("c", child["id"]):
                with pytest.raises(NotFoundError):
                    attempt(id)
    assert chat.results() == []


def test_a_mistyped_store_is_not_created(tmp_path):
    with pytest.raises(StoreError, match="no store"):
        Runs(tmp_path / "typo.db")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "body", ['{"type": "FromTheFuture"}', '{"type": "CallReleased", "index": 9}']
)
def test_an_entry_that_cannot_be_read_stops_everything(start, tmp_path, bank, body):
    url = f"sqlite:///{tmp_path / 'runs.db'}"
    model, guarded = follows("Bank.pay(1)"), tool(bank, needs_approval="pay")
    (call,) = start(model, guarded, store=url).conversation("c").send("Pay.").pending
    sql(url, f"UPDATE legionpy_entries SET body = '{body}' WHERE position = 2")
    chat = start(model, guarded, store=url).conversation("c")
    for _ in range(2):
        with pytest.raises(StoreError, match="Entry 2"):
            chat.approve(call.id)
    assert bank.paid == []


@pytest.mark.slow
def test_a_full_disk_stops_the_turn_before_the_next_effect(tmp_path, pytestconfig):
    source = f"""
        import resource
        from legionpy import Agent, StoreError
        from support.bank import Bank, follows

        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        fill = lambda n: n == 1 and resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
        bank = Bank(during=fill)
        model = follows("for n in range(3):\\n    Bank.pay(n)", "final_answer(Bank.pay(3))")
        with Agent(model, tools=[bank], store={str(tmp_path / "runs.db")!r}) as agent:
            try:
                agent.conversation("c").send("Pay.")
            except StoreError as error:
                print("space" in str(error), bank.paid)
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            print(agent.conversation("c").resume().steps[0].error, bank.paid)
    """
    printed = run_host(source, cwd=pytestconfig.rootpath / "tests")
    assert printed.splitlines() == ["True [0, 1]", "None [0, 1, 2, 3]"]


@pytest.mark.slow
def test_a_long_outage_stops_the_turn_before_the_next_effect_and_loses_no_outcome(
    start, postgres_server, postgres_url, monkeypatch
):
    monkeypatch.setattr("legionpy._store.outage.PATIENCE_SECONDS", 0.3)
    bank = Bank(during=lambda n: n == 1 and postgres_server.stop(crash=True))
    model = follows("for n in range(3):\n    Bank.pay(n)", "final_answer(Bank.pay(3))")
    agent = start(model, bank, store=postgres_url)
    chat = agent.conversation()
    with pytest.raises(StoreError):
        chat.send("Pay.")
    assert bank.paid == [0, 1]
    postgres_server.start()
    result = start(model, bank, store=agent.store).conversation(chat.id).resume()
    assert (outcomes(result.steps[0]), bank.paid) == (["returned"] * 3, [0, 1, 2, 3])
