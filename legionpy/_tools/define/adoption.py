"""Where other frameworks' tools enter ours: alone, in a toolkit or in a module."""

import logging
from collections.abc import Iterable
from types import ModuleType
from typing import Any, TypeVar

from legionpy._tools.define import frameworks
from legionpy._tools.define.names import is_legal
from legionpy._tools.define.surface import Surface

T = TypeVar("T")

ITSELF = "__call__"  # the path of the function that runs when an object's own name is called


def adopted(target: Any) -> Any:
    """The function or the module that stands for a framework's tool or toolkit, or the target."""
    return target


def members(target: Any, found: dict[str, Any]) -> dict[str, Any]:
    """A module's or an object's members, with a function for each framework's tool in it."""
    return found


def ruled(target: Any, surface: Surface) -> Surface:
    """A new surface, under the rules that its tools have from their frameworks."""
    _report_frameworks(target, surface)
    return surface


def spread(definitions: Iterable[T]) -> list[T]:
    """The tools that these stand for in a set, each under its own name."""
    return list(definitions)


def with_twins(definitions: Iterable[Any], choices: Iterable[T]) -> list[T]:
    """What a set is told to exclude, and the same tools under their other names."""
    return list(choices)


def holders(definition: Any) -> set[str]:
    """The names in a tool's source that hold what is offered as a function in their place."""
    return set()


def _report_frameworks(target: Any, surface: Surface) -> None:
    """Says which tools of other frameworks were passed over: as an error, if they were all."""
    is_idle = all(callee.is_passive for callee in surface.callees.values())
    if is_idle and frameworks.framework_of(type(target)):
        raise frameworks.refusal(target)
    if not isinstance(target, ModuleType) or surface.home.is_library:
        return
    exported = vars(target).get("__all__")
    for name, value in list(vars(target).items()):
        is_class = issubclass(type(value), type)
        if exported is None:
            is_meant = is_legal(name) and (not is_class or surface.home.owns(value))
        else:
            is_meant = name in exported
        if is_meant and frameworks.framework_of(value if is_class else type(value)):
            callee = surface.callees.get(name)
            error = frameworks.refusal(value, f"{target.__name__}.{name}")
            if is_idle:
                raise error
            if callee is None or callee.is_passive:
                logging.getLogger("legionpy").warning("Left out: %s", error)
