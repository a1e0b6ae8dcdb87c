"""Tells whether a tool or a hook has changed its arguments in place, without copying them."""

from collections.abc import Iterable, Iterator
from itertools import chain, compress
from operator import is_
from typing import Any

from legionpy_sandbox.wire.snapshot import (
    DICTS,
    SEQUENCES,
    Moves,
    Path,
    Snapshot,
    View,
    is_changeable,
)

_NESTING = DICTS | SEQUENCES | {tuple}
_ITERATED = _NESTING | {set}
_DEPTH = 200  # no value that crosses is deeper
_SHALLOW = 8


class _Level:
    """The containers at one depth, and which objects they hold. All its loops run in C."""

    def __init__(self, containers: list[Any]) -> None:
        self.containers = containers
        self.dicts = _of_kinds(containers, DICTS)
        self.sizes = list(map(len, containers))
        self.items = list(self._items())

    def _items(self) -> Iterator[Any]:
        return chain.from_iterable(chain(self.containers, map(dict.values, self.dicts)))

    def is_as_it_was(self) -> bool:
        sizes = list(map(len, self.containers))
        return sizes == self.sizes and all(map(is_, self.items, self._items()))

    def contents(self) -> Iterator[tuple[int, Iterable[tuple[Any, Any]]]]:
        """The id() of each container, with the places and the items that it had."""
        at, values_at = 0, sum(self.sizes)
        for container, size in zip(self.containers, self.sizes, strict=True):
            items, at = self.items[at : at + size], at + size
            if type(container) in DICTS:
                values, values_at = self.items[values_at : values_at + size], values_at + size
                yield id(container), zip(items, values, strict=True)
            else:
                yield id(container), enumerate(items)


class Imprint:
    """Goes by identity, so a new order, or 1.0 in the place of 1, is a change too."""

    def __init__(self, view: View) -> None:
        self._view = dict(view)
        self._levels: dict[Any, list[_Level]] = {}
        self._blocks: dict[Any, tuple[View, Snapshot]] = {}  # arrays and bytearrays
        for key, value in view.items():
            blocks: list[Any] = []
            levels: list[_Level] = []
            items = [value]
            while items and len(levels) < _DEPTH:
                samples = dict(zip(map(type, items), items, strict=True))
                kinds = {
                    kind for kind in samples.keys() - _ITERATED if is_changeable(samples[kind])
                }
                blocks += _of_kinds(items, kinds) if kinds else ()
                if _ITERATED.isdisjoint(samples):
                    break
                if len(levels) > _SHALLOW:  # a hook may have put in a list that holds itself
                    items = list({id(item): item for item in items}.values())
                levels.append(_Level(_of_kinds(items, _ITERATED)))
                items = levels[-1].items
            self._levels[key] = levels
            if blocks:
                self._blocks[key] = (numbered := dict(enumerate(blocks))), Snapshot(numbered)

    def changed(self, view: View) -> list[Any]:
        """The keys that are new or gone, or whose values have been replaced or changed."""
        keys = self._view | view
        return [key for key in keys if not (key in self._view and self._is_same(key, view))]

    def _is_same(self, key: Any, view: View) -> bool:
        if key not in view or view[key] is not self._view[key]:
            return False
        if key in self._blocks and not self._blocks[key][1].matches(self._blocks[key][0]):
            return False
        return all(level.is_as_it_was() for level in self._levels[key])

    def moves(self, view: View) -> Moves:
        was = {
            at: list(pairs)
            for key in view
            for level in self._levels[key]
            for at, pairs in level.contents()
        }
        old = _paths({key: self._view[key] for key in view}, lambda each: was.get(id(each), ()))
        new = _paths(view, lambda each: each.items() if type(each) in DICTS else enumerate(each))
        return [[path, old[at]] for at, path in new.items() if at in old]


def _of_kinds(items: list[Any], kinds: Any) -> list[Any]:
    return list(compress(items, map(kinds.__contains__, map(type, items))))


def _paths(view: View, contents: Any) -> dict[int, Path]:
    """Where each container is, by its id(), outermost first."""
    paths: dict[int, Path] = {}
    pending = [([key], value) for key, value in view.items()]
    for path, value in pending:
        if id(value) in paths or not (type(value) is tuple or is_changeable(value)):
            continue
        paths[id(value)] = path
        if type(value) in _NESTING and len(path) < _DEPTH:
            pending += [([*path, k], item) for k, item in contents(value) if type(k) in (str, int)]
    return paths
