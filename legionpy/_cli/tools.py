"""`legionpy tools`."""

import json
from typing import TYPE_CHECKING, Any

import click

from legionpy._base.json import to_json
from legionpy._base.terminal import clean, reserved_stdout
from legionpy._cli.options import Invocation, config_options, prompt_options, tool_options
from legionpy._cli.terminal import note

if TYPE_CHECKING:
    from legionpy._agent.agent import Agent

_SCHEMAS = ["mcp", "openai-chat", "openai-responses", "anthropic", "openai", "deepseek", "ollama"]


@click.command()
@config_options
@tool_options
@prompt_options
@click.option(
    "--format",
    "form",
    type=click.Choice(["docs", "prompt", *_SCHEMAS]),
    metavar="FORMAT",
    help="docs: the prompt's section on tools (default). prompt: the whole system prompt. "
    f"JSON definitions: {', '.join(_SCHEMAS)}.",
)
def command(setup: Invocation, form: str | None) -> None:
    """Print the tools as the model will see them, and their size. Needs no model."""
    from legionpy._cli.display import counted

    # No model and no store: looking needs no key, and creates no database.
    with (
        reserved_stdout() as stdout,
        setup.agent(model=_stand_in(setup) if form == "prompt" else None, store=None) as agent,
    ):
        if form is None and setup.arguments("mode").get("mode") == "tools":
            form = "openai-chat"  # in that mode the model sees definitions, not source
        if form in _SCHEMAS:
            definitions = agent.tools.export(form)
            text, size = to_json(definitions), len(json.dumps(definitions, separators=(",", ":")))
        else:
            text = agent.system_prompt() if form == "prompt" else _docs(agent, setup)
            size = len(text)
        if text:
            print(clean(text), file=stdout)
        tools, functions = len(agent.tools), len(agent.tools.functions)
        note(f"{counted(tools, 'tool')}, {counted(functions, 'function')}, {size:,} characters.")
        if not tools:
            note("Name one with -t FILE.py, or in legionpy.toml.")


def _stand_in(setup: Invocation) -> Any:
    """For the configured model, since the local one gets another prompt."""
    from legionpy._base.errors import ConfigError
    from legionpy._models.scripted import ScriptedModel

    try:
        model = setup.arguments("model").get("model")
    except ConfigError:  # a hosted model with settings, whose key isn't set
        model = "hosted"
    if not isinstance(model, str):
        return model
    stand_in: Any = ScriptedModel([])
    stand_in.needs_examples = model.partition(":")[0].strip().lower() == "local"
    return stand_in


def _docs(agent: "Agent", setup: Invocation) -> str:
    from legionpy._tools import Offering, SandboxInfo

    settings = setup.arguments("allow", "tool_docs")
    info = SandboxInfo(allowed_modules=tuple(settings.get("allow", ())))
    return Offering(agent.tools, info).docs(settings.get("tool_docs", "inline"))
