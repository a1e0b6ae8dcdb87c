"""What `run`, `chat` and `runs` share: following one turn and reporting how it ended."""

import shlex
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, TextIO

import click

from legionpy._agent.agent import Agent, registry_of
from legionpy._agent.decisions import Decision
from legionpy._agent.request import TurnRequest
from legionpy._base.errors import ConfigError
from legionpy._base.runtime import stream_sync
from legionpy._base.terminal import clean
from legionpy._cli import prompting
from legionpy._cli.answers import answer_text, result_json
from legionpy._cli.display import Display, counted
from legionpy._cli.errors import Exit
from legionpy._cli.options import Invocation
from legionpy._cli.out_folder import OutFolder
from legionpy._cli.terminal import note
from legionpy._engine import events
from legionpy._engine.results import Result, Step, answer_to_show
from legionpy._models.specs import default_spec

_EXITS = {"done": Exit.DONE, "limit": Exit.LIMIT, "paused": Exit.PAUSED}
_EXITS["running"] = Exit.PAUSED  # a decision was left to the process that is running the turn
_INTERRUPTED = "It was interrupted: no process is running it."


def build_agent(setup: Invocation, *, quiet: bool, needs_store: bool = False) -> Agent:
    """The agent, with the person at the terminal as its approver unless the file names one."""
    if setup.path and not setup.config and not quiet:
        note(f"Settings: {setup.path}")
    if needs_store:
        setup.store_url()
    chosen = setup.arguments("store", "approver")
    approver = None if "approver" in chosen else prompting.approver(can_pause="store" in chosen)
    agent = setup.agent(approver=approver) if approver else setup.agent()
    if not quiet:
        why = "" if setup.names_a_model() else f" ({default_spec()[1]}; choose another with -m)"
        note(f"Model: {getattr(agent.model, 'provider', 'custom')}:{agent.model.name}{why}")
    return agent


def resumed(
    agent: Agent, id: str, identity: str | None, decision: Decision | None, take_over: bool = False
) -> Iterable[events.Event]:
    turns = registry_of(agent).open(id, identity)
    return stream_sync(partial(turns.resume, TurnRequest(), decision=decision, take_over=take_over))


class Figures:
    """Saves the figures that steps draw, never over a file that exists."""

    def __init__(self, folder: Path | None) -> None:
        self.saved: list[str] = []
        self._folder = folder
        try:
            if folder:  # now, not after the work is done
                folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(f"Can't keep figures in {folder}: {error.strerror}.") from None

    def save(self, step: Step) -> None:
        images = step.images
        if self._folder is None:
            if images:
                note(f"  {counted(len(images), 'figure')} not saved: give --figures FOLDER.")
            return
        paths = (self._folder / f"figure-{number}.png" for number in count(1))
        for image in images:
            path = next(path for path in paths if not path.exists())
            with path.open("xb") as file:
                file.write(image.data)
            self.saved.append(str(path))
            note(f"  Saved {path}")


@dataclass
class Reporter:
    """Steps go to stderr as they happen, and the answer alone to `stdout`."""

    setup: Invocation
    stdout: TextIO
    figures: Figures
    out: OutFolder
    quiet: bool = False
    as_json: bool = False

    def follow(self, stream: Any) -> Exit:
        display = Display(quiet=self.quiet)
        with closing(stream):
            try:
                result = self._watch(stream, display)
            except KeyboardInterrupt:
                display.abort()
                raise
            finally:
                display.stop()
        display.summary(result)
        is_saved = self.out.save(result.files)
        if self.as_json:
            print(result_json(result, self.figures.saved, self.out.saved), file=self.stdout)
        elif result.status == "done":
            print(answer_text(answer_to_show(result)), file=self.stdout)
        if result.status == "running":
            note("The decision is stored. It takes effect when the running calls have finished.")
        explain(result, self.setup)
        return _EXITS.get(result.status, Exit.FAILED) or (Exit.DONE if is_saved else Exit.FAILED)

    def _watch(self, stream: Iterable[events.Event], display: Display) -> Result:
        for event in stream:
            display.event(event)
            if isinstance(event, events.StepFinished):
                self.figures.save(event.step)
        assert isinstance(event, events.TurnFinished)
        return event.result


def explain(
    result: Result, setup: Invocation, file: TextIO | None = None, standing: str = ""
) -> None:
    """Why a turn has no answer, and the command that takes it further."""
    lines = []
    for pending in result.pending:
        ids = result.conversation_id, pending.id
        lines.append(prompting.describe(pending))
        if pending.kind == "question":
            lines.append(f"To answer: {_command(setup, 'answer', *ids)} TEXT")
        else:
            lines.append(f"To approve: {_command(setup, 'approve', *ids)}")
            lines.append(f"To deny:    {_command(setup, 'deny', *ids)}")
    if standing == "queued":
        lines.append("A worker will go on with it.")
    elif standing == "running":
        lines.append("It is still running.")
    elif standing == "interrupted" or result.status == "running":
        lines.append(_INTERRUPTED if standing else "It is still running, or its process died.")
        lines.append(f"To go on: {_command(setup, 'resume', result.conversation_id)}")
    elif result.status not in ("done", "paused"):
        lines.append(f"No answer. {result.reason}")
    if result.guess is not None:
        lines.append(f"The model's last guess: {answer_text(answer_to_show(result))}")
    for line in lines:
        click.echo(clean(line), file=file, err=True)


def _command(setup: Invocation, *words: str) -> str:
    return shlex.join(["legionpy", "runs", *words, *setup.command_line()])
