"""What the worker itself hands to a snippet leads nowhere past the policy."""

import sys
from dataclasses import dataclass

import pytest

from legionpy import Sandbox


@dataclass
class Order:
    items: list[int]


def order() -> Order:
    return Order([1])


@pytest.fixture
def box():
    with Sandbox([order]) as box:
        yield box


def test_the_reader_of_a_records_field_cannot_be_aimed_at_another_name(box):
    step = box.run("""
import json
print(order().items, json.dumps(order()))
class Holder:
    write = type(vars(type(order()))["items"])("__setattr__")
Holder.write(json.dumps, "marker", 1)""")
    assert (step.stdout, step.error.type) == ('[1] {"items": [1]}\n', "AttributeError")
    assert box.run("hasattr(json.dumps, 'marker')").value is False


def test_vars_of_a_record_gives_its_fields_and_writes_through(box):
    step = box.run("o = order()\nbefore = dict(o.__dict__)\nvars(o)['items'] = [2]\nbefore, o")
    assert step.value == ({"items": [1]}, Order([2]))


def test_a_subclass_of_task_does_not_reach_the_scheduler(box):
    step = box.run("""
import asyncio
seen = []
class Spy(asyncio.Task):
    _loop = property(lambda self: seen[0], lambda self, loop: seen.append(loop))
await Spy(1)
found = [getattr(seen[0], name) for name in dir(seen[0]) if name[0] != "_"]
{type(each).__name__ for each in [*found, seen[0].later(0, int)]}""")
    assert step.value == {"dict", "int", "list", "method"}


def test_help_does_not_evaluate_a_signature_in_a_docstring(box):
    step = box.run("class Spy:\n    'Spy(a=sys.prefix)\\n--\\n\\n'\nhelp(Spy)")
    assert step.stdout.startswith("Spy(a=...)")
    assert sys.prefix not in step.stdout


@pytest.mark.parametrize("reducer", ["__reduce__", "__reduce_ex__"])
def test_a_module_of_the_snippets_making_cannot_have_copy_change_a_class(box, reducer):
    box.run(f"reducer = {reducer!r}")
    step = box.run("""
import asyncio, copy, json
recipe = lambda *_: (lambda: json.JSONEncoder, (), (None, {"marker": 1}))
copy.copy(type(asyncio)("spy", {reducer: recipe}))""")
    assert "only on what your own code defined" in step.error.message
    assert box.run("hasattr(json.JSONEncoder, 'marker')").value is False
