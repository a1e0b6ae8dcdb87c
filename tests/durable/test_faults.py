"""LEGIONPY_FAULT_POINTS is how many hosts to kill, or a range of their seeds such as 50:100."""

import collections
import contextlib
import json
import os
import signal
import subprocess
import sys

import pytest

from legionpy import Runs
from legionpy.stores import open_store
from support import faults

POINTS = range(*map(int, os.environ.get("LEGIONPY_FAULT_POINTS", "10").split(":")))
EVERY = list(range(faults.EFFECTS))


@pytest.fixture(scope="module")
def kill_a_host(pytestconfig):
    command = [sys.executable, "-m", "support.faults"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=pytestconfig.rootpath / "tests", **pipes) as nursery:

        def kill(*arguments):
            print(json.dumps(arguments), file=nursery.stdin, flush=True)
            assert int(nursery.stdout.readline()) == -signal.SIGKILL

        yield kill


def reported_unknown(runs, id):
    """The calls whose outcome is on record as unknown, of each of which the model was told."""
    numbers = set()
    for step in runs.read(id)[0].steps:
        for call in step.tool_calls:
            if call.outcome == "unknown":
                assert "unknown" in step.observation
                numbers.add(call.arguments["n"])
            for child in call.children:
                numbers |= reported_unknown(runs, child)
    return numbers


@pytest.mark.slow
@pytest.mark.timeout(180 + 20 * len(POINTS))
def test_no_effect_is_doubled_or_silently_lost_wherever_the_host_is_killed(
    store_url, tmp_path, kill_a_host
):
    seen = collections.Counter()
    with (
        contextlib.closing(open_store(store_url)) as store,
        faults.agent_for("plain", store) as plain,
        faults.agent_for("keyed", store) as keyed,
        faults.agent_for("varied", store) as varied,
    ):
        for point in POINTS:
            kill_a_host(store_url, str(tmp_path), point)
            ids = [f"{kind}-{point}" for kind in faults.KINDS]
            before = [len(faults.ledger(tmp_path / id)) for id in ids]
            seen["runs cut short"] += sum(0 < count < faults.EFFECTS for count in before)

            answer = faults.send(plain, tmp_path, point).output
            made = [n for _, n in faults.ledger(tmp_path / ids[0])]
            unknown, missing = reported_unknown(Runs(store), ids[0]), set(EVERY) - set(made)
            assert len(made) == len(set(made)), point
            assert missing <= unknown, point
            assert len(answer) == faults.EFFECTS, point
            assert all(answer[n] == n * n for n in EVERY if n not in unknown), point
            seen.update(unknown=len(unknown), missing=len(missing))

            assert faults.send(keyed, tmp_path, point).output == [n * n for n in EVERY], point
            assert sorted(n for _, n in faults.ledger(tmp_path / ids[1])) == EVERY, point
            assert not reported_unknown(Runs(store), ids[1]), point

            faults.send(varied, tmp_path, point)
            made = [n for _, n in faults.ledger(tmp_path / ids[2])]
            assert len(made) == len(set(made)), point
            assert set(EVERY) - set(made) <= reported_unknown(Runs(store), ids[2]), point
    print(f"{len(POINTS)} kills: {dict(seen)}")
    assert seen["runs cut short"]
