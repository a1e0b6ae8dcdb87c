"""What a model is told when its code fails or is refused."""

from types import ModuleType

import pytest

from legionpy import Sandbox, tool

SHOP = '''
_ORDERS = [{"id": 1, "total": 5.0}]

def orders() -> list[dict]:
    """All orders."""
    return _ORDERS
'''


def search(query: str) -> list[str]:
    """Finds pages."""
    return [query]


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    shop = ModuleType("hinted_shop")
    path = tmp_path_factory.mktemp("tools") / "hinted_shop.py"
    path.write_text(SHOP)
    shop.__file__ = str(path)
    exec(compile(SHOP, path, "exec"), vars(shop))
    with Sandbox(tools=[tool(shop, name="shop"), search]) as sandbox:
        yield sandbox


MISTAKES = [
    # How small models fail
    ("def orders():\n    return _ORDERS\norders()", 2, "call shop.orders(...)"),
    ("def search(query):\n    return _INDEX[query]\nsearch('a')", 2, "call search(...)"),
    ("len(_ORDERS)", 1, "private names can't be used; call its functions"),
    ("shop._ORDERS", 1, "private to the tool. Call its public functions"),
    ("shop = shop.orders()\nshop.orders()", 2, "redefined shop"),
    ("search = search('a')\nsearch('b')", 2, "redefined search"),
    ("def f():\n    shop = shop.orders()\nf()", 2, "redefined shop"),
    ("final_answer = 3\nfinal_answer(final_answer)", 2, "redefined final_answer"),
    ("def final_answer(): pass\nfinal_answer(1)\nx = 1", 2, "redefined final_answer"),
    ("railway.orders()", 1, "Use shop.orders."),
    ("railway.trains()", 1, "one of the tools: 'shop', 'search'"),
    ("shop(3)", 1, "Call one of its functions: 'orders'"),
    (">>> shop.orders()\n[1]", 1, "without >>>"),
    ("orders()", 1, "Use shop.orders."),
    ("x = 1\nreturn x", 2, "final_answer(value)"),
    ("len(shop.orders)", 1, "shop.orders()"),
    ("shop.orders()['total']", 1, "This is a list"),
    ("row = shop.orders()[0]\nrow['Total']", 2, "Did you mean 'total'?"),
    ("row = shop.orders()[0]\nrow.total", 2, "row['total']"),
    ("'total: ' + 5", 1, "f-string"),
    ("print(\u201chi\u201d)", 1, "plain quotes"),
    ("Counter('ab')", 1, "from collections import Counter"),
    ("json.dumps(1)", 1, "import json"),
    ("import datetime\ndatetime.now()", 2, "datetime.datetime.now"),
    ("sum = 1\nsum([1])", 2, "del sum"),
    ("!pip install requests", 1, "nothing can be installed"),
    # Refusals
    ("x = 1\nopen('data.csv')", 2, "The working folder is empty"),
    ("open('/tmp/out.csv', 'w')", 1, "use a relative path"),
    ("open('out/a.csv', 'w')", 1, "To save in 'out', first make it with os.makedirs()"),
    ("os.listdir()", 1, "Add `import os`"),
    ("Path('a')", 1, "from pathlib import Path"),
    ("x = 1\nimport subprocess", 2, "There are no other programs here"),
    ("import os\nos.system('ls')", 2, "os.system is not available in the sandbox"),
    ("import os\nos.listdri()", 2, "Did you mean 'listdir'?"),
    ("import pytest", 1, "allow=['pytest']"),
    ("import jsno", 1, "Did you mean 'json'?"),
    ("import no_such_thing", 1, "Nothing can be installed"),
    ("import sys\nsys.exit(2)", 2, "final_answer(value)"),
    ("import threading", 1, "parallel(function, items)"),
    ("input()", 1, "Take the value from"),
    ("exit()", 1, "final_answer(value)"),
    ("x = 1\nsearch.__code__", 2, "help(tool)"),
    ("(n for n in []).gi_frame", 1, "Use the public attributes"),
    ("import math\nmath.pi = 3", 2, "Keep the value in a variable"),
    ("import math\nvars(math)['pi'] = 3", 2, "Keep the value in a variable"),
    ("__builtins__", 1, "use builtins by their own names"),
]


@pytest.mark.parametrize(("source", "line", "advice"), MISTAKES)
def test_an_error_gives_the_line_and_what_to_write_instead(box, source, line, advice):
    box.run("for name in ['json', 'sum', 'datetime', 'orders', 'os']: globals().pop(name, None)")
    error = box.run(source).error
    assert advice in str(error)
    assert error.line == line


def test_a_tool_whose_name_was_taken_is_back_in_the_next_step(box):
    box.run("shop = search = final_answer = None")
    assert box.run("final_answer([len(shop.orders()), search('a')])").value == [1, ["a"]]


def test_a_refusal_at_compile_time_comes_before_any_effect(box):
    step = box.run("print(search('a'))\nsearch.__globals__")
    assert (step.error.type, step.stdout, len(step.tool_calls)) == ("SyntaxError", "", 0)


def test_an_exception_that_cannot_be_printed_is_still_reported(box):
    error = box.run("class Odd(Exception):\n    def __str__(self): 1 / 0\nraise Odd").error
    assert (error.type, error.line) == ("Odd", 3)
