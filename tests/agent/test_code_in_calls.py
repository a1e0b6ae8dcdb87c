"""`code_in="tool_call"`, and replies in the form that an agent didn't ask for."""

import json

import pytest

from legionpy import Agent, ConfigError, events, tool
from legionpy.models import Reply
from legionpy.testing import ScriptedModel
from support import provider_rules
from support.provider import APIS, Provider, Say
from support.scripts import py

EITHER = pytest.mark.parametrize("code_in", ["block", "tool_call"])


def runs(*snippets, text=""):
    return ScriptedModel.calls(*(("run_python", {"code": code}) for code in snippets), text=text)


@pytest.fixture
def made():
    return []


@pytest.fixture
def stock(made):
    def stock(part: str) -> int:
        made.append(part)
        return 41

    return stock


@pytest.fixture
def run(stock):
    def run(*replies, code_in="tool_call", **options):
        model = ScriptedModel([*replies, "Done."])
        with Agent(model, tools=[stock], code_in=code_in, **options) as agent:
            result = agent.run("Go.")
        messages = model.requests[-1].messages
        asked = [call.id for message in messages for call in message.tool_requests]
        assert asked == [message.request_id for message in messages if message.role == "tool"]
        return result, model.requests[-1]

    return run


def test_one_tool_takes_the_code_and_its_result_is_the_output(run):
    result, request = run(runs("x = stock('hinge')", text="Looking."), runs("print(x + 1)"))
    assert [each.name for each in request.tools] == ["run_python"]
    assert "run_python" in request.system and "def stock" in request.system
    assert [m.role for m in request.messages] == ["user", *["assistant", "tool"] * 2]
    assert "Output:\n42" in request.messages[-1].text == result.steps[1].observation
    assert (result.output, result.steps[0].code) == ("Done.", "x = stock('hinge')")
    assert [call.name for call in result.steps[0].tool_calls] == ["stock"]


def test_the_code_is_taken_as_it_is(run):
    result, request = run(runs("text = '''\n```\n'''  # ```\nprint(len(text))"), runs("x = ("))
    assert result.steps[0].stdout == "5\n" and result.steps[1].error.type == "SyntaxError"
    assert request.messages[-1].is_error


@EITHER
@pytest.mark.parametrize(
    "reply",
    [
        py("stock('hinge')"),
        runs("stock('hinge')", text="Let me check the shelf."),
        runs(py("stock('hinge')")),
        ScriptedModel.call("run_python", code="stock('hinge')", why="To see."),
        ScriptedModel.calls(("python", "stock('hinge')"), text="Let me check the shelf."),
        ScriptedModel.call("stock", part="hinge"),
        '<tool_call>{"name": "run_python", "arguments": {"code": "stock(\'hinge\')"}}</tool_call>',
        "<tool_call>\n<function=stock>\n<parameter=part>\nhinge\n</parameter>\n</function>",
        '<|channel|>commentary to=functions.stock <|constrain|>json<|message|>{"part": "hinge"}',
    ],
)
def test_either_setting_runs_any_form(run, made, code_in, reply):
    result, request = run(reply, code_in=code_in)
    assert (made, result.output) == (["hinge"], "Done.") and "41" in request.messages[-1].text


def test_of_several_snippets_the_first_runs_and_the_model_is_told(run, made):
    result, request = run(runs("stock('a')", "stock('b')"))
    assert made == ["a"] and "Only your first call ran" in result.steps[0].observation
    assert request.messages[-1].text == "This call was not run."


def test_several_snippets_are_sent_back_where_a_block_was_asked_for(run, made):
    result, request = run(runs("stock('a')", "stock('b')"), code_in="block")
    assert (made, result.output) == ([], "Done.") and "```python" in request.messages[-1].text


@EITHER
def test_several_calls_of_functions_all_run(run, made, code_in):
    calls = ScriptedModel.calls(("stock", {"part": "a"}), ("stock", {"part": "b"}))
    result, request = run(calls, code_in=code_in)
    assert made == ["a", "b"] and "[41, 41]" in result.steps[0].observation
    assert not any(message.is_error for message in request.messages)


@EITHER
def test_a_call_and_a_block_that_echoes_it_run_once(run, made, code_in):
    run(runs("stock('a')", text=py("stock('a')")), code_in=code_in)
    assert made == ["a"]


@EITHER
@pytest.mark.parametrize(
    "arguments",
    ["", "{}", '{"code": "stock(\'a\')', '{"code": 5}', '{"code": " "}', '{"code": "\\ud800"}'],
)
def test_malformed_arguments_run_nothing_and_are_no_answer(run, made, code_in, arguments):
    reply = ScriptedModel.calls(("run_python", arguments), text="Let me see.")
    result, request = run(reply, code_in=code_in)
    assert (made, result.output, result.steps[0].error.type) == ([], "Done.", "BrokenCall")
    assert ("```python" if code_in == "block" else "run_python") in request.messages[-1].text


@EITHER
def test_a_call_that_was_cut_off_runs_nothing(run, made, code_in):
    cut = Reply(tool_requests=runs("stock('a')").tool_requests, finish="length")
    result, _ = run(cut, code_in=code_in)
    assert (made, result.steps[0].error.type) == ([], "CutOff")


def test_a_block_that_is_being_explained_neither_runs_nor_answers(run, made):
    shown = py("stock('a')")
    result, request = run(f"You could write:\n{shown}\nShall I?")
    assert (made, result.output) == ([], "Done.") and "final_answer" in request.messages[-1].text


def test_the_last_request_and_a_wrong_answer_ask_for_no_block(run):
    result, request = run("Many.", runs("final_answer(3)"), output=int, max_steps=1)
    assert result.guess == 3 and not request.must_answer
    assert not any("```" in message.text for message in request.messages)


@pytest.mark.parametrize("later", ["block", "tool_call"])
def test_an_approval_outlasts_the_agent_and_its_setting(tmp_path, stock, made, later):
    options = {"tools": [tool(stock, needs_approval=True)], "store": tmp_path / "runs.db"}
    first = ScriptedModel([runs("print(stock('a'))")])
    with Agent(first, code_in="tool_call", **options) as agent:
        (pending,) = agent.conversation("c").send("Go.").pending
    second = ScriptedModel(["Done."])
    with Agent(second, code_in=later, **options) as agent:
        assert agent.conversation("c").approve(pending.id).output == "Done."
    told = second.requests[0].messages[-1]
    assert (made, told.role) == (["a"], "tool") and "41" in told.text


def test_a_cancelled_call_gets_its_result(stock):
    model = ScriptedModel([runs("stock('a')"), "Done."])
    with Agent(model, tools=[tool(stock, needs_approval=True)], code_in="tool_call") as agent:
        chat = agent.conversation()
        chat.send("Go.")
        chat.cancel()
        chat.send("Never mind.")
    assert [m.role for m in model.requests[1].messages] == ["user", "assistant", "tool", "user"]


@pytest.mark.parametrize(("code_in", "value"), [("block", "'theirs'"), ("tool_call", "2")])
def test_a_function_of_the_users_may_have_our_tools_name(code_in, value):
    def run_python(code: str) -> str:
        return "theirs"

    model = ScriptedModel([runs("1 + 1"), "Done."])
    assert Agent(model, tools=[run_python], code_in=code_in).run("Go.").steps[0].text == value


def test_prose_streams():
    model = ScriptedModel([runs("1"), "It is one."])
    seen = list(Agent(model, code_in="tool_call").stream("Go."))
    assert "".join(e.text for e in seen if isinstance(e, events.TextDelta)) == "It is one."


def test_long_code_is_shortened_as_json_when_the_window_is_small():
    model = ScriptedModel([runs(f"x = '{'a' * 9000}'"), "Done."], context_window=2000)
    Agent(model, code_in="tool_call").run("Go.")
    (call,) = model.requests[1].messages[-2].tool_requests
    assert len(call.arguments) < 4000 and json.loads(call.arguments)


def test_the_setting_is_checked_and_has_a_key(tmp_path):
    with pytest.raises(ConfigError, match='"block" or "tool_call"'):
        Agent(code_in="call")
    (path := tmp_path / "legionpy.toml").write_text(
        'code_in = "tool_call"\nworked_examples = false'
    )
    assert "run_python" in Agent.from_config(path, model=ScriptedModel([])).system_prompt()


@pytest.mark.slow
@pytest.mark.parametrize("api", APIS)
def test_each_api_accepts_a_conversation_of_every_form(api, stock, made):
    replies = [
        Say("Looking.", "Private.", [("run_python", {"code": f"stock('{c}')"}) for c in "ax"]),
        Say(calls=[("run_python", "{oops")]),
        py("stock('b')"),
        Say(calls=[("stock", {"part": "c"})]),
        Say(calls=[("run_python", {"code": "final_answer(1)"})]),
        "It was one.",
    ]
    with (
        Provider(replies, rules=provider_rules.EVERY_API) as provider,
        Agent(provider.model(api), tools=[stock], code_in="tool_call") as agent,
    ):
        chat = agent.conversation()
        assert list(chat.stream("Go."))[-1].result.output == 1
        assert chat.send("And?").output == "It was one."
    assert made == ["a", "b", "c"] and len(provider.requests) == len(replies)
    assert "Private." in json.dumps(provider.requests[-1].body)
