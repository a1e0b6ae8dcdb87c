import contextlib
import os
import platform

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from legionpy import BusyError, ConfigError, Limits, ModelError, NotFoundError, Sandbox, tool
from legionpy import current_call as call
from legionpy.testing import ScriptedModel
from support.bank import Bank, crashing, follows, outcomes
from support.scripts import py, writes


def copy(store, id, old=b"", new=b""):
    """Stores the conversation again as "ID copy", with some of its text replaced."""
    with contextlib.closing(store.acquire(f"{id} copy", agent="agent", identity=None)) as writer:
        writer.append([entry.replace(old, new) for entry in store.read(id)])
    return f"{id} copy"


def test_another_process_rebuilds_the_variables_without_calling_a_tool(start, bank):
    model = follows(
        "receipt, left = Bank.pay(5), Bank.balance()\n"
        "numbers = (row * 2 for row in rows)\n"
        "def describe():\n    return f'{receipt}, {left} left'\n"
        "final_answer(next(numbers))",
        "final_answer([describe(), next(numbers)])",
    )
    assert start(model, bank).conversation("c").send("Pay.", inputs={"rows": [1, 2]}).output == 2
    assert start(model, bank).conversation("c").send("And?").output == ["receipt 5, 95 left", 4]
    assert (bank.paid, bank.reads) == ([5], 1)


def test_two_processes_can_take_turns_in_one_conversation(start):
    model = follows("n = 0\nfinal_answer(n)", *["n += 1\nfinal_answer(n)"] * 3)
    chats = [start(model).conversation("c") for _ in range(2)]
    assert [chats[turn % 2].send("Count.").output for turn in range(4)] == [0, 1, 2, 3]


def test_a_replay_skips_sleeps(start, store):
    first = "import time\nx = (each for each in [time.sleep(0.001)])\nfinal_answer(0)"
    agent = start(follows(first, "final_answer(next(x))"))
    slow = copy(store, agent.run("Nap.").conversation_id, b"sleep(0.001)", b"sleep(86400)")
    assert agent.conversation(slow).send("Again.").output is None


def test_a_difference_names_the_python_that_the_steps_first_ran_on(start, store):
    agent = start(follows("x = (n for n in [1 + 1])\nfinal_answer(0)", "x", "final_answer(0)"))
    changed = copy(store, agent.run("Add.").conversation_id, b"1 + 1", b"1 + 2")
    older = copy(store, changed, platform.python_version().encode(), b"3.0.1")
    assert "on Python 3.0.1" in agent.conversation(older).send("Again.").steps[0].error.message


@pytest.mark.parametrize(("checkpoints", "left"), [(0, []), (1, ["kept"])])
def test_steps_with_no_checkpoint_that_replay_differently_lose_only_what_they_reach(
    start, store, bank, checkpoints, left
):
    model = follows(
        "kept, rows = 'a', [1]\nsame = rows\nfinal_answer(0)",
        "rows.append(1 + 1)\nreceipt = Bank.pay(5)\nfinal_answer(0)",
        "print(rows)",
        "final_answer([[n for n in ('kept', 'rows', 'same', 'receipt') if n in globals()], given])",
    )
    chat = start(model, bank).conversation("c")
    chat.send("One.", inputs={"given": 7})
    chat.send("Two.")
    entries = [entry.replace(b"1 + 1", b"1 + 2") for entry in store.read("c")]
    dropped = [entry for entry in entries if b"Checkpointed" in entry][checkpoints:]
    with contextlib.closing(store.acquire("copy", agent="agent", identity=None)) as writer:
        writer.append([entry for entry in entries if entry not in dropped])
    result = start(model, bank).conversation("copy").send("Three.")
    assert result.steps[0].error.type == "VariablesLost"
    assert "step 2 gave other results" in result.steps[0].error.message
    assert (result.output, bank.paid) == ([left, 7], [5])


def test_a_replay_skips_steps_that_were_killed(start):
    model = follows(
        "import time\nx = [1]\nfinal_answer(0)",
        "x.append(2)\ntime.sleep(3600)",
        "final_answer(x)",
        "final_answer(x)",
    )
    start(model).conversation("c").send("One.")
    second = start(model, limits=Limits(seconds=0.5)).conversation("c").send("Two.")
    assert second.steps[0].rolled_back
    assert start(model).conversation("c").send("Three.").output == [1]


STATEMENTS = [
    "log.append(random.random())",
    "log.append(time.time())",
    "log.append(datetime.datetime.now())",
    "log.append(uuid.uuid4())",
    "log.append(Bank.pay(len(log)))",
    "log.append(Bank.balance())",
    "log.append(next(counter))",
    "log.append(list({str(n) for n in range(len(log) + 3)}))",
    "log.append(bump())",
    "log += parallel(lambda n: (log.append(n), Bank.pay(n), random.random())[1:], range(3))",
    "random.shuffle(log)",
    "try:\n    Bank.pay('much')\nexcept TypeError as error:\n    log.append(str(error))",
    "log.append(1 / 0)",
    "del log[::2]",
]
SETUP = """
import datetime, itertools, random, time, uuid
log, counter = [], (n * random.random() for n in itertools.count())
def make():
    total = 0
    def bump():
        nonlocal total
        total += len(log)
        return total
    return bump
bump = make()
"""
PROBE = "final_answer([log, next(counter), bump(), random.random()])"


@pytest.mark.slow
@settings(
    max_examples=12,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(
    st.lists(st.lists(st.sampled_from(STATEMENTS), min_size=2, max_size=6), min_size=1, max_size=4)
)
def test_replayed_state_equals_live_state(start, store, steps):
    snippets = [f"# {number}\n" + "\n".join(lines) for number, lines in enumerate(steps)]
    model, bank = follows(SETUP, *snippets, "final_answer(0)", PROBE), Bank()
    with start(model, bank, max_failures=9).conversation() as live:
        live.send("Work.")
        calls = len(bank.paid), bank.reads
        with start(model, bank).conversation(copy(store, live.id)) as replayed:
            assert replayed.send("Show.").output == live.send("Show.").output
    assert (len(bank.paid), bank.reads) == calls


def test_a_turn_whose_model_failed_resumes_where_it_was(start, bank):
    model = ScriptedModel([py("r = Bank.pay(1)"), ModelError("Down."), py("final_answer(r)")])
    with pytest.raises(ModelError):
        start(model, bank).conversation("c").send("Pay.")
    chat = start(model, bank).conversation("c")
    assert chat.results()[0].status == "failed"
    assert chat.resume().output == chat.resume().output == "receipt 1"
    assert bank.paid == [1]


def test_a_turn_resumes_only_for_its_identity_and_with_its_context(start, store):
    def whoami() -> list:
        return [call().identity, call().context("user")]

    bank = Bank(crash_after=[1])
    model = follows("Bank.pay(1)", "final_answer(whoami())")
    with crashing():
        chat = start(model, bank, whoami).conversation("c", identity="u7")
        chat.send("Pay.", context={"user": "hunter2"})
    assert b"hunter2" not in b"".join(store.read("c"))
    with pytest.raises(ConfigError, match="another identity"):
        start(model, bank, whoami).conversation("c", identity="u8")
    with pytest.raises(ConfigError, match="belongs to agent 'agent'"):
        start(model, bank, whoami, name="other").conversation("c", identity="u7")
    with pytest.raises(ConfigError, match="context"):
        start(model, bank, whoami).conversation("c", identity="u7").resume()
    agent = start(model, bank, whoami, context_for=lambda identity: {"user": identity.upper()})
    assert agent.conversation("c", identity="u7").resume().output == ["u7", "U7"]


def test_resuming_an_unknown_conversation_is_an_error_that_stores_nothing(start, store):
    with pytest.raises(NotFoundError, match="no turn to continue"):
        start(writes()).conversation("typo").resume()
    assert store.find() == []


def test_a_message_sent_again_under_its_key_runs_once(start, bank):
    model = follows("final_answer(Bank.pay(1))", "final_answer(Bank.pay(2))")
    for key, receipt in [("a", 1), ("a", 1), ("b", 2), ("a", 1)]:
        chat = start(model, bank).conversation("c")
        assert chat.send("Pay.", key=key).output == f"receipt {receipt}"
    assert bank.paid == [1, 2]
    with pytest.raises(ConfigError, match="another message"):
        chat.send("Pay more.", key="a")


def test_a_key_reports_a_paused_turn_and_a_new_message_must_wait_for_it(start, bank):
    chat = start(follows("Bank.pay(1)"), tool(bank, needs_approval="pay")).conversation("c")
    assert chat.send("Pay.", key="a").pending == chat.send("Pay.", key="a").pending != []
    with pytest.raises(BusyError, match="Approve, deny or answer"):
        chat.send("Hello?")


def test_old_steps_replay_after_their_tool_is_gone(start, bank):
    model = follows("r = Bank.pay(1)\nfinal_answer(r)", "Bank.pay(2)", "final_answer(r)")
    start(model, bank).conversation("c").send("Pay.")
    result = start(model).conversation("c").send("Again.")
    assert "Bank" in result.steps[0].error.message
    assert (result.output, bank.paid) == ("receipt 1", [1])


def approved_under_other_limits(start, bank, first):
    """`set()` makes the first step one that is saved at once, but for its generator."""
    first = f"{first}; set(); r = (each for each in [Bank.pay(1)])"
    model = follows(first, "Bank.pay(2), next(r)", "final_answer([Bank.pay(2), given])")
    guarded = tool(bank, needs_approval={"pay": lambda arguments: arguments["amount"] == 2})
    paused = start(model, guarded).conversation("c").send("Pay.", inputs={"given": 7})
    changed = start(model, guarded, limits=Limits(output_chars=100, parallel_calls=1))
    return changed.conversation("c").approve(paused.pending[0].id)


def test_a_replay_that_only_prints_otherwise_loses_nothing(start, bank):
    result = approved_under_other_limits(start, bank, "print('x' * 500)")
    assert result.steps[1].text == "('receipt 2', 'receipt 1')"


def test_a_replay_that_makes_other_calls_loses_its_variable_and_repeats_nothing(start, bank):
    first = "parallel(lambda n: (Bank.balance(), Bank.account(n)), range(3))"
    result = approved_under_other_limits(start, bank, first)
    assert result.steps[1].error.type == "VariablesLost"
    assert "Gone: r." in result.steps[1].observation
    assert outcomes(result.steps[2]) == ["reused"]
    assert (result.output, bank.paid) == (["receipt 2", 7], [1, 2])


def test_a_journal_past_its_limit_goes_on_from_its_checkpoints(start, bank):
    def download() -> bytes:
        return bytes(700_000)

    model = follows(
        "a = download()\nBank.pay(1)",
        "b = download()\nfinal_answer(0)",
        "final_answer(len(a + b))",
        "final_answer(len(a))",
    )
    chats = [
        start(model, bank, download, limits=Limits(journal_mb=1)).conversation("c") for _ in "12"
    ]
    chats[0].send("Fetch.")
    assert chats[0].send("Size?").output == 1_400_000
    assert (chats[1].send("Again.").output, bank.paid) == (700_000, [1])


def test_a_dead_handle_fails_before_any_effect(start, bank):
    model = follows(
        "account = Bank.account(3)\nfinal_answer(0)",
        "account.close()",
        "final_answer(Bank.account(3).close())",
    )
    start(model, bank).conversation("c").send("Open.")
    result = start(model, bank).conversation("c").send("Close.")
    assert "no longer exists" in result.steps[0].error.message
    assert (result.output, bank.paid) == ("receipt 3", [3])


def test_a_sandbox_answers_a_killed_steps_calls_from_the_record_once(bank):
    with Sandbox([bank], limits=Limits(memory_mb=64)) as box:
        assert box.run("Bank.pay(1)\nbytearray(2**30)").rolled_back
        assert [outcomes(box.run("Bank.pay(1)")) for _ in "12"] == [["reused"], ["returned"]]
    assert bank.paid == [1, 1]


def test_calls_that_move_too_much_data_end_the_step_and_the_next_one_runs(start):
    def page() -> bytes:
        return os.urandom(400_000)

    model = follows("kept = 1", "for _ in range(9): page()", "final_answer(kept)")
    result = start(model, page, limits=Limits(journal_mb=1)).run("Go.")
    assert "moved more than 1 MB" in result.steps[1].error.message
    assert len(result.steps[1].tool_calls) < 9 and result.output == 1
