"""Ordinary programs through the public Sandbox, with both walls up."""

import ast
import json
from pathlib import Path

import pytest

from legionpy import Sandbox
from legionpy_sandbox.language.policy import Policy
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
