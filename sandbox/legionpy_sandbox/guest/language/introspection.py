"""The parts of `inspect` that tell a snippet no more than the policy lets it read."""

import ast
import contextlib
import functools
import inspect
import linecache
import sys
from collections.abc import Callable, Iterator
from types import FunctionType, MethodType
from typing import Any

from legionpy_sandbox.guest.language.attributes import get_attribute
from legionpy_sandbox.guest.language.names import exact, is_harmless, words
from legionpy_sandbox.guest.language.ownership import (
    LOADED_PREFIX,
    STEP_PREFIX,
    dict_of,
    is_class,
    is_own_class,
    is_own_function,
    mro_of,
)
from legionpy_sandbox.guest.language.situation import NOW, is_library_at_work

_PREDICATES = words("""
    isabstract isasyncgen isasyncgenfunction isawaitable isbuiltin isclass iscoroutine
    iscoroutinefunction isdatadescriptor isfunction isgenerator isgeneratorfunction ismethod
    ismethoddescriptor ismodule isroutine
""")
_SIMPLE = (str, bytes, int, float, complex, bool, type(None), type(...))
_MOST_WRAPPERS = 50
_real_signature = inspect.Signature.from_callable


def node_classes() -> dict[str, object]:
    return {
        name: value
        for name, value in vars(ast).items()
        if is_class(value) and issubclass(value, ast.AST) and not name.startswith("_")
    }


def members() -> dict[str, object]:
    def answering(predicate: Callable[[object], object]) -> Callable[[object], bool]:
        return lambda object: bool(predicate(object))

    return {
        **{name: answering(getattr(inspect, name)) for name in sorted(_PREDICATES)},
        **{each.__name__: each for each in (getdoc, getmembers, getmro, getsource, signature)},
        "getfullargspec": getfullargspec,
    }


def patch_signature() -> None:
    """Any signature leads to its class, and so to this way of making one."""

    def from_callable(cls: type, /, obj: Any, **options: Any) -> inspect.Signature:
        by_the_real_function = sys._getframe(1).f_code is inspect.signature.__code__
        if (by_the_real_function and not NOW.is_collecting) or is_library_at_work():
            return unchecked(cls, obj, **options)  # type: ignore[no-any-return]
        return signature(obj, follow_wrapped=options.get("follow_wrapped", True))

    unchecked = vars(inspect.Signature)["from_callable"].__func__
    setattr(inspect.Signature, "from_callable", classmethod(from_callable))  # noqa: B010


def signature(callable: Any, *, follow_wrapped: bool = True) -> inspect.Signature:
    """Of what others defined it keeps only simple defaults, and builtin classes as annotations."""
    if of_tool := _tool_signature(callable):
        return of_tool
    with _without_eval():
        found = _real_signature(callable, follow_wrapped=follow_wrapped)
    own = list(_own_values(callable))

    def shown(value: object, otherwise: object) -> object:
        is_plain = any(type(value) is kind for kind in _SIMPLE) or value is inspect.Parameter.empty
        is_plain = is_plain or any(value is kind for kind in (*_SIMPLE, list, dict, set, tuple))
        return value if is_plain or any(value is each for each in own) else otherwise

    empty = inspect.Parameter.empty
    parameters = [
        inspect.Parameter(
            each.name,
            each.kind,
            default=shown(each.default, ...),
            annotation=shown(each.annotation, empty),
        )
        for each in found.parameters.values()
    ]
    return inspect.Signature(parameters, return_annotation=shown(found.return_annotation, empty))


def _tool_signature(function: object) -> inspect.Signature | None:
    """A tool's stand-in takes any arguments, and carries a description of the real ones."""
    if type(function) is not FunctionType or is_own_function(function):
        return None
    described = getattr(vars(function).get("_spec"), "parameters", None)
    if described is None:
        return None
    kinds = ("positional", "either", "args", "keyword", "kwargs")
    parameters = []
    for each in described:
        kind: Any = kinds.index(each.kind)  # the order of inspect's own
        has_default = not each.required and each.kind not in ("args", "kwargs")
        default = ... if has_default else inspect.Parameter.empty
        parameters.append(inspect.Parameter(each.name, kind, default=default))
    return inspect.Signature(parameters)


@contextlib.contextmanager
def _without_eval() -> Iterator[None]:
    """`inspect` would evaluate the defaults in a docstring, with every module in scope."""
    scope = vars(inspect)
    outer = scope.get("eval")
    scope["eval"] = lambda *_: "..."
    try:
        yield
    finally:
        if outer is None:
            scope.pop("eval", None)


def _own_functions(obj: Any) -> Iterator[FunctionType]:
    """The snippets' functions that calling this may come down to."""
    pending = [obj]
    for each in pending:
        if len(pending) > _MOST_WRAPPERS:
            return
        if type(each) is MethodType:
            pending.append(each.__func__)
        elif type(each) is functools.partial:
            pending.append(each.func)
        elif type(each) is FunctionType and is_own_function(each):
            yield each
        elif is_own_class(cls := each if is_class(each) else type(each)):
            names = ("__init__", "__new__") if cls is each else ("__call__",)
            pending += [dict_of(base).get(name) for base in mro_of(cls) for name in names]
        if (inner := get_attribute(each, "__wrapped__", None)) is not None:
            pending.append(inner)


def _own_values(obj: Any) -> Iterator[object]:
    if type(obj) is functools.partial:
        yield from obj.keywords.values()
    for function in _own_functions(obj):
        yield from function.__defaults__ or ()
        yield from (function.__kwdefaults__ or {}).values()
        yield from function.__annotations__.values()


def getfullargspec(func: Any) -> Any:
    def holder() -> None:
        pass

    target = func.__func__ if type(func) is MethodType else func
    vars(holder)["__signature__"] = signature(target, follow_wrapped=False)
    return inspect.getfullargspec(holder)


def getdoc(object: Any) -> str | None:
    doc = get_attribute(object, "__doc__", None)
    return inspect.cleandoc(doc) if isinstance(doc, str) else None


def getmro(cls: type) -> tuple[type, ...]:
    return mro_of(cls)


def getmembers(object: Any, predicate: Any = None) -> list[tuple[str, Any]]:
    found = []
    for name in dir(object):
        with contextlib.suppress(AttributeError):
            value = get_attribute(object, name)
            if (
                is_harmless(exact(name))
                or type(value) is not FunctionType
                or is_own_function(value)
            ):
                found.append((name, value))  # the others are the policy's checked versions
    return [pair for pair in found if predicate is None or predicate(pair[1])]


def getsource(object: Any) -> str:
    functions = [] if is_class(object) else list(_own_functions(object))
    code = functions[-1].__code__ if functions else None
    if not code or not code.co_filename.startswith((STEP_PREFIX, LOADED_PREFIX)):
        raise OSError("only the source of your own functions can be read; for a tool, use help()")
    lines = linecache.getlines(code.co_filename)
    return "".join(inspect.getblock(lines[code.co_firstlineno - 1 :]))
