"""Tool calls are checked before the snippet runs, and no valid program is refused."""

import pytest

from legionpy import Sandbox
from support import stock


@pytest.fixture
def box():
    with Sandbox([stock, stock.price]) as box:
        yield box


MISTAKES = {
    "stock.shp('a')": "Did you mean 'ship'?",
    "stock.ship('a', cuont=2)": "Did you mean 'count'?",
    "stock.ship()": "missing the required argument 'sku'",
    "stock.ship('a', 1, True)": "at most 2 positional",
    "stock.ship('a', sku='b')": "multiple values",
    "stock.Item('a', prize=1)": "Did you mean 'price'?",
    "price(skus='a')": "Did you mean 'sku'?",
    "prise('a')": "Did you mean 'price'?",
    "stokc.ship('a')": "Did you mean 'stock'?",
    "item('a')": "stock.item",
    "from stock import shp": "Did you mean 'ship'?",
    "import stock as d; d.shp()": "Did you mean 'ship'?",
    "from stock import ship as s; s('a', cuont=1)": "Did you mean 'count'?",
    "[stock.shp(s) for s in 'ab']": "Did you mean 'ship'?",
    "sum(stock.shp(s) for s in 'ab')": "Did you mean 'ship'?",
    "await stock.dubble(1)": "Did you mean 'double'?",
    "def main(): stock.shp()\nif __name__ == '__main__': main()": "Did you mean 'ship'?",
    "while True: stock.shp()": "Did you mean 'ship'?",
    "try: stock.shp()\nfinally: pass": "Did you mean 'ship'?",
    "try: stock.shp()\nexcept (stock.OutOfStock, ValueError): pass": "Did you mean 'ship'?",
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_typo_stops_the_snippet_before_its_first_effect(box, mistake):
    step = box.run(f"stock.ship('first')\n{mistake}")
    assert step.tool_calls == []
    assert MISTAKES[mistake] in str(step.error)
    assert step.error.line in (2, 3)
    assert "Nothing in this snippet has run" in step.error.hint


@pytest.mark.parametrize(
    "code",
    [
        "try: stock.shp()\nexcept AttributeError: pass",
        "try: stock.ship()\nexcept Exception: pass",
        "ValueError = TypeError\ntry: stock.ship()\nexcept ValueError: pass",
        "def f():\n    try: stock.shp()\n    finally: return 1\nf()",
        "try: stock.shp()\nfinally: final_answer(1)",
        "import contextlib\nwith contextlib.suppress(TypeError): stock.ship()",
        "if hasattr(stock, 'shp'): stock.shp()",
        "if False: stock.shp()",
        "while True:\n    break\n    stock.shp()",
        "while True:\n    if len('a'): break\nelse: stock.shp()",
        "DRY = True\nif not DRY: stock.shp()",
        "def unused(): stock.shp()",
        "lazy = (stock.shp(s) for s in 'ab')",
        "sum = id\nsum(stock.shp(s) for s in 'ab')",
        "def f(stock): return stock.upper()\nf('a')",
        "stock = 'a'\nstock.upper()",
        "[price(1, 2) for price in [max]]",
        "def price(a, b): pass\nprice(1, 2)",
        "def prise(a): pass\nprise(1)",
        "from stock import *\nitem('a')",
        "print(1)",
        "stock.ship(*['a'], **{'count': 2})",
        "match max:\n    case price: price(1, 2)",
        "final_answer(1)\nstock.shp()",
    ],
)
def test_a_valid_program_is_never_refused(box, code):
    assert box.run(code).error is None


def test_names_from_earlier_steps_count(box):
    box.run("from stock import ship\ndef swap():\n    global item\n    item = max\nprise = len")
    assert box.run("ship('a')\nship('a', cuont=1)").tool_calls == []
    assert box.run("swap()\nitem(1, 2), prise('a')").value == (2, 1)
