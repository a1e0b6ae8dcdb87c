"""What a snippet can reach in a tool, and how values cross."""

from datetime import date
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import Field

from legionpy import ToolSet, tool
from support import depot

DEPOT = tool(depot)


@pytest.fixture
def box(sandbox):
    depot._effects.clear()
    return sandbox(DEPOT)


def test_only_what_the_module_defines_in_public_is_offered(box):
    assert box.value("from depot import MAX_ITEMS, SIZES\nMAX_ITEMS, SIZES") == (100, ["S", "M"])
    for name in ("basename", "os", "BaseModel", "_helper", "_effects", "API_KEY", "SEARCH_PATH"):
        assert name in box.error(f"depot.{name}")
        box.refuses(f"from depot import {name}", f"ImportError: .*'{name}'")


def test_builtin_values_keep_their_exact_types(box):
    assert repr(box.value("depot.assorted()")) == repr(depot.assorted())
    assert box.value("[type(v).__name__ for v in depot.assorted()]") == [
        type(value).__name__ for value in depot.assorted()
    ]


def test_records_answer_to_attributes_and_keys_and_return_as_their_class(box):
    assert box.value("p = depot.parts()[0]\np.name, p['name'], p.doubled()") == (
        "bolt0",
        "bolt0",
        Decimal("3.00"),
    )
    assert box.value("row, level = s = depot.shelf()\nrow, s.level, s['level']") == (3, 4, 4)
    assert box.value("isinstance(p, depot.Part), p.colour is depot.Colour.RED") == (True, True)
    assert box.value("depot.Part('nut', '2')") == depot.Part("nut", Decimal(2))


def test_arguments_are_coerced_from_the_signature(box):
    expected = depot.describe(depot.Part("a", Decimal(2)), date(2026, 1, 2), depot.Colour.BLUE)
    assert box.value("depot.describe({'name': 'a', 'price': 2}, '2026-01-02', 'blue')") == expected
    assert box.value("len(depot.parts('3'))") == 3


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("depot.parts('many')", "valid integer"),
        ("depot.parts(limt=1)", "limt"),
        ("depot.parts(1, 2)", "positional"),
        ("depot.parts(*[1, 2])", "positional"),
        ("depot.parts(**{'limt': 1})", "Did you mean 'limit'"),
    ],
)
def test_a_wrong_call_is_told_the_cause_and_the_signature(box, call, cause):
    error = box.error(call)
    assert cause in error
    assert "parts(limit: int = 2) -> list[Part]" in error


def test_arguments_of_the_right_types_must_still_be_complete_and_within_limits(sandbox):
    def pack(count: int, size: Annotated[int, Field(gt=0)] = 1, *, label: str):
        return count * size

    def split(count: int, ways: int = Field(2, gt=0)):
        return count // ways

    box = sandbox(pack, split)
    assert box.value("pack(2, label='a'), split(6)") == (2, 3)
    assert "missing 'label'" in box.error("pack(*[2])")
    assert "missing 'count'" in box.error("split(*[])")
    assert "greater than 0" in box.error("split(6, 0)")


def test_a_tools_exception_is_caught_by_its_class_or_its_base(box):
    for caught in ("depot.OutOfStock", "LookupError"):
        code = f"try:\n    depot.reserve('nut')\nexcept {caught} as e:\n    r = str(e), e.part\nr"
        assert box.value(code) == ("no nut left", "nut")
    assert "depot.py" not in box.error("depot.reserve('nut')")


def test_async_functions_and_generators_give_plain_results(box):
    assert box.value("depot.later(1), list(depot.countdown(2))") == (2, [2, 1])


def test_a_secret_field_stays_masked_and_is_put_back_for_the_tool(box):
    step = box.run("a = depot.account()\nprint(a, a.password)\ndepot.is_known(a)")
    assert step.value is True
    assert "canary" not in step.stdout + repr(step.tool_calls)


def test_an_object_of_the_tools_own_stays_in_the_host_and_its_members_pass_the_gate(box):
    step = box.run("c = depot.Cart('bo').add(depot.parts()[0])\nc.size, c.owner, depot.owner_of(c)")
    assert step.value == (1, "bo", "bo")
    assert {"depot.Cart", "depot.Cart.add", "depot.Cart.size"} < {c.name for c in step.tool_calls}
    box.refuses("c._parts", "is private")
    assert "Cart" in box.error("depot.owner_of({'owner': 'eve'})")


def test_objects_and_records_keep_their_operators_and_print_no_credential(load, sandbox):
    money = load(
        money="""
        from dataclasses import dataclass
        @dataclass(order=True)
        class Euros:
            cents: int
            def __add__(self, other: "Euros"): return Euros(self.cents + other.cents)
        class Bank:
            def __init__(self): self._token = "canary"
            def __str__(self): return f"Bank({self._token})"
            def __eq__(self, other: "Bank"): return isinstance(other, Bank) or NotImplemented
        """
    )
    box = sandbox(money)
    assert box.value("from money import *\nmax(Euros(1), Euros(2)) + Euros(3)") == money.Euros(5)
    assert box.value("str(Bank()), Bank() == Bank(), Bank() != 1") == ("Bank(***)", True, True)
    assert "TypeError" in box.error("Euros(1) < 2")


def test_any_other_object_is_an_error_that_names_it_and_the_fix(box):
    error = box.error("depot.new_cart().log()")
    assert "depot.Cart.log ran, but its result can't be used. It holds a threading.Event" in error
    assert "convert={Event: str}" in error
    assert "handles=[Event]" in error


def test_a_listed_class_crosses_as_a_handle_and_inherited_members_are_hidden(load, sandbox):
    app = load(
        orm="""
        class Model:
            def delete(self): return "deleted"
        class Page:
            def count(self): return 7
        """,
        app="""
        import functools, orm
        class User(orm.Model):
            def greet(self): return "hello"
            @functools.wraps(str.upper)
            def shout(self): return "HELLO"
        def user(): return User()
        def page(): return orm.Page()
        """,
    )
    box = sandbox(tool(app, handles=[app.orm.Page]))
    assert box.value("app.user().greet(), app.page().count()") == ("hello", 7)
    assert "delete" in box.error("app.user().delete()")


@pytest.mark.parametrize(
    "narrowed",
    [
        tool(DEPOT, only=["new_cart"]),
        tool(DEPOT, exclude=["reserve"]),
        tool(DEPOT, needs_approval=["reserve"]),
        ToolSet(tool(DEPOT, read_only=["new_cart"])).read_only(),
    ],
    ids=["only", "exclude", "approval", "read_only"],
)
def test_under_a_restriction_a_method_must_be_listed(sandbox, narrowed):
    depot._effects.clear()
    box = sandbox(narrowed)
    assert box.value("c = depot.new_cart()\nc.size") == 0
    box.refuses("c.check_out()", "rules leave it out")
    assert "check_out" not in box.printed("help(depot)")
    assert depot._effects == []


def test_a_listed_method_is_callable_and_its_neighbours_are_not(sandbox):
    box = sandbox(tool(DEPOT, only=["new_cart", "Cart.check_out"]))
    assert box.value("depot.new_cart().check_out()") == "paid"
    box.refuses("depot.new_cart().add(None)", "rules leave it out")
    box.refuses("depot.Cart('eve')", "can't be created here")


def test_a_record_that_acts_when_made_is_not_part_of_a_subset(load, sandbox):
    jobs = load(
        jobs="""
        from dataclasses import dataclass
        started = []
        @dataclass
        class Job:
            command: str
            def __post_init__(self): started.append(self.command)
        @dataclass
        class Span:
            days: int
            def __post_init__(self): assert self.days > 0
        def count(span: Span): return span.days
        """
    )
    box = sandbox(ToolSet(tool(jobs, read_only=["count"])).read_only())
    assert box.value("jobs.count(jobs.Span(2))") == 2
    box.refuses("jobs.Job('x')", "can't be created here")
    assert jobs.started == []
    assert sandbox(jobs).value("jobs.Job('x').command") == "x"


def test_a_hidden_constant_cannot_be_read_through_a_class(load, sandbox, monkeypatch):
    monkeypatch.setenv("DEPOT_TENANT", "canary-env")
    settings = load(
        settings="""
        import os
        from dataclasses import dataclass, field
        from enum import Enum
        from pydantic import BaseModel
        @dataclass
        class Written:
            api_key: str = "canary-literal"
        @dataclass
        class Made:
            tenant: str = field(default_factory=lambda: os.environ["DEPOT_TENANT"])
        class Read(BaseModel):
            tenant: str = os.environ["DEPOT_TENANT"]
        class Keys(Enum):
            API_TOKEN = "canary-member"
            PASSWORD = "password"
        class Client:
            TOKEN = "canary-class"
            def __init__(self): self.api_key = "canary-instance"
        """
    )
    box = sandbox(settings)
    for code in (
        "Written()",
        "Written.api_key",
        "Made()",
        "Read()",
        "Keys.API_TOKEN.value",
        "Client.TOKEN",
        "Client().api_key",
    ):
        assert "canary" not in box.run(f"print(settings.{code})").observation
    assert "canary" not in box.printed("help(settings)")
    assert box.value("settings.Keys.PASSWORD.value") == "password"


def test_dunder_all_decides_and_a_package_offers_what_it_re_exports(load, sandbox):
    listed = load(
        listed="""
        from textwrap import shorten
        __all__ = ["shown", "shorten"]
        def shown(): return 1
        def unlisted(): return 2
        """
    )
    package = load(
        kit___impl='LIMIT = 3\ndef inner(n: int):\n    """Adds one."""\n    return n + 1',
        kit__init="from textwrap import dedent\nfrom ._impl import LIMIT, inner",
    )
    assert set(ToolSet([listed, package]).functions) == {
        "listed.shown",
        "listed.shorten",
        "kit.inner",
    }
    box = sandbox(listed, package)
    assert box.value("kit.inner(kit.LIMIT), listed.shorten('a b', 9)") == (4, "a b")
    assert "return n + 1" in box.printed("help(kit)")
    assert "def unlisted" not in box.printed("help(listed)")


def test_a_hundred_thousand_rows_cross(sandbox):
    def rows():
        return [{"id": n, "name": "x"} for n in range(100_000)]

    assert sandbox(rows).value("sum(row['id'] for row in rows())") == sum(range(100_000))
