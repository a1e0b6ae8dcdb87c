"""Ordinary programs through the public Sandbox, with both walls up."""

import ast
import json
import re
from pathlib import Path

import pytest

from legionpy import Sandbox
from legionpy_sandbox.guest.language import everyday
from legionpy_sandbox.guest.language.policy import Policy
from legionpy_sandbox.modules import SAFE_MODULES
from support.programs import programs

HERE = Path(__file__).parent
CASES = HERE.parent / "cases"
SNIPPETS = [json.loads(line) for line in (CASES / "snippets.jsonl").read_text("utf-8").splitlines()]
WORKLOADS = json.loads((CASES / "workloads.json").read_text("utf-8"))


@pytest.mark.parametrize("case", SNIPPETS, ids=lambda case: case["id"])
def test_a_snippet_gives_what_is_expected(box, case):
    steps = [box.run(source) for source in case["steps"]]
    assert [step.error for step in steps] == [None] * len(steps)
    last = steps[-1]
    assert last.finished == case.get("uses_final_answer", False)
    assert (repr(last.value) if last.finished else last.text) == case["expect"]
    assert last.stdout == case.get("expect_stdout", "")


@pytest.mark.parametrize("source", programs(HERE / "ordinary.txt"))
def test_a_program_prints_what_it_prints_on_cpython(box, unjailed, source):
    *body, last = source.splitlines()
    if not last.startswith((" ", "except")):
        source = "\n".join([*body, f"print(({last}))"])  # a step's text is shortened, unlike repr
    expected, step = unjailed.cpython(source), box.run(source)
    assert (expected.error, step.error) == (None, None)
    assert step.stdout == expected.stdout


def test_await_works_at_the_top_level_and_on_plain_values(box):
    assert box.run("async def double(n): return 2 * await n\nawait double(2)").value == 4
    assert box.run("await double(3)").value == 6
    assert box.run("total = 0\nasync for n in [1, 2]: total += n\ntotal + _").value == 9


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_workload_runs_as_it_was_written_with_no_check_inserted(name):
    tree = Policy().visit(ast.parse(WORKLOADS[name]))
    assert ast.dump(tree) == ast.dump(ast.parse(WORKLOADS[name]))


@pytest.mark.slow
def test_every_humaneval_solution_passes_its_tests():
    problems = pytest.importorskip("human_eval.data").read_problems()
    failures = {}
    for name, problem in problems.items():
        source = "{prompt}{canonical_solution}\n{test}\ncheck({entry_point})".format(**problem)
        with Sandbox() as box:
            if error := box.run(source).error:
                failures[name] = str(error)
    assert (len(problems), failures) == (164, {})


def test_the_manual_lists_the_modules_that_can_be_imported(box):
    manual = (HERE.parents[1] / "docs" / "language.md").read_text("utf-8")
    computing = re.findall(r"`(.+?)`", manual.split("always be imported:")[1].split("\n\n")[1])
    assert set(computing) == {*SAFE_MODULES, "asyncio"}
    table = manual.split("| Module | What snippets get |")[1].split("\n\n")[0]
    rest = [
        name for row in table.splitlines()[2:] for name in re.findall(r"`(.+?)`", row.split("|")[1])
    ]
    roots = {path.partition(".")[0] for path in everyday.builders({})}
    assert {name.partition(".")[0] for name in rest} == {*roots, "concurrent", "queue"}
    usable = [name for name in (*computing, *rest) if name != "sqlite3" or box.isolation.full]
    assert box.run(f"import {', '.join(usable)}").error is None
