import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from legionpy import ConfigError, Sandbox
from legionpy_tools import Sql

TABLES = [
    "CREATE TABLE people (id integer PRIMARY KEY, name text NOT NULL)",
    "CREATE TABLE pets (id integer PRIMARY KEY, owner integer REFERENCES people (id))",
    "INSERT INTO people VALUES (1, 'Zoë'), (2, 'O''Neil'), (3, '100%')",
    "INSERT INTO pets VALUES (7, 1)",
]
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT {} FROM n"


@pytest.fixture(params=["SQLite", pytest.param("PostgreSQL", marks=pytest.mark.slow)])
def dialect(request):
    return request.param


@pytest.fixture
def url(dialect, request, tmp_path):
    if dialect == "SQLite":
        with closing(sqlite3.connect(tmp_path / "my #1?.db")) as connection:
            connection.execute("PRAGMA user_version = 1")
        url = f"sqlite:///{tmp_path / 'my #1?.db'}"
    else:
        url = request.getfixturevalue("postgres_url")
    for statement in TABLES:
        Sql(url, write=True).execute(statement)
    return url


@pytest.fixture
def mark(dialect):
    return "?" if dialect == "SQLite" else "$1"


def count(url):
    return Sql(url).query("SELECT count(*) AS n FROM pets")["rows"][0]["n"]


def test_a_snippet_queries_with_parameters_and_is_told_the_dialect(url, dialect, mark):
    with Sandbox([Sql(url)]) as box:
        step = box.run(f"Sql.query('SELECT id FROM people WHERE name = {mark}', [\"O'Neil\"])")
        assert step.value == {"rows": [{"id": 2}], "truncated": False}
        assert "nope" in box.run("Sql.query('SELECT nope FROM pets')").error.message
        assert "no attribute 'execute'" in box.run("Sql.execute('DELETE FROM pets')").error.message
        shown = box.run("help(Sql)").stdout
    assert f"The database is {dialect}" in shown
    assert url not in shown
    assert count(url) == 1


def test_a_percent_sign_and_a_final_semicolon_are_plain_sql(url, mark):
    found = Sql(url).query(f"SELECT name FROM people WHERE name LIKE '1%' AND id > {mark};", [0])
    assert found["rows"] == [{"name": "100%"}]


def test_the_schema_shows_types_and_keys(url):
    assert Sql(url).schema() == {
        "people": ["id integer primary key", "name text not null"],
        "pets": ["id integer primary key", "owner integer references people(id)"],
    }
    assert list(Sql(url).schema("PETS")) == ["pets"]
    with pytest.raises(LookupError, match="There are: people, pets"):
        Sql(url).schema("pets'; --")


def test_the_database_refuses_every_change_made_through_query(url, tmp_path):
    for statement in [
        "DELETE FROM pets",
        "DROP TABLE pets",
        "SELECT 1; COMMIT; DELETE FROM pets",
        "WITH gone AS (DELETE FROM pets RETURNING id) SELECT * FROM gone",
        "WITH x AS (SELECT 1) DELETE FROM pets",
        "SELECT set_config('transaction_read_only', 'off', true)",
        "SELECT id FROM pets FOR UPDATE",
        "PRAGMA query_only = OFF",
        f"ATTACH '{tmp_path}/copy' AS other",
        f"VACUUM INTO '{tmp_path}/copy'",
        f"COPY pets TO '{tmp_path}/copy'",
    ]:
        with pytest.raises((PermissionError, ValueError)):
            Sql(url, write=True).query(statement)
    assert count(url) == 1
    assert not (tmp_path / "copy").exists()


def test_execute_commits_one_statement_and_counts_its_rows(url, mark):
    with pytest.raises(PermissionError, match="read-only"):
        Sql(url).execute("DELETE FROM pets")
    sql = Sql(url, write=True)
    for wrong in ("DELETE FROM pets; DELETE FROM people", "INSERT INTO pets VALUES (8, 99)"):
        with pytest.raises(ValueError, match="SQL"):
            sql.execute(wrong)
    assert sql.execute(f"INSERT INTO pets VALUES (8, 1), (9, {mark}) RETURNING id", [2]) == 2
    assert count(url) == 3


def test_a_cap_says_whether_it_cut(url):
    assert not Sql(url, max_rows=3).query("SELECT * FROM people")["truncated"]
    cut = Sql(url, max_rows=2).query(ENDLESS.format("i"))
    assert cut == {"rows": [{"i": 1}, {"i": 2}], "truncated": True}
    assert Sql(url, max_bytes=2).query(ENDLESS.format("i")) == cut


def test_an_endless_query_is_stopped(url):
    with pytest.raises(TimeoutError, match=r"after 0\.2 seconds"):
        Sql(url, seconds=0.2).query(ENDLESS.format("count(*)"))


def test_columns_of_one_name_are_all_kept(url):
    found = Sql(url).query("SELECT p.id, t.id FROM people p JOIN pets t ON t.owner = p.id")
    assert found["rows"] == [{"id": 1, "id_2": 7}]


def test_any_thread_may_call(url, mark):
    sql = Sql(url)
    with ThreadPoolExecutor(3) as pool:
        found = pool.map(lambda n: sql.query(f"SELECT {mark} + 1 AS n", [n]), range(6))
    assert [result["rows"][0]["n"] for result in found] == [1, 2, 3, 4, 5, 6]


def test_a_wrong_address_is_refused_without_repeating_a_password(tmp_path):
    for wrong in (tmp_path / "none.db", "mysql://me:canary@localhost/x", "postgres://me:canary%@/"):
        with pytest.raises(ConfigError) as caught:
            Sql(wrong)
        assert "canary" not in str(caught.value)
    assert list(tmp_path.iterdir()) == []
