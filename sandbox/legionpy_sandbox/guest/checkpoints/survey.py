"""Finds what a value reaches: what it may share with other variables, and what its code names."""

import datetime
import enum
import gc
import re
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction
from pathlib import PurePath
from types import CodeType, FrameType, FunctionType, ModuleType, TracebackType
from typing import Any
from uuid import UUID

from legionpy_sandbox.guest.checkpoints import ambient, references, tables, tool_objects
from legionpy_sandbox.guest.checkpoints.footprint import ANY_NAME, CODE, TOOLS, words_of
from legionpy_sandbox.guest.checkpoints.references import ATOMS
from legionpy_sandbox.guest.language import loading
from legionpy_sandbox.guest.language.importer import HOME
from legionpy_sandbox.guest.language.ownership import (
    SNIPPET_FILES,
    is_class,
    is_own_class,
    is_own_function,
)
from legionpy_sandbox.guest.language.situation import NOW
from legionpy_sandbox.guest.records import Fields, Row
from legionpy_sandbox.guest.results import Items, Rows

_UNCHANGING = (datetime.date, datetime.time, datetime.timedelta, datetime.tzinfo, Decimal, Fraction)
_UNCHANGING += (UUID, PurePath, re.Pattern, range, enum.Enum)  # type: ignore[assignment]
_REFLECTION = frozenset({"globals", "vars", "eval", "exec"})
_FIGURES = -1  # stands among the ids for all of matplotlib's objects, which hang together
_module_of = vars(type)["__module__"].__get__


@dataclass(slots=True)
class Survey:
    ids: set[int] = field(default_factory=set)  # of all in it that can change
    borrowed: set[int] = field(default_factory=set)  # of the arrays and axes of pandas' tables
    uses: set[str] = field(default_factory=set)  # names of variables and libraries
    sets: list[Any] = field(default_factory=list)
    arrays: list[Any] = field(default_factory=list)
    frames: list[Any] = field(default_factory=list)
    size: int = 0  # bytes in its arrays
    count: int = 0  # objects
    is_complete: bool = True
    is_savable: bool = True  # as far as can be told without trying

    def add(self, other: "Survey") -> None:
        self.ids |= other.ids
        self.borrowed |= other.borrowed
        self.uses |= other.uses
        self.sets += other.sets
        self.arrays += other.arrays
        self.frames += other.frames
        self.size += other.size
        self.count += other.count
        self.is_complete &= other.is_complete
        self.is_savable &= other.is_savable


def survey(value: object, most_objects: float) -> Survey:
    found = Survey()
    try:
        _walk([value], found, most_objects)
    except Exception:  # there is no memory for it, or a library keeps its data otherwise now
        found.is_complete = False
    return found


def _walk(level: list[Any], found: Survey, most_objects: float) -> None:
    seen, settings = set(), ambient.objects_in_use()
    while level:
        found.count += len(level)
        containers, further, items = [], [], 0
        for each in [each for each in level if type(each) not in ATOMS]:
            if id(each) in seen:
                continue
            seen.add(id(each))
            kind = type(each)
            if id(each) in settings:  # a copy would no longer be the one in use
                found.is_savable = False
                found.uses.add(settings[id(each)])
            if kind is dict or kind is list or kind is set:
                if references.singleton(each):
                    continue
                found.ids.add(id(each))
            elif kind is not tuple and kind is not frozenset:
                further += _look_at(each, found)
                continue
            if (kind is set or kind is frozenset) and (
                len(each) > 1 or each.__sizeof__() > set.__basicsize__
            ):
                found.sets.append(each)
            containers.append(each)
            items += len(each)
        if found.count + items + len(further) > most_objects:
            found.count += items + len(further)
            found.is_complete = False
            break
        level = gc.get_referents(*containers) + further


def _look_at(value: Any, found: Survey) -> list[Any]:
    """Gives what to look at next."""
    kind = type(value)
    if issubclass(kind, Fields | Row):
        found.uses.add(TOOLS)
        found.ids.add(id(value))
        return [each for each in gc.get_referents(value) if each is not kind]
    if kind is CodeType:
        _note_names(value, found.uses)
        return []
    if kind is TracebackType or kind is FrameType:
        return []
    if tool_objects.is_fixed(value):
        found.uses.add(TOOLS)
        return []
    if kind is loading.Module:
        found.ids.add(id(value))
        return [*value.variables().values(), *value.package.modules.values()]
    if issubclass(kind, ModuleType):
        if loaded := loading.module_behind(value):
            return [loaded]
        found.uses.add(_root(vars(value).get("__name__")))
        return []
    if kind is FunctionType:
        if not is_own_function(value):
            found.uses.add(_root(value.__module__))
            if references.definition(value):
                return []
        found.ids.add(id(value))
        parts = (value.__closure__, value.__defaults__, value.__kwdefaults__, value.__annotations__)
        return [value.__code__, vars(value), *parts, value.__globals__.get(HOME)]
    cls = value if is_class(value) else kind
    if not is_own_class(cls):
        found.uses.add(root := _root(_module_of(cls)))
        if tables.is_index(kind):  # of which only the name can change
            found.ids.add(id(value))
        if cls is value or references.singleton(value) or _is_unchanging(kind):
            return []
        if (inside := _look_at_foreign(value, root, found)) is not None:
            return inside
    if issubclass(kind, set | frozenset):
        found.sets.append(value)
    found.ids.add(id(value))
    return gc.get_referents(value)


def _is_unchanging(kind: type) -> bool:
    return issubclass(kind, _UNCHANGING) or tables.is_unchanging(kind)


def _look_at_foreign(value: Any, root: str, found: Survey) -> list[Any] | None:
    kind = type(value)
    if root == "matplotlib":  # slow to save, and seldom wanted again
        found.is_savable = False
        found.ids.add(_FIGURES)
        return []
    if root == "legionpy_sandbox" and kind is not Items and kind is not Rows:
        found.uses.add(TOOLS)
        if not _module_of(kind).endswith((".threads", ".tasks", ".queues", ".locks")):
            return []  # it is the worker's own, and leads to everything
    if tables.is_array(kind):
        found.ids |= {id(value), id(tables.owner_of(value))}
        found.arrays.append(value)
        found.size += value.nbytes
        return _cells(value)
    if tables.is_frame(kind):
        blocks = tables.blocks_of(value)
        arrays = [block for block in blocks if tables.is_array(type(block))]
        found.ids.add(id(value))
        found.borrowed.update(id(tables.owner_of(array)) for array in arrays)
        found.borrowed.update(map(id, value.axes))
        found.frames.append(value)
        found.size += sum(block.nbytes for block in blocks)
        cells = [cell for array in arrays for cell in _cells(array)]
        return [value.attrs, *tables.extras_of(value).values(), *cells]
    if tables.is_columnar(kind):
        found.ids.add(id(value))
        found.size += tables.columnar_size(value)
        return []
    return None


def _cells(array: Any) -> list[Any]:
    return list(array.flat) if array.dtype == object else []


def _root(path: object) -> str:
    return path.partition(".")[0].lstrip("_") if type(path) is str else ""


def _note_names(code: CodeType, uses: set[str]) -> None:
    if not code.co_filename.startswith(SNIPPET_FILES):
        return
    uses.update((CODE, *(name.partition(".")[0] for name in code.co_names)))
    if not _REFLECTION.isdisjoint(code.co_names):
        uses.add(ANY_NAME)
    for constant in code.co_consts:
        if type(constant) is CodeType:
            _note_names(constant, uses)
        elif type(constant) is str and NOW.libraries:  # a query or a formula can name a variable
            uses |= words_of(constant)
