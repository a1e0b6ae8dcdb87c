"""Owners that die, freeze or fork."""

import os
import random
import sys
import time

import pytest

from legionpy import BusyError
from support.stores import acquire, acquire_when_free, sql, write

OWNER = """
    writer = acquire(open_store(url, lease_seconds={lease}))
    writer.append([b"1"])
    say("holding"); wait()
    try:
        writer.append([b"0"])
        say("wrote")
    except BusyError:
        say("fenced")
"""


def test_a_killed_owner_is_replaced_at_once(store, store_url, spawn):
    owner = spawn(OWNER.format(lease=3600), store_url)
    assert owner.hear() == "holding"
    with pytest.raises(BusyError):
        acquire(store)
    owner.kill()
    write(store, entries=[b"2"])
    assert store.read("c") == [b"1", b"2"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_an_owner_that_nobody_has_reaped_is_dead_too(store, store_url, spawn):
    owner = spawn(OWNER.format(lease=3600), store_url)
    assert owner.hear() == "holding"
    owner.process.kill()
    os.waitid(os.P_PID, owner.process.pid, os.WEXITED | os.WNOWAIT)
    assert store.delete("c")


def test_a_pid_from_another_container_proves_nothing(tmp_path, opened, spawn):
    url = f"sqlite:///{tmp_path}/runs.db"
    owner = spawn(OWNER.format(lease=3600), url)
    assert owner.hear() == "holding"
    owner.kill()
    sql(url, "UPDATE legionpy_leases SET process = process || '-elsewhere'")
    with pytest.raises(BusyError):
        acquire(opened(url))


@pytest.mark.slow
def test_an_idle_owner_keeps_its_lease_and_a_frozen_one_loses_it(store, store_url, spawn):
    owner = spawn(OWNER.format(lease=2), store_url)
    assert owner.hear() == "holding"
    time.sleep(2.5)
    with pytest.raises(BusyError):
        acquire(store)
    # Just after a heartbeat, since on SQLite nothing can get past one frozen halfway.
    query = "SELECT min(expires) FROM legionpy_leases"
    expires = sql(store_url, query)
    while sql(store_url, query) == expires:
        time.sleep(0.02)
    time.sleep(0.15)
    owner.freeze()
    acquire_when_free(store).append([b"2"])
    owner.thaw()
    owner.go()
    assert owner.hear() == "fenced"
    assert store.read("c") == [b"1", b"2"]


@pytest.mark.slow
def test_kills_lose_no_acknowledged_append_and_split_none(store, store_url, spawn):
    code = """
        store = open_store(url)
        writer = acquire(store)
        for n in range(store.info("c").entries, 10**9, 2):
            writer.append([b"%d" % n, b"%d" % (n + 1)], Progress(steps=1))
            say(n + 2)
    """
    chance = random.Random(0)
    for _ in range(5):
        owner = spawn(code, store_url)
        first = owner.hear()
        time.sleep(chance.random() / 20)
        owner.kill()
        acknowledged = int([first, *owner.process.stdout][-1])
        acquire(store).close()  # settles an append that the server is still running
        entries = store.read("c")
        assert len(entries) in (acknowledged, acknowledged + 2)
        assert entries == [b"%d" % n for n in range(store.info("c").steps * 2)]


def test_a_forked_child_has_its_own_connections_and_writers(store_url, spawn, opened):
    parent = spawn(
        """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # forking with threads is the test
        store = open_store(url)
        inherited = acquire(store)
        inherited.append([b"1"])
        ready, done = os.pipe()
        if os.fork() == 0:
            for attempt in (lambda: inherited.append([b"0"]), lambda: acquire(store)):
                try:
                    attempt()
                except StoreError as error:
                    say(type(error).__name__)
            inherited.close()
            own = acquire(store, "child")
            own.append([b"1"])
            os.write(done, b".")
            wait()
            own.append([b"2"])
            say("child wrote")
            os._exit(0)
        os.close(done)
        os.read(ready, 1)
        inherited.append([b"2"])
        store.close()
        say("parent closed")
        os.wait()
        """,
        store_url,
    )
    assert [parent.hear() for _ in range(3)] == ["StoreError", "BusyError", "parent closed"]
    parent.go()
    assert parent.hear() == "child wrote"
    store = opened(store_url)
    assert store.read("c") == store.read("child") == [b"1", b"2"]


@pytest.mark.slow
def test_processes_can_create_the_store_at_the_same_moment(store_url, spawn, opened):
    code = """
        import legionpy._store.sql_store
        __import__("legionpy._store." + url[:8].strip(":/"))
        say("ready"); wait()
        acquire(open_store(url), str(os.getpid())).append([b"1"])
        say("done")
    """
    children = [spawn(code, store_url) for _ in range(4)]
    assert [child.hear() for child in children] == ["ready"] * 4
    for child in children:
        child.go()
    assert [child.hear() for child in children] == ["done"] * 4
    assert len(opened(store_url).find()) == 4
