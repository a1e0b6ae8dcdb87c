"""`legionpy runs`."""

import json
import sys
from collections.abc import Mapping
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

from legionpy._base.errors import ConfigError, NotFoundError
from legionpy._base.files import File
from legionpy._base.json import to_json
from legionpy._base.terminal import clean_json, reserved_stdout
from legionpy._cli.errors import Exit
from legionpy._cli.options import (
    Invocation,
    agent_options,
    config_options,
    figures_option,
    group,
    json_option,
    out_option,
    quiet_option,
    store_option,
)
from legionpy._cli.terminal import is_interactive, note, one_line
from legionpy._store.protocol import ConversationInfo, Status, Store

if TYPE_CHECKING:
    from legionpy._agent.decisions import Decision

_calls = group(
    click.argument("call", metavar="CALL"), click.argument("more", metavar="[CALL]...", nargs=-1)
)
_by = click.option("--by", metavar="NAME", help="Who decides. It is stored with the time.")
_conversation = click.argument("conversation_id", metavar="ID")
_continuing = group(agent_options, out_option, figures_option, json_option, quiet_option)


def _json_object(_: click.Context, __: click.Parameter, text: str | None) -> dict[str, Any] | None:
    if text is None:
        return None
    form = "Give a JSON object, such as '{\"amount\": 5}'."
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise click.BadParameter(f"{error}. {form}") from None
    if not isinstance(value, dict):
        raise click.BadParameter(form)
    return value


@click.group()
def command() -> None:
    """Read, approve and resume stored conversations.

    The commands that continue one need its agent: the same settings or options that started it.
    """


@command.command("list")
@config_options
@store_option
@click.option(
    "--status",
    type=click.Choice([*get_args(Status), "interrupted"]),
    metavar="STATUS",
    help="Only running, interrupted, paused, done, limit, cancelled or failed ones.",
)
@click.option("--identity", metavar="NAME", help="Only this user's.")
@click.option(
    "--search",
    metavar="TEXT",
    help="Words, in any order, from all that was said, or an id, agent or identity.",
)
@click.option(
    "--limit", type=click.IntRange(1, 10**6), default=50, metavar="N", help="Default: 50."
)
@click.option(
    "--offset", type=click.IntRange(0, 10**9), default=0, metavar="N", help="Skip as many."
)
@json_option
def list_(
    setup: Invocation, as_json: bool, status: Any, limit: int, offset: int, **filters: Any
) -> None:
    """List conversations, latest first."""
    from legionpy._agent.standing import find_listed, standings

    with setup.existing_store() as store, reserved_stdout() as stdout:
        found = find_listed(store, status, limit, offset, agent=setup.agent_name, **filters)
        known = standings(store, found)
        if as_json:
            rows = [
                asdict(info) | {"interrupted": known[info.id] == "interrupted"} for info in found
            ]
            print(to_json(rows), file=stdout)
        elif found:
            print(_table(found, known), file=stdout)
        else:
            note("No conversations.")
        if len(found) == limit:
            note(f"There may be more: give --offset {offset + len(found)}.")


@command.command()
@_conversation
@config_options
@store_option
@click.option("--full", is_flag=True, help="Shorten no call or output.")
@out_option
@figures_option
def show(
    setup: Invocation, conversation_id: str, full: bool, out: Path | None, figures: Path | None
) -> None:
    """Print a conversation's steps and answers."""
    from legionpy._agent.runs import Runs
    from legionpy._agent.standing import UNHELD, standings
    from legionpy._cli.answers import answer_text
    from legionpy._cli.display import Display
    from legionpy._cli.out_folder import OutFolder
    from legionpy._cli.turns import Figures, explain
    from legionpy._journal.log import Journal

    with setup.existing_store() as store, reserved_stdout() as stdout:
        display, saver = Display(stdout, full=full), Figures(figures)
        folder, files = OutFolder(out), dict[str, File]()
        info = _find(store, conversation_id)
        results, latest = Runs(store).read(info.id), standings(store, [info])[info.id]
        (start := Journal()).load(store.read(info.id)[:1])
        display.history(start.said)
        for result in results:
            is_open = result.status in ("running", "paused")
            standing = latest if is_open else result.status
            is_abandoned = standing in (*UNHELD, "failed") and not result.pending
            display.turn(result, store, is_abandoned=is_abandoned)
            for step in result.steps:
                saver.save(step)
            display.summary(result, standing)
            if result.status == "done":
                print(answer_text(result.output), file=stdout)
            explain(result, setup, stdout, standing)
            files |= result.files
        if not folder.save(files):
            sys.exit(Exit.FAILED)


@command.command()
@_conversation
@config_options
@store_option
def export(setup: Invocation, conversation_id: str) -> None:
    """Print a conversation as JSON."""
    from legionpy._agent.runs import Runs

    with setup.existing_store() as store, reserved_stdout() as stdout:
        print(clean_json(Runs(store).export(_find(store, conversation_id).id)), file=stdout)


@command.command()
@_conversation
@config_options
@store_option
@click.option("-y", "--yes", is_flag=True, help="Don't ask first.")
def delete(setup: Invocation, conversation_id: str, yes: bool) -> None:
    """Delete a conversation, and its sub-agents', for good."""
    with setup.existing_store() as store:
        info = _find(store, conversation_id)
        question = f"Delete {one_line(info.id, 200)} ({one_line(info.title, 60)})?"
        if is_interactive() and not yes and not click.confirm(question, err=True):
            return
        store.delete(info.id)
        note(f"Deleted {info.id}.")


@command.command()
@_conversation
@click.option("--take-over", is_flag=True, help="Even from a process that still holds it.")
@_continuing
def resume(setup: Invocation, **options: Any) -> None:
    """Continue a turn that paused, failed or lost its process."""
    _continue(setup, None, **options)


@command.command()
@_conversation
@_calls
@click.option(
    "--arguments",
    metavar="JSON",
    callback=_json_object,
    help="Change some of the call's first, as in '{\"amount\": 5}'.",
)
@click.option("--rest", is_flag=True, help="Also the step's further calls of that function.")
@_by
@_continuing
def approve(
    setup: Invocation,
    call: str,
    more: tuple[str, ...],
    arguments: dict[str, Any] | None,
    rest: bool,
    by: str | None,
    **options: Any,
) -> None:
    """Approve waiting calls, and continue. `runs show` prints them."""
    from legionpy._agent.decisions import Decision

    _continue(
        setup,
        Decision.of("approve", (call, *more), arguments=arguments, rest=rest, by=by),
        **options,
    )


@command.command()
@_conversation
@_calls
@click.option("--reason", default="", metavar="TEXT", help="What the agent is told.")
@_by
@_continuing
def deny(
    setup: Invocation, call: str, more: tuple[str, ...], reason: str, by: str | None, **options: Any
) -> None:
    """Refuse waiting calls, and continue."""
    from legionpy._agent.decisions import Decision

    _continue(setup, Decision.of("deny", (call, *more), reason, by=by), **options)


@command.command()
@_conversation
@click.argument("call", metavar="CALL")
@click.argument("text")
@_by
@_continuing
def answer(setup: Invocation, call: str, text: str, by: str | None, **options: Any) -> None:
    """Answer the agent's question, and continue."""
    from legionpy._agent.decisions import Decision

    _continue(setup, Decision.of("answer", call, text, by=by), **options)


def _continue(
    setup: Invocation,
    decision: "Decision | None",
    conversation_id: str,
    out: Path | None,
    figures: Path | None,
    as_json: bool,
    quiet: bool,
    take_over: bool = False,
) -> None:
    from legionpy._cli.out_folder import OutFolder
    from legionpy._cli.turns import Figures, Reporter, build_agent, resumed

    with setup.existing_store() as store:
        info = _find(store, conversation_id)
    if info.parent:
        raise ConfigError(f"{info.id} is a sub-agent's. Continue its parent, {info.parent}.")
    setup.agent_name = setup.agent_name or info.agent
    with reserved_stdout() as stdout:
        reporter = Reporter(setup, stdout, Figures(figures), OutFolder(out), quiet, as_json)
        with build_agent(setup, quiet=quiet) as agent:
            sys.exit(reporter.follow(resumed(agent, info.id, info.identity, decision, take_over)))


def _find(store: Store, conversation_id: str) -> ConversationInfo:
    if info := store.info(conversation_id):
        return info
    near = store.find(search=conversation_id, limit=2)
    hint = f"Did you mean {near[0].id}?" if len(near) == 1 else "`legionpy runs list` has the ids."
    raise NotFoundError(f"There is no conversation {conversation_id!r}. {hint}")


def _table(found: list[ConversationInfo], standings: Mapping[str, str]) -> str:
    rows = [("ID", "STATUS", "AGENT", "UPDATED", "TOKENS", "TASK")]
    for info in found:
        updated = f"{datetime.fromtimestamp(info.updated):%Y-%m-%d %H:%M}"
        cells = one_line(info.id, 200), standings[info.id], one_line(info.agent, 20), updated
        rows.append((*cells, f"{info.tokens:,}", one_line(info.title, 50)))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
