"""A waiting approval outlasts a deploy that adds to its function or to its arguments' classes."""

import sys
import types

import pytest

from legionpy import tool
from support.bank import follows, outcomes

pytestmark = pytest.mark.slow

HEAD = """
from dataclasses import dataclass, field
from typing import NamedTuple
from uuid import uuid4
from pydantic import BaseModel
ran = []
"""
TAIL = """
def find() -> Order:
    return Order(id=1, item="tea")

def ship({parameters}) -> None:
    ran.append(locals())
"""
KINDS = {
    "dataclass": "@dataclass\nclass Order:",
    "model": "class Order(BaseModel):",
    "tuple": "class Order(NamedTuple):",
}


@pytest.fixture
def deploy(start, monkeypatch):
    def deploy(code, kind, fields, parameters="orders: list[Order], count: int"):
        module = types.ModuleType("depot")
        monkeypatch.setitem(sys.modules, "depot", module)
        source = f"{HEAD}{KINDS[kind]}\n    {fields}\n{TAIL.format(parameters=parameters)}"
        exec(source, vars(module))
        model = follows(f"{code}\nfinal_answer(0)", "final_answer(1)")
        ship = tool(module, needs_approval=["ship"])
        return start(model, ship).conversation("c"), module.ran

    return deploy


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "order", ["depot.find()", "depot.Order(id=1, item='tea')", "{'id': 1, 'item': 'tea'}"]
)
def test_a_class_gains_a_field_and_its_others_move(deploy, kind, order):
    code = f"depot.ship([{order}], 2)"
    (call,) = deploy(code, kind, "id: int; item: str")[0].send("Ship.").pending
    chat, ran = deploy(code, kind, "item: str; id: int; rush: bool = False")
    assert chat.approve(call.id).output == 0
    (got,) = ran[0]["orders"]
    assert (got.id, got.item, got.rush, ran[0]["count"]) == (1, "tea", False, 2)


def test_a_value_that_the_person_did_not_see_stays_out_of_a_new_field(deploy):
    code = "depot.ship([{'id': 1, 'item': 'tea', 'rush': True}], 2)"
    head = "id: int; item: str; model_config = {'extra': 'ignore'}"
    (call,) = deploy(code, "model", head)[0].send("Ship.").pending
    assert call.arguments["orders"] == [{"id": 1, "item": "tea"}]
    chat, ran = deploy(code, "model", f"{head}; rush: bool = False")
    chat.approve(call.id)
    assert ran[0]["orders"][0].rush is False


@pytest.mark.parametrize(
    "parameters",
    [
        "orders: list[Order], count: int, gift: bool = False",
        "orders: list[Order], floor: int = 0, count: int = 1",
        "orders: list[Order], note: str = '', count: int = 1",
        "count: int, orders: list[Order]",
    ],
)
def test_a_function_gains_a_parameter_or_moves_one(deploy, parameters):
    code, fields = "depot.ship([depot.find()], 2)", "id: int; item: str"
    (call,) = deploy(code, "dataclass", fields)[0].send("Ship.").pending
    chat, ran = deploy(
        code,
        "dataclass",
        f"{fields}; key: str = field(default_factory=lambda: uuid4().hex)",
        parameters,
    )
    chat.approve(call.id)
    (got,) = ran
    assert (got.pop("orders")[0].item, got.pop("count"), any(got.values())) == ("tea", 2, False)


@pytest.mark.parametrize("fields", ["id: int", "id: int; item: str; rush: bool"])
def test_a_field_that_is_lost_or_required_voids_it(deploy, fields):
    code = "depot.ship([{'id': 1, 'item': 'tea'}], 2)"
    (call,) = deploy(code, "model", "id: int; item: str")[0].send("Ship.").pending
    chat, ran = deploy(code, "model", fields)
    assert (outcomes(chat.approve(call.id).steps[0]), ran) == (["refused"], [])
