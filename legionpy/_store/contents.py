"""Content by its hash: stored once, in pieces, for as long as any conversation holds it."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import TypeVar

from legionpy._base.content import PIECE, Content
from legionpy._store.database import Cursor, Database

T = TypeVar("T")
LOCK = "delete"  # so that content can't gain a holder while it is deleted for having none
_AT_ONCE = 16  # pieces; other writers get their turn in between

_HOLD = (
    "INSERT INTO legionpy_holders (conversation, hash) VALUES (:id, :hash) ON CONFLICT DO NOTHING"
)
_UNHOLD = "DELETE FROM legionpy_holders WHERE conversation = :id AND hash = :hash"
_DELETE_UNHELD = """
    DELETE FROM legionpy_pieces
    WHERE hash = :hash AND NOT EXISTS (SELECT 1 FROM legionpy_holders WHERE hash = :hash)"""
_COUNT = "SELECT count(*) FROM legionpy_pieces WHERE hash = :hash"
_INSERT = """
    INSERT INTO legionpy_pieces (hash, position, data) SELECT :hash, :position, :data
    WHERE EXISTS (SELECT 1 FROM legionpy_holders WHERE hash = :hash) ON CONFLICT DO NOTHING"""
_READ = f"""
    SELECT data FROM legionpy_pieces WHERE hash = :hash AND position >= :start
    ORDER BY position LIMIT {_AT_ONCE}"""


def put(database: Database, id: str, contents: Iterable[Content]) -> None:
    """Each is held before it is written, so that what a crash leaves goes with the conversation."""

    def hold(some: list[Content], cursor: Cursor) -> list[Content]:
        lacking = []
        for content in some:
            cursor.change(_HOLD, names := {"id": id, "hash": content.hash})
            if cursor.rows(_COUNT, names)[0][0] * PIECE < content.size:
                lacking.append(content)
        return lacking

    def insert(batch: list[dict[str, object]], cursor: Cursor) -> None:
        for row in batch:
            cursor.change(_INSERT, row)

    missing = []
    # In one order everywhere, so that two transactions can't each wait for the other's rows.
    for some in _batches(sorted(contents, key=lambda content: content.hash), 200):
        # The entry that names them is committed durably afterwards, and takes these with it.
        missing += database.write(partial(hold, some), lock=LOCK, durable=False)
    rows = (
        {"hash": content.hash, "position": position, "data": data}
        for content in missing
        for position, data in enumerate(content.pieces())
    )
    for batch in _batches(rows, _AT_ONCE):
        database.write(partial(insert, batch), lock=f"content of {id}", durable=False)


def read(database: Database, hash: str) -> Iterator[bytes]:
    start = 0
    while True:
        rows = database.rows(_READ, {"hash": hash, "start": start})
        yield from (data for (data,) in rows)
        if len(rows) < _AT_ONCE:
            return
        start += _AT_ONCE


def release(cursor: Cursor, conversations: str, parameters: dict[str, str]) -> None:
    """Under `LOCK`. `conversations` is SQL for a list of ids."""
    theirs = f"FROM legionpy_holders WHERE conversation IN {conversations}"
    others = f"""
        SELECT 1 FROM legionpy_holders AS other
        WHERE other.hash = legionpy_holders.hash AND other.conversation NOT IN {conversations}"""
    unshared = f"SELECT hash {theirs} AND NOT EXISTS ({others})"
    cursor.change(f"DELETE FROM legionpy_pieces WHERE hash IN ({unshared})", parameters)
    cursor.change(f"DELETE {theirs}", parameters)


def let_go(database: Database, id: str, hashes: Iterable[str]) -> None:
    def unhold(some: list[str], cursor: Cursor) -> None:
        for hash in some:
            if cursor.change(_UNHOLD, names := {"id": id, "hash": hash}):
                cursor.change(_DELETE_UNHELD, names)

    for some in _batches(sorted(set(hashes)), 200):
        database.write(partial(unhold, some), lock=LOCK, durable=False)


def _batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    rest = iter(items)
    return iter(lambda: list(islice(rest, size)), [])
