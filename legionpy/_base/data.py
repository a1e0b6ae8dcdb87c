"""What callers read, as JSON: through `to_dict`, pydantic and FastAPI alike."""

import dataclasses
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from legionpy._base.json import JsonForm, jsonable

V = TypeVar("V", bound="View")


class Data(JsonForm):
    """A dataclass whose JSON form is its fields."""

    __slots__ = ()

    def to_dict(self) -> dict[str, Any]:
        """Its fields, as data that strict JSON can hold."""
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        return {field.name: jsonable(getattr(self, field.name)) for field in fields}

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema

        def as_dict(value: object) -> dict[str, Any]:
            if not isinstance(value, cls):  # pydantic tries each member of a union
                raise TypeError(f"Expected a {cls.__name__}.")
            return value.to_dict()

        return core_schema.no_info_after_validator_function(
            lambda value: value,
            handler(source) if _shows_fields(cls) else core_schema.is_instance_schema(cls),
            serialization=core_schema.plain_serializer_function_ser_schema(
                as_dict, when_used="json"
            ),
        )

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> Any:
        if _shows_fields(cls):
            return handler(schema)
        return {"type": "object", "title": cls.__name__, "additionalProperties": True}


def _shows_fields(cls: type) -> bool:
    """Whether its fields describe its JSON form."""
    return dataclasses.is_dataclass(cls) and all(f.name[0] != "_" for f in dataclasses.fields(cls))


class View(Data):
    """`dict(view)` is its JSON form. FastAPI asks that of whatever is not a dataclass."""

    __slots__ = ()

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return iter(self.to_dict().items())

    if not TYPE_CHECKING:

        def __class_getitem__(cls, item):
            """`Result[Report]` is `Result`: pydantic asks no dataclass's alias how to encode it."""
            alias = super().__class_getitem__(item)
            return alias if alias.__parameters__ else cls


class _Fields:
    """A dataclass's fields, for everyone but FastAPI."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self._fields = fields

    def __get__(self, *_: object) -> dict[str, Any]:
        frame = sys._getframe(1)  # noqa: SLF001
        if frame.f_code is dataclasses.is_dataclass.__code__ and frame.f_back:
            asker = frame.f_back.f_globals.get("__name__")
            if asker in ("fastapi.encoders", "fastapi.routing"):
                raise AttributeError("Use its to_dict().")
        return self._fields


def encoded_whole(cls: type[V]) -> type[V]:
    """Has FastAPI encode this dataclass by its `to_dict`.

    FastAPI (0.168) offers no hook that comes before its `is_dataclass` and `asdict`, which would
    leave out the properties and fail at a DataFrame or a NaN. So to FastAPI this is no dataclass.
    """
    cls.__dataclass_fields__ = _Fields(vars(cls)["__dataclass_fields__"])  # type: ignore[attr-defined]
    return cls
