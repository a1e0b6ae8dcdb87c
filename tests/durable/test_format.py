import datetime
import json
import shutil
import sys
from decimal import Decimal

import pytest

from legionpy import Runs
from legionpy.stores import open_store
from support import format_1, format_2
from support.bank import outcomes
from support.stores import sql


@pytest.fixture
def old_store(pytestconfig, tmp_path):
    return shutil.copyfile(pytestconfig.rootpath / "tests/cases/format-1.db", tmp_path / "old.db")


def test_a_format_1_store_can_be_read(old_store):
    with Runs(old_store) as runs:
        listed = {info.id: info.status for info in runs.find()}
        assert listed == {"paused": "paused", "crashed": "failed"}
        first, second = runs.read("paused")
        assert first.output["given"] == [Decimal("2.5"), datetime.date(2026, 2, 1), {3, 4}, b"\0"]
        assert outcomes(second.steps[1]) == ["reused", "returned", "open"]
        assert (second.pending[0].question, second.usage.total_tokens) == ("How much?", 26)
        assert len(json.loads(runs.export("paused"))["subagents"]) == 1


def test_the_turns_of_a_format_1_store_can_be_continued(old_store, bank):
    with format_1.agents(bank, old_store) as (by_code, by_json):
        chat = by_code.conversation("paused", identity="user-7")
        state = chat.send("Look.", key="first").output
        result = chat.answer(chat.pending[0].id, "4")
        assert result.output == [state, ["receipt 1", "receipt 50", "receipt 4"]]

        result = by_json.conversation("crashed").resume()
        assert (outcomes(result.steps[0]), result.output) == (["returned", "unknown"], "Checked.")
    assert bank.paid == [4]


def test_an_opened_format_1_store_has_the_tables_of_a_new_one(old_store, tmp_path):
    def schema(path):
        open_store(path).close()
        return sql(f"sqlite:///{path}", "SELECT name, sql FROM sqlite_master ORDER BY name")

    assert schema(old_store) == schema(tmp_path / "new.db")


def test_a_format_2_store_can_be_read_and_continued(pytestconfig, tmp_path, bank):
    store = shutil.copyfile(pytestconfig.rootpath / "tests/cases/format-2.db", tmp_path / "2.db")
    with Runs(store) as runs:
        first, second = runs.read("paused")
        (decision,) = second.steps[0].tool_calls[0].decisions
        assert (decision.by, second.status) == ("ana", "paused")
    if sys.version_info[:2] != (3, 11):
        pytest.skip("its paused step uses a generator, which only Python 3.11 can bring back")
    with format_2.agent(bank, store) as agent:
        chat = agent.conversation("paused", identity="user-7")
        result = chat.approve(chat.pending[0].id)
    assert result.output == [first.output, True, "given", 1, 95_000, ["receipt 5", "receipt 2"]]
    assert (bank.paid, result.files["made.txt"].data) == ([2], b"made")
