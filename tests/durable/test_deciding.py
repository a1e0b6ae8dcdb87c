"""Every way to hand in a decision, and the decisions that are refused."""

import asyncio
import inspect
import threading

import pydantic
import pytest

from legionpy import ConfigError, File, tool
from legionpy_tools import Human
from support.bank import follows


async def finish(call):
    if inspect.isawaitable(call):
        await call
    elif hasattr(call, "__aiter__"):
        assert [event async for event in call]
    else:
        assert list(call)


@pytest.mark.parametrize("form", ["a", "stream_", "astream_"])
def test_each_form_of_a_decision_has_the_same_effect(start, bank, form):
    code = "final_answer([Human.ask('Who?'), parallel(pay, [1, 2])])"
    pay = "def pay(n):\n  try: return Bank.pay(n)\n  except Exception as e: return str(e)\n"
    chat = start(follows(pay + code), tool(bank, needs_approval="pay"), Human()).conversation("c")

    async def decide(verb, *args, **options):
        await finish(getattr(chat, form + verb)(*args, **options))

    (question,) = chat.send("Go.").pending
    asyncio.run(decide("answer", question.id, "Bo", by="ana"))
    one, two = chat.pending
    asyncio.run(decide("resume"))
    asyncio.run(decide("deny", one.id, "Too much.", by="ana"))
    asyncio.run(decide("approve", two.id, arguments={"amount": 3}, by="ana"))
    (result,) = chat.results()
    answer, (denial, receipt) = result.output
    assert (answer, "Too much." in denial, receipt, bank.paid) == ("Bo", True, "receipt 3", [3])
    assert [each.by for call in result.steps[0].tool_calls for each in call.decisions] == [
        "ana"
    ] * 3


def test_a_decision_that_is_refused_leaves_the_calls_waiting(start, bank):
    model = follows("final_answer(parallel(Bank.pay, [1, 2]))")
    chat = start(model, tool(bank, needs_approval="pay")).conversation("c")
    ids = [call.id for call in chat.send("Go.").pending]
    for decide, message in [
        (lambda: chat.approve([]), "no ids"),
        (lambda: chat.deny(ids[0], 5), "takes text"),
        (lambda: chat.approve(ids[0], rest="no"), "True or False"),
        (lambda: chat.approve(ids[0], arguments=[5]), "dict by name"),
        (lambda: chat.approve(ids, arguments={"amount": 5}), "edits one call"),
        (lambda: chat.approve(ids[0], arguments={"note": threading.Lock()}), "can't enter"),
        (lambda: chat.approve(ids[0], arguments={"note": pydantic.SecretStr("x")}), "secret"),
    ]:
        with pytest.raises(ConfigError, match=message):
            decide()
    assert ([call.id for call in chat.pending], bank.paid) == (ids, [])
    assert chat.approve(ids).output == ["receipt 1", "receipt 2"]


@pytest.mark.parametrize("edit", [None, {"to": "bo"}])
def test_an_approved_call_gets_the_file_as_it_was_when_it_was_held(start, edit):
    def mail(file: File, to: str) -> list:
        return [file.name, file.data, to]

    def chat():
        model = follows("open('a.txt', 'w').write('one')\nfinal_answer(mail('a.txt', 'al'))")
        return start(model, tool(mail, needs_approval=True)).conversation("c")

    (held,) = chat().send("Go.").pending
    assert held.arguments["file"].data == b"one"
    result = chat().approve(held.id, arguments=edit)
    assert result.output == ["a.txt", b"one", "bo" if edit else "al"]


def test_an_edit_reaches_a_call_that_names_a_file_in_a_list(start):
    def mail(files: list[File], to: str) -> list:
        return [[file.data for file in files], to]

    model = follows("open('a.txt', 'w').write('one')\nfinal_answer(mail(['a.txt'], 'al'))")
    chat = start(model, tool(mail, needs_approval=True)).conversation("c")
    (held,) = chat.send("Go.").pending
    result = chat.approve(held.id, arguments=held.arguments | {"to": "bo"})
    assert result.output == [[b"one"], "bo"]
