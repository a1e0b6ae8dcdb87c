"""Decisions on their way to a journal, which only one turn at a time may write.

They are rows of the inbox, one for each call, so that of two decisions on a call one is first.
The rows and their JSON are a stored format, kept for good.
"""

import threading
from collections.abc import Collection
from typing import Literal, NamedTuple, Protocol, TypeVar

import msgspec

from legionpy._base.errors import StoreError
from legionpy._store import text
from legionpy._store.database import Cursor, Database

T = TypeVar("T")
Verb = Literal["approve", "deny", "answer"]
# A Temporal worker removes those that are "waiting", and whoever applies it one that is "kept".
State = Literal["waiting", "kept", "failed"]

_OURS = "conversation = :conversation"
_ROWS = f"""
    SELECT item, message, state, body, error, created FROM legionpy_inbox
    WHERE {_OURS} AND item NOT IN ('message', 'cancel') ORDER BY created"""
_PUT = """
    INSERT INTO legionpy_inbox (conversation, message, item, state, body, error, created)
    VALUES (:conversation, :message, :item, :state, :body, :error, :now)
    ON CONFLICT (conversation, message, item)
    DO UPDATE SET state = excluded.state, body = excluded.body, error = excluded.error"""


class StoredDecision(msgspec.Struct, frozen=True, omit_defaults=True):
    verb: Verb
    text: str = ""
    by: str = ""
    time: float = 0
    changes: bytes = b""  # to the arguments: by name, in the wire format, and not yet checked
    rest: bool = False
    batch: str = ""  # the rows of one are applied all or none


class StoredError(msgspec.Struct, omit_defaults=True):
    kind: str  # the name of a class of error
    message: str
    retry_after: float | None = None


class Row(NamedTuple):
    message: str  # names the turn
    state: State
    decision: StoredDecision
    error: str = ""  # why it failed


class Decisions(Protocol):
    """Those of one conversation, by the id of the call."""

    is_shared: bool  # with other processes

    def rows(self) -> dict[str, Row]: ...

    def add(self, ids: Collection[str], row: Row) -> dict[str, Row]:
        """Adds all, or else none, and then gives those that were there first."""
        ...

    def replace(self, id: str, old: Row, new: Row | None) -> None:
        """Changes or removes it, unless another decision has taken its place."""
        ...


class InMemory:
    is_shared = False

    def __init__(self) -> None:
        self._rows: dict[str, Row] = {}
        self._lock = threading.Lock()

    def rows(self) -> dict[str, Row]:
        with self._lock:
            return dict(self._rows)

    def add(self, ids: Collection[str], row: Row) -> dict[str, Row]:
        with self._lock:
            if not (first := _in_the_way(self._rows, ids, row)):
                self._rows |= dict.fromkeys(ids, row)
            return first

    def replace(self, id: str, old: Row, new: Row | None) -> None:
        with self._lock:
            if id in self._rows and self._rows[id].decision == old.decision:
                del self._rows[id]
                self._rows |= {id: new} if new else {}


class InDatabase:
    is_shared = True

    def __init__(self, database: Database, conversation: str) -> None:
        self._database = database
        self._names = {"conversation": conversation}
        self._lock = f"decisions of {conversation}"

    def rows(self) -> dict[str, Row]:
        return self._database.read(self._rows)

    def add(self, ids: Collection[str], row: Row) -> dict[str, Row]:
        def add(cursor: Cursor) -> dict[str, Row]:
            if not (first := _in_the_way(self._rows(cursor), ids, row)):
                for id in ids:
                    self._put(cursor, id, row)
            return first

        return self._database.write(add, lock=self._lock)

    def replace(self, id: str, old: Row, new: Row | None) -> None:
        def replace(cursor: Cursor) -> None:
            names = {**self._names, "message": old.message, "item": id}
            where = f"WHERE {_OURS} AND message = :message AND item = :item"
            for (body,) in cursor.rows(f"SELECT body FROM legionpy_inbox {where}", names):
                if decode(body, StoredDecision).batch != old.decision.batch:
                    return
                if new:
                    self._put(cursor, id, new)
                else:
                    cursor.change(f"DELETE FROM legionpy_inbox {where}", names)

        self._database.write(replace, lock=self._lock, durable=False)

    def _rows(self, cursor: Cursor) -> dict[str, Row]:
        rows = {}
        for id, message, state, body, error, created in cursor.rows(_ROWS, self._names):
            decision = decode(body, StoredDecision)
            decision = msgspec.structs.replace(decision, time=decision.time or created)
            rows[id] = Row(
                message, state, decision, decode(error, StoredError).message if error else ""
            )
        return rows

    def _put(self, cursor: Cursor, id: str, row: Row) -> None:
        error = encode(StoredError("ConfigError", row.error)) if row.error else None
        columns = {"message": row.message, "state": row.state, "body": encode(row.decision)}
        cursor.change(_PUT, {**self._names, **columns, "item": id, "error": error})


def _in_the_way(rows: dict[str, Row], ids: Collection[str], new: Row) -> dict[str, Row]:
    """Its own rows aren't: it is added again if nobody knows whether that was committed."""
    there = {id: rows[id] for id in ids if id in rows and rows[id].state != "failed"}
    return {id: row for id, row in there.items() if row.decision != new.decision}


def encode(value: object) -> str:
    return text.bodies([msgspec.json.encode(value)])[0]


def decode(body: str, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=kind)
    except msgspec.MsgspecError as error:
        raise StoreError(
            f"A row of legionpy_inbox can't be read ({error}). It is damaged or was written by a "
            "newer release; upgrade legionpy."
        ) from None
