"""Recognising the classes of Django's and SQLAlchemy's ORMs, without importing either."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache, partialmethod
from typing import Any, Literal
from uuid import UUID

_PACKAGES = ("django", "sqlalchemy", "sqlmodel", "flask_sqlalchemy")
_DJANGO_TYPES = {
    **dict.fromkeys(("AutoField", "IntegerField"), int),
    **dict.fromkeys(("CharField", "TextField", "SlugField"), str),
    "BooleanField": bool,
    "FloatField": float,
    "DecimalField": Decimal,
    "DateTimeField": datetime,
    "DateField": date,
    "TimeField": time,
    "DurationField": timedelta,
    "UUIDField": UUID,
}


@dataclass(frozen=True)
class Table:
    """A mapped class, by the names of its instances' attributes."""

    orm: Literal["django", "sqlalchemy"]
    columns: dict[str, Any]  # each with its Python type
    primary_key: tuple[str, ...]
    to_one: dict[str, type]
    to_many: dict[str, type]
    two_way: frozenset[str] = frozenset()  # relations whose other end leads back


def is_orm(module_name: str) -> bool:
    return module_name.partition(".")[0] in _PACKAGES


def is_row_class(cls: Any) -> bool:
    if issubclass(cls, loaded("django.db.models.base", "Model")):
        return hasattr(cls, "_meta") and not cls._meta.abstract
    return "sqlalchemy" in sys.modules and "_sa_class_manager" in vars(cls)


def is_label(name: str, method: Any) -> bool:
    """Whether it is a `get_status_display` that Django has made."""
    return name.endswith("_display") and isinstance(method, partialmethod)


def unwrapper_for(cls: type) -> Callable[[Any], Any] | None:
    """For Django's lazy text, and its lazy objects such as `request.user`."""
    if issubclass(cls, loaded("django.utils.functional", "Promise")):
        return str
    if issubclass(cls, loaded("django.utils.functional", "LazyObject")):
        return _woken
    return None


def _woken(lazy: Any) -> Any:
    lazy.__class__  # noqa: B018 (any use sets it up)
    return object.__getattribute__(lazy, "__dict__")["_wrapped"]


def loaded(module: str, name: str) -> Any:
    """A class for `isinstance`. If its module isn't loaded, nothing derives from it."""
    return getattr(sys.modules.get(module), name, ())


@lru_cache(maxsize=1024)
def table_of(cls: type) -> Table:
    return _sqlalchemy(cls) if "_sa_class_manager" in vars(cls) else _django(cls)


def _sqlalchemy(cls: type) -> Table:
    mapper = sys.modules["sqlalchemy"].inspect(cls)
    relations = mapper.relationships
    return Table(
        "sqlalchemy",
        {each.key: _sqlalchemy_type(each.columns[0].type) for each in mapper.column_attrs},
        tuple(mapper.get_property_by_column(column).key for column in mapper.primary_key),
        {each.key: each.mapper.class_ for each in relations if not each.uselist},
        {each.key: each.mapper.class_ for each in relations if each.uselist},
        frozenset(each.key for each in relations if each.back_populates or each.backref),
    )


def _sqlalchemy_type(kind: Any) -> Any:
    if not is_orm(type(kind).__module__) or "JSON" in type(kind).__name__:
        return Any
    try:
        return kind.python_type
    except NotImplementedError:
        return Any


def _django(cls: Any) -> Table:
    meta = cls._meta
    relations = {
        field.get_accessor_name() if hasattr(field, "get_accessor_name") else field.name: field
        for field in meta.get_fields()
        if isinstance(field.related_model, type)
    }
    is_single = {name for name, each in relations.items() if each.many_to_one or each.one_to_one}
    return Table(
        "django",
        {field.attname: _django_type(field) for field in meta.concrete_fields},
        tuple(field.attname for field in getattr(meta, "pk_fields", [meta.pk])),
        {name: relations[name].related_model for name in relations if name in is_single},
        {name: relations[name].related_model for name in relations if name not in is_single},
    )


def _django_type(field: Any) -> Any:
    while field.is_relation:
        field = field.target_field
    if not is_orm(type(field).__module__):
        return Any  # it may hold objects of any class
    name = field.get_internal_type()
    return next((kind for end, kind in _DJANGO_TYPES.items() if name.endswith(end)), Any)
