"""Telling things to the person at the terminal."""

import os
import sys

import click

from legionpy._base.terminal import clean


def one_line(text: str, width: int) -> str:
    line = clean(" ".join(text.split()))
    return line if len(line) <= width else line[: width - 1] + "…"


def say(text: str, color: str | None = None, *, dim: bool = False) -> None:
    """Tells the person something, on stderr."""
    color, faint = (None, None) if os.environ.get("NO_COLOR") else (color, dim or None)
    styled = click.style(clean(text), color, dim=faint, reset=bool(color or faint))
    click.echo(styled, file=sys.__stderr__)


def note(text: str) -> None:
    say(text, dim=True)


def is_interactive() -> bool:
    return all(stream is not None and stream.isatty() for stream in (sys.stdin, sys.__stderr__))
