import queue
import re
import subprocess
import sys
from pathlib import Path

import pytest

from legionpy import Agent, ConfigError
from legionpy._config import Config
from legionpy.testing import ScriptedModel
from support.provider import Provider


def code(snippet):
    return f"```python\n{snippet}\n```"


def run(path, snippet, agent=None, **overrides):
    model = ScriptedModel([code(snippet), "Gave up."])
    with Agent.from_config(path, agent, model=model, **overrides) as built:
        return built.run("Go.")


def tool_names(path, agent=None, **overrides):
    with Agent.from_config(path, agent, model=ScriptedModel([]), **overrides) as built:
        return sorted(tool.name for tool in built.tools)


def test_a_module_beside_the_file_is_bound_and_filtered(write, monkeypatch):
    monkeypatch.setenv("REGION", "Köln")
    path = write('[tools.depot]\nbind = { region = "${REGION}" }\nonly = "stock"')
    assert run(path, "final_answer(depot.stock())").output == "12 crates in Köln"
    assert "no attribute 'scrap'" in run(path, "depot.scrap(1)").steps[0].error.message


def test_an_installed_module_is_registered_whole_or_in_part(write):
    whole = write('extra_source_modules = "humanize"')
    assert run(whole, "final_answer(humanize.ordinal(22))").output == "22nd"
    part = write("""
        extra_source_modules = "humanize"
        tools.words = { source = "humanize", only = "ordinal" }
    """)
    assert tool_names(part) == ["words"]


def test_a_ready_made_tool_takes_arguments_with_paths_relative_to_the_file(write):
    write("hello", "data/a.txt")
    path = write("""
        [tools.docs]
        source = "legionpy_tools:Files"
        arguments = { root = "data", write = "${UNSET_IN_TEST:-false}" }
        exclude = "find"
        [tools.web]
        source = "legionpy_tools:Http"
        arguments.hosts = "localhost"
    """)
    assert run(path, "final_answer(docs.read('a.txt'))").output == "hello"
    assert "no attribute 'delete'" in run(path, "docs.delete('a.txt')").steps[0].error.message
    assert (path.parent / "data/a.txt").exists()


def test_references_name_the_output_type_hooks_and_approval_rules(write):
    write(
        """
        from dataclasses import dataclass
        from legionpy import Hook

        @dataclass
        class Report:
            lines: list[str]

        class Shout(Hook):
            def after_call(self, call):
                call.result = call.result.upper()

        def is_large(arguments):
            return arguments['crates'] > 5

        def decide(pending):
            return "too many"
        """,
        "app/rules.py",
    )
    path = write("""
        output = "app.rules:Report"
        hooks = "app.rules:Shout"
        approver = "app.rules:decide"
        tools.depot = { only = "scrap", needs_approval.scrap = "app.rules:is_large" }
    """)
    snippet = "a = depot.scrap(1)\ntry: depot.scrap(9)\nexcept Exception as e: b = str(e)"
    first, second = run(path, f"{snippet}\nfinal_answer({{'lines': [a, b]}})").output.lines
    assert first == "SCRAPPED 1"
    assert "too many" in second


def test_a_table_of_model_settings_reaches_the_provider(write):
    with Provider(["Hello."]) as provider:
        path = write(f"""
            [model]
            name = "openai:any"
            base_url = "{provider.url}"
            api_key = "${{UNSET_IN_TEST:-from-the-file}}"
            temperature = 0.25
        """)
        with Agent.from_config(path) as agent:
            assert agent.run("Hi.").output == "Hello."
    (request,) = provider.requests
    assert request.headers["authorization"] == "Bearer from-the-file"
    assert request.body["temperature"] == 0.25


def test_agents_choose_among_the_tools_and_an_argument_replaces_them(write):
    path = write("""
        name = "boss"
        extra_source_modules = ["humanize"]
        [tools.depot]
        [agents.clerk]
        tools = "depot"
        [agents.deputy]
    """)
    with pytest.raises(ConfigError, match=r"Choose from: boss, clerk, deputy\.$"):
        Agent.from_config(path, "zzz")
    assert tool_names(path) == tool_names(path, "deputy") == ["depot", "humanize"]
    assert tool_names(path, "clerk") == ["depot"]
    assert tool_names(path, tools=[]) == []


def test_naming_a_tools_file_keeps_the_rules_of_its_table(write):
    path = write('[tools.depot]\nneeds_approval = "scrap"')
    result = run(path, "depot.scrap(1)", tools=[str(path.parent / "depot.py")], store=":memory:")
    assert [pending.name for pending in result.pending] == ["depot.scrap"]


def test_a_file_of_agents_alone_needs_one_to_be_named(write):
    with pytest.raises(ConfigError, match=r"name an agent.*: a, b"):
        tool_names(write("[agents.a]\n[agents.b]"))
    assert tool_names(write('[agents.a]\ntools = "depot.py"')) == ["depot"]


def test_a_subagent_is_called_by_name_and_shares_an_overriding_model(write):
    path = write("""
        subagents = "clerk"
        [agents.clerk]
        tools = "depot"
    """)
    delegate = code("final_answer(Subagents.run('clerk', 'Count.'))")
    model = ScriptedModel([delegate, code("final_answer(depot.stock('Oslo'))")])
    with Agent.from_config(path, model=model) as agent:
        assert agent.run("Ask the clerk.").output == "12 crates in Oslo"
    agents = Config(Agent, path).agents({"model": model})
    assert [(name, agent.name) for name, agent in agents.items()] == [
        ("agent",) * 2,
        ("clerk",) * 2,
    ]


def test_files_that_share_a_name_with_another_module_stay_apart(write):
    write('def today() -> str:\n    "Mine."\n    return "mine"', "queue.py")
    write('def stock() -> str:\n    "Other."\n    return "other"', "branch/depot.py")
    path = write("[tools.queue]\n[tools.depot]\n[tools.far]\nsource = 'branch\\depot.py'")
    answer = run(path, "final_answer([queue.today(), depot.stock('x'), far.stock()])").output
    assert answer == ["mine", "12 crates in x", "other"]
    assert sys.modules["queue"] is queue


def test_a_file_in_a_package_may_use_relative_imports(write):
    write("", "src/firm/__init__.py")
    write("RATE = 3", "src/firm/rates.py")
    write("from .rates import RATE\ndef tax(n: int):\n    return n * RATE", "src/firm/money.py")
    assert run(write('tools = "src/firm/money.py"'), "final_answer(money.tax(2))").output == 6


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[tools.depto]", "tools.depto: There is no module 'depto'.*Did you mean 'depot'"),
        ('tools = "dpot.py"', "There is no file.*Did you mean 'depot.py'"),
        ("[tools.broken]", r"ZeroDivisionError: division by zero \(.*broken.py, line 2\)"),
        ("[tools.needy]", "No module named 'not_installed_anywhere'.*Install it"),
        ('tools.depot.only = "stok"', "tools.depot: .*stok"),
        ('extra_source_modules = "subprocess"', "extra_source_modules: .*only"),
        ('tools.f.source = "legionpy_tools:Files"', "Files needs 'root'"),
        ('[tools.f]\nsource = "legionpy_tools:Files"\narguments.rot = "."', "mean 'root'"),
        ('[tools.f]\nsource = "legionpy_tools:Files"\narguments.root = "no"', "folder that exists"),
        ("[tools.depot]\narguments = {}", "arguments are for a class"),
        ('subagents = "clerc"\n[agents.clerk]', "subagents: .*Did you mean 'clerk'"),
        (
            'subagents = "a"\nagents.a.subagents = "b"\nagents.b.subagents = "a"',
            "circle: a -> b -> a",
        ),
        ("[mcp.files]", "mcp.files: give either command"),
        ('[mcp.files]\ncommand = "x"\nheaders.a = "b"', "mcp.files.headers: doesn't go with"),
        ('[tools.depot]\n[mcp.depot]\ncommand = "x"', "a tool has this name too"),
        ('mcp_servers = "none.json"', "mcp_servers: Can't read .*none.json"),
    ],
)
def test_a_tool_that_cannot_be_built_is_reported_with_its_key(write, content, message):
    write("x = 1\nx / 0", "broken.py")
    write("import not_installed_anywhere", "needy.py")
    path = write(content)
    with pytest.raises(ConfigError, match=f"^{re.escape(str(path))}: .*{message}"):
        tool_names(path)


@pytest.mark.parametrize("annotation", ["bool", "bool | None", "Optional[bool]"])
@pytest.mark.parametrize("head", ["", "from __future__ import annotations"])
def test_false_as_text_switches_nothing_on(write, head, annotation):
    source = f"""
        {head}
        from typing import Optional
        class Shelf:
            def __init__(self, writes: {annotation} = False):
                assert writes is False
            def look(self) -> str: ...
    """
    write(source, "shelf.py")
    table = '[tools.shelf]\nsource = "shelf:Shelf"\narguments.writes = "{}"'
    assert tool_names(write(table.format("false"))) == ["shelf"]
    with pytest.raises(ConfigError, match=r"writes: .*valid boolean"):
        tool_names(write(table.format("perhaps")))


def test_the_example_answers_without_a_key(tmp_path):
    example = Path(__file__).parents[2] / "examples/third_party_by_config/main.py"
    ran = subprocess.run([sys.executable, example], cwd=tmp_path, capture_output=True, text=True)
    assert ran.stdout.splitlines()[-1] == "Answer: 3.2 GB over 2 days", ran.stderr
