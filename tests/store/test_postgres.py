import contextlib
import os
import signal
import time
import traceback

import pytest

from legionpy import BusyError, RateLimit, StoreError
from legionpy.stores import open_store
from support.stores import acquire, acquire_when_free, connect, sql, write

pytestmark = pytest.mark.slow

BACKENDS = """
    SELECT pid FROM pg_stat_activity
    WHERE datname = current_database() AND application_name = 'legionpy'"""
REMOTE_OWNER = """
    import legionpy._store.processes
    legionpy._store.processes.own_mark = lambda: "1 1 another machine"
    writer = acquire(open_store(url, lease_seconds=3600))
    say("holding"); wait()
    writer.append([b"1"])
    say("wrote"); wait()
"""


@pytest.fixture
def store_url(postgres_url):
    return postgres_url


def test_it_lives_beside_an_applications_tables_or_in_a_schema(store_url, opened):
    sql(store_url, "CREATE TABLE conversations (id int); CREATE SCHEMA agents")
    write(opened(store_url))
    assert opened(store_url + "?options=-csearch_path%3Dagents").find() == []
    names = sql(
        store_url, "SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace"
    )
    assert [name for (name,) in names if not name.startswith("legionpy_")] == ["conversations"]


def test_a_database_that_cannot_hold_all_text_is_refused(postgres_server):
    with pytest.raises(StoreError, match="LATIN1"):
        open_store(postgres_server.create_database("ENCODING 'LATIN1' TEMPLATE template0"))


def test_commits_are_synchronous_whatever_the_databases_default(store_url, opened, postgres_server):
    name = store_url.rpartition("/")[2]
    sql(store_url, f"ALTER DATABASE {name} SET synchronous_commit = off")
    store = opened(store_url)
    spy = "ADD synchronous text DEFAULT current_setting('synchronous_commit')"
    sql(store_url, f"ALTER TABLE legionpy_entries {spy}")
    write(store)
    assert sql(store_url, "SELECT synchronous FROM legionpy_entries") == [("on",)]


def test_the_password_is_never_shown(store_url, opened):
    password = "hunter2"
    for url in (store_url.replace("@", f":{password}@"), f"{store_url}?password={password}"):
        assert repr(opened(url)) == f"<Store {store_url}>"
        with pytest.raises(StoreError, match="does not exist") as failure:
            open_store(url.replace("/test_", "/missing_"))
        assert password not in "".join(traceback.format_exception(failure.value))


def test_a_long_outage_is_an_error_and_the_store_recovers(
    store, store_url, postgres_server, opened, monkeypatch
):
    monkeypatch.setattr("legionpy._store.outage.PATIENCE_SECONDS", 0.3)
    failed, idle = acquire(store), acquire(store, "idle")
    failed.append([b"1"])
    postgres_server.stop(crash=True)
    for use in (lambda: failed.append([b"0"]), store.find, lambda: acquire(store, "new")):
        with pytest.raises(StoreError, match="Can't use the store"):
            use()
    failed.close()
    postgres_server.start()
    idle.append([b"1"])
    acquire_when_free(opened(store_url)).append([b"2"])
    assert store.read("c") == [b"1", b"2"]


def test_a_closed_connection_shows_that_a_remote_owner_died(store, store_url, spawn):
    owner = spawn(REMOTE_OWNER, store_url)
    assert owner.hear() == "holding"
    with pytest.raises(BusyError):
        acquire(store)
    owner.kill()
    acquire_when_free(store).append([b"2"])
    assert store.read("c") == [b"2"]


def test_a_restart_is_not_taken_for_a_death(store, store_url, spawn, postgres_server):
    owner = spawn(REMOTE_OWNER, store_url)
    assert owner.hear() == "holding"
    owner.freeze()  # so that it hasn't reconnected yet
    postgres_server.restart()
    with pytest.raises(BusyError):
        acquire(store)
    owner.thaw()
    owner.go()
    assert owner.hear() == "wrote"


def test_a_frozen_server_is_an_error_and_the_append_is_not_doubled(store, store_url, monkeypatch):
    monkeypatch.setattr("legionpy._store.postgres_pool.SILENCE_SECONDS", 1.0)
    writer = acquire(store)
    backends = [pid for (pid,) in sql(store_url, BACKENDS)]
    try:
        for pid in backends:
            os.kill(pid, signal.SIGSTOP)
        with pytest.raises(StoreError, match="no answer"):
            writer.append([b"1"])
    finally:
        for pid in backends:
            os.kill(pid, signal.SIGCONT)
    monkeypatch.undo()
    with pytest.raises(StoreError, match="earlier write"):
        writer.append([b"1"])
    writer.close()
    write(store, entries=[b"2"])
    assert store.read("c") in ([b"2"], [b"1", b"2"])


def test_a_process_frozen_while_appending_holds_no_lock(store, store_url, spawn):
    code = """
        writer = acquire(open_store(url))
        try:
            while True:
                writer.append([b"1" * 1_000_000])
                say("wrote")
        except BusyError:
            say("fenced")
    """
    owner = spawn(code, store_url)
    assert owner.hear() == "wrote"
    owner.freeze()
    acquire(store, take_over=True).append([b"2"])
    owner.thaw()
    assert owner.process.stdout.read().endswith("fenced\n")
    assert store.read("c")[-1] == b"2"


def test_a_process_frozen_in_a_transaction_is_thrown_out(store, store_url, spawn):
    code = """
        import legionpy._store.postgres
        legionpy._store.postgres.FROZEN_SECONDS = 1
        acquire(open_store(url), take_over=True, rate_limit=RateLimit(concurrent_turns=5))
    """
    write(store)
    with contextlib.closing(connect(store_url)) as blocker:
        # Stops the owner halfway through its claim, holding the identity's lock.
        blocker.execute("BEGIN; SELECT FROM legionpy_conversations FOR UPDATE")
        owner = spawn(code, store_url)
        while not sql(store_url, f"{BACKENDS} AND wait_event_type = 'Lock'"):
            time.sleep(0.05)
        owner.freeze()
    write(store, rate_limit=RateLimit(concurrent_turns=5))
    assert store.info("c").entries == 2
