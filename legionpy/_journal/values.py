"""Reads and compares stored values, with no tools at hand."""

from collections.abc import Callable
from typing import Any

from legionpy._base.files import file_of
from legionpy._journal.contents import Contents
from legionpy_sandbox import wire
from legionpy_sandbox.folder import FILE, FILE_KEY
from legionpy_sandbox.wire import Carrier, Handle, Member, WireError
from legionpy_sandbox.wire.special import SPECIAL

_A_FILE = FILE_KEY, FILE


def canonical(value: Any) -> Any:
    """A hashable form in which the order of a dict or a set doesn't count."""
    if isinstance(value, Member) and value.key == SPECIAL:
        value = value.value
    if isinstance(value, wire.Record):
        value = value.fields
    if isinstance(value, dict):
        pairs = ((canonical(k), canonical(v)) for k, v in value.items())
        return "dict", frozenset(pairs)
    if isinstance(value, set | frozenset):
        return "set", frozenset(canonical(item) for item in value)
    if isinstance(value, list | tuple):
        return "list", *(canonical(item) for item in value)
    if type(value) is float and value.is_integer():
        value = int(value)
    return wire.encode(value)


class PlainRecord(dict[str, Any]):
    """A record as a dict that can be in a set."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self))


def plain(data: bytes, contents: Contents | None = None) -> Any:
    """Decodes with no tools at hand, and runs no user code.

    `contents` is for arguments that the host has encoded, whose files then come as `File`s.
    """

    def revive(carrier: Carrier, record: Callable[[Any], Any]) -> Any:
        if isinstance(carrier, Handle):
            return f"<{carrier.key}>"
        if contents and isinstance(carrier, Member) and (carrier.key, carrier.name) == _A_FILE:
            about: Any = carrier.value
            return file_of(about["name"], contents.get(about["sha256"], about["size"]))
        return carrier.value if isinstance(carrier, Member) else record(carrier.fields)

    try:
        return wire.decode(data, lambda carrier: revive(carrier, dict))
    except WireError:  # records in a set, or as keys, need a dict that can be hashed
        return wire.decode(data, lambda carrier: revive(carrier, PlainRecord))
