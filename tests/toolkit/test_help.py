import json
import os
import runpy
from pathlib import Path

import pytest

from legionpy import Agent, Tool, ToolSet, tool
from support import depot
from support.scripts import writes

DEPOT = tool(depot)


class Mail(Tool):
    """Sends and reads mail. It never sleeps."""

    def send_message(self, to: str, body: str) -> None:
        """Sends an email to one person."""

    def unread(self) -> int:
        """Counts the messages in the inbox that nobody has opened."""
        return 3


def test_on_demand_the_prompt_has_one_line_for_each_tool_and_help_lists_the_same():
    model = writes("help()", "final_answer(Mail.unread())")
    with Agent(model, tools=[DEPOT, Mail], tool_docs="on_demand") as agent:
        result = agent.run("How many?")
    lines = "- depot: A parts depot, e.g. for v1.2 bikes.\n- Mail: Sends and reads mail.\n"
    assert lines in model.requests[0].system
    assert "def unread" not in model.requests[0].system
    assert lines in model.requests[1].messages[-1].text
    assert result.output == 3


def test_help_on_a_tool_is_exactly_what_inline_mode_shows(sandbox):
    box = sandbox(DEPOT, Mail)
    with Agent(writes(), tools=[DEPOT, Mail]) as agent:
        inline = agent.system_prompt().partition("## Your tools\n\n")[2]
    pages = f"{box.printed('help(depot)')}\n{box.printed('help(Mail)')}"
    assert f"{inline}\n".startswith(pages)
    assert "def " not in inline[len(pages) :]
    assert box.printed("help('Mail')") == box.printed("help(Mail)")


def test_help_on_a_member_shows_that_alone(sandbox):
    box = sandbox(DEPOT, Mail)
    shown = box.printed("help(Mail.unread)")
    assert "return 3" in shown
    assert "send_message" not in shown
    assert box.printed("help('Mail.unread')") == box.printed("help('unread')") == shown
    assert "def check_out" in box.printed("help(depot.new_cart())")
    assert "def check_out" not in box.printed("help(depot.Cart.add)")


def test_any_other_text_searches_names_and_docstrings(sandbox):
    box = sandbox(DEPOT, tool(Mail, exclude=["send_message"]))
    assert box.printed("help('what is in my inbox')").splitlines()[1] == "Mail.unread() -> int"
    assert box.printed("help('shelves')").count("depot.shelf()") == 1
    assert "send_message" not in box.printed("help('send an email message')")
    assert box.printed("help('zzz')").startswith("Nothing matches 'zzz'.\n- depot:")


def many_tools():
    schema = {"properties": {f"p{n}": {"description": "A parameter. " * 5} for n in range(8)}}
    about = f"Gets a thing, {'and then another, ' * 4}by its number. More."
    return [
        {"name": f"get_thing_{n}", "description": about, "inputSchema": schema} for n in range(120)
    ]


def test_a_large_module_gives_an_index_that_reaches_the_model_whole():
    model = writes("help(big)", "help(big.get_thing_60)", "final_answer(1)")
    with Agent(model, tools=ToolSet.from_mcp(many_tools(), "big"), tool_docs="on_demand") as agent:
        agent.run("Look")
    index, one = (request.messages[-1].text for request in model.requests[1:])
    assert len(index) > 12_000
    assert all(f"get_thing_{n}(" in index for n in range(120))
    assert "A parameter." not in index
    assert "A parameter." in one


@pytest.mark.slow
def test_the_benchmark_measures_a_list_of_mcp_tools(tmp_path):
    merge = {"name": "merge_pull_request", "description": "Merge a pull request."}
    (tmp_path / "tools.json").write_text(json.dumps([*many_tools(), merge]))
    benchmark = runpy.run_path(os.fspath(Path(__file__).parents[2] / "benchmarks/tool_docs.py"))
    figures = benchmark["measure"](tmp_path / "tools.json")
    assert 0 < figures.up_front < 0.01 * figures.schemas
    assert figures.up_front < figures.module_help < 0.2 * figures.schemas
    assert "merge a PR" in figures.found
    assert "remove a file" not in figures.found
