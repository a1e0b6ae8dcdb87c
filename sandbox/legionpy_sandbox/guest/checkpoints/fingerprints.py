"""A hash of a value that is the same wherever the value is, to check a recomputed one by."""

import contextlib
import datetime
import functools
import gc
import io
import marshal
import os
import pickle
import re
import sys
from collections import deque
from decimal import Decimal
from types import (
    AsyncGeneratorType,
    CodeType,
    CoroutineType,
    FunctionType,
    GeneratorType,
    ModuleType,
)
from typing import Any

from xxhash import xxh3_128

from legionpy_sandbox.guest.checkpoints import instances, references, tables, tool_objects
from legionpy_sandbox.guest.checkpoints.references import ATOMS
from legionpy_sandbox.guest.language import loading
from legionpy_sandbox.guest.language.importer import HOME
from legionpy_sandbox.guest.language.ownership import is_class, is_own_class, name_of
from legionpy_sandbox.guest.outgoing_paths import mentions_folder
from legionpy_sandbox.guest.output import hide_folder
from legionpy_sandbox.guest.records import Fields, Remote, Row
from legionpy_sandbox.guest.results import Items, Rows

_BY_REPR = frozenset({range, Decimal, datetime.date, datetime.timedelta})
_RUNNING = {GeneratorType: "gi_frame", CoroutineType: "cr_frame", AsyncGeneratorType: "ag_frame"}
_PRIVATE_MATTERS = frozenset({"builtins", "collections", "itertools", "fractions", "uuid", "array"})
_PRIVATE_MATTERS |= {"datetime", "random", "functools", "numpy", "pandas", "xml", "zoneinfo"}
_NOT_LOOKED_INTO = ("matplotlib", "legionpy_sandbox", "logging", "threading")
_CACHE = type(functools.cache(len))
_LEVELS_IN_A_SET = 4
_NO_SHARING = 2  # the last version of marshal that writes equal values alike
_module_of = vars(type)["__module__"].__get__


class Fingerprint:
    def __init__(self, most_objects: float = float("inf")) -> None:
        self.is_whole = True  # false if something in it couldn't be looked into
        self._hash = xxh3_128()
        self._room = most_objects
        self._levels_left = 0.0
        self._seen: dict[int, tuple[int, object]] = {}  # the object keeps its id in use

    def of(self, value: object, most_levels: float = float("inf")) -> bytes:
        level, update = [value], self._hash.update
        while level and most_levels > 0:
            self._levels_left = most_levels - 1
            below: list[Any] = []
            for each in level:
                if type(each) in ATOMS:
                    update(_atom(each))
                else:
                    below += self._open(each)
            most_levels, self._room = most_levels - 1, self._room - len(below)
            level = below if self._room >= 0 else below[: int(self._room)]
            self.is_whole &= self._room >= 0
        return self._hash.digest()

    def _open(self, value: Any) -> Any:
        """Hashes what is plain in it, and gives the rest."""
        kind, update = type(value), self._hash.update
        if kind is not tuple and kind is not frozenset and not _is_one_of_a_kind(value):
            if known := self._seen.get(id(value)):
                update(b"@%d" % known[0] if kind is list or kind is dict else b"@")
                return ()
            self._seen[id(value)] = len(self._seen) if kind in (list, dict) else 0, value
        update(name_of(kind).encode(errors="replace"))
        if kind is list or kind is tuple or kind is deque:
            return self._flat(list(value))
        if kind is dict:
            return [*self._flat(list(value)), *self._flat(list(value.values()))]
        if kind is set or kind is frozenset:
            if ATOMS.issuperset(map(type, value)):
                update(b"".join(sorted(map(_atom, value))))
            elif self._levels_left > _LEVELS_IN_A_SET:  # its order may differ, so each stands alone
                update(b"".join(sorted(Fingerprint().of(x, _LEVELS_IN_A_SET) for x in value)))
            else:  # a set within a set's items may lead back to all of them
                update(b"%d" % len(value))
            return ()
        try:
            return self._parts(value)
        except MemoryError:
            raise
        except Exception:
            self.is_whole = False
            return ()

    def _flat(self, items: list[Any]) -> Any:
        self._hash.update(b"%d" % len(items))
        if not ATOMS.issuperset(map(type, items)):
            return items
        data = marshal.dumps(items, _NO_SHARING)
        if mentions_folder(data):
            return items
        self._hash.update(data)
        return ()

    def _parts(self, value: Any) -> Any:
        kind = type(value)
        if kind in _BY_REPR:
            return [repr(value)]
        if kind is CodeType:
            return [value.co_filename, value.co_qualname, value.co_firstlineno]
        if kind is loading.Module:
            return [value.variables()]
        if issubclass(kind, ModuleType):
            return [loading.module_behind(value) or vars(value).get("__name__")]
        if kind is FunctionType and not tool_objects.is_fixed(value):
            cells = [gc.get_referents(cell) for cell in value.__closure__ or ()]
            home = [value.__globals__[HOME]] if HOME in value.__globals__ else []
            return [value.__code__, value.__defaults__, cells, *home]
        if is_class(value):
            return [name_of(value)]
        if issubclass(kind, Fields | Row | Rows):
            return [dict(dict.items(value)) if issubclass(kind, dict) else [*value[:]]]
        if tool_objects.is_fixed(value) or references.singleton(value):
            return [value._id] if issubclass(kind, Remote) else [getattr(value, "_name_", None)]
        if kind is Items:
            return [value._ready]
        if kind in _RUNNING:
            frame = getattr(value, _RUNNING[kind])
            held = [each for each in gc.get_referents(value) if each is not frame]
            return [frame and frame.f_lasti, *held]
        if is_own_class(kind) or issubclass(kind, BaseException):
            _, first, (*_, contents, attributes), *_ = instances.recipe_maker(kind)(value)
            return [first[2:], contents, *attributes.values()]
        return self._foreign(value)

    def _foreign(self, value: Any) -> Any:
        kind: Any = type(value)
        update = self._hash.update
        root = _module_of(kind).partition(".")[0].lstrip("_")
        if (parts := tables.contents_of(value)) is not None:
            return parts
        if kind is pickle.PickleBuffer or kind is bytearray:
            update(value if kind is bytearray else value.raw())
            return ()
        if kind is io.BytesIO or kind is io.StringIO:
            return [value.closed or (value.getvalue(), value.tell())]
        if root == "io":  # the file itself is brought back apart
            return [value.closed or _position(value)]
        if kind is re.Match:
            return [value.string, value.regs]
        if kind is _CACHE:
            return gc.get_referents(value)
        if root in ("hashlib", "blake2") and value.digest_size:
            return [value.digest()]
        if kind is getattr(sys.modules.get("sqlite3"), "Connection", None):
            return _databases(value)
        if root in _PRIVATE_MATTERS or (root == "pyarrow" and not hasattr(value, "num_rows")):
            recipe = kind.__reduce_ex__(value, 5)
            return [recipe] if type(recipe) is str else [*recipe[1:3], *map(_drained, recipe[3:5])]
        # The private attributes of other objects hold caches and addresses.
        self.is_whole = False
        attributes = {} if root in _NOT_LOOKED_INTO else getattr(value, "__dict__", {})
        return [{name: each for name, each in attributes.items() if not name.startswith("_")}]


def _is_one_of_a_kind(value: object) -> bool:
    """Whether two variables hold the same one, or equal ones, is chance for these."""
    kind = type(value)
    if kind is list or kind is dict:
        return False
    unchanging = kind in _BY_REPR or kind is CodeType or kind is datetime.datetime
    return unchanging or is_class(value) or tables.is_unchanging(kind)


def _position(file: Any) -> object:
    """A text file won't tell it in the midst of a loop, but its buffer does."""
    with contextlib.suppress(OSError):
        return file.tell()
    return file.buffer.tell()


def _databases(connection: Any) -> list[bytes]:
    """The temporary and the attached ones too. An empty one can't be serialised."""
    ask = sys.modules["sqlite3"].Cursor(connection).execute
    names = [os.fsdecode(row[1]) for row in ask("pragma database_list").fetchall()]
    quoted = {name: name.replace('"', '""') for name in names}
    filled = [name for name in names if ask(f'pragma "{quoted[name]}".page_count').fetchall()[0][0]]
    return [connection.serialize(name=name) for name in filled]


def _drained(items: Any) -> list[Any] | None:
    return None if items is None else list(items)


def _atom(value: Any) -> bytes:
    return marshal.dumps(hide_folder(value) if type(value) is str else value, _NO_SHARING)
