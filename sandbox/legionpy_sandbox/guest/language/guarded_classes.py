"""`dataclasses` writes methods as text, which must obey the policy like any other code."""

import contextlib
import dataclasses
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from types import SimpleNamespace
from typing import Any

from legionpy_sandbox.guest.language.attributes import require_own
from legionpy_sandbox.guest.language.compiler import compile_text
from legionpy_sandbox.guest.language.importer import HOME, IMPORTER
from legionpy_sandbox.guest.language.names import exact
from legionpy_sandbox.guest.language.ownership import GENERATED, MAIN
from legionpy_sandbox.guest.language.scope import NAMESPACE, calling_snippet

_in_progress: list[type] = []
_is_type_in_real_module: Any = vars(dataclasses).get("_is_type")
_type_named_in_real_module: Any = vars(dataclasses).get("_get_type_from_annotation")  # since 3.15


def patch_dataclasses() -> None:
    """For the classes of libraries, the module acts as before."""
    vars(dataclasses).update(exec=_exec, _is_type=_is_type, _get_type_from_annotation=_type_named)


def is_becoming_a_dataclass(cls: object) -> bool:
    """It was the snippets' own at the start, whatever it has done to its `__module__` since."""
    return any(cls is each for each in _in_progress)


def dataclass(cls: type | None = None, /, **options: bool) -> Any:
    def decorate(cls: type) -> type:
        require_own(cls, "dataclass")
        _in_progress.append(cls)
        try:
            return dataclasses.dataclass(**options)(cls)
        finally:
            _in_progress.pop()

    return decorate if cls is None else decorate(cls)


def make_dataclass(
    cls_name: str,
    fields: Iterable[Any],
    *,
    bases: tuple[type, ...] = (),
    namespace: dict[str, Any] | None = None,
    module: str | None = None,
    **options: bool,
) -> type:
    body = {**(namespace or {}), "__module__": MAIN}
    annotations = body["__annotations__"] = {}
    for item in fields:
        name, kind, *default = (item, Any) if isinstance(item, str) else item
        if not name.isidentifier():
            raise TypeError(f"Field names must be valid identifiers: {name!r}")
        if name in annotations:
            raise TypeError(f"Field name duplicated: {name!r}")
        annotations[name] = kind
        if default:
            [body[name]] = default
    decorate: Callable[[type], type] = dataclass(**options)
    return decorate(types.new_class(cls_name, bases, {}, lambda scope: scope.update(body)))


def _exec(source: str, globals: dict[str, Any], locals: dict[str, Any]) -> None:
    if _in_progress:
        exec(compile_text(exact(source), GENERATED, "exec"), NAMESPACE, locals)
        _hide_builtins(locals)
    else:
        exec(source, globals, locals)


def _hide_builtins(scope: dict[str, Any]) -> None:
    """Early releases of 3.11 hand the real `builtins` module to the code that they generate."""
    create = scope["__create_fn__"]

    def create_without_builtins(**names: object) -> object:
        if "BUILTINS" in names:
            names["BUILTINS"] = SimpleNamespace(object=object)
        return create(**names)

    scope["__create_fn__"] = create_without_builtins


def _is_type(
    annotation: str, cls: type, module: Any, marker: Any, test: Callable[..., bool]
) -> Any:
    """Recognises "typing.ClassVar" and the like where `typing` names the stand-in."""
    with _loaded_module_as_main():
        return any(
            _is_type_in_real_module(annotation, cls, home, marker, lambda at, _: test(at, module))
            for home in (module, IMPORTER.standard[module.__name__])
        )


def _type_named(annotation: str, cls: type) -> Any:
    with _loaded_module_as_main():
        return _type_named_in_real_module(annotation, cls)


@contextlib.contextmanager
def _loaded_module_as_main() -> Iterator[None]:
    """The classes of a loaded module claim __main__, but have other globals."""
    frame, modules, main = calling_snippet(), vars(sys)["modules"], sys.modules["__main__"]
    if frame and HOME in frame.f_globals:
        modules["__main__"] = SimpleNamespace(**frame.f_globals[HOME].variables())
    try:
        yield
    finally:
        modules["__main__"] = main
