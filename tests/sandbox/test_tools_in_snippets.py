"""Tools and the provided functions, as a snippet sees them."""

import pytest

from legionpy import Sandbox
from support import stock


@pytest.fixture
def box():
    with Sandbox([stock]) as box:
        yield box


@pytest.mark.parametrize(
    "code",
    [
        "stock.price('nut')",
        "import stock\nstock.price('nut')",
        "import stock as d\nd.price(sku='nut')",
        "from stock import price\nprice('nut')",
        "from stock import price as p, LIMIT\np('nut')",
        "from stock import *\nprice('nut')",
        "from support import stock\nstock.price('nut')",
        "import support.stock\nsupport.stock.price('nut')",
        "def f():\n    from stock import price\n    return price('nut')\nf()",
    ],
)
def test_every_form_of_import_reaches_the_tool(box, code):
    step = box.run(code)
    assert (step.error, step.value) == (None, 0.1)


@pytest.mark.parametrize(
    "code",
    ["import socket", "stock.os", "stock._pid()", "stock.shipped", "from stock import asyncio"],
)
def test_what_the_tool_does_not_offer_is_out_of_reach(box, code):
    assert box.run(code).error.type in ("ImportError", "ModuleNotFoundError", "AttributeError")


@pytest.mark.parametrize("name", ["final_answer", "help", "parallel", "stock"])
@pytest.mark.parametrize("binding", ["{} = 5", "def {}(): pass", "for {} in [1]: 1 / 0"])
def test_rebinding_a_provided_name_lasts_one_step(box, name, binding):
    box.run(binding.format(name))
    step = box.run("help(stock.item)\nfinal_answer(parallel(stock.price, ['nut']))")
    assert (step.error, step.finished, step.value) == (None, True, [0.1])
    assert "Looks an item up." in step.stdout


def test_a_tool_cannot_be_changed(box):
    assert box.run("stock.price = len").error.type == "AttributeError"
    assert box.run("stock.price('nut')").value == 0.1


def test_a_final_answer_of_the_snippets_own_still_finishes(box):
    step = box.run("def final_answer(x):\n    return x + 1\nfinal_answer(1)")
    assert (step.finished, step.value) == (True, 2)


@pytest.mark.parametrize(
    "code",
    [
        "try:\n    final_answer(1)\nexcept BaseException:\n    pass",
        "try:\n    final_answer(1)\nfinally:\n    stock.ship('late')",
        "import contextlib\nwith contextlib.suppress(BaseException):\n    final_answer(1)",
        "parallel(final_answer, [1, 2])",
        "import asyncio\nasync def f(): final_answer(1)\n"
        "await asyncio.gather(f(), return_exceptions=True)",
    ],
)
def test_nothing_swallows_the_answer_and_no_tool_runs_after_it(box, code):
    step = box.run(f"{code}\nstock.ship('late')")
    assert (step.finished, step.value, step.error, step.tool_calls) == (True, 1, None, [])
    assert box.run("2").value == 2


@pytest.mark.parametrize("caught", ["stock.OutOfStock", "LookupError", "Exception"])
def test_a_tools_exception_can_be_caught_with_its_data(box, caught):
    code = f"try:\n    stock.item('gone')\nexcept {caught} as e:\n"
    step = box.run(code + "    final_answer([type(e).__name__, str(e), e.sku])")
    assert step.value == ["OutOfStock", "no gone left", "gone"]


def test_an_uncaught_one_shows_no_host_traceback(box):
    error = box.run("x = 1\nstock.price('bolt')").error
    assert (error.type, error.message, error.line) == ("KeyError", "'bolt'", 2)
    assert ".py" not in str(error)


def test_arguments_are_coerced_and_bad_ones_can_be_caught(box):
    assert box.run("stock.double('4')").value == 8
    step = box.run(
        "try:\n    stock.double('four')\nexcept (TypeError, ValueError) as e:\n    print(e)"
    )
    assert "number" in step.stdout


def test_a_record_reads_both_ways_and_comes_back_as_the_users_class(box):
    step = box.run("i = stock.item('nut')\ni.price, i['price'], isinstance(i, stock.Item), i")
    assert step.value == (2.5, 2.5, True, stock.Item("nut", 2.5))
    assert "Did you mean 'price'" in box.run("i.prise").error.message


def test_the_functions_of_dataclasses_take_a_record(box):
    code = """
from dataclasses import *
@dataclass
class Line:
    item: stock.Item
i = stock.item('nut')
changed = replace(i, price=1)
i['__class__'] = 'not an attribute'
asdict(Line(i)), astuple(changed), [f.name for f in fields(stock.Item)], is_dataclass(i)"""
    step = box.run(code)
    assert step.error is None
    assert step.value == (
        {"item": {"sku": "nut", "price": 2.5}},
        ("nut", 1),
        ["sku", "price"],
        True,
    )


def test_an_argument_that_cannot_cross_names_its_type_and_the_fix(box):
    step = box.run("class Own: pass\nstock.echo([Own()])")
    assert (step.error.type, step.tool_calls) == ("TypeError", [])
    assert "Own" in step.error.message
    assert "dataclass" in step.error.message


@pytest.mark.parametrize("count", [1, 20])
def test_iterators_keep_their_items_beside_a_giant_int_or_a_lone_surrogate(box, count):
    for odd in (2**70, "\ud800"):
        step = box.run(f"stock.echo([iter([n, {odd!r}]) for n in range({count})])")
        assert (step.error, step.value) == (None, [[n, odd] for n in range(count)])


def test_a_tools_iterator_keeps_its_giant_ints():
    def powers():
        return {"of_two": (2**n for n in (1, 70))}

    with Sandbox([powers]) as box:
        assert box.run("powers()").value == {"of_two": [2, 2**70]}


def test_an_overflow_inside_an_argument_stops_the_call(box):
    step = box.run("import math\nstock.echo(math.exp(n) for n in (1, 1000))")
    assert step.tool_calls == []
    assert step.error.type == "OverflowError"


def test_the_views_of_any_mapping_cross_as_lists(box):
    step = box.run(
        "from collections import UserDict\nd = UserDict(b=[1], a=[2])\n"
        "stock.echo([d.keys(), d.values(), d.items()])"
    )
    assert (step.error, step.value) == (None, [["b", "a"], [[1], [2]], [("b", [1]), ("a", [2])]])


def test_a_finaliser_cannot_call_a_tool_between_steps(box):
    box.run("class A:\n    def __del__(self): stock.ship('ghost')\na = A()\na.me = a\ndel a")
    step = box.run("x = [[] for _ in range(50_000)]")
    assert "can't be called from a finaliser" in step.stdout
    assert step.tool_calls == []
