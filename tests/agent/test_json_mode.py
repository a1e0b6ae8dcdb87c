"""JSON tool calling, as a loop and one response at a time."""

import asyncio
import logging
import threading

import pytest

from legionpy import Agent, ConfigError, NotFoundError, Tool, ToolError, tool
from legionpy.testing import ScriptedModel

call, calls = ScriptedModel.call, ScriptedModel.calls


class Web(Tool):
    """The web."""

    def __init__(self):
        self._asked = []

    def search(self, query: str, limit: int = 1) -> list[str]:
        """Finds pages."""
        self._asked.append(query)
        if query == "boom":
            raise RuntimeError("The index is down.")
        return [f"{query} {n}" for n in range(limit)]


def results(request):
    return [(m.text, m.is_error) for m in request.messages if m.role == "tool"]


def test_calls_run_and_their_results_go_back_until_text():
    model = ScriptedModel([call("Web_search", query="a", limit="2"), "Two pages."])
    result = Agent(model, tools=[Web()], mode="tools").run("Go.")
    assert result.output == "Two pages." and results(model.requests[1]) == [
        ('["a 0","a 1"]', False)
    ]
    assert result.steps[0].tool_calls[0].arguments == {"query": "a", "limit": 2}
    assert [schema.name for schema in model.requests[0].tools] == ["Web_search"]
    assert model.requests[0].temperature == 0.2


def test_several_calls_overlap_and_keep_their_order():
    together = threading.Barrier(3, timeout=60)

    def meet(n: int) -> int:
        together.wait()
        return n

    model = ScriptedModel([calls(*[("meet", {"n": n}) for n in range(3)]), "Met."])
    Agent(model, tools=[meet], mode="tools").run("Go.")
    assert results(model.requests[1]) == [("0", False), ("1", False), ("2", False)]


def test_every_kind_of_bad_call_goes_back_as_a_result():
    bad = [
        ("Web_search", "{oops", "not valid JSON"),
        ("Web_search", "[1]", "JSON object"),
        ("Web_search", {"qery": "a"}, "query"),
        ("Web_serch", {}, "Web_search"),
        ("help", {}, "not on offer"),
        ("Web_search", {"query": "boom"}, "RuntimeError: The index is down."),
    ]
    model = ScriptedModel([calls(*[case[:2] for case in bad]), "Sorry."])
    assert Agent(model, tools=[Web()], mode="tools").run("Go.").output == "Sorry."
    for (text, is_error), (*_, expected) in zip(results(model.requests[1]), bad, strict=True):
        assert is_error and expected in text and "Traceback" not in text


def test_on_max_steps_gets_the_last_response_and_no_call_runs_after_it():
    web, seen = Web(), []
    model = ScriptedModel([call("Web_search", query=query) for query in "abc"])
    agent = Agent(model, tools=[web], mode="tools", max_steps=2, on_max_steps=seen.append)
    assert agent.run("Go.").status == "limit" and model.requests[2].must_answer
    [response] = seen
    assert response.messages == list(model.requests[2].messages[:-1])
    assert response.tool_calls["search"].call() == ["b 0"] and web._asked == ["a", "b"]


def test_inputs_need_code_mode():
    with pytest.raises(ConfigError, match='mode="code"'):
        Agent(ScriptedModel([]), mode="tools").run("Go.", inputs={"x": 1})


def test_a_response_runs_nothing_until_asked_and_keeps_two_calls_of_one_tool():
    web = Web()
    twice = calls(("Web_search", {"query": "a"}), ("Web_search", {"query": "b"}), text="Looking.")
    model = ScriptedModel([twice, "Found."])
    agent = Agent(model, tools=[web])
    response = agent.respond("Go.")
    assert (response.text, len(response.tool_calls), web._asked) == ("Looking.", 2, [])

    first, second = response.tool_calls.all("Web.search")
    assert response.tool_calls["Web_search"] is first and second.arguments == {"query": "b"}
    assert first.call() == first.call() == ["a 0"] and web._asked == ["a"]

    following = asyncio.run(agent.arespond(response.messages))
    assert results(model.requests[1]) == [('["a 0"]', False), ("This call was not run.", True)]
    assert following.text == "Found." and not following.tool_calls
    assert following.tool_calls.get("search") is None and "search" not in following.tool_calls
    with pytest.raises(NotFoundError, match="It called no tool"):
        following.tool_calls["search"]


def test_a_call_that_you_run_yourself_still_passes_the_gate():
    web = Web()
    guarded = tool(web, needs_approval={"search": lambda arguments: arguments["query"] == "x"})
    model = ScriptedModel([calls(*[("Web_search", {"query": q}) for q in ("x", "boom", 5)])])
    denied, failing, invalid = Agent(model, tools=[guarded]).respond("Go.").tool_calls
    for each, message in ((denied, "needs approval"), (failing, "is down"), (invalid, "string")):
        with pytest.raises(ToolError, match=message):
            asyncio.run(each.acall())
    assert web._asked == ["boom"]


def test_a_number_too_long_to_print_does_not_fail_the_turn(caplog):
    def power(n: int) -> int:
        return 10**n

    model = ScriptedModel([call("power", n=5000), "It is large."])
    with caplog.at_level(logging.INFO, "legionpy"):
        result = Agent(model, tools=[power], mode="tools", trace_content=True).run("Go.")
    assert result.output == "It is large." and "too many digits" in result.steps[0].observation
