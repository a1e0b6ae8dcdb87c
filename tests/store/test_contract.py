"""What every store does, on SQLite and on PostgreSQL."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from legionpy import BusyError, ConfigError, StoreError
from legionpy.stores import Progress, Store
from support.stores import acquire, acquire_when_free, sql, write


def ids(found):
    return [info.id for info in found]


def test_entries_come_back_byte_for_byte_and_in_order(store, store_url, opened):
    entries = [
        b'{"b": 1,  "a":2.50}',
        '"é😀"'.encode(),
        rb'"\u0000 \ud800 %s :id"',
        b"null",
        b"1e3",
    ]
    write(store, entries=entries[:2])
    write(store, entries=[])
    write(store, entries=entries[2:])
    other = opened(store_url)
    assert isinstance(other, Store)
    assert other.read("c") == entries
    assert other.read("c", 3) == entries[3:]
    assert other.read("c", 10**30) == other.read("unknown") == []


def test_entries_are_text_that_people_can_query(store, store_url):
    write(store, entries=[b'{"kind": "task"}', b"2"])
    query = "SELECT conversation, position, body FROM legionpy_entries ORDER BY position"
    assert sql(store_url, query) == [("c", 0, '{"kind": "task"}'), ("c", 1, "2")]


@pytest.mark.slow
def test_a_huge_entry_and_a_huge_batch_are_stored(store):
    entries = [b'"%s"' % (b"x" * 40_000_000), *(b"%d" % n for n in range(70_000))]
    write(store, entries=entries)
    assert store.read("c") == entries


def test_progress_adds_up_and_the_first_title_stays(store):
    before = time.time()
    writer = acquire(store, identity="ann")
    writer.append([b"1"], Progress(title="First", tokens=2**40, steps=1))
    writer.append([b"2", b"3"], Progress(status="paused", title="Second", tokens=5, steps=2))
    writer.append([b"4"])
    info = store.info("c")
    assert (info.agent, info.identity, info.parent) == ("shop", "ann", None)
    assert (info.title, info.status) == ("First", "paused")
    assert (info.tokens, info.steps, info.entries) == (2**40 + 5, 3, 4)
    assert before <= info.created < info.updated <= time.time()
    assert store.info("unknown") is None


def test_a_conversation_belongs_to_one_agent_and_identity(store):
    write(store, identity="ann")
    before = store.info("c")
    with pytest.raises(ConfigError, match="belongs to agent 'shop'"):
        acquire(store, agent="other", identity="ann", take_over=True)
    for identity in ("bob", "", None):
        with pytest.raises(ConfigError, match="another identity") as refusal:
            acquire(store, identity=identity)
        assert "ann" not in str(refusal.value)
    assert store.info("c") == before


def test_a_second_writer_is_refused_until_the_first_closes(store, store_url, opened):
    other = opened(store_url)
    first = acquire(store)
    for rival in (store, other):
        with pytest.raises(BusyError, match="Another turn"):
            acquire(rival)
    first.append([b"1"])
    first.close()
    second = acquire(other)
    first.close()
    with pytest.raises(StoreError, match="closed"):
        first.append([b"0"])
    second.append([b"2"])
    assert store.read("c") == [b"1", b"2"]


def test_one_of_many_racing_threads_gets_the_conversation(store, store_url, opened):
    stores = [store, opened(store_url)] * 4
    barrier = threading.Barrier(len(stores))

    def race(rival):
        barrier.wait()
        try:
            return acquire(rival)
        except BusyError:
            return None

    with ThreadPoolExecutor(len(stores)) as threads:
        for _ in range(10):
            [winner] = filter(None, list(threads.map(race, stores)))
            winner.append([b"1"])
            winner.close()
    assert store.info("c").entries == 10


def test_taking_over_fences_the_old_writer_out(store):
    old = acquire(store)
    old.append([b"1"])
    new = acquire(store, take_over=True)
    for _ in range(2):
        with pytest.raises(BusyError, match="taken over"):
            old.append([b"0"], Progress(status="failed", tokens=9))
    old.close()
    new.append([b"2"])
    assert store.read("c") == [b"1", b"2"]
    assert (store.info("c").status, store.info("c").tokens) == ("running", 0)


def test_a_recreated_id_does_not_accept_the_old_writer(store):
    old = acquire(store)
    acquire(store, take_over=True).close()
    assert store.delete("c")
    new = acquire(store)
    with pytest.raises(BusyError):
        old.append([b"0"])
    new.append([b"1"])
    assert store.read("c") == [b"1"]


def test_a_writer_stops_when_the_database_has_lost_its_last_entry(store, store_url):
    writer = acquire(store)
    writer.append([b"1", b"2"])
    sql(store_url, "DELETE FROM legionpy_entries WHERE position = 1")
    sql(store_url, "UPDATE legionpy_conversations SET entries = 1")
    with pytest.raises(BusyError, match="restored"):
        writer.append([b"3"])


def test_a_dropped_writer_frees_its_conversation(store, store_url, opened):
    acquire(opened(store_url, lease_seconds=3600))
    acquire_when_free(store).append([b"1"])
    assert store.read("c") == [b"1"]


def test_closing_a_store_frees_its_conversations(store, store_url, opened):
    writer = acquire(store)
    store.close()
    write(opened(store_url))
    for use in (lambda: writer.append([b"1"]), store.find, lambda: acquire(store, "d")):
        with pytest.raises(StoreError, match="closed"):
            use()
    writer.close()


def test_a_thousand_writers_share_one_heartbeat(store):
    before = set(threading.enumerate())
    writers = [acquire(store, str(n)) for n in range(1000)]
    assert len(set(threading.enumerate()) - before) == 1
    with ThreadPoolExecutor(20) as threads:
        list(threads.map(lambda writer: writer.append([b"1"]), writers[::10]))
    assert sum(info.entries for info in store.find(limit=1000)) == 100


@pytest.mark.parametrize("bad", [b'"\xff"', b'"\0"'])
def test_a_failed_append_stores_nothing_and_ends_the_writer(store, bad):
    writer = acquire(store)
    with pytest.raises(StoreError, match="UTF-8"):
        writer.append([b"1", bad], Progress(steps=1))
    with pytest.raises(StoreError, match="earlier write"):
        writer.append([b"2"])
    assert (store.read("c"), store.info("c").steps) == ([], 0)


def test_an_append_that_fails_halfway_is_undone(store, store_url):
    writer = acquire(store)
    sql(store_url, "INSERT INTO legionpy_entries VALUES ('c', 1, 'null')")
    with pytest.raises(StoreError):
        writer.append([b"1", b"2"], Progress(steps=1))
    assert (store.read("c"), store.info("c").steps) == ([b"null"], 0)


def test_odd_names_are_kept_faithfully(store):
    longest = random.Random(0).randbytes(1000).hex()
    names = ["%", "%s", "a'; --", '"', "\\", ":id", " a\n", "😀", "A", "a", "1.0", "1", longest]
    for name in names:
        write(store, name, agent=name, identity=name, progress=Progress(title=name))
    for name in names:
        [info] = store.find(agent=name, identity=name)
        assert (info.id, info.agent, info.identity, info.title) == (name, name, name, name[:1000])


def test_names_that_cannot_be_stored_are_refused_and_never_found(store):
    write(store, "a", identity="a")
    for name in ["a\0b", "\ud800", "é" * 1001, "x" * 10**6, 7]:
        for field in ("id", "agent", "identity", "parent"):
            with pytest.raises(ConfigError, match="can't be stored"):
                acquire(store, **{field: name})
        assert (store.read(name), store.info(name), store.delete(name)) == ([], None, False)
        assert store.find(identity=name) == store.find(search=name) == []
    with pytest.raises(ConfigError, match="empty"):
        acquire(store, "")
    assert ids(store.find()) == ["a"]


def test_an_unstorable_title_does_not_fail_the_turn(store):
    write(store, progress=Progress(title="a\0b\udc80"))
    assert store.info("c").title == "a\ufffdb\ufffd"


def test_find_filters_and_pages_newest_first(store):
    write(store, "a", identity="ann")
    write(store, "b", agent="triage", progress=Progress(status="done"))
    write(store, "c", identity="ann")
    write(store, "child", parent="a")
    write(store, "a", identity="ann")
    assert ids(store.find()) == ["a", "c", "b"]
    assert ids(store.find(limit=1, offset=1)) == ["c"]
    assert ids(store.find(limit=10**30, offset=2)) == ["b"]
    assert ids(store.find(identity="ann")) == ["a", "c"]
    assert ids(store.find(agent="triage")) == ids(store.find(status="done")) == ["b"]
    assert ids(store.find(parent="a")) == ["child"]
    for bad in ({"limit": -1}, {"offset": "1"}, {"status": "finished"}):
        with pytest.raises(ConfigError, match=next(iter(bad))):
            store.find(**bad)


def test_search_is_plain_text_in_any_case(store):
    write(store, "Ticket-1", identity="Émile", progress=Progress(title="100% off_ Straße!\\"))
    write(store, "other", agent="Triage", progress=Progress(title="1000 offs"))
    for search in ("tICKET", "éMILE", "0%", "off_", "STRASSE", "!", "\\", "SHOP"):
        assert ids(store.find(search=search)) == ["Ticket-1"], search
    assert store.find(search="1shop") == []
    assert len(store.find(search="")) == 2


def test_delete_takes_the_sub_agents_too_unless_one_is_running(store, store_url):
    write(store, "root")
    write(store, "child", parent="root")
    write(store, "unrelated")
    grandchild = acquire(store, "grandchild", parent="child")
    with pytest.raises(BusyError, match="can't be deleted"):
        store.delete("root")
    grandchild.append([b"1"])
    grandchild.close()
    assert store.read("root") == [b"{}"]
    assert store.delete("root") is True
    assert store.delete("root") is False
    assert sql(store_url, "SELECT id FROM legionpy_conversations") == [("unrelated",)]
    assert sql(store_url, "SELECT conversation FROM legionpy_entries") == [("unrelated",)]
