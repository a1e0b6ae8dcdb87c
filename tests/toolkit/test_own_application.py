"""The user's own modules as they are: siblings, submodules, and values of many kinds."""

import sqlite3
from fractions import Fraction

import pytest

from legionpy import Agent, ConfigError, from_context, tool
from legionpy.testing import ScriptedModel

KINDS = """
import enum
from dataclasses import dataclass
done = []
class Status(enum.Enum):
    OPEN = "open"
    PAID = "paid"
class ShopError(Exception): pass
class NotFound(ShopError): pass
@dataclass
class Order:
    id: int
    status: Status
    @property
    def label(self): return f"#{self.id}"
    def refund(self): done.append("refund")
class Receipt:
    def __init__(self, total): self.total, self.api_token = total, "t0p-s3cret"
    def void(self): done.append("void")
    def __eq__(self, other): return self.total == other.total
    def __repr__(self): return f"Receipt(total={self.total}, api_token={self.api_token!r})"
class Mailer:
    def send(self): done.append("send")
"""
SHOP = """
import kinds
from kinds import Mailer, Order, Receipt, Status
def order(id: int) -> Order:
    if id != 1:
        raise kinds.NotFound(id)
    Mailer()
    return Order(1, Status.OPEN)
def mark(order: Order, status: Status) -> str: return f"{order.id} {status.name}"
def receipt() -> Receipt: return Receipt(5)
"""


@pytest.fixture
def app(load):
    kinds = load(kinds=KINDS)
    return load(shop=SHOP), kinds


def test_a_siblings_classes_are_shown_read_compared_and_caught(app, sandbox):
    box = sandbox(app[0])
    shown = box.printed("help(shop)")
    for part in (
        "class Status(Enum)",
        "PAID = 'paid'",
        "class NotFound",
        "status: Status",
        "total",
    ):
        assert part in shown
    assert "class Mailer" not in shown
    assert "refund" not in shown
    code = """
from kinds import NotFound
o = shop.order(1)
try:
    shop.order(2)
except ShopError as error:
    caught = isinstance(error, NotFound)
o.status is Status.OPEN is shop.Status.OPEN, isinstance(o, Order), o.label, caught
"""
    assert box.value(code) == (True, True, "#1", True)
    assert box.value("shop.mark(Order(2, Status.OPEN), Status.PAID)") == "2 PAID"
    assert box.value("r = shop.receipt()\nr.total, r == shop.receipt()") == (5, True)
    assert box.value("repr(r)") == "Receipt(total=5, api_token='***')"
    assert box.value("class Order: pass\nOrder.__name__") == box.value("Order().__class__.__name__")


def test_a_siblings_methods_are_callable_only_when_listed(app, sandbox):
    shop, kinds = app
    box = sandbox(shop)
    for code in ("shop.order(1).refund()", "shop.receipt().void()", "Receipt(1)", "Mailer"):
        box.refuses(
            code, "no attribute '(refund|void)'|can't be created here|'Mailer' is not defined"
        )
    box.refuses("shop.receipt().api_token", "named like a credential")
    assert kinds.done == []
    box = sandbox(tool(shop, only=["order", "receipt", "Order.refund"]))
    box.value("shop.order(1).refund()")
    box.refuses("shop.receipt().void()", "has no attribute 'void'")
    assert kinds.done == ["refund"]


def test_two_tools_mean_the_same_class(app, load, sandbox):
    shop, kinds = app
    other = load(other="from kinds import Status\ndef status() -> Status: return Status.OPEN")
    box = sandbox(shop, other, kinds)
    assert box.value("shop.order(1).status is other.status() is kinds.Status.OPEN is Status.OPEN")
    assert box.value("try:\n  shop.order(2)\nexcept kinds.ShopError:\n  ok = 1\nok") == 1
    box.value("shop.order(1).refund()")  # `kinds` is a tool, and offers it
    assert kinds.done == ["refund"]


@pytest.fixture
def package(load):
    return load(
        store__init="__all__ = ['orders']",
        store__orders="""
        RATE = 3
        class Basket:
            def size(self): return 0
        def recent(limit: int = 1): return [1] * limit
        def purge(): raise SystemError
        """,
        store__admin="def wipe(): return 'wiped'",
    )


def test_a_package_offers_its_submodules_by_all_or_by_option(package, sandbox):
    box = sandbox(tool(package, exclude=["orders.purge"]))
    code = "from store.orders import recent, RATE\nrecent(RATE), store.orders.recent('2')"
    assert box.value(code) == ([1, 1, 1], [1, 1])
    shown = box.printed("help(store)")
    assert "def recent(" in shown
    assert "purge" not in shown
    for code in ("store.orders.purge()", "import store.admin", "store.admin.wipe()"):
        assert "SystemError" not in box.error(code)
    for submodules in (True, ["admin"]):
        box = sandbox(tool(package, submodules=submodules))
        assert box.value("store.admin.wipe(), store.orders.Basket().size()") == ("wiped", 0)
    with pytest.raises(ConfigError, match=r"no submodule 'admn'.*'admin'"):
        tool(package, submodules=["admn"])
    with pytest.raises(ConfigError, match="would widen"):
        tool(tool(package), submodules=True)


def test_an_object_of_your_own_offers_only_the_sub_clients_that_options_name(load, sandbox):
    api = load(
        api="""
        class Part:
            def get(self): return 1
            def drop(self): return "dropped"
        class Api:
            def __init__(self): self.repos, self.admin = Part(), Part()
            def ping(self): return 0
        """
    )
    sandbox(api.Api()).refuses("Api.repos.get()", "has no attribute 'repos'")
    box = sandbox(tool(api.Api(), only=["repos.get"]))
    assert box.value("Api.repos.get()") == 1
    for code in ("repos.drop()", "admin.get()", "ping()"):
        box.refuses(f"Api.{code}", "has no attribute '(drop|admin|ping)'")
    box = sandbox(tool(api.Api(), needs_approval=["repos.drop"]))
    assert box.value("Api.repos.get() + Api.ping()") == 1
    assert "needs approval" in box.error("Api.repos.drop()")
    box.refuses("Api.admin.drop()", "has no attribute 'admin'")


VALUES = """
import contextlib, sqlite3, threading, attrs, mpmath, sympy.core.numbers
from dataclasses import dataclass
from types import SimpleNamespace
log = []
db = sqlite3.connect(":memory:")
db.row_factory = sqlite3.Row
@attrs.define
class Point:
    x: int
    y: int = 0
    def norm(self): return abs(self.x) + abs(self.y)
@dataclass
class Job:
    id: int
    flag: threading.Event
def rows(): return db.execute("select 1 as id, 'a' as name, 2 as id, 'pw' as password").fetchall()
def one_row(): return db.execute("select 1 as id, 'a' as name").fetchone()
def name_of(row): return row["name"]
def bag(): return SimpleNamespace(a=1, b=[2])
def bump(bag): bag.a += 1
def point(): return Point(1, 2)
def move(p: Point): p.x += 1
def dots(): return [1, ...]
def numbers(): return mpmath.mpf("0.5"), sympy.Rational(1, 3), sympy.Integer(7)
def ids():
    n = 0
    while True:
        n += 1
        yield n
def two():
    yield 1
    yield 2
@contextlib.contextmanager
def locked(name):
    log.append("in")
    try:
        yield name.upper()
    finally:
        log.append("out")
def job():
    log.append("ran")
    return Job(1, threading.Event())
def flag_of(job: Job): return type(job.flag).__name__
"""


@pytest.fixture
def values(load):
    module = load(values=VALUES)
    yield module
    module.db.close()


@pytest.mark.slow
def test_values_of_many_kinds_cross(values, sandbox):
    box = sandbox(values)
    box.value("from values import *")
    for code, value in {
        "r = rows()[0]\nr['name'], r[2], len(r), r['password']": ("a", 2, 4, "**********"),
        "r = one_row()\ndict(r), name_of(r)": ({"id": 1, "name": "a"}, "a"),
        "b = bag()\nbump(b)\nb.a, repr(b)": (2, "namespace(a=2, b=[2])"),
        "p = point()\nmove(p)\nrepr(p), p.norm(), p == Point(2, 2)": ("Point(x=2, y=2)", 4, True),
        "dots()[1] is ...": True,
        "numbers()": (0.5, Fraction(1, 3), 7),
        "g = ids()\nnext(g), next(g), sum(n for n, _ in zip(g, range(200_000)))": (
            1,
            2,
            20000500000,
        ),
        "g = two()\nnext(g), list(g), list(g), next(g, 0)": (1, [2], [], 0),
        "two()": [1, 2],
        "with locked('a') as name:\n    pass\nname": "A",
    }.items():
        assert box.value(code) == value, code
    assert values.log == ["in", "out"]
    assert "more than 1,000,000" in box.error("list(ids())")


@pytest.mark.slow
def test_convert_covers_the_rest_and_a_result_that_cannot_cross_says_that_it_ran(values, sandbox):
    step = sandbox(values).run("values.job()")
    assert "values.job ran, but" in step.error.message
    assert "- values.job()" in step.observation
    assert (step.tool_calls[0].outcome, values.log) == ("returned", ["ran"])
    box = sandbox(tool(values, convert={values.threading.Event: lambda flag: flag.is_set()}))
    assert box.value("j = values.job()\nj.flag, values.flag_of(j)") == (False, "Event")


def test_a_row_of_sqlite_comes_back_as_one(sandbox):
    def echo(row: sqlite3.Row):
        return row.keys()

    def row():
        with __import__("contextlib").closing(sqlite3.connect(":memory:")) as db:
            db.row_factory = sqlite3.Row
            return db.execute('select 1 as "a ""b"""').fetchone()

    assert sandbox(echo, row).value("echo(row())") == ['a "b"']


def tickets(status: str, user: str) -> str:
    if status == "boom":
        raise ValueError(f"no tickets for {user}")
    return f"{status} of {user}"


def test_a_parameter_is_filled_from_each_runs_context(sandbox):
    box = sandbox(tool(tickets, bind={"user": from_context("user")}))
    for user in ("ann-1234", "bo-56789"):
        assert box.value("tickets('open')", context={"user": user}) == f"open of {user}"
    assert "user" not in box.printed("help(tickets)").partition("\n")[2].partition(":\n")[0]
    box.refuses(
        "tickets('open', user='eve')", "unexpected keyword argument 'user'", context={"user": "ann"}
    )
    assert "ann-1234" not in box.error("tickets('boom')", context={"user": "ann-1234"})
    step = box.run("tickets('open')")
    assert "Pass context={'user': ...}" in step.error.message
    assert step.tool_calls[0].outcome == "refused"


def test_the_new_options_are_keys_of_a_settings_file(tmp_path, load):
    load(
        desk__init="",
        desk__tickets="""
        import threading
        def mine(user): return user, threading.Event()
        """,
    )
    (tmp_path / "legionpy.toml").write_text(
        '[tools.desk]\nsubmodules = ["tickets"]\nbind = { user = { from_context = "who" } }\n'
        'convert = { "threading:Event" = "threading:Event.is_set" }'
    )
    model = ScriptedModel(["```python\nfinal_answer(desk.tickets.mine())\n```"])
    with Agent.from_config(tmp_path / "legionpy.toml", model=model) as agent:
        assert agent.run("Mine?", context={"who": "ann"}).output == ("ann", False)


PAYING = """
import enum
from datetime import date
from typing import Annotated, Literal
from pydantic import BaseModel, BeforeValidator, Field, field_validator
paid = []
class Way(enum.Enum):
    CARD = "card"
class Note(BaseModel):
    text: int
    @field_validator("text", mode="before")
    @classmethod
    def count(cls, value):
        paid.append("validated")
        return len(value)
def pay(
    amount: Annotated[int, Field(gt=0)], way: Way = Way.CARD, on: date | None = None,
    speed: Literal["slow", "fast"] = "slow", ids: list[int] = (),
    loose: Annotated[int, BeforeValidator(len)] = 0, note: Note | None = None,
): paid.append(amount)
"""


def test_a_literal_that_cannot_pass_is_refused_before_anything_runs(load, sandbox):
    bank = load(bank=PAYING)
    box = sandbox(bank)
    wrong = ("'many'", "-1", "1.5", "None", "1, 'cash'", "1, on='soon'", "1, speed='now'")
    for arguments in (*wrong, "1, ids=[1, 'x']"):
        step = box.run(f"bank.pay(1)\nbank.pay({arguments})")
        assert (step.error.type, step.error.line, step.tool_calls) == ("TypeError", 2, [])
        assert "Nothing in this snippet has run" in step.error.hint
    assert bank.paid == []
    right = ("'7'", "2.0", "1, 'card', '2024-01-02'", "1, loose='abc'", "1, note={'text': 'ab'}")
    for arguments in right:
        box.value(f"bank.pay(1)\nbank.pay({arguments})")
    assert bank.paid.count("validated") == 1
    box.value("bank.pay(1)\ntry:\n    bank.pay('many')\nexcept TypeError:\n    pass")
