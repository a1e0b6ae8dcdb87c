"""The statements of earlier steps that may have given a variable its value."""

import ast
import symtable
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@dataclass(frozen=True)
class Statement:
    text: str
    place: tuple[int, int]  # the step and the line
    kind: str  # "import", "definition" or "assignment"
    is_postponed: bool = False  # its step had `from __future__ import annotations`

    @cached_property
    def needs(self) -> list[str]:
        """The global names that it reads, now or when it is called."""
        return sorted(set(_globals_in(symtable.symtable(self.text, "<statement>", "exec"))))


def _globals_in(table: symtable.SymbolTable) -> Iterator[str]:
    for symbol in table.get_symbols():
        # In a class body, `rate = rate` reads the global one.
        if symbol.is_referenced() and (symbol.is_global() or table.get_type() == "class"):
            yield symbol.get_name()
    for child in table.get_children():
        yield from _globals_in(child)


class _AsInAStep(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        is_read = node.id == "__name__" and isinstance(node.ctx, ast.Load)
        return ast.copy_location(ast.Constant("__main__"), node) if is_read else node


def parse(source: str) -> ast.Module:
    """With `__name__` spelled out, since the source will be a module of another name."""
    tree: ast.Module = _AsInAStep().visit(ast.parse(source))
    return tree


def bindings(step: int, source: str) -> Iterator[tuple[str, Statement]]:
    """Each with the name that it binds."""
    try:
        tree = parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return
    is_postponed = _postpones(tree)
    for node in _top_level(tree):
        for name, kind, part in _bound_by(node):
            text = ast.unparse(ast.fix_missing_locations(part))
            place = step, node.lineno
            yield name, Statement(text, place, kind, is_postponed and kind == "definition")


def changes(step: int, source: str) -> Iterator[tuple[str, Statement]]:
    """The whole statements that may bind a name or change what it holds, such as a loop."""
    try:
        tree = parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return
    for node in tree.body:
        bound = {name for name, _, _ in _bound_by(node)}
        kind = "definition" if isinstance(node, _SCOPES) else "assignment"
        statement = Statement(ast.unparse(node), (step, node.lineno), kind, _postpones(tree))
        for name in sorted(bound | set(_changed_by(node))):
            yield name, statement


def in_a_row(statements: Sequence[Statement]) -> Statement:
    """As one, in the place of the last."""
    text = "\n".join(each.text for each in statements)
    kind = "definition" if statements[0].kind == "definition" else "assignment"
    return Statement(text, statements[-1].place, kind, any(s.is_postponed for s in statements))


def _postpones(tree: ast.Module) -> bool:
    first = (node for node in tree.body[:2] if isinstance(node, ast.ImportFrom))
    return any(node.module == "__future__" for node in first)


def _changed_by(statement: ast.stmt) -> Iterator[str]:
    for node in (statement, *(() if isinstance(statement, _SCOPES) else _top_level(statement))):
        targets: list[Any] = []
        match node:
            case ast.Assign() | ast.Delete():
                targets = node.targets
            case ast.AugAssign(target) | ast.Expr(ast.Call(ast.Attribute(target))):
                targets = [target]
        for target in targets:
            while isinstance(target, ast.Attribute | ast.Subscript | ast.Call):
                target = target.func if isinstance(target, ast.Call) else target.value
            if isinstance(target, ast.Name):
                yield target.id


def _top_level(node: ast.AST) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        if not isinstance(child, (*_SCOPES, ast.expr)):
            yield from _top_level(child)


def _bound_by(node: ast.stmt) -> Iterator[tuple[str, str, ast.stmt]]:
    """Cut down to the one name where it can be, so that nothing else comes along."""
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            yield node.name, "definition", node
        case ast.Import(aliases):
            for each in aliases:
                yield each.asname or each.name.partition(".")[0], "import", ast.Import([each])
        case ast.ImportFrom(module, aliases, 0) if module != "__future__":
            for each in aliases:
                yield each.asname or each.name, "import", ast.ImportFrom(module, [each], 0)
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
            for target, value in zip(targets, values, strict=True):
                yield from _bound_by(ast.Assign([target], value))
        case ast.AnnAssign(target, _, ast.expr() as value):
            yield from _bound_by(ast.Assign([target], value))
        case ast.Assign(targets):
            for part in (part for target in targets for part in ast.walk(target)):
                if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store):
                    yield part.id, "assignment", node
        case _ if type(node).__name__ == "TypeAlias":
            yield vars(node)["name"].id, "assignment", node
