"""What the store reads from entries for lists: words, decisions, cost, and who is alive."""

from contextlib import closing
from dataclasses import dataclass
from decimal import Decimal

import pytest

from legionpy import Agent, File, Runs
from legionpy._agent.standing import standings
from legionpy.stores import Progress
from legionpy.testing import ScriptedModel
from legionpy_tools import Human
from support import old_store
from support.scripts import py
from support.stores import acquire, sql, write


def found(store, search):
    return [info.id for info in Runs(store).find(search=search)]


def said(store, id, task):
    with Agent(ScriptedModel(["Noted."]), store=store) as agent:
        agent.conversation(id).send(task)


@dataclass
class Invoice:
    payee: str
    total: Decimal


def invoice() -> Invoice:
    return Invoice("Okonkwo", Decimal("12.75"))


def test_all_that_was_said_in_any_turn_is_found_in_any_order(store, store_url):
    replies = [
        "Your parcel is in Reykjavík.",
        "I will ask.\n" + py("Human.ask('Which warehouse?')\nunspoken = 1"),
        py("final_answer({'invoice': invoice(), 'order': 90417})"),
        py("final_answer('filler ' * 20_000 + 'zeppelin')"),
    ]
    with Agent(ScriptedModel(replies), tools=[Human(), invoice], store=store) as agent:
        chat = agent.conversation("chat", identity="ann")
        chat.send("padding " * 50 + "Where is my toaster?", files=[File("receipt.pdf", b"%")])
        chat.answer(chat.send("Send another").pending[0].id, "Rotterdam")
        chat.send("Go on")
    said(store, "other", "My toaster is broken")
    for search in (
        *(
            "toaster reykjavík",
            "another  TOASTER\tann",
            "parcel, toaster?",
            '"warehouse"',
            "rotter",
        ),
        *("will ask", "okonkwo 12.75 90417", "receipt.pdf", "zeppelin"),
    ):
        assert found(store, search) == ["chat"], search
    assert found(store, "toaster") == ["other", "chat"]
    for search in ("toaster broken parcel", "unspoken", "python", "toaster_", "%"):
        assert found(store, search) == [], search
    assert [info.id for info in store.find_decided(limit=5, offset=0)] == ["chat"]

    with closing(acquire(store, "copy")) as writer:
        writer.append(store.read("chat"))
    store.delete("chat")
    assert found(store, "rotterdam toaster zeppelin") == ["copy"]
    assert ("chat",) not in sql(store_url, "SELECT conversation FROM legionpy_words")


def test_other_scripts_cases_and_accents(store):
    said(
        store,
        "c",
        "x" * 300 + " ЖДУ 注文の返金をお願いします Straße cafe\u0301 İADE 환불을 \0 don\u2019t",
    )
    for search in ("жду", "返金 注文", "STRASSE", "café", "cafe", "iade", "환불", "don't"):
        assert found(store, search) == ["c"], search
    assert found(store, "返品") == found(store, "\u0301") == []
    assert found(store, " ".join(f"{number:x}" for number in range(500))) == []


def test_an_entry_that_is_not_ours_is_stored_all_the_same(store):
    entries = [b'{"type":"TurnStarted","task":5}', b'{"type":"TurnEnded","answer":"wcE="}']
    write(store, entries=entries)
    assert store.read("c") == entries


@pytest.mark.slow
def test_a_released_store_is_searched_as_if_it_were_written_today(store_url, opened, monkeypatch):
    monkeypatch.setattr("legionpy._store.digest._ENTRIES_IN_A_ROW", 5)
    store = opened(old_store.restore(store_url))
    words = "SELECT conversation, words FROM legionpy_words"
    old = store.find(limit=1000)
    assert old
    for info in old:
        write(store, f"copy of {info.id}", store.read(info.id))
    by_id = {}
    for id, text in sql(store_url, words):
        by_id.setdefault(id, set()).update(text.split())
    for info in old:
        assert by_id[info.id] == by_id[f"copy of {info.id}"] and info.cost is None
        for result in Runs(store).read(info.id):
            answer = result.output if result.status == "done" else ""
            search = f"{answer if isinstance(answer, str) else ''} {result.task}"[:1000]
            assert info.id in [each.id for each in store.find(search=search, limit=1000)]
    decided = {info.id for info in store.find_decided(limit=1000, offset=0)}
    assert decided >= {i.id for i in old if b'"Decided"' in b"".join(store.read(i.id))} != set()


def test_cost_adds_up_until_a_price_is_unknown(store):
    costs = []
    for tokens, cost in ((5, 0.25), (0, None), (5, 0.5), (5, None), (5, 1.0)):
        write(store, progress=Progress(tokens=tokens, cost=cost))
        costs.append(store.info("c").cost)
    assert costs == [0.25, 0.25, 0.75, None, None]


@pytest.mark.slow
def test_a_turn_is_interrupted_once_its_process_is_gone(store, store_url, spawn):
    def standing():
        return standings(store, store.find())

    child = spawn("w = acquire(s := open_store(url), 'theirs'); say('held'); wait()", store_url)
    assert child.hear() == "held"
    write(store, "paused", progress=Progress("paused"))
    with closing(acquire(store, "ours")):
        assert standing() == {"theirs": "running", "ours": "running", "paused": "paused"}
        child.kill()
        assert standing() == {"theirs": "interrupted", "ours": "running", "paused": "paused"}
    assert standing()["ours"] == "interrupted"


@pytest.mark.parametrize(
    ("status", "item", "state", "expected"),
    [
        ("running", "message", "taken", "queued"),
        ("running", "a-call", "waiting", "queued"),
        ("running", "message", "waiting", "interrupted"),  # a later message
        ("running", "message", "failed", "interrupted"),
        ("paused", "a-call", "waiting", "queued"),
        ("paused", "a-call", "kept", "interrupted"),
        ("paused", "a-call", "failed", "paused"),
        ("paused", "message", "waiting", "paused"),
    ],
)
def test_a_turn_that_a_worker_will_take_is_queued(store, store_url, status, item, state, expected):
    started = b'{"type":"TurnStarted","id":"t","time":0,"mode":"code"}'
    write(store, entries=[started], progress=Progress(status))
    write(store, "child", parent="c")
    sql(store_url, f"INSERT INTO legionpy_inbox VALUES ('c', 'm', '{item}', '{state}', '', '', 0)")
    assert standings(store, store.find()) == {"c": expected}
    if status == "running":
        assert standings(store, store.find(parent="c")) == {"child": expected}
