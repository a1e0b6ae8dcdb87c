"""Native calls where none were offered, and calls that a provider reports as malformed."""

import json

import pytest

from legionpy import Agent
from support.provider import Fail, Raw, Say

PREAMBLE = "Let me check."
both_modes = pytest.mark.parametrize("mode", ["code", "tools"])


def double(n: int) -> int:
    """Twice n."""
    return 2 * n


def finish(provider, first, api="chat", mode="code", streamed=False, then=()):
    provider.replies = [first, *then, "Done."]
    with Agent(provider.model(api), tools=[double], mode=mode) as agent:
        result = list(agent.stream("Go."))[-1].result if streamed else agent.run("Go.")
    assert result.output == "Done."
    return result.steps[0]


def chat(streamed, message, **reasons):
    if not streamed:
        return Raw({"choices": [{"message": message, **reasons}]})
    return Raw([{"choices": [{"delta": message}]}, {"choices": [{"delta": {}, **reasons}]}])


@pytest.mark.parametrize(
    "call", [("python", {"code": "double(21)"}), ("python", "double(21)"), ("double", {"n": 21})]
)
def test_a_plain_native_call_runs_in_code_mode(provider, api, streamed, call):
    step = finish(provider, Say(PREAMBLE, calls=[call]), api, streamed=streamed)
    assert step.tool_calls[0].result == 42 and "42" in provider.requests[1].text
    assert "call_1_0" not in json.dumps(provider.requests[1].body)


@pytest.mark.parametrize("text", [PREAMBLE, ""])
@pytest.mark.parametrize(
    "calls",
    [
        [("bash", {"command": "ls"})],
        [("double", '{"n": 2')],
        [("python", {"code": "double(1)", "language": "ruby"})],
        [("python", {"code": "double(1)"}), ("python", {"code": "double(2)"})],
    ],
)
def test_any_other_native_call_is_sent_back_in_code_mode(provider, api, text, calls):
    step = finish(provider, Say(text, calls=calls), api)
    assert (step.error.type, step.tool_calls) == ("BrokenCall", [])
    assert "```python\nprint(double(n=...))" in provider.requests[1].text
    assert "call_1_0" not in json.dumps(provider.requests[1].body)


def test_a_native_call_beside_a_block_is_reported_as_ignored(provider):
    step = finish(provider, Say("```python\ndouble(1)\n```", calls=[("double", {"n": 2})]))
    assert [call.result for call in step.tool_calls] == [2] and "ignored" in step.observation


@both_modes
@pytest.mark.parametrize(
    "reasons",
    [
        {"finish_reason": "MALFORMED_FUNCTION_CALL"},
        {"finish_reason": "function_call_filter: MALFORMED_FUNCTION_CALL"},
        {"finish_reason": "unexpected_tool_call"},
        {"finish_reason": "error", "native_finish_reason": "MALFORMED_FUNCTION_CALL"},
        {"finish_reason": "stop", "native_finish_reason": "UNEXPECTED_TOOL_CALL"},
        {"finish_reason": "tool_calls"},
        {"finish_reason": "function_call"},
    ],
    ids=lambda reasons: "/".join(reasons.values()),
)
def test_the_preamble_of_a_malformed_call_is_no_answer(provider, streamed, mode, reasons):
    first = chat(streamed, {"content": PREAMBLE}, **reasons)
    assert finish(provider, first, "chat", mode, streamed).error.type == "BrokenCall"
    assert "Nothing ran" in provider.requests[1].text


@pytest.mark.parametrize("reason", ["tool_use", "malformed_tool_use"])
def test_nor_is_it_from_anthropic(provider, streamed, reason):
    step = finish(provider, Say(PREAMBLE, finish=reason), "anthropic", "tools", streamed)
    assert step.error.type == "BrokenCall"


@pytest.mark.parametrize(
    ("items", "ending"),
    [
        ([], {"status": "incomplete", "incomplete_details": {"reason": "malformed_function_call"}}),
        ([], {"status": "failed", "error": {"code": "tool_use_failed", "message": "Bad."}}),
        ([{"type": "local_shell_call"}], {"status": "completed"}),
    ],
)
def test_nor_from_responses(provider, streamed, items, ending):
    message = {"type": "message", "content": [{"type": "output_text", "text": PREAMBLE}]}
    whole = {"output": [message, *items], **ending}
    first = Raw([{"type": f"response.{whole['status']}", "response": whole}] if streamed else whole)
    assert finish(provider, first, "responses", "tools", streamed).error.type == "BrokenCall"


def test_a_call_that_is_reported_as_malformed_does_not_run(provider):
    first = Say(calls=[("double", {"n": 1})], finish="MALFORMED_FUNCTION_CALL")
    assert finish(provider, first, mode="tools").tool_calls == []


@both_modes
def test_a_legacy_function_call_runs(provider, streamed, mode):
    message = {"content": PREAMBLE, "function_call": {"name": "double", "arguments": '{"n": 21}'}}
    first = chat(streamed, message, finish_reason="function_call")
    assert finish(provider, first, "chat", mode, streamed).tool_calls[0].result == 42


@both_modes
def test_an_error_that_only_blames_the_models_call_goes_to_the_model(provider, api, mode):
    error = {"message": "Bad call.", "code": "tool_use_failed", "failed_generation": 'double{"n'}
    step = finish(provider, Raw({"error": error}, 400), api, mode)
    assert 'double{"n' in step.error.message and "Nothing ran" in provider.requests[1].text


def test_so_does_one_in_the_middle_of_a_stream(provider):
    events = [
        {"choices": [{"delta": {"content": PREAMBLE}}]},
        {"error": {"code": "tool_use_failed"}},
    ]
    assert finish(provider, Raw(events), streamed=True).reply == PREAMBLE


@pytest.mark.parametrize(
    ("complaint", "stand_in"),
    [
        ("Function call is missing a thought_signature.", "skip_thought_signature_validator"),
        ("The reasoning_content must be passed back to the API.", '"reasoning_content": ""'),
    ],
)
def test_a_call_read_from_text_gets_the_stand_in_that_a_model_demands(
    provider, complaint, stand_in
):
    first = '<tool_call>{"name": "double", "arguments": {"n": 21}}</tool_call>'
    finish(provider, first, mode="tools", then=[Fail(400, complaint)])
    assert [stand_in in json.dumps(each.body) for each in provider.requests] == [False, False, True]
