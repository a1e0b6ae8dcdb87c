"""After an interruption, a call that may repeat an effect is held, and plainly new work goes on."""

from dataclasses import dataclass

import pytest
from pydantic import BaseModel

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

    def keyed(self, label, order):
        return self.refund(order)

    def row(self, row):
        return self.refund(row["order"])

    def item(self, basket, order, extra):
        return self.refund(order)

    def orders(self):
        return IDS

    def rows(self) -> list[Row]:
        return [Row(n, "refunded" if n in self.done else "paid") for n in range(1, 5)]

    def new_key(self):
        return {"key": f"k{next(self._keys):07x}9a"}


def loop(orders, call):
    return f"""
import datetime, random, string, time, uuid
for order in {orders}:
    try:
        Desk.{call}
    except PermissionError as error:
        print(error)"""


COUNT, LETTERS = "range(1, 5)", "''.join(random.choices(string.ascii_lowercase, k=12))"
LOOPS = [
    ("range(501, 505)", "refund(order, str(uuid.uuid4()))", None),
    ("Desk.orders()", "refund(order, random.randint(1000, 9999))", None),
    ("Desk.rows()", "refund(order, {'sent': time.time(), 'on': datetime.datetime.now()})", None),
    ("['ann', 'bob', 'cy', 'di']", "refund(order, Desk.new_key()['key'])", None),
    (COUNT, f"keyed({LETTERS}, order)", None),
    (COUNT, "keyed(f'refund-{order}', order)", "keyed(f'refund-{order}-retry', order)"),
    (COUNT, "keyed(100 + order, order)", "keyed(200 + order, order)"),
    (COUNT, "row({'id': random.randint(1000, 9999), 'order': order})", None),
    (COUNT, "item(7, order, f'tx-{order}')", "item(7, order, f'tx-{order}-b')"),
    (COUNT, "refund(order, 10)", "refund(order, 9.5, reason='retry')"),
]


@pytest.mark.parametrize(("orders", "first", "again"), LOOPS)
def test_a_loop_that_is_sent_again_doubles_nothing_and_finishes(start, orders, first, again):
    desk = Desk()
    offered = tool(desk, read_only=["orders", "rows", "new_key"])
    model = follows(loop(orders, first), loop(orders, again or first) + "\n# again", Reply("Done."))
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


class Claim(BaseModel):
    order: int
    kind: str = ""
    request_id: str = ""


def act(a=None, b=None, **named):
    return "done"


def claim(claim: Claim):
    return "done"


def listing():
    return '{"open": ["ord_8f3a9c21", "ord_77b0e4d2"], "users": ["cy", "di"]}'


def held(start, first, second, **options):
    """Which calls of `second` are held, after a step that made those of `first` was killed."""
    prepare = "import datetime, decimal, json, random, time, uuid\nx = json.loads(listing())\n"
    model = follows(prepare + first + KILL, prepare + second, Reply("Done."))
    tools = act, claim, tool(listing, read_only=True)
    options = {"limits": Limits(memory_mb=64), "approver": lambda _: False, **options}
    steps = start(model, *tools, **options).run(TASK).steps
    assert steps[0].rolled_back and "refused" not in outcomes(steps[0])
    return [outcome == "refused" for outcome in outcomes(steps[1])[1:]]


def each(calls):
    return "\n".join(f"try: {call}\nexcept PermissionError: pass" for call in calls)


TASK = "Order 1 came late and damaged. Pay Ann Lee and Bob Ray for tea and milk, batches 1 and 2."
# A call of the interrupted step, those that may repeat it, and those that are plainly new.
PAIRS = [
    ("act(7)", ["act('7')", "act(7, timeout=60)", "act(decimal.Decimal('sNaN'))"], ["act(8)"]),
    ("act(7, timeout=30)", ["act(7, timeout=60)", "act(7.0, attempt=2)"], ["act(8, timeout=30)"]),
    ("act(1, 'damaged')", ["act(1, 'late')", "act(1, 'It broke')"], ["act(2, 'damaged')"]),
    ("act('Shipped!', 1)", ["act('Dispatched!', 1)"], ["act('Shipped!', 2)"]),
    ("act('您的订单已发货', 1)", ["act('订单已经发出', 1)"], []),
    ("act('Ann Lee', 10)", ["act('ann lee', 10, to=1)", "act('A. Lee')"], ["act('Bob Ray', 10)"]),
    ("act('ann@a.example', 'Hi')", ["act('ANN@a.example', 'Hello')"], ["act('bob@a.example')"]),
    ("act('out/q1_sales.csv')", ["act('out/q1_sales.csv', 1)"], ["act('out/q1_costs.csv')"]),
    ("act('tx-1')", ["act('tx-1-b')", "act('retry-1')", "act('a1b2c3')"], ["act('tx-2')"]),
    ("act(7, 'tx-1', key=5)", ["act(7, 'tx-2', key=6)"], []),
    ("act(batch_id=1)", [], ["act(batch_id=2)"]),
    ("act([1, 2])", ["act([3, 2])", "act(range(1, 3))", "act([3, 'x y'])"], ["act((3, 4))"]),
    ("act({'tea': 1})", ["act({'tea': 1, 'milk': 2})"], ["act({'milk': 2})"]),
    ("act({'id': 'a-1', 'n': 5})", ["act({'id': 'b-1', 'n': 5})"], ["act({'id': 'a-2', 'n': 6})"]),
    ("act('A', '2027-01-04 10:00')", ["act('A', '2027-01-04 10:05')"], ["act('A', '2027-01-05')"]),
    ("act(1, datetime.date.today())", ["act(1, datetime.date(2020, 1, 1))"], []),
    ("act(1, x['open'][0])", ["act(1, x['open'][0], c=1)"], ["act(1, x['open'][1])"]),
    ("act(1, x['users'][0])", [], ["act(1, x['users'][1])"]),
    ("act(random.randint(100, 9999), 1)", ["act(random.randint(10**4, 10**5), 1)"], []),
    ("act(1, b'a', c=1j)", ["act(1, b'b', c=2j)"], []),
    (
        "claim({'order': 1, 'kind': 'late', 'request_id': '5'})",
        ["claim({'order': 1, 'kind': 'damaged', 'request_id': '6'})"],
        ["claim({'order': 2, 'kind': 'late'})"],
    ),
    # An amount that was one call's own doesn't hold a call whose subject is known to be another.
    ("act('tea', 10), act('milk', 20)", ["act('green tea', 10)"], ["act('Ann Lee', 10)"]),
]


@pytest.mark.parametrize(("first", "repeats", "new"), PAIRS, ids=[pair[0] for pair in PAIRS])
def test_what_counts_as_new_work(start, first, repeats, new):
    assert held(start, first, each(repeats + new)) == [True] * len(repeats) + [False] * len(new)


def test_pandas_and_numpy_values_are_compared_by_what_is_in_them(start):
    def frame(orders):
        return f"act(pd.DataFrame({{'order': {orders}, 'sent': datetime.datetime.now()}}))"

    def row(order):
        return f"act(pd.Series({{'order': {order}, 'mine': str(uuid.uuid4())}}))"

    first, libraries = f"{frame([1, 2])}", "import numpy as np, pandas as pd\n"
    options = {"allow": ["pandas", "numpy"], "limits": Limits(memory_mb=900)}
    second = each([frame([2, 3]), row(1), "act({'order': np.int64(2)})", frame([3, 4]), row(5)])
    assert held(start, libraries + first, libraries + second, **options) == [1, 1, 1, 0, 0]


def test_a_call_that_cannot_be_compared_is_held(start, monkeypatch):
    monkeypatch.setattr("legionpy._engine.likeness.Evidence.marks", lambda *_: 1 / 0)
    assert held(start, "act(1)", "act(2)") == [True]


def test_json_calls_of_a_cancelled_step_are_held_in_the_next_turn(start):
    bank = Bank(during=lambda amount: amount == 2 and chat.cancel())
    calls = ScriptedModel.calls(*(("Bank_pay", {"amount": n}) for n in (1, 2, 3)))
    model, limits = follows(calls, calls), Limits(parallel_calls=1)
    chat = start(model, bank, mode="tools", limits=limits).conversation()
    assert chat.send("Pay.").status == "cancelled"
    assert (len(chat.send("Try again.").pending), bank.paid) == (2, [1, 2, 3])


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


def test_the_call_that_made_the_object_of_a_with_block_is_held():
    made = []

    def launch(name: str) -> Ledger:
        made.append(name)
        return Ledger([])

    code = "with launch('web'):\n    pass"
    with Sandbox([launch], limits=Limits(memory_mb=64)) as box:
        assert box.run(code + KILL).rolled_back
        assert "may repeat launch(name='web')" in box.run(code).error.message
    assert made == ["web"]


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


def test_an_approved_call_runs_once_as_it_was_shown_although_its_step_cannot_be_replayed(start):
    seen = []

    def pay(amount: int, note: str = "") -> str:
        seen.append((amount, note))
        return f"receipt-{amount}"

    model = follows(
        "import os",
        "parallel(lambda n: pay(n, str(hash(os.getcwd()))), [1, 2, 3])",  # differs in each worker
        Reply("Done."),
    )

    def chat():
        return start(model, tool(pay, needs_approval=True)).conversation("c")

    first, second, third = chat().send("Pay.").pending
    assert chat().approve(second.id).pending == [first, third]
    assert seen == [(2, second.arguments["note"])]
    chat().deny(third.id, "Too much.")
    assert chat().approve(first.id).output == "Done."
    assert seen == [(2, second.arguments["note"]), (1, first.arguments["note"])]
    told = model.requests[-1].messages[-1].text
    assert all(text in told for text in ("'receipt-1'", "'receipt-2'", "Too much.", "as they were"))
    assert "gone" not in told
