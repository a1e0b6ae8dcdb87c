"""repr() within a limit, at a cost that follows the limit rather than the size of the value."""

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from legionpy_sandbox.guest.binary import brief
from legionpy_sandbox.guest.output import clean, join_ends, shorten
from legionpy_sandbox.guest.records import Fields
from legionpy_sandbox.guest.results import Rows

_BRACKETS: dict[type, tuple[str, str]] = {
    list: ("[", "]"),
    Rows: ("[", "]"),
    tuple: ("(", ")"),
    set: ("{", "}"),
    frozenset: ("frozenset({", "})"),
    deque: ("deque([", "])"),
    dict: ("{", "}"),
    Counter: ("Counter({", "})"),
    OrderedDict: ("OrderedDict({", "})"),
    defaultdict: ("defaultdict({", "})"),
    type({}.keys()): ("dict_keys([", "])"),
    type({}.values()): ("dict_values([", "])"),
    type({}.items()): ("dict_items([", "])"),
}
_TEXTS = (str, bytes, bytearray)
_ATOMS = frozenset({int, float, bool, type(None)})


def describe(value: object, limit: int, shortens_binary: bool = False) -> str:
    try:
        if type(value) in _ATOMS or not _is_large(value, limit):
            return shorten(_repr(value), limit)
        fit = brief if shortens_binary and type(value) not in _TEXTS else str
        head = _gather(map(fit, _pieces(value, limit, False, ())), limit)
        if sum(map(len, head)) <= limit:
            return shorten("".join(head), limit)
        tail = _gather(map(fit, _pieces(value, limit, True, ())), limit)
        note = f" [... cut; its length is {len(value):,} ...] "  # type: ignore[arg-type]
        return join_ends(clean("".join(head)), note, clean("".join(reversed(tail))), limit)
    except RecursionError:
        return f"<{type(value).__name__} nested too deeply to show>"


def _is_large(value: Any, limit: int) -> bool:
    """Whether the repr is sure to pass the limit. If not, the real one is cheap enough."""
    pending = [value]
    while pending:
        value = pending.pop()
        kind = type(value)
        if kind in _TEXTS:
            limit -= len(value)
        elif kind in _BRACKETS or issubclass(kind, Fields):
            limit -= 2 * len(value)
            if limit >= 0:
                pending += chain(value, dict.values(value)) if issubclass(kind, dict) else value
        if limit < 0:
            return True
    return False


def _repr(value: object) -> str:
    try:
        return str.__str__(repr(value))
    except (MemoryError, RecursionError):
        raise
    except Exception as error:
        if type(value) is int:
            return f"<int of {value.bit_length():,} bits>"
        return f"<{type(value).__name__} whose repr raised {type(error).__name__}>"


def _gather(pieces: Iterator[str], limit: int) -> list[str]:
    gathered = []
    for piece in pieces:
        gathered.append(piece)
        limit -= len(piece)
        if limit < 0:
            break
    return gathered


def _pieces(value: Any, limit: int, backwards: bool, parents: tuple[int, ...]) -> Iterator[str]:
    """The repr piece by piece, from either end."""
    kind = type(value)
    is_record = issubclass(kind, Fields)
    if kind in _TEXTS:
        yield repr(value[-limit - 1 :] if backwards else value[: limit + 1])
        return
    if not (is_record or kind in _BRACKETS) or not value:
        yield _repr(value)
        return
    opening, closing = (f"{kind.__name__}(", ")") if is_record else _BRACKETS[kind]
    if id(value) in parents:
        yield f"{opening}...{closing}"
        return
    if kind is tuple and len(value) == 1:
        closing = ",)"
    parents += (id(value),)
    yield closing if backwards else opening
    for position, entry in enumerate(_entries(value, limit, backwards)):
        if position:
            yield ", "
        if not issubclass(kind, dict):
            yield from _pieces(entry, limit, backwards, parents)
            continue
        key = [f"{entry[0]}"] if is_record else _pieces(entry[0], limit, backwards, parents)
        parts = [key, ["=" if is_record else ": "], _pieces(entry[1], limit, backwards, parents)]
        yield from chain.from_iterable(reversed(parts) if backwards else parts)
    yield opening if backwards else closing


def _entries(value: Any, limit: int, backwards: bool) -> Iterable[Any]:
    if type(value) is Counter and set(map(type, value.values())) <= {int, float}:
        value = value.most_common()
    elif issubclass(type(value), dict):
        value = value.items() if type(value) is OrderedDict else dict.items(value)
    elif backwards and type(value) in (set, frozenset):
        value = deque(value, limit)
    return reversed(value) if backwards else value  # type: ignore[no-any-return]
