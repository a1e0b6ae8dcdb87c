import asyncio
import contextlib
import re
import threading

import pytest

from legionpy import Agent, ModelError, RateLimit, tool
from legionpy._agent.agent import registry_of
from legionpy._base.driver import finish
from legionpy._base.runtime import Runtime
from legionpy._ui.desk import LocalDesk, Recipient
from legionpy.testing import ScriptedModel
from support.ui import addresses, obedient, served, until, words


def test_an_approval_runs_the_call_once_however_often_it_is_pressed(visitor, till):
    id = visitor.start("do final_answer(Till.pay(7, 'x' * 5000 + 'end'))", identity="ann")
    page = visitor.sees(id, "Approve Till.pay?")
    assert "x" * 5000 + "end" in words(page[page.index('class="pending"') :])
    assert till.paid == []
    assert visitor.press(page, "approve").status_code == 303
    assert "approved" in visitor.sees(id, "Answer paid")
    assert "already been decided" in visitor.press(page, "approve").text
    assert till.paid == [7]


def test_a_denial_gives_the_agent_its_reason(visitor, till):
    id = visitor.start("do Till.pay(7)")
    visitor.press(visitor.sees(id, "Approve"), "deny", text="Too much")
    assert "Too much" in visitor.sees(id, "Answer Finished.")
    assert till.paid == []


def test_a_question_is_answered_and_the_conversation_goes_on(visitor):
    id = visitor.start("do colour = Human.ask('Which colour?')")
    page = visitor.sees(id, "The agent asks Which colour?")
    assert "The answer is empty" in visitor.press(page, "answer", text=" ").text
    visitor.press(page, "answer", text="Deep\r\nblue")
    visitor.press(visitor.sees(id, "Answer Finished."), "send", text="do final_answer([colour])")
    visitor.sees(id, r"Answer ['Deep\nblue']")


def test_a_sub_agents_call_is_decided_in_its_parent(visitor, till):
    id = visitor.start("do final_answer(Subagents.run('clerk', 'do final_answer(Till.pay(9))'))")
    page = visitor.sees(id, "From a sub-agent")
    nested = addresses(page, "data-src")[1]
    assert "Till.pay(amount=9" in words(visitor.get(nested).text)
    assert "<form" not in visitor.get(nested.partition("&")[0]).text
    visitor.press(page, "approve")
    visitor.sees(id, "Answer paid")
    assert "Answer paid" in words(visitor.get(nested).text)
    assert till.paid == [9]


def test_a_form_that_is_sent_twice_makes_one_turn(visitor, agent):
    id = visitor.start("Twice", key="same")
    assert visitor.start("Twice", key="same") == id
    page = visitor.sees(id, "Answer")
    for text in ("Again", "Again", "Changed"):
        assert visitor.press(page, "send", text=text).status_code == 303
    tasks = [result.task for result in agent.conversation(id).results()]
    assert tasks == ["Twice", "Again", "Changed"]


def test_a_refused_message_comes_back_with_the_reason(visitor):
    id = visitor.start("do Till.pay(1)")
    page = visitor.sees(id, "Approve")
    refused = visitor.press(page, "send", text="A long <letter>")
    assert refused.status_code == 409
    assert "unfinished turn" in refused.text and "A long &lt;letter&gt;" in refused.text
    assert visitor.press(page, "send", text=" ").status_code == 400
    assert visitor.press(page, "send", text="x" * 2**21).status_code == 413
    visitor.press(page, "cancel")
    assert "Approve Till" not in words(visitor.sees(id, "The turn was cancelled."))


def test_cancel_on_an_old_page_leaves_a_later_turn_alone(visitor, agent):
    chat = agent.conversation()
    chat.send("do Till.pay(1)")
    old = visitor.page(chat.id)
    chat.cancel()
    chat.send("do Till.pay(2)")
    assert "for an earlier turn" in visitor.press(old, "cancel").text
    assert agent.store.info(chat.id).status == "paused"


def test_a_running_turn_is_seen_and_cancelled(visitor, till):
    id = visitor.start("do Till.wait()\nTill.echo('later')")
    assert till.entered.wait(90)
    page = visitor.sees(id, "Till.wait() running")
    assert visitor.press(page, "cancel").status_code == 303
    till.released.set()
    assert "value='later'" not in words(visitor.sees(id, "The turn was cancelled."))


def test_a_failed_turn_says_why_and_can_be_tried_again(agent):
    model = ScriptedModel([ModelError("Overloaded."), RuntimeError("key=secret"), "Recovered."])
    flaky = Agent(model, "flaky", store=agent.store, rate_limit=RateLimit(steps=1))
    with flaky, served(agent.store, flaky) as visitor:
        id = visitor.start("Go", "flaky", identity="bo")
        visitor.sees(id, "Overloaded.")
        visitor.press(visitor.sees(id, "Try again"), "resume")
        assert "secret" not in visitor.sees(id, "has the details")
        visitor.press(visitor.sees(id, "Try again"), "resume")
        page = visitor.sees(id, "Answer Recovered.")
        assert "has the details" not in page
        limited = visitor.press(page, "send", text="One more")
        assert limited.status_code == 429 and "One more" in limited.text


def test_stopping_the_page_lets_a_tool_finish_and_leaves_the_turn_to_resume(agent, till):
    offered = tool(till, only=["wait", "pay"])
    with Agent(obedient(), "stopped", [offered], store=agent.store) as stopped:
        with served(agent.store, stopped) as visitor:
            id = visitor.start("do Till.pay(1)\nTill.wait()\nTill.pay(2)", "stopped")
            assert till.entered.wait(90)
            stop = registry_of(stopped).open(id, None).stored.running
            release = threading.Thread(
                target=lambda: until(lambda: stop.kind) and till.released.set()
            )
            release.start()
        release.join()
        assert (agent.store.info(id).status, till.paid) == ("running", [1])
        with served(agent.store, stopped) as visitor:
            visitor.press(visitor.page(id), "resume")
            assert "→ released" in visitor.sees(id, "Answer Finished.")
    assert till.paid == [1, 2]


def test_stopping_the_page_does_not_wait_for_a_context(agent):
    entered, outcomes = threading.Event(), []

    async def context_for(identity):
        entered.set()
        await asyncio.sleep(60)
        outcomes.append("waited")

    def start():
        with contextlib.suppress(BaseException):  # the request goes down with the page
            desk.send(Recipient("c", "slow", "ann"), "Go.", "key")

    with Agent(obedient(), "slow", store=agent.store, context_for=context_for) as slow:
        desk = LocalDesk({"slow": slow})
        (sender := threading.Thread(target=start)).start()
        assert entered.wait(90)
        desk.close()
        sender.join()
    assert outcomes == []


def test_an_mcp_clients_conversation_can_only_be_read(visitor, agent):
    # As the MCP server does it, without the time that its SDK takes to import.
    finish(registry_of(agent).open("over-mcp", None).run_snippet("x = 1", Runtime()))
    page = visitor.page("over-mcp")
    assert "An MCP client wrote this" in page and not addresses(page, "action")
    form = '<form action="act?verb=send&id=over-mcp">'
    assert "MCP client's" in words(visitor.press(form, "send", text="Hello", key="k").text)
    assert len(agent.conversation("over-mcp").results()) == 1


def test_a_number_too_long_for_repr_does_not_break_the_page(visitor, agent, till):
    values = "[collections.deque([16**4000]), fractions.Fraction(16**4000, 3)]"
    agent.conversation("long").send(f"do import collections, fractions\nTill.echo({values})")
    page = (
        words(visitor.page("long"))
        + visitor.get("text", id="long", step=1, call=0, part="result").text
    )
    assert "0x1000" in page and "a Fraction with a number too long to show" in page


def test_the_page_says_who_decided_and_what_they_changed(visitor, agent):
    chat = agent.conversation()
    (call,) = chat.send("do final_answer(Till.pay(7))").pending
    chat.approve(call.id, arguments={"amount": 5}, by="<b>ana</b>")
    page = visitor.page(chat.id)
    assert "<b>ana" not in page and "Till.pay(amount=5)" in words(page)
    assert re.search(r"approved by <b>ana</b>, 20.*edited from \(amount=7\)", words(page))


@pytest.mark.slow
def test_a_decision_is_kept_while_a_call_is_running(visitor, till, monkeypatch):
    monkeypatch.setattr("legionpy._agent.decisions.PATIENCE_SECONDS", 0)
    id = visitor.start("do final_answer(parallel(lambda f: f(), [Till.wait, lambda: Till.pay(7)]))")
    assert visitor.press(visitor.sees(id, "Approve Till.pay?"), "approve").status_code == 303
    assert "Approve Till.pay?" not in words(
        visitor.sees(id, "Waiting for the call that is running")
    )
    till.released.set()
    visitor.sees(id, "Answer ['released', 'paid']")


def test_a_form_that_the_page_would_not_send_does_nothing(visitor, agent, till):
    id = agent.run("do Subagents.run('clerk', 'do Till.pay(9)')").conversation_id
    (held,) = agent.conversation(id).pending
    (child,) = agent.conversation(id).results()[0].steps[0].tool_calls[0].children
    for fields, status, message in [
        ({"verb": "send", "text": "Hello"}, 400, "has no key"),
        ({"verb": "accept", "pending": held.id}, 400, "names no action"),
        ({"verb": "edit", "pending": "other"}, 404, "no longer waits"),
        ({"verb": "approve", "pending": held.id, "id": child}, 400, "Continue its parent"),
    ]:
        headers = {"Origin": visitor.origin}
        refused = visitor.http.post(visitor.home + "act", data={"id": id} | fields, headers=headers)
        assert (refused.status_code, message in refused.text) == (status, True), fields
    assert (agent.conversation(id).pending, till.paid) == ([held], [])
