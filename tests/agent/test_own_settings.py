"""A turn's own instructions, model and output type, and instructions that are a function."""

import asyncio
import gc
import typing
from datetime import date
from typing import Annotated, Any, Generic, Literal, TypeVar

import pytest
from pydantic import BaseModel, Field

from legionpy import Agent, ConfigError, Runs, tool
from legionpy._agent.recipes import name_of, recipe_of, type_from
from legionpy.models import Reply
from legionpy.testing import ScriptedModel
from support.bank import Bank, Crash
from support.provider import Provider
from support.scripts import py, writes

T = TypeVar("T")


class Report(BaseModel):
    total: float


class Page(BaseModel, Generic[T]):
    items: list[T]


async def _last(stream):
    return [event async for event in stream][-1].result


FORMS = {
    "run": lambda a, **o: a.run("Go.", **o),
    "arun": lambda a, **o: asyncio.run(a.arun("Go.", **o)),
    "stream": lambda a, **o: list(a.stream("Go.", **o))[-1].result,
    "astream": lambda a, **o: asyncio.run(_last(a.astream("Go.", **o))),
    "send": lambda a, **o: a.conversation().send("Go.", **o),
    "asend": lambda a, **o: asyncio.run(a.conversation().asend("Go.", **o)),
    "chat.stream": lambda a, **o: list(a.conversation().stream("Go.", **o))[-1].result,
    "chat.astream": lambda a, **o: asyncio.run(_last(a.conversation().astream("Go.", **o))),
}


@pytest.mark.parametrize("form", FORMS)
def test_they_replace_the_agents_for_one_turn(form):
    usual, other = ScriptedModel(["7"]), ScriptedModel(["7"])
    agent = Agent(usual, instructions="Be brief.", output=str)
    assert FORMS[form](agent, instructions="Be exact.", model=other, output=int).output == 7
    system = other.requests[0].system
    assert "Be exact." in system and "Be brief." not in system and '"integer"' in system
    assert FORMS[form](agent).output == "7" and usual.requests[0].system == agent.system_prompt()


def test_respond_takes_them_too():
    other = ScriptedModel(["7"])
    agent = Agent(ScriptedModel([]), instructions=lambda caller: caller.context("tone"))
    agent.respond("Go.", model=other, output=int, context={"tone": "Be kind."})
    assert "Be kind." in other.requests[0].system and '"integer"' in other.requests[0].system


def test_each_answer_keeps_the_type_that_it_was_given_under(tmp_path):
    model = ScriptedModel(["7", "7", '{"total": 7}', "7"])
    with Agent(model, output=float, store=tmp_path / "s") as agent:
        for output in (int, None, Report, Any):
            agent.conversation("c").send("Go.", output=output)
    for output, second in ((float, 7.0), (bool, "7"), (int, "7")):
        with Agent(model, output=output, store=tmp_path / "s") as agent:
            answers = [result.output for result in agent.conversation("c").results()]
        assert repr(answers) == repr([7, second, Report(total=7), "7"])


def test_the_window_price_and_examples_are_those_of_the_turns_model():
    usual = ScriptedModel(lambda _: "Noted.", price={"input": 1, "output": 1})
    small = ScriptedModel(["Yes."], context_window=2500, price={"input": 0, "output": 0})
    small.needs_examples = True
    chat = Agent(usual, context_window=10**6).conversation()
    for _ in range(6):
        assert chat.send("word " * 400).usage.cost > 0
    assert chat.send("Go.", model=small).usage.cost == 0
    sent = small.requests[0]
    assert len(usual.requests[-1].messages) == 11 and "left out" in str(sent.messages)
    assert len(sent.examples) == len(usual.requests[0].examples) + 1


def test_signed_reasoning_goes_back_only_to_its_model_under_its_instructions():
    usual, other = (ScriptedModel(lambda _: Reply("Hi.", native={"a": 1})) for _ in range(2))
    chat = Agent(usual).conversation()
    chat.send("One.")
    chat.send("Two.", model=other)
    chat.send("Three.", instructions="Other.")
    chat.send("Four.")
    assert not any(m.native for m in [*other.requests[0].messages, *usual.requests[1].messages])
    assert [bool(m.native) for m in usual.requests[2].messages[1::2]] == [True, False, False]


@pytest.mark.parametrize("is_async", [False, True])
def test_instructions_can_be_a_function_of_the_caller(is_async):
    def tell(caller):
        return (
            f"Help {caller.identity}, {caller.context('role', str)}, in {caller.conversation_id}."
        )

    async def atell(caller):
        return tell(caller)

    model, role = ScriptedModel(lambda _: "Hi."), lambda identity: {"role": "a clerk"}
    agent = Agent(model, instructions=atell if is_async else tell, context_for=role)
    agent.conversation("c", identity="ana").send("Go.")
    agent.conversation("d", identity="bo").send("Go.", context={"role": "a chef"})
    assert "Help ana, a clerk, in c." in model.requests[0].system
    assert model.requests[1].system.endswith("Help bo, a chef, in d.")
    assert agent.instructions == "" and "Help" not in agent.system_prompt().split()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"instructions": 7}, "takes text, or a function"),
        ({"instructions": lambda: "x"}, "takes one argument"),
        ({"instructions": lambda caller: None}, "returned a NoneType"),
        ({"instructions": lambda caller: caller.context("role")}, "no 'role' in its context"),
        ({"model": "opnai:x"}, 'Did you mean "openai"'),
        ({"model": ScriptedModel}, "not the class"),
        ({"output": 7}, "takes a type"),
    ],
)
def test_a_bad_one_is_refused_before_anything_is_stored(tmp_path, options, message):
    with Agent(ScriptedModel([]), store=tmp_path / "s") as agent:
        with pytest.raises(ConfigError, match=message):
            agent.run("Go.", **options)
        assert Runs(agent.store).find() == []


@pytest.mark.slow
def test_a_turn_goes_on_with_its_own_or_says_what_to_pass_again(tmp_path):
    class Local(BaseModel):
        receipt: str

    def open_agent():
        paying = tool(bank, needs_approval=["pay"])
        return Agent(ScriptedModel([]), "a", [paying], "Usual.", store=tmp_path / "s")

    bank, told = Bank(), iter(["Own.", "Later."])
    own = writes("r = Bank.pay(5)", "final_answer({'receipt': r})", name="own")
    with open_agent() as agent:
        options = {"model": own, "output": Local, "instructions": lambda _: next(told)}
        (call,) = agent.conversation("c").send("Pay.", **options).pending
    with open_agent() as agent:
        chat = agent.conversation("c")
        for given, message in (
            ({}, "'own', which can't be stored. Pass it as model= again"),
            ({"model": own}, "output=Local.*Pass it as output= again"),
            ({"model": agent.model, "output": Local}, "model=own, so it can't go on with scripted"),
            ({"model": own, "output": int}, "output=Local, so it can't go on with int"),
        ):
            with pytest.raises(ConfigError, match=message):
                chat.approve(call.id, **given)
        assert (bank.paid, chat.pending) == ([], [call])
        assert chat.approve(call.id, model=own, output=Local).output == Local(receipt="receipt 5")
    assert "Own." in own.requests[0].system == own.requests[1].system


@pytest.mark.slow
def test_the_same_agent_needs_nothing_passed_again(tmp_path):
    class Local(BaseModel):
        paid: int

    own = writes("Bank.pay(5)", "final_answer({'paid': 5})")
    with Agent(ScriptedModel([]), tools=[Bank([5])], store=tmp_path / "s") as agent:
        with pytest.raises(Crash):
            agent.conversation("c").send("Pay.", model=own, output=Local)
        gc.collect()
        assert agent.conversation("c").resume().output == Local(paid=5)


@pytest.mark.slow
def test_a_named_model_and_a_type_are_found_again_from_the_store(tmp_path, monkeypatch):
    def open_agent():
        paying = tool(Bank(), needs_approval=True)
        return Agent(ScriptedModel([]), tools=[paying], output=str, store=tmp_path / "s")

    own = {"model": "anthropic:own", "instructions": "Be exact.", "output": list[date]}
    with Provider([py("Bank.pay(5)"), '["2026-01-02"]']) as provider:
        for name, value in provider.env.items():
            monkeypatch.setenv(name, value)
        with open_agent() as agent:
            (call,) = agent.conversation("c").send("Pay.", **own).pending
        with open_agent() as agent:
            assert agent.conversation("c").approve(call.id).output == [date(2026, 1, 2)]
    last = provider.requests[-1].body
    assert last["model"] == "own" and "Be exact." in str(last["system"])


@pytest.mark.parametrize(
    "kind",
    [
        *(int, Any, Report, date, Page[Report], list[Report] | None, dict[str, list[int]]),
        *(Literal["a", 1, None], tuple[int, ...], Literal["a"] | int),
    ],
)
def test_a_type_is_found_again_by_its_name(kind):
    assert type_from(recipe_of(kind)) == kind


def test_another_spelling_is_the_same_type():
    old = typing.Optional[typing.List[Report]]  # noqa: UP006, UP045
    assert name_of(old) == name_of(type_from(recipe_of(old))) == "list[Report] | None"
    assert name_of(Literal["a.x"]) != name_of(Literal["b.x"])


def test_a_type_that_has_no_name_is_not_taken_for_another():
    shadow = type("Report", (BaseModel,), {"__module__": __name__})
    assert [recipe_of(kind) for kind in (shadow, Annotated[int, Field(gt=0)])] == ["", ""]
    assert type_from('"this:s"') is None  # a module that prints when it is imported
