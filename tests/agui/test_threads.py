"""Drops, resends, edits, cancelling and shutting down."""

import asyncio

import pytest

from legionpy import Runs, tool
from legionpy._agui import following, threads
from legionpy.testing import ScriptedModel
from support.agui import Chat, said, until
from support.scripts import py

PAY = ScriptedModel.call("pay", amount=5)


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(following, "POLL_SECONDS", 0.02)


def after(event, reply):
    async def wait(_):
        await event.wait()
        return reply

    return wait


def texts(request):
    return [message.text for message in request.messages]


def statuses(chat):
    ids = chat.app.conversation_ids(chat.thread, identity=chat.user)
    return [result.status for result in chat.agent.conversation(ids[-1], identity="ann").results()]


@pytest.mark.parametrize("is_stored", [True, False])
async def test_a_drop_cancels_nothing_and_a_resend_repeats_nothing(serve, pay, paid, is_stored):
    go_on, options = asyncio.Event(), {} if is_stored else {"store": None}
    chat = serve([PAY, after(go_on, "Paid.")], tools=[pay], mode="tools", **options)
    first = chat.start("Pay.")
    await until(lambda: len(chat.requests) == 2)
    await first.drop()
    second = chat.post()
    await until(lambda: second.events.of("TOOL_CALL_RESULT"))
    await second.drop()
    go_on.set()
    await until(lambda: statuses(chat) == ["done"])
    events = await chat.run()
    assert (events.text, events.outcome) == ("Paid.", "success")
    assert paid == [5] and len(chat.requests) == 2


@pytest.mark.slow
async def test_the_same_message_at_two_servers_at_once_runs_once(serve, pay, paid, store_url):
    model = ScriptedModel([PAY, "Paid."])
    chats = [serve(model, tools=[pay], mode="tools", store=store_url) for _ in range(2)]
    message = said("Pay.")
    runs = await asyncio.gather(*(chat.run(messages=[message], runId="r") for chat in chats * 2))
    assert [events.text for events in runs] == ["Paid."] * 4 and paid == [5]


@pytest.mark.slow
async def test_another_server_follows_a_turn_and_can_cancel_it(serve, pay, store_url):
    go_on, options = asyncio.Event(), {"tools": [pay], "mode": "tools", "store": store_url}
    chat, other = serve([PAY, after(go_on, PAY)], **options), serve([], **options)
    first = chat.start("Pay.")
    await until(lambda: len(chat.requests) == 2)
    second = other.post()
    await until(lambda: second.events.of("TOOL_CALL_RESULT"))
    assert (await other.post("/cancel").end()).status == 204
    assert (await other.finish(second)).outcome == "cancelled"
    go_on.set()
    events = await chat.finish(first)
    assert events.outcome == "cancelled" and len(events.of("TOOL_CALL_RESULT")) == 1
    assert other.requests == [] and chat.messages == other.messages


async def test_a_cancelled_turn_ends_its_stream_and_the_chat_goes_on(serve):
    chat = serve([after(asyncio.Event(), "Never."), "Hello."])
    exchange = chat.start("Wait.")
    await until(lambda: chat.requests)
    await Chat(chat.app, "bob").post("/cancel").end()
    assert statuses(chat) == ["running"]
    await chat.post("/cancel").end()
    assert (await chat.finish(exchange)).outcome == "cancelled"
    assert (await chat.say("Hi.")).text == "Hello."


async def test_a_message_waits_for_the_turn_that_its_client_has_dropped(serve):
    chat = serve([after(go_on := asyncio.Event(), "One."), "Two."])
    first = chat.start("1?")
    await until(lambda: chat.requests)
    await first.drop()
    second = chat.start("2?")
    await asyncio.sleep(0.05)
    go_on.set()
    assert (await chat.finish(second)).text == "Two."
    assert chat.words == ["1?", "One.", "2?", "Two."]


@pytest.mark.parametrize("closed", ["app", "agent", "loop"])
def test_shutting_down_leaves_a_turn_for_the_next_server(serve, pay, paid, closed):
    chat = serve([PAY, after(asyncio.Event(), "Never.")], tools=[pay], mode="tools")

    async def first_life():
        exchange = chat.start("Pay.")
        await until(lambda: len(chat.requests) == 2)
        if closed != "loop":
            await getattr(chat, closed).__aexit__()
            assert (await exchange.end()).events.outcome == "unavailable"

    asyncio.run(first_life())
    again = serve(["Paid."], tools=[pay], mode="tools")
    assert statuses(again) == ["running"]
    assert asyncio.run(again.run()).text == "Paid."
    assert again.words == ["Pay.", "Paid."] and paid == [5]


@pytest.mark.parametrize("is_stored", [True, False])
@pytest.mark.slow
async def test_an_edit_goes_back_to_the_variables_and_messages_of_then(serve, is_stored):
    snippets = ["x = 1\nfinal_answer(x)", *(f"x += {n}\nfinal_answer(x)" for n in (10, 20, 30, 5))]
    chat = serve(map(py, snippets), **{} if is_stored else {"store": None})
    await chat.say("Start.")
    start = chat.messages
    await chat.say("Add ten.")
    first_branch, tens = chat.messages, chat.messages[len(start)]
    assert (await chat.run(messages=[*start, said("Add twenty.")])).text == "21"
    assert "Add ten." not in texts(chat.requests[-1])
    assert (await chat.run(messages=[*start, said("Add thirty.", tens["id"])])).text == "31"
    assert chat.words == ["Start.", "1", "Add thirty.", "31"]
    assert (await chat.run(messages=[*first_branch, said("Add five.")])).text == "16"
    assert chat.words == ["Start.", "1", "Add ten.", "11", "Add five.", "16"]


async def test_regenerating_is_told_from_a_resend(serve):
    chat, asked = serve(["One.", "Two.", "More.", "Three."]), [said("Pick.")]
    assert (await chat.run(messages=asked, runId="a")).text == "One."
    assert (await chat.run(messages=asked, runId="a")).text == "One."
    assert (await chat.run(messages=asked, runId="b")).text == "Two."
    assert texts(chat.requests[-1]) == ["Pick."]
    await chat.say("Go on.")
    await chat.run(messages=asked)
    assert chat.words == ["Pick.", "Three."]

    Runs(chat.agent.store).delete(chat.app.conversation_ids("t", identity="ann")[0])
    await chat.run(messages=[])
    assert chat.words == ["Pick.", "Three."]


async def test_the_same_words_never_replace_a_turn_that_had_an_effect(serve, pay, paid):
    chat = serve([PAY, "Paid.", PAY, "Paid it."], tools=[pay], mode="tools")
    asked = [said("Pay.")]
    await chat.run(messages=asked)
    for again in (asked, [said("Pay.")]):
        assert (await chat.run(messages=again)).outcome == "has_effects"
        assert chat.words == ["Pay.", "Paid."]
    assert (await chat.run(messages=[said("Pay, please.")])).text == "Paid it."
    assert (await chat.run(messages=asked)).outcome == "has_effects"  # late, from the old branch
    assert paid == [5]


async def test_messages_that_we_have_no_record_of_are_quoted_once_as_the_users_own(serve):
    chat = serve(["Blue.", "Bye."])
    chat.messages = [
        said("Name a colour."),
        {"id": "a", "role": "assistant", "content": "Red."},
        said("Another."),
    ]
    await chat.run()
    [message] = chat.requests[0].messages
    assert message.role == "user" and message.text.startswith("Another.")
    assert '{"from": "assistant", "text": "Red."}' in message.text
    await chat.say("Thanks.")
    assert texts(chat.requests[1])[-1] == "Thanks."
    assert chat.words == ["Name a colour.", "Red.", "Another.", "Blue.", "Thanks.", "Bye."]


async def test_a_front_end_may_give_our_messages_its_own_ids(serve):
    chat = serve(["One.", "Two."])
    await chat.say("1?")
    chat.messages[1]["id"] = "theirs"
    await chat.say("2?")
    assert texts(chat.requests[1]) == ["1?", "One.", "2?"]


async def test_without_a_store_the_oldest_threads_are_forgotten(serve, monkeypatch):
    monkeypatch.setattr(threads, "MOST_UNSTORED", 2)
    app = serve(lambda _: "Hi.", store=None).app
    for thread in "abc":
        await Chat(app, thread=thread).say("Hi.")
    assert [len(app.conversation_ids(thread, identity="ann")) for thread in "abc"] == [0, 1, 1]


@pytest.mark.parametrize("keeps_id", [True, False])
async def test_a_tab_that_missed_an_edit_attaches_and_does_not_undo_it(serve, keeps_id):
    chat = serve(["One.", "Two."])
    await chat.say("1?")
    stale = chat.messages
    await chat.run(messages=[said("2?", stale[0]["id"] if keeps_id else None)])
    assert (await chat.run(messages=stale)).outcome == "success"
    assert chat.words == ["2?", "Two."] and len(chat.app.conversation_ids("t", identity="ann")) == 2


async def test_the_app_can_be_entered_again(serve):
    chat = serve(["One.", "Two."])
    for answer in ("One.", "Two."):
        async with chat.app:
            assert (await chat.say("Count.")).text == answer


async def test_a_message_is_an_edit_only_if_no_reply_follows_it(serve):
    chat = serve(["One.", "Two."])
    await chat.say("1?")
    asked, answer = chat.messages
    await chat.run(messages=[asked | {"content": "(shortened)"}, answer])
    assert chat.words == ["1?", "One."]
    await chat.run(messages=[asked | {"content": "2?"}, {"id": "x", "role": "assistant"}])
    assert chat.words == ["2?", "Two."]


async def test_a_first_message_is_cancelled_before_it_is_stored(serve):
    is_building = asyncio.Event()

    async def context_for(_):
        is_building.set()
        await asyncio.Event().wait()

    chat = serve([], context_for=context_for)
    exchange = chat.start("Pay.")
    await is_building.wait()
    await chat.post("/cancel").end()
    assert (await chat.finish(exchange)).outcome == "cancelled"


@pytest.mark.parametrize(("read_only", "answer"), [(True, "Two."), (False, "One.")])
async def test_a_front_end_may_regenerate_by_taking_out_only_the_last_message(
    serve, pay, read_only, answer
):
    chat = serve([PAY, "One.", "Two."], tools=[tool(pay, read_only=read_only)], mode="tools")
    await chat.say("Look.")
    await chat.run()
    assert chat.words == ["Look.", "One."]
    assert (await chat.run(messages=chat.messages[:-1])).outcome == "success"
    assert chat.words == ["Look.", answer]
