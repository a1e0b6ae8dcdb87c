"""Stored values as text. It comes in pieces, so that showing the start of one costs little."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from legionpy._journal.values import plain
from legionpy_sandbox.wire import WireError

_LARGEST_DECODED = 1_000_000  # bytes; a larger value is decoded only when a person asks for it
_WIDTH = 88
_BRACKETS: dict[type, tuple[str, str]] = {
    list: ("[", "]"),
    deque: ("deque([", "])"),
    tuple: ("(", ")"),
}


@dataclass(frozen=True, slots=True)
class Excerpt:
    text: str
    rest: str = ""  # where the whole is, if this isn't it


def excerpt(pieces: Iterable[str], limit: int, whole: str) -> Excerpt:
    kept, room = [], limit
    for piece in pieces:
        kept.append(piece[:room])
        room -= len(piece)
        if room < 0:
            return Excerpt("".join(kept) + "…", whole)
    return Excerpt("".join(kept))


def too_large(data: bytes, whole: str, largest: int = _LARGEST_DECODED) -> Excerpt | None:
    if len(data) <= largest:
        return None
    return Excerpt(f"{len(data) / 1e6:,.1f} MB of data", whole)


def decoded(data: bytes) -> Any:
    try:
        return plain(data) if data else None
    except (WireError, ImportError) as error:
        return f"(It can't be shown here: {error})"


def text(value: Any) -> Iterator[str]:
    """Text as it is, and other data as Python, an item a line if it is long."""
    if isinstance(value, str):
        yield value
    else:
        yield from literal(value, spread=bool(excerpt(literal(value), _WIDTH, "long").rest))


def arguments(given: Mapping[str, Any], separator: str = "\n") -> Iterator[str]:
    for position, (name, value) in enumerate(given.items()):
        yield separator if position else ""
        yield f"{name if str(name).isidentifier() else repr(name)}="
        yield from literal(value)


def literal(value: Any, *, spread: bool = False) -> Iterator[str]:
    """Like repr, but leaves nothing out of a table or array, and refuses no integer."""
    if isinstance(value, dict | list | deque | tuple | set | frozenset) and value:
        yield from _container(value, spread)
    elif isinstance(value, int) and value.bit_length() > 10_000:
        yield hex(value)
    elif hasattr(value, "write_csv"):  # polars, whose CSV can't hold a list
        yield from literal(value.to_dicts(), spread=spread)
    elif hasattr(value, "to_arrow") and hasattr(value, "to_list"):  # a series of polars
        yield from literal(value.to_list(), spread=spread)
    elif hasattr(value, "to_pylist"):
        yield from literal(value.to_pylist(), spread=spread)
    elif getattr(value, "ndim", 0) and not hasattr(value, "to_csv"):
        yield from literal(value.tolist(), spread=spread)
    else:
        try:
            yield value.to_csv() if hasattr(value, "to_csv") else repr(value)
        except ValueError:  # one value must not take the whole conversation's page with it
            yield f"<a {type(value).__name__} with a number too long to show>"


def _container(value: Any, spread: bool) -> Iterator[str]:
    opening, closing = _BRACKETS.get(type(value), ("{", "}"))
    yield f"{opening}\n  " if spread else opening
    for position, item in enumerate(value):
        if position:
            yield ",\n  " if spread else ", "
        yield from literal(item)
        if isinstance(value, dict):
            yield ": "
            yield from literal(value[item])
    if spread:
        yield ",\n"
    elif isinstance(value, tuple) and len(value) == 1:
        yield ","
    yield closing
