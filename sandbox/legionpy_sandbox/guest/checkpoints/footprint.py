"""What a snippet's source says about the variables that it may read and change."""

import ast
import dis
import re
import unicodedata
from collections.abc import Iterator
from types import CodeType

from legionpy_sandbox.guest.language.names import words

# Among the names that a snippet or a value uses, these stand for more than a variable.
ANY_NAME, CODE, TOOLS = "*", "*code", "*tools"

_WORD = re.compile(r"\w+")
_NOT_AN_ATTRIBUTE = re.compile(r"(?<![.\w])\w+")
_REFLECTION = re.compile(r"(?<![.\w])(eval|exec|globals|locals|(vars|dir)\s*\(\s*\))|import\s*\*")
_MAY_REFLECT = words("eval exec globals locals vars dir import")
_DEPEND_ON_ADDRESSES = words("set frozenset hash id object open")
# Not as in `row.id`, `row["id"]` or `Row(id=1)`.
_AS_A_BUILTIN = re.compile(rf"""(?<![.\w'"])({"|".join(sorted(_DEPEND_ON_ADDRESSES))})\b(?!=\S)""")
_BUILD_SET = dis.opmap["BUILD_SET"]
_CHANGERS = words("""
    add append appendleft byteswap clear copyto discard drop_in_place extend extendleft fill
    fill_diagonal fit fit_predict fit_transform heapify heappop heappush insert insert_column insort
    isetitem itemset next partial_fit place pop popitem popleft put putmask remove resize reverse
    rotate send setattr setdefault setitem shuffle sort update write
    execute executemany executescript
""")


def words_of(text: str) -> set[str]:
    found = set(_WORD.findall(text))
    if not text.isascii():  # as Python reads names
        found.update(_WORD.findall(unicodedata.normalize("NFKC", text)))
    return found


def named_by(source: str, code: CodeType) -> set[str]:
    """The variables that its top level names, and hardly any other word."""
    return set(_NOT_AN_ATTRIBUTE.findall(source)).intersection(code.co_names)


def reflects(source: str, mentioned: set[str]) -> bool:
    """Whether it may use variables that it doesn't name."""
    return not _MAY_REFLECT.isdisjoint(mentioned) and bool(_REFLECTION.search(source))


def may_depend_on_addresses(source: str, code: CodeType, mentioned: set[str]) -> bool:
    is_named = not _DEPEND_ON_ADDRESSES.isdisjoint(mentioned) and _AS_A_BUILTIN.search(source)
    return bool(is_named) or _builds_a_set(code)


def _builds_a_set(code: CodeType) -> bool:
    if _BUILD_SET in code.co_code[::2]:
        return True
    return any(_builds_a_set(each) for each in code.co_consts if type(each) is CodeType)


class Footprint:
    """Looks closer, which is worth its time only where a variable is costly to save."""

    def __init__(self, tree: ast.Module) -> None:
        self.read: set[str] = set()  # perhaps before the snippet has bound them
        self.bound: set[str] = set()
        self.changed: set[str] = set()  # the names through which it seems to change something
        self._last = tree.body[-1] if tree.body else None
        self._block(tree.body, set())

    def _block(self, nodes: list[ast.stmt], known: set[str]) -> None:
        for node in nodes:
            self._visit(node, known)

    def _visit(self, node: ast.AST, known: set[str]) -> None:
        """In the order of running. `known` has the names that are sure to be bound by then."""
        self.changed.update(self._changed_by(node))
        match node:
            case ast.Name(name, ast.Store()):
                self.bound.add(name)
                known.add(name)
            case ast.Name(name, context):
                self.bound.update([name] * (type(context) is ast.Del))
                self.read.update([name] * (name not in known))
            case ast.Constant(str(text)):
                self.read |= words_of(text) - known
            case ast.Assign(targets, value):
                self._each([value, *targets], known)
            case ast.AugAssign(ast.Name(name) as target, _, value):
                self._each([ast.Name(name, ast.Load()), value, target], known)
            case ast.With() | ast.withitem() | ast.Tuple() | ast.Expr():
                self._each(list(ast.iter_child_nodes(node)), known)
            case ast.For(target, items, body, otherwise):
                self._visit(items, known)
                self._each([target, *body], known.copy())
                self._each([*otherwise], known.copy())
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                loops = [part for n in node.generators for part in (n.iter, n.target, *n.ifs)]
                rest = [n for n in ast.iter_child_nodes(node) if type(n) is not ast.comprehension]
                self._each([*loops, *rest], known.copy())
            case _:
                self._unordered(node, known)

    def _each(self, nodes: list[ast.AST], known: set[str]) -> None:
        for node in nodes:
            self._visit(node, known)

    def _unordered(self, node: ast.AST, known: set[str]) -> None:
        """Any part may be skipped, so what it binds counts only within it."""
        for field, part in ast.iter_fields(node):
            if isinstance(part, ast.AST):
                self._visit(part, known.copy())
            elif type(part) is list and part and isinstance(part[0], ast.stmt):
                self._block(part, known.copy())
            elif type(part) is list:
                for each in part:
                    if isinstance(each, ast.AST):
                        self._visit(each, known.copy())
            elif type(part) is str and field in ("name", "asname", "arg", "rest"):
                self.bound.update([part.partition(".")[0]] * (type(node) is not ast.keyword))

    def _changed_by(self, node: ast.AST) -> Iterator[str]:
        match node:
            case (
                ast.Subscript(ctx=ast.Store() | ast.Del())
                | ast.Attribute(ctx=ast.Store() | ast.Del())
            ):
                yield _root_of(node)
            case ast.AugAssign(target):
                yield _root_of(target)
            case ast.Expr(ast.Call(ast.Name("print" | "final_answer"))):
                pass
            case ast.Expr(ast.Call(function, arguments)) if node is not self._last:
                yield from map(_root_of, (function, *arguments[:1]))  # it is called for an effect
            case ast.Call(function, arguments, keywords):
                name = getattr(function, "attr", None) or getattr(function, "id", "")
                if name in _CHANGERS or any(each.arg == "inplace" for each in keywords):
                    yield from map(_root_of, (function, *arguments[:1]))
                yield from (_root_of(each.value) for each in keywords if each.arg == "out")


def _root_of(node: ast.AST) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""
