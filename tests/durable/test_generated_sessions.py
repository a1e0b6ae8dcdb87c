"""LEGIONPY_SESSIONS is how many sessions to generate, or a range of their seeds such as 50:100."""

import json
import os
import re
import signal
import subprocess
import sys

import pytest

from legionpy import Runs
from support.sessions import BREAKS, session

SEEDS = list(range(*map(int, os.environ.get("LEGIONPY_SESSIONS", "6").split(":"))))
ZONES = ["UTC0", "Asia/Tokyo", "America/Lima", "Europe/Paris"]


@pytest.mark.slow
@pytest.mark.timeout(180 + 20 * len(SEEDS))
def test_each_variable_is_equal_or_reported_lost_after_each_kill(tmp_path, pytestconfig):
    store, notes = str(tmp_path / "runs.db"), tmp_path / "notes"
    for number in range(BREAKS + 1):
        host = subprocess.run(
            [
                sys.executable,
                "-m",
                "support.sessions",
                json.dumps([store, str(notes), number, SEEDS]),
            ],
            cwd=pytestconfig.rootpath / "tests",
            env={**os.environ, "TZ": ZONES[number]},
            capture_output=True,
            text=True,
        )
        assert (host.returncode, host.stderr) == (-signal.SIGKILL, "")

    noted = {tuple(row[:4]): row[4] for row in map(json.loads, notes.read_text().splitlines())}
    equal = lost = 0
    with Runs(store) as runs:
        for seed in SEEDS:
            (turn,), kinds = runs.read(str(seed)), session(seed)[1]
            assert turn.output == "Done."
            errors = [step.error for step in turn.steps if step.error]
            told = " ".join(error.message for error in errors if error.type == "VariablesLost")
            for (id, number, when, name), value in noted.items():
                if (id, when) != (str(seed), "before"):
                    continue
                if (id, number, "after", name) in noted:
                    assert noted[id, number, "after", name] == value, (seed, number, name)
                    equal += 1
                else:
                    # A replay stops at a call that a lost variable's value makes otherwise.
                    has_cause = any(kind.may_be_lost for kind in kinds.values())
                    assert kinds[name].needs_replay and has_cause, (seed, number, name)
                    assert re.search(rf"\b{name}\b", told), (seed, number, name, errors)
                    lost += 1
    print(f"{len(SEEDS)} sessions: {equal} values equal, {lost} reported lost")
    assert equal > 10 * len(SEEDS)
