"""What pyright makes of `support/typed_program.py`. mypy checks it along with the source."""

import inspect
import json
import os
import subprocess
import sys
import typing

import pytest

from legionpy import Agent

PROGRAM = "tests/support/typed_program.py"


def check(*command, **options):
    done = subprocess.run(
        [sys.executable, "-m", *map(str, command)], capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
def test_pyright_knows_the_type_of_an_answer(pytestconfig, tmp_path):
    root = pytestconfig.rootpath
    (tmp_path / "program.py").write_bytes((root / PROGRAM).read_bytes())
    settings = {
        "extraPaths": [str(root), str(root / "sandbox")],
        "reportUnnecessaryTypeIgnoreComment": "error",
    }
    (tmp_path / "pyrightconfig.json").write_text(json.dumps(settings))
    offline = os.environ | {"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}  # else it looks for a release
    report = check(
        "pyright", "--outputjson", "--pythonpath", sys.executable, cwd=tmp_path, env=offline
    )
    assert json.loads(report)["summary"]["filesAnalyzed"] == 1


def test_the_overloads_of_agent_take_what_it_takes():
    parameters = inspect.signature(Agent.__init__).parameters.values()
    real = {each.name: each.annotation for each in parameters if each.kind is each.KEYWORD_ONLY}
    first = inspect.signature(typing.get_overloads(Agent.__init__)[0])
    (options,) = typing.get_args(first.parameters["options"].annotation)
    assert options.__annotations__ == real
