"""Reads files of small programs, each under a `### name` or `### name >= 3.12` heading."""

import re
import sys
from pathlib import Path

import pytest


def programs(path: Path):
    parts = re.split(r"^### (.+?)(?: >= 3\.(\d+))?\n", path.read_text("utf-8"), flags=re.MULTILINE)
    return [
        pytest.param(
            source,
            id=name.replace(" ", "-"),
            marks=pytest.mark.skipif(
                sys.version_info < (3, int(minor or 0)), reason="newer Python"
            ),
        )
        for name, minor, source in zip(parts[1::3], parts[2::3], parts[3::3], strict=True)
    ]
