"""The layout of each class of record: an ORM's rows and `SimpleNamespace` have their own."""

import re
import sys
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

from legionpy._tools.call.instances import FLAT, BadRecord, Layout
from legionpy._tools.define import orms
from legionpy._tools.define.masking import is_secret_name
from legionpy_sandbox.wire import Member
from legionpy_sandbox.wire.special import ROWS, SPECIAL

WHEREABOUTS = "_whereabouts"  # the extra by which another process finds a row
_EDITED = "_legionpy_edited"
_ADDRESS = re.compile(r"(?i)url|uri|host|endpoint|server|domain|port\b|dsn")


def _layout(cls: type) -> Layout:
    if orms.is_row_class(cls):
        return RowLayout(cls)
    return _BagLayout(cls) if cls is SimpleNamespace else Layout(cls)


layout: Callable[[type], Layout] = lru_cache(maxsize=1024)(_layout)


class _BagLayout(Layout):
    def fields(self, instance: Any) -> dict[str, Any]:
        return {name: value for name, value in vars(instance).items() if not name.startswith("_")}

    def is_secret(self, name: str, value: Any) -> bool:
        return name.startswith("_") and super().is_secret(name, value)

    def edited(self, state: dict[str, Any], edits: dict[str, Any], unset: str) -> Any:
        if private := [name for name in edits if name.startswith("_")]:
            raise BadRecord(f"It has no field {private[0][:80]!r} that you can set.")
        return SimpleNamespace(**state | edits)

    def validate(self, fields: dict[str, Any]) -> Any:
        return self.edited({}, fields, "")

    def build(self, state: dict[str, Any], unset: str) -> Any:
        return SimpleNamespace(**state)


class RowLayout(Layout):
    """A row shows what the ORM has loaded. The rest is read through the gate, when it is wanted."""

    def __init__(self, cls: Any) -> None:
        super().__init__(cls)
        self.table = orms.table_of(cls)
        self.is_managed = True
        self.checks_assignment = False
        self._is_django = self.table.orm == "django"
        self._known = {*self.shown, *self._hidden_fields, *self.table.to_one, *self.table.to_many}
        if self.table.to_many and not self._is_django and self.state is vars:
            self.state = self._with_collections

    def fields(self, instance: Any) -> dict[str, Any]:
        fields = self.recorded_fields(instance)
        for name in self.table.to_one:
            related = self._related(instance, name)
            if (
                related is not None
                and not is_secret_name(name)
                and not _leads_back(related, [instance])
            ):
                fields.setdefault(name, related)
        return fields

    def collections(self, instance: Any) -> dict[str, list[Any]]:
        """The to-many relations that are loaded, and aren't among its declared fields."""
        held = vars(instance)
        names = (n for n in self.table.to_many if n not in self.shown and not is_secret_name(n))
        if not self._is_django:
            return {name: list(held[name]) for name in names if isinstance(held.get(name), list)}
        if not (prefetched := [*held.get("_prefetched_objects_cache", {}).values()]):
            return {}
        queries = ((name, getattr(instance, name).all()) for name in names if instance.pk)
        return {k: list(query) for k, query in queries if any(query is p for p in prefetched)}

    def _with_collections(self, instance: Any) -> dict[str, Any]:
        """SQLAlchemy changes a relation's list in place, in a class that no snapshot copies."""
        held: dict[str, Any] = vars(instance)
        lists = {
            k: tuple(held[k])
            for k in self.table.to_many
            if isinstance(held.get(k), list) and k not in self.shown
        }
        return held | lists if lists else held

    def recorded_fields(self, instance: Any) -> dict[str, Any]:
        held = vars(instance)
        if not self._is_django and _EDITED not in held:
            for name in filter(self._is_to_be_loaded(instance), self.shown):
                with suppress(Exception):  # reading it will say why, as when its session has closed
                    held = {name: getattr(instance, name), **held, **vars(instance)}
        fields = {name: _column(held[name]) for name in self.shown if name in held}
        for name in [name for name in held if name not in self._known and name[0] != "_"]:
            if type(held[name]) in FLAT and not is_secret_name(name):  # such as an annotation
                fields[name] = held[name]
        return fields | {name: held[name] for name in held.get(_EDITED, ())}

    def _is_to_be_loaded(self, instance: Any) -> Any:
        state, held = vars(instance)["_sa_instance_state"], vars(instance)
        is_new, columns = not state.has_identity, self.table.columns
        return lambda name: (
            name not in held and (is_new or name not in columns or name in state.expired_attributes)
        )

    def _related(self, instance: Any, name: str) -> Any:
        if self._is_django:
            return vars(instance)["_state"].fields_cache.get(name)
        return vars(instance).get(name)

    def loaded_rows(self, instance: Any) -> Iterable[Any]:
        names = (*self.table.to_one, *(name for name in self.table.to_many if name in self.shown))
        for related in filter(None, (self._related(instance, name) for name in names)):
            yield from related if isinstance(related, list | set) else [related]

    def extras(self, instance: Any, fields: dict[str, Any]) -> dict[str, Any]:
        if self._is_django:
            state = vars(instance)["_state"]
            return {WHEREABOUTS: None if state.adding else state.db}
        state = vars(instance)["_sa_instance_state"]
        if state.modified or not (state.persistent or state.detached):
            return {WHEREABOUTS: None}
        return {WHEREABOUTS: _database(state.session, self.cls) if state.session else ""}

    def is_secret(self, name: str, value: Any) -> bool:
        return name != WHEREABOUTS and super().is_secret(name, value)

    def could_leak_a_secret(self, state: dict[str, Any], edits: dict[str, Any]) -> str | None:
        """Most tables with a password have ordinary fields too, so only an address is refused."""
        is_moved = any(_ADDRESS.search(k) or "://" in str(v)[:100] for k, v in edits.items())
        hidden = {name: state.get(name) for name in self._hidden_fields}
        return super().could_leak_a_secret(hidden, edits) if is_moved else None

    def edited(self, state: dict[str, Any], edits: dict[str, Any], unset: str) -> Any:
        """A draft, for rules and people to look at. The edits reach the row as the call starts."""
        for name in edits.keys() - {*self.shown, *self.table.to_one}:
            raise BadRecord(f"{self.cls.__name__} has no field {name[:80]!r} that you can set.")
        draft = object.__new__(self.cls)
        edits = {name: self.coerced(name, value) for name, value in edits.items()}
        vars(draft).update(state, **edits, **{_EDITED: tuple(edits)})
        return draft

    def assigned(self, draft: Any, name: str) -> Any:
        return vars(draft)[name]

    def validate(self, fields: dict[str, Any]) -> Any:
        raise BadRecord(f"This {self.cls.__name__} is only a copy. Get the row from the tool.")

    def reload(self, sent: dict[str, Any], whereabouts: str, holders: Iterable[Any]) -> Any:
        """The row that another process sent, if it is still as it was. Else None."""
        table, cls = self.table, self.cls
        columns = {name: _bare(sent[name]) for name in table.columns if name in sent}
        if not columns.keys() >= {*table.primary_key}:
            return None
        key = {name: columns[name] for name in table.primary_key}
        if self._is_django:
            row = cls._base_manager.using(whereabouts).filter(**key).first()
        else:
            sessions = [each for each in _sessions(holders) if _database(each, cls) == whereabouts]
            row = sessions[0].get(cls, key) if len(sessions) == 1 else None
        is_same = row and all(_bare(_column(getattr(row, k))) == v for k, v in columns.items())
        return row if is_same else None

    def detached(self, fields: dict[str, Any]) -> Any:
        """A row that had left its session is only its loaded columns, so a copy is as good."""
        row = vars(self.cls)["_sa_class_manager"].new_instance()
        vars(row).update({name: fields[name] for name in self.table.columns if name in fields})
        sys.modules["sqlalchemy.orm"].make_transient_to_detached(row)
        return row


def _leads_back(row: Any, path: list[Any]) -> bool:
    shape = layout(type(row))
    if any(row is each for each in path) or len(path) > 8 or not isinstance(shape, RowLayout):
        return True
    return any(_leads_back(each, [*path, row]) for each in shape.loaded_rows(row))


def _column(value: Any) -> Any:
    is_file = isinstance(value, orms.loaded("django.db.models.fields.files", "FieldFile"))
    return value.name if is_file else value


def _bare(value: Any) -> Any:
    return value.value if isinstance(value, Member | Enum) else value


def _sessions(holders: Iterable[Any]) -> list[Any]:
    scoped = orms.loaded("sqlalchemy.orm", "scoped_session")
    kinds = (orms.loaded("sqlalchemy.orm", "Session"), scoped)
    found = (each for each in holders if issubclass(type(each), kinds))
    return list(dict.fromkeys(each() if isinstance(each, scoped) else each for each in found))


def _database(session: Any, cls: type) -> str | None:
    """Tells one database from another, without putting its address in the store."""
    try:
        return _fingerprint(session.get_bind(mapper=cls).engine.url)
    except Exception:  # it is bound in some way of its own
        return None


@lru_cache(maxsize=64)
def _fingerprint(url: Any) -> str:
    return f"{zlib.crc32(url.render_as_string().encode()):x}"


class Relations:
    """Which relations travel with the rows of one message, so that none leads round in a ring.

    Collections lead only to classes that the message hasn't had yet, and nothing leads back to a
    row that brings any. What is left out is read through the gate.
    """

    def __init__(self) -> None:
        self._open: dict[type, set[str]] = {}  # by class: the collections that its rows bring

    def fields(self, shape: RowLayout, row: Any) -> dict[str, Any]:
        if shape.cls not in self._open:
            met, to_many = (*self._open, shape.cls), shape.table.to_many
            self._open[shape.cls] = {
                name
                for name, cls in to_many.items()
                if not any(issubclass(cls, each) or issubclass(each, cls) for each in met)
            }
        fields = shape.fields(row)
        for name in shape.table.to_one.keys() & fields.keys() - {*shape.shown}:
            self._open.setdefault(type(fields[name]), set())
            if self._collections(fields[name]):
                del fields[name]
        return fields | {k: Member(SPECIAL, ROWS, v) for k, v in self._collections(row).items()}

    def _collections(self, row: Any) -> dict[str, list[Any]]:
        shape, names = layout(type(row)), self._open[type(row)]
        loaded = shape.collections(row) if names and isinstance(shape, RowLayout) else {}
        return {name: rows for name, rows in loaded.items() if name in names}
