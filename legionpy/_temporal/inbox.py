"""What waits in the store for a worker. Its rows and their JSON are a stored format, kept for good.

A row is removed only once the journal holds its effect, so a reader that looks here first and at
the journal second misses nothing. A message that was cancelled before it started, or that failed,
stays as the record of that.
"""

from typing import Literal, NamedTuple

import msgspec

from legionpy._agent.agent import Agent
from legionpy._agent.turns import Turns
from legionpy._base.errors import ConfigError
from legionpy._base.limits import Budget
from legionpy._engine.tray import message_id
from legionpy._journal.entries import FileVersion, OutputChoice
from legionpy._journal.records import TurnRecord
from legionpy._models.protocol import Image
from legionpy._store.decisions import StoredError, decode, encode
from legionpy._store.sql_store import SqlStore

MESSAGE, CANCEL = "message", "cancel"  # any other item is the id of a call that was decided
State = Literal["waiting", "taken", "kept", "cancelled", "failed"]

_OF_MESSAGE = "conversation = :conversation AND message = :message"
_ROW = f"{_OF_MESSAGE} AND item = :item"
_INSERT = """
    INSERT INTO legionpy_inbox (conversation, message, item, state, body, error, created)
    VALUES (:conversation, :message, :item, :state, :body, :error, :now)
    ON CONFLICT (conversation, message, item)"""


class Submission(msgspec.Struct, omit_defaults=True):
    key: str
    task: str
    agent: str
    identity: str | None
    inputs: bytes = b""  # in the wire format
    images: tuple[Image, ...] = ()
    without: tuple[str, ...] = ()
    budget: Budget | None = None
    files: tuple[FileVersion, ...] = ()  # the conversation holds their content
    instructions: str | None = None
    model: str | None = None  # as "PROVIDER:NAME"
    output: OutputChoice | None = None
    untrusted: tuple[str, ...] = ()


class Item(NamedTuple):
    state: State
    failure: StoredError | None


def turn_of(turns: Turns, message: str) -> TurnRecord | None:
    with turns.stored.reading() as journal:
        keyed = (turn for turn in reversed(journal.turns) if turn.started.key)
        return next((turn for turn in keyed if message_id(turn.started.key or "") == message), None)


def given_up(items: dict[str, Item], turn: TurnRecord | None) -> StoredError | None:
    """Why the workers stopped trying, unless someone has resumed the turn since."""
    is_current = MESSAGE in items and (turn is None or turn.status == "failed")
    return items[MESSAGE].failure if is_current else None


def shared_store(agent: Agent) -> SqlStore:
    if not isinstance(agent.store, SqlStore) or ":memory:" in repr(agent.store):
        raise ConfigError(
            f"The agent {agent.name!r} needs a store that clients and workers share: "
            'store="postgresql://host/name", or a SQLite file if all are on one machine. '
            "A store of your own has no table for the messages that wait."
        )
    return agent.store


class Inbox:
    """The rows of one message: itself, decisions on its calls, and a request to cancel it."""

    def __init__(self, store: SqlStore, conversation: str, message: str) -> None:
        self._store = store
        self._names = {"conversation": conversation, "message": message}

    def items(self) -> dict[str, Item]:
        """Oldest first."""
        query = f"SELECT item, state, error FROM legionpy_inbox WHERE {_OF_MESSAGE}"
        rows = self._store.database.rows(f"{query} ORDER BY created", self._names)
        return {
            item: Item(state, decode(error, StoredError) if error else None)
            for item, state, error in rows
        }

    def message(self) -> Submission | None:
        query = f"SELECT body FROM legionpy_inbox WHERE {_ROW}"
        rows = self._store.database.rows(query, {**self._names, "item": MESSAGE})
        return decode(rows[0][0], Submission) if rows and rows[0][0] else None

    def add(self, item: str, body: Submission | None = None) -> bool:
        """False if it is there already, and is left as it was."""
        query = f"{_INSERT} DO NOTHING"
        return self._change(query, item=item, state="waiting", body=encode(body), error=None)

    def move(self, old: State, new: State) -> bool:
        """Changes the message's state if it is `old`: of a worker and a canceller, one wins."""
        query = f"UPDATE legionpy_inbox SET state = :new, error = NULL WHERE {_ROW}"
        return self._change(f"{query} AND state = :old", item=MESSAGE, old=old, new=new)

    def fail(self, message: Submission, failure: StoredError) -> None:
        query = f"{_INSERT} DO UPDATE SET state = excluded.state, error = excluded.error"
        body, error = encode(message), encode(failure)
        self._change(query, item=MESSAGE, state="failed", body=body, error=error)

    def remove(self, item: str) -> None:
        self._change(f"DELETE FROM legionpy_inbox WHERE {_ROW}", item=item)

    def _change(self, query: str, **parameters: object) -> bool:
        """After a lost answer it may say False of its own change, as if another had made it."""
        parameters |= self._names
        return self._store.database.write(lambda cursor: cursor.change(query, parameters)) == 1
