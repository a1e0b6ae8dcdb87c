"""Checks a snippet's tool calls before any of it runs, so that no effect precedes a typo.

It refuses only a use that can't succeed and whose failure nothing could catch or foresee.
Wherever there is doubt, it says nothing and leaves the error to the run.
"""

import ast
import builtins
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import Any

from legionpy_sandbox.guest.bindings import name_bound_by
from legionpy_sandbox.guest.language import Program
from legionpy_sandbox.guest.literals import Doubt, doubt_about
from legionpy_sandbox.guest.namespace import Namespace, listed_in, member_at_rest, suggest
from legionpy_sandbox.guest.records import Placed
from legionpy_sandbox.guest.standins import is_tool, spec_of
from legionpy_sandbox.spelling import closest, did_you_mean
from legionpy_sandbox.wire.manifest import FunctionSpec
from legionpy_sandbox.wire.protocol import CHECK, Problem

# A snippet that mentions one of these may test for a member, or bind a name out of sight.
_REFLECTIVE = frozenset({"hasattr", "getattr", "dir", "vars", "globals", "locals", "eval", "exec"})
_BINDERS = frozenset({"vars", "globals", "locals", "eval", "exec"})
_CONSUMERS = frozenset({"sum", "list", "tuple", "set", "dict", "sorted", "min", "max"})
_RAISED = (TypeError, AttributeError, NameError, ImportError)  # by the mistakes that it finds
_NOTHING_RAN = "Nothing in this snippet has run. Correct it, and send all of it again."
_MOST_SIGNATURES = 10
_LEAVES = (ast.Constant, ast.expr_context, ast.boolop, ast.operator, ast.unaryop, ast.cmpop)
_BRANCHES = frozenset(
    kind
    for kind in vars(ast).values()
    if isinstance(kind, type) and issubclass(kind, ast.AST) and not issubclass(kind, _LEAVES)
)

Function = ast.FunctionDef | ast.AsyncFunctionDef


class _Mistake(Exception):
    def __init__(self, kind: str, message: str, line: int, hint: str = "") -> None:
        self.problem = Problem(kind, message, line, hint=f"{hint} {_NOTHING_RAN}".strip())


class Precheck:
    def __init__(self, namespace: Mapping[str, Any], call: Callable[..., Any]) -> None:
        self._namespace = namespace
        self._call = call
        self.shared: set[str] = set()  # names that functions of any step may rebind
        self._sees_all_names = True  # no step so far could have bound one out of sight
        self.tools: Mapping[str, Any] = {}
        self.modules: Mapping[str, object] = {}
        self._roots: set[str] = set()

    def offer(self, tools: Mapping[str, object], modules: Mapping[str, object]) -> None:
        self.tools, self.modules = tools, modules
        self._roots = {path.partition(".")[0] for path in modules}

    def check(self, program: Program, words: set[str]) -> Problem | None:
        """`words` holds at least every identifier in the snippet."""
        if "global" in words:
            statements = [node for node in ast.walk(program.tree) if isinstance(node, ast.Global)]
            self.shared.update(name for node in statements for name in node.names)
        if not words.isdisjoint(_BINDERS):
            self._sees_all_names = False
        if not self.tools:
            return None
        known = {word: self.tools.get(word, self._namespace.get(word)) for word in words}
        known = {word: value for word, value in known.items() if is_tool(value)}
        if not (known or words & self._roots) or words & _REFLECTIVE:
            return None
        try:
            walker = _Walker(self, program.tree, known, words)
            walker.block(program.tree.body)
            self._check_literals(walker.doubts)
        except _Mistake as mistake:
            return mistake.problem
        except RecursionError:
            pass
        return None

    def _check_literals(self, doubts: list[Doubt]) -> None:
        """Only the host can validate, so it is asked, once, about the literals that may not fit."""
        calls = [(each.call, each.literals) for each in doubts]
        if calls and (misfit := self._call(CHECK, (calls,), {})):
            raise _Mistake("TypeError", misfit[1], doubts[misfit[0]].line)

    def may_be_bound(self, name: str) -> bool:
        return name in self._namespace or not self._sees_all_names

    def require_name(self, name: str, line: int) -> None:
        """Refuses an undefined name that was surely meant for a tool or one of its functions."""
        if self.may_be_bound(name) or name in self._namespace["__builtins__"]:
            return
        spellings = {
            member: f"{tool}.{member}"
            for tool, value in self.tools.items()
            if issubclass(type(value), Namespace)
            for member in listed_in(value)
        } | {tool: tool for tool in self.tools}
        if close := closest(name, spellings, cutoff=0.75):
            message = f"name {name!r} is not defined. {did_you_mean(spellings[close])}"
            raise _Mistake("NameError", message, line)


class _Walker:
    """Follows the code that runs with nothing around it to catch an error."""

    def __init__(
        self, scope: Precheck, tree: ast.AST, known: dict[str, Any], words: set[str]
    ) -> None:
        self.scope = scope
        modules, shared = scope.modules, scope.shared
        self.bindings = defaultdict(int, dict.fromkeys(shared, 2))  # never "bound only once"
        nodes = [tree]
        for node in nodes:
            if type(node) is ast.Name:
                self.bindings[node.id] += type(node.ctx) is not ast.Load
                continue
            nodes += _children(node)
            if type(node) not in _PLAIN:
                for name in _names_bound_by(node, known, modules):
                    self.bindings[name] += 1
        self.known = (
            {}
            if self.bindings["*"]
            else {name: value for name, value in known.items() if not self.bindings[name]}
        )
        self.functions: dict[str, Function] = {}
        self.doubts: list[Doubt] = []
        self.tree = tree
        self.follows_coroutines = words.isdisjoint(
            {"try", "with", "return_exceptions", "create_task", "ensure_future", "wait"}
        )

    @cached_property
    def first(self) -> ast.Call | None:
        return _first_call(self.tree)

    def block(self, statements: Iterable[ast.stmt]) -> None:
        for statement in statements:
            self.visit(statement)
            if self.ends_block(statement):
                return

    def ends_block(self, statement: ast.stmt) -> bool:
        match statement:
            case ast.Expr(ast.Call(ast.Name("final_answer"))):
                return True
            case ast.If(test, body) if _is_flag(test):
                return any(map(self.ends_block, body + statement.orelse))
        return isinstance(statement, ast.Raise | ast.Return | ast.Break | ast.Continue)

    def visit(self, node: ast.AST) -> None:
        kind = type(node)
        if kind in _PLAIN:  # most nodes, which would try every case below in vain
            for child in _children(node):
                self.visit(child)
        elif kind is not ast.Name:
            self.visit_other(node)

    def visit_other(self, node: ast.AST) -> None:
        match node:
            case ast.Call(ast.Name(name), [ast.GeneratorExp(item, loops)], []) if (
                name in _CONSUMERS and self.is_builtin(name)
            ):
                self.visit(ast.ListComp(item, loops))
            case ast.Call():
                for child in _children(node):
                    self.visit(child)
                self.visit_call(node)
            case ast.Attribute(value, name, ast.Load()):
                self.visit(value)
                _require_member(self.resolve(value), name, node.lineno, "AttributeError")
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                if self.bindings[node.name] == 1 and not node.decorator_list:
                    self.functions[node.name] = node
            case ast.While(ast.Constant(True), body):
                self.block(body)
            case ast.Try(body) if not self.may_catch(node):
                self.block(body)
            case ast.If(test) | ast.While(test) | ast.IfExp(test) if _is_flag(test):
                pass
            case ast.BoolOp(values=[first, *_]) if _is_flag(first):
                pass
            case ast.For(iter=ast.List([]) | ast.Tuple([])):
                pass
            case (
                ast.If(head, body, orelse)
                | ast.While(head, body, orelse)
                | ast.For(iter=head, body=body, orelse=orelse)
            ):
                self.visit(head)
                self.block(body)
                self.block(orelse)
            case ast.AnnAssign(value=value):
                if value is not None:
                    self.visit(value)
            case ast.Import() | ast.ImportFrom():
                self.visit_import(node)
            case _ if not isinstance(node, _OPAQUE) and type(node).__name__ != "TypeAlias":
                for child in _children(node):
                    self.visit(child)

    def is_builtin(self, name: str) -> bool:
        is_bound = self.bindings[name] or self.bindings["*"]
        return not (is_bound or self.scope.may_be_bound(name) or name in self.scope.tools)

    def may_catch(self, statement: ast.Try) -> bool:
        """Whether the error that a mistake in its body raises might go no further."""
        exits = (ast.Return, ast.Break, ast.Continue, ast.Call)  # a call may be final_answer
        if any(isinstance(n, exits) for each in statement.finalbody for n in ast.walk(each)):
            return True
        for handler in statement.handlers:
            for caught in getattr(handler.type, "elts", [handler.type]):
                kind = self.resolve(caught)
                if isinstance(caught, ast.Name) and self.is_builtin(caught.id):
                    kind = getattr(builtins, caught.id, None)
                if type(kind) is not type or any(issubclass(each, kind) for each in _RAISED):
                    return True
        return False

    def visit_import(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            name, value = _imported(node, alias, self.scope.modules)
            if isinstance(node, ast.ImportFrom) and alias.name != "*" and value is None:
                module = _module(self.scope.modules, node.module or "")
                _require_member(module, alias.name, node.lineno, "ImportError")
            if is_tool(value) and self.bindings[name] == 1 and not self.bindings["*"]:
                self.known[name] = value

    def visit_call(self, call: ast.Call) -> None:
        match call.func:
            case ast.Name(name) | ast.Attribute(ast.Name(name)):
                if not (self.bindings[name] or self.bindings["*"]):
                    self.scope.require_name(name, call.lineno)
        if spec := spec_of(self.resolve(call.func)):
            if reason := _mismatch(spec, call):
                message = f"{spec.call}() {reason}"
                raise _Mistake("TypeError", message, call.lineno, f"Call it as {spec.signature}.")
            if (doubt := doubt_about(spec, call)) and call is not self.first:
                self.doubts.append(doubt)
        elif isinstance(call.func, ast.Name) and (
            function := self.functions.pop(call.func.id, None)
        ):
            is_lazy = any(isinstance(n, ast.Yield | ast.YieldFrom) for n in ast.walk(function))
            if not is_lazy and (isinstance(function, ast.FunctionDef) or self.follows_coroutines):
                # What it imports or defines is local to it.
                outer = self.known, self.functions
                self.known, self.functions = dict(self.known), dict(self.functions)
                self.block(function.body)
                checked = outer[1].keys() - self.functions.keys()
                self.known = outer[0]
                self.functions = {k: v for k, v in outer[1].items() if k not in checked}

    def resolve(self, node: ast.expr) -> object:
        match node:
            case ast.Name(name):
                return self.known.get(name)
            case ast.Attribute(value, name):
                owner = self.resolve(value)
                return _member(owner, name)
        return None


# Their code may never run, or run where its errors are caught.
_OPAQUE = (
    *(ast.Try, ast.TryStar, ast.With, ast.AsyncWith),
    *(ast.Lambda, ast.ClassDef, ast.GeneratorExp, ast.Match, ast.Assert),
)
# They bind no name themselves, and all their parts run.
_PLAIN = frozenset(
    {ast.Module, ast.Expr, ast.Assign, ast.AugAssign, ast.BinOp, ast.Compare, ast.Subscript}
    | {ast.List, ast.Tuple, ast.Dict, ast.keyword, ast.JoinedStr, ast.FormattedValue}
)


def _children(node: ast.AST) -> list[ast.AST]:
    """As `ast.iter_child_nodes`, without the leaves that say nothing, and several times as fast."""
    children: list[Any] = []
    for field in node._fields:
        value = getattr(node, field, None)
        if type(value) is list:
            children += [each for each in value if type(each) in _BRANCHES]
        elif type(value) in _BRANCHES:
            children.append(value)
    return children


def _is_flag(test: ast.expr) -> bool:
    """Whether a condition may be a switch that turns code off, like `if False:` or `if DEBUG:`."""
    if isinstance(test, ast.UnaryOp):
        return _is_flag(test.operand)
    if isinstance(test, ast.BoolOp):
        return any(map(_is_flag, test.values))
    if isinstance(test, ast.Compare):
        return all(isinstance(each, ast.Constant) for each in [test.left, *test.comparators])
    return isinstance(test, ast.Constant | ast.Name)


def _imported(
    node: ast.Import | ast.ImportFrom, alias: ast.alias, modules: Mapping[str, object]
) -> tuple[str, object]:
    """The name that an import binds, and the tool or member behind it, if it is one."""
    if isinstance(node, ast.Import):
        name = alias.asname or alias.name.partition(".")[0]
        return name, modules.get(alias.name if alias.asname else name)
    member = _member(_module(modules, node.module or ""), alias.name)
    return alias.asname or alias.name, modules.get(f"{node.module}.{alias.name}", member)


def _names_bound_by(
    node: ast.AST, known: dict[str, Any], modules: Mapping[str, object]
) -> list[str]:
    if isinstance(node, ast.Import | ast.ImportFrom):
        imports = [_imported(node, alias, modules) for alias in node.names]
        # `import shop` changes nothing.
        return [name for name, value in imports if value is None or known.get(name) is not value]
    bound = name_bound_by(node)
    return [bound] if bound and not isinstance(node, ast.alias) else []


def _module(modules: Mapping[str, object], path: str) -> object:
    if path in modules:
        return modules[path]
    for known, module in modules.items():
        if path.startswith(f"{known}.") and (
            below := getattr(module, "__dict__", {}).get("_below")
        ):
            with suppress(ImportError):
                return below(path[len(known) + 1 :])
    return None


def _member(owner: Any, name: str) -> object:
    owner = owner._members if issubclass(type(owner), Placed) else owner
    if issubclass(type(owner), Namespace) and name.isidentifier() and name[0] != "_":
        with suppress(AttributeError):
            return member_at_rest(owner, name)
    return None


def _first_call(tree: Any) -> ast.Call | None:
    """One that nothing runs before, so that the gate's own refusal comes soon enough."""
    statement = next(iter(tree.body), None)
    node = (
        getattr(statement, "value", None) if isinstance(statement, ast.Expr | ast.Assign) else None
    )
    inner = [each for each in ast.walk(node) if isinstance(each, ast.Call)] if node else []
    is_a_chain = all(b in ast.walk(a) for a, b in pairwise(inner)) and len(inner) < 5
    return inner[-1] if inner and is_a_chain else None


def _require_member(owner: Any, name: str, line: int, kind: str) -> None:
    owner = owner._members if issubclass(type(owner), Placed) else owner
    if issubclass(type(owner), Namespace) and "_find" in vars(owner):
        try:
            if name[0] != "_":
                member_at_rest(owner, name)
        except AttributeError as error:
            raise _Mistake(kind, str(error), line) from None
    elif issubclass(type(owner), Namespace) and name not in vars(owner) and name[0] != "_":
        message = f"{owner.__name__} has no attribute {name!r}. {suggest(name, owner.__all__)}"
        raise _Mistake(kind, message, line, _what_it_offers(owner))


def _what_it_offers(owner: Namespace) -> str:
    """The nearest name may be the wrong function, so a small tool's are all listed."""
    specs = [spec for name in owner.__all__ if (spec := spec_of(vars(owner)[name]))]
    if not 0 < len(specs) <= _MOST_SIGNATURES:
        return f"help({owner.__name__}) shows what it offers."
    lines = (f"{owner.__name__}.{spec.signature}\n" for spec in specs)
    return f"It offers:\n{''.join(lines)}help({owner.__name__}) explains them."


def _mismatch(spec: FunctionSpec, call: ast.Call) -> str | None:
    if spec.parameters is None:
        return None
    kinds = {parameter.kind for parameter in spec.parameters}
    slots = [each for each in spec.parameters if each.kind in ("positional", "either")]
    names = [each.name for each in spec.parameters if each.kind in ("either", "keyword")]
    count = sum(not isinstance(argument, ast.Starred) for argument in call.args)
    keywords = [keyword.arg for keyword in call.keywords if keyword.arg is not None]
    if count > len(slots) and "args" not in kinds:
        return f"takes at most {len(slots)} positional arguments, but {count} were given"
    filled = {each.name for each in slots[:count]}
    for keyword in keywords:
        if keyword not in names and "kwargs" not in kinds:
            advice = suggest(keyword, names) if names else "It takes none."
            return f"got an unexpected keyword argument {keyword!r}. {advice}"
        if keyword in names and keyword in filled:
            return f"got multiple values for argument {keyword!r}"
    if count < len(call.args) or len(keywords) < len(call.keywords):
        return None  # what is unpacked may supply the rest
    for each in spec.parameters:
        is_given = each.name in filled or each.name in keywords or each.kind in ("args", "kwargs")
        if each.required and not is_given:
            return f"is missing the required argument {each.name!r}"
    return None
