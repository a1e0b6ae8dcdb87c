"""Finding the syntax tree of a module, class or function, and the literals in it."""

import ast
import linecache
import operator
import sys
from collections.abc import Callable, Iterator, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import cached_property, lru_cache
from types import FunctionType, ModuleType
from typing import Any

from legionpy._tools.define.prose import words

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef

_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
}
_VALUES: dict[str, Callable[..., Any]] = {
    cls.__name__: cls for cls in (Decimal, Fraction, date, datetime, time, timedelta, frozenset)
}
_MUTATORS = words(
    "add append clear discard extend insert pop popitem remove reverse setdefault sort update"
)


class SourceFile:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tree = ast.parse(text)

    @cached_property
    def definitions(self) -> dict[str, list[Definition]]:
        """Every def and class, by qualified name."""
        found: dict[str, list[Definition]] = {}
        pending: list[tuple[str, ast.AST]] = [("", self.tree)]
        while pending:
            prefix, scope = pending.pop()
            for node in statements(scope):
                if isinstance(node, Definition):
                    found.setdefault(prefix + node.name, []).append(node)
                    inside = "." if isinstance(node, ast.ClassDef) else ".<locals>."
                    pending.append((prefix + node.name + inside, node))
        return found


def statements(scope: ast.AST) -> Iterator[ast.stmt]:
    """The statements of one scope, with those inside its `if`, `try` and the like."""
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, ast.stmt):
            yield node
        if isinstance(node, ast.stmt | ast.excepthandler | ast.match_case) and not isinstance(
            node, Definition
        ):
            yield from statements(node)


def first_line(node: ast.stmt) -> int:
    return min([node.lineno, *(each.lineno for each in getattr(node, "decorator_list", ()))])


def assigned_names(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.Assign):
        targets = node.targets
    elif isinstance(node, ast.AnnAssign | ast.AugAssign):
        targets = [node.target]
    else:
        return []
    return [target.id for target in targets if isinstance(target, ast.Name)]


@lru_cache(maxsize=64)
def _parse(text: str) -> SourceFile | None:
    try:
        return SourceFile(text)
    except (SyntaxError, ValueError, RecursionError):
        return None


def _read(filename: object, namespace: dict[str, Any]) -> SourceFile | None:
    if not isinstance(filename, str) or filename.endswith((".so", ".pyd", ".pyc")):
        return None
    linecache.checkcache(filename)
    lines = linecache.getlines(filename, namespace)  # decodes as the import system did
    return _parse("".join(lines)) if lines else None


def module_source(module: ModuleType | None) -> SourceFile | None:
    return None if module is None else _read(vars(module).get("__file__"), vars(module))


def locate(thing: object) -> tuple[SourceFile, Definition] | None:
    """Where a function or a class was written, if that can still be read."""
    if isinstance(thing, type):
        source = module_source(sys.modules.get(thing.__module__))
        nodes = source.definitions.get(thing.__qualname__, []) if source else []
        lines = [f.__code__.co_firstlineno for f in vars(thing).values() if type(f) is FunctionType]
        if len(nodes) > 1:
            nodes = [n for n in nodes if any(n.lineno <= at <= (n.end_lineno or 0) for at in lines)]
    elif type(thing) is FunctionType:
        code = thing.__code__
        source = _read(code.co_filename, thing.__globals__)
        nodes = source.definitions.get(code.co_qualname, []) if source else []
        nodes = [node for node in nodes if first_line(node) == code.co_firstlineno]
    else:
        return None
    return (source, nodes[-1]) if source and nodes else None


def literal(node: ast.expr) -> Any:
    """The value of a literal, or of arithmetic on numbers. Raises ValueError for anything else."""
    try:
        if isinstance(node, ast.BinOp) and type(node.op) in _ARITHMETIC:
            left, right = literal(node.left), literal(node.right)
            if isinstance(left, int | float) and isinstance(right, int | float):
                return _ARITHMETIC[type(node.op)](left, right)
        value = ast.literal_eval(node)
    except (TypeError, ArithmeticError) as error:
        raise ValueError(error) from None
    if any(isinstance(each, ast.Constant) and each.value is ... for each in ast.walk(node)):
        raise ValueError("an ellipsis is not data")
    return value


def literal_text(value: object) -> str:
    if isinstance(value, set) and value:  # sorted, so that the prompt is the same in every process
        return "{" + ", ".join(sorted(map(repr, value))) + "}"
    return repr(value)


@lru_cache(maxsize=256)
def literal_assignments(scope: ast.AST, with_values: bool = False) -> Mapping[str, Any]:
    """The names that a module or a class body sets to a literal, and to nothing else.

    `with_values` adds standard values that are made of literals, such as `Decimal("0.2")`.
    """
    values: dict[str, Any] = {}
    computed: set[str] = set()
    for node in statements(scope):
        if (names := assigned_names(node)) and (value := getattr(node, "value", None)):
            try:
                values.update(dict.fromkeys(names, (_value if with_values else literal)(value)))
            except ValueError:
                computed.update(names)
    return {name: value for name, value in values.items() if name not in computed}


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name), args, named) if name in _VALUES:
            keywords = {str(each.arg): literal(each.value) for each in named}
            try:
                return _VALUES[name](*map(literal, args), **keywords)
            except (TypeError, ArithmeticError) as error:
                raise ValueError(error) from None
    return literal(node)


@lru_cache(maxsize=64)
def changed_names(tree: ast.AST) -> frozenset[str]:
    """The globals that a module's functions change, and after a dot the attributes."""
    functions = (node for node in ast.walk(tree) if isinstance(node, FunctionNode))
    found: set[str] = set()
    for node in (node for function in functions for node in ast.walk(function)):
        match node:
            case ast.Global(names):
                found.update(names)
            case (
                ast.Attribute(ctx=ast.Store() | ast.Del())
                | ast.Subscript(ctx=ast.Store() | ast.Del())
            ):
                found.update(_chain(node))
            case ast.Call(ast.Attribute(holder, name)) if name in _MUTATORS:
                found.update(_chain(holder))
    return frozenset(found)


def _chain(node: ast.AST) -> Iterator[str]:
    while isinstance(node, ast.Attribute | ast.Subscript):
        if isinstance(node, ast.Attribute):
            yield f".{node.attr}"
        node = node.value
    if isinstance(node, ast.Name):
        yield node.id


def is_same(written: object, live: object) -> bool:
    try:
        return type(written) is type(live) and bool(written == live)
    except Exception:  # an array inside a list, say
        return False
