"""A `with` that waits for a person is ended once its step is over, whoever ended that."""

import subprocess
import sys

import pytest

from legionpy import tool
from legionpy.models import Reply
from legionpy_tools import Subagents
from support.bank import follows

LOCKED = "with lock():\n    Bank.pay(5)"


class Lock:
    def __init__(self, log):
        self._log = log

    def __enter__(self):
        self._log.append("enter")

    def __exit__(self, kind, *_):
        self._log.append(kind)


@pytest.fixture
def log():
    return []


@pytest.fixture
def locking(start, bank, log):
    def lock() -> Lock:
        return Lock(log)

    guarded = tool(bank, needs_approval=["pay"])
    return lambda **options: start(follows(LOCKED, Reply("Done.")), lock, guarded, **options)


@pytest.mark.parametrize(
    ("is_stored", "verb", "error"),
    [(True, "cancel", RuntimeError), (False, "close", RuntimeError), (True, "approve", None)],
)
def test_a_childs_block_ends_with_its_parents_step(
    start, store, locking, log, is_stored, verb, error
):
    clerk = locking(name="clerk", store=None)
    model = follows("Subagents.run('clerk', 'Pay.')", Reply("Done."))
    chat = start(model, Subagents([clerk]), store=store if is_stored else None).conversation()
    (pending,) = chat.send("Go.").pending
    assert log == ["enter"]
    chat.approve(pending.id) if verb == "approve" else getattr(chat, verb)()
    assert log == ["enter", error]


@pytest.mark.parametrize("verb", ["approve", "cancel"])
def test_a_block_ends_when_another_agent_ends_its_step(locking, log, verb):
    (pending,) = locking().conversation("c").send("Pay.").pending
    other = locking().conversation("c")
    other.approve(pending.id) if verb == "approve" else other.cancel()
    assert log == ["enter", RuntimeError]


def test_a_block_ends_once_its_agent_sees_what_another_process_did(locking, log, tmp_path):
    path = str(tmp_path / "runs.db")
    chat = locking(store=path).conversation("c")
    assert chat.send("Pay.").status == chat.results()[0].status == "paused"
    cancel = (
        "import sys, legionpy, legionpy.testing as testing\n"
        "legionpy.Agent(testing.ScriptedModel([]), store=sys.argv[1]).conversation('c').cancel()"
    )
    subprocess.run([sys.executable, "-c", cancel, path], check=True)
    assert log == ["enter"]
    assert (chat.results()[0].status, log) == ("cancelled", ["enter", RuntimeError])
