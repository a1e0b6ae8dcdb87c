"""What a tool keeps for one identity, from one conversation to the next.

The rows and their JSON are a stored format, kept for good.
"""

import dataclasses
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from legionpy._base.errors import ConfigError, StoreError
from legionpy._store import text
from legionpy._store.database import Cursor
from legionpy._store.protocol import Store

_NAME_BYTES = 300  # with the space and the identity, within what PostgreSQL can index
_REPEAT_SECONDS = 32 * 24 * 3600.0

_OURS = "FROM legionpy_items WHERE space = :space AND owner = :owner"
_PUT = """
    INSERT INTO legionpy_items (space, owner, name, body, size, updated)
    VALUES (:space, :owner, :name, :body, :size, :now)
    ON CONFLICT (space, owner, name)
    DO UPDATE SET body = excluded.body, size = excluded.size, updated = excluded.updated"""


@dataclass(frozen=True, slots=True)
class Item:
    """One thing in a `Storage`."""

    name: str
    text: str
    kind: str = ""
    summary: str = ""  # its line in a list
    details: Mapping[str, Any] = field(default_factory=dict)  # as JSON can hold them
    untrusted: bool = False  # strangers may have had a hand in it
    updated: float = field(default=0.0, compare=False)  # seconds since the epoch; set by the store


class Storage:
    """One identity's items in one space of a built-in store. `None` is an identity of its own."""

    def __init__(self, store: Store | None, identity: str | None, space: str = "memory") -> None:
        from legionpy._store.sql_store import SqlStore

        if not isinstance(store, SqlStore):
            has = "there is none" if store is None else f"this one is a {type(store).__name__}"
            raise ConfigError(
                f"The storage {space!r} needs a SQLite or PostgreSQL store, and {has}. Pass one as "
                'store= to the agent or to the tool, such as store="runs.db".'
            )
        if identity is not None:
            text.check_name("identity", identity)
        if not _is_a_name(space):
            raise ConfigError(f"A space is named by text of at most {_NAME_BYTES} bytes.")
        self._store = store
        self._place = {"space": space, "owner": "" if identity is None else f"={identity}"}

    def names(self) -> list[str]:
        """Those of its items, sorted."""
        rows = self._store.database.rows(f"SELECT name {_OURS}", self._place)
        return sorted(name for (name,) in rows)

    def items(self) -> list[Item]:
        """All of them, by name."""
        rows = self._store.database.rows(f"SELECT name, body, updated {_OURS}", self._place)
        return [_item(*row) for row in sorted(rows)]

    def get(self, name: str) -> Item | None:
        """The item of this name, or None."""
        query = f"SELECT name, body, updated {_OURS} AND name = :name"
        names = {**self._place, "name": name}
        rows = self._store.database.rows(query, names) if _is_a_name(name) else []
        return _item(*rows[0]) if rows else None

    def put(
        self,
        item: Item,
        *,
        replace: bool = True,
        max_items: int = 1_000,
        max_bytes: int = 10_000_000,
        once: str = "",
    ) -> None:
        """Stores it, or else raises ValueError with the reason and changes nothing.

        The limits are for all of the identity's items in this space. Of the changes that give
        the same `once`, such as a call's `idempotency_key`, only the first is made.
        """
        if not _is_a_name(item.name):
            raise ValueError(f"An item's name is text of at most {_NAME_BYTES} bytes.")
        fields = dataclasses.asdict(item)
        del fields["name"], fields["updated"]
        body = json.dumps(fields, ensure_ascii=False)
        size = len(item.name.encode()) + len(body.encode())
        names = {**self._place, "name": item.name, "body": body, "size": size}

        def put(cursor: Cursor) -> bool:
            sizes: dict[str, int] = dict(cursor.rows(f"SELECT name, size {_OURS}", self._place))
            if sizes.pop(item.name, None) is not None and not replace:
                ((old,),) = cursor.rows(f"SELECT body {_OURS} AND name = :name", names)
                if _item(item.name, old, 0) == item:
                    return True
                raise ValueError(
                    f"Something else is kept as {item.name!r}. Choose another name, or pass "
                    "replace=True to overwrite it."
                )
            if len(sizes) >= max_items:
                raise ValueError(
                    f"There is no room for {item.name!r}: at most {max_items:,} items are kept. "
                    "Delete one first."
                )
            if size > (free := max_bytes - sum(sizes.values())):
                raise ValueError(
                    f"There is no room for {item.name!r}: it takes {size:,} bytes, and "
                    f"{max(free, 0):,} of {max_bytes:,} are free. Shorten it, or delete another."
                )
            return bool(cursor.change(_PUT, names))

        self._change(put, once)

    def delete(self, name: str, *, once: str = "") -> bool:
        """Whether it was there."""
        query, names = f"DELETE {_OURS} AND name = :name", {**self._place, "name": name}
        was_there = _is_a_name(name) and self._change(lambda c: c.change(query, names) > 0, once)
        if was_there:
            self._store.database.erase_deleted()
        return was_there

    def _change(self, work: Callable[[Cursor], bool], once: str) -> bool:
        """A repeat must not undo what others have done since the first attempt."""
        names = {"key": once, "seconds": _REPEAT_SECONDS}

        def change(cursor: Cursor) -> bool:
            if once and cursor.rows("SELECT 1 FROM legionpy_item_changes WHERE id = :key", names):
                return True
            if (is_done := work(cursor)) and once:
                cursor.change("DELETE FROM legionpy_item_changes WHERE expires < :now")
                cursor.change(
                    "INSERT INTO legionpy_item_changes VALUES (:key, :now + :seconds)", names
                )
            return is_done

        return self._store.database.write(change, lock=f"items of {self._place}")


def owners(store: Store, space: str) -> list[str | None]:
    """The identities that have items there."""
    database = Storage(store, None, space)._store.database  # noqa: SLF001
    query = "SELECT DISTINCT owner FROM legionpy_items WHERE space = :space"
    return [o[1:] if o else None for (o,) in sorted(database.rows(query, {"space": space}))]


def _is_a_name(name: str) -> bool:
    return text.is_name(name) and 0 < len(name.encode()) <= _NAME_BYTES


def _item(name: str, body: str, updated: float) -> Item:
    try:
        return Item(name, **json.loads(body), updated=updated)
    except (TypeError, ValueError):
        raise StoreError(
            f"The item {name!r} in legionpy_items can't be read. It is damaged or was written by "
            "a newer release; delete it, or upgrade legionpy."
        ) from None
