"""After an interruption, a call that may repeat an effect is held, and plainly new work goes on."""

from dataclasses import dataclass

import pytest

from legionpy import Limits, Sandbox, tool
from legionpy.models import Reply
from legionpy.testing import ScriptedModel
from support.bank import Bank, Crash, crashing, follows, outcomes

KILL = "\nbytearray(2**30)"
IDS = [f"0b9f6c1e-52d7-4a38-9c0{n}-7d3e5f21a84{n}" for n in range(1, 5)]


@dataclass
class Row:
    id: int
    status: str


class Desk:
    """Its third refund is in flight when the host dies."""

    def __init__(self):
        self.done, self._keys = [], iter(range(10**6))

    def refund(self, order, extra=None, reason=None):
        self.done.append(getattr(order, "id", order))
        if len(self.done) == 3:
            raise Crash
        return f"refunded {extra}"

    def orders(self):
        return IDS

    def rows(self) -> list[Row]:
        return [Row(n, "refunded" if n in self.done else "paid") for n in range(1, 5)]

    def new_key(self):
        return {"key": f"k{next(self._keys):07x}9a"}


def loop(orders, call):
    return f"""
import datetime, random, time, uuid
for order in {orders}:
    try:
        Desk.refund({call})
    except PermissionError as error:
        print(error)"""


@pytest.mark.parametrize(
    ("first", "again"),
    [
        *(
            (f"order, {extra}",) * 2
            for extra in (
                "str(uuid.uuid4())",
                "uuid.uuid4()",
                "uuid.uuid4().hex[:8]",
                "random.randbytes(12).hex()",
                "random.randint(1, 999)",
                "f'req-{random.randrange(10**6)}'",
                "time.time()",
                "time.time_ns()",
                "datetime.datetime.now()",
                "datetime.datetime.now().isoformat()",
                "{'meta': {'sent': time.time(), 'by': 'agent'}}",
                "Desk.new_key()['key']",
            )
        ),
        ("order, 'It came broken'", "order, 'Broken on arrival'"),
        ("order, 'damaged'", "order, 'broken'"),
        ("order, reason='damaged'", "order, reason=f'retry {order}'"),
        ("order", "order, reason='retry'"),
        ("order, 10", "order, 9.5"),
    ],
)
@pytest.mark.parametrize("orders", ["range(1, 5)", "Desk.orders()", "Desk.rows()", "'abcd'"])
def test_a_loop_that_is_sent_again_doubles_nothing_and_finishes(start, orders, first, again):
    desk = Desk()
    offered = tool(desk, read_only=["orders", "rows", "new_key"])
    model = follows(loop(orders, first), loop(orders, again) + "\n# again", Reply("Done."))
    with crashing():
        start(model, offered).conversation("c").send("Refund them.")
    result = start(model, offered, approver=lambda _: False).conversation("c").resume()
    assert result.status == "done"
    assert len(set(desk.done)) == len(desk.done) == 4


def test_the_person_is_shown_the_call_that_may_be_repeated_and_can_allow_it(start, bank):
    model = follows("Bank.pay(5, 'For tea')" + KILL, "final_answer(Bank.pay(5, 'For the tea'))")
    chat = start(model, bank, limits=Limits(memory_mb=64)).conversation()
    (pending,) = chat.send("Pay.").pending
    assert "Bank.pay(amount=5, note='For tea')" in pending.question
    assert (chat.approve(pending.id).output, bank.paid) == ("receipt 5", [5, 5])
    assert bank.keys[0] != bank.keys[1]


def send(to, body="", cc=()):
    return "sent"


@pytest.mark.parametrize(
    ("first", "second", "is_held"),
    [
        ("'ann@a.example', 'Hi Ann'", "'bob@a.example', 'Hi Bob'", False),
        ("'ann@a.example', 'Hi Ann'", "'ANN@a.example', 'Hello Ann'", True),
        ("'Ann Lee'", "'Bob Ray'", False),
        ("['a1', 'b2']", "['c3']", False),
        ("['a1', 'b2']", "['c3', 'b2']", True),
        ("7", "'7'", True),
        ("'team', cc=7", "'team', cc=8", False),
    ],
)
def test_what_counts_as_new_work(start, first, second, is_held):
    model = follows(f"send({first})" + KILL, f"final_answer(send({second}))")
    result = start(model, send, limits=Limits(memory_mb=64)).run("Write to Ann Lee and Bob Ray.")
    assert result.status == ("paused" if is_held else "done")


def test_json_calls_are_held_too(start):
    bank = Bank(crash_after=[2])
    first = ScriptedModel.calls(("Bank_pay", {"amount": 2, "note": "For tea"}))
    again = ScriptedModel.calls(*(("Bank_pay", {"amount": n, "note": "Again"}) for n in (2, 3)))
    model = follows(first, again)
    with crashing():
        start(model, bank, mode="tools").conversation("c").send("Pay.")
    paused = start(model, bank, mode="tools").conversation("c").resume()
    assert (outcomes(paused.steps[1]), bank.paid) == (["open", "returned"], [2, 3])


def test_a_turn_after_one_that_was_cut_short_asks_before_it_repeats_anything(start):
    bank = Bank(crash_after=[2])
    model = follows("Bank.pay(1), Bank.pay(2)", "Bank.pay(3), Bank.pay(1)")
    chat = start(model, bank).conversation("c")
    with crashing():
        chat.send("Pay.")
    assert chat.send("Try again.").status == "paused"
    assert bank.paid == [1, 2, 3]


def test_objects_that_are_fetched_again_are_told_apart_by_how_they_were_fetched(start):
    bank = Bank(crash_after=[1])
    model = follows("Bank.account(1).close()", "Bank.account(2).close()\nBank.account(1).close()")
    with crashing():
        start(model, bank).conversation("c").send("Close.")
    assert start(model, bank).conversation("c").resume().status == "paused"
    assert bank.paid == [1, 2]


class Ledger:
    def __init__(self, stored):
        self._stored, self._new = stored, []

    def __enter__(self):
        return self

    def write(self, n: int):
        self._new.append(n)

    def __exit__(self, kind, *_):
        self._stored += self._new if kind is None else []


def test_work_that_a_with_block_undid_is_not_answered_from_the_record():
    stored, asked = [], []

    def transaction() -> Ledger:
        return Ledger(stored)

    code = "with transaction() as t:\n    t.write(1)\n"
    limits = Limits(memory_mb=64)
    with Sandbox([transaction], limits=limits, approver=lambda p: not asked.append(p)) as box:
        assert box.run(f"{code}    bytearray(2**30)").rolled_back
        assert box.run(code).error is None
    assert stored == [1]
    assert [each.name for each in asked] == ["transaction", "transaction.Ledger.write"]


def test_work_in_a_with_block_that_ended_well_is_answered_from_the_record(bank):
    def lock() -> Ledger:
        return Ledger([])

    code = "with lock():\n    Bank.pay(1)"
    with Sandbox([tool(lock, idempotent=True), bank], limits=Limits(memory_mb=64)) as box:
        assert box.run(code + KILL).rolled_back
        assert (box.run(code).error, bank.paid) == (None, [1])


def test_a_sandbox_stops_suspecting_after_ten_steps():
    with Sandbox([send], limits=Limits(memory_mb=64)) as box:
        box.run("send('a first text')" + KILL)
        refused = [bool(box.run("send('another text')").error) for _ in range(11)]
    assert refused == [True] * 10 + [False]


@pytest.mark.parametrize("mode", ["printed", "passed"])
def test_an_approved_call_runs_once_as_it_was_shown_although_its_step_cannot_be_replayed(
    start, mode
):
    seen = []

    def pay(amount: int, note: str = "") -> str:
        seen.append((amount, note))
        return f"receipt-{amount}"

    now = "str(pd.Timestamp.now())"
    model = follows(
        "import pandas as pd\n" + (f"print({now})" if mode == "printed" else ""),
        f"parallel(lambda n: pay(n, {now}), [1, 2, 3])",
        Reply("Done."),
    )

    def chat():
        return start(model, tool(pay, needs_approval=True), allow=["pandas"]).conversation("c")

    first, second, third = chat().send("Pay.").pending
    assert chat().approve(second.id).pending == [first, third]
    assert seen == [(2, second.arguments["note"])]
    chat().deny(third.id, "Too much.")
    assert chat().approve(first.id).output == "Done."
    assert seen == [(2, second.arguments["note"]), (1, first.arguments["note"])]
    told = model.requests[-1].messages[-1].text
    assert all(text in told for text in ("'receipt-1'", "'receipt-2'", "Too much.", "are gone"))
    assert "as they were" not in told
