"""Writing to a terminal without handing it over to whoever chose the text."""

import io
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

# Control codes but tab and newline, line separators, bidi overrides, and halves of characters.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def clean(text: str) -> str:
    """The text with whatever a terminal would obey spelled out, as in `\\x1b`."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def clean_json(document: str) -> str:
    """The same JSON value, with what `clean` spells out written as escapes."""
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", document)


class _Cleaned(io.TextIOWrapper):
    def __init__(self, descriptor: int) -> None:
        raw = io.FileIO(descriptor, "w", closefd=False)
        super().__init__(raw, sys.stderr.encoding, "backslashreplace", write_through=True)

    def write(self, text: str, /) -> int:
        # A model's download draws a progress bar, which has to move the cursor.
        is_bar = sys._getframe(1).f_globals.get("__name__", "").startswith("tqdm.")  # noqa: SLF001
        super().write(text if is_bar else clean(text))
        return len(text)


@contextmanager
def reserved_stdout() -> Iterator[TextIO]:
    """Yields the real stdout. Whatever else is printed or logged goes, cleaned, to stderr.

    The descriptor is redirected too, for a tool's C code and child processes. None of this is
    undone, since a tool's thread or exit handler may still print after the answer.
    """
    sys.stdout.flush()
    # A pipe or file gets UTF-8 whatever the locale, so that no answer is lost to an encoding.
    encoding = sys.stdout.encoding if sys.stdout.isatty() else "utf-8"
    with open(os.dup(1), "w", encoding=encoding, errors="backslashreplace", buffering=1) as real:
        os.dup2(2, 1)
        sys.stdout, sys.stderr = _Cleaned(1), _Cleaned(2)
        yield real
