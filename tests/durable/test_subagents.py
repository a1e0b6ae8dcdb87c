import asyncio
import itertools
import threading

import pytest

from legionpy import (
    Budget,
    BusyError,
    ConfigError,
    Limits,
    ModelError,
    Runs,
    StoreError,
    Usage,
    tool,
)
from legionpy import current_call as call
from legionpy.models import Reply
from legionpy.testing import ScriptedModel
from legionpy_tools import (
    Human,
    Subagents,
    arun_parallel,
    arun_pipeline,
    run_parallel,
    run_pipeline,
)
from support.bank import Bank, FailingStore, crashing, follows, outcomes
from support.scripts import py

TEN = Usage(7, 3)
PAY = "final_answer(Bank.pay(n))"
ONE = "final_answer(Subagents.run('clerk', 'Pay.', inputs={'n': 1}))"
MANY = """
results = parallel(lambda n: Subagents.run('clerk', 'Pay.', inputs={'n': n}), [1, 2, 3])
final_answer([str(result) for result in results])"""
RECEIPTS = ["receipt 1", "receipt 2", "receipt 3"]


@pytest.fixture
def team(start):
    """A parent with one sub-agent, which has no store of its own."""

    def team(parent, child, *tools, **options):
        model = child if isinstance(child, ScriptedModel) else follows(*child, usage=TEN)
        clerk = start(model, *tools, name="clerk", store=None)
        return start(follows(*parent, usage=TEN), Subagents([clerk]), **options)

    return team


def test_children_run_in_parallel_and_count_toward_their_parent(team, store):
    together = threading.Barrier(3, timeout=60)
    result = team([MANY], [PAY], Bank(during=lambda _: together.wait())).run("Go.")
    assert (result.output, result.usage.total_tokens) == (RECEIPTS, 40)
    (parent,) = store.find()
    children = {id for each in result.steps[0].tool_calls for id in each.children}
    assert {child.id for child in store.find(parent=parent.id)} == children
    assert (parent.tokens, parent.steps, len(children)) == (40, 4, 3)


def test_a_child_inherits_the_context_and_the_identity(team):
    def whoami() -> list:
        return [call().identity, call().context("user")]

    agent = team([ONE], ["final_answer(whoami())"], whoami)
    assert agent.run("Go.", identity="u7", context={"user": "Ada"}).output == ["u7", "Ada"]


def test_a_named_conversation_continues_across_turns_and_processes(team):
    say = "final_answer(Subagents.run('clerk', 'Count.', conversation={!r}))"
    parent = [say.format(name) for name in "aaba"]
    child = ["n = 1\nfinal_answer(n)", *["n += 1\nfinal_answer(n)"] * 2]
    counts = [team(parent, child).conversation("c").send("Go.").output for _ in parent]
    assert counts == [1, 2, 1, 3]


def test_parallel_calls_to_one_conversation_take_turns(team):
    code = "parallel(lambda n: Subagents.run('clerk', 'Count.', conversation='a'), range(4))"
    child = ["n = 1\nfinal_answer(n)", *["n += 1\nfinal_answer(n)"] * 3]
    assert team([f"final_answer(sorted({code}))"], child).run("Go.").output == [1, 2, 3, 4]


def test_the_model_is_told_of_a_wrong_name_and_of_a_child_without_an_answer(team, bank):
    parent = ["Subagents.run('nobody', 'Pay.')", ONE, "final_answer(0)"]
    steps = team(parent, ["Bank.pay(n) / 0", *["1 / 0"] * 4], bank).run("Go.").steps
    assert "They are: clerk" in steps[0].error.message
    assert "clerk gave no answer" in steps[1].error.message
    assert "Bank.pay(amount=1)" in steps[1].error.message


def test_a_rolled_back_step_does_not_start_its_children_again(team, bank):
    retry = MANY.replace("final_answer", "print") + "\nbytearray(2**30)", MANY
    child = ["final_answer(Bank.pay(n) and 1 / (n - 1))", *["1 / 0"] * 4]
    output = team(retry, child, bank).run("Go.").output
    assert "gave no answer" in output[0] and output[1:] == ["1.0", "0.5"]
    assert sorted(bank.paid) == [1, 2, 3]


def test_a_paused_childs_handles_live_as_long_as_its_parent_is_open(team, bank):
    guarded = tool(bank, needs_approval=["Account.close"])
    chat = team([ONE], ["final_answer(Bank.account(n).close())"], guarded).conversation()
    assert chat.approve(chat.send("Go.").pending[0].id).output == "receipt 1"


def test_recovery_enters_the_same_child_again(team, store):
    bank, child = Bank(crash_after=[2]), ["Bank.pay(1)\nBank.pay(2)", "final_answer('in doubt')"]
    with crashing():
        team([ONE], child, bank).conversation("c").send("Go.")
    result = team([ONE], child, bank).conversation("c").resume()
    assert (result.output, bank.paid, len(store.find(parent="c"))) == ("in doubt", [1, 2], 1)
    assert result.usage.total_tokens == store.info("c").tokens == 30


def test_a_childs_call_in_doubt_is_retried_by_neither_its_parent_nor_another_child(start):
    bank = Bank(crash_after=[1])
    clerk = start(follows(PAY, "final_answer('not sure')"), bank, name="clerk", store=None)
    delegate = "Subagents.run('clerk', 'Pay.', inputs={'n': 1})"
    model = follows(delegate, "Bank.pay(1)", f"final_answer({delegate})")
    with crashing():
        start(model, Subagents([clerk]), bank).conversation("c").send("Go.")
    for _ in range(2):
        chat = start(model, Subagents([clerk]), bank).conversation("c")
        (pending,) = chat.resume().pending
        assert "may already have taken effect" in pending.question
        result = chat.deny(pending.id)
    assert (result.output, bank.paid) == ("not sure", [1])


KILL = "\nbytearray(2**30)"
HAND_OVER = "Subagents.run('clerk', 'Pay.')"


def paying(*amounts):
    return f"parallel(lambda n: Bank.pay(n, str(uuid.uuid4())), {amounts})\n"


@pytest.mark.parametrize(
    ("parent", "child"),
    [
        ([paying(1, 2) + KILL, HAND_OVER], [paying(1, 2, 3)]),
        ([HAND_OVER + KILL, paying(1, 2, 3)], [paying(1, 2)]),
        ([HAND_OVER, paying(1, 2, 3)], [paying(1, 2) + KILL]),
    ],
)
def test_finished_calls_of_an_interrupted_step_are_held_between_parent_and_child(
    start, bank, parent, child
):
    def agent(snippets, *tools, **options):
        model = follows(*(f"import uuid\n{code}" for code in snippets), Reply("Done."))
        return start(model, bank, *tools, limits=Limits(memory_mb=64), **options)

    def chat():
        return agent(parent, Subagents([agent(child, name="clerk", store=None)])).conversation("c")

    result = chat().send("Go.")
    assert sorted(each.arguments["amount"] for each in result.pending) == [1, 2]
    while result.pending:
        result = chat().deny(result.pending[0].id)
    assert (result.status, sorted(bank.paid)) == ("done", [1, 2, 3])


@pytest.mark.parametrize(("stored", "error"), [(True, ModelError), (False, ConnectionError)])
def test_a_childs_failure_fails_the_parent_which_resumes_with_the_successes(
    team, store, stored, error
):
    requests, bank = itertools.count(), Bank()
    model = ScriptedModel(lambda _: error("Down.") if next(requests) == 1 else py(PAY))
    chat = team([MANY], model, bank, store=store if stored else None).conversation()
    with pytest.raises(error, match="Down"):
        chat.send("Go.")
    assert (chat.resume().output, sorted(bank.paid)) == (RECEIPTS, [1, 2, 3])


@pytest.mark.parametrize("commits", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_losing_the_store_at_any_write_loses_no_approval_and_doubles_nothing(start, store, commits):
    bank = Bank()
    guarded = tool(bank, needs_approval=["pay"], idempotent=["pay"])
    children = Subagents([start(follows(PAY, usage=TEN), guarded, name="clerk", store=None)])
    model = follows(ONE, usage=TEN)
    healthy = start(model, children)
    for nth in itertools.count(1):
        bank.keys.clear()
        approvals = []
        for agent in (start(model, children, store=FailingStore(store, nth, commits)), healthy):
            chat = agent.conversation(str(nth))
            try:
                result = chat.send("Go.", key="k")
                if result.status == "paused":
                    approvals.append(result.pending[0].id)
                    result = chat.approve(approvals[-1])
                break
            except StoreError:
                continue
        assert (result.output, len(set(bank.keys)), len(set(approvals))) == ("receipt 1", 1, 1)
        assert result.usage.total_tokens == store.info(str(nth)).tokens == 20
        if agent is not healthy:
            break
    assert nth > 12


@pytest.mark.parametrize("stored", [True, False])
def test_childrens_approvals_surface_on_the_parent(team, store, bank, stored):
    options = {"store": store if stored else None, "budget": Budget(subagents=3)}
    parts = [MANY], [PAY], tool(bank, needs_approval=["pay"])
    chat = team(*parts, **options).conversation("c")
    result = chat.send("Go.")
    assert len({each.conversation_id for each in result.pending} - {"c"}) == 3
    for left in (2, 1, 0):
        chat = team(*parts, **options).conversation("c") if stored else chat
        result = chat.approve(result.pending[-1].id)
        assert len(result.pending) == left
    assert (result.output, bank.paid, result.usage.total_tokens) == (RECEIPTS, [3, 2, 1], 40)


def test_a_grandchilds_question_reaches_the_top(start, team):
    expert = start(follows("final_answer(Human.ask('Why?'))"), Human, name="expert", store=None)
    child = ["final_answer(Subagents.run('expert', 'Ask.'))"]
    (question,) = team([ONE], child, Subagents([expert])).conversation("c").send("Go.").pending
    chat = team([ONE], child, Subagents([expert])).conversation("c")
    assert chat.answer(question.id, "Because.").output == "Because."


def test_a_child_asks_its_parents_approver_or_is_denied(team, bank):
    parts = [ONE], [PAY, "final_answer('denied')"], tool(bank, needs_approval=["pay"])
    assert team(*parts, store=None).run("Go.").output == "denied"
    assert team(*parts, store=None, approver=lambda _: True).run("Go.").output == "receipt 1"


def test_cancelling_the_parent_cancels_a_running_child_whose_usage_still_counts(team, store):
    bank = Bank(during=lambda _: chat.cancel())
    chat = team([ONE], ["Bank.pay(1)\nBank.pay(2)"], bank).conversation("c")
    result = chat.send("Go.")
    assert (result.status, bank.paid) == ("cancelled", [1])
    assert [child.status for child in store.find(parent="c")] == ["cancelled"]
    assert result.usage.total_tokens == store.info("c").tokens == 20


def test_a_paused_child_can_be_ended_only_through_its_parent(team, start, store, bank):
    chat = team([ONE], [PAY], tool(bank, needs_approval=["pay"])).conversation("c")
    child = chat.send("Go.").pending[0].conversation_id
    with pytest.raises(ConfigError, match="Continue its parent"):
        start(follows(), name="clerk").conversation(child)
    with pytest.raises(BusyError, match="Delete the parent"):
        Runs(store).delete(child)
    chat.cancel()
    assert store.info(child).status == "cancelled"


def test_children_spend_their_parents_budget(team, bank):
    child = ["for n in range(9):\n    Bank.pay(n)", "final_answer('stopped')"]
    team([ONE, "final_answer(0)"], child, bank).run("Go.", budget=Budget(tool_calls=4))
    assert bank.paid == [0, 1, 2]


def test_a_parents_deadline_stops_its_child(team):
    result = team([ONE], ["import time\ntime.sleep(25)"]).run("Go.", budget=Budget(seconds=0.3))
    assert (result.status, result.reason) == ("limit", "The budget of 0.3 seconds is used up.")


def test_fan_out_is_capped(team, bank):
    output = team([MANY], [PAY], bank).run("Go.", budget=Budget(subagents=2)).output
    assert sum("used its 2 sub-agent turns" in text for text in output) == 1
    assert len(bank.paid) == 2


def test_an_agent_with_one_worker_can_call_itself_down_to_the_cap_on_depth(start):
    def deeper() -> list:
        return call().delegate(agent, "Dig.")

    code = "try:\n    r = [1, *deeper()]\nexcept RuntimeError as e:\n    r = [str(e)]\n"
    code += "final_answer(r)"
    agent = start(follows(code), tool(deeper, idempotent=True), max_workers=1)
    *levels, refusal = agent.run("Dig.", budget=Budget(depth=2)).output
    assert levels == [1, 1] and "only 2 deep" in refusal


def test_sub_agents_work_by_json_calls_and_under_the_async_api(team, bank):
    parent = [ScriptedModel.call("Subagents_run", name="clerk", task="Pay."), Reply("Done.")]
    agent = team(
        parent, ["final_answer(Bank.pay(1))"], tool(bank, needs_approval="pay"), mode="tools"
    )

    async def main():
        chat = agent.conversation()
        return await chat.aapprove((await chat.asend("Go.")).pending[0].id)

    result = asyncio.run(main())
    assert (outcomes(result.steps[0]), bank.paid) == (["returned"], [1])


def test_neither_tool_is_served_over_mcp():
    assert not tool(Human).mcp and not tool(Subagents([])).mcp


@pytest.fixture(params=["sync", "async"])
def flows(request):
    if request.param == "sync":
        return run_parallel, run_pipeline
    return [
        lambda *args, flow=flow, **options: asyncio.run(flow(*args, **options))
        for flow in (arun_parallel, arun_pipeline)
    ]


def test_parallel_runs_overlap_and_keep_their_successes(start, flows):
    together = threading.Barrier(2, timeout=60)
    good = start(follows(PAY), Bank(during=lambda _: together.wait()))
    bad = start(ScriptedModel([ModelError("Down.")]))
    first, error, last = flows[0](
        [(good, "A."), (bad, "B."), (good, "C.")], limit=2, inputs={"n": 1}
    )
    assert (first.task, last.task, last.output) == ("A.", "C.", "receipt 1")
    assert isinstance(error, ModelError)


def test_a_pipeline_hands_answers_on_and_stops_at_a_failure(start, flows):
    first, double = start(follows("final_answer(n)")), start(follows("final_answer(previous * 2)"))
    echo = start(ScriptedModel(lambda request: request.messages[-1].text), mode="tools")
    bad = start(ScriptedModel([ModelError("Down.")]))
    stages = [(first, "A."), (double, "B."), (echo, "Say {}.".format), (bad, "C."), (first, "D.")]
    *done, error = flows[1](stages, inputs={"n": 21})
    assert [result.output for result in done] == [21, 42, "Say 42."]
    assert isinstance(error, ModelError)


def test_a_malformed_job_is_refused_before_any_runs(start, flows):
    model = follows(PAY)
    for flow in flows:
        with pytest.raises(ConfigError, match=r"\(agent, task\)"):
            flow([(start(model), "A."), ("B.", start(model))])
    assert model.requests == []


def test_a_named_conversation_that_waits_for_a_person_takes_no_second_task(team, bank):
    code = """
def ask(n):
    try:
        return Subagents.run('clerk', 'Pay.', inputs={'n': n}, conversation='a')
    except RuntimeError as error:
        return str(error)
final_answer(sorted(parallel(ask, [1, 2])))"""
    chat = team([code], [PAY], tool(bank, needs_approval=["pay"])).conversation("c")
    (held,) = chat.send("Go.").pending
    refusal, receipt = chat.approve(held.id).output
    assert "one call at a time" in refusal
    assert (receipt, bank.paid) == (f"receipt {bank.paid[0]}", [held.arguments["amount"]])


def test_a_named_conversation_gives_up_the_turn_that_its_parent_abandoned(team, bank):
    ask = "final_answer(Subagents.run('clerk', 'Pay.', inputs={{'n': {}}}, conversation='a'))"
    guarded = tool(bank, needs_approval=["pay"])
    chat = team([ask.format(1), ask.format(2)], [PAY, PAY], guarded).conversation("c")
    assert chat.send("One.").status == "paused"
    chat.cancel()
    (held,) = chat.send("Two.").pending
    assert (chat.approve(held.id).output, bank.paid) == ("receipt 2", [2])
