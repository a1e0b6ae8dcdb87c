"""What a new worker does when a checkpoint can't be had, and what the store lets go of."""

import math
import sqlite3
import tracemalloc
from contextlib import closing

import pytest

from legionpy import Limits, StoreError, tool
from support.bank import Bank, FailingStore, follows

pytestmark = pytest.mark.slow

OWN = "hash(os.getcwd())"  # differs in each worker


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


@pytest.fixture
def chat(start, bank, path):
    """Each call gives the conversation as a new process would have it."""

    def chat(*snippets, **options):
        guarded = tool(bank, needs_approval="pay")
        return start(follows(*snippets), guarded, **{"store": path, **options}).conversation("c")

    return chat


def sql(path, query):
    with closing(sqlite3.connect(path)) as database, database:
        return database.execute(query).fetchall()


def stored_bytes(path):
    return sql(path, "SELECT total(length(data)) FROM legionpy_pieces")[0][0]


@pytest.mark.parametrize(
    "damage",
    ["DELETE FROM legionpy_pieces", "UPDATE legionpy_pieces SET data = zeroblob(length(data))"],
    ids=["missing", "damaged"],
)
def test_a_value_of_the_waiting_step_that_does_not_load_is_computed(chat, bank, path, damage):
    code = "import os\ntext = 'ab' * 20_000 * len({1, None})\nBank.pay(1)\nfinal_answer(len(text))"
    paused = chat(code).send("Pay.")
    assert stored_bytes(path) > 80_000
    sql(path, damage)
    assert (chat(code).approve(paused.pending[0].id).output, bank.paid) == (80_000, [1])


def test_a_value_of_the_waiting_step_that_cannot_be_computed_stops_it(chat, bank):
    code = f"import os\nrest = (n for n in [Bank.account({OWN})])\nBank.pay(1)\nnext(rest)"
    snippets = code, "final_answer(0)"
    paused = chat(*snippets).send("Pay.")
    result = chat(*snippets).approve(paused.pending[0].id)
    assert (result.steps[0].error.type, result.output, bank.paid) == ("Interrupted", 0, [1])


@pytest.mark.parametrize("name", ["all_rows", "rows"])
def test_a_lost_generator_is_reported_and_the_list_that_it_held_is_kept(chat, name):
    first = f"import os\n{name} = [{OWN}]\neach = (n for n in {name})\nfinal_answer({name})"
    snippets = first, "next(each)", f"final_answer({name})"
    made = chat(*snippets).send("Make.").output
    result = chat(*snippets).send("Use.")
    assert ("Gone: each." in result.steps[0].error.message, result.output) == (True, made)


def test_a_value_whose_tool_result_the_store_has_lost_is_reported(start, path):
    def fetch() -> str:
        return "a" * 100_000

    snippets = "n = len({1, None})\nfinal_answer(0)", "rest = (c for c in fetch())\nfinal_answer(0)"
    snippets += "next(rest)", "final_answer(n)"

    def send():
        return start(follows(*snippets), fetch, store=path).conversation("c").send("Go.")

    send(), send()
    sql(path, "DELETE FROM legionpy_pieces")
    result = send()
    assert ("Gone: rest" in result.steps[0].error.message, result.output) == (True, 2)


def test_a_store_of_your_own_gets_an_equal_input_once(chat, store):
    own, snippets = FailingStore(store, math.inf, False), ["final_answer(len(data) + n)"] * 4
    for n in range(3):
        chat(*snippets, store=own).send("Go.", inputs={"data": "a" * 3_000_000, "n": n})
    assert chat(*snippets, store=own).send("Go.").output == 3_000_002
    assert sum(map(len, store.read("c"))) < 5_000_000


def test_values_that_were_stored_within_a_step_are_let_go_when_superseded(chat, path):
    snippets = [
        f"import os\ntext = '{n}' * 50_000 * len({{1, None}})\nBank.balance()" for n in range(4)
    ]
    chat(*snippets, "final_answer(0)").send("Go.")
    assert 100_000 < stored_bytes(path) < 200_000


def test_a_deleted_value_is_let_go_once_it_is_too_old_for_a_fork(chat, path):
    snippets = "text = 'a' * 50_000 * len({1, None})\nfinal_answer(0)", "del text\nfinal_answer(0)"
    chat(*snippets).send("Make.")
    later = chat(*snippets, *["final_answer(0)"] * 10)
    later.send("Delete.")
    assert stored_bytes(path) > 100_000
    for _ in range(10):
        later.send("Go on.")
    assert stored_bytes(path) == 0


def test_inputs_are_let_go_once_they_are_superseded(chat):
    limits = Limits(journal_mb=1)
    conversation = chat(*["final_answer(data[0])"] * 12, limits=limits)
    conversation.send("Use.", inputs={"data": b"-"})
    tracemalloc.start()
    try:
        for n in range(10):
            assert conversation.send("Use.", inputs={"data": bytes([n]) * 2**20}).output == n
        assert tracemalloc.get_traced_memory()[0] < 5 * 2**20
    finally:
        tracemalloc.stop()


def test_a_step_has_its_time_limit_again_once_it_has_caught_up(start, store):
    bank, limits = Bank(), Limits(seconds=0.3)
    snippets = "Bank.pay(1)\nimport time\ntime.sleep(5)", "final_answer(0)"
    lost = FailingStore(store, 4, True)  # just after the call's outcome
    with pytest.raises(StoreError):
        start(follows(*snippets), bank, store=lost).conversation("c").send("Pay.")
    result = start(follows(*snippets), bank, limits=limits).conversation("c").resume()
    assert (result.steps[0].error.type, bank.paid) == ("TimeoutError", [1])
