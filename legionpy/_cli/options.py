"""The options that commands share.

Each decorator adds a group of them. `config_options` hands them all to the command as `setup`:

    @click.command()
    @config_options
    @tool_options
    @store_option
    def command(setup: Invocation) -> None:
        with setup.agent() as agent: ...
"""

import functools
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from legionpy._base.errors import ConfigError

if TYPE_CHECKING:
    from legionpy._agent.agent import Agent
    from legionpy._config import Config
    from legionpy._store.protocol import Store

Command = Callable[..., Any]


@dataclass
class Invocation:
    """A configuration file, an agent in it, and what the command line changes."""

    config: Path | None = None
    agent_name: str | None = None
    no_config: bool = False
    overrides: dict[str, Any] = field(default_factory=dict)

    @functools.cached_property
    def path(self) -> Path | None:
        """The file in use, if there is one."""
        from legionpy._config import find_config

        if self.no_config and self.config:
            raise ConfigError("Give --config or --no-config, not both.")
        return None if self.no_config else self.config or find_config()

    def arguments(self, *only: str, **extra: Any) -> dict[str, Any]:
        """Keyword arguments for `Agent`. Naming some leaves the other settings unread."""
        return self._read().arguments(self.agent_name, self.overrides | extra, only=only or None)

    def agent(self, **extra: Any) -> "Agent":
        from legionpy._agent.agent import Agent

        return Agent(**self.arguments(**extra))

    def agents(self, **extra: Any) -> "dict[str, Agent]":
        """Every configured agent by name, or only the one named by --agent."""
        if self.agent_name:
            agent = self.agent(**extra)
            return {agent.name: agent}
        return self._read().agents(self.overrides | extra)

    def store_url(self) -> str:
        """Where the conversations are. Imports no tool."""
        # Checking a file takes the signature of `Agent`, which is slow to import.
        settings = self.arguments("store") if self.path or self.agent_name else self.overrides
        url = settings.get("store")
        if url is None:
            raise ConfigError(
                "No store is named. Give --store runs.db, "
                'or put store = "sqlite:///runs.db" in legionpy.toml.'
            )
        return str(url)

    def existing_store(self) -> "closing[Store]":
        """A mistyped path is an error, not a new and empty store."""
        from legionpy._store import open_store

        return closing(open_store(self.store_url(), create=False))

    def names_a_model(self) -> bool:
        return "model" in self.overrides or self._read().sets(self.agent_name, "model")

    def command_line(self) -> list[str]:
        """The options that give this setup again."""
        words = ["--no-config"] if self.no_config else []
        given = {"config": self.config, "agent": self.agent_name, **self.overrides}
        for name, value in given.items():
            flag = "--tool" if name == "tools" else f"--{name.replace('_', '-')}"
            if name == "store" and "://" in value and not value.startswith("sqlite:"):
                value = "URL"  # it may hold a password
            for item in value if isinstance(value, list) else [value] * (value is not None):
                words += [flag] if item is True else [flag, str(item)]
        return words

    def _read(self) -> "Config[Agent]":
        from legionpy._agent.agent import Agent
        from legionpy._config import Config

        return Config(Agent, self.path)


def group(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Several decorators as one, in the order in which they would be written."""

    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _option(*names: str, **settings: Any) -> Callable[[Command], Command]:
    """An option named after a field of `Invocation` or, failing that, an argument of `Agent`."""

    def keep(ctx: click.Context, parameter: click.Parameter, value: Any) -> None:
        if value is None or value is False or value == ():
            return
        name, setup = str(parameter.name), ctx.ensure_object(Invocation)
        if name in Invocation.__dataclass_fields__:
            setattr(setup, name, value)
        else:
            setup.overrides[name] = list(value) if isinstance(value, tuple) else value

    return click.option(*names, callback=keep, expose_value=False, **settings)


config_options = group(
    _option(
        "-c",
        "--config",
        type=click.Path(path_type=Path),
        metavar="FILE",
        help="Settings. Default: the nearest legionpy.toml or [tool.legionpy].",
    ),
    _option("--no-config", is_flag=True, help="Look for no settings file."),
    _option("-a", "--agent", "agent_name", metavar="NAME", help="One of the file's agents."),
    click.make_pass_decorator(Invocation, ensure=True),
)

tool_options = group(
    _option(
        "-t",
        "--tool",
        "tools",
        multiple=True,
        metavar="SOURCE",
        help="A .py file, a module, module:attr, or a tool in the settings. "
        "Repeatable. Replaces the settings' list.",
    ),
    _option(
        "--allow",
        multiple=True,
        metavar="LIBRARY",
        help="Let snippets import this, such as pandas. Repeatable.",
    ),
    _option(
        "--allow-unjailed",
        multiple=True,
        metavar="LIBRARY",
        help="Accept that library even where the kernel jail is missing.",
    ),
    _option("--require-jail", is_flag=True, help="Refuse to run without the full kernel jail."),
)

prompt_options = group(
    _option(
        "--mode",
        type=click.Choice(["code", "tools"]),
        help="The model writes Python (default), or makes JSON tool calls.",
    ),
    _option(
        "--tool-docs",
        type=click.Choice(["inline", "on_demand"]),
        help="Show tools in full (default), or a line each and help().",
    ),
    _option("--instructions", metavar="TEXT", help="Added to the system prompt."),
)

model_options = group(
    _option(
        "-m",
        "--model",
        metavar="MODEL",
        help="openai:NAME, anthropic:NAME, local or local:NAME. "
        "Default: the provider whose key is set, else local.",
    ),
    _option(
        "--max-steps",
        type=click.IntRange(min=1),
        metavar="N",
        help="Steps in a turn before giving up. Default: 10.",
    ),
)

store_option = _option(
    "--store", metavar="URL", help="Keep conversations in this SQLite file or database."
)

agent_options = group(config_options, model_options, tool_options, prompt_options, store_option)

# These reach the command as ordinary arguments.

conversation_options = group(
    click.option(
        "--id", "conversation_id", metavar="ID", help="Start or continue this stored conversation."
    ),
    click.option("--identity", metavar="NAME", help="The user it belongs to."),
)
input_option = click.option(
    "-i",
    "--input",
    "inputs",
    multiple=True,
    metavar="[NAME=]FILE",
    help="A variable holding the file's content: CSV as rows, JSON as data. Repeatable.",
)
file_option = click.option(
    "-f",
    "--file",
    "files",
    multiple=True,
    metavar="PATH",
    help="Put this file or folder in the snippets' working folder. Repeatable.",
)
out_option = click.option(
    "-o",
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="Save the files that snippets make or change.",
)
figures_option = click.option(
    "--figures",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="Save the figures that snippets draw.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
quiet_option = click.option("-q", "--quiet", is_flag=True, help="Don't show the steps.")
