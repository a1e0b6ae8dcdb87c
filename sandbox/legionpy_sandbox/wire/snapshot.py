"""Notices changes made in place on one side, and repeats them in place on the other.

Each side looks at its values through a *view*: a dict of a record's fields or a call's arguments.
"""

import contextlib
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from typing import Any

from legionpy_sandbox.wire import CaselessDict

View = dict[Any, Any]
Path = list[Any]
Moves = list[list[Path]]  # for each container that is still in a view: its new and its old path

# How many values of the host's own objects each side keeps current. The oldest give way.
MAX_WATCHED = 50_000
_DEPTH = 12
_ATOMS = frozenset({type(None), bool, int, float, str, bytes})
DICTS = frozenset({dict, Counter, OrderedDict, defaultdict, CaselessDict})
SEQUENCES = frozenset({list, deque})
_FLAT = frozenset({set, bytearray})


def is_changeable(value: object) -> bool:
    kind = type(value)
    return kind in DICTS or kind in SEQUENCES or kind in _FLAT or _is_array(kind)


def _is_array(kind: type) -> bool:
    name = kind.__name__
    library = sys.modules.get("numpy" if name == "ndarray" else "pandas")
    return name in ("ndarray", "DataFrame", "Series") and getattr(library, name, None) is kind


class _Array:
    def __init__(self, array: Any) -> None:
        self._copy = array.copy()

    def __eq__(self, other: Any) -> bool:
        copy = self._copy
        if type(other) is not type(copy):
            return False
        if hasattr(copy, "equals"):
            return bool(copy.equals(other))
        return bool(copy.shape == other.shape and copy.tobytes() == other.tobytes())


class Snapshot:
    """Containers are copied. Any other object is held as it is, and has a snapshot of its own."""

    __slots__ = ("_tops", "places", "values", "weight")

    def __init__(self, view: View) -> None:
        self.places: dict[int, tuple[Path, object]] = {}  # the object keeps its id in use
        self.weight = 0
        self.values = self._entries(view, [], _DEPTH)
        self._tops = [(path[0], item) for path, item in self.places.values() if len(path) == 1]

    def matches(self, view: View) -> bool:
        return _equal(self.values, view) and self.has_same_containers(view)

    def has_same_containers(self, view: View) -> bool:
        """An equal container in another's place is a change too: the old one has come loose."""
        for key, item in self._tops:  # noqa: SIM110 (a generator triples the cost)
            if dict.get(view, key) is not item:
                return False
        return True

    def changed(self, view: View) -> list[Any]:
        """The keys whose values are new or differ."""
        old = self.values
        return [key for key in view if key not in old or not _equal([old[key]], [view[key]])]

    def moves(self, view: View) -> Moves:
        now = Snapshot(view).places if self.places else {}
        return [[path, self.places[at][0]] for at, (path, _) in now.items() if at in self.places]

    def _entries(self, mapping: Any, path: Path | None, depth: int) -> View:
        self.weight += len(mapping)
        copy = dict(dict.items(mapping))
        if not _ATOMS.issuperset(map(type, copy.values())):
            for key, item in copy.items():
                at = [*path, key] if path is not None and type(key) in (str, int) else None
                copy[key] = self._copy(item, at, depth - 1)
        return copy

    def _copy(self, value: Any, path: Path | None, depth: int) -> Any:
        kind = type(value)
        if kind in _ATOMS or not depth or not (kind is tuple or is_changeable(value)):
            return value
        if kind is tuple:
            path = None  # nothing in it can be put in another's place
        elif path is not None:
            if id(value) in self.places:
                return self._copy(value, None, min(depth, 3))  # it may contain itself
            self.places[id(value)] = path, value
        if kind in DICTS:
            return self._entries(value, path, depth)
        if _is_array(kind):
            self.weight += value.size // 100
            return _Array(value)
        self.weight += len(value)
        if kind in _FLAT or _ATOMS.issuperset(map(type, value)):
            return kind(value)
        places = enumerate(value)
        return kind(self._copy(item, path and [*path, at], depth - 1) for at, item in places)


def _equal(old: object, new: object) -> bool:
    try:
        return bool(old == new)
    except Exception:  # such as an array that has taken a number's place
        return False


def graft(old: View, new: View, moves: Moves) -> None:
    """Gives the containers in `old` their new contents, and puts them in their places in `new`."""
    found = []
    for new_path, old_path in moves:
        with contextlib.suppress(LookupError, TypeError):  # validation gave it another shape
            found.append((_at(old, old_path), _at(new, new_path[:-1]), new_path[-1]))
    for target, parent, key in reversed(found):  # innermost first
        if key in parent if type(parent) in DICTS else key < len(parent):
            kept = _refilled(target, parent[key])
            if type(parent) is not tuple:
                parent[key] = kept


def _at(value: Any, path: Path) -> Any:
    for key in path:
        if not isinstance(value, dict | list | deque | tuple):
            raise TypeError
        value = value[key]
    return value


def _refilled(target: Any, contents: Any) -> Any:
    kind = type(contents)
    if target is contents or not issubclass(type(target), dict if kind in DICTS else kind):
        return contents
    if kind is tuple:  # the same one, and what is in it has been refilled
        return target
    if kind in DICTS or kind is set:
        target.clear()
        target.update(contents)
    elif not _is_array(kind):
        target.clear()
        target.extend(contents)
    elif hasattr(target, "equals"):
        target.__init__(contents)
    else:
        target.shape = contents.shape
        target[...] = contents
    return target
