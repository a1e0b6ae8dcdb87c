"""`legionpy run`."""

import sys
from pathlib import Path
from typing import Any

import click

from legionpy._base.terminal import reserved_stdout
from legionpy._cli.options import (
    Invocation,
    agent_options,
    conversation_options,
    figures_option,
    file_option,
    input_option,
    json_option,
    out_option,
    quiet_option,
)
from legionpy._cli.terminal import note


@click.command()
@click.argument("task")
@agent_options
@conversation_options
@input_option
@file_option
@click.option(
    "--image",
    "images",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Show the model this picture. Repeatable.",
)
@out_option
@figures_option
@json_option
@quiet_option
def command(
    setup: Invocation,
    task: str,
    conversation_id: str | None,
    identity: str | None,
    inputs: tuple[str, ...],
    files: tuple[str, ...],
    images: tuple[Path, ...],
    out: Path | None,
    figures: Path | None,
    as_json: bool,
    quiet: bool,
) -> None:
    """Give an agent one task and print its answer.

    Steps are shown on stderr, and the answer alone goes to stdout. A TASK of - is read from stdin.
    """
    from legionpy._cli.inputs import read_inputs, read_stdin
    from legionpy._cli.out_folder import OutFolder
    from legionpy._cli.turns import Figures, Reporter, build_agent
    from legionpy._models.protocol import Image

    task = read_stdin() if task == "-" else task
    if not task.strip():
        raise click.UsageError('The task is empty. Say what to do: legionpy run "Who spent most?"')
    request: dict[str, Any] = {"inputs": read_inputs(inputs), "images": [*map(Image.open, images)]}
    with reserved_stdout() as stdout:
        reporter = Reporter(setup, stdout, Figures(figures), OutFolder(out), quiet, as_json)
        with build_agent(setup, quiet=quiet, needs_store=bool(conversation_id)) as agent:
            chat = agent.conversation(conversation_id, identity=identity)
            if agent.store and not quiet:
                note(f"Conversation: {chat.id}")
            sys.exit(reporter.follow(chat.stream(task, files=files, **request)))
