import contextlib
import random
import re
import subprocess

import pytest

from legionpy import StoreError
from legionpy._store import sqlite
from legionpy.stores import Progress, open_store
from support.stores import acquire, connect, sql, write


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


@pytest.fixture
def store_url(path):
    return f"sqlite:///{path}"


def snapshot(folder):
    # -shm is only an index of the log, which any reader rebuilds.
    return {
        file.name: (file.stat().st_mode, file.name.endswith("-shm") or file.read_bytes())
        for file in folder.iterdir()
    }


def assert_refused_untouched(path, reason):
    before = snapshot(path.parent)
    with pytest.raises(StoreError, match=reason):
        open_store(path)
    assert snapshot(path.parent) == before


@pytest.mark.parametrize("existed", [False, True])
def test_the_files_are_private(path, opened, existed):
    if existed:
        path.touch()
        path.chmod(0o666)
    write(opened(path))
    modes = {file.name: file.stat().st_mode & 0o777 for file in path.parent.iterdir()}
    assert modes == {"runs.db": 0o600, "runs.db-wal": 0o600, "runs.db-shm": 0o600}


def test_a_process_that_exits_leaves_one_complete_file(path, store_url, spawn, opened):
    child = spawn('writer = acquire(open_store(url)); writer.append([b"1"])', store_url)
    assert child.process.wait() == 0
    assert list(path.parent.iterdir()) == [path]
    assert opened(path).read("c") == [b"1"]


@pytest.mark.parametrize("content", [b"\n", b"notes\n" * 1000], ids=["one byte", "text"])
def test_another_kind_of_file_is_refused_untouched(path, content):
    path.write_bytes(content)
    assert_refused_untouched(path, "not a legionpy store")


@pytest.mark.parametrize("journal", ["DELETE", "WAL"])
def test_another_programs_database_is_refused_untouched(path, store_url, journal):
    sql(store_url, f"PRAGMA journal_mode = {journal}")
    sql(store_url, "CREATE TABLE orders (id)")
    assert_refused_untouched(path, "not a legionpy store")


@pytest.mark.parametrize("ending", ["connection.close()", "os._exit(0)"])
def test_a_newer_store_is_refused_untouched(path, store_url, spawn, ending):
    open_store(path).close()
    code = f"""
        import sqlite3
        connection = sqlite3.connect({str(path)!r}, isolation_level=None)
        connection.execute("UPDATE legionpy_format SET version = 99")
        {ending}
    """
    assert spawn(code, store_url).process.wait() == 0
    assert_refused_untouched(path, "format 99, from a newer release")


def test_a_folder_is_refused(tmp_path):
    with pytest.raises(StoreError, match="not a file"):
        open_store(tmp_path)


@pytest.mark.slow
def test_deleted_content_is_gone_from_the_files(path, store):
    # Interleaved entries of mixed sizes make SQLite move rows, which leaves stray copies.
    chance = random.Random(1)
    writers = [acquire(store, f"<{n}>", identity=f"<{n}>") for n in range(100)]
    for _ in range(1500):
        n = chance.randrange(100)
        entry = b'"%s"' % (b"secret<%d>" % n * chance.choice([2, 5, 20, 60, 200, 900]))
        writers[n].append([entry], Progress(title=f"title<{n}>", tokens=1))
    for writer in writers:
        writer.close()

    def on_disk():
        # In another process, since closing a file here would drop SQLite's locks on it.
        content = subprocess.check_output(["cat", *path.parent.iterdir()])
        return {int(n) for n in re.findall(rb"(?:secret|title)<(\d+)>", content)}

    first, *rest = chance.sample(range(100), 70)
    store.delete(f"<{first}>")
    assert on_disk() == set(range(100)) - {first}
    for n in rest:
        store.delete(f"<{n}>")
    store.close()
    assert on_disk() == set(range(100)) - {first, *rest}


def test_a_deleted_message_that_never_started_is_gone_from_the_files(path, store, store_url):
    row = "('c', 'key', 'message', 'waiting', 'secret task', NULL, 0)"
    sql(store_url, f"INSERT INTO legionpy_inbox VALUES {row}")
    assert store.delete("c")
    assert b"secret task" not in subprocess.check_output(["cat", *path.parent.iterdir()])
    assert not store.delete("c")


def test_a_full_disk_is_an_error_that_loses_nothing(store_url, spawn, opened):
    child = spawn(
        """
        import resource
        store = open_store(url)
        writer = acquire(store)
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, limits[1]))
        try:
            for stored in range(100):
                writer.append([b"1" * 50_000])
        except StoreError as error:
            say(stored); say(error)
        writer.close()
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        acquire(store).append([b"2"])
        """,
        store_url,
    )
    stored = int(child.hear())
    assert "space" in child.hear()
    assert child.process.wait() == 0
    assert opened(store_url).read("c") == [b"1" * 50_000] * stored + [b"2"]


def test_a_deleted_file_is_an_error_rather_than_a_silent_loss(path, store):
    writer = acquire(store)
    path.unlink()
    with pytest.raises(StoreError, match="No such file"):
        writer.append([b"1"])


def test_a_held_write_lock_delays_writers_for_a_bounded_time(store_url, opened, monkeypatch):
    monkeypatch.setattr(sqlite, "WAIT_SECONDS", 0.2)
    store = opened(store_url)
    writer = acquire(store)
    writer.append([b"1"])
    with contextlib.closing(connect(store_url)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreError, match="Another process"):
            writer.append([b"0"])
        writer.close()
        assert store.read("c") == [b"1"]
    write(store, entries=[b"2"])
    assert store.read("c") == [b"1", b"2"]
