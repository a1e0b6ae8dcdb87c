"""Descriptions, summaries and the other hooks."""

import ast
import functools
import inspect
import math
import zlib

import pytest

from legionpy import Agent, ConfigError, Tool, ToolSet, override, tool
from support import depot
from support.scripts import writes


def prompt(*tools, **options):
    with Agent(writes(), tools=tools, **options) as agent:
        return agent.system_prompt()


class Weather(Tool):
    """Forecasts for cities, e.g. Oslo. Updated hourly."""

    mcp = False

    def today(self, city: str) -> str:
        return f"rain in {city}"  # as ever

    def clear(self) -> None:
        """Forgets the forecasts."""


def test_the_default_description_is_the_source_with_its_comments():
    assert 'return f"rain in {city}"  # as ever' in Weather().description()
    assert inspect.getsource(depot.parts) in prompt(depot)


def test_a_subclass_an_instance_and_a_function_are_tools(sandbox):
    def double(n: int) -> int:
        return 2 * n

    box = sandbox(Weather, tool(Weather(), name="sky"), double)
    assert box.value("Weather.today('a'), Weather().today('b'), sky.today('c'), double('2')") == (
        "rain in a",
        "rain in b",
        "rain in c",
        4,
    )


def test_a_written_description_replaces_the_source_everywhere(sandbox):
    box = sandbox(tool(Weather, description="Call Weather.today(city)."))
    shown = box.printed("help(Weather)\nhelp(Weather.today)\nhelp('today city')")
    assert "Call Weather.today(city)." in shown
    assert "rain in" not in shown


def test_a_description_can_depend_on_the_sandbox():
    class Plot(Weather):
        def description(self, sandbox):
            return f"{sandbox.language}/{sandbox.calls}/{'humanize' in sandbox.allowed_modules}"

    assert "python/code/True" in prompt(Plot, allow=["humanize"])
    assert "python/json/False" in prompt(Plot, mode="tools")
    assert "by code" in prompt(tool(depot, description=lambda sandbox: f"by {sandbox.calls}"))


def test_a_description_built_on_the_default_keeps_to_the_options():
    class Local(Weather):
        """Local forecasts."""

        @override
        def description(self):
            return f"Mind the wind.\n{super().description()}"

    shown = prompt(tool(Local, name="sky", exclude=["clear"], bind={"city": "Oslo"}))
    assert "Mind the wind.\n```python\nclass Weather" in shown
    assert "\n    def today(self) -> str:" in shown
    assert "sky.today(" in shown
    assert "def clear" not in shown
    assert "Mind the wind.\nLocal forecasts." in prompt(Local, mode="tools")


@pytest.mark.parametrize(
    ("doc", "options", "summary"),
    [
        ("One. Two.", {"summary": "Chosen."}, "Chosen."),
        ("One. Two.", {"description": "Written. More."}, "One."),
        (None, {"description": "Written. More."}, "Written."),
        (None, {}, "lookup"),
        ("Finds, e.g. Oslo, in v1.2 data. More.", {}, "Finds, e.g. Oslo, in v1.2 data."),
        ("Wrapped over\n    two lines\n\n    Next.", {}, "Wrapped over two lines"),
    ],
)
def test_the_summary_is_the_first_that_exists(doc, options, summary):
    def lookup():
        pass

    lookup.__doc__ = doc
    assert f"- lookup: {summary}\n" in prompt(tool(lookup, **options), tool_docs="on_demand")


def test_hooks_are_out_of_a_snippets_reach(sandbox):
    class Hooked(Weather):
        extra_allowed_modules = ("json",)

        @override
        def summary(self):
            return "Short."

    box = sandbox(Hooked, Weather)
    assert "- Hooked: Short." in box.printed("help()")
    for hook in ("description()", "summary()", "extra_allowed_modules", "mcp"):
        assert "AttributeError" in box.error(f"Hooked.{hook}")
        assert "AttributeError" in box.error(f"Weather.{hook}")


def test_an_unmarked_summary_warns_where_the_class_is_written():
    with pytest.warns(UserWarning, match=r"Report\.summary .*@legionpy\.override") as caught:

        class Report(Tool):
            def summary(self, year):
                return year

    assert caught[0].filename == __file__


def test_a_method_that_only_shares_a_hooks_name_is_refused():
    with pytest.raises(ConfigError, match="Rename it"):

        class Products(Tool):
            def description(self, product_id):
                return product_id


def test_in_a_plain_module_no_name_is_reserved(load, sandbox):
    plain = load(plain="mcp = 1\ndef summary(): return 2\ndef description(n): return n")
    assert sandbox(plain).value("plain.mcp, plain.summary(), plain.description(3)") == (1, 2, 3)


def test_mcp_is_set_on_the_class_or_by_option():
    tools = ToolSet([Weather, tool(depot, mcp=False), tool(depot, name="served")])
    assert [each.name for each in tools if each.mcp] == ["served"]


def test_extra_modules_are_bound_and_named_only_while_their_tool_is_on(load):
    rates = load(rates="def convert(n: int): return n * 2")
    money = tool(Weather, extra_allowed_modules=["mdurl", rates])
    model = writes(
        "final_answer([mdurl.encode('a b'), rates.convert(2)])",
        "import mdurl",
        "import rates",
        "final_answer(0)",
    )
    with Agent(model, tools=[money], allow_unjailed=["mdurl"]) as agent:
        chat = agent.conversation()
        first, second = chat.send("On"), chat.send("Off", without=["Weather"])
    assert first.output == ["a%20b", 4]
    assert [call.name for call in first.steps[0].tool_calls] == ["rates.convert"]
    assert "already imported: mdurl, rates" in model.requests[0].system
    assert [step.error.type for step in second.steps[:2]] == ["ModuleNotFoundError"] * 2
    assert "mdurl" not in model.requests[1].system


def test_credentials_in_the_source_are_masked(load, sandbox, monkeypatch):
    monkeypatch.setenv("DEPOT_TENANT", "canary-env")
    leaky = load(
        leaky='''
        """Docs, with sk-canary0123456789."""
        import os
        PASSWORD: str = "canary-a"
        URL = "postgresql://me:canary-b@db/shop"
        HEADERS = {"Authorization": "canary-c", "Accept": "text/plain"}
        FALLBACK = os.environ.get("SERVICE_TOKEN", "canary-d")
        SORT_KEY = "surname"
        TENANT = os.environ["DEPOT_TENANT"]
        def fetch(api_key="canary-e", tenant=TENANT, page: int = 1):
            # was ghp_canary0123456789
            return dict(secret=b"canary-f", url=f"https://x/?token=canary-g&page={page}") and page
        '''
    )
    box = sandbox(leaky, tool(leaky, name="brief", show="signatures"))
    source = tool(leaky).description()
    ast.parse(source)
    assert all(kept in source for kept in ('"text/plain"', '"surname"', "@db/shop", "TOKEN"))
    assert "def fetch(api_key=..., tenant=..., page: int = 1)" in box.printed("help(brief)")
    seen = [source, box.printed("help(leaky.fetch)"), box.error("leaky.fetch(page='x')")]
    assert "canary" not in str([seen, ToolSet(leaky).export("mcp")])
    assert box.value("leaky.SORT_KEY") == "surname"
    for name in ("PASSWORD", "URL", "HEADERS", "FALLBACK", "TENANT"):
        box.refuses(f"leaky.{name}", f"has no attribute '{name}'")


def test_excluded_functions_are_cut_with_their_helpers(load):
    bank = load(
        bank="""
        def _wire(): return "the wire room"
        def _round(n): return round(n)
        # Dangerous.
        def pay(): return _wire()
        def balance(): return _round(1.2)
        """
    )
    shown = tool(bank, exclude=["pay"]).description()
    assert shown.split("\n")[:2] == [
        "def _round(n): return round(n)",
        "def balance(): return _round(1.2)",
    ]
    assert "wire" not in shown


def test_a_long_source_falls_back_to_signatures_and_docstrings(load, sandbox):
    body = f"    n += 1  # {'.' * 200}\n" * 100
    long = load(long=f'def f(n: int = 1) -> int:\n    "Doc."\n{body}    return n')
    assert tool(long).description() == 'def f(n: int = 1) -> int:\n    """Doc."""'
    assert sandbox(long).value("long.f()") == 101


def test_code_with_no_source_falls_back_too(sandbox):
    typed = {"__name__": "__main__", "Tool": Tool}
    exec(
        "def area(side: float) -> float:\n    'Of a square.'\n    return side**2\n"
        "class Cell(Tool):\n    def one(self): return 1",
        typed,
    )
    box = sandbox(typed["area"], typed["Cell"], zlib.crc32)
    assert box.value("area(2), Cell.one(), crc32(b'a')") == (4, 1, zlib.crc32(b"a"))
    shown = box.printed("help(area)\nhelp(Cell)\nhelp(crc32)")
    for part in ("def area(side: float) -> float:", "Of a square.", "def one(", "CRC-32"):
        assert part in shown


def test_decorated_inherited_and_nested_functions_work(load, sandbox):
    deco = load(
        helpers="""
        import functools
        def polite(f):
            @functools.wraps(f)
            def wrapper(*a, **k): return f(*a, **k)
            return wrapper
        def rude(f):
            def wrapper(*a, **k): return f(*a, **k)
            return wrapper
        """,
        deco="""
        import functools
        from helpers import polite, rude
        @polite
        def a(n: int): return n + 1
        @rude
        def b(n: int): return n + 2
        @functools.cache
        def c(n: int): return n + 3
        """,
    )
    offset = 4

    def nested(n: int):
        return n + offset

    class Child(Weather):
        @staticmethod
        def tomorrow():
            return "sun"

    box = sandbox(deco, nested, Child, functools.partial(math.hypot, 3))
    assert box.value("deco.a('1'), deco.b('1'), deco.c('1'), nested(1), hypot(4)") == (
        2,
        3,
        4,
        5,
        5,
    )
    assert box.value("Child.today('a'), Child.tomorrow()") == ("rain in a", "sun")
    shown = box.printed("help(deco.b)\nhelp(nested)\nhelp(Child)")
    for part in ("return n + 2", "\ndef nested(n: int):", "def today(", "def tomorrow("):
        assert part in shown
    assert "b(n: int)" in box.error("deco.b('x')")


@pytest.mark.parametrize(
    ("encoding", "header"), [("latin-1", "# coding: latin-1\r\n"), ("utf-8-sig", "")]
)
def test_a_source_file_is_read_in_its_own_encoding(load, encoding, header):
    source = f'{header}def café(é="é", token="canary", où=1):\r\n    return "thé"\r\n'
    shown = tool(load(encoding, menu=source), bind={"où": 2}).description()
    assert 'def café(é=\'é\', token="***"):\n    return "thé"' in shown
