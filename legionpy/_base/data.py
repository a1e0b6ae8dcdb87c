"""What callers read, as JSON: through `to_dict`, pydantic and FastAPI alike."""

import dataclasses
from collections.abc import Iterator
from typing import Any, TypeVar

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

        is_dataclass = dataclasses.is_dataclass(cls)
        return core_schema.no_info_after_validator_function(
            lambda value: value,
            handler(source) if is_dataclass else core_schema.is_instance_schema(cls),
            serialization=core_schema.plain_serializer_function_ser_schema(
                as_dict, when_used="json"
            ),
        )

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> Any:
        if dataclasses.is_dataclass(cls):
            return handler(schema)
        return {"type": "object", "title": cls.__name__, "additionalProperties": True}


class View(Data):
    """`dict(view)` is its JSON form. FastAPI asks that of whatever is not a dataclass."""

    __slots__ = ()

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return iter(self.to_dict().items())


class _Absent:
    def __get__(self, *_: object) -> None:
        raise AttributeError("It is no dataclass. Use its to_dict().")


def no_dataclass(cls: type[V]) -> type[V]:
    """Keeps the methods that `@dataclass` wrote, for a class that may hold what JSON can't.

    FastAPI would take a dataclass apart field by field, and fail at a DataFrame or a NaN.
    """
    cls.__dataclass_fields__ = _Absent()  # type: ignore[attr-defined]
    return cls
