"""Compares values that came off the wire."""

from typing import Any

from legionpy_sandbox import wire


def canonical(value: Any) -> Any:
    """A hashable form in which the order of a dict or a set doesn't count."""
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
