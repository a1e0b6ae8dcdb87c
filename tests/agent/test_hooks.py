import asyncio

import pytest

from legionpy import Agent, Denied, Hook
from legionpy._agent.agent import registry_of
from legionpy.testing import ScriptedModel
from support.scripts import writes


@pytest.fixture(params=["code", "tools"])
def attempt(request):
    """Has a model call pay(10) under a hook. Gives what was paid, and the recorded call."""

    def attempt(hook):
        paid = []

        def pay(amount: int) -> str:
            paid.append(amount)
            return f"receipt for {amount}"

        if request.param == "code":
            model = writes("pay(10)", "final_answer(0)")
        else:
            model = ScriptedModel([ScriptedModel.call("pay", amount=10), "Done."])
        step = Agent(model, tools=[pay], hooks=[hook], mode=request.param).run("Go.").steps[0]
        return paid, step.observation

    return attempt


def test_a_hook_can_audit_and_change_arguments_and_results(attempt):
    class Halve(Hook):
        def before_call(self, call):
            call.arguments["amount"] = str(call.arguments["amount"] // 2)

        async def after_call(self, call):
            audited.append((call.name, call.arguments, call.result))
            call.result = call.result.upper()

    audited = []
    paid, told = attempt(Halve())
    assert paid == [5] and "RECEIPT FOR 5" in told
    assert audited == [("pay", {"amount": 5}, "receipt for 5")]


def test_changed_arguments_are_validated_again(attempt):
    class Spoil(Hook):
        def before_call(self, call):
            call.arguments["amount"] = "lots"

    paid, told = attempt(Spoil())
    assert paid == [] and "amount" in told


@pytest.mark.parametrize(
    ("error", "expected"),
    [(Denied("Over the cap."), "Over the cap."), (KeyError("sk-1"), "denied")],
)
def test_a_hook_that_raises_denies(attempt, error, expected):
    class Refuse(Hook):
        def before_call(self, call):
            raise error

    paid, told = attempt(Refuse())
    assert paid == [] and expected in told and "sk-1" not in told


def test_returning_false_is_not_permission(attempt):
    class Mistaken(Hook):
        def before_call(self, call):
            return False

    assert attempt(Hook())[0] == [10]
    assert attempt(Mistaken())[0] == []


def test_refusing_after_a_call_withholds_its_result_but_says_that_it_ran(attempt):
    class Withhold(Hook):
        def after_call(self, call):
            raise Denied("Private.")

    paid, told = attempt(Withhold())
    assert paid == [10] and "ran" in told and "receipt" not in told


def test_a_snippet_can_be_refused_before_any_of_it_runs():
    class NoLoops(Hook):
        def before_snippet(self, code):
            if "while" in code:
                raise Denied("No loops, please.")

    model = writes("x = 1\nwhile x: pass", "final_answer('x' in dir())")
    result = Agent(model, hooks=[NoLoops()]).run("Go.")
    assert result.output is False and "No loops, please." in result.steps[0].observation


def test_a_draining_worker_lets_an_async_hook_pass_the_result_on():
    class Audit(Hook):
        async def after_call(self, call):
            await asyncio.sleep(0.01)

    def pay() -> str:
        registry_of(agent).open(chat.id, None).suspend("Draining.")  # as on SIGTERM
        return "receipt"

    model = ScriptedModel([ScriptedModel.call("pay"), "Paid."])
    agent = Agent(model, tools=[pay], hooks=[Audit()], mode="tools")
    chat = agent.conversation()
    assert chat.send("Go.").status == "running"
    assert chat.resume().steps[0].observation == "receipt"
