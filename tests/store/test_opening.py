import subprocess
import sys
import traceback
from pathlib import Path

import pytest

from legionpy import ConfigError, StoreError, _store
from legionpy._store import schema
from legionpy.stores import open_store
from support.stores import sql, write


@pytest.mark.parametrize(
    ("location", "file"),
    [
        ("sqlite:///runs.db", "runs.db"),
        ("sqlite:///{folder}/runs.db", "runs.db"),
        ("new/runs.db", "new/runs.db"),
        ("~/runs.db", "runs.db"),
        (Path("a b#c%20?.db"), "a b#c%20?.db"),
    ],
)
def test_urls_and_paths_name_a_file(location, file, tmp_path, monkeypatch, opened):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    store = opened(location.format(folder=tmp_path) if isinstance(location, str) else location)
    monkeypatch.chdir("/")
    write(store)
    assert opened(tmp_path / file).read("c") == [b"{}"]


def test_a_memory_store_is_separate_and_writes_no_file(tmp_path, monkeypatch, opened):
    monkeypatch.chdir(tmp_path)
    store = opened("sqlite:///:memory:")
    write(store)
    assert store.read("c") == [b"{}"]
    assert opened("sqlite:///:memory:").find() == []
    assert store.delete("c")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "location",
    [
        "",
        None,
        "sqlite://runs.db",
        "sqlite:///",
        "sqlite:///runs.db?mode=ro",
        "mysql://ann:{}@127.0.0.1/runs",
        "postgresql+psycopg://ann:{}@127.0.0.1/runs",
        "postgresql:/ann:{}@127.0.0.1/runs",
        "host=127.0.0.1 password={}",
        "postgresql://ann:{}%zz@127.0.0.1/runs",
        "postgresql://ann:a@{}@127.0.0.1/runs",
        "postgresql://ann:{0}/{0}@127.0.0.1/runs",
        "postgresql://ann:{}@[::1/runs",
    ],
)
def test_anything_else_is_refused_without_showing_a_password(location, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    password = "hunter2"
    with pytest.raises(ConfigError, match="postgresql://") as refusal:
        _store._database(location and location.format(password))  # stops short of connecting
    assert password not in "".join(traceback.format_exception(refusal.value))


@pytest.mark.parametrize("seconds", [0, -1, float("nan"), float("inf"), "30", True])
def test_a_lease_must_be_a_positive_number(seconds):
    with pytest.raises(ConfigError, match="lease_seconds"):
        open_store("sqlite:///:memory:", lease_seconds=seconds)


def test_a_reader_creates_no_store(store_url, tmp_path, opened):
    for _ in range(2):
        with pytest.raises(StoreError, match="no store at"):
            _store.open_store(store_url, create=False)
    assert list(tmp_path.iterdir()) == []
    write(opened(store_url))
    reader = _store.open_store(store_url, create=False)
    assert reader.read("c") == [b"{}"]
    reader.close()


def test_migrations_run_once_in_order_and_all_or_nothing(store, store_url, opened, monkeypatch):
    write(store)
    second = ("CREATE TABLE legionpy_later (n INTEGER)",)
    third = ("INSERT INTO legionpy_later VALUES (3)",)
    with monkeypatch.context() as patch:
        released = schema.MIGRATIONS
        patch.setattr(schema, "MIGRATIONS", [*released, second, ("NOT SQL",)])
        with pytest.raises(StoreError, match="syntax error"):
            opened(store_url)
        patch.setattr(schema, "MIGRATIONS", [*released, second, third])
        opened(store_url)
        assert opened(store_url).read("c") == [b"{}"]
    assert sql(store_url, "SELECT n FROM legionpy_later") == [(3,)]
    with pytest.raises(StoreError, match=r"newer release.*Upgrade"):
        opened(store_url)


def test_importing_loads_no_driver_and_a_missing_one_is_named():
    code = """if True:
        import sys, legionpy.stores
        print({"sqlite3", "psycopg"} & set(sys.modules))
        sys.modules["psycopg"] = None
        legionpy.stores.open_store("postgresql://127.0.0.1/runs")
    """
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout == "set()\n"
    assert 'pip install ".[postgres]"' in result.stderr
