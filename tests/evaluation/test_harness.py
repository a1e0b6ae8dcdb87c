"""The harness, with a scripted provider on loopback and tasks of the tuning half."""

import sys
from dataclasses import replace
from pathlib import Path

import pytest

from support.provider import KEY, OVERFLOW, Fail, Provider, Say
from support.scripts import py

sys.path.append(str(Path(__file__).parents[2]))
from benchmarks import code_mode_savings
from benchmarks.evaluation import harness
from benchmarks.evaluation.attempt import Setup
from benchmarks.evaluation.tasks import HALVES
from legionpy import ModelError

TASKS = [harness.BY_ID[name] for name in ("lookup-3", "paging-3", "paging-5")]
RIGHT = {
    "code": [py("final_answer(helpdesk.get_ticket(812)['minutes'])")],
    "smolagents": ["<code>\nfinal_answer(get_ticket(812)['minutes'])\n</code>"],
    "json": [Say(calls=[("get_ticket", {"ticket_id": 812})]), "It took 237 minutes."],
}


@pytest.mark.slow
@pytest.mark.parametrize("contestant", harness.CONTESTANTS)
def test_an_overflow_fails_one_task_and_an_outage_stops_the_run_unscored(contestant, tmp_path):
    path, replies = tmp_path / "results.jsonl", RIGHT[contestant]
    with Provider([*replies, OVERFLOW, Fail(401)]) as provider:
        setup = Setup("any", 5, 100, 8192, 0, provider.url, KEY)
        with pytest.raises((ModelError, harness.Stopped)):
            list(harness.run(contestant, TASKS, setup, path))
        solved, overflowed = harness.read(path)
        assert solved["solved"] and solved["finished"] and solved["transcript"]
        assert (solved["requests"], solved["prompt_tokens"]) == (len(replies), 100 * len(replies))
        assert overflowed["error"] and not overflowed["solved"]

        provider.replies += replies
        (resumed,) = harness.run(contestant, TASKS, setup, path)
        assert (resumed["task"], resumed["solved"]) == ("paging-5", False)
        with pytest.raises(harness.Stopped, match="other limits"):
            list(harness.run(contestant, TASKS, replace(setup, max_steps=6), path))


def test_a_partial_run_is_compared_on_the_tasks_that_everybody_attempted():
    def row(task, solved):
        return {"task": task.id, "solved": solved, "error": "", **dict.fromkeys(harness.SUMMED, 1)}

    results = {"code": [row(task, True) for task in TASKS], "smolagents": [row(TASKS[0], False)]}
    table = harness.report({**results, "json": []})
    assert "| **Solved** | 1 of 1 | 0 of 1 |" in table and "| Requests | 1 | 1 |" in table
    assert table.endswith("| 3 of 3 | 0 of 1 |")


@pytest.mark.parametrize("shuffle", [False, True])
def test_the_order_of_tasks_does_not_depend_on_how_they_were_listed(shuffle):
    tasks = HALVES["tuning"]
    assert harness.in_order(tasks, shuffle) == harness.in_order(tasks[::-1], shuffle)


def test_code_mode_takes_fewer_requests_and_tokens_for_a_join():
    for _, tools, by_code, by_json in code_mode_savings.CASES:
        requests, tokens = code_mode_savings.cost(tools, by_code, "code")
        json_requests, json_tokens = code_mode_savings.cost(tools, by_json, "tools")
        assert requests < json_requests and tokens * 10 < json_tokens
