"""Cutting and masking source text in place, so that its comments and layout survive."""

import ast
import io
import re
import tokenize
from collections.abc import Callable, Collection
from itertools import accumulate

import astor

from legionpy._tools.define import syntax
from legionpy._tools.define.callee import written_defaults
from legionpy._tools.define.masking import MASK, is_named_secret, is_secret_name, mask_credentials
from legionpy._tools.define.prose import without_parameters


class Editor:
    """Collects edits to one file. An edit inside the span of another is dropped."""

    def __init__(self, source: syntax.SourceFile) -> None:
        self._data = source.text.encode()  # the tree counts columns in UTF-8 bytes
        self._lines = self._data.splitlines(keepends=True)
        self._starts = [0, *accumulate(map(len, self._lines))]
        self._edits: list[tuple[int, int, str]] = []

    def _span(self, node: ast.AST) -> tuple[int, int]:
        assert isinstance(node, ast.stmt | ast.expr | ast.arg)
        return (
            self._starts[node.lineno - 1] + node.col_offset,
            self._starts[(node.end_lineno or 0) - 1] + (node.end_col_offset or 0),
        )

    def text_of(self, node: ast.AST) -> str:
        start, end = self._span(node)
        return self._data[start:end].decode()

    def replace(self, node: ast.AST, text: str) -> None:
        self._edits.append((*self._span(node), text))

    def cut(self, node: ast.stmt, *, leave_body: bool = False) -> None:
        """Removes a statement with its decorators, the comment above it and the gap below."""
        first, last = syntax.first_line(node) - 1, node.end_lineno or 0
        start, end = self._span(node)
        before = self._data[self._starts[node.lineno - 1] : start]
        after = self._data[end : self._starts[last]].strip()
        if before.strip() or (after and not after.startswith(b"#")):
            self._edits.append((start, end, "..."))  # it shares its line
            return
        while first and self._lines[first - 1].lstrip().startswith(b"#"):
            first -= 1
        is_set_apart = not first or not self._lines[first - 1].strip()
        while (
            is_set_apart and not leave_body and self._lines[last:] and not self._lines[last].strip()
        ):
            last += 1
        filler = f"{before.decode()}...\n" if leave_body else ""
        self._edits.append((self._starts[first], self._starts[last], filler))

    def hide_parameters(self, node: syntax.Definition, names: Collection[str]) -> None:
        if isinstance(node, ast.ClassDef):
            return
        written = written_defaults(node.args)
        if not any(argument.arg in names for argument, _ in written):
            return
        start, end = self._parameter_span(node)
        source = syntax.SourceFile(f"def f({ast.unparse(_without(node, names))}): 0")
        masker = Editor(source)
        masker.mask(source.tree, str)
        self._edits.append((start, end, masker.render(source.tree)[len("def f(") : -len("): 0")]))
        if ast.get_docstring(node) is not None:
            text = self.text_of(node.body[0])
            body, closing = text[:-3], text[-3:]
            if closing in ('"""', "'''") and (kept := without_parameters(body, names)) != body:
                self.replace(node.body[0], mask_credentials(kept) + closing)

    def _parameter_span(self, node: syntax.FunctionNode) -> tuple[int, int]:
        start, end = self._span(node)
        text = self._data[start:end].decode()
        line_starts = [0, *accumulate(len(line) + 1 for line in text.split("\n"))]
        depth = opening = 0
        for token in tokenize.generate_tokens(io.StringIO(text).readline):
            if token.type != tokenize.OP:
                continue
            at = start + len(text[: line_starts[token.start[0] - 1] + token.start[1]].encode())
            if token.string in "([{":
                opening = opening if depth else at + 1
                depth += 1
            elif token.string in ")]}":
                depth -= 1
                if not depth and token.string == ")":
                    return opening, at
        raise AssertionError("a def has parameters")

    def mask(self, node: ast.AST, scrub: Callable[[str], str]) -> None:
        """Masks the literals in `node` that look like credentials, or that `scrub` changes."""
        for literal, is_secret in _Literals(node).found:
            written = self.text_of(literal)
            value = literal.value if isinstance(literal, ast.Constant) else written
            text = value.decode("latin-1") if isinstance(value, bytes) else str(value)
            if is_secret and text:
                self.replace(literal, f'"{MASK}"')
            elif (masked := mask_credentials(scrub(text), random_looking=True)) != text:
                # Where it can, this keeps the literal as written, with its quotes and lines.
                shown = written.replace(text, masked) if text in written else repr(masked)
                self.replace(literal, shown)

    def render(self, node: ast.AST) -> str:
        start, end = 0, len(self._data)
        if isinstance(node, ast.stmt):
            start = self._starts[syntax.first_line(node) - 1]
            end = self._starts[node.end_lineno or 0]
        parts: list[str] = []
        at = start
        for begin, finish, text in sorted(self._edits, key=lambda edit: (edit[0], -edit[1])):
            if at <= begin < end:
                parts += self._data[at:begin].decode(), text
                at = finish
        parts.append(self._data[at:end].decode())
        margin = getattr(node, "col_offset", 0)
        return re.sub(rf"(?m)^[ \t]{{{margin}}}", "", "".join(parts))


def _without(node: syntax.FunctionNode, names: Collection[str]) -> ast.arguments:
    old = node.args
    defaults = dict(written_defaults(old))

    def kept(arguments: list[ast.arg]) -> list[ast.arg]:
        return [each for each in arguments if each.arg not in names]

    positional = kept([*old.posonlyargs, *old.args])
    return ast.arguments(
        posonlyargs=kept(old.posonlyargs),
        args=kept(old.args),
        vararg=old.vararg,
        kwonlyargs=kept(old.kwonlyargs),
        kw_defaults=[defaults[each] for each in kept(old.kwonlyargs)],
        kwarg=old.kwarg,
        defaults=[default for each in positional if (default := defaults[each])],
    )


def _label(node: ast.AST | None) -> str:
    """The name that an expression gives to what is assigned to it or compared with it."""
    if isinstance(node, ast.Subscript):
        return _label(node.slice)
    if isinstance(node, ast.Constant):
        return node.value if isinstance(node.value, str) else ""
    return str(getattr(node, "id", None) or getattr(node, "attr", ""))


class _Literals(astor.TreeWalk):  # type: ignore[misc]
    """Finds the string literals in a tree, and whether each is given a credential's name."""

    def init_found(self) -> None:
        self.found: list[tuple[ast.expr, bool]] = []
        self.secrets: set[ast.AST] = set()

    def _name(self, name: str | None, value: ast.AST | None) -> None:
        if isinstance(value, ast.Constant) and isinstance(value.value, str):
            if is_named_secret(name or "", value.value):
                self._mark(value)
        elif value is not None and is_secret_name(name or ""):
            self._mark(value)

    def _mark(self, node: ast.AST) -> None:
        if isinstance(node, ast.Call):
            # In os.environ.get("KEY", "default"), the first argument only says where to look.
            is_lookup = re.search(r"(?i)get|env|pop|open|read|load|config", _label(node.func))
            parts: list[ast.AST] = [*node.args[bool(is_lookup) :]]
            parts += (each.value for each in node.keywords if each.arg == "default")
            if isinstance(node.func, ast.Attribute):
                parts.append(node.func.value)
        elif isinstance(node, ast.Dict):
            parts = [*node.values]
        elif isinstance(node, ast.Subscript | ast.JoinedStr | ast.Compare):
            parts = []
        else:
            self.secrets.add(node)
            parts = list(ast.iter_child_nodes(node))
        for part in parts:
            self._mark(part)

    def pre_Assign(self) -> None:
        node = self.cur_node
        for target in getattr(node, "targets", None) or [node.target]:
            if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
                for name, value in zip(target.elts, node.value.elts, strict=False):
                    self._name(_label(name), value)
            self._name(_label(target), node.value)

    pre_AnnAssign = pre_AugAssign = pre_NamedExpr = pre_Assign

    def pre_keyword(self) -> None:
        self._name(self.cur_node.arg, self.cur_node.value)

    def pre_arguments(self) -> None:
        for argument, default in written_defaults(self.cur_node):
            self._name(argument.arg, default)

    def pre_Dict(self) -> None:
        for key, value in zip(self.cur_node.keys, self.cur_node.values, strict=True):
            self._name(_label(key), value)

    def pre_Compare(self) -> None:
        node = self.cur_node
        if isinstance(node.ops[0], ast.Eq | ast.NotEq) and not isinstance(node.left, ast.Constant):
            self._name(_label(node.left), node.comparators[0])

    def pre_Call(self) -> None:
        function, arguments = _label(self.cur_node.func), self.cur_node.args
        if len(arguments) == 2 and isinstance(arguments[0], ast.Constant):
            self._name(_label(arguments[0]), arguments[1])  # getenv("TOKEN", "default")
        if arguments and re.search(r"(?i)^secret|^login$|basicauth$", function):
            self._mark(arguments[-1])

    def pre_Constant(self) -> None:
        if isinstance(self.cur_node.value, str | bytes):
            self.found.append((self.cur_node, self.cur_node in self.secrets))

    def pre_JoinedStr(self) -> bool:
        self.found.append((self.cur_node, False))
        return True  # before Python 3.12 its parts have no positions of their own
