import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from legionpy import (
    BusyError,
    ConfigError,
    Hook,
    NotFoundError,
    Sandbox,
    current_call,
    events,
    tool,
)
from legionpy.models import Reply
from legionpy.testing import ScriptedModel
from legionpy_tools import Human
from support.bank import Bank, crashing, follows, outcomes
from support.processes import run_host

LOOP = """
seen = []
for n in (1, 2, 2):
    try:
        seen.append(Bank.pay(n))
    except PermissionError as error:
        seen.append(str(error))
final_answer(seen)"""


@pytest.fixture
def guarded(bank):
    return tool(bank, needs_approval=["pay"])


def test_each_call_in_a_loop_waits_for_a_decision_of_its_own(start, bank, guarded):
    model = follows(LOOP)

    def chat():
        return start(model, guarded).conversation("c")

    first = chat().send("Pay.")
    (call,) = first.pending
    assert (first.status, call.name, call.arguments) == ("paused", "Bank.pay", {"amount": 1})
    assert chat().pending == chat().resume().pending == [call]
    second = chat().deny(call.id, "Too soon.")
    third = chat().approve(second.pending[0].id)
    assert (third.status, bank.paid) == ("paused", [2])
    with pytest.raises(NotFoundError, match="already been decided"):
        chat().approve(second.pending[0].id)
    denied, *receipts = chat().approve(third.pending[0].id).output
    assert "Too soon." in denied and receipts == ["receipt 2"] * 2
    assert (bank.paid, len(model.requests)) == ([2, 2], 1)


@pytest.mark.parametrize("mode", ["code", "tools"])
def test_parallel_calls_wait_together_and_are_decided_in_any_order(start, bank, mode):
    calls = ScriptedModel.calls(*(("Bank_pay", {"amount": n}) for n in (10, 1, 20, 30)))
    model = follows(
        "parallel(Bank.pay, [10, 1, 20, 30])" if mode == "code" else calls, Reply("Ok.")
    )
    large = tool(bank, needs_approval=lambda name, arguments: arguments.get("amount", 0) > 5)

    def chat():
        return start(model, large, mode=mode).conversation("c")

    ids = {call.arguments["amount"]: call.id for call in chat().send("Pay.").pending}
    assert (list(ids), bank.paid) == ([10, 20, 30], [1])
    assert len(chat().approve(ids[30]).pending) == 2
    assert len(chat().deny(ids[10]).pending) == 1
    result = chat().approve(ids[20])
    assert outcomes(result.steps[0]) == ["refused", "returned", "returned", "returned"]
    assert (result.output, bank.paid) == ("Ok.", [1, 30, 20])


@pytest.mark.slow
def test_a_process_that_has_exited_leaves_a_turn_that_another_can_approve(
    start, guarded, store_url, pytestconfig
):
    source = f"""
        from legionpy import Agent, tool
        from support.bank import Bank, follows
        model = follows("import time\\nn = time.time_ns()\\nfinal_answer([n, Bank.pay(n)])")
        agent = Agent(model, tools=[tool(Bank(), needs_approval=["pay"])], store={store_url!r})
        print(agent.conversation("c").send("Pay.").status)
    """
    assert run_host(source, cwd=pytestconfig.rootpath / "tests") == "paused"
    chat = start(follows(), guarded, store=store_url).conversation("c")
    amount = chat.pending[0].arguments["amount"]
    assert chat.approve(chat.pending[0].id).output == [amount, f"receipt {amount}"]


def test_of_several_who_approve_at_once_one_succeeds(start, bank, guarded):
    model = follows("final_answer(Bank.pay(1))")
    id = start(model, guarded).conversation("c").send("Pay.").pending[0].id
    chats = [start(model, guarded).conversation("c") for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        errors = [run.exception() for run in [pool.submit(chat.approve, id) for chat in chats]]
    assert errors.count(None) == 1 and bank.paid == [1]
    assert all(isinstance(error, BusyError | NotFoundError | None) for error in errors)


def test_an_approval_is_spent_even_if_its_call_is_interrupted(start):
    bank = Bank(crash_after=[1])
    model = follows("Bank.pay(1)", "final_answer(0)")
    chat = start(model, tool(bank, needs_approval=["pay"])).conversation("c")
    id = chat.send("Pay.").pending[0].id
    with crashing():
        chat.approve(id)
    assert (outcomes(chat.resume().steps[0]), bank.paid) == (["unknown"], [1])


def test_an_approval_covers_the_arguments_that_were_shown(start, bank, guarded):
    class Fee(Hook):
        fee = 1

        def before_call(self, call):
            call.arguments["amount"] += self.fee

    hook = Fee()
    chat = start(follows("final_answer(Bank.pay(10))"), guarded, hooks=[hook]).conversation()
    (call,) = chat.send("Pay.").pending
    hook.fee = 1000
    chat.approve(call.id)
    assert (call.arguments, bank.paid) == ({"amount": 11}, [11])


def test_a_held_call_stays_held_after_its_rule_is_dropped(start, bank, guarded):
    model = follows("Bank.pay(1)")
    start(model, guarded).conversation("c").send("Pay.")
    assert (start(model, bank).conversation("c").resume().status, bank.paid) == ("paused", [])


def test_a_wrong_decision_changes_nothing(start, bank, guarded):
    chat = start(follows("Bank.pay(1)"), guarded).conversation()
    (call,) = chat.send("Pay.", context={"user": 1}).pending
    with pytest.raises(NotFoundError, match=call.id):
        chat.approve("typo")
    with pytest.raises(ConfigError, match=r"pending\[0\].id"):
        chat.approve(call)
    with pytest.raises(ConfigError, match="waits for approve"):
        chat.answer(call.id, "yes")
    with pytest.raises(ConfigError, match="context"):
        chat.approve(call.id)
    assert (chat.pending, bank.paid) == ([call], [])


def test_cancelling_a_paused_turn_withdraws_its_calls(start, bank, guarded):
    chat = start(follows("Bank.pay(1)", "final_answer(0)"), guarded).conversation()
    (call,) = chat.send("Pay.").pending
    chat.cancel()
    with pytest.raises(NotFoundError):
        chat.approve(call.id)
    assert chat.send("Never mind.").output == 0
    assert ([turn.status for turn in chat.results()], bank.paid) == (["cancelled", "done"], [])


@pytest.mark.parametrize("verdict", [None, True])
def test_a_cancellation_is_not_lost_while_a_person_is_being_asked(start, bank, guarded, verdict):
    def approver(_):
        chat.cancel()
        return verdict

    chat = start(follows("Bank.pay(1)"), guarded, approver=approver).conversation()
    assert (chat.send("Pay.").status, chat.pending, bank.paid) == ("cancelled", [], [])


def test_a_listener_can_approve_as_soon_as_it_hears_of_the_pause(start, guarded):
    chat = start(follows("final_answer(Bank.pay(1))"), guarded).conversation()
    answers = [
        chat.approve(event.result.pending[0].id).output
        for event in chat.stream("Pay.")
        if isinstance(event, events.TurnFinished)
    ]
    assert answers == ["receipt 1"]


def test_an_approver_decides_inline_and_only_true_approves(start, bank, guarded):
    verdicts = iter(["Not now.", 1, True])
    output = start(follows(LOOP), guarded, approver=lambda _: next(verdicts)).run("Pay.").output
    assert "Not now." in output[0] and "denied" in output[1] and bank.paid == [2]


def test_an_approver_that_raises_denies(start, bank, guarded, caplog):
    start(follows(LOOP), guarded, approver=lambda _: 1 / 0).run("Pay.")
    assert bank.paid == [] and "The approver raised" in caplog.text


def test_async_approvers_and_decisions_work(start, bank, guarded):
    async def approver(call):
        return True if call.arguments["amount"] == 2 else None

    async def main():
        chat = start(follows(LOOP), guarded, approver=approver).conversation()
        return await chat.aapprove((await chat.asend("Pay.")).pending[0].id)

    assert (asyncio.run(main()).status, bank.paid) == ("done", [1, 2, 2])


def test_where_nothing_can_pause_or_decide_the_call_is_denied(start, bank, guarded):
    assert "No person" in start(follows(LOOP), guarded, store=None).run("Pay.").output[0]
    with Sandbox([guarded, Human]) as box:
        assert box.run("Bank.pay(1)").error.type == "PermissionError"
        assert box.run("Human.ask('Well?')").error.type == "PermissionError"
    assert bank.paid == []


def test_a_conversation_pauses_without_a_store(start, guarded):
    chat = start(follows("final_answer(Bank.pay(1))"), guarded, store=None).conversation()
    assert chat.approve(chat.send("Pay.").pending[0].id).output == "receipt 1"


def test_human_questions_pause_and_are_answered_or_declined(start):
    model = follows("a = Human.ask('Colour?')\nHuman.ask(f'Why {a}?')", "final_answer(a)")

    def chat():
        return start(model, Human).conversation("c")

    (first,) = chat().send("Ask.").pending
    assert (first.kind, first.question) == ("question", "Colour?")
    with pytest.raises(ConfigError, match="waits for answer"):
        chat().approve(first.id)
    (second,) = chat().answer(first.id, "red").pending
    result = chat().deny(second.id, "Private.")
    assert (second.question, result.output) == ("Why red?", "red")
    assert "Private." in result.steps[0].error.message


def test_an_approver_is_asked_one_question_at_a_time(start):
    asking = threading.Lock()

    def approver(call):
        assert asking.acquire(blocking=False)
        threading.Event().wait(0.01)
        asking.release()
        return call.question.upper()

    def here(question: str) -> str:
        return current_call().ask(question)

    code = "final_answer(parallel(lambda q: here(q) if q == 'c' else Human.ask(q), 'abcd'))"
    agent = start(
        follows(code), Human, tool(here, threads=False, read_only=True), approver=approver
    )
    assert list(agent.stream("Ask."))[-1].result.output == ["A", "B", "C", "D"]


def test_a_tool_that_asks_must_be_safe_to_enter_again(start):
    def confirm() -> str:
        return current_call().ask("Sure?")

    with pytest.raises(ConfigError, match="idempotent or read_only"):
        start(follows("confirm()"), confirm).run("Go.")


def test_an_async_tool_asks_from_a_thread(start):
    async def blocking() -> str:
        return current_call().ask("Sure?")

    async def threaded() -> str:
        return await asyncio.to_thread(current_call().ask, "Sure?")

    with pytest.raises(ConfigError, match="to_thread"):
        start(follows("blocking()"), tool(blocking, read_only=True)).run("Go.")
    chat = start(follows("final_answer(threaded())"), tool(threaded, read_only=True)).conversation()
    assert chat.answer(chat.send("Go.").pending[0].id, "Yes.").output == "Yes."
