"""Conversations that release 0.1.0 left unfinished are finished by today's code."""

import pytest

from legionpy import Runs
from support.bank import outcomes
from support.old_store import restore
from support.release_shop import Colour, Customer, Order, Point, Rank, Speed
from support.release_store import SCRIPTS, opened
from support.scripts import writes


@pytest.fixture
def old_store(store_url):
    return restore(store_url)


def approve(chat):
    return chat.approve(chat.pending[0].id)


def errors(result):
    """By step. `VariablesLost` would be among them."""
    return {step.number: step.error.type for step in result.steps if step.error}


def test_it_can_be_read(old_store):
    failed = {"crash", "json-crash", "failed"}
    with Runs(old_store) as runs:
        listed = {info.id: info.status for info in runs.find()}
        assert listed == {name: "failed" if name in failed else "paused" for name in SCRIPTS}
        assert all(runs.read(name)[-1].steps and runs.export(name) for name in SCRIPTS)


def test_a_loop_of_approvals(old_store):
    with opened("loop", old_store) as (chat, effects):
        drawn = chat.results()[0].output
        assert approve(chat).pending[0].arguments == {"amount": 40}
        result = approve(chat)
    receipts = ["refunded 10", "denied", "refunded 30", "refunded 40"]
    assert (errors(result), result.output) == ({}, [drawn, 1, 4, receipts])
    assert effects == [("refund", 30), ("pay", 41), ("refund", 40)]


def test_a_subagent(old_store):
    with opened("subagent", old_store) as (chat, effects):
        (question,) = approve(chat).pending
        result = chat.answer(question.id, "7")
    report = ["paid 2", "refunded 20", "paid 7"]
    assert (errors(result), result.output) == ({}, ["paid 1", report, "paid 3"])
    assert effects == [("refund", 20), ("pay", 7), ("pay", 3)]


def test_a_fork_has_its_variables_and_repeats_none_of_its_effects(old_store):
    model = writes("final_answer([drawn, next(numbers), shop.pay(11)])")
    with opened("loop", old_store, model) as (chat, effects):
        result = chat.fork(1).send("Again.")
        assert (result.output, effects) == ([chat.results()[0].output, 2, "paid 11"], [])
    with opened("subagent", old_store, writes("shop.pay(2)")) as (chat, effects):
        (held,) = chat.fork(0).send("Pay as the clerk did.").pending
        assert (held.arguments, effects) == ({"amount": 2}, [])


def test_records(old_store):
    with opened("records", old_store) as (chat, effects):
        approve(chat)
        result = approve(chat)
    assert errors(result) == {}
    assert result.output == {
        "shipped": ["shipped 1", "shipped 3"],
        "order": [1, "packed", ["tea", "jam"], "order 1", "order 1"],
        "customer": ["ana", "ana@example.org", "fragile"],
        "depot": [3, 4],
        "box": 2,
        "enums": ["RED", "fast", 3, True, 1, 2],
        # As 0.1.0 computed these, which isn't always as Python would.
        "then": [[False, True, True, True], "cancelled", 2, ["open", ["rice"]]],
    }
    packed = Order(1, Colour.RED, ["tea", "jam"], "packed")
    ana = Customer(name="ana", email="ana@example.org", speed=Speed.FAST)
    new, bo = Order(3, Colour.BLUE, ["oil"]), Customer(name="bo")
    expected = [
        ("ship", packed, ana, Point(3, 4), Colour.RED, Speed.FAST, Rank.HIGH),
        ("ship", new, bo, Point(5, 6), Colour.BLUE, Speed.SLOW, Rank.LOW),
    ]
    assert repr(effects) == repr(expected)  # which compares the types too


def test_handles(old_store):
    with opened("handles", old_store) as (chat, effects):
        result = approve(chat)
    assert errors(result) == {2: "TypeError"}  # what 0.1.0 made of an error inside `with`
    assert result.output == [2, "inside", ["tea", "jam", "oil"], "refunded 2", "dead", 2]
    assert effects == [("refund", 2), ("add", "egg")]


def test_headers(old_store):
    with opened("headers", old_store) as (chat, effects):
        result = approve(chat)
    found = ["text/csv", None, False]  # as 0.1.0 computed it
    assert errors(result) == {}
    assert result.output == [found, "text/csv", ["Content-Type", "ETag"], "refunded 7"]
    assert effects == [("refund", 7)]


def test_pandas(old_store):
    with opened("pandas", old_store) as (chat, effects):
        result = approve(chat)
    assert (errors(result), result.output) == ({}, [2, {"north": 16, "south": 7}, [10, 14, 22], 1])
    assert effects == [("publish", {"region": ["north", "south"], "amount": [16, 7]})]


def test_asyncio(old_store):
    with opened("asyncio", old_store) as (chat, effects):
        result = approve(chat)
    settled = ["told cy", ["refunded 5", "told di"]]
    assert (errors(result), result.output) == ({}, [["told ana", "told bo"], settled, "told ed"])
    assert effects == [("refund", 5), ("notify", "di"), ("notify", "ed")]


def test_steps_that_failed_at_os_and_open_fail_there_again(old_store):
    with opened("refused", old_store) as (chat, effects):
        result = approve(chat)
    assert errors(result) == {2: "ModuleNotFoundError", 4: "NameError"}
    assert result.output == ["paid 1", "before", ["paid 1", "before"], True, "refunded 2"]
    assert effects == [("refund", 2)]


def test_a_crash_in_a_call(old_store):
    with opened("crash", old_store) as (chat, effects):
        result = chat.resume()
    assert errors(result) == {2: "OutcomeUnknown"}
    assert outcomes(result.steps[1]) == ["returned", "unknown"]
    assert (result.output, effects) == (["paid 1", ["paid 2"], "told ana"], [("notify", "ana")])


def test_a_model_that_was_down(old_store):
    with opened("failed", old_store) as (chat, effects):
        result = chat.resume()
    assert (errors(result), result.output, effects) == ({}, ["paid 1", "paid 2"], [("pay", 2)])


def test_json_calls_that_wait(old_store):
    with opened("json", old_store) as (chat, effects):
        assert [call.name for call in chat.pending] == ["shop.ship", "shop.refund"]
        approve(chat)
        result = chat.deny(chat.pending[0].id, "No.")
    assert outcomes(result.steps[1]) == ["returned", "returned", "refused"]
    order, bo = Order(1, Colour.RED, ["tea"]), Customer(name="bo")
    expected = [("ship", order, bo, Point(5, 6), Colour.BLUE, Speed.FAST, Rank.LOW)]
    assert (result.output, repr(effects)) == ("Shipped.", repr(expected))


def test_a_crash_in_a_json_call(old_store):
    with opened("json-crash", old_store) as (chat, effects):
        result = chat.resume()
    assert outcomes(result.steps[0]) == ["returned", "unknown", "returned"]
    assert (result.output, effects) == ("Checked.", [])
