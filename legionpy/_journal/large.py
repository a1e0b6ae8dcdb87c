"""Stores the large values of entries by their content: once, and apart from the log."""

from functools import cache, cached_property
from typing import Any

import msgspec
from msgspec.structs import astuple, replace

from legionpy._base.content import InMemory
from legionpy._journal import entries
from legionpy._journal.contents import Contents

_LARGE = 2**16
_FIELDS: dict[type, tuple[str, ...]] = {
    entries.TurnStarted: ("inputs",),
    entries.CallMade: ("raw", "arguments"),
    entries.CallFinished: ("value",),
    entries.SnippetFinished: ("value",),
    entries.TurnEnded: ("answer",),
}
_read_tokens = msgspec.msgpack.Decoder(list[msgspec.Raw] | dict[str, msgspec.Raw]).decode


def set_apart(entry: Any, contents: Contents) -> Any:
    """The entry as it is stored."""
    large = [name for name in _FIELDS.get(type(entry), ()) if len(getattr(entry, name)) >= _LARGE]
    if not large:
        return entry
    values = {name: tuple(_stretches(getattr(entry, name), contents)) for name in large}
    return entries.Large(replace(entry, **dict.fromkeys(large, b"")), values)


def _stretches(data: bytes, contents: Contents) -> list[entries.Stretch]:
    """Cut around its large parts, which then are stored once whatever stands beside them."""
    try:
        tokens = _read_tokens(memoryview(data)[data.startswith(b"\xc1") :])
    except msgspec.DecodeError:
        tokens = []
    cuts = [0]
    for token in tokens.values() if isinstance(tokens, dict) else tokens:
        if len(token) >= _LARGE:
            start = data.index(token, cuts[-1])
            cuts += [start, start + len(token)]
    stretches = []
    for start, end in zip(cuts, [*cuts[1:], len(data)], strict=True):
        if end - start >= _LARGE // 16:
            contents.add_value(content := InMemory(data[start:end]))
            stretches.append(entries.Stretch(hash=content.hash, size=content.size))
        elif end > start:
            stretches.append(entries.Stretch(data[start:end], size=end - start))
    return stretches


def whole(large: entries.Large, contents: Contents, *, at_once: bool) -> Any:
    """The entry as it was. Unless `at_once`, a value is read only when somebody looks at it."""
    kind = type(large.entry)
    at_once &= kind is not entries.TurnStarted  # only a worker gets the inputs
    if at_once or kind is entries.CallMade:  # it is copied, and its fields are set
        return replace(large.entry, **{n: _read(s, contents) for n, s in large.values.items()})
    entry = _lazy(kind)(*astuple(large.entry))
    entry.stretches, entry.contents = large.values[_FIELDS[kind][0]], contents
    return entry


def size_of(entry: Any, field: str) -> int:
    if stretches := getattr(entry, "stretches", None):
        return sum(stretch.size for stretch in stretches)
    return len(getattr(entry, field))


def _read(stretches: tuple[entries.Stretch, ...], contents: Contents) -> bytes:
    return b"".join(s.data or contents.get(s.hash, s.size).read() for s in stretches)


@cache
def _lazy(kind: type) -> Any:
    lazy = msgspec.defstruct(kind.__name__, [], bases=(kind,), dict=True, gc=True)
    name = _FIELDS[kind][0]

    def read(entry: Any) -> bytes:
        return _read(entry.stretches, entry.contents)

    if kind is entries.TurnStarted:  # a worker gets them once, and a later turn supersedes them
        setattr(lazy, name, property(read))
    else:
        setattr(lazy, name, value := cached_property(read))
        value.__set_name__(lazy, name)
    return lazy
