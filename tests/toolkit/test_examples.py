import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "answer"),
    [
        ("code_acting_agent.py", "Kira Berg"),
        ("on_demand_help.py", "192.76"),
        ("third_party_by_config/main.py", "3.2 GB over 2 days"),
    ],
)
def test_an_example_answers_without_a_key_and_says_that_it_is_scripted(program, answer, tmp_path):
    command = [sys.executable, EXAMPLES / program]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert "scripted" in ran.stdout.splitlines()[0]
    assert ran.stdout.splitlines()[-1] == f"Answer: {answer}"
