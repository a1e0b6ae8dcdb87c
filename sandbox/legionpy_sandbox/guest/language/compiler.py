"""Turns source into code that obeys the policy."""

import ast
import inspect
import sys
from types import CodeType, ModuleType
from typing import Any

from legionpy_sandbox.guest.language import attributes, control, importer, patterns
from legionpy_sandbox.guest.language.policy import GUARDS_PLACEHOLDER, Policy, PolicyViolation

RESULT = "<result>"  # where a program of several statements leaves the value of its last expression

# Walking a tree takes three frames a level, and a chain of `elif` or `+` is as deep as it is long.
_EXTRA_FRAMES = 2000
_SHALLOW_SOURCE = 200

_GUARDS = ModuleType("guards")  # the interpreter reads a module's attributes fastest
vars(_GUARDS).update(
    read=attributes.read,
    private=attributes.private,
    writable=attributes.writable,
    checked=attributes.Checked,
    caught=control.STOP.caught,
    check=control.STOP.check,
    awaitable=control.awaitable,
    async_iterable=control.async_iterable,
    async_manager=control.async_manager,
    pattern_class=patterns.pattern_class,
    import_module=importer.IMPORTER.import_module,
)


class Program:
    """One step, ready to run."""

    __slots__ = ("_tree", "code", "is_async", "source")

    def __init__(self, source: str, code: CodeType, tree: ast.Module | None) -> None:
        self.source = source
        self.code = code
        self.is_async = bool(code.co_flags & inspect.CO_COROUTINE)
        self._tree = tree

    @property
    def tree(self) -> ast.Module:
        """The source as it was written, without the policy's changes."""
        if self._tree is None:
            self._tree = ast.parse(self.source, self.code.co_filename)
        return self._tree


def compile_step(source: str, filename: str) -> Program:
    return Program(source, *_compile(source, filename, "exec", is_step=True))


def compile_text(source: str, filename: str, mode: str) -> CodeType:
    return _compile(source, filename, mode, is_step=False)[0]


def compile_module(source: str, filename: str, name: str) -> CodeType:
    return _compile(source, filename, "exec", is_step=False, module=name)[0]


def _compile(
    source: str, filename: str, mode: str, is_step: bool, module: str | None = None
) -> tuple[CodeType, Any]:
    """The code, and the tree if the policy left it as it was."""
    limit = sys.getrecursionlimit()
    is_long = len(source) > _SHALLOW_SOURCE
    try:
        if is_long:
            sys.setrecursionlimit(limit + _EXTRA_FRAMES)
        tree: Any = compile(source, filename, mode, ast.PyCF_ONLY_AST, dont_inherit=True)
        policy = Policy(module)
        policy.visit(tree)
        final, flags = tree, 0
        if is_step:
            final, mode = _as_step(tree, policy)
            flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        code = compile(final, filename, mode, flags, dont_inherit=True, optimize=0)
        return (_linked(code), None) if policy.changed else (code, tree)
    except PolicyViolation as violation:
        place = (getattr(violation.node, "lineno", 1), getattr(violation.node, "col_offset", 0) + 1)
        raise SyntaxError(violation.message, (filename, *place, None)) from None
    except (RecursionError, MemoryError):  # the parser reports its own full stack as MemoryError
        message = "the code is nested too deeply; split it into shorter statements"
        raise SyntaxError(message, (filename, 1, 1, None)) from None
    except ValueError as error:  # a null byte or a lone surrogate
        raise SyntaxError(f"the code is not valid text: {error}", (filename, 1, 1, None)) from None
    finally:
        if is_long:
            sys.setrecursionlimit(limit)


def _as_step(tree: Any, policy: Policy) -> tuple[Any, str]:
    """The tree to compile and its mode. The given tree stays as it is."""
    if len(tree.body) == 1 and type(tree.body[0]) is ast.Expr:
        return ast.Expression(tree.body[0].value), "eval"
    final = _keeping_result(tree)
    return _declaring_globals(final, policy) if policy.has_loop else final, "exec"


def _declaring_globals(tree: Any, policy: Policy) -> ast.Module:
    """At the top level this changes no meaning, but CPython caches the lookups of such names."""
    # 3.12 inlines comprehensions, so their variables are better left alone.
    inner = {
        node.id
        for target in policy.comprehension_targets
        for node in ast.walk(target)
        if type(node) is ast.Name
    }
    names = sorted(name for name in policy.names - inner if not name.startswith("__"))
    start = int(ast.get_docstring(tree, clean=False) is not None)
    while type(tree.body[start]) is ast.ImportFrom and tree.body[start].module == "__future__":
        start += 1
    declaration = [ast.copy_location(ast.Global(names), tree.body[start])] if names else []
    return ast.Module([*tree.body[:start], *declaration, *tree.body[start:]], [])


def _keeping_result(tree: Any) -> Any:
    if not tree.body or type(last := tree.body[-1]) is not ast.Expr:
        return tree
    target = ast.copy_location(ast.Name(RESULT, ast.Store()), last)
    keep = ast.copy_location(ast.Assign([target], last.value), last)
    return ast.Module([*tree.body[:-1], keep], [])


def _linked(code: CodeType) -> CodeType:
    def link(constant: object) -> object:
        if type(constant) is CodeType:
            return _linked(constant)
        return _GUARDS if type(constant) is str and constant == GUARDS_PLACEHOLDER else constant

    return code.replace(co_consts=tuple(map(link, code.co_consts)))
