"""Since Python 3.14 an annotation may name, unquoted, what only a type checker imports."""

import functools
import sys

import pytest

from legionpy import Agent, Sandbox, Tool, tool
from legionpy.testing import ScriptedModel

pytestmark = pytest.mark.skipif(sys.version_info < (3, 14), reason="they are evaluated at once")
# ruff: noqa: F821


def told(**options):
    model = ScriptedModel(["Done."])
    with Agent(model, **options) as agent:
        agent.run("Go.")
    return model.requests[0].system


def test_in_a_function_for_instructions():
    def instructions(caller: Absent) -> str:
        return "Be brief."

    assert "Be brief." in told(instructions=instructions)


def test_in_a_tools_constructor_and_description():
    class Shelf(Tool):
        def __init__(self, stock: Absent | None = None): ...

        def description(self, sandbox: Absent = None) -> str:
            return "Holds jars."

        def count(self) -> int: ...

    assert "Holds jars." in told(tools=[Shelf])


def test_in_a_decorated_function():
    def logged(function):
        @functools.wraps(function, assigned=("__name__", "__module__"))
        def wrapper(jar: Absent):
            return function(jar)

        return wrapper

    @logged
    def weigh(jar: Absent) -> int:
        return len(jar)

    with Sandbox([tool(weigh)]) as box:
        assert box.run("weigh('jam')").value == 3
