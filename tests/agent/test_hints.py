"""What a model is told when it uses a name that it read in a tool's source."""

import importlib
import sys

import pytest

from legionpy import Sandbox, tool

SOURCE = '''
"""A clinic."""
import json
import sqlite3

import clinic_records as records
from clinic_records import RATES, fetch

_cache = {}


def _rows():
    return records.VISITS


def visits(doctor: str | None = None) -> list[dict]:
    return [row for row in _rows() if doctor in (None, row["doctor"])]


def fee(kind: str) -> int:
    return _cache.setdefault(kind, RATES[kind])


def patient(id: int) -> str:
    sqlite3.connect(":memory:").close()
    return json.dumps(fetch(id))


def purge() -> None:
    records.VISITS.clear()


class Desk:
    def __init__(self):
        self._queue = []

    def waiting(self) -> int:
        return len(self._queue)
'''
RECORDS = "VISITS = [{'doctor': 'Ada'}]\nRATES = {'gp': 5}\ndef fetch(id): return id\n"


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clinic")
    (folder / "clinic.py").write_text(SOURCE)
    (folder / "clinic_records.py").write_text(RECORDS)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield importlib.import_module("clinic")
    del sys.modules["clinic"], sys.modules["clinic_records"]


@pytest.fixture(scope="module")
def box(clinic):
    with Sandbox([tool(clinic, only=["visits", "fee", "patient", "purge"]), clinic.Desk()]) as box:
        yield box


@pytest.mark.parametrize(
    ("code", "function"),
    [
        ("len(records.VISITS)", "clinic.visits(doctor"),
        ("clinic.records.VISITS", "clinic.visits(doctor"),
        ("from clinic import records", "clinic.visits(doctor"),
        ("import clinic_records as r", "clinic.visits(doctor"),
        ("import records", "clinic.visits(doctor"),
        ("_rows()", "clinic.visits(doctor"),
        ("clinic._rows()", "clinic.visits(doctor"),
        ("def mine(): return records.VISITS\nmine()", "clinic.visits(doctor"),
        ("_cache", "clinic.fee(kind"),
        ("fetch(1)", "clinic.patient(id"),
        ("sqlite3.connect('clinic.db')", "clinic.patient(id"),
        ("Desk._queue", "Desk.waiting()"),
    ],
)
def test_a_name_inside_a_tool_leads_to_the_functions_that_use_it(box, code, function):
    hint = box.run(code).error.hint
    assert "is inside the tool" in hint and function in hint
    assert "Define" not in hint and "purge" not in hint


@pytest.mark.parametrize(
    ("code", "hint"),
    [
        ("json.dumps(1)", "Add `import json`."),
        ("fee('gp')", "clinic.fee"),
        ("row", "Never make up"),
    ],
)
def test_other_names_keep_their_own_hints(box, code, hint):
    assert hint in str(box.run(code).error) and "inside" not in str(box.run(code).error)


def test_source_that_is_not_shown_is_not_given_away(clinic):
    with Sandbox([tool(clinic, description="A clinic.")]) as box:
        assert "inside" not in box.run("records").error.hint
