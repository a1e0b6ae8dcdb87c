"""The `legionpy` command. Each subcommand is a module, imported only when it is run.

Commands share `options` (which agent, built how), `errors` (exit codes; raise any `LegionError`
and it is reported) and `terminal` (telling the person things).
"""

import importlib

import click

from legionpy._cli.errors import reported
from legionpy_sandbox.spelling import nearest

# Each one's module and its line in --help
COMMANDS = {
    "run": "Give an agent one task and print its answer.",
    "chat": "Talk with an agent.",
    "repl": "Type snippets into the sandbox yourself.",
    "tools": "Print the tools as the model will see them.",
    "runs": "Read, approve and resume stored conversations.",
    "memory": "List and delete what agents have kept.",
    "doctor": "Check the sandbox's walls, keys and extras.",
    "mcp": "Serve the tools as a Python REPL over MCP.",
    "worker": "Serve the configured agents from Temporal.",
    "ui": "Serve the web UI, to watch and approve conversations.",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            near = nearest(args[0], COMMANDS)
            hint = f"Did you mean {near!r}?" if near else 'To give a task: legionpy run "TASK"'
            ctx.fail(f"No such command {args[0]!r}. {hint}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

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
