"""A snippet's function crosses to a tool as source, and behaves the same when it comes back."""

from dataclasses import dataclass

import pytest

from legionpy import Code, ConfigError, Sandbox, Tool

SECRET = "s3cret-value"


@dataclass
class Order:
    total: int


class Shelf(Tool):
    def __init__(self):
        self.kept = None

    def keep(self, function: Code) -> None:
        self.kept = function

    def take(self) -> Code:
        return self.kept

    def secret(self) -> str:
        return SECRET

    def orders(self) -> list[Order]:
        return [Order(2), Order(3)]


def run_steps(box, steps):
    """Steps are separated by lines of dashes. All but the last may fail."""
    return [box.run(step) for step in steps.split("\n---\n")][-1]


# Each defines `f`, and has an expression to compare before and after.
KEPT = {
    "imports": ("import json, re as r\nfrom math import pi\n---\n"
        "def f(x): return json.dumps(r.findall('a', x)), pi", "f('aa')"),
    "a submodule": ("import os.path\ndef f(): return os.path.join('a', 'b')", "f()"),
    "helpers that call each other": ("def odd(n): return n > 0 and f(n - 1)\n---\n"
        "def f(n): return n == 0 or odd(n - 1)", "f(4), f(5)"),
    "constants": ("import re\nfrom decimal import Decimal\nfrom datetime import date, timedelta\n"
        "from fractions import Fraction\nfrom pathlib import Path\nfrom zoneinfo import ZoneInfo\n"
        "RATE, other = Decimal('0.2'), Shelf.secret()\nWORD: object = re.compile(r'\\w+')\n"
        "T = {'a': [1, {2, 3}], 'd': date(2024, 1, 2) + timedelta(1), 'n': float('nan')}\n"
        "U = Fraction(1, 3), Path('a/b'), range(3), b'x', frozenset('ab')\n---\n"
        "def f(): return RATE, WORD.findall('a b'), T, U", "repr(f())"),
    "a datetime": ("import datetime as dt\nT = dt.datetime(2024, 1, 2, tzinfo=dt.timezone.utc)\n"
        "def f(): return T", "f().isoformat()"),
    "the latest of a helper": ("def h(): return 1\ndef f(): return h()\n---\ndef h(): return 2",
        "f()"),
    "not a definition that never ran": ("def f(): return 1\n---\n1 / 0\ndef f(): return 2", "f()"),
    "not the branch that wasn't taken": ("if True:\n  K = 1\nelse:\n  K = 2\ndef f(): return K",
        "f()"),
    "classes": ("from dataclasses import dataclass, field\nfrom enum import Enum, Flag, auto\n"
        "from typing import NamedTuple, TypedDict, Optional\nfrom collections import namedtuple\n"
        "class Size(Enum):\n  S = auto()\n  L = auto()\nclass Can(Flag):\n  R = 1\n  W = 2\n"
        "class At(NamedTuple):\n  x: int = 0\nclass Row(TypedDict):\n  a: Optional[int]\n"
        "P = namedtuple('P', 'a b')\nclass Bad(ValueError): pass\n"
        "@dataclass(frozen=True, slots=True)\nclass Box:\n  size: Size = Size.L\n"
        "  tags: list[str] = field(default_factory=list)\n---\nCan.R | Can.W\nONE = Box()\n"
        "def f(): return ONE, At(), Row(a=1), P(1, 2), Bad('x'), Can.R", "repr(f())"),
    "methods": ("import abc, functools\nclass A(abc.ABC):\n  _n = 2\n  @abc.abstractmethod\n"
        "  def m(self): ...\n  @property\n  def p(self): return self._n\n  @classmethod\n"
        "  def c(cls): return cls()\n  @functools.cached_property\n  def q(self): return 4\n"
        "class B(A):\n  def m(self): return super().p + self.q\ndef f(): return B.c().m()", "f()"),
    "a class itself": ("class f:\n  def __init__(self, x): self.x = x * 2", "f(2).x"),
    "decorators": ("import functools, contextlib\ndef times(n):\n  def wrap(g):\n"
        "    @functools.wraps(g)\n    def inner(*a): return g(*a) * n\n    return inner\n"
        "  return wrap\n@contextlib.contextmanager\ndef c(): yield 1\n---\n@functools.cache\n"
        "@times(3)\ndef f(x):\n  with c() as one: return x + one\nf(1)", "f(2)"),
    "one that was decorated by hand": ("def twice(g): return lambda x: g(g(x))\n"
        "def f(x): return x + 1\n---\nf = twice(f)", "f(1)"),
    "a table that was built in steps": ("T = {}\nfor i in range(3):\n  T[i] = i\nN = 1\n---\n"
        "T.update(a=N)\nK = 1\nK += 1\nK += 1\ndef f(): return T, K", "f()"),
    "a closure": ("def make(n): return lambda x: x * n\nf = make(3)", "f(2)"),
    "a partial": ("from functools import partial\nfrom operator import itemgetter\n"
        "f = partial(sorted, key=itemgetter(1))", "f([(1, 2), (2, 1)])"),
    "a lambda": ("k = 2\nf = lambda x: x + k", "f(1)"),
    "lambdas in a lambda": ("f = (lambda n: lambda x: x * n)(2)", "f(3)"),
    "an old version under another name": ("def g(): return 1\nf = g", "f()"),
    "a default": ("K = 3\ndef f(x=K, *, y=[1]): return x, y", "f()"),
    "a builtin's name": ("max = 5\ndef f(): return max", "f()"),
    "a class that was defined again": ("class P: n = 1\ndef f(p: P = None): return P.n\n---\n"
        "class P: n = 2", "f()"),
    "postponed annotations": ("from __future__ import annotations\nfrom typing import ClassVar\n"
        "from dataclasses import dataclass\n@dataclass\nclass A:\n  n: ClassVar[int] = 1\n"
        "  x: Unknown = 2\ndef f(a: Later = None): return A()", "repr(f())"),
    "tools": ("from Shelf import orders\n"
        "def f(): return sum(o.total for o in [*orders(), *Shelf.orders()])", "f()"),
    "async": ("import asyncio\nasync def f(): return await asyncio.sleep(0, 4)", "await f()"),
    "calls that asyncio takes": ("import asyncio\nasync def f():\n"
        "  return await asyncio.gather(Shelf.secret(*[1]), return_exceptions=True)",
        "type((await f())[0]).__name__"),
    "a logger": ("import logging\nlog = logging.getLogger(__name__)\n"
        "def f(): return log.name, __name__", "f()"),
    "the name of a module": ("def math():\n  import math\n  return math.e\nf = math", "f()"),
    "a sentinel": ("NONE = object()\ndef f(x=NONE): return x is NONE", "f()"),
    "a counter": ("from collections import *\n---\nfrom collections import Counter, defaultdict\n"
        "C = Counter('aab'), defaultdict(list)\ndef f(): return C", "repr(f())"),
}  # fmt: skip

REFUSED = {
    "a tool's result": ("key = Shelf.secret()\ndef f(): return key", "key, which calls a tool"),
    "one made of that": ("key = Shelf.secret()\nN = key[:9]\ndef f(): return N", "calls a tool"),
    "one behind an except": ("def get():\n  try: return Shelf.secret()\n  except: return ''\n"
        "K = get()\ndef f(): return K", "K, which calls a tool"),
    "an input": ("def f(): return given", "given, which is data of this conversation"),
    "an input as a default": ("def f(x=given): return x", "given, which is data"),
    "a loop's variable": ("for row in [1]: pass\ndef f(): return row", "row, which is data"),
    "a list that was filled": ("rows = []\nrows.append(given)\ndef f(): return rows",
        "given, which is data"),
    "one that a tool filled": ("rows = []\nrows.append(Shelf.secret())\ndef f(): return rows",
        "rows, which has changed since it was assigned"),
    "a file": ("open('a', 'w').write(given)\nT = open('a').read()\ndef f(): return T",
        "uses files"),
    "the clock": ("import datetime\ndef f(day=datetime.date.today()): return day", "the clock"),
    "chance": ("import random\nN = random.randint(1, 1)\ndef f(): return N", "random numbers"),
    "a closure over data": ("def make(v): return lambda: v\nf = make(given)", "given, which is"),
    "a class that was changed": ("class A: n = 1\nsetattr(A, 'n', 2)\ndef f(): return A.n",
        "A, which is not what its definition gives now"),
    "an attribute of the function": ("def f(): return f.n\nsetattr(f, 'n', 2)", "Define it again"),
    "a default that has moved on": ("K = 1\ndef f(x=K): return x, K\nK = 2", "Define it again"),
    "the other lambda of a line": ("UP = 1\nf = (lambda x: x + 1) if UP else (lambda x: x - 1)\n"
        "UP = 0", "has changed"),
    "two names for one list": ("A = [1]\nB = [1]\nfor B in [A]: pass\ndef f(): return A is B",
        "has changed"),
    "a global that it assigns": ("n = 0\ndef f():\n  global n\n  n += 1", "assigns the global"),
    "an undefined name": ("def f(): return later", "uses 'later', which is not defined"),
    "globals()": ("def f(): return globals().get('given')", "uses globals()"),
    "a generator": ("g = iter([1])\ndef f(): return next(g)", "can't be kept"),
    "a long constant": (f"T = {'x' * 5000!r}\ndef f(): return T", "too long for a constant"),
    "import *": ("from math import *\ndef f(): return sqrt(4)", "import it by name"),
    "one made by exec": ("exec('def f(): return 1')", "Use `def`"),
    "its result": ("f = 5", "without calling it"),
    "a tool's own": ("f = Shelf.orders", "this is a tool's"),
}  # fmt: skip


@pytest.fixture
def shelf():
    return Shelf()


@pytest.fixture
def box(shelf):
    with Sandbox([shelf]) as box:
        yield box


@pytest.mark.parametrize(("steps", "use"), KEPT.values(), ids=KEPT)
def test_what_a_function_needs_comes_along(shelf, box, steps, use):
    run_steps(box, steps)
    before = box.run(f"Shelf.keep(f)\n{use}")
    assert before.error is None, before.error
    with Sandbox([shelf]) as later:
        after = later.run(f"K = k = h = 'other'\nf = Shelf.take()\n{use}")
    assert (after.error, after.value) == (None, before.value)
    assert SECRET not in shelf.kept.source


@pytest.mark.parametrize(("steps", "reason"), REFUSED.values(), ids=REFUSED)
def test_what_would_differ_later_is_refused(shelf, box, steps, reason):
    box.run("pass", inputs={"given": SECRET})
    assert run_steps(box, steps).error is None
    step = box.run("Shelf.keep(f)")
    assert reason in step.error.message
    assert (shelf.kept, step.tool_calls) == (None, [])
    assert box.run("len(Shelf.orders())").value == 2


def test_only_what_it_needs_comes_along_and_constants_are_named(shelf, box):
    step = box.run(
        "import json, math\nRATE = 2\nunused = 3\ndef f(x):\n    return math.ceil(x * RATE)\n"
        "Shelf.keep(function=f)\nRATE = 9"
    )
    assert shelf.kept == Code(
        "import math\nRATE = 2\n\ndef f(x):\n    return math.ceil(x * RATE)\n", "f"
    )
    assert step.stdout == "[f takes along: RATE]\n"


def test_a_loaded_function_can_be_kept_again_or_built_on(shelf, box):
    box.run("RATE = 2\ndef f(x): return x * RATE\nShelf.keep(f)")
    first = shelf.kept
    with Sandbox([shelf]) as later:
        assert later.run("old = Shelf.take()\nShelf.keep(old)").error is None
        assert shelf.kept == first
        later.run("RATE = 10\ndef f(x): return old(x) + RATE\nShelf.keep(f)")
        later.run("older = Shelf.take()\ndef f(x): return -older(x)\nShelf.keep(f)")
    assert box.run("Shelf.take()(3)").value == -16


def test_a_loaded_function_whose_state_has_changed_is_refused(box):
    box.run("SEEN = []\ndef f(x): SEEN.append(x)\nShelf.keep(f)")
    error = box.run("g = Shelf.take()\ng(Shelf.secret())\nShelf.keep(g)").error
    assert "has changed since it was loaded" in error.message


@pytest.mark.parametrize(
    ("source", "snippet", "kind"),
    [
        ("import subprocess", "", "ModuleNotFoundError"),
        ("x = (lambda: 0).__globals__", "", "SyntaxError"),
        ("x = __builtins__", "", "SyntaxError"),
        ("x = ().__class__.__base__.__subclasses__()", "", "AttributeError"),
        ("open('/etc/passwd')", "", "PermissionError"),
        ("x = globals()['__builtins__']", "", "KeyError"),
        ("x = globals()['<home>']", "", "KeyError"),
        ("from near import __builtins__", "", "SyntaxError"),
        ("from near import __dict__", "", "ImportError"),
        ("import near.__dict__ as d", "", "ModuleNotFoundError"),
        ("from ... import x", "", "ImportError"),
        ("x = mine", "", "NameError"),
        ("", "getattr(m, '<home>')", "AttributeError"),
        ("", "vars(m)['__builtins__']", "KeyError"),
        ("", "setattr(m, '__builtins__', {})", "AttributeError"),
        ("", "setattr(m, '<home>', 1)", "AttributeError"),
        ("", "m.__getattr__ = 1", "AttributeError"),
        ("", "getattr(m, '__assign__')", "AttributeError"),
        ("", "vars(m)['__assign__']", "KeyError"),
        ("", "type(m).x = 1", "AttributeError"),
        ("import json", "m.json.x = 1", "AttributeError"),
        ("import random", "m.random._os", "AttributeError"),
    ],
)
def test_a_tools_source_is_under_the_policy(shelf, box, source, snippet, kind):
    shelf.kept = Code(source, files={"near/__init__.py": "", "near/__dict__.py": ""})
    assert box.run(f"mine = 1\nm = Shelf.take()\n{snippet}").error.type == kind


def test_an_error_shows_the_line_of_the_source(shelf, box):
    shelf.kept = Code("def f():\n    return 1 / 0", "f")
    error = box.run("f = Shelf.take()\nf()").error
    assert error.line == 2 and "line 2, in f\n    return 1 / 0" in error.traceback


def test_no_file_of_a_code_leads_outside():
    with pytest.raises(ConfigError, match="can't have a file named"):
        Code("", path="a.py", files={"../b": b""})
