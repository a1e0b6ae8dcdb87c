"""What a long conversation keeps in view, and how a snippet gets at the rest."""

import pytest

from legionpy import Agent, Sandbox, tool
from legionpy.testing import ScriptedModel
from support.scripts import py, writes

FILLER = [py(f"print('{n} ' * 900)") for n in range(14)]


def sent(model):
    return "\n".join(message.text for message in model.requests[-1].messages)


def test_what_the_user_pasted_outlasts_old_output():
    paste = "Keep these terms.\n" + "The goods travel by road. " * 150 + "The deposit is 7,315."
    model = ScriptedModel(["Noted.", *FILLER, "Done."], context_window=6000)
    with Agent(model, max_steps=20) as agent:
        chat = agent.conversation()
        chat.send(paste)
        chat.send("Compare the deposit with our ledgers.")
    assert paste in sent(model) and "print('0 '" not in sent(model)


def test_short_rules_stay_whole_beside_a_paste_that_cannot():
    rules = ["Always answer in French.", "Never name a customer."]
    model = ScriptedModel(lambda _: "Bien. " * 100, context_window=4000)
    with Agent(model) as agent:
        chat = agent.conversation()
        for task in [
            rules[0],
            f"Start {'word ' * 1800} end.",
            rules[1],
            *"abcdefghijklmnopqrstuvw",
        ]:
            chat.send(task)
    assert all(text in sent(model) for text in [*rules, "Start word", "word  end.", "left out"])


def test_of_too_many_messages_the_first_and_the_latest_stay():
    model = ScriptedModel(lambda _: "Yes.", context_window=2000)
    with Agent(model) as agent:
        chat = agent.conversation()
        for n in range(1, 101):
            chat.send(f"Message {n}. " + "word " * 20)
    assert all(f"Message {n}." in sent(model) for n in (1, 2, 98, 99))
    assert "Message 50." not in sent(model) and "are left out.]" in sent(model)
    assert max(len(r.system) + sum(len(m.text) for m in r.messages) for r in model.requests) < 8000


@pytest.mark.parametrize("answers", [[], ["Sorry."]], ids=["same turn", "earlier turn"])
def test_a_reason_for_a_denial_is_the_users_word_too(answers):
    def refund(order: int) -> None:
        pass

    model = ScriptedModel([py("refund(1)"), *answers, *FILLER, "Done."], context_window=6000)
    with Agent(model, tools=[tool(refund, needs_approval=True)], max_steps=20) as agent:
        chat = agent.conversation()
        chat.deny(chat.send("Refund it.").pending[0].id, "No refunds on Sundays.")
        if answers:
            chat.send("Go on.")
    assert "refund(1)" not in sent(model) and "No refunds on Sundays." in sent(model)


@pytest.mark.slow
def test_a_snippet_searches_and_reads_what_was_left_out(tmp_path):
    def ledger() -> str:
        return "row\n" * 900 + "The vault code is 4417.\n" + "row\n" * 900

    paste = f"{'a ' * 5000} The Deposit is 7,315. {'b ' * 5000}"
    look = "found = help.history('deposit'), help.history('vault code'), help.history()"
    replies = ["Noted.", py("print(ledger())"), *FILLER, py(look)]
    replies.append(py("final_answer([*found, help.history(turn=1), help.history(step=2)])"))
    options = {"tools": [ledger], "max_steps": 20, "store": tmp_path / "runs.db"}
    with Agent(model := ScriptedModel(replies, context_window=6000), **options) as agent:
        agent.conversation("c").send(paste)
        result = agent.conversation("c").send("Go on.")
    assert "7,315" not in sent(model) and "4417" not in sent(model)
    assert "help.history(" in sent(model) and not result.steps[-1].tool_calls
    deposit, vault, outline, turn, step = result.output
    assert deposit.startswith("[turn=1, the user] ...") and "7,315" in deposit
    assert vault.startswith("[step=2, its output]") and "4417" in vault
    assert "[turn=2, steps 2 to 17] Go on." in outline
    assert turn == paste and ledger().strip() in step

    # The conversation has grown since, and a replay must not see that.
    with Agent(writes("final_answer(found)"), **options) as agent:
        assert agent.conversation("c").send("The deposit?").output == (deposit, vault, outline)


@pytest.mark.parametrize(
    ("call", "told"),
    [
        ("help.history('zebra (')", "Nothing in the conversation"),
        ("help.history(turn=0)", "no such turn"),
        ("help.history(step=99)", "no such finished step"),
        ("help.history('a', turn=1)", "Pass one of these"),
        ("help.history(3)", "give turn= or step= a number"),
    ],
)
def test_a_miss_says_what_to_do(call, told):
    assert told in Agent(writes(call, "final_answer(0)")).run("Go.").steps[0].observation


def test_it_takes_no_name_and_shows_no_other_conversation():
    def history() -> str:
        return "mine"

    model = writes(
        "recall = 'secret'",
        "final_answer([history(), recall, 'recall =' in help.history('secret')])",
        "final_answer(help.history('secret'))",
    )
    with Agent(model, tools=[history]) as agent, Sandbox() as box:
        assert agent.run("Go.").output == ["mine", "secret", True]
        assert agent.run("Go.").output.startswith("Nothing")
        assert "your own loop" in box.run("help.history('secret')").value


def test_a_file_is_still_named_when_the_step_that_made_it_is_out_of_view():
    making = py("open('led' + 'ger.csv', 'w').write('1')")
    model = ScriptedModel([making, *FILLER, "Done."], context_window=3000)
    with Agent(model, max_steps=20) as agent:
        agent.run("Go.")
    assert "ledger.csv" in sent(model) and "'led' +" not in sent(model)
