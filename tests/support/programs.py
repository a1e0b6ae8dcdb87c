"""Reads files of small programs, each under `### name`, `### name >= 3.12` or `### name < 3.14`."""

import re
import sys
from pathlib import Path

import pytest

_HEADING = re.compile(r"^### (.+?)(?: (>=|<) 3\.(\d+))?\n", flags=re.MULTILINE)


def programs(path: Path):
    """Those that are meant for this Python, as parameters of a test."""
    parts = _HEADING.split(path.read_text("utf-8"))[1:]
    return [
        pytest.param(source, id=name.replace(" ", "-"))
        for name, sign, minor, source in zip(*(parts[n::4] for n in range(4)), strict=True)
        if not sign or (sys.version_info >= (3, int(minor))) == (sign == ">=")
    ]
