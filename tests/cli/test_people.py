"""Approvals, questions, chats and stored conversations."""

import json
import re
import shlex
from contextlib import closing

import pytest

from legionpy.stores import open_store
from support.provider import HANG
from support.stores import acquire

pytestmark = pytest.mark.slow

PAY_TWICE = """
seen = []
for amount in (5, 7):
    try:
        seen.append(bank.pay(amount, "x" * 300 + "\\u200b"))
    except Exception as error:
        seen.append(str(error))
final_answer(seen)
"""


@pytest.fixture
def bank(cli):
    cli.write("legionpy.toml", 'tools.bank.needs_approval = "pay"')
    cli.script(PAY_TWICE)
    return cli


def hinted(verb, text):
    return shlex.split(re.search(rf"To {verb}: +legionpy (.*)", text)[1])


def test_a_terminal_shows_the_exact_call_and_ignores_what_was_typed_before(bank):
    terminal = bank.terminal("run", "Pay.")
    terminal.type("y\ny\n")
    terminal.expect(f"amount=5,\r\n      to='{'x' * 300}\\u200b',")
    terminal.expect("Run it?")
    terminal.type("n\n")
    terminal.expect("Reason")
    terminal.type("not today\n")
    terminal.expect("Run it?")
    terminal.type("y\n")
    terminal.expect("not today")
    assert terminal.finish() == 0
    assert bank.paid == ["7"]


def test_ctrl_c_at_the_prompt_approves_nothing(bank):
    terminal = bank.terminal("run", "Pay.")
    terminal.expect("Run it?")
    terminal.type("\x03")
    assert terminal.finish() == 130
    assert bank.paid == []


def test_with_no_terminal_and_no_store_the_call_is_denied(bank):
    ran = bank("run", "Pay.", stdin="y\ny\n")
    assert (ran.returncode, ran.stderr.count("Denied: there is no terminal")) == (0, 2)
    assert bank.paid == []


def test_a_stored_turn_pauses_and_the_printed_commands_finish_it(bank):
    store = ("--store", "my runs.db")
    paused = bank("run", "Pay.", *store, "--id", "ticket", "--identity", "ann")
    assert (paused.returncode, paused.stdout, bank.paid) == (4, "", [])
    assert re.search(r"ticket +paused +agent .* Pay\.", bank("runs", "list", *store).stdout)
    approve = hinted("approve", bank("runs", "show", "ticket", *store).stdout)
    assert approve == hinted("approve", paused.stderr)

    again = bank(*approve)
    assert (again.returncode, bank.paid) == (4, ["5"])
    assert (bank(*approve).returncode, bank.paid) == (2, ["5"])
    done = bank(*hinted("deny", again.stderr), "--reason", "enough")
    first, second = json.loads(done.stdout)
    assert (done.returncode, first, bank.paid) == (0, "paid", ["5"])
    assert "enough" in second

    assert bank("runs", "delete", "ticket", *store).returncode == 0
    gone = bank("runs", "export", "ticket", *store)
    assert (gone.returncode, gone.stdout) == (2, "")


def test_a_team_edits_and_approves_by_name(bank):
    store = ("--store", "runs.db")
    approve = hinted("approve", bank("run", "Pay.", *store, "--id", "ticket").stderr)
    for edit, why in (("{amount: 2}", "JSON object"), ('{"amount": "x"}', "still pending")):
        refused = bank(*approve, "--arguments", edit)
        assert (refused.returncode, why in refused.stderr, bank.paid) == (2, True, [])
    done = bank(*approve, "--arguments", '{"amount": 2}', "--rest", "--by", "ana\x1b[2J", "--json")
    assert (done.returncode, bank.paid) == (0, ["2", "7"])
    assert json.loads(done.stdout)["steps"][0]["tool_calls"][1]["decisions"][0]["rest"]
    shown = bank("runs", "show", "ticket", *store).stdout
    assert re.search(
        r"approved with changed arguments.* by ana.* UTC\n +in place of bank.pay", shown
    )
    assert "\x1b" not in shown


def test_a_decision_is_left_to_the_process_that_holds_the_turn(bank, tmp_path):
    path = tmp_path / "held.db"
    approve = hinted("approve", bank("run", "Pay.", "--store", str(path), "--id", "c").stderr)
    with closing(open_store(path)) as store, closing(acquire(store, agent="agent")):
        kept = bank(*approve)
    assert (kept.returncode, "decision is stored" in kept.stderr, bank.paid) == (4, True, [])
    bank("runs", "resume", "c", "--store", str(path))
    assert bank.paid == ["5"]


def test_a_question_is_answered_at_the_terminal_or_later(cli):
    cli.write("legionpy.toml", 'store = "runs.db"\ntools.human.source = "legionpy_tools:Human"')
    cli.script("final_answer(human.ask('Town?') + human.ask('Street?'))")
    terminal = cli.terminal("run", "Ask.")
    terminal.expect("Answer (")
    terminal.type("Köln, \n")
    terminal.expect("Street?\x1b[0m\r\nAnswer (")
    terminal.type("\x04")
    assert terminal.finish() == 4
    *answer, _ = hinted("answer", terminal.screen.decode())
    assert cli(*answer, "Ring").stdout == "Köln,Ring\n"


def test_a_turn_whose_process_was_killed_resumes_without_paying_again(cli):
    cli.write("legionpy.toml", 'store = "runs.db"\n[tools.bank]\n[agents.teller]')
    cli.script("receipt = bank.pay(3, 'me')")
    cli.provider.replies.append(HANG)
    cli.script("final_answer(receipt)")
    terminal = cli.terminal("run", "Pay.", "--id", "a", "-a", "teller")
    assert cli.provider.hanging.wait(60)
    terminal.process.kill()
    terminal.finish()
    assert (cli("runs", "resume", "a").stdout, cli.paid) == ("paid\n", ["3"])


def test_a_chat_keeps_its_variables_and_outlives_ctrl_c(cli):
    cli.script("n = 20\nfinal_answer('no' + 'ted')")
    cli.provider.replies.append(HANG)
    cli.script("final_answer(n * 1001)")
    terminal = cli.terminal("chat")
    terminal.expect("> ")
    terminal.type("Remember \\\n")
    terminal.expect(". ")
    terminal.type("twenty.\n")
    terminal.expect("noted\r\n")
    terminal.expect("> ")
    terminal.type("Wait.\n")
    assert cli.provider.hanging.wait(60)
    terminal.type("\x03")
    terminal.expect("Interrupted.")
    terminal.expect("> ")
    terminal.type("Multiply.\n")
    terminal.expect("20020")
    terminal.expect("> ")
    terminal.type("\x04")
    assert terminal.finish() == 0
    assert "Remember \ntwenty." in cli.provider.requests[0].text


def test_a_piped_chat_answers_each_line_and_stops_at_a_failure(cli):
    cli.provider.replies += ["One.", "Two."]
    ran = cli("chat", stdin="first\n\nsecond\nthird\nfourth\n")
    assert (ran.returncode, ran.stdout, len(cli.provider.requests)) == (5, "One.\nTwo.\n", 3)
