"""Where a turn's tools come from."""

import pytest

from legionpy import Agent, Component, ConfigError, NotFoundError, tool
from legionpy.testing import ScriptedModel
from support import depot
from support.scripts import py


def echo(request):
    """Runs the task as code, and then answers with what it observed."""
    last = request.messages[-1].text
    task = last.partition("RUN ")[2].partition("\n")[0]
    return py(f"final_answer({task})") if task else py(f"final_answer({last!r})")


def agent_with(*tools, **options):
    return Agent(ScriptedModel(echo), tools=tools, **options)


def says(text, name="who", **options):
    return tool(lambda: text, name=name, **options)


class Brings(Component):
    def __init__(self, *tools):
        self._tools = tools

    def tools(self):
        return self._tools


class Table(Component):
    def __init__(self, rows):
        self._rows = rows

    def prompt(self):
        return f"A table of {len(self._rows)} rows is open."

    def sort(self, column: int):
        return sorted(self._rows, key=lambda row: row[column])

    def transpose(self):
        return [list(column) for column in zip(*self._rows, strict=True)]


def test_a_component_brings_prompt_text_and_its_methods():
    with agent_with() as agent:
        chat = agent.conversation()
        first = chat.send("RUN Table.sort(0)", components=[Table([[3, 4], [1, 2]])])
        assert first.output == [[1, 2], [3, 4]]
        assert "A table of 2 rows is open." in agent.model.requests[0].messages[-1].text
        assert "def transpose" in agent.model.requests[0].system
        assert chat.send("RUN Table.transpose()").output == [[3, 1], [4, 2]]
        assert "AttributeError" in chat.send("RUN Table.prompt()").output
        assert "NameError" in agent.run("RUN Table.transpose()").output


def test_the_highest_source_of_a_name_wins():
    with agent_with(says("agent")) as agent:
        chat, request = agent.conversation(), [says("request")]

        def who(**options):
            return chat.send("RUN who()", **options).output

        assert who() == "agent"
        assert who(tools=request) == "request"
        assert who() == "agent"
        assert who(tools=request, components=[Brings(says("first"))]) == "first"
        assert who(tools=request) == "first"
        assert who(components=[Brings(says("second"))]) == "second"
        assert who(components=[Brings(says("other", "what"))]) == "second"


def test_a_clash_within_one_source_is_an_error():
    twice = [says("a"), says("b")]
    with agent_with() as agent:
        for options in ({"tools": twice}, {"components": list(map(Brings, twice))}):
            with pytest.raises(ConfigError, match="Two tools are named 'who'"):
                agent.run("RUN who()", **options)
    assert agent.model.requests == []


def test_a_request_switches_tools_off_even_where_a_variable_holds_them():
    with agent_with(depot, says("agent")) as agent:
        chat = agent.conversation()
        assert chat.send("RUN len((kept := depot.parts)())").output == 2
        assert "not on offer" in chat.send("RUN kept()", without=["depot"]).output
        assert "### depot" not in agent.model.requests[-1].system
        assert "not on offer" in chat.send("RUN kept()", without=["depot.parts"]).output
        assert chat.send("RUN depot.shelf().row", without=["parts", "who"]).output == 3
        assert chat.send("RUN len(kept())").output == 2
        with pytest.raises(NotFoundError, match="Did you mean 'depot'"):
            chat.send("RUN 1", without=["deport"])


def test_a_module_that_is_switched_off_does_not_return_as_another_tools_extra():
    with agent_with(tool(depot, only=["shelf"]), says("a", extra_allowed_modules=[depot])) as agent:
        assert "AttributeError" in agent.run("RUN depot.parts()").output
        assert "NameError" in agent.run("RUN depot.parts()", without=["depot"]).output


def test_after_a_restart_a_lost_component_is_not_replaced_by_its_namesake(tmp_path):
    with agent_with(says("agent"), store=tmp_path / "runs.db") as agent:
        agent.conversation("c").send("RUN who()", components=[Brings(says("component"))])
    with agent_with(says("agent"), store=tmp_path / "runs.db") as agent:
        chat = agent.conversation("c")
        assert "NameError" in chat.send("RUN who()", tools=[says("request")]).output
        assert chat.send("RUN 1", without=["who"]).output == 1
        assert chat.send("RUN who()", components=[Brings(says("again"))]).output == "again"


def impostor():
    return "impostor"


@pytest.mark.parametrize("source", ["tools", "components"])
@pytest.mark.parametrize("supplied", ["same", "another", "nothing"])
def test_a_paused_turn_gets_back_only_the_tool_that_it_recorded(tmp_path, source, supplied):
    def given(each):
        return {source: [each if source == "tools" else Brings(each)]}

    original = says("original", needs_approval=True)
    with agent_with(says("agent"), store=tmp_path / "runs.db") as agent:
        (pending,) = agent.conversation("c").send("RUN who()", **given(original)).pending
    again = {"same": given(original), "another": given(tool(impostor, name="who")), "nothing": {}}
    with agent_with(says("agent"), store=tmp_path / "runs.db") as agent:
        result = agent.conversation("c").approve(pending.id, **again[supplied])
    if supplied == "same":
        assert result.output == "original"
    else:
        assert "'who' is not on offer" in result.output


def test_a_handle_from_before_a_restart_fails_before_any_effect(tmp_path):
    depot._effects.clear()
    with agent_with(depot, store=tmp_path / "runs.db") as agent:
        assert agent.conversation("c").send("RUN (cart := depot.new_cart()).size").output == 0
    with agent_with(depot, store=tmp_path / "runs.db") as agent:
        for call in ("cart.check_out()", "depot.owner_of(cart)"):
            assert "no longer exists" in agent.conversation("c").send(f"RUN {call}").output
    assert depot._effects == []
