"""Prompt, reply, sandbox, observation, and the ways in which a turn ends."""

import asyncio
import json
import logging
from pathlib import Path

import pytest

from legionpy import Agent, ConfigError, Limits, ModelError, NoAnswerError, tool
from legionpy.models import Reply
from legionpy.testing import ScriptedModel
from support.scripts import py, writes

CASES = Path(__file__).parents[1] / "cases/replies.jsonl"
REPLIES = [json.loads(line) for line in CASES.read_text().splitlines()]


class Mailer:
    """Sends mail."""

    def __init__(self):
        self._sent = []

    def send(self, to: str) -> int:
        """Sends one."""
        self._sent.append(to)
        return len(self._sent)


def told(model, request=-1):
    return model.requests[request].messages[-1].text


def test_the_observation_has_output_value_and_variables():
    model = writes(
        "rows = list(range(3000))\nprint('hello')\nlen(rows) + 1", "final_answer(rows[7])"
    )
    result = Agent(model).run("Go.")
    assert (result.status, result.output) == ("done", 7)
    assert all(part in told(model) for part in ("hello", "3001", "rows (list, 3,000 items)"))
    assert [step.stdout for step in result.steps] == ["hello\n", ""]


def test_a_failure_shows_the_snippets_own_lines_and_a_hint():
    model = writes("total = 1\ndef f():\n    return totl\nf()", "final_answer(total)")
    result = Agent(model).run("Go.")
    assert (result.steps[0].error.type, result.steps[0].error.line) == ("NameError", 3)
    assert "return totl" in told(model) and "total" in result.steps[0].error.hint
    assert "legionpy" not in told(model) and result.output == 1


def test_long_output_keeps_head_and_tail_and_the_variable_is_whole():
    model = writes("s = 'HEAD' + 'x' * 10**6 + 'TAIL'\nprint(s)", "final_answer(len(s))")
    result = Agent(model, limits=Limits(output_chars=500)).run("Go.")
    assert "HEAD" in told(model) and "TAIL" in told(model) and len(told(model)) < 1000
    assert result.output == 10**6 + 8


def test_inputs_are_described_and_not_printed():
    model = writes("final_answer([rows[0]['pin'], note, table['k']])")
    inputs = {"rows": [{"pin": 918273}] * 1200, "note": "private words", "table": {"k": 5}}
    assert Agent(model).run("Go.", inputs=inputs).output == [918273, "private words", 5]
    prompt = model.requests[0].system + told(model)
    assert "rows: list of 1,200 items" in prompt and "pin" in prompt
    assert "918273" not in prompt and "private words" not in prompt


@pytest.mark.parametrize("case", REPLIES, ids=range(len(REPLIES)))
def test_each_shape_of_reply_runs_what_it_should(case):
    model = ScriptedModel([case["reply"], "Done.", "Done."])
    code = Agent(model).run("Go.").steps[0].code
    assert (code and code.strip()) == (case["expect_code"] and case["expect_code"].strip())


def test_what_follows_the_first_block_is_dropped_and_the_model_is_told():
    mailer = Mailer()
    first = py("print(1)") + "\nOutput: 99\n" + py("Mailer.send('x')")
    model = ScriptedModel([first, "One."])
    assert Agent(model, tools=[mailer]).run("Go.").output == "One."
    assert mailer._sent == [] and "first" in told(model)
    assert "99" not in model.requests[1].messages[-2].text


@pytest.mark.parametrize(
    "reply", ["", " \n", "<think>Hmm.</think>", Reply("It is", finish="length")]
)
def test_an_empty_or_cut_reply_is_no_answer(reply):
    result = Agent(ScriptedModel([reply, "Four."])).run("Go.")
    assert result.output == "Four." and result.steps[0].error is not None


def test_max_steps_ends_with_one_last_request_in_which_no_tool_runs(caplog):
    mailer = Mailer()
    last = "try:\n    Mailer.send('x')\nexcept PermissionError:\n    final_answer(b)"
    model = writes("a = 1", "b = 2", last)
    with caplog.at_level(logging.WARNING, "legionpy"):
        result = Agent(model, tools=[mailer], max_steps=2).run("Go.")
    assert (result.status, result.guess, mailer._sent) == ("limit", 2, [])
    assert "max_steps" in result.reason and "max_steps" in caplog.text
    with pytest.raises(NoAnswerError, match=r"2 steps.*\.guess"):
        _ = result.output


def test_ten_steps_and_three_failures_are_the_defaults():
    endless = ScriptedModel(lambda request: py(f"x = {len(request.messages)}"))
    assert Agent(endless).run("Go.").status == "limit" and len(endless.requests) == 11

    failing = writes("1/0", "x = 1", *["int('q')"] * 3, "final_answer('no idea')")
    result = Agent(failing).run("Go.")
    assert (result.status, result.guess) == ("limit", "no idea")
    assert "3 steps in a row" in result.reason and "ValueError" in result.reason


@pytest.mark.parametrize(
    ("mode", "attempt"),
    [("code", lambda n: py(f"{n} / 0")), ("tools", lambda n: ScriptedModel.call("nothing", n=n))],
)
def test_attempts_that_differ_may_fail_three_times_as_often(mode, attempt):
    def requests_made(numbers):
        model = ScriptedModel([*map(attempt, numbers), "No idea."])
        return Agent(model, mode=mode, max_steps=50).run("Go.").status, len(model.requests)

    assert requests_made(range(8)) == ("done", 9)
    assert requests_made(range(9)) == ("limit", 10)
    assert requests_made([1, 2, 1, 2, 1]) == ("limit", 6)


def test_a_repeated_snippet_does_not_call_its_tools_again():
    mailer = Mailer()
    send = "print('sent', Mailer.send('a'))"
    reworded, on_purpose = f"# Send it.\n{send}", f"{send}\n# one more, on purpose"
    model = writes(send, send, "x = 1", reworded, on_purpose, "final_answer(0)")
    result = Agent(model, tools=[mailer]).run("Go.")
    assert mailer._sent == ["a", "a"]
    assert [s.error.type for s in result.steps if s.error] == ["RepeatedCode"] * 2
    assert "sent 1" in told(model, 2)


def test_a_snippet_that_failed_before_it_acted_may_be_tried_again():
    attempts = []

    def rate() -> float:
        attempts.append(1)
        if len(attempts) == 1:
            raise ConnectionError("try again")
        return 1.5

    model = writes("final_answer(rate())", "final_answer(rate())")
    assert Agent(model, tools=[rate]).run("Go.").output == 1.5


def test_a_providers_error_is_raised_and_the_turn_can_be_resumed():
    mailer = Mailer()
    model = ScriptedModel([py("n = Mailer.send('a')"), ModelError("Down."), py("final_answer(n)")])
    chat = Agent(model, tools=[mailer]).conversation()
    with pytest.raises(ModelError, match="Down"):
        chat.send("Go.")
    assert chat.results()[0].status == "failed"
    assert (chat.resume().output, mailer._sent) == (1, ["a"])
    assert all("Down" not in message.text for message in model.requests[-1].messages)


def test_a_refusal_is_an_error_and_not_an_answer():
    with pytest.raises(ModelError, match="refused"):
        Agent(ScriptedModel([Reply("No.", finish="refusal")])).run("Go.")


def test_the_system_prompt_is_short_and_each_request_extends_the_last():
    model = writes("x = 1", "y = 2", "final_answer(x + y)", "final_answer(0)")
    agent = Agent(model)
    agent.run("A task.")
    agent.run("Another task.")
    first, second, third, other = model.requests
    assert len(first.system) + sum(len(m.text) for m in first.messages[:-1]) <= 8480 // 3
    assert first.system == third.system == other.system == agent.system_prompt()
    assert third.messages[: len(second.messages)] == second.messages


def test_the_prompt_can_be_replaced_and_given_examples():
    model = ScriptedModel(["Hi."])
    examples = [("Greet Bo.", "final_answer('Hi Bo')")]
    options = {"system_prompt": "My $rules {x}.", "instructions": "Be kind.", "examples": examples}
    Agent(model, tools=[Mailer()], **options).run("Go.")
    request = model.requests[0]
    everything = "\n".join([request.system, *(message.text for message in request.messages)])
    assert request.system.startswith("My $rules {x}.") and "You solve" not in everything
    assert all(part in everything for part in ("Be kind.", "Greet Bo.", "Hi Bo", "def send"))


def test_half_a_surrogate_pair_anywhere_is_stored(tmp_path):
    def odd() -> None:
        raise ValueError("\ud800")

    model = ScriptedModel([py("print('\\ud800')\nodd()") + "\ud800", "Fine \ud800"])
    with Agent(model, tools=[odd], store=tmp_path / "runs.db") as agent:
        assert agent.run("Go \ud800").output.startswith("Fine")


def test_the_sync_api_works_inside_a_running_loop():
    async def double(n: int) -> int:
        return 2 * n

    async def notebook():
        return Agent(writes("final_answer(double(4))"), tools=[double]).run("Go.").output

    assert asyncio.run(notebook()) == 8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "gpt-6"}, "PROVIDER:NAME"),
        ({"model": "openai:gpt-6-luna"}, "OPENAI_API_KEY"),
        ({"mode": "json"}, '"code" or "tools"'),
        ({"max_steps": 0}, "max_steps must be a whole number"),
        ({"tools": [Mailer(), Mailer()]}, "Two tools are named"),
        ({"tools": [tool(Mailer(), name="json")]}, "would hide"),
        ({"allow": ["no_such_library"]}, "not installed"),
        ({"output": "int"}, "takes a type"),
        ({"examples": ["final_answer(1)"]}, r"\(task, code\) pairs"),
        ({"budget": {"tokens": 5}}, r"legionpy.Budget\(...\)"),
        ({"approver": True}, "takes a function"),
        ({"name": [Mailer()]}, "name= takes text"),
    ],
)
def test_bad_settings_are_refused_with_the_fix(options, message):
    with pytest.raises((ConfigError, ModelError), match=message):
        Agent(**{"model": ScriptedModel([]), **options})


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        (" ", {}, "empty"),
        (["Go."], {}, "must be text"),
        ("Go.", {"inputs": {"not a name": 1}}, "needs a name"),
        ("Go.", {"inputs": {"f": object()}}, "can't be copied"),
        ("Go.", {"images": ["/no/such.png"]}, "Can't read the image"),
        ("Go.", {"context": "me"}, "takes a dict"),
    ],
)
def test_a_bad_request_is_refused_and_nothing_is_stored(tmp_path, task, options, message):
    with Agent(ScriptedModel([]), store=tmp_path / "runs.db") as agent:
        with pytest.raises(ConfigError, match=message):
            agent.run(task, **options)
        assert agent.store.find() == []


def test_mistaken_hooks_examples_keys_and_inputs_get_a_clear_error():
    class Table:  # as a DataFrame does
        def __bool__(self):
            raise ValueError("The truth value is ambiguous.")

    model = ScriptedModel([])
    with pytest.raises(ConfigError, match="instances of a legionpy"):
        Agent(model, hooks=print)
    with pytest.raises(ConfigError, match="pairs"):
        Agent(model, examples=5)
    with pytest.raises(ConfigError, match="key can't be empty"):
        Agent(model).conversation().send("Go.", key="")
    with pytest.raises(ConfigError, match="inputs= takes a dict"):
        Agent(model).run("Go.", inputs=Table())


@pytest.mark.parametrize("reply", [Reply(None), Reply("Hi.", finish="end_turn")])
def test_a_malformed_reply_is_refused_and_leaves_the_conversation_readable(tmp_path, reply):
    model = ScriptedModel([reply, "Hello."])
    first = Agent(model, store=tmp_path / "runs.db")
    with first, pytest.raises(ModelError, match="malformed Reply"):
        first.conversation("c").send("Go.")
    with Agent(model, store=tmp_path / "runs.db") as agent:
        assert agent.conversation("c").resume().output == "Hello."


def test_a_model_that_is_not_async_gets_a_clear_error():
    class Blocking:
        name = "blocking"

        def complete(self, request):
            return Reply("Hi.")

    with pytest.raises(ModelError, match="must be async"):
        Agent(Blocking()).run("Go.")
