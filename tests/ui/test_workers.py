import os

import pytest

from legionpy import Agent
from support.temporal import ObedientModel, TemporalMissing, TemporalServer, Worker, script
from support.ui import served, words

pytestmark = pytest.mark.cluster

BANK = """
import os

def pay() -> str:
    return f"paid by {os.getpid()}"
"""
SETTINGS = """
store = "runs.db"

[tools.queued_bank]
needs_approval = ["pay"]
"""


@pytest.fixture
def temporal(monkeypatch):
    for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
        monkeypatch.delenv(name)
    try:
        server = TemporalServer()
    except TemporalMissing as missing:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(missing))
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("TEMPORAL_ADDRESS", server.address)
    with server:
        yield server


def test_messages_and_decisions_are_run_by_a_worker(temporal, tmp_path, request):
    from legionpy._ui.queue_desk import QueueDesk

    with ObedientModel() as model:
        (tmp_path / "queued_bank.py").write_text(BANK)
        (tmp_path / "legionpy.toml").write_text(model.setting + SETTINGS)
        with (
            Agent.from_config(tmp_path / "legionpy.toml") as agent,
            served(agent.store, desk=QueueDesk({"agent": agent}, "legionpy")) as visitor,
        ):
            task = script("final_answer(queued_bank.pay())")
            id = visitor.start(task, identity="ann")
            assert f"Waiting for a worker {task}" in words(visitor.page(id))

            worker = Worker(tmp_path, temporal.address)
            request.addfinalizer(worker.kill)
            page = visitor.sees(id, "Approve queued_bank.pay?")
            assert "Waiting for a worker" not in page
            assert visitor.press(page, "approve").status_code == 303
            page = visitor.sees(id, f"Answer paid by {worker.pid}")

            visitor.press(page, "send", text=task)
            visitor.press(visitor.sees(id, "Approve queued_bank.pay?"), "cancel")
            visitor.sees(id, "Cancelled")
