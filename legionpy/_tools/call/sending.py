"""What crosses to the worker in place of each of the host's objects that the wire doesn't know."""

import inspect
import numbers
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from functools import partial
from io import BytesIO, StringIO
from types import CodeType, FrameType, ModuleType, TracebackType
from typing import Any, Protocol, cast

from msgspec.structs import astuple

from legionpy._base.code import Code, as_data
from legionpy._journal.values import PlainRecord
from legionpy._tools.call import queries
from legionpy._tools.call.credentials import Veil
from legionpy._tools.call.files import file_converter
from legionpy._tools.call.handles import Handles
from legionpy._tools.call.instances import AS_TEXT, COPIES, enum_traits, holds
from legionpy._tools.call.iteration import Yielded, drain, is_plain_iterator
from legionpy._tools.call.layouts import Relations, RowLayout, layout
from legionpy._tools.call.operation import Operation
from legionpy._tools.call.originals import Parcel
from legionpy._tools.call.pillow import from_pillow, is_pillow
from legionpy._tools.call.toolbox import CallableTool
from legionpy._tools.define import orms, records
from legionpy._tools.define.definition import DefinedTool
from legionpy._tools.define.masking import MASKED, is_secret_name, is_secret_object
from legionpy._tools.define.names import is_legal
from legionpy._tools.define.provenance import is_library
from legionpy._tools.define.surface import OfferedClass
from legionpy_sandbox import wire
from legionpy_sandbox.wire import Member, Record, Tracked, special
from legionpy_sandbox.wire.special import SPECIAL

_UNKNOWN = 1  # the ref of a record that nobody keeps, and whose fields aren't the whole of it
_MANY_METHODS = 10
_LARGEST_ATTRIBUTE = 100_000
Convert = Callable[[Any], Any]


class Offered(Protocol):
    """The tools on offer."""

    @property
    def tools(self) -> Sequence[DefinedTool]: ...
    def class_at(self, key: str) -> type | None: ...
    def passable(self, kind: str, name: str, receiver: str) -> Any: ...
    def require_passable(self, item: Any, path: str) -> None: ...


class Sender:
    """For one message. Without an `operation` it holds inputs, or arguments for the record."""

    def __init__(
        self,
        handles: Handles,
        offering: Offered,
        operation: Operation | None,
        parcel: Parcel | None,
    ) -> None:
        self._handles, self._offering = handles, offering
        self._operation, self._parcel = operation, parcel
        self._tools = [operation.tool] if operation else offering.tools
        self._conversions = {k: v for each in self._tools for k, v in each.conversions.items()}
        self._converters: dict[type, Convert] = {}
        self._relations = Relations()

    @property
    def _tool(self) -> CallableTool:
        return cast(CallableTool, self._tools[0])

    def convert(self, item: Any) -> Any:
        kind = type(item)
        if kind not in self._converters:
            self._converters[kind] = self._converter(item)
        return self._converters[kind](item)

    def _converter(self, item: Any) -> Convert:
        cls = type(item)
        if unwrap := orms.unwrapper_for(cls):
            return unwrap
        if is_secret_object(item):
            return lambda _: MASKED
        if for_files := file_converter(cls):
            return for_files
        if chosen := next(
            (self._conversions[b] for b in cls.__mro__ if b in self._conversions), None
        ):
            return chosen
        if cls in _BY_TYPE:
            return _BY_TYPE[cls]
        if cls is Yielded:
            return self._items
        if issubclass(cls, type):
            return self._class
        if inspect.isroutine(item) and not isinstance(item, Mapping):
            return self._function
        if issubclass(cls, BaseException) and self._operation:
            return self._error
        key, offered = self._offered(cls)
        kind = offered.kind if offered else records.kind_of(cls)
        if kind in ("record", "enum"):
            return self._data(cls, key, offered)
        copy = self._copier(item)
        if key and self._is_a_way_out(cls):
            return copy or self._foreign
        if key and offered and kind == "handle":
            return self._object(key, offered, copy, item)
        return copy or self._foreign

    def _offered(self, cls: type) -> tuple[str, OfferedClass | None]:
        """The class that its instances are shown as, and by which tool."""
        kind, operation = records.kind_of(cls), self._operation
        # Another tool's methods would get around the rules of this one.
        is_alone = (
            operation and kind != "enum" and (kind != "record" or operation.tool.surface.is_guarded)
        )
        tools = self._tools if is_alone else [*self._tools, *self._offering.tools]
        choices = [(tool, tool.reach.offered(cls)) for tool in tools]
        fitting = [
            (tool, each)
            for tool, each in choices
            if each and (each.cls is cls or each.kind == kind == "handle")
            # An input is a copy, unless a tool is there for its class.
            if not (each.is_sibling and each.is_found)
            or (tool in self._tools[:1] and (operation or orms.is_row_class(cls)))
        ]
        for tool, offered in sorted(fitting, key=lambda pair: pair[1].is_sibling):
            return tool.key(offered), offered
        return "", None

    def _is_a_way_out(self, cls: type) -> bool:
        """A package may return another's object. To read its attributes must not lead to one."""
        operation = self._operation
        if operation is None or not operation.reads_attribute:
            return False
        reach, owner = operation.tool.reach, operation.callee.owner
        return reach.borrows(cls) and not (owner and reach.borrows(owner))

    def _error(self, error: BaseException) -> Member:
        assert self._operation
        failure = self._operation.failure(error)
        failure.attributes = self.carried_by(error, failure.attributes)
        return Member(SPECIAL, special.ERROR, list(astuple(failure)))

    def carried_by(self, error: BaseException, plain: bytes) -> bytes:
        """Adds the objects that a library's exception holds, such as a response, to its data."""
        assert self._operation
        tool, reserved = self._operation.tool, self._operation.callee.reserved
        if not tool.surface.home.is_library:
            return plain
        data: Any = wire.decode(plain) if plain else {}
        bases = (base for base in type(error).__mro__ if tool.reach.offered(base))
        properties = (k for base in bases for k, v in vars(base).items() if type(v) is property)
        for name in {*vars(error), *properties} - {*data, *reserved}:
            with suppress(Exception):
                value = (
                    getattr(error, name) if is_legal(name) and not is_secret_name(name) else error
                )
                if not holds(
                    value, lambda each: isinstance(each, BaseException) or is_plain_iterator(each)
                ):
                    sender = Sender(self._handles, self._offering, self._operation.reading, None)
                    encoded = wire.encode(value, sender.convert)
                    data |= (
                        {name: wire.decode(encoded)} if len(encoded) < _LARGEST_ATTRIBUTE else {}
                    )
        veil = Veil(tool.secrets, by_name=True)
        return wire.encode(veil.cover(dict(sorted(data.items())))) if data else b""

    def _data(self, cls: type, key: str, offered: OfferedClass | None) -> Convert:
        is_enum = records.kind_of(cls) == "enum"
        name = key or f"{cls.__module__}:{cls.__qualname__}"
        if is_enum and not key:
            name = f"{','.join(enum_traits(cls))}|{name}"
        if not offered or offered.is_found:
            self._handles.classes[name] = self._handles.classes.get(name) or cls
            if self._parcel:
                self._parcel.classes.append(name)
        if is_enum:
            return lambda member: Member(name, member.name or "", records.enum_value(member))
        return partial(_row, name) if records.is_named_tuple(cls) else partial(self._record, name)

    def _record(self, key: str, item: Any) -> Tracked:
        shape, parcel = layout(type(item)), self._parcel
        if parcel and isinstance(shape, RowLayout):
            fields = self._relations.fields(shape, item)
        else:
            fields = shape.fields(item) if parcel else shape.recorded_fields(item)
        extras = shape.extras(item, fields)
        if self._conversions and not shape.is_managed:  # what comes back is the converted value
            converted = tuple(self._conversions)
            extras |= {
                k: v for k, v in fields.items() if holds(v, lambda x: isinstance(x, converted))
            }
        ref = parcel.add(item, extras) if parcel else _UNKNOWN * bool(extras.keys() - fields.keys())
        return Tracked(key, fields, False, ref, shape.unset(item))

    def _copier(self, item: Any) -> Convert | None:
        """How it crosses as plain data, if it can."""
        cls = type(item)
        is_attribute = bool(self._operation and self._operation.reads_attribute)
        if rows := queries.converter_for(cls, is_attribute=is_attribute):
            return rows
        if names := _STRUCTS.get(f"{cls.__module__}.{cls.__name__}"):
            key = f"{cls.__module__}.{cls.__name__}"
            return lambda each: Record(key, dict(zip(names, each, strict=True)), True)
        for kinds, copy in COPIES:
            if issubclass(cls, kinds):
                return copy
        if isinstance(item, Mapping) and item is not os.environ:
            return _as_dict
        if is_plain_iterator(item) and isinstance(item, Iterable):
            return drain
        if cls.__module__ in AS_TEXT and not isinstance(item, BaseException):
            return str
        return _as_number if isinstance(item, numbers.Complex) else None

    def _object(self, key: str, offered: OfferedClass, copy: Convert | None, item: Any) -> Convert:
        """A handle, unless it is a kind of data and of more use as that."""
        cls, operation = type(item), self._operation
        handle = partial(self._handles.add, key)
        if copy is None or (
            operation and operation.kind == "constructor" and operation.callee.owner is cls
        ):
            return handle
        if offered.is_sibling:
            is_data = True
        elif isinstance(item, Mapping):
            is_data = (
                bool(operation) and self._tools[0].surface.home.is_library and not _adds_much(cls)
            )
            # Writes have to reach it. Under a rule they can't, and its readers needn't be listed.
            is_data = is_data and (self._tools[0].surface.is_guarded or not _takes_writes(cls))
        else:
            is_listed = any(offered.cls in tool.surface.handles for tool in self._tools)
            is_librarys = is_library(str(offered.cls.__module__)) and not is_listed
            is_data = is_librarys and issubclass(cls, _CONTAINERS) and not _adds_much(cls)
        if not is_data:
            return handle
        return lambda each: self._handles.of(each) or copy(each)

    def _items(self, batch: Yielded) -> Member:
        kind = special.ITEMS
        if batch.rest and self._operation:
            more = self._tool.continuation(batch.rest).name
            kind += f" {more} {self._handles.add(more, batch.rest).id}"
        return Member(SPECIAL, kind, list(batch))

    def _class(self, cls: type) -> Any:
        if special.STANDARD_CLASSES.get(cls.__name__) is cls:
            return Member(SPECIAL, special.CLASS, cls.__name__)
        for tool in self._tools:
            if (offered := tool.reach.offered(cls)) and offered.cls is cls:
                return Member(SPECIAL, special.CLASS, tool.key(offered))
        return (
            self._function(cls)
            if self._operation is None or self._tools[0].reach.offered(cls)
            else self._refuse(cls)
        )

    def _function(self, function: Any) -> Any:
        """One that a library made, such as a compiled formula. No rule could speak of it."""
        if self._operation is None:
            name = self._handles.passed.get(id(function))
            return Member(SPECIAL, special.FUNCTION, name[0]) if name else self._foreign(function)
        tool = self._tool
        if tool.may_hand_out(function):
            return self._handles.add(tool.calling.name.rpartition(".")[0], function)
        return self._refuse(function)

    def _foreign(self, item: Any) -> Any:
        """An object from outside a library can be held and handed back to it, and no more."""
        cls, operation = type(item), self._operation
        if operation is None and (handle := self._handles.of(item)):
            return handle
        is_internal = issubclass(cls, ModuleType | FrameType | CodeType | TracebackType)
        for tool in self._tools if not is_internal and item is not os.environ else ():
            home = tool.surface.home
            if home.owns(cls) and cls.__module__ != "builtins":  # its class was excluded
                return self._handles.add(f"{tool.name}.{cls.__qualname__}", item)
            if operation and home.is_library:
                return self._handles.add(f"{tool.name}.?{cls.__module__}.{cls.__qualname__}", item)
        return from_pillow(item) if operation and is_pillow(item) else self._refuse(item)

    def _refuse(self, item: Any) -> Any:
        cls, operation = type(item), self._operation
        name = f"{cls.__module__}.{cls.__qualname__}".removeprefix("builtins.")
        if operation is None:
            raise TypeError(
                f"A value of type {name} can't enter the sandbox. Pass plain data, a dataclass "
                "or a pydantic model instead, or offer the object as a tool."
            )
        tool, title = operation.tool.name, cls.__name__
        if (callable(item) and hasattr(item, "__qualname__")) or isinstance(item, ModuleType):
            kind = "class" if isinstance(item, type) else "function" if callable(item) else "module"
            raise TypeError(f"It holds a {kind} that the tool doesn't offer.")
        raise TypeError(
            f"It holds a {name}, which can't enter the sandbox. It has to return plain data, a "
            f"dataclass or a pydantic model. Or say how it crosses, as in tool({tool}, "
            f"convert={{{title}: str}}), or list its class: tool({tool}, handles=[{title}]). That "
            "offers all its public methods, or under rules such as only=[...] those that they list."
        )


_CONTAINERS = (str, bytes, int, float, tuple, list, set, frozenset)
_STRUCTS = {  # named tuples in all but their class
    "time.struct_time": time.struct_time.__match_args__,
    "datetime.IsoCalendarDate": ("year", "week", "weekday"),
}
_BY_TYPE: dict[type, Convert] = {
    PlainRecord: dict,
    Code: as_data,
    type(...): lambda _: Member(SPECIAL, special.ELLIPSIS, "..."),
    type(NotImplemented): lambda _: Member(SPECIAL, special.NOT_IMPLEMENTED, "NotImplemented"),
    slice: lambda part: Member(SPECIAL, special.SLICE, [part.start, part.stop, part.step]),
    **dict.fromkeys(
        (BytesIO, StringIO),
        lambda stream: Member(SPECIAL, special.STREAM, [0, stream.getvalue(), stream.tell()]),
    ),
}


def _takes_writes(cls: type) -> bool:
    writers = (base for base in cls.__mro__ if "__setitem__" in vars(base))
    return next(writers, dict).__module__ not in ("builtins", "collections")


def _adds_much(cls: type) -> bool:
    """Whether a library's kind of dict, list, text or number is more than that."""
    own = {
        n
        for base in cls.__mro__
        if is_library(base.__module__)
        and base.__module__.partition(".")[0] not in ("builtins", "collections", "typing")
        for n in vars(base)
    }
    if issubclass(cls, str | bytes | int | float):
        return not own.isdisjoint({"__add__", "__eq__", "__str__", "__mod__", "__truediv__"})
    added = [
        name
        for name in own
        if is_legal(name) and not hasattr(dict, name) and not hasattr(list, name)
    ]
    is_dynamic = "__call__" in own or ("__getattr__" in own and issubclass(cls, Mapping))
    return is_dynamic or len(added) > _MANY_METHODS


def _row(key: str, item: Any) -> Record:
    return Record(key, dict(zip(item._fields, item, strict=True)), True)


def _as_number(number: Any) -> Any:
    """Another library's, as the standard one that has exactly its value."""
    if isinstance(number, numbers.Integral):
        return int(number)
    if isinstance(number, numbers.Rational):
        return Fraction(int(number.numerator), int(number.denominator))
    if not isinstance(number, numbers.Real):
        return complex(number)
    return float(number) if float(number) == number or number != number else Decimal(str(number))


def _as_dict(mapping: Mapping[Any, Any]) -> dict[Any, Any]:
    """Asks the mapping how it finds its keys, since many libraries have a class for headers."""
    plain = dict(mapping)

    def finds(spell: Callable[[str], str]) -> bool:
        others = (spell(key) for key in plain if isinstance(key, str))
        other = next((key for key in others if key not in plain), None)
        return other is not None and other in mapping

    if finds(str.swapcase):
        return wire.CaselessDict(plain, joins=finds(lambda key: key.replace("-", "_")))
    return plain
