"""A step that waits for a person goes on with what it had, in its own worker or in a new one."""

import time

import pytest

from legionpy import Budget, Limits, tool
from support.bank import follows

OWN = "hash(os.getcwd())"  # differs in each worker


@pytest.fixture
def chat(start, bank):
    """Each call gives the conversation as a new process would have it."""

    def chat(*snippets, **options):
        guarded = tool(bank, needs_approval="pay")
        return start(follows(*snippets), guarded, **options).conversation("c")

    return chat


def approve_all(result, conversation):
    while result.pending:
        result = conversation().approve(result.pending[0].id)
    return result


def test_the_lines_before_the_wait_keep_their_values_output_and_files(chat, bank):
    code = f"""
import os
own = {OWN}; order = list({{(n, None) for n in range(3)}})
print(own, order)
with open("kept.txt", "w") as file: file.write(str(own))
open("brief.txt", "w").close()
for n, _ in order:
    Bank.pay(n)
os.remove("brief.txt")
later = {OWN}
Bank.pay(9)
final_answer([f"{{own}} {{order}}", open("kept.txt").read() == str(own), later != own])"""
    result = approve_all(chat(code).send("Pay."), lambda: chat(code))
    (step,) = result.steps
    assert result.output == [step.stdout.strip(), True, True]
    assert (sorted(bank.paid), list(result.files)) == ([0, 1, 2, 9], ["kept.txt"])


def test_a_value_that_the_waiting_statement_cannot_make_again_stops_the_step(chat, bank):
    code = f"def main():\n    own = {OWN}\n    Bank.pay(1)\n    Bank.pay(own)\nbefore += 1\nmain()"
    snippets = "import os\nbefore = 1", code, "final_answer(before)"
    result = approve_all(chat(*snippets).send("Pay."), lambda: chat(*snippets))
    stopped = result.steps[1]
    assert "another value to own in main()" in stopped.error.message
    assert (stopped.rolled_back, result.output, bank.paid) == (True, 1, [1])


@pytest.mark.slow
def test_a_clock_that_a_library_read_in_the_waiting_statement_stands_still(chat, bank):
    code = """
import io, zipfile, pandas as pd
def main():
    cutoff = pd.Timestamp.now() - pd.Timedelta(days=30)
    Bank.pay(cutoff.value)
    return cutoff.value
final_answer(main())"""
    paused = chat(code, allow=["pandas"]).send("Pay.")
    assert [approve_all(paused, lambda: chat(code, allow=["pandas"])).output] == bank.paid


@pytest.mark.parametrize("evicted", [False, True], ids=["kept", "evicted"])
def test_a_paused_worker_is_kept_until_it_is_idle(chat, bank, evicted):
    code = f"import os\nfirst = {OWN}\nfor n in range(3): Bank.pay(n)\nfinal_answer(first == {OWN})"
    conversation = chat(code, idle_seconds=0 if evicted else 300)
    result = approve_all(conversation.send("Pay."), lambda: conversation)
    assert (result.output, bank.paid) == (not evicted, [0, 1, 2])


def test_a_kept_worker_gives_way_when_another_process_has_gone_further(chat, bank):
    code = "import time\nseen = [(Bank.pay(n), time.time()) for n in range(3)]\nfinal_answer(seen)"
    first = chat(code)
    second = chat(code).approve(first.send("Pay.").pending[0].id)
    between = time.time()
    seen = approve_all(second, lambda: first).output
    assert bank.paid == [0, 1, 2]
    assert seen[0][1] < between < seen[1][1]


def test_a_denied_or_cancelled_step_leaves_no_trace_of_its_marks(chat):
    snippets = "import os\nn = 1", "n = len({2, 3})\nopen('f', 'w').close()\nBank.pay(1)"
    snippets += ("final_answer([n, os.listdir()])",)
    conversation = chat(*snippets)
    assert conversation.send("Pay.").status == "paused"
    conversation.cancel()
    assert conversation.send("Go on.").output == [1, []]


def test_names_of_one_object_come_back_together_after_one_was_computed_again(chat):
    snippets = "rest = (n for n in {1})\nfinal_answer(0)", "next(rest)\nfinal_answer(0)"
    snippets += "rest = same = [len({1, None})]\nfinal_answer(0)", "final_answer(rest is same)"
    conversation = chat(*snippets, idle_seconds=0)
    assert [conversation.send("Go on.").output for _ in snippets][-1] is True


def test_a_variable_that_was_not_loaded_is_not_taken_for_deleted(chat):
    made = "rate = [len({1, None})]\nrest = (n * rate[0] for n in [1])\nfinal_answer(0)"
    snippets = made, "next(rest)\nfinal_answer(0)", "final_answer(0)"
    snippets += "if len({1, None}) > 2:\n    rest = None\nfinal_answer(0)", "final_answer(rate)"
    first, second = chat(*snippets), chat(*snippets)
    for conversation in (first, second, first, second):  # it computes `rest` again, and no more
        conversation.send("Go on.")
    assert second.send("Tell.").output == [2]


def test_a_step_goes_on_in_the_time_zone_that_it_began_in(chat, monkeypatch):
    snippets = ["from datetime import datetime\nearlier = datetime.now()"]
    snippets += ["now = datetime.now()\nprint(earlier, now)\nBank.pay(1)\nprint(earlier, now)"]
    snippets += ["final_answer(datetime.now().astimezone().utcoffset().seconds)"]
    try:
        monkeypatch.setenv("TZ", "UTC0")
        paused = chat(*snippets).send("Pay.")
        monkeypatch.setenv("TZ", "Asia/Tokyo")
        result = approve_all(paused, lambda: chat(*snippets))
    finally:
        monkeypatch.undo()
    before, after = result.steps[1].stdout.splitlines()
    assert (before, result.output) == (after, 9 * 3600)


@pytest.mark.slow
def test_catching_up_counts_against_no_limit(chat):
    slow = "import time\ndef work():\n    return sum(range(6 * 10**7))\n"
    snippets = [f"{slow}total = work(); rest = (n for n in [total])\nfinal_answer(0)"]
    snippets += ["final_answer([work(), Bank.pay(1), next(rest)][2])"]
    first = chat(*snippets)
    first.send("Work.")
    paused = first.send("Pay.")
    hurried = chat(*snippets, budget=Budget(seconds=0.5), limits=Limits(seconds=0.3))
    assert hurried.approve(paused.pending[0].id).output == sum(range(6 * 10**7))
