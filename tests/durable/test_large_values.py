"""What is large is stored once, read only when it is wanted, and let go when it is superseded."""

import os

import pytest

from legionpy import Agent, Limits, tool
from legionpy.stores import open_store
from support.bank import follows
from support.stores import sql

MEGABYTE = 2**20


def stored_bytes(path):
    pieces = "SELECT coalesce(sum(length(data)), 0) FROM legionpy_pieces"
    log = "SELECT sum(length(body)) FROM legionpy_entries"
    return sum(sql(f"sqlite:///{path}", query)[0][0] for query in (pieces, log))


@pytest.mark.slow
def test_an_input_given_on_every_turn_is_stored_once_and_never_fills_the_journal(tmp_path):
    data, path = os.urandom(4 * MEGABYTE), tmp_path / "runs.db"
    model = follows(
        "total = 0\nfinal_answer(0)", *["total += n\nfinal_answer((total, len(data)))"] * 8
    )
    limits = Limits(journal_mb=10)
    with Agent(model, store=path, limits=limits, idle_seconds=0) as agent:
        chat = agent.conversation("c")
        chat.send("Start.")
        answers = [chat.send("Add.", inputs={"data": data, "n": n}).output for n in range(8)]
    assert answers[-1] == (28, len(data))
    assert stored_bytes(path) < 2.2 * len(data)  # the input, and perhaps a checkpoint of it


def test_a_superseded_checkpoint_leaves_the_store_once_no_recent_turn_ended_with_it(tmp_path):
    path = tmp_path / "runs.db"
    steps = [f"block = bytes([{n}]) * 100_000\nfinal_answer(0)" for n in range(25)]
    model = follows(*steps, "final_answer(block[0])")
    with Agent(model, store=path) as agent:
        for _ in steps:
            agent.conversation("c").send("Make it.")
    assert 1_100_000 < stored_bytes(path) < 1_200_000  # the latest, and ten for forks
    with Agent(model, store=path) as agent:
        assert agent.conversation("c").send("Which?").output == 24


def test_what_waits_is_found_and_approved_without_the_old_results(tmp_path, bank, monkeypatch):
    def download(n: int) -> bytes:
        return bytes([n]) * 100_000

    steps = [f"final_answer(len(download({n})))" for n in range(5)]
    model = follows(*steps, "final_answer(Bank.pay(1))")
    tools = [download, tool(bank, needs_approval="pay")]
    with Agent(model, tools=tools, store=tmp_path / "runs.db") as agent:
        pending = [agent.conversation("c").send("Go.").pending for _ in range(6)][-1]

    store, entries, contents = open_store(tmp_path / "runs.db"), [], []
    read, read_content = store.read, store.read_content
    monkeypatch.setattr(store, "read", lambda *a: entries.extend(found := read(*a)) or found)
    monkeypatch.setattr(store, "read_content", lambda h: contents.append(h) or read_content(h))
    with Agent(model, tools=tools, store=store) as agent:
        chat = agent.conversation("c")
        assert chat.pending == pending
        assert not any(b"download(3)" in entry for entry in entries)
        assert chat.approve(pending[0].id).output == "receipt 1"
        assert contents == []
        assert chat.results()[2].steps[0].tool_calls[0].result == download(2)
    store.close()


@pytest.mark.slow
def test_a_large_value_that_no_replay_could_make_is_stored_when_the_turn_pauses(start, bank):
    model = follows(
        "import os\nblock = str(hash(os.getcwd())).encode() * 1_000_000\nprint(block[:20])",
        "Bank.pay(1)",
        "print(block[:20])\nfinal_answer(0)",
    )
    guarded = tool(bank, needs_approval="pay")
    (pending,) = start(model, guarded).conversation("c").send("Pay.").pending
    first, _, last = start(model, guarded).conversation("c").approve(pending.id).steps
    assert (last.error, last.stdout) == (None, first.stdout)
