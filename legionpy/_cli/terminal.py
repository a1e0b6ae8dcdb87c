"""Writing to a terminal without handing it over to whoever chose the text."""

import io
import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

import click

# Control codes but tab and newline, line separators, bidi overrides, and halves of characters.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def clean(text: str) -> str:
    """The text with whatever a terminal would obey spelled out, as in `\\x1b`."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, width: int) -> str:
    line = clean(" ".join(text.split()))
    return line if len(line) <= width else line[: width - 1] + "…"


def clean_json(document: str) -> str:
    """The same JSON value, with what `clean` spells out written as escapes."""
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", document)


def to_json(data: Any) -> str:
    return clean_json(json.dumps(data, indent=2, ensure_ascii=False, allow_nan=False))


def note(text: str) -> None:
    """A remark for the person, on stderr."""
    click.secho(clean(text), err=True, dim=True)


def is_interactive() -> bool:
    return all(stream is not None and stream.isatty() for stream in (sys.stdin, sys.stderr))


class _Diverted(io.TextIOWrapper):
    def write(self, text: str, /) -> int:
        super().write(clean(text))
        return len(text)


@contextmanager
def reserved_stdout() -> Iterator[TextIO]:
    """Yields the real stdout. Meanwhile whatever else is printed goes to stderr.

    The descriptor is redirected too, for a tool's C code and child processes.
    """
    original = sys.stdout
    original.flush()
    # A pipe or file gets UTF-8 whatever the locale, so that no answer is lost to an encoding.
    encoding = original.encoding if original.isatty() else "utf-8"
    with open(os.dup(1), "w", encoding=encoding, errors="backslashreplace", buffering=1) as real:
        os.dup2(2, 1)
        sys.stdout = _Diverted(
            io.FileIO(1, "w", closefd=False),
            encoding=sys.stderr.encoding,
            errors="backslashreplace",
            write_through=True,
        )
        try:
            yield real
        finally:
            # Not restored: a tool's atexit handler or thread may still print after the answer.
            original.flush()
