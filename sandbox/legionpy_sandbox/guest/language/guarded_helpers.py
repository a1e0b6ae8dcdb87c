"""Safe versions of the helpers that take attribute names, evaluate text or change an argument."""

import abc
import contextlib
import functools
import operator
import sys
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import FunctionType, SimpleNamespace
from typing import Any

from legionpy_sandbox.guest.language import formatting
from legionpy_sandbox.guest.language.attributes import (
    get_attribute,
    read,
    require_own,
    set_attribute,
)
from legionpy_sandbox.guest.language.copying import deepcopy
from legionpy_sandbox.guest.language.names import exact, is_harmless
from legionpy_sandbox.guest.language.ownership import is_or_wraps_own, is_own
from legionpy_sandbox.guest.language.scope import OUTPUT, evaluate

_MISSING = object()


def members() -> Mapping[str, Mapping[str, object]]:
    marks = [name for name in ("final", "override", "runtime_checkable") if hasattr(typing, name)]
    guarded: dict[str, dict[str, object]] = {
        "abc": {"abstractmethod": _marking(abc.abstractmethod)},
        "contextlib": {"redirect_stdout": redirect_stdout},
        "copy": {"deepcopy": deepcopy},
        "functools": {
            "singledispatch": singledispatch,
            "singledispatchmethod": SingleDispatchMethod,
            "total_ordering": total_ordering,
            "update_wrapper": update_wrapper,
            "wraps": wraps,
        },
        "operator": {"attrgetter": attrgetter, "methodcaller": methodcaller},
        "string": {"Formatter": formatting.formatter_class(read)},
        "typing": {
            "get_type_hints": get_type_hints,
            **{name: _marking(getattr(typing, name)) for name in marks},
            "no_type_check": lambda target: target,
        },
    }
    return guarded


def _marking(decorator: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """For decorators that set a flag on their argument. What isn't the snippets' goes unmarked."""
    return lambda target: decorator(target) if is_or_wraps_own(target) else target


# operator. The real getters never reach a snippet, since their type would make unchecked ones.


def attrgetter(attribute: str, /, *more: str) -> Callable[[Any], Any]:
    paths = [exact(path) for path in (attribute, *more)]
    if all(is_harmless(name) for path in paths for name in path.split(".")):
        return operator.attrgetter(*paths).__call__

    def get(obj: object) -> Any:
        values = tuple(functools.reduce(read, path.split("."), obj) for path in paths)
        return values if more else values[0]

    return get


def methodcaller(name: str, /, *args: object, **kwargs: object) -> Callable[[Any], Any]:
    name = exact(name)
    return lambda obj: read(obj, name)(*args, **kwargs)


# functools


def update_wrapper(
    wrapper: Any,
    wrapped: Any,
    assigned: Iterable[str] = functools.WRAPPER_ASSIGNMENTS,
    updated: Iterable[str] = functools.WRAPPER_UPDATES,
) -> Any:
    if not is_own(wrapper):
        return _labelled(wrapper, wrapped)
    for name in map(exact, assigned):
        if name == "__annotate__":  # since 3.14; snippets can't read it, and needn't
            if type(wrapper) is FunctionType and is_or_wraps_own(wrapped):
                setattr(wrapper, name, getattr(wrapped, name, None))
        elif (value := get_attribute(wrapped, name, _MISSING)) is not _MISSING:
            set_attribute(wrapper, name, value)
    for name in updated:
        get_attribute(wrapper, name).update(get_attribute(wrapped, name, {}))
    wrapper.__wrapped__ = wrapped
    return wrapper


def _labelled(wrapper: Any, wrapped: Any) -> Any:
    """A partial or a cache of the snippets' making takes the name. The rest is shared."""
    if type(wrapper) is functools.partial or is_or_wraps_own(wrapper):
        for name in ("__name__", "__qualname__", "__doc__"):
            if isinstance(text := get_attribute(wrapped, name, None), str):
                setattr(wrapper, name, text)
    return wrapper


def wraps(
    wrapped: Any,
    assigned: Iterable[str] = functools.WRAPPER_ASSIGNMENTS,
    updated: Iterable[str] = functools.WRAPPER_UPDATES,
) -> Callable[[Any], Any]:
    return lambda wrapper: update_wrapper(wrapper, wrapped, assigned, updated)


def total_ordering(cls: type) -> type:
    require_own(cls, "total_ordering")
    return functools.total_ordering(cls)


def singledispatch(function: Callable[..., Any]) -> Any:
    dispatcher: Any = functools.singledispatch(function)
    register_unchecked = dispatcher.register

    def register(cls: Any, func: Any = None) -> Any:
        with _annotations_under_policy():
            registered = register_unchecked(cls, func)
        is_decorator = func is None and registered is not cls
        return (lambda function: register(cls, function)) if is_decorator else registered

    dispatcher.register = register
    return dispatcher


class SingleDispatchMethod:
    def __init__(self, func: Any) -> None:
        self._dispatcher = singledispatch(func)

    def register(self, cls: Any, method: Any = None) -> Any:
        return self._dispatcher.register(cls, method)

    def __get__(self, obj: object, cls: type | None = None) -> Callable[..., Any]:
        def call(first: object, /, *args: object, **kwargs: object) -> Any:
            method = read(self._dispatcher.dispatch(first.__class__), "__get__")(obj, cls)
            return method(first, *args, **kwargs)

        call.register = self.register  # type: ignore[attr-defined]
        return call


# typing


@contextlib.contextmanager
def _annotations_under_policy() -> Iterator[None]:
    """While this lasts, `typing` evaluates quoted annotations as snippet code."""
    method = "evaluate" if sys.version_info >= (3, 14) else "_evaluate"
    original, real_hints = getattr(typing.ForwardRef, method), typing.get_type_hints
    open_references: set[str] = set()

    def hints(obj: object, *_: object, **options: Any) -> Any:
        # Left to itself, typing hands a module's globals to whatever poses as a reference.
        return real_hints(obj, {}, {}, **options)

    def resolve(reference: Any, *_: object, **__: object) -> Any:
        text = exact(reference.__forward_arg__)
        if text in open_references:
            return reference
        open_references.add(text)
        try:
            holder = SimpleNamespace(__annotations__={"hint": evaluate(text)})
            return hints(holder, include_extras=True)["hint"]
        finally:
            open_references.discard(text)

    setattr(typing.ForwardRef, method, resolve)
    vars(typing)["get_type_hints"] = hints
    try:
        yield
    finally:
        setattr(typing.ForwardRef, method, original)
        vars(typing)["get_type_hints"] = real_hints


def get_type_hints(
    obj: Any, globalns: object = None, localns: object = None, include_extras: bool = False
) -> dict[str, Any]:
    if not is_or_wraps_own(obj):
        require_own(obj, "get_type_hints")
    with _annotations_under_policy():
        return typing.get_type_hints(obj, include_extras=include_extras)


# contextlib


@contextlib.contextmanager
def redirect_stdout(target: Any) -> Iterator[Any]:
    previous, OUTPUT.redirected = OUTPUT.redirected, target
    try:
        with contextlib.redirect_stdout(target):
            yield target
    finally:
        OUTPUT.redirected = previous


@contextlib.contextmanager
def redirect_stderr(target: Any) -> Iterator[Any]:
    previous, OUTPUT.errors = OUTPUT.errors, target
    try:
        with contextlib.redirect_stderr(target):
            yield target
    finally:
        OUTPUT.errors = previous
