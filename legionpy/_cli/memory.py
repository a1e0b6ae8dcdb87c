"""`legionpy memory`."""

from dataclasses import asdict
from datetime import datetime

import click

from legionpy._base.errors import NotFoundError
from legionpy._base.json import to_json
from legionpy._base.terminal import clean, clean_json, reserved_stdout
from legionpy._cli.options import Invocation, config_options, group, json_option, store_option
from legionpy._cli.terminal import note, one_line
from legionpy._store.storage import Item, Storage, owners

_whose = group(
    config_options,
    store_option,
    click.option("--identity", metavar="NAME", help="The user whose memory it is."),
    click.option("--space", metavar="NAME", default="memory", help="As in Memory(space=...)."),
)


@click.group()
def command() -> None:
    """List, read and delete what agents have kept in their memory."""


@command.command("list")
@_whose
@json_option
def list_(setup: Invocation, identity: str | None, space: str, as_json: bool) -> None:
    """List the notes and functions: everybody's, unless --identity is given."""
    with setup.existing_store() as store, reserved_stdout() as stdout:
        whose = owners(store, space) if identity is None else [identity]
        found = [(who, item) for who in whose for item in Storage(store, who, space).items()]
        if as_json:
            listed = [{"identity": who, **asdict(item)} for who, item in found]
            print(clean_json(to_json(listed)), file=stdout)
        elif found:
            print(_table(found), file=stdout)
        else:
            note("Nothing is kept.")


@command.command()
@click.argument("name")
@_whose
def show(setup: Invocation, name: str, identity: str | None, space: str) -> None:
    """Print a note, or a function's source."""
    with setup.existing_store() as store, reserved_stdout() as stdout:
        if (item := Storage(store, identity, space).get(name)) is None:
            raise _missing(name, identity)
        files = item.details.get("files", {})
        parts = (item.text, *(f"# {path}\n{source}" for path, source in files.items()))
        print(clean("\n\n".join(parts)), file=stdout)


@command.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@_whose
@click.option("--all", "everything", is_flag=True, help="All that this identity has.")
def delete(
    setup: Invocation, names: tuple[str, ...], identity: str | None, space: str, everything: bool
) -> None:
    """Delete notes and functions."""
    if bool(names) == everything:
        raise click.UsageError("Give either the names to delete, or --all.")
    with setup.existing_store() as store:
        storage = Storage(store, identity, space)
        kept = storage.names()
        for name in names:
            if name not in kept:
                raise _missing(name, identity)
        note(f"Deleted {sum(map(storage.delete, names or kept))}.")


def _missing(name: str, identity: str | None) -> NotFoundError:
    whose = "without an --identity" if identity is None else f"for {identity!r}"
    return NotFoundError(f"Nothing is kept as {name!r} {whose}. See `legionpy memory list`.")


def _table(found: list[tuple[str | None, Item]]) -> str:
    rows = [("IDENTITY", "NAME", "KIND", "UPDATED", "SUMMARY")]
    for who, item in found:
        kind = one_line(item.kind, 20) + " (untrusted)" * item.untrusted
        updated = f"{datetime.fromtimestamp(item.updated):%Y-%m-%d %H:%M}"
        names = "-" if who is None else one_line(who, 200), one_line(item.name, 300)
        rows.append((*names, kind, updated, one_line(item.summary, 60)))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
