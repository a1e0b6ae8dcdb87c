"""Turns variables into bytes and back, inside the jail.

Every step of loading is chosen here or by a library, and none by a snippet: its classes' recipes
are never used, and a module's member is named only where it is that very object.
"""

import _thread
import copyreg
import enum
import gc
import io
import pickle
import random
import re
import struct
import sys
import time
import types
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from pathlib import PurePath
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
)
from typing import Any, TypeVar

from legionpy_sandbox import folder
from legionpy_sandbox.guest.checkpoints import (
    definitions,
    instances,
    references,
    set_order,
    tables,
    tool_objects,
)
from legionpy_sandbox.guest.checkpoints.references import ATOMS, Recipe, Unsavable
from legionpy_sandbox.guest.checkpoints.survey import Survey
from legionpy_sandbox.guest.language import loading
from legionpy_sandbox.guest.language.ownership import is_class, is_own_class, is_own_function
from legionpy_sandbox.guest.outgoing_paths import mentions_folder
from legionpy_sandbox.guest.records import Fields, Row
from legionpy_sandbox.guest.results import Items, Rows

FORMAT = 1  # raise it when a recipe changes, or when the policy must compile old code anew
_OWN_BLOB = 2**16  # a buffer of this size is stored apart, and so only once while it stays the same
_VIEWS = {type({}.keys()): "keys", type({}.values()): "values", type({}.items()): "items"}
# Their recipes copy the values that are left, and would miss a later change to the dict.
_DICT_READERS = [
    type(order(view)) for order in (iter, reversed) for view in ({0: 0}.values(), {0: 0}.items())
]
_NAN = re.compile(rb"G[\x7f\xff]\xf8\0{6}")  # as a pickle has it
_HOMES_OF_NAN = ("math", "numpy")
_module_of = vars(type)["__module__"].__get__

Part = list[Any]  # a pickle in chunks, or one buffer


class TooCostly(Exception):
    """Saving it would take more than the time or the bytes that were allowed."""


class _Sink:
    def __init__(self, most_bytes: float, deadline: float) -> None:
        self.parts: list[Part] = [[]]
        self._room, self._deadline = most_bytes, deadline

    def write(self, data: Any) -> None:
        self._take(memoryview(data).nbytes)
        self.parts[0].append(data if type(data) is bytes else bytes(data))

    def keep_in_line(self, buffer: pickle.PickleBuffer) -> bool:
        if (raw := buffer.raw()).nbytes < _OWN_BLOB:
            return True
        self._take(raw.nbytes)
        self.parts.append([raw])
        return False

    def _take(self, size: int) -> None:
        self._room -= size
        if self._room < 0 or (size >= _OWN_BLOB and time.perf_counter() > self._deadline):
            raise TooCostly


class _Saver(pickle.Pickler):
    def __init__(self, sink: _Sink, found: Survey) -> None:
        super().__init__(sink, 5, buffer_callback=sink.keep_in_line)
        self.lent = tables.lent_blocks(found.frames, found.arrays)
        arrays = {id(a): id(tables.owner_of(a)) for a in chain(found.arrays, *self.lent.values())}
        sharers = Counter(arrays.values())
        self._views = {own for own, owner in arrays.items() if own != owner and sharers[owner] > 1}
        self._makers: dict[int, tuple[type, Callable[[Any], Any]]] = {}

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is FunctionType or kind is BuiltinFunctionType or is_class(value):
            return _definition(value)
        if recipe := references.singleton(value):
            return recipe
        if id(value) in self._views:
            return tables.view(value)
        if id(kind) not in self._makers:
            self._makers[id(kind)] = kind, _maker_for(value)
        return self._makers[id(kind)][1](value)


class _ThoroughSaver(_Saver):
    """Slower, for text that holds the working folder's path, and for NaN.

    A NaN is found in a list, a set or a dict only by its identity, which a pickle doesn't keep.
    """

    def __init__(self, sink: _Sink, found: Survey) -> None:
        super().__init__(sink, found)
        homes = [path for path in _HOMES_OF_NAN if path in sys.modules]
        self._nans: dict[int, tuple[Any, float]] = {
            id(nan := sys.modules[path].nan): (path, nan) for path in homes
        }

    def persistent_id(self, value: Any) -> Any:
        if type(value) is str and folder.path and folder.path in value:
            return value.split(folder.path)
        if type(value) is float and value != value:
            label = len(self._nans), struct.pack("d", value)
            return self._nans.setdefault(id(value), (label, value))[0]
        return None


class _Loader(pickle.Unpickler):
    def __init__(self, parts: Sequence[Any]) -> None:
        super().__init__(io.BytesIO(parts[0]), buffers=parts[1:])
        self._nans: dict[object, float] = {}
        self.has_own_classes = False

    def persistent_load(self, label: Any) -> Any:
        if type(label) is list:
            return (folder.path or ".").join(label)
        if type(label) is str:
            return references.real_member(label, "nan")
        return self._nans.setdefault(label, *struct.unpack("d", label[1]))

    def find_class(self, path: str, name: str) -> Any:
        found = references.real_member(path, name)
        self.has_own_classes |= found is definitions._class
        return found


def _definition(value: Any) -> Any:
    if is_class(value) and is_own_class(value):
        return definitions.own_class(value)
    if type(value) is FunctionType and is_own_function(value):
        return definitions.function(value)
    if references.is_named(value, value.__module__, value.__qualname__):
        return NotImplemented
    if tool_objects.is_fixed(value):
        return tool_objects.fixed(value)
    if type(value) is BuiltinFunctionType and not issubclass(type(value.__self__), ModuleType):
        return _by_its_class(value)
    if recipe := references.definition(value) or _native_class(value):
        return recipe
    if type(value) is FunctionType:
        return definitions.function(value)
    raise Unsavable


def _native_class(value: Any) -> Recipe | None:
    name = next((name for name, each in vars(types).items() if each is value), None)
    return (references.real_member, ("types", name)) if name and is_class(value) else None


def _lock(make: Callable[[], object], lock: Any) -> Recipe:
    if not repr(lock).startswith("<unlocked"):
        raise Unsavable
    return make, ()


def _generator(value: random.Random) -> Recipe:
    state = random.Random.getstate(value), vars(value)
    return random.Random, (0,), state, None, None, _set_generator


def _set_generator(target: random.Random, state: tuple[Any, dict[str, Any]]) -> None:
    target.setstate(state[0])
    vars(target).update(state[1])


_SIMPLE: dict[type, Callable[[Any], Recipe]] = {
    CodeType: definitions.code,
    CellType: definitions.cell,
    loading.Module: definitions.loaded_module,
    loading.Package: definitions.package,
    random.Random: _generator,
    TypeVar: definitions.type_variable,
    MethodType: lambda method: (MethodType, (method.__func__, method.__self__)),
    property: lambda each: (property, (each.fget, each.fset, each.fdel, each.__doc__)),
    classmethod: lambda method: (classmethod, (method.__func__,)),
    staticmethod: lambda method: (staticmethod, (method.__func__,)),
    type(_thread.allocate_lock()): partial(_lock, _thread.allocate_lock),
    _thread.RLock: partial(_lock, _thread.RLock),
    MappingProxyType: lambda proxy: (MappingProxyType, (_behind(proxy),)),
    **{kind: lambda view: (_view_of, (_behind(view), _VIEWS[type(view)])) for kind in _VIEWS},
}


def _behind(view: object) -> Any:
    return gc.get_referents(view)[0]


def _view_of(mapping: dict[Any, Any], name: str) -> Any:
    return getattr(dict, name)(mapping)


def _module(value: ModuleType) -> Recipe:
    loaded = loading.module_behind(value)
    return (definitions.view_of, (loaded,)) if loaded else references.module(value)


def _maker_for(value: Any) -> Callable[[Any], Any]:
    kind = type(value)
    if issubclass(kind, ModuleType):
        return _module
    if issubclass(kind, Fields | Row):
        tool_objects.require_genuine(kind)
        return tool_objects.record
    if tool_objects.is_fixed(value):
        return tool_objects.fixed
    if is_own_class(kind) or issubclass(kind, BaseException) or kind is Items or kind is Rows:
        if not instances.is_transparent(kind):
            raise Unsavable
        return instances.recipe_maker(kind)
    if type(kind) is type and kind in _SIMPLE:
        return _SIMPLE[kind]
    if not (instances.is_immutable(kind) or references.definition(kind) or _is_a_zone(kind)):
        raise Unsavable  # a snippet's class can claim any module
    if kind is super or kind in _DICT_READERS:
        raise Unsavable
    path = _module_of(kind)
    is_the_workers = path.startswith("legionpy_sandbox.guest.") and not issubclass(kind, enum.Enum)
    if is_the_workers or path in ("weakref", "_weakrefset", "threading", "tempfile"):
        raise Unsavable
    if issubclass(kind, PurePath):  # as one text, in which the working folder can be found
        return lambda path: (kind, (str(path),))
    # Snippets choose what a standard object holds, and so what its recipe would look up.
    is_standard = path.partition(".")[0] in sys.stdlib_module_names
    is_looked_up = issubclass(kind, (enum.Enum, *references.classes("logging", "Logger")))
    needs_no_recipe = (is_standard and not is_looked_up) or not instances.has_own_recipe(kind)
    if needs_no_recipe and instances.is_transparent(kind):
        return instances.recipe_maker(kind, is_a_librarys=not is_standard)
    return _by_its_class


def _is_a_zone(kind: type) -> bool:
    """pytz, which pandas 2 uses, makes a class for each."""
    zones = getattr(sys.modules.get("pytz"), "_tzinfo_cache", {})
    return any(type(zone) is kind for zone in zones.values())


def _by_its_class(value: Any) -> Any:
    kind: Any = type(value)
    if instances.has_hooks_of_its_own(value):
        raise Unsavable
    reduce = copyreg.dispatch_table.get(kind)
    recipe = reduce(value) if reduce else kind.__reduce_ex__(value, 5)
    if type(recipe) is str:
        if named := references.definition(value, recipe):
            return named
        if instances.is_transparent(kind):
            return instances.recipe_maker(kind)(value)
        raise Unsavable
    # The name must lead to this very value, or loading would read an attribute unchecked.
    if recipe[0] is getattr and not _is_the_same(getattr(*recipe[1]), value):
        raise Unsavable
    return recipe


def _is_the_same(found: Any, value: Any) -> bool:
    return found is value or (type(found) is type(value) and found == value)


def save(values: dict[str, Any], found: Survey, most_bytes: float, seconds: float) -> list[Part]:
    """Raises `TooCostly` or `Unsavable`."""
    deadline = time.perf_counter() + seconds
    try:
        parts = _save(_Saver, _Sink(most_bytes, deadline), values, found)
        if any(mentions_folder(chunk) or _NAN.search(chunk) for chunk in parts[0]):
            parts = _save(_ThoroughSaver, _Sink(most_bytes, deadline), values, found)
    except MemoryError:
        raise TooCostly from None
    except (TooCostly, Unsavable):
        raise
    except Exception:
        raise Unsavable from None
    return parts


def _save(kind: type[_Saver], sink: _Sink, values: dict[str, Any], found: Survey) -> list[Part]:
    saver = kind(sink, found)
    saver.dump((FORMAT, values, True))
    is_one_plain_frame = len(found.frames) == len(values) == 1 and not tables.extras_of(
        found.frames[0]
    )
    is_wanted = found.sets or (found.frames and not is_one_plain_frame)
    saved = saver.memo.copy() if is_wanted else {}
    sets = {id(each): each for each in found.sets if id(each) in saved}.values()
    frames = list({id(each): each for each in found.frames if id(each) in saved}.values())
    frames.sort(key=lambda each: id(each) not in saver.lent)  # the first keeps its blocks
    layouts = [(each, set_order.layout_of(each)) for each in sets]
    extras = [(each, {**tables.extras_of(each), "_attrs": each.attrs}) for each in frames]
    saver.dump((layouts, frames[1:], tool_objects.ties_of(found.ids), *extras))
    return sink.parts


def _require_keys_in_place(loaded: Iterable[Any]) -> None:
    """In a cycle, a key is hashed before it has its attributes, or its class its methods."""
    for each in loaded:
        kinds: Any = (dict, set, frozenset)
        if issubclass(type(each), kinds):
            base = next(base for base in kinds if issubclass(type(each), base))
            if not ATOMS.issuperset(map(type, base.__iter__(each))):
                placed = set(base.copy(each))  # with the hashes that the keys had then
                if not all(map(placed.__contains__, base.__iter__(each))):
                    raise ValueError("a key was hashed too early")


def load(parts: Sequence[Any]) -> dict[str, Any]:
    """The first part is the pickle, and the others are its buffers."""
    loader = _Loader(parts)
    definitions.finishing_touches.clear()
    version, values, has_more = loader.load()
    if version != FORMAT:
        raise ValueError("it was saved by another release")
    if not has_more:
        return values  # type: ignore[no-any-return]
    layouts, frames, ties, *extras = loader.load()
    while definitions.finishing_touches:
        definitions.finishing_touches.pop()()
    if loader.has_own_classes:
        _require_keys_in_place(loader.memo.copy().values())
    for items, layout in layouts:
        if layout:
            set_order.arrange(items, layout)
    for frame in frames:
        tables.detach(frame)
    for frame, attributes in extras:
        vars(frame).update(attributes)
    tool_objects.tie(ties)
    return values  # type: ignore[no-any-return]
