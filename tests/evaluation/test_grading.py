import sys
from collections import Counter
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[2]))
from benchmarks.evaluation.grading import is_correct
from benchmarks.evaluation.tasks import HALVES, QUESTIONS, TASKS


def test_the_halves_share_no_task_and_have_three_of_each_kind():
    assert {task.id for half in HALVES.values() for task in half} == {task.id for task in TASKS}
    assert len(TASKS) == 48
    for half in HALVES.values():
        assert Counter(task.kind for task in half) == dict.fromkeys(QUESTIONS, 3)


@pytest.mark.parametrize("task", TASKS, ids=lambda task: task.id)
def test_the_reference_answer_passes_in_any_form_and_wrong_ones_fail(task):
    expected = task.expected()
    shown = expected if isinstance(expected, str) else f"{expected:,.2f}"
    for right in (expected, [expected], f"The answer is {shown}.", f"{task.question} **{shown}**"):
        assert is_correct(right, expected, task.question), right
    near = expected[:-1] if isinstance(expected, str) else expected + 0.02
    for wrong in (near, None, "", 0, task.question, {"a": expected, "b": "x", "c": "y"}):
        assert not is_correct(wrong, expected, task.question), wrong


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("It is 12 or 13.", 12),
        ("112", 12),
        ("-12", 12),
        ("Oslo or Lima", "Oslo"),
        ("2025-07-07, or else 2025-07-08", "2025-07-07"),
        ("148.2 MB", "48.2 MB"),
        ("Oslo" + ", and so on" * 50, "Oslo"),
    ],
)
def test_hedges_near_misses_and_dumps_are_wrong(answer, expected):
    assert not is_correct(answer, expected, "Which?")


def test_the_unreliable_tool_fails_exactly_once_in_each_attempt():
    task = next(task for task in TASKS if task.kind == "fails-once")
    expected = task.expected()
    for _ in range(2):
        task.prepare()
        with pytest.raises(ConnectionError):
            task.solve()
        assert task.solve() == expected
