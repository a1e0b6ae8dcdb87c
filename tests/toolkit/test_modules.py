"""Awkward but ordinary modules, against plain Python."""

import ast
import contextlib
import importlib
import io
from pathlib import Path

import pytest

from legionpy import Agent, tool
from legionpy.testing import ScriptedModel

CASES = dict(
    block.split("\n", 1)
    for block in Path(__file__).with_name("modules.txt").read_text("utf-8").split("\n== ")[1:]
)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_each_statement_prints_what_it_does_in_python(name, load, sandbox):
    source, program = CASES[name].split("\n--\n")
    module = load(m=source)
    with contextlib.redirect_stdout(io.StringIO()) as expected:
        exec(program, {"m": module})
    assert expected.getvalue()

    importlib.reload(module)  # its state as it began
    box = sandbox(module)
    steps = map(ast.unparse, ast.parse(program).body)
    assert "".join(map(box.printed, steps)) == expected.getvalue()


def test_what_a_variable_has_come_to_hold_gets_round_no_rule(load, sandbox):
    module = load(
        m="""
        USERS = []
        LINK = None
        def names(): return USERS
        def join(name):
            global LINK
            LINK = "https://ann:hunter22@example.com"
            USERS.append(name)
        """
    )
    ruled, free = sandbox(tool(module, exclude=["names"])), sandbox(module)
    assert ruled.value("m.USERS") == []
    assert "has changed" in ruled.error("m.join('ann')\nm.USERS")
    assert free.value("m.USERS") == ["ann"]
    assert "hunter22" not in free.error("m.LINK")


def test_an_argument_that_a_decorator_supplies_is_not_the_models_to_set(load, sandbox):
    module = load(m=CASES["injecting decorator"].partition("\n--\n")[0])
    assert "unexpected keyword argument 'user'" in sandbox(module).error("m.who('hi', user='bo')")


def test_a_whole_number_in_json_is_still_a_float_where_one_is_asked_for():
    seen = []

    def scale(by: float) -> None:
        seen.append(repr(by))

    model = ScriptedModel([ScriptedModel.call("scale", by=2), "Done."])
    with Agent(model, tools=[scale], mode="tools") as agent:
        agent.run("Scale it.")
    assert seen == ["2.0"]
