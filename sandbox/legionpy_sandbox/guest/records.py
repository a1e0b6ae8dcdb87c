"""The objects that stand for a tool's records and handles."""

import copy
import dataclasses
import json
import sys
from collections import namedtuple
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from enum import Enum
from functools import partial
from itertools import count
from operator import itemgetter
from reprlib import recursive_repr
from types import MethodType
from typing import Any, ClassVar, NoReturn, Self

from legionpy_sandbox.guest.language.names import words
from legionpy_sandbox.guest.language.ownership import MAIN
from legionpy_sandbox.guest.namespace import Namespace, no_member, suggest
from legionpy_sandbox.guest.results import Rows


class StandInClass(type):
    """The class of a class that lives in the host."""

    _legionpy_key: str
    _ancestors: frozenset[str] = frozenset()  # keys and identities, its own included
    _identity = ""
    _constructor: Any = None
    _complete: Any = None  # looks up the rest, while it is only a sketch
    _find: Any = None  # looks up a member of the class itself

    def __call__(cls, /, *args: Any, **kwargs: Any) -> Any:
        if cls._complete:
            cls._complete()
        if cls._constructor is None:
            raise TypeError(f"{cls.__name__} can't be created here; get one from the tool")
        return cls._constructor(*args, **kwargs)

    def __subclasscheck__(cls, other: type) -> bool:
        if type.__subclasscheck__(cls, other):
            return True
        names = {vars(cls).get("_legionpy_key"), cls._identity}
        return isinstance(other, StandInClass) and not names.isdisjoint(other._ancestors)

    def __instancecheck__(cls, instance: object) -> bool:
        return cls.__subclasscheck__(type(instance))

    def __getattr__(cls, name: str) -> Any:
        if cls._complete and not name.startswith("_"):
            cls._complete()
            return getattr(cls, name)
        if cls._find and not name.startswith("_"):
            return cls._find(name)
        raise no_member(cls.__name__, name, vars(cls))


class _Final:
    __slots__ = ()

    def __init_subclass__(cls) -> None:
        if cls.__module__ is MAIN:
            raise TypeError("a tool's class can't be subclassed; keep one in an attribute instead")


class _MissingField(KeyError, AttributeError):
    """`r.total` is `r["total"]` underneath, so one error has to serve both."""

    def __str__(self) -> str:
        return str(self.args[0])


_MissingField.__name__ = _MissingField.__qualname__ = "KeyError"


_GO_BETWEENS = ("dataclasses", "legionpy_sandbox.guest.language")


class _DataclassFields:
    """Lets asdict(), replace() and fields() take a record, as its class's source suggests."""

    def __get__(self, record: "Fields | None", owner: Any) -> dict[str, Any]:
        asker = sys._getframe(1)
        while asker.f_back and str(asker.f_globals.get("__name__")).startswith(_GO_BETWEENS):
            asker = asker.f_back
        # pandas and pprint do better with it as the dict that it is.
        if asker.f_globals.get("__name__") != MAIN:
            raise AttributeError("__dataclass_fields__")
        names = vars(owner).get("__match_args__", ()) if record is None else dict.keys(record)
        # dataclasses reads these attributes unguarded, and a snippet can add any key.
        return {name: _field(name) for name in names if type(name) is str and name[:1] != "_"}


def _field(name: str) -> Any:
    field: Any = dataclasses.field()
    field.name, field.type, field._field_type = name, Any, vars(dataclasses)["_FIELD"]
    return field


class Fields(_Final, dict[str, Any], metaclass=StandInClass):
    """A dataclass or model. It is a dict, so that json and pandas take it as it is."""

    __slots__ = ("_origin",)
    _origin: tuple[int, str]  # the ref and the unset fields that it came with, if it had any
    _known: ClassVar[set[str]]
    _computed: ClassVar[set[str]]  # the fields that are properties too
    _frozen: ClassVar[bool] = False
    _primary_key: ClassVar[tuple[str, ...]] = ()
    _uncompared: ClassVar[tuple[str, ...]] = ()
    _unprinted: ClassVar[tuple[str, ...]] = ()
    _by_identity: ClassVar[bool] = False
    _read: ClassVar[Any] = None  # asks the host for what the record didn't bring
    __dataclass_fields__ = _DataclassFields()

    def __missing__(self, name: object) -> NoReturn:
        owner, advice = type(self).__name__, suggest(str(name), map(str, self))
        raise _MissingField(f"{owner} has no field {name!r}. {advice}")

    def __getattr__(self, name: str) -> Any:
        if name in self and not name.startswith("__"):
            return self[name]
        if name == "pk" and len(self._primary_key) == 1 and self._primary_key[0] in self:
            return self[self._primary_key[0]]
        if self._read and not name.startswith("_") and _is_for_a_snippet():
            return self._read(self, name)
        raise no_member(type(self).__name__, name, dict.fromkeys([*self, *vars(type(self))]))

    def __setattr__(self, name: str, value: object) -> None:
        if self._frozen:
            raise dataclasses.FrozenInstanceError(f"cannot assign to field {name!r}")
        self[name] = value

    def __setitem__(self, name: str, value: object) -> None:
        dict.__setitem__(self, name, value)
        ref, unset = origin_of(self)
        if ref or unset:
            set_origin(self, (ref, _assigned(unset, [name]) if name in self._known else unset))

    def __dir__(self) -> list[str]:
        return list({*self, *vars(type(self))})

    @recursive_repr()
    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(printed_fields(self))})"

    def __eq__(self, other: object) -> bool:
        kind: Any = type(other)
        if issubclass(kind, Fields):
            if kind is not type(self) and not "" != kind._identity == type(self)._identity:
                return False
            if key := _saved_key(self):
                return key == _saved_key(other)  # type: ignore[arg-type]
            if self._by_identity:
                return self is other
            if self._uncompared:
                return _compared(self) == _compared(other)  # type: ignore[arg-type]
        return dict.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:  # type: ignore[override]
        if key := _saved_key(self):
            return hash(key)
        if self._by_identity:  # not its address, which a replay wouldn't repeat
            return 0
        # None hashes by its address before Python 3.12, which would reorder sets in a replay.
        return hash(frozenset(pair for pair in _compared(self) if pair[1] is not None))

    def __copy__(self) -> Self:
        return self._replace()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = self._replace()
        dict.update(twin, copy.deepcopy(self._asdict(), memo))
        return twin

    @property
    def __dict__(self) -> Self:  # type: ignore[override]
        """For vars(record), which the policy answers with a view that writes through."""
        return self

    @property
    def _fields(self) -> tuple[str, ...]:
        return tuple(self)

    def _asdict(self) -> dict[str, Any]:
        return dict(dict.items(self))

    def _replace(self, /, **changes: Any) -> Self:
        twin: Self = type.__call__(type(self), dict.items(self), **changes)
        ref, unset = origin_of(self)
        set_origin(twin, (-abs(ref), _assigned(unset, changes)))
        return twin

    __replace__ = _replace

    # A model that reads a pydantic class in the tool's source will call these.

    def model_dump(
        self,
        *,
        mode: str = "python",
        include: Iterable[str] | None = None,
        exclude: Iterable[str] = (),
        exclude_none: bool = False,
        exclude_unset: bool = False,
    ) -> Any:
        names = set(self if include is None else include) - set(exclude or ())
        fields = {name: value for name, value in dict.items(self) if name in names}
        fields |= {name: getattr(self, name) for name in fields if name in self._computed}
        data = _dump(self._only(fields), exclude_none, exclude_unset)
        return json.loads(json.dumps(data, default=_jsonable)) if mode == "json" else data

    def model_dump_json(self, *, indent: int | None = None, **options: Any) -> str:
        data = self.model_dump(mode="json", **options)
        separators = (",", ":") if indent is None else None
        return json.dumps(data, indent=indent, separators=separators, ensure_ascii=False)

    def model_copy(self, *, update: dict[str, Any] | None = None, deep: bool = False) -> Self:
        return (copy.deepcopy(self) if deep else self)._replace(**update or {})

    def _only(self, fields: dict[str, Any]) -> Any:
        part = type.__call__(type(self), fields)
        set_origin(part, (0, origin_of(self)[1]))
        return part


set_origin = vars(Fields)["_origin"].__set__


def printed_fields(record: Fields) -> list[str]:
    pairs = dict.items(record)
    return [
        f"{name}={value!r}"
        for name, value in pairs
        if name not in record._unprinted and not (record._primary_key and type(value) is Rows)
    ]


def _compared(record: Fields) -> Iterable[tuple[str, Any]]:
    pairs, left_out = dict.items(record), record._uncompared
    return [pair for pair in pairs if pair[0] not in left_out] if left_out else pairs


def _saved_key(record: Fields) -> tuple[Any, ...]:
    key = tuple(dict.get(record, name) for name in record._primary_key)
    return () if None in key else key


def _is_for_a_snippet() -> bool:
    """Libraries probe for attributes, and would make a call for each record of a table."""
    asker = sys._getframe(2)
    while asker.f_back and str(asker.f_globals.get("__name__")).startswith(_GO_BETWEENS):
        asker = asker.f_back
    return asker.f_globals.get("__name__") == MAIN


def origin_of(record: Fields) -> tuple[int, str]:
    return getattr(record, "_origin", (0, ""))


def _assigned(unset: str, names: Iterable[str]) -> str:
    kept = [each for each in unset.split() if each.lstrip("=") not in names]
    return " ".join([*kept, *(f"={name}" for name in names)])


def _dump(value: Any, exclude_none: bool, exclude_unset: bool) -> Any:
    dump = partial(_dump, exclude_none=exclude_none, exclude_unset=exclude_unset)
    if isinstance(value, dict):
        keeps_none = not exclude_none or type(value) is dict
        unset = origin_of(value)[1].split() if exclude_unset and isinstance(value, Fields) else ()
        pairs = [pair for pair in dict.items(value) if keeps_none or pair[1] is not None]
        return {key: dump(item) for key, item in pairs if key not in unset}
    return type(value)(map(dump, value)) if type(value) in (list, tuple) else value


def _jsonable(value: Any) -> object:
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, set | frozenset):
        return list(value)
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


class _ShadowingField:
    """A field named like a method of dict, such as an order's `items`.

    The snippet means the field. json, pandas and the like mean the method.
    """

    def __init__(self, method: Any) -> None:
        # Not a name to look up: snippets can reach this class, and would choose another.
        self._method, self._name = method, method.__name__

    def __get__(self, record: Fields | None, owner: type) -> Any:
        if record is None:
            return self._method
        caller = sys._getframe(1).f_globals.get("__name__", "__main__")
        if (
            caller.startswith(("__main__", "legionpy_sandbox", "dataclasses"))
            and self._name in record
        ):
            return record[self._name]
        return MethodType(self._method, record)


_CONTAINER_METHODS = words(
    "__bool__ __len__ __iter__ __getitem__ __contains__ __setitem__ __delitem__"
)
_WANT_A_DICT = ("legionpy_sandbox", "pandas", "pprint", "json", "copy")
_SPEAK_FOR_SNIPPETS = (*_GO_BETWEENS, "legionpy_sandbox.guest.provided")


def take_container_methods(members: dict[str, Any]) -> dict[str, Any]:
    """A record's own `__len__` and the like, with those that Python derives from them."""
    own = {name: members.pop(name) for name in sorted(_CONTAINER_METHODS) if name in members}
    if item := own.get("__getitem__"):
        own.setdefault("__iter__", partial(_by_index, item))
    if items := own.get("__iter__"):
        own.setdefault("__contains__", lambda record, wanted: wanted in items(record))
        own["__reversed__"] = lambda record: reversed(list(items(record)))
    return {name: _container_method(name, method) for name, method in own.items()}


def _by_index(item: Callable[..., Any], record: Fields) -> Iterator[Any]:
    with suppress(IndexError):
        for at in count():
            yield item(record, at)


def _container_method(name: str, own: Callable[..., Any]) -> Callable[..., Any]:
    """What takes the record for a dict still gets a dict."""
    as_dict = getattr(Fields, name) if name in vars(dict) else lambda record: True

    def method(record: Fields, *key: Any) -> Any:
        caller = str(sys._getframe(1).f_globals.get("__name__"))
        wants_dict = caller.startswith(_WANT_A_DICT) and not caller.startswith(_SPEAK_FOR_SNIPPETS)
        is_field = (
            name in ("__getitem__", "__setitem__")
            and type(key[0]) is str
            and key[0] in record._known
        )
        is_from_format_1 = not origin_of(record)[0]  # whose steps must replay without the call
        return (as_dict if wants_dict or is_field or is_from_format_1 else own)(record, *key)

    return method


def _computed_field(name: str, compute: Any) -> property:
    """After an assignment, the value that came with the record may be out of date."""

    def read(record: Fields) -> Any:
        ref, unset = origin_of(record)
        return compute(record) if ref and "=" in unset else record[name]

    return property(read)


def learn_fields(cls: Any, names: Iterable[str]) -> None:
    """Gives `cls` a fast attribute for each field. The manifest doesn't list them."""
    for name in [name for name in names if name not in cls._known]:
        cls._known.add(name)
        if isinstance(offered := vars(cls).get(name), property):
            cls._computed.add(name)
            setattr(cls, name, _computed_field(name, offered.fget))
        elif not name.startswith("_"):
            method = vars(dict).get(name)
            setattr(cls, name, _ShadowingField(method) if method else property(itemgetter(name)))
    if "__match_args__" not in vars(cls):
        setattr(cls, "__match_args__", tuple(names))  # noqa: B010


class Row(_Final, tuple[Any, ...], metaclass=StandInClass):
    """A named tuple that also answers to its field names as keys."""

    __slots__ = ()
    _fields: tuple[str, ...] = ()

    def __getitem__(self, key: Any) -> Any:
        if type(key) is not str:
            return tuple.__getitem__(self, key)
        if key not in self._fields:
            owner, advice = type(self).__name__, suggest(key, self._fields)
            raise _MissingField(f"{owner} has no field {key!r}. {advice}")
        return tuple.__getitem__(self, self._fields.index(key))

    def __getattr__(self, name: str) -> Any:
        raise no_member(type(self).__name__, name, vars(type(self)))

    def __repr__(self) -> str:
        fields = ", ".join([f"{name}={value!r}" for name, value in self._asdict().items()])
        return f"{type(self).__name__}({fields})"

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self, strict=True))

    @classmethod
    def _make(cls, items: Iterable[Any]) -> Self:
        return cls(*items)

    def _replace(self, /, **changes: Any) -> Self:
        if unknown := [name for name in changes if name not in self._fields]:
            raise TypeError(f"{type(self).__name__} has no field {unknown[0]!r}")
        return tuple.__new__(type(self), (self._asdict() | changes).values())

    __replace__ = _replace

    def get(self, key: str, default: object = None) -> Any:
        return self._asdict().get(key, default)

    def keys(self) -> Any:
        return self._asdict().keys()

    def values(self) -> Any:
        return self._asdict().values()

    def items(self) -> Any:
        return self._asdict().items()


def learn_positions(cls: Any, names: tuple[str, ...]) -> None:
    cls._fields = names
    setattr(cls, "__match_args__", names)  # noqa: B010
    model = vars(namedtuple("model", names, rename=True))  # for its fast readers
    for name, safe_name in zip(names, model["_fields"], strict=True):
        if not name.startswith("_"):
            setattr(cls, name, model[safe_name])


class Remote(_Final, metaclass=StandInClass):
    """An object that stays in the host."""

    __slots__ = ("_id", "_pending")
    _id: str
    _read: ClassVar[Any] = None  # asks the host for what the class doesn't show

    def __class_getitem__(cls, parameters: object) -> type:
        return cls  # `Stack[int]()`

    def __getattr__(self, name: str) -> Any:
        if self._read and not name.startswith("_"):
            return self._read(self, name)
        raise no_member(type(self).__name__, name, vars(type(self)))

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"{type(self).__name__}.{name} can't be set; use the object's methods")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Remote) and other._id == self._id

    def __hash__(self) -> int:
        return hash(self._id)

    def __repr__(self) -> str:
        key = type(self)._legionpy_key
        if ":" in key or ".?" in key:
            key = key.partition(".")[2].lstrip("?").replace(":", ".")
        return f"<{key} object>"

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a {type(self).__name__} lives in the host and can't be copied")


set_pending = vars(Remote)["_pending"].__set__


class Placed(Remote):
    """An object at a path in a tool, such as a sub-client. Its members go by that path."""

    __slots__ = ("_call", "_members")
    _call: Any
    _members: Namespace

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._members, name)

    def __dir__(self) -> list[str]:
        return dir(self._members)
