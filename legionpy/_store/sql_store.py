"""The store, in SQL that both SQLite and PostgreSQL run."""

import dataclasses
import weakref
from typing import get_args

from legionpy._base.errors import (
    BusyError,
    ConfigError,
    RateLimitError,
    StoreError,
    other_agent,
    other_identity,
)
from legionpy._base.limits import require_number
from legionpy._store import text, usage
from legionpy._store.database import Database, Session
from legionpy._store.lease import Lease
from legionpy._store.protocol import ConversationInfo, RateLimit, Status, Writer
from legionpy._store.writer import SqlWriter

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
        (id, agent, identity, parent, created, updated, search, writer, lease, account)
    VALUES (:id, :agent, :identity, :parent, :now, :now, :search, :token, :lease, :account)
    ON CONFLICT (id) DO NOTHING"""
# Compare and swap, so that no lock is held between looking at a conversation and claiming it.
_CLAIM = """
    UPDATE legionpy_conversations SET writer = :token, lease = :lease, account = :account
    WHERE id = :id AND created = :created AND coalesce(writer, '') = :previous"""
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
        self._lease = Lease(database, lease_seconds)
        self._closed = False
        # The lease lives as long as the store, its writers or its heartbeat. This also runs at
        # exit, which leaves a SQLite store as a single file.
        weakref.finalize(self._lease, database.disconnect)

    def __repr__(self) -> str:
        return f"<Store {self._open_database.name}>"

    @property
    def database(self) -> Database:
        """Also for the tables that the `Store` protocol doesn't cover, such as the inbox."""
        if self._closed:
            raise StoreError(f"The store {self._open_database.name} is closed. Open it again.")
        return self._open_database

    _database = database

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
        search = text.searchable(id, agent, identity)
        claim = _Claim(id, agent, identity, parent, account, writer._token, self._lease.id, search)
        lock = account if limit and limit.concurrent_turns is not None else None
        try:
            self._lease.add(writer._token, writer)
            with self.database.writing(lock=lock, durable=False) as session:
                # A lost race means that another process got further, so look again.
                if not any(self._claim(session, claim, limit, take_over) for _ in range(10)):
                    raise _busy(id)
                # Only now, when an earlier writer can add no more.
                for (entries,) in session.rows(_LENGTH, {"id": id}):
                    writer._position = entries
        except BaseException as error:
            refused = isinstance(error, BusyError | ConfigError | RateLimitError)
            self._lease.discard(writer._token, released=refused)
            raise
        return writer

    def _claim(
        self, session: Session, claim: _Claim, limit: RateLimit | None, take_over: bool
    ) -> bool:
        parameters = {name: getattr(claim, name) for name in claim.__slots__}
        rows = session.rows(_HOLDER, parameters)
        if not rows:
            self._check_limit(session, claim, limit)
            return session.change(_CREATE, parameters) == 1
        agent, identity, created, lease, token = rows[0]
        if agent != claim.agent:
            raise other_agent(claim.id, agent, claim.agent)
        if identity != claim.identity:
            raise other_identity(claim.id, claim.identity)
        self._check_limit(session, claim, limit)
        if token and not take_over and self._lease.count_living(session, [(lease, token)]):
            raise _busy(claim.id)
        parameters |= {"created": created, "previous": token or ""}
        return session.change(_CLAIM, parameters) == 1

    def _check_limit(self, session: Session, claim: _Claim, limit: RateLimit | None) -> None:
        if limit is None:
            return
        usage.check_spending(session, claim.agent, claim.identity, limit)
        if limit.concurrent_turns is not None:
            turns = session.rows(_TURNS, {"account": claim.account, "id": claim.id})
            if self._lease.count_living(session, turns) >= limit.concurrent_turns:
                raise usage.too_many_turns(claim.agent, claim.identity, limit.concurrent_turns)

    def read(self, id: str, start: int = 0) -> list[bytes]:
        start = _count("start", start)
        if not text.is_name(id):
            return []
        with self.database.reading() as session:
            rows = session.rows(_READ, {"id": id, "start": start})
        # Each row is dropped as it is encoded, so that a long journal isn't in memory twice.
        rows.reverse()
        return [rows.pop()[0].encode() for _ in range(len(rows))]

    def info(self, id: str) -> ConversationInfo | None:
        if not text.is_name(id):
            return None
        with self.database.reading() as session:
            rows = session.rows(f"{_INFO} WHERE id = :id", {"id": id})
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
        if search:
            conditions.append("search LIKE :pattern ESCAPE '!'")
            given["pattern"] = text.like_pattern(search)
        query = f"""{_INFO} WHERE {" AND ".join(conditions)}
            ORDER BY updated DESC, id LIMIT :limit OFFSET :offset"""
        with self.database.reading() as session:
            return [ConversationInfo(*row) for row in session.rows(query, {**given, **page})]

    def delete(self, id: str) -> bool:
        if not text.is_name(id):
            return False
        with self.database.writing(lock="delete") as session:
            deleted = self._delete(session, id)
        if deleted:
            self._open_database.erase_deleted()
        return deleted

    def _delete(self, session: Session, id: str) -> bool:
        root = {"id": id}
        in_family = f"WHERE id IN {_FAMILY}"
        # Changes nothing, but locks the rows against a claim between the check and the delete.
        lock_rows = f"UPDATE legionpy_conversations SET steps = steps {in_family}"
        if not session.change(lock_rows, root):
            return session.change(_EMPTY_INBOX, root) > 0  # its first message never started
        held = f"SELECT lease, writer FROM legionpy_conversations {in_family} AND writer <> ''"
        if self._lease.count_living(session, session.rows(held, root)):
            raise BusyError(
                f"Conversation {id!r} can't be deleted while a turn is running in it or in "
                "one of its sub-agents. Wait for the turn, or cancel it."
            )
        session.change(_EMPTY_INBOX, root)
        session.change(f"DELETE FROM legionpy_entries WHERE conversation IN {_FAMILY}", root)
        session.change(f"DELETE FROM legionpy_conversations {in_family}", root)
        return True

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._lease.end()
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
