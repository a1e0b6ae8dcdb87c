"""A value that left a snippet, on its way into a copy, a pickle or JSON."""

import contextlib
import copy
import pickle
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from typing import Any

from legionpy._base.json import jsonable
from legionpy._journal.values import plain
from legionpy._tools.define.orms import is_row_class
from legionpy._tools.define.records import is_model
from legionpy_sandbox import wire

Decoder = Callable[[bytes], Any]


@dataclass(slots=True, eq=False)
class Carried:
    """The host's own objects in it may hold keys and connections, so they never leave the process.

    A copy shares them. A pickle and JSON have their class's name, as `Runs.read` does.
    """

    value: Any
    data: bytes = b""  # as the snippet sent it
    decode: Decoder = plain
    is_typed: bool = False  # `value` is what `output=` made of the data

    def to_json(self) -> Any:
        if not self.data:
            return jsonable(self.value)
        if self.is_typed:
            with contextlib.suppress(_HasRow):
                return jsonable(self._portable(), _refuse_row)
        # The data lacks the fields of a record that were kept from the snippet.
        return jsonable(self._plain())

    def to_show(self) -> Any:
        """As `to_json`, with each record laid out as its own class would have it."""
        data = self.to_json()
        has_records = self.data[:1] == wire.TAGGED and not self.is_typed
        return _shaped(data, self.value) if has_records else data

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Carried):
            return NotImplemented
        with contextlib.suppress(Exception):  # tables and arrays give no yes or no
            if self.value is other.value or self.value == other.value:
                return True
        # A table, a NaN or a host's object is the same if the snippet sent the same.
        if not self.data or (self.data, type(self.value)) != (other.data, type(other.value)):
            return False
        return bool(jsonable(self._portable()) == jsonable(other._portable()))

    def __deepcopy__(self, memo: dict[int, Any]) -> "Carried":
        shared = {id(each): each for each, _ in self._hosted()}
        try:
            value = copy.deepcopy(self.value, shared)
        except Exception:  # a record may keep a lock or a session beside its fields
            value = self.value
        return Carried(value, self.data, self.decode, self.is_typed)

    def __reduce__(self) -> tuple[Any, ...]:
        value = self._portable()
        if self.data and not self.is_typed and not _can_pickle(value):
            value = self._plain()
        return Carried, (value, self.data, plain, self.is_typed)

    def _plain(self) -> Any:
        try:
            return plain(self.data)
        except wire.WireError:
            return None

    def _portable(self) -> Any:
        names = {id(each): f"<{key}>" for each, key in self._hosted()}
        # deepcopy takes whatever its memo has for an object as that object's copy.
        return copy.deepcopy(self.value, names) if names else self.value

    def _hosted(self) -> list[tuple[object, str]]:
        handles: set[wire.Handle] = set()

        def note(carrier: wire.Carrier) -> object:
            if isinstance(carrier, wire.Handle):
                handles.add(carrier)
            return object()

        if self.value is not None and self.decode is not plain and self.data[:1] == wire.TAGGED:
            wire.decode(self.data, note)
        return [(self.decode(wire.encode(handle)), handle.key) for handle in handles]


def _shaped(data: Any, value: Any) -> Any:
    """Only the shape comes from `value`, which may hold what the snippet was never given."""
    if not isinstance(data, list | dict) or is_row_class(kind := type(value)):
        return data
    if isinstance(value, list | tuple | dict) and len(data) == len(value):
        items = map(_shaped, _values(data), _values(value))
        is_mapping = isinstance(value, dict) and isinstance(data, dict)
        return dict(zip(data, items, strict=True)) if is_mapping else list(items)
    if not isinstance(data, dict) or not (is_model(kind) or is_dataclass(kind)):
        return data
    held = getattr(value, "__dict__", {})
    data = {name: _shaped(item, held.get(name)) for name, item in data.items()}
    if not is_model(kind):
        return data
    if kind.__pydantic_root_model__:
        return data.get("root", data)
    aliases = {name: field.serialization_alias for name, field in kind.model_fields.items()}
    return {aliases.get(name) or name: item for name, item in data.items()}


def _values(items: Any) -> Any:
    return items.values() if isinstance(items, dict) else items


class _HasRow(Exception):
    """The data has an ORM row's loaded fields. The row itself might query for more."""


def _refuse_row(value: object) -> None:
    if is_row_class(type(value)):
        raise _HasRow


def _can_pickle(value: object) -> bool:
    """Not if a record's class was made in a function, say."""
    try:
        pickle.dumps(value)
    except Exception:
        return False
    return True
