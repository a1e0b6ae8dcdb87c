import itertools

import pytest

from legionpy import Limits, StoreError, tool
from legionpy.models import Reply
from legionpy.testing import ScriptedModel
from support.bank import Bank, FailingStore, crashing, follows, outcomes

KILL = "\nbytearray(2**30)"
SMALL = Limits(memory_mb=64)


def crash_and_resume(start, model, *tools, **options):
    with crashing():
        start(model, *tools, **options).conversation("c").send("Pay.")
    return start(model, *tools, **options).conversation("c").resume()


def test_a_snippet_goes_on_from_the_call_that_was_in_flight(start):
    bank = Bank(crash_after=[2])
    model = follows(
        "seen = []\nfor n in (1, 2, 3):\n    try:\n        seen.append(Bank.pay(n))\n"
        "    except Exception as error:\n        seen.append(str(error))\nfinal_answer(seen)"
    )
    result = crash_and_resume(start, model, bank)
    assert outcomes(result.steps[0]) == ["returned", "unknown", "returned"]
    assert "may or may not have taken effect" in result.output[1]
    assert (bank.paid, len(model.requests)) == ([1, 2, 3], 1)


@pytest.mark.parametrize("mark", ["idempotent", "read_only"])
def test_a_repeatable_call_is_repeated_under_the_same_key(start, mark):
    bank = Bank(crash_after=[2])
    model = follows("final_answer([Bank.pay(n) for n in (1, 2, 2)])")
    result = crash_and_resume(start, model, tool(bank, **{mark: ["pay"]}))
    assert result.output == ["receipt 1", "receipt 2", "receipt 2"]
    assert bank.paid == [1, 2, 2, 2]
    assert bank.keys[1] == bank.keys[2] and len(set(bank.keys)) == 3


def test_a_call_is_not_repeated_if_it_was_marked_idempotent_only_afterwards(start):
    bank, model = Bank(crash_after=[1]), follows("Bank.pay(1)", "final_answer(0)")
    with crashing():
        start(model, bank).conversation("c").send("Pay.")
    result = start(model, tool(bank, idempotent=["pay"])).conversation("c").resume()
    assert (outcomes(result.steps[0]), bank.paid) == (["unknown"], [1])


@pytest.mark.parametrize("retry", ["2", "amount=2", "2.0", "2, note=''", "'2'"])
def test_a_call_like_one_of_unknown_outcome_is_refused_however_it_is_spelled(start, retry):
    bank = Bank(crash_after=[2])
    model = follows(
        "Bank.pay(1)\nBank.pay(2)", f"Bank.pay(1)\nBank.pay({retry}) # again", "final_answer(0)"
    )
    result = crash_and_resume(start, model, bank, approver=lambda _: False)
    assert (outcomes(result.steps[1]), bank.paid) == (["reused", "refused"], [1, 2])


def test_a_person_can_approve_the_retry_and_the_next_turn_needs_nobody(start):
    bank = Bank(crash_after=[2])
    model = follows("Bank.pay(2)", "final_answer(Bank.pay(2))", "final_answer(Bank.pay(2))")
    (pending,) = crash_and_resume(start, model, bank).pending
    assert "may already have taken effect" in pending.question
    chat = start(model, bank).conversation("c")
    assert chat.approve(pending.id).output == chat.send("Again.").output == "receipt 2"
    assert bank.keys[0] == bank.keys[1] != bank.keys[2]


def test_a_rolled_back_steps_calls_answer_as_many_identical_ones(start, bank):
    model = follows(
        "Bank.pay(1), Bank.pay(1), Bank.balance()" + KILL,
        "final_answer([Bank.balance(), *(Bank.pay(1) for _ in range(3))])",
    )
    result = start(model, bank, limits=SMALL).run("Pay.")
    assert "These tool calls did happen" in result.steps[0].observation
    assert outcomes(result.steps[1]) == ["returned", "reused", "reused", "returned"]
    assert (bank.paid, bank.reads) == ([1, 1, 1], 2)


def test_a_retry_that_gets_further_and_fails_is_not_doubled_by_the_next(start, bank):
    model = follows(
        "Bank.pay(1)" + KILL,
        "Bank.pay(1), Bank.pay(2), 1 / 0",
        "final_answer([Bank.pay(1), Bank.pay(2), Bank.pay(3)])",
    )
    assert start(model, bank, limits=SMALL).run("Pay.").status == "done"
    assert bank.paid == [1, 2, 3]


def test_the_count_of_reused_calls_outlasts_a_pause(start, bank):
    model = follows("Bank.pay(1)" + KILL, "final_answer([Bank.pay(n) for n in (1, 9, 1)])")
    guarded = tool(bank, needs_approval={"pay": lambda arguments: arguments["amount"] == 9})
    paused = start(model, guarded, limits=SMALL).conversation("c").send("Pay.")
    start(model, guarded, limits=SMALL).conversation("c").approve(paused.pending[0].id)
    assert bank.paid == [1, 9, 1]


def test_fetching_an_object_again_does_not_get_a_call_on_it_past_the_gate(start):
    bank = Bank(crash_after=[3])
    model = follows("Bank.account(3).close()", "a = Bank.account(3)\na.close()")
    (pending,) = crash_and_resume(start, model, bank).pending
    assert "may repeat Bank.Account.close(" in pending.question
    assert bank.paid == [3]


def test_objects_that_were_already_held_are_told_apart_after_a_rollback(start, bank):
    model = follows(
        "accounts = [Bank.account(n) for n in (1, 2)]",
        "accounts[0].close()" + KILL,
        "accounts[1].close()",
        "Bank.account(1).close()",
    )
    assert start(model, bank, limits=SMALL).run("Close.").status == "paused"
    assert bank.paid == [1, 2]


def test_json_calls_get_the_same_protection(start):
    bank = Bank(crash_after=[2])
    calls = [("Bank_pay", {"amount": 1}), ("Bank_pay", {"amount": 2})]
    again = [("Bank_pay", {"note": "", "amount": n}) for n in (1, 2)]
    model = follows(ScriptedModel.calls(*calls), ScriptedModel.calls(*again), Reply("Done."))
    paused = crash_and_resume(start, model, tool(bank, threads=False), mode="tools")
    assert [outcomes(step) for step in paused.steps] == [
        ["returned", "unknown"],
        ["reused", "open"],
    ]
    chat = start(model, bank, mode="tools").conversation("c")
    assert (chat.deny(paused.pending[0].id).output, bank.paid) == ("Done.", [1, 2])


@pytest.mark.parametrize("commits", [False, True])
@pytest.mark.parametrize("mode", ["code", "tools"])
def test_a_store_that_is_lost_at_any_write_stops_the_turn_before_the_next_effect(
    start, store, mode, commits
):
    if mode == "code":
        model = follows("Bank.pay(1)", "parallel(Bank.pay, [2, 3])", Reply("Done."))
    else:
        calls = [("Bank_pay", {"amount": n}) for n in (1, 2, 3)]
        model = follows(
            ScriptedModel.calls(calls[0]), ScriptedModel.calls(*calls[1:]), Reply("Done.")
        )
    bank = Bank()
    offered = tool(bank)
    healthy = start(model, offered, mode=mode)
    for nth in itertools.count(1):
        bank.paid.clear()
        failing = start(model, offered, mode=mode, store=FailingStore(store, nth, commits))
        try:
            failing.conversation(str(nth)).send("Pay.", key="k")
            break
        except StoreError:
            stored = healthy.conversation(str(nth)).results()
        intents = [call for turn in stored for step in turn.steps for call in step.tool_calls]
        assert set(bank.paid) <= {call.arguments["amount"] for call in intents}
        result = healthy.conversation(str(nth)).send("Pay.", key="k")
        calls = [call for step in result.steps for call in step.tool_calls]
        unknown = {call.arguments["amount"] for call in calls if call.outcome == "unknown"}
        assert result.output == "Done."
        assert len(bank.paid) == len(set(bank.paid)) and {*bank.paid, *unknown} == {1, 2, 3}
    assert nth > 10
