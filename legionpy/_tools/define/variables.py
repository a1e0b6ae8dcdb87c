"""The literals of the user's own code that aren't constants, because its functions change them."""

import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from legionpy._tools.define import syntax
from legionpy._tools.define.surface import Surface


def variables(target: Any, surface: Surface) -> dict[str, Any]:
    """By path, the module, class or object that holds each."""
    if surface.home.is_library:
        return {}
    return {
        path: holder
        for path, holder in _literals(target, surface)
        if _is_changed(path.rpartition(".")[2], holder)
    }


def _literals(target: Any, surface: Surface) -> Iterator[tuple[str, Any]]:
    for path in surface.constants:
        yield path, surface.submodules.get(path.rpartition(".")[0], target)
    for cls, offered in surface.classes.items():
        for name in offered.constants if offered.kind != "enum" else ():
            yield f"{offered.name}.{name}", cls


def _is_changed(name: str, holder: Any) -> bool:
    is_module = isinstance(holder, ModuleType)
    cls = holder if isinstance(holder, type) else type(holder)
    source = syntax.module_source(holder if is_module else sys.modules.get(cls.__module__))
    spelling = name if is_module else f".{name}"
    return source is not None and spelling in syntax.changed_names(source.tree)
