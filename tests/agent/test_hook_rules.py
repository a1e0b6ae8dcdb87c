"""What hooks and approval rules know of the caller, and their say in requests and answers."""

import asyncio

import pytest

from legionpy import Agent, Denied, Hook, NeedsApproval, Sandbox, current_call, tool
from legionpy.testing import ScriptedModel
from legionpy_tools import Subagents
from support.scripts import writes


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    def pay(amount: int) -> str:
        paid.append(amount)
        return current_call().idempotency_key

    return pay


def caller():
    now = current_call()
    return now.identity, now.context("role"), now.conversation_id


class ByRole(Hook):
    def before_call(self, call):
        if call.arguments["amount"] > {"clerk": 10, "lead": 100}[current_call().context("role")]:
            raise NeedsApproval("Over your limit.")


@pytest.mark.parametrize("how", ["send", "asend", "stream"])
def test_every_hook_and_rule_knows_the_caller(pay, how):
    seen = {}

    class Audit(Hook):
        def before_request(self, request):
            seen["request"] = caller()

        async def before_snippet(self, code):
            seen["snippet"] = caller()

        async def before_call(self, call):
            seen["call"], keys["before"] = caller(), current_call().idempotency_key

        def after_call(self, call):
            seen["result"], keys["tool"] = caller(), call.result

        def before_answer(self, answer):
            seen["answer"] = caller()

    def rule(name, arguments):
        seen["rule"] = caller()
        return True

    def approver(pending):
        seen["approver"] = caller()
        return True

    keys, tools = {}, [tool(pay, needs_approval=rule)]
    model = writes("final_answer(pay(1))")
    with Agent(model, tools=tools, hooks=[Audit()], approver=approver) as agent:
        running = getattr(agent.conversation("c", identity="ana"), how)(
            "Go.", context={"role": "lead"}
        )
        {"asend": asyncio.run, "stream": list, "send": repr}[how](running)

    names = ["request", "snippet", "call", "rule", "approver", "result", "answer"]
    assert seen == dict.fromkeys(names, ("ana", "lead", "c"))
    assert keys["before"] == keys["tool"]


def test_a_sub_agents_hook_sees_its_own_conversation_and_not_the_parents_call(pay):
    class Audit(Hook):
        def before_call(self, call):
            seen.append(current_call().conversation_id)

    seen = []
    clerk = Agent(writes("final_answer(pay(1))"), "clerk", [pay], hooks=[Audit()])
    model = writes("final_answer(Subagents.run('clerk', 'Pay.'))")
    result = Agent(model, tools=[Subagents([clerk])]).run("Go.")
    assert seen == list(result.steps[0].tool_calls[0].children) != []


def test_a_hook_holds_a_call_by_role_and_the_audit_shows_who_let_it_run(pay, paid, tmp_path):
    class Audit(Hook):
        def after_call(self, call):
            audited.append((call.arguments["amount"], [each.by for each in call.decisions]))

    def agent():
        model = ScriptedModel(lambda _: "```python\npay(5)\npay(50)\nfinal_answer(1)\n```")
        return Agent(model, tools=[pay], hooks=[ByRole(), Audit()], store=tmp_path / "runs.db")

    audited, clerk = [], {"role": "clerk"}
    with agent() as first:
        assert first.run("Go.", context={"role": "lead"}).status == "done"
        [pending] = first.conversation("c").send("Go.", context=clerk).pending
    assert (pending.arguments, pending.question) == ({"amount": 50}, "Over your limit.")
    with agent() as second:
        chat = second.conversation("c")
        assert chat.approve(pending.id, arguments={"amount": 20}, by="bo", context=clerk).output
    assert paid == [5, 50, 5, 20]
    assert audited[2:] == [(5, []), (20, ["bo"])]


@pytest.mark.parametrize("by_name", [False, True])
def test_an_async_rule_is_awaited(pay, paid, by_name):
    async def rule(*given):
        await asyncio.sleep(0)
        return given[-1]["amount"] > current_call().context("limit")

    tools = [tool(pay, needs_approval={"pay": rule} if by_name else rule)]
    chat = Agent(writes("pay(5)\npay(50)"), tools=tools).conversation()
    [pending] = chat.send("Go.", context={"limit": 10}).pending
    assert (paid, pending.arguments) == ([5], {"amount": 50})


def test_approving_the_rest_covers_calls_that_a_hook_holds(pay, paid):
    model, clerk = writes("final_answer([pay(n) for n in (20, 30)])"), {"role": "clerk"}
    chat = Agent(model, tools=[pay], hooks=[ByRole()]).conversation()
    [pending] = chat.send("Go.", context=clerk).pending
    assert chat.approve(pending.id, rest=True, context=clerk).status == "done"
    assert paid == [20, 30]


def test_a_held_call_is_denied_with_the_reason_where_nobody_can_be_asked(pay, paid):
    with Sandbox([pay], hooks=[ByRole()]) as box:
        error = box.run("pay(50)", context={"role": "clerk"}).error
    assert (error.type, paid) == ("PermissionError", [])
    assert "Over your limit." in error.message


def test_a_later_hook_can_refuse_what_an_earlier_one_would_hold(pay, paid):
    class Closed(Hook):
        def before_call(self, call):
            raise Denied("Closed.")

    chat = Agent(writes("pay(50)", "final_answer(0)"), tools=[pay], hooks=[ByRole(), Closed()])
    result = chat.conversation().send("Go.", context={"role": "clerk"})
    assert (result.status, paid) == ("done", [])
    assert "Closed." in result.steps[0].observation


@pytest.mark.parametrize(
    ("misuse", "logged"),
    [
        (lambda: current_call().ask("Sure?"), "raise legionpy.NeedsApproval"),
        (lambda: current_call().idempotency_key, "Only a tool call has"),
        (lambda: exec("raise NeedsApproval"), "Only before_call can"),
    ],
)
def test_what_a_hook_cant_do_refuses_and_is_explained(pay, paid, caplog, misuse, logged):
    class Careless(Hook):
        def before_snippet(self, code):
            misuse()

    with Sandbox([pay], hooks=[Careless()]) as box:
        assert box.run("pay(1)").error.type == "PermissionError"
    assert not paid
    assert logged in caplog.text


def test_after_call_cant_pause_a_call_that_has_run(pay, paid, caplog):
    class Late(Hook):
        def after_call(self, call):
            current_call().ask("Sure?")

    chat = Agent(writes("pay(1)", "final_answer(0)"), tools=[pay], hooks=[Late()]).conversation()
    assert "pay ran, but its result is withheld" in chat.send("Go.").steps[0].observation
    assert paid == [1] and "raise legionpy.NeedsApproval" in caplog.text


def test_a_refused_request_is_not_sent_and_the_turn_can_be_resumed(pay, paid):
    class Screen(Hook):
        is_on = True

        def before_request(self, request):
            if self.is_on and "4111" in request.messages[-1].text:
                raise Denied("It has a card number.")

    screen, model = Screen(), writes("pay(1)\nprint(4100 + 11)", "final_answer(1)")
    chat = Agent(model, tools=[pay], hooks=[screen]).conversation()
    with pytest.raises(Denied, match="card number"):
        chat.send("Go.")
    assert (len(model.requests), chat.results()[0].status) == (1, "failed")
    screen.is_on = False
    assert (chat.resume().output, paid) == (1, [1])


class Cited(Hook):
    def before_answer(self, answer):
        if "source" not in answer:
            raise Denied("Name your source.")


@pytest.mark.parametrize(
    "replies",
    [
        ["Forty.", "Forty, by the source."],
        ["```python\nfinal_answer('Forty.')\n```", "Forty, by the source."],
    ],
)
def test_a_refused_answer_goes_back_to_the_model_with_the_reason(replies):
    model = ScriptedModel(replies)
    result = Agent(model, hooks=[Cited()]).run("How many?")
    assert result.output == "Forty, by the source."
    assert "Name your source." in model.requests[1].messages[-1].text
    assert result.steps[0].error.type == "WrongAnswer"


def test_a_refused_answer_is_no_guess_either():
    result = Agent(ScriptedModel(lambda _: "Forty."), hooks=[Cited()]).run("How many?")
    assert (result.status, result.guess) == ("limit", None)
    assert "Name your source." in result.reason


def test_a_hook_cant_make_the_answer_differ_from_the_stored_one():
    class Meddle(Hook):
        def before_answer(self, answer):
            answer.clear()

    chat = Agent(writes("final_answer([1])"), output=list[int], hooks=[Meddle()]).conversation()
    assert chat.send("Go.").output == chat.results()[0].output == [1]
