"""From format 1 to 2, with the paused turns that release 0.1.0 left."""

import itertools

import pytest

from support import old_store, release_store
from support.stores import sql

pytestmark = pytest.mark.slow

ENTRIES = "SELECT * FROM legionpy_entries ORDER BY conversation, position"
# Each line of input has a new process open the store, and die after as many statements.
DIES = """
    import itertools, signal
    from legionpy._store import postgres, sqlite
    for most in itertools.count(1):
        wait()
        if pid := os.fork():
            say(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            continue
        made = itertools.count(1)
        def counted(method):
            def run(*args):
                result = method(*args)
                if next(made) == most:
                    os.kill(os.getpid(), signal.SIGKILL)
                return result
            return run
        for cursor in (postgres._Cursor, sqlite._Cursor):
            cursor.rows, cursor.change = counted(cursor.rows), counted(cursor.change)
        open_store(url)
        os._exit(0)
"""
# Having seen that it is out of date, each waits for the other before it upgrades the store.
RACES = """
    from legionpy._store import schema
    pending = schema.pending
    def first_look(*args, **options):
        schema.pending = pending
        say(len(lacking := pending(*args, **options))); wait()
        return lacking
    schema.pending = first_look
    say(len(open_store(url).find(status="paused")))
"""


def format_of(url):
    """Its number, and how many of format 2's tables and indexes it has."""
    names = "name FROM sqlite_master" if url.startswith("sqlite") else "relname FROM pg_class"
    new = {"legionpy_pieces", "legionpy_holders", "legionpy_holders_of"}
    [(number,)] = sql(url, "SELECT version FROM legionpy_format")
    return number, len(new & {name for (name,) in sql(url, f"SELECT {names}")})


def assert_a_paused_turn_goes_on(url):
    with release_store.opened("asyncio", url) as (chat, effects):
        assert chat.approve(chat.pending[0].id).status == "done"
    assert effects == [("refund", 5), ("notify", "di"), ("notify", "ed")]


def test_it_can_be_killed_at_any_statement(store_url, spawn):
    entries = sql(old_store.restore(store_url), ENTRIES)
    opener = spawn(DIES, store_url)
    for kills in itertools.count():
        assert format_of(store_url) == (1, 0), kills
        opener.go()
        if (code := opener.hear()) != "-9":
            break
    assert (code, format_of(store_url)) == ("0", (2, 3)) and kills >= 8
    assert sql(store_url, ENTRIES) == entries
    assert_a_paused_turn_goes_on(store_url)


def test_two_processes_can_start_at_once(store_url, spawn):
    entries = sql(old_store.restore(store_url), ENTRIES)
    [(paused,)] = sql(
        store_url,
        "SELECT count(*) FROM legionpy_conversations WHERE status = 'paused' AND parent IS NULL",
    )
    both = [spawn(RACES, store_url) for _ in range(2)]
    assert [each.hear() for each in both] == ["1", "1"]
    for each in both:
        each.go()
    assert [each.hear() for each in both] == [str(paused)] * 2
    assert (format_of(store_url), sql(store_url, ENTRIES)) == ((2, 3), entries)
    assert_a_paused_turn_goes_on(store_url)
