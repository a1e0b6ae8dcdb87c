import os
import socket
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from legionpy import Agent, ConfigError
from legionpy._ui.desk import LocalDesk
from legionpy._ui.server import Server
from support.provider import Provider
from support.scripts import py
from support.ui import Visitor, obedient, words

BANK = """
def pay(amount: int) -> str:
    with open("paid.txt", "a") as ledger:
        print(amount, file=ledger)
    return "paid"
"""
SETTINGS = """
model = "openai:any"
store = "runs.db"

[tools.bank]
needs_approval = ["pay"]

[agents.elsewhere]
store = "other.db"
"""
COMMAND = [sys.executable, "-m", "legionpy", "ui", "--port=0"]


@contextmanager
def running(folder, *options, env=None):
    with subprocess.Popen(
        [*COMMAND, *options], cwd=folder, env=os.environ | (env or {}), stdout=subprocess.PIPE
    ) as process:
        try:
            with closing(Visitor(process.stdout.readline().decode().strip())) as visitor:
                yield visitor
        finally:
            process.terminate()
    assert process.returncode == 0


@pytest.mark.slow
def test_with_only_a_store_it_follows_what_another_process_runs(tmp_path):
    with (
        Agent(obedient(), store=tmp_path / "runs.db") as agent,
        running(tmp_path, "--store=runs.db") as visitor,
    ):
        assert visitor.url.startswith("http://127.0.0.1:")
        assert "No conversations yet" in visitor.get().text
        for task in ("One", "Two"):
            agent.conversation("chat").send(task)
            assert f"\n{task}</pre>" in visitor.page("chat")
        assert "Read-only" in visitor.page("chat")


def test_the_shop_example_asks_before_a_refund():
    settings = Path(__file__).parents[2] / "examples/shop.toml"
    with Agent.from_config(settings, model=obedient()) as agent:
        (call,) = agent.conversation().send("do shop.refund(8, 'Lost')").pending
    assert call.name == "shop.refund"


def test_a_port_that_is_taken_is_explained(agent):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(ConfigError, match=f"port {port}.*another --port"):
            Server(agent.store, LocalDesk({}), port)


@pytest.mark.slow
def test_the_settings_give_it_the_agents_of_its_store(tmp_path):
    (tmp_path / "bank.py").write_text(BANK)
    (tmp_path / "legionpy.toml").write_text(SETTINGS)
    with (
        Provider([py("final_answer(bank.pay(4))")]) as provider,
        running(tmp_path, env=provider.env) as visitor,
    ):
        assert "elsewhere" not in words(visitor.get().text)
        id = visitor.start("Pay")
        visitor.press(visitor.sees(id, "Approve bank.pay?"), "approve")
        visitor.sees(id, "Answer paid")
    assert (tmp_path / "paid.txt").read_text() == "4\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "No store is named"),
        (["--store=typo.db"], "There is no store at"),
        (["--store=typo.db", "--task-queue=q"], "--task-queue needs"),
        (["--store=typo.db", "--tool=absent.py"], "--read-only"),
    ],
)
def test_a_wrong_start_is_explained_and_creates_nothing(tmp_path, options, message):
    ran = subprocess.run([*COMMAND, *options], cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode and message in ran.stderr
    assert list(tmp_path.iterdir()) == []
