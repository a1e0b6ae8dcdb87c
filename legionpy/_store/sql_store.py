"""The store, in SQL that both SQLite and PostgreSQL run."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import get_args

from legionpy._base.content import Content
from legionpy._base.errors import (
    BusyError,
    ConfigError,
    RateLimitError,
    StoreError,
    other_agent,
    other_identity,
)
from legionpy._base.limits import require_number
from legionpy._store import contents, text, unheld, usage
from legionpy._store.database import Cursor, Database
from legionpy._store.decisions import Decisions, InDatabase
from legionpy._store.lease import Lease
from legionpy._store.protocol import ConversationInfo, RateLimit, Status, Writer
from legionpy._store.writer import SqlWriter
from legionpy_sandbox.per_process import PerProcess

_LARGEST = 2**63 - 1
_COLUMNS = ", ".join(field.name for field in dataclasses.fields(ConversationInfo))
_INFO = f"SELECT {_COLUMNS} FROM legionpy_conversations"
_READ = """
    SELECT body FROM legionpy_entries WHERE conversation = :id AND position >= :start
    ORDER BY position"""
_HOLDER = (
    "SELECT agent, identity, created, lease, writer FROM legionpy_conversations WHERE id = :id"
)
_LENGTH = "SELECT entries FROM legionpy_conversations WHERE id = :id"
_TURNS = "SELECT lease, writer FROM legionpy_conversations WHERE account = :account AND id <> :id"
_CREATE = """
    INSERT INTO legionpy_conversations
        (id, agent, identity, parent, created, updated, search, writer, lease, account, cost)
    VALUES (:id, :agent, :identity, :parent, :now, :now, :search, :token, :lease, :account, 0)
    ON CONFLICT (id) DO NOTHING"""
# Compare and swap, so that no lock is held between looking at a conversation and claiming it.
_CLAIM = """
    UPDATE legionpy_conversations SET writer = :token, lease = :lease, account = :account
    WHERE id = :id AND created = :created AND coalesce(writer, '') = :previous"""
# Its OFFSET keeps PostgreSQL from reading every conversation's words when the latest would do.
_HAS_WORD = """(search LIKE :name{0} ESCAPE '!' OR EXISTS (
    SELECT 1 FROM legionpy_words WHERE conversation = legionpy_conversations.id
    AND words LIKE :word{0} ESCAPE '!' LIMIT 1 OFFSET 0))"""
_DECIDED = f"""{_INFO} WHERE decided IS NOT NULL AND parent IS NULL
    ORDER BY decided DESC, created LIMIT :limit OFFSET :offset"""
_EMPTY_INBOX = "DELETE FROM legionpy_inbox WHERE conversation = :id"
_FAMILY = """(
    WITH RECURSIVE family (id) AS (
        SELECT id FROM legionpy_conversations WHERE id = :id
        UNION
        SELECT child.id FROM legionpy_conversations AS child JOIN family ON child.parent = family.id
    ) SELECT id FROM family)"""


@dataclasses.dataclass(frozen=True, slots=True)
class _Claim:
    id: str
    agent: str
    identity: str | None
    parent: str | None
    account: str | None
    token: str
    lease: str
    search: str


class SqlStore:
    def __init__(self, database: Database, lease_seconds: float) -> None:
        self._open_database = database
        self._closed = False
        self._lease = PerProcess(partial(Lease, database, lease_seconds))
        self._lease.get()  # it disconnects a store that is dropped without being closed

    def __repr__(self) -> str:
        return f"<Store {self._open_database.name}>"

    @property
    def database(self) -> Database:
        """Also for the tables that the `Store` protocol doesn't cover, such as the inbox."""
        if self._closed:
            raise StoreError(f"The store {self._open_database.name} is closed. Open it again.")
        return self._open_database

    def acquire(
        self,
        id: str,
        *,
        agent: str,
        identity: str | None,
        parent: str | None = None,
        rate_limit: RateLimit | None = None,
        take_over: bool = False,
    ) -> Writer:
        _check_names(id, agent, identity, parent)
        # A sub-agent works within its parent's turn, which reports the usage of both.
        account = usage.account(agent, identity) if parent is None else None
        limit = rate_limit if account else None
        kept_seconds = usage.kept_seconds(limit) if account else None
        writer = SqlWriter(self.database, self._lease, id, kept_seconds)
        lease = self._lease.get()
        search = text.searchable(id, agent, identity)
        claim = _Claim(id, agent, identity, parent, account, writer.token, lease.id, search)
        lock = account if limit and limit.concurrent_turns is not None else None

        def attempt() -> None:
            lease.add(writer.token, writer)
            with self.database.writing(lock=lock, durable=False) as cursor:
                # A lost race means that another process got further, so look again.
                if not any(self._claim(cursor, claim, limit, take_over) for _ in range(10)):
                    raise _busy(id)
                # Only now, when an earlier writer can add no more.
                for (entries,) in cursor.rows(_LENGTH, {"id": id}):
                    writer.position = entries

        try:
            self.database.persist(attempt)
        except BaseException as error:
            refused = isinstance(error, BusyError | ConfigError | RateLimitError)
            lease.discard(writer.token, released=refused)
            raise
        return writer

    def _claim(
        self, cursor: Cursor, claim: _Claim, limit: RateLimit | None, take_over: bool
    ) -> bool:
        parameters = {name: getattr(claim, name) for name in claim.__slots__}
        rows = cursor.rows(_HOLDER, parameters)
        if not rows:
            self._check_limit(cursor, claim, limit)
            return cursor.change(_CREATE, parameters) == 1
        agent, identity, created, lease, token = rows[0]
        if token == claim.token:  # an earlier attempt was committed, and its answer lost
            return True
        if agent != claim.agent:
            raise other_agent(claim.id, agent, claim.agent)
        if identity != claim.identity:
            raise other_identity(claim.id, claim.identity)
        self._check_limit(cursor, claim, limit)
        if token and not take_over and self._lease.get().count_living(cursor, [(lease, token)]):
            raise _busy(claim.id)
        parameters |= {"created": created, "previous": token or ""}
        return cursor.change(_CLAIM, parameters) == 1

    def _check_limit(self, cursor: Cursor, claim: _Claim, limit: RateLimit | None) -> None:
        if limit is None:
            return
        usage.check_spending(cursor, claim.agent, claim.identity, limit)
        if limit.concurrent_turns is not None:
            turns = cursor.rows(_TURNS, {"account": claim.account, "id": claim.id})
            if self._lease.get().count_living(cursor, turns) >= limit.concurrent_turns:
                raise usage.too_many_turns(claim.agent, claim.identity, limit.concurrent_turns)

    def read(self, id: str, start: int = 0) -> list[bytes]:
        start = _count("start", start)
        if not text.is_name(id):
            return []
        rows = self.database.rows(_READ, {"id": id, "start": start})
        # Each row is dropped as it is encoded, so that a long journal isn't in memory twice.
        rows.reverse()
        return [rows.pop()[0].encode() for _ in range(len(rows))]

    def put_contents(self, id: str, new: Iterable[Content]) -> None:
        contents.put(self.database, id, new)

    def release_contents(self, id: str, hashes: Iterable[str]) -> None:
        contents.let_go(self.database, id, hashes)

    def read_content(self, hash: str) -> Iterator[bytes]:
        try:
            yield from contents.read(self._open_database, hash)
        finally:
            if self._closed:
                self._open_database.disconnect()

    def decisions(self, id: str) -> Decisions:
        return InDatabase(self.database, id)

    def tokens_used(self, agent: str, identity: str | None, seconds: float) -> int:
        return usage.tokens_used(self.database, agent, identity, seconds)

    def info(self, id: str) -> ConversationInfo | None:
        if not text.is_name(id):
            return None
        rows = self.database.rows(f"{_INFO} WHERE id = :id", {"id": id})
        return ConversationInfo(*rows[0]) if rows else None

    def find(
        self,
        *,
        agent: str | None = None,
        identity: str | None = None,
        status: Status | None = None,
        parent: str | None = None,
        search: str | None = None,
        limit: int = 50,
        offset: int = 0,
    ) -> list[ConversationInfo]:
        page = {"limit": _count("limit", limit), "offset": _count("offset", offset)}
        if status is not None and status not in get_args(Status):
            raise ConfigError(f"Unknown status {status!r}. Use {', '.join(get_args(Status))}.")
        filters = {"agent": agent, "identity": identity, "status": status, "parent": parent}
        given = {column: value for column, value in filters.items() if value is not None}
        if not all(map(text.is_name, [*given.values(), search or ""])):
            return []
        conditions = [f"{column} = :{column}" for column in given]
        if parent is None:
            conditions.append("parent IS NULL")
        for number, word in enumerate(text.search_words(search or "")):
            conditions.append(_HAS_WORD.format(number))
            given[f"name{number}"] = text.like_pattern(word)
            given[f"word{number}"] = text.like_pattern(text.folded(word) or word)
        query = f"""{_INFO} WHERE {" AND ".join(conditions)}
            ORDER BY updated DESC, id LIMIT :limit OFFSET :offset"""
        return [ConversationInfo(*row) for row in self.database.rows(query, {**given, **page})]

    def find_decided(self, *, limit: int, offset: int) -> list[ConversationInfo]:
        """Those in which a person has decided something, by their latest decision."""
        rows = self.database.rows(_DECIDED, {"limit": limit, "offset": offset})
        return [ConversationInfo(*row) for row in rows]

    def unheld(self, ids: Sequence[str]) -> dict[str, unheld.Unheld]:
        """Those of these conversations that have work to do, and no living writer."""
        return self.database.read(partial(unheld.among, ids, self._lease.get()))

    def delete(self, id: str) -> bool:
        if not text.is_name(id):
            return False
        with self.database.writing(lock=contents.LOCK) as cursor:
            deleted = self._delete(cursor, id)
        if deleted:
            self._open_database.erase_deleted()
        return deleted

    def _delete(self, cursor: Cursor, id: str) -> bool:
        root = {"id": id}
        in_family = f"WHERE id IN {_FAMILY}"
        # Changes nothing, but locks the rows against a claim between the check and the delete.
        lock_rows = f"UPDATE legionpy_conversations SET steps = steps {in_family}"
        if not cursor.change(lock_rows, root):
            contents.release(cursor, "(:id)", root)
            return cursor.change(_EMPTY_INBOX, root) > 0  # its first message never started
        held = f"SELECT lease, writer FROM legionpy_conversations {in_family} AND writer <> ''"
        if self._lease.get().count_living(cursor, cursor.rows(held, root)):
            raise BusyError(
                f"Conversation {id!r} can't be deleted while a turn is running in it or in "
                "one of its sub-agents. Wait for the turn, or cancel it."
            )
        cursor.change(_EMPTY_INBOX, root)
        contents.release(cursor, _FAMILY, root)
        for table in ("legionpy_entries", "legionpy_words"):
            cursor.change(f"DELETE FROM {table} WHERE conversation IN {_FAMILY}", root)
        cursor.change(f"DELETE FROM legionpy_conversations {in_family}", root)
        return True

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._lease.get().end()
            self._open_database.disconnect()


def _check_names(id: str, agent: str, identity: str | None, parent: str | None) -> None:
    if id == "":
        raise ConfigError("A conversation id can't be empty.")
    text.check_name("conversation id", id)
    text.check_name("agent name", agent)
    if identity is not None:
        text.check_name("identity", identity)
    if parent is not None:
        text.check_name("parent id", parent)


def _count(name: str, value: int) -> int:
    require_number(name, value, zero=True)
    return min(int(value), _LARGEST // 2)  # a limit and an offset are added together


def _busy(id: str) -> BusyError:
    return BusyError(
        f"Another turn is running in conversation {id!r}. Wait for it to finish, "
        "or if it is stuck, resume with take_over=True."
    )
