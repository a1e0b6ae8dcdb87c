"""The `legionpy` command. Each subcommand is a module, imported only when it is run.

Commands share `options` (which agent, built how), `errors` (exit codes; raise any `LegionError`
and it is reported) and `terminal` (writing text that a model or tool chose).
"""

import importlib

import click

from legionpy._cli.errors import reported

# name: (where it is, its line in --help)
COMMANDS = {
    "run": ("legionpy._cli.run:command", "Give an agent one task and print its answer."),
    "chat": ("legionpy._cli.chat:command", "Talk with an agent."),
    "repl": ("legionpy._cli.repl:command", "Type snippets into the sandbox yourself."),
    "tools": ("legionpy._cli.tools:command", "Print the tools as the model will see them."),
    "runs": ("legionpy._cli.runs:command", "Read, approve and resume stored conversations."),
    "doctor": ("legionpy._cli.doctor:command", "Check the sandbox's walls, keys and extras."),
    "mcp": ("legionpy._cli.mcp:command", "Serve the tools as a Python REPL over MCP."),
    "worker": ("legionpy._cli.worker:command", "Serve the configured agents from Temporal."),
    "ui": ("legionpy._cli.ui:command", "Serve a page to watch and approve conversations."),
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, _, attribute = COMMANDS[cmd_name][0].partition(":")
        command: click.Command = getattr(importlib.import_module(module), attribute)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            from difflib import get_close_matches

            near = get_close_matches(args[0], COMMANDS, n=1)
            hint = f"Did you mean '{near[0]}'?" if near else 'To give a task: legionpy run "TASK"'
            ctx.fail(f"No such command {args[0]!r}. {hint}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> object:
        with reported(debug=ctx.params["debug"]):
            return super().invoke(ctx)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="legionpy", message="legionpy %(version)s")
@click.option("--debug", is_flag=True, envvar="LEGIONPY_DEBUG", help="Show tracebacks of errors.")
def cli(debug: bool) -> None:
    """Agents that act by writing Python.

    \b
    Start with: legionpy run "Who spent most?" -t shop.py
    """


def main() -> None:
    cli(prog_name="legionpy")
