"""The RestrictedPython policy: which syntax is allowed, and where checks are inserted.

The stock policy wraps every subscript, loop and attribute in a guard. This one decides by name at
compile time, so that most code comes out unchanged. Syntax that it doesn't know is refused.
"""

import ast
import itertools
import os
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, TypeVar

from RestrictedPython.transformer import RestrictingNodeTransformer

from legionpy_sandbox.guest.language.formatting import is_harmless_template
from legionpy_sandbox.guest.language.names import (
    NEVER,
    RESERVED_VARIABLES,
    is_harmless,
    is_private,
)

# Checks are reached through this constant, which the compiler then swaps for the real thing.
# They have no name, so no binding, namespace or metaclass can shadow them.
GUARDS_PLACEHOLDER = f"<guards {os.urandom(16).hex()}>"

_Node = TypeVar("_Node", bound=ast.AST)
_temporaries = itertools.count()

_MOST_SPLIT_MANAGERS = 6  # CPython nests at most 20 blocks, and each of these then takes two
_BINDING_FIELDS = frozenset({"name", "asname", "arg", "rest", "names"})
_LEAF_FIELDS = frozenset({"ctx", "op", "ops", "type_comment", "type_ignores", "kind"})

# Allowed as they are, whether the stock policy refuses them or wraps them.
_UNGUARDED = """
    Module Assign Delete Subscript Call Lambda Nonlocal Global alias arguments TypeAlias
    TypeVar ParamSpec TypeVarTuple ListComp SetComp DictComp GeneratorExp NamedExpr
    match_case MatchSingleton MatchSequence MatchStar MatchAs MatchOr
"""


class PolicyViolation(Exception):
    def __init__(self, node: ast.AST, message: str) -> None:
        self.node = node
        self.message = message


def _at(source: Any, node: _Node) -> _Node:
    """Gives the new parts of `node` the position of `source`."""
    if "lineno" in node._attributes:
        if hasattr(node, "lineno"):
            return node
        ast.copy_location(node, source)
    for child in ast.iter_child_nodes(node):
        _at(source, child)
    return node


def _jumps(node: ast.AST) -> bool:
    return any(isinstance(inner, ast.Return | ast.Break | ast.Continue) for inner in ast.walk(node))


def _class_patterns(pattern: ast.pattern) -> Iterator[ast.MatchClass]:
    """Those that may read an attribute that isn't known to be harmless."""
    for node in ast.walk(pattern):
        if isinstance(node, ast.MatchClass) and (
            node.patterns or not all(map(is_harmless, node.kwd_attrs))
        ):
            yield node


class Policy(RestrictingNodeTransformer):
    def __init__(self, module: str | None = None) -> None:
        self._module = module  # what `__name__` reads as, in source that a tool gave
        # The base class's state serves only the methods that are replaced here.
        self.changed = False
        self.has_loop = False
        self.names: set[str] = set()
        self.comprehension_targets: list[ast.expr] = []
        self._in_class_body = False
        self._annotations_are_text = False

    # Walking

    def visit(self, node: ast.AST) -> Any:
        return _VISITORS.get(type(node), Policy.generic_visit)(self, node)

    def node_contents_visit(self, node: _Node) -> _Node:
        for field, binds in _FIELDS[type(node)]:
            value = getattr(node, field, None)
            if type(value) is list:
                value[:] = self._visit_all(node, value, binds)
            elif isinstance(value, ast.AST):
                setattr(node, field, self.visit(value))
            elif binds:
                self.check_name(node, value)
        return node

    def _visit_all(self, parent: ast.AST, items: list[Any], binds: bool = False) -> list[Any]:
        visited = []
        for item in items:
            if isinstance(item, ast.AST):
                item = self.visit(item)
                if type(item) is list:
                    visited += item
                    continue
            elif binds:
                self.check_name(parent, item)
            visited.append(item)
        return visited

    def generic_visit(self, node: ast.AST) -> NoReturn:
        self.error(node, f"{type(node).__name__} syntax is not supported in the sandbox")

    def error(self, node: ast.AST, info: str) -> NoReturn:
        raise PolicyViolation(node, info)

    def check_name(self, node: ast.AST, name: object, allow_magic_methods: bool = False) -> None:
        if name in RESERVED_VARIABLES:
            self.error(node, f"{name} is reserved in the sandbox; use builtins by their own names")

    def _guard(self, source: ast.AST, name: str) -> ast.Attribute:
        self.changed = True
        return _at(source, ast.Attribute(ast.Constant(GUARDS_PLACEHOLDER), name, ast.Load()))

    def _call(self, source: ast.AST, guard: str, *args: ast.expr) -> ast.Call:
        return _at(source, ast.Call(self._guard(source, guard), list(args), []))

    def _statement(self, source: ast.AST, guard: str) -> ast.stmt:
        return _at(source, ast.Expr(self._call(source, guard)))

    # Names and attributes

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        return node

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id in RESERVED_VARIABLES:
            if node.id == "__import__" and type(node.ctx) is ast.Load:
                return self._guard(node, "import_module")
            self.check_name(node, node.id)
        if self._module is not None and node.id == "__name__" and type(node.ctx) is ast.Load:
            return _at(node, ast.Constant(self._module))
        self.names.add(node.id)
        return node

    def visit_Attribute(self, node: ast.Attribute, augmented: bool = False) -> ast.expr:
        name, reads = node.attr, type(node.ctx) is ast.Load
        if name in NEVER:
            self.error(
                node,
                f"{name} is not available: the sandbox keeps the interpreter's internals closed. "
                "Call the function instead, or read about a tool with help(tool)",
            )
        node.value = owner = self.visit(node.value)
        if reads and (is_harmless(name) or self._formats_harmlessly(node)):
            return node
        if is_private(name):
            guard = "private"
        elif reads:
            return self._call(node, "read", owner, ast.Constant(name))
        elif name.startswith("_") or (augmented and not is_harmless(name)):
            guard = "checked"
        else:
            guard = "writable"
        node.value = self._call(node, guard, owner)
        return node

    def _formats_harmlessly(self, node: ast.Attribute) -> bool:
        return (
            node.attr in ("format", "format_map")
            and isinstance(node.value, ast.Constant)
            and isinstance(node.value.value, str)
            and is_harmless_template(node.value.value)
        )

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        if not isinstance(node.target, ast.Attribute):
            return self.node_contents_visit(node)
        self.visit_Attribute(node.target, augmented=True)
        node.value = self.visit(node.value)
        return node

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.stmt:
        if node.module == "__future__" and any(name.name == "annotations" for name in node.names):
            self._annotations_are_text = True
        return self.visit_Import(node)

    def visit_Import(self, node: ast.Import | ast.ImportFrom) -> ast.stmt:
        if getattr(node, "is_lazy", False):
            self.error(node, "lazy imports are not supported in the sandbox; leave out `lazy`")
        for alias in node.names:
            self.check_name(alias, alias.name.partition(".")[0])
        return self.node_contents_visit(node)

    # Definitions

    def _visit_annotated(self, node: _Node, field: str) -> _Node:
        annotation = getattr(node, field)
        if self._annotations_are_text and not isinstance(annotation, ast.Constant | None):
            # A name prints as itself, whatever it holds, so no inserted check shows in the text.
            text = ast.unparse(annotation)
            setattr(node, field, ast.copy_location(ast.Name(text, ast.Load()), annotation))
            self.changed = True
        return self.node_contents_visit(node)

    def visit_arg(self, node: ast.arg | ast.AnnAssign) -> ast.AST:
        return self._visit_annotated(node, "annotation")

    visit_AnnAssign = visit_arg

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> ast.stmt:
        outer, self._in_class_body = self._in_class_body, False
        self._visit_annotated(node, "returns")
        self._in_class_body = outer
        return node

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.stmt:
        outer, self._in_class_body = self._in_class_body, True
        self.node_contents_visit(node)
        self._in_class_body = outer
        return node

    def visit_For(self, node: ast.For | ast.While) -> ast.stmt:
        self.has_loop = True
        return self.node_contents_visit(node)

    visit_While = visit_For

    # Places where an exception could be swallowed

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.AST:
        self.node_contents_visit(node)
        node.body.insert(0, self._statement(node, "caught"))
        return node

    def _noticing_errors(self, source: ast.stmt, body: list[ast.stmt]) -> list[ast.stmt]:
        notice = ast.ExceptHandler(None, None, [self._statement(source, "caught"), ast.Raise()])
        return [_at(source, ast.Try(body, [notice], [], []))]

    def visit_Try(self, node: ast.Try | ast.TryStar) -> ast.stmt:
        self.node_contents_visit(node)
        if not any(map(_jumps, node.finalbody)):
            return node
        cleanup, node.finalbody = node.finalbody, []
        body = self._noticing_errors(node, [node] if node.handlers else node.body)
        checked = ast.Try(cleanup, [], [], [self._statement(node, "check")])
        return _at(node, ast.Try(body, [], [], [checked]))

    visit_TryStar = visit_Try  # type: ignore[assignment]

    def visit_With(self, node: ast.With | ast.AsyncWith) -> list[ast.stmt]:
        self.node_contents_visit(node)
        if type(node) is ast.AsyncWith:
            for item in node.items:
                manager = item.context_expr
                item.context_expr = self._call(manager, "async_manager", manager)
        node.body = self._noticing_errors(node, node.body)
        # One manager could swallow what the next raises, so each gets a statement of its own.
        while 1 < len(node.items) <= _MOST_SPLIT_MANAGERS:
            inner = ast.copy_location(type(node)([node.items.pop()], node.body), node)
            node.body = self._noticing_errors(node, [inner])
        return [node, self._statement(node, "check")]

    visit_AsyncWith = visit_With

    # Async code

    def visit_Await(self, node: ast.Await) -> ast.expr:
        node.value = self._call(node, "awaitable", self.visit(node.value))
        return node

    def visit_AsyncFor(self, node: ast.AsyncFor | ast.comprehension) -> ast.AST:
        self.node_contents_visit(node)
        node.iter = self._call(node.iter, "async_iterable", node.iter)
        return node

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        self.comprehension_targets.append(node.target)
        return self.visit_AsyncFor(node) if node.is_async else self.node_contents_visit(node)

    # Patterns

    def visit_Match(self, node: ast.Match) -> ast.stmt:
        self.node_contents_visit(node)
        node.cases = [part for case in node.cases for part in self._with_checked_classes(case)]
        return node

    def _with_checked_classes(self, case: ast.match_case) -> Iterator[ast.match_case]:
        """A pattern can't hold a call, so a case that never matches looks its classes up first."""
        lookups: list[ast.expr] = []
        for pattern in _class_patterns(case.pattern):
            if self._in_class_body:  # where a metaclass could swap the temporary
                self.error(pattern, "this pattern can't stand in a class body; use a function")
            name = f"<class {next(_temporaries)}>"
            keywords = ast.Tuple([ast.Constant(key) for key in pattern.kwd_attrs], ast.Load())
            lookup = self._call(pattern, "pattern_class", pattern.cls, keywords)
            lookups.append(ast.NamedExpr(ast.Name(name, ast.Store()), lookup))
            pattern.cls = _at(pattern, ast.Name(name, ast.Load()))
        if lookups:
            never = ast.UnaryOp(ast.Not(), ast.List(lookups, ast.Load()))
            yield _at(case.pattern, ast.match_case(ast.MatchAs(), never, [ast.Pass()]))
        yield case

    def _visit_pattern(self, node: ast.pattern) -> ast.pattern:
        for child in ast.iter_child_nodes(node):
            while isinstance(child, ast.Attribute):
                if not is_harmless(child.attr):
                    self.error(
                        child,
                        f"a pattern can't use the attribute {child.attr!r} in the sandbox; "
                        "compare in a guard instead: `case value if value == ...`",
                    )
                child = child.value
            if isinstance(child, ast.Name):
                self.check_name(child, child.id)
        return self.node_contents_visit(node)

    visit_MatchValue = visit_MatchMapping = visit_MatchClass = _visit_pattern


def _visitors() -> Iterator[tuple[type, Callable[[Policy, Any], Any]]]:
    for name, kind in vars(ast).items():
        if not (isinstance(kind, type) and issubclass(kind, ast.AST)):
            continue
        if name in _UNGUARDED.split() and f"visit_{name}" not in vars(Policy):
            yield kind, Policy.node_contents_visit
        elif hasattr(Policy, f"visit_{name}"):
            yield kind, getattr(Policy, f"visit_{name}")


_VISITORS = dict(_visitors())
_FIELDS = {
    kind: [(field, field in _BINDING_FIELDS) for field in fields if field not in _LEAF_FIELDS]
    for kind in _VISITORS
    for fields in [getattr(kind, "_fields", ())]
}
