"""Approvals for a team: lists, edits, the rest of a step, names, and decisions that overlap."""

import asyncio
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from legionpy import ConfigError, Denied, File, Hook, NotFoundError, Runs, StoreError, events, tool
from legionpy.models import Reply
from legionpy.testing import ScriptedModel
from legionpy_tools import Human, Subagents
from support.bank import Bank, FailingStore, crashing, follows, outcomes

pytestmark = pytest.mark.slow

ONE = "final_answer(Bank.pay(100, 'rent'))"
THREE = "final_answer(parallel(Bank.pay, [1, 2, 3]))"
DELEGATES = "final_answer(Subagents.run('clerk', 'Pay.'))"


class Cap(Hook):
    def __init__(self):
        self.seen = []

    def before_call(self, call):
        if call.name == "Bank.pay":
            self.seen.append(call.arguments["amount"])
            if call.arguments["amount"] > 500:
                raise Denied("Over the cap.")


def guarded(bank):
    return tool(bank, needs_approval=["pay"])


@pytest.fixture(params=["own", "sub-agent's"])
def chat_with(request, start):
    """Opens one conversation in a new agent each time, as a new process would."""

    def chat_with(bank, *replies, hooks=(), **options):
        if request.param == "own":
            return start(follows(*replies), guarded(bank), hooks=hooks, **options).conversation("c")
        clerk = start(follows(*replies), guarded(bank), hooks=hooks, name="clerk", store=None)
        return start(
            follows(DELEGATES, "final_answer(0)"), Subagents([clerk]), **options
        ).conversation("c")

    return chat_with


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("legionpy._agent.decisions.PATIENCE_SECONDS", 0)


def ids(result):
    return [call.id for call in sorted(result.pending, key=lambda call: call.arguments["amount"])]


def decided(result):
    return [each for call in result.steps[0].tool_calls for each in call.decisions]


def test_a_list_is_approved_whole_or_not_at_all(chat_with, bank):
    chat = chat_with(bank, THREE)
    a, b, c = ids(chat.send("Pay."))
    with pytest.raises(NotFoundError, match="typo"):
        chat.approve([a, "typo"])
    chat.deny(c, "No.", by="bo")
    with pytest.raises(NotFoundError, match=r"denied by bo at 20.* UTC \('No.'\)"):
        chat.approve([a, c])
    assert (len(chat.pending), bank.paid) == (2, [])
    chat = chat_with(bank, THREE, "final_answer(0)")
    assert (chat.approve([a, b, a]).status, sorted(bank.paid)) == ("done", [1, 2])


def test_who_decided_is_stored_and_told_to_a_latecomer(chat_with, bank, store):
    chat, before = chat_with(bank, ONE, "final_answer(0)"), time.time()
    (id,) = ids(chat.send("Pay."))
    chat.approve(id, arguments={"amount": 5}, by="ana")
    chat.send("Thanks.")
    with pytest.raises(
        NotFoundError, match=r"approved with changed arguments by ana at .*'amount': 5"
    ):
        chat_with(bank).deny(id)
    (decision,) = decided(Runs(store).read("c")[0])
    assert (decision.id, decision.by, decision.verdict) == (id, "ana", "approved")
    assert before <= decision.time <= time.time()
    assert (decision.proposed["amount"], decision.arguments["amount"]) == (100, 5)
    step = json.loads(Runs(store).export("c"))["turns"][0]["steps"][0]
    assert step["tool_calls"][0]["decisions"][0]["by"] == "ana"


def test_a_bad_edit_leaves_the_call_pending_and_a_good_one_runs(chat_with, bank):
    cap = Cap()
    chat = chat_with(bank, ONE, hooks=[cap])
    (call,) = chat.send("Pay.").pending
    for edit, why in [
        ({"amount": "lots"}, "amount: .*integer"),
        ({"amuont": 5}, "Did you mean 'amount'"),
        ({"amount": 501}, "Over the cap"),
        ({"note": threading.Lock()}, "edit of Bank.pay"),
    ]:
        with pytest.raises(ConfigError, match=why):
            chat.approve(call.id, arguments=edit)
        assert (chat.pending, bank.paid) == ([call], [])
    result = chat_with(bank, ONE, hooks=[cap]).approve(call.id, arguments={"amount": "7"})
    assert (result.output, bank.paid, cap.seen[-1]) == ("receipt 7", [7], 7)


@pytest.mark.parametrize("mode", ["code", "tools"])
def test_the_model_is_told_of_an_edit(start, bank, mode):
    call = ScriptedModel.calls(("Bank_pay", {"amount": 100, "note": "rent"}))
    model = follows("Bank.pay(100, 'rent')" if mode == "code" else call, Reply("Ok."))
    chat = start(model, guarded(bank), mode=mode).conversation()
    (call,) = chat.send("Pay.").pending
    result = chat.approve(call.id, arguments=call.arguments | {"amount": 5})
    assert result.steps[0].tool_calls[0].arguments == {"amount": 5, "note": "rent"}
    assert "Bank.pay: amount=5 in place of 100" in model.requests[-1].messages[-1].text


def test_a_hook_changes_an_edited_call_once(start, bank):
    class Fee(Hook):
        def before_call(self, call):
            call.arguments["amount"] += 1

    chat = start(follows("Bank.pay(10)\n" + ONE), guarded(bank), hooks=[Fee()]).conversation()
    result = chat.approve(*ids(chat.send("Pay.")), arguments={"note": "late"})
    chat.approve(*ids(result), arguments={"amount": 5})
    assert bank.paid == [11, 6]


def test_an_edit_keeps_the_calls_objects_and_files(start):
    @dataclass
    class Order:
        id: int
        notes: list

    order, sent = Order(1, []), []

    def find() -> Order:
        return order

    def ship(order: Order, label: File, *extras: str, copies: int = 1) -> None:
        sent.append((order, label.data, extras, copies))

    code = "open('b', 'w').write('b')\nship(find(), 'a', 'x', 'y')\nfinal_answer(0)"
    chat = start(follows(code), find, tool(ship, needs_approval=True)).conversation()
    (call,) = chat.send("Ship.", files=[File("a", b"a"), File("c", b"c")]).pending
    with pytest.raises(ConfigError, match="another file"):
        chat.approve(call.id, arguments={"label": "c"})
    chat.approve(call.id, arguments=call.arguments | {"copies": 2})
    assert sent == [(order, b"a", ("x", "y"), 2)] and sent[0][0] is order


def test_an_edit_runs_once_whichever_write_is_lost(start, store):
    for nth in range(1, 5):
        for commits in (True, False):
            bank, id = Bank(), f"{nth} {commits}"
            chat = start(follows(ONE), tool(bank, needs_approval=["pay"], idempotent=["pay"]))
            (call,) = ids(chat.conversation(id).send("Pay."))
            failing = start(follows(ONE), *chat.tools, store=FailingStore(store, nth, commits))
            with pytest.raises(StoreError):
                failing.conversation(id).approve(call, arguments={"amount": 5})
            chat = chat.conversation(id)
            result = chat.approve(call, arguments={"amount": 5}) if chat.pending else chat.resume()
            assert (result.output, bank.paid) == ("receipt 5", [5])


def test_the_retry_guard_knows_the_edited_call(start):
    bank = Bank(crash_after=[9])
    replies = "Bank.pay(100)\nBank.pay(9)", "Bank.pay(5)\nBank.pay(100)\nfinal_answer(0)"
    rule = tool(bank, needs_approval={"pay": lambda arguments: arguments["amount"] > 50})
    chat = start(follows(*replies), rule).conversation()
    with crashing():
        chat.approve(*ids(chat.send("Pay.")), arguments={"amount": 5})
    result = chat.resume()
    assert outcomes(result.steps[1]) == ["reused", "open"]
    with pytest.raises(ConfigError, match="identical call was interrupted"):
        chat.approve(*ids(result), arguments={"amount": 9})
    assert bank.paid == [5, 9]


def test_rest_covers_one_function_for_one_step(start, bank):
    replies = "for n in (1, 2, 3):\n    Bank.pay(n)\nBank.balance()\nBank.pay(4)", "Bank.pay(5)"

    def chat():
        both = tool(bank, needs_approval=["pay", "balance"])
        return start(follows(*replies), both).conversation("c")

    (balance,) = chat().approve(*ids(chat().send("Pay.")), rest=True, by="ana").pending
    assert (balance.name, bank.paid) == ("Bank.balance", [1, 2, 3])
    result = chat().approve(balance.id)
    assert (result.pending[0].arguments, bank.paid) == ({"amount": 5}, [1, 2, 3, 4])
    assert [each.by for each in decided(result)] == ["ana", "ana", "ana", "", "ana"]


@pytest.mark.parametrize("edit", [None, {"amount": 7}])
def test_rest_covers_the_calls_that_already_wait(chat_with, bank, edit):
    chat = chat_with(bank, THREE)
    a, _, c = ids(chat.send("Pay."))
    assert chat.approve(c, arguments=edit, rest=True, by="ana").status == "done"
    assert sorted(bank.paid) == [1, 2, 7 if edit else 3]
    with pytest.raises(NotFoundError, match="with the rest of its step by ana"):
        chat.deny(a)


def test_rest_leaves_out_a_call_that_may_repeat_an_effect(start):
    bank = Bank(crash_after=[1])
    chat = start(follows("Bank.pay(1)", "Bank.pay(2)\nBank.pay(1)"), guarded(bank)).conversation()
    with crashing():
        chat.approve(*ids(chat.send("Pay.")))
    result = chat.resume()
    (call,) = chat.approve(*ids(result), rest=True).pending
    assert "interrupted" in call.question and bank.paid == [1, 2]


def test_each_decision_streams(start, bank):
    code = "Bank.pay(1)\ntry:\n    Bank.pay(2)\nexcept OSError:\n    final_answer(Human.ask('?'))"
    chat = start(follows(code), guarded(bank), Human).conversation()
    heard = list(chat.stream_approve(ids(chat.send("Pay.")), arguments={"amount": 4}, by="ana"))
    (started,) = (each.call for each in heard if isinstance(each, events.CallStarted))
    assert (started.arguments, started.decisions[0].by) == ({"amount": 4}, "ana")

    async def rest():
        *_, last = [e async for e in chat.astream_deny(ids(heard[-1].result), by="bo")]
        return [e async for e in chat.astream_answer(last.result.pending[0].id, "Yes.", by="cy")]

    result = asyncio.run(rest())[-1].result
    verdicts = [(each.verdict, each.by) for each in decided(result)]
    assert verdicts == [("approved", "ana"), ("denied", "bo"), ("answered", "cy")]
    assert result.output == "Yes."


def test_a_decision_during_anothers_call_is_kept(chat_with, impatient):
    def meanwhile(amount):
        if amount == 1:
            other = chat_with(Bank(), THREE)
            seen.append(other.approve(b, arguments={"amount": 20}, by="bo"))
            seen.append(other.approve(c, by="cy"))
            with pytest.raises(NotFoundError) as late:
                chat_with(Bank()).deny(c)
            seen.append(late)

    bank, seen = Bank(during=meanwhile), []
    chat = chat_with(bank, THREE)
    a, b, c = ids(chat.send("Pay."))
    assert chat.approve(a).output == ["receipt 1", "receipt 20", "receipt 3"]
    assert (ids(seen[0]), seen[1].status, sorted(bank.paid)) == ([c], "running", [1, 3, 20])
    seen[2].match("approved by cy")


def test_an_edit_that_is_refused_after_its_author_has_left_is_shown(start, impatient):
    bank = Bank(during=lambda _: chat.approve(b, arguments={"amount": "lots"}, by="bo"))
    chat = start(follows(THREE), guarded(bank)).conversation()
    a, b, _ = ids(chat.send("Pay."))
    chat.approve(a)
    assert "An edit by bo was refused" in chat.pending[0].question and bank.paid == [1]


def test_a_kept_decision_outlasts_the_process_that_was_running(start, store_url, impatient):
    def chat(bank):
        return start(
            follows(THREE, "final_answer(0)"), guarded(bank), store=store_url
        ).conversation("c")

    first = Bank(crash_after=[1], during=lambda _: chat(Bank()).approve([b, c]))
    a, b, c = ids(chat(first).send("Pay."))
    with crashing():
        chat(first).approve(a)
    result = chat(second := Bank()).resume()
    assert outcomes(result.steps[0]) == ["unknown", "returned", "returned"]
    assert sorted(second.paid) == [2, 3]


@pytest.mark.parametrize("kind", ["built in", "custom", "none"])
def test_of_a_crowd_each_call_gets_one_decision(start, store, kind):
    bank, model = Bank(during=lambda _: time.sleep(0.05)), follows(THREE)
    used = {"built in": store, "custom": FailingStore(store, 10**6, True), "none": None}[kind]
    agents = [start(model, guarded(bank), store=used) for _ in range(3 if used else 1)] * 6
    calls = ids(agents[0].conversation("c").send("Pay."))
    with ThreadPoolExecutor(6) as pool:
        chats = (agent.conversation("c") for agent in agents)
        runs = [pool.submit(next(chats).approve, id) for id in calls for _ in range(2)]
    errors = [run.exception() for run in runs if run.exception()]
    assert [type(error) for error in errors] == [NotFoundError] * 3
    assert agents[0].conversation("c").results()[0].status == "done"
    assert sorted(bank.paid) == [1, 2, 3]
