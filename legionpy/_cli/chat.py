"""`legionpy chat`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from legionpy._base.errors import LegionError
from legionpy._base.terminal import reserved_stdout
from legionpy._cli.errors import Exit, exit_code, report
from legionpy._cli.options import (
    Invocation,
    agent_options,
    conversation_options,
    figures_option,
    file_option,
    input_option,
    out_option,
    quiet_option,
)
from legionpy._cli.terminal import is_interactive, note

if TYPE_CHECKING:
    from legionpy._agent.conversation import Conversation
    from legionpy._cli.turns import Reporter


@click.command()
@agent_options
@conversation_options
@input_option
@file_option
@out_option
@figures_option
@quiet_option
def command(
    setup: Invocation,
    conversation_id: str | None,
    identity: str | None,
    inputs: tuple[str, ...],
    files: tuple[str, ...],
    out: Path | None,
    figures: Path | None,
    quiet: bool,
) -> None:
    """Talk with an agent. Its variables last from one message to the next.

    End a line with \\ to go on in the next. Ctrl-C stops the turn; Ctrl-D or /exit leaves. From a
    pipe, each line is a message, and the first turn without an answer ends the chat.
    """
    from legionpy._agent.agent import registry_of
    from legionpy._cli.inputs import read_inputs
    from legionpy._cli.out_folder import OutFolder
    from legionpy._cli.turns import Figures, Reporter, build_agent, resumed

    values = read_inputs(inputs)
    with reserved_stdout() as stdout:
        reporter = Reporter(setup, stdout, Figures(figures), OutFolder(out), quiet)
        with build_agent(setup, quiet=quiet, needs_store=bool(conversation_id)) as agent:
            chat = agent.conversation(conversation_id, identity=identity)
            registry_of(agent).setup.sandbox.check_files(files)  # before a message is typed
            if agent.store and not quiet:
                note(f"Conversation: {chat.id}")
            if is_interactive():
                note("Ctrl-C stops a turn. Ctrl-D leaves.")
            waiting = chat.pending and resumed(agent, chat.id, identity, None)
            if waiting and reporter.follow(waiting) is Exit.PAUSED:
                sys.exit(Exit.PAUSED)
            sys.exit(_talk(chat, reporter, {"inputs": values, "files": files}))


def _talk(chat: "Conversation", reporter: "Reporter", given: dict[str, Any]) -> Exit:
    while (message := _next_message()) is not None:
        try:
            code = reporter.follow(chat.stream(message, **given))
            given = {}  # they are in the sandbox now, and the agent may have changed them
        except (LegionError, KeyboardInterrupt) as error:
            report(error)
            code = exit_code(error)
        if code is Exit.PAUSED or (code and not is_interactive()):
            return code
    return Exit.DONE


def _next_message() -> str | None:
    from legionpy._cli.prompting import read_line

    while True:
        try:
            lines = [read_line("> ")]
            while lines[-1].endswith("\\"):
                lines[-1:] = [lines[-1][:-1], read_line(". ")]
        except EOFError:
            return None
        except KeyboardInterrupt:
            if not is_interactive():
                raise
            continue
        if message := "\n".join(lines).strip():
            return None if message in ("/exit", "/quit") else message
