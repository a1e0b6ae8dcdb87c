"""A tool's source, less what the model can't call and must not see."""

import ast
import inspect
import re
import sys
from collections.abc import Collection, Mapping
from types import ModuleType

from legionpy._tools.call.operation import Operation
from legionpy._tools.call.toolbox import CallableTool
from legionpy._tools.define import adoption, orms, syntax
from legionpy._tools.define.callee import Callee, docstring
from legionpy._tools.define.definition import DefinedTool
from legionpy._tools.define.discovery import own_bases
from legionpy._tools.define.masking import mask_credentials
from legionpy._tools.define.prose import as_docstring
from legionpy._tools.define.surface import OfferedClass
from legionpy._tools.describe import stubs
from legionpy._tools.describe.editing import Editor


def tool_source(tool: CallableTool) -> str | None:
    """None if there is no source to show."""
    functions, classes = tool.operations_of(None), stubs.shown_classes(tool)
    if tool.is_module:
        parts = _package_parts(tool, functions, classes)
    elif tool.is_function:
        parts = [*(class_source(tool, each) for each in classes), *map(function_source, functions)]
    else:
        parts = _object_parts(tool, classes)
    if parts and any(orms.is_row_class(each.cls) for each in classes):
        parts.append("# A query's rows arrive as a list: filter, sort and sum them in Python.")
    return "\n\n\n".join(part.strip("\n") for part in parts if part) + "\n" if parts else None


def _package_parts(
    tool: CallableTool, functions: list[Operation], classes: list[OfferedClass]
) -> list[str]:
    """The module, then each of its submodules that still offers something."""
    parts: list[str] = []
    for path, module in {"": tool.target, **tool.surface.submodules}.items():
        prefix = f"{path}.".lstrip(".")
        own = [each for each in functions if each.callee.path.rpartition(".")[0] == path]
        defined = [each for each in classes if each.cls.__module__ == module.__name__]
        if path and not (own or defined):
            continue
        found = _module_parts(tool, module, prefix, own, defined)
        if found is None:
            return []
        parts += [f"# The submodule {tool.name}.{path}\n{found[0]}", *found[1:]] if path else found
        functions = [each for each in functions if each not in own]
        classes = [each for each in classes if each not in defined]
    return [
        *parts,
        *(class_source(tool, each) for each in classes),
        *map(function_source, functions),
    ]


def _module_parts(
    tool: CallableTool,
    module: ModuleType,
    prefix: str,
    functions: list[Operation],
    classes: list[OfferedClass],
) -> list[str] | None:
    source = syntax.module_source(module)
    if source is None:
        return [""] if tool.surface.submodules else None
    written = {n.name for n in syntax.statements(source.tree) if isinstance(n, syntax.Definition)}
    inside = (
        (name.removeprefix(prefix), each)
        for name, each in tool.surface.constants.items()
        if name.startswith(prefix)
    )
    constants = [(name, each) for name, each in inside if "." not in name]
    if tool.surface.home.is_library or not written:
        # A library's imports and private helpers are of no use to the model, and nor is a facade.
        written, doc = set(), tool.scrub(docstring(module))
        parts = [as_docstring(doc) if doc else "", stubs.constants_text(constants)]
    else:
        view = _View(tool, source)
        hidden = {
            name.removeprefix(prefix) for name in _unreadable(tool) if name.startswith(prefix)
        }
        view.trim(source.tree, {each.member: each.callee for each in functions}, hidden)
        assigned = syntax.literal_assignments(source.tree, True)
        elsewhere = [pair for pair in constants if pair[0] not in assigned]
        parts = [view.render(source.tree), stubs.constants_text(elsewhere)]
    outermost = (each for each in classes if each.cls.__qualname__.partition(".")[0] not in written)
    unwritten = (each for each in functions if each.imported or each.short_name not in written)
    return [
        *parts,
        *(class_source(tool, each) for each in outermost),
        *map(function_source, unwritten),
    ]


def _unreadable(tool: CallableTool) -> set[str]:
    """The assignments to cut: what was excluded, a Tool's options, other frameworks' tools."""
    return {*tool.surface.excluded, *tool.hidden, *adoption.holders(tool)}


def _object_parts(tool: CallableTool, classes: list[OfferedClass]) -> list[str]:
    bases = own_bases(tool.target, tool.surface.home)
    places = [syntax.locate(base) for base in reversed(bases)]
    if tool.surface.home.is_library or not all(places):
        return []
    nested = tuple(f"{base.__qualname__}." for base in bases)
    parts = [
        class_source(tool, each) for each in classes if not each.cls.__qualname__.startswith(nested)
    ]
    for source, node in filter(None, places):
        view = _View(tool, source)
        view.trim(
            node, {callee.path: callee for callee in tool.surface.functions}, _unreadable(tool)
        )
        parts.append(view.render(node))
    if tool.name != type(tool.target).__name__:
        parts.append(f"{tool.name} = {type(tool.target).__name__}(...)")
    apart = (each for each in tool.operations_of(None) if each.imported or each.callee.holders)
    return [*parts, *map(function_source, apart)]


def function_source(operation: Operation) -> str:
    callee = operation.callee
    place = syntax.locate(callee.inner)
    is_bare = operation.name == operation.tool.name
    is_as_written = (
        place is not None
        and place[1].name == operation.short_name
        and operation.imported is None
        and not callee.refind
        # A partial or a bound method is called with fewer arguments than its source has.
        and not (is_bare and inspect.ismethod(callee.function))
        and not hasattr(callee.function, "keywords")
    )
    if place is None or not is_as_written:
        return stubs.function_stub(operation, str)
    view = _View(operation.tool, place[0])
    view.editor.hide_parameters(place[1], callee.bound)
    place_note = f"# {operation.name}\n" if "." in callee.path and not callee.owner else ""
    return place_note + view.render(place[1])


def class_source(tool: CallableTool, offered: OfferedClass) -> str:
    place = syntax.locate(offered.cls)
    home = tool.surface.home
    inherits = any(
        base in tool.surface.classes or home.owns(base) for base in offered.cls.__mro__[1:]
    )
    if place is None or home.is_library or not home.owns(offered.cls) or inherits:
        return stubs.class_stub(tool, offered, str)
    view = _View(tool, place[0])
    view.trim_class(place[1], offered)
    return view.render(place[1])


class _View:
    def __init__(self, tool: DefinedTool, source: syntax.SourceFile) -> None:
        self.tool = tool
        self.editor = Editor(source)
        self.classes = {
            each.cls.__name__: each
            for each in tool.surface.classes.values()
            if syntax.module_source(sys.modules.get(each.cls.__module__)) is source
        }
        self.cut: set[ast.stmt] = set()

    def trim(self, scope: ast.AST, callees: Mapping[str, Callee], hidden: Collection[str]) -> None:
        """Cuts the public definitions of one scope that aren't among `callees`."""
        private = []
        for node in syntax.statements(scope):
            if isinstance(node, ast.ClassDef) and node.name in self.classes:
                self.trim_class(node, self.classes[node.name])
            elif isinstance(node, syntax.Definition):
                if node.name in callees and node.name not in hidden:
                    self.editor.hide_parameters(node, callees[node.name].bound)
                elif node.name.startswith("_") and node.name not in hidden:
                    private.append(node)
                elif not self._is_only_a_type(node):
                    self.cut.add(node)
            elif any(name in hidden for name in syntax.assigned_names(node)) or _is_main(node):
                self.cut.add(node)
        if self.tool.surface.is_filtered:
            self._cut_unused(scope, private)
        for parent in (scope, *syntax.statements(scope)):
            if parent is scope or not isinstance(parent, syntax.Definition):
                self._apply_cuts(parent)

    def _is_only_a_type(self, node: syntax.Definition) -> bool:
        """A TypedDict or a base class isn't offered, but explains what is."""
        if not isinstance(node, ast.ClassDef) or node.name in self.tool.surface.excluded:
            return False
        bases = {base.__name__ for cls in self.tool.surface.classes for base in cls.__mro__}
        has_methods = any(isinstance(each, syntax.FunctionNode) for each in node.body)
        return not has_methods or node.name in bases

    def _cut_unused(self, scope: ast.AST, private: list[syntax.Definition]) -> None:
        """The helpers of a function that was cut would give it away."""
        unused = {node for node in private if not node.name.startswith("__")}
        pending: list[ast.AST] = [scope]
        while pending:
            node = pending.pop()
            name = getattr(node, "id", None) or getattr(node, "attr", None)
            used = {each for each in unused if each.name == name}
            unused -= used
            pending += used
            pending += (
                c for c in ast.iter_child_nodes(node) if c not in unused and c not in self.cut
            )
        self.cut |= unused

    def _apply_cuts(self, parent: ast.AST) -> None:
        blocks = [getattr(parent, name, []) for name in ("body", "orelse", "finalbody")]
        for block in blocks + [handler.body for handler in getattr(parent, "handlers", ())]:
            is_emptied = self.cut.issuperset(block) and not isinstance(parent, ast.Module)
            for node in block:
                if node in self.cut:
                    self.editor.cut(node, leave_body=is_emptied and node is block[0])

    def trim_class(self, node: syntax.Definition, offered: OfferedClass) -> None:
        members = {each.defined_as: each for each in self.tool.surface.members(offered.cls)}
        is_sealed = offered.kind == "handle" and offered.is_exported and "__init__" not in members
        if offered.kind != "exception":
            self.trim(node, members, ["__init__"] if is_sealed else [])

    def render(self, node: ast.AST) -> str:
        self.editor.mask(node, self.tool.scrub)
        # Comments aren't in the tree, and a credential is often left in one.
        return re.sub(r"#.*", lambda comment: self._comment(comment[0]), self.editor.render(node))

    def _comment(self, text: str) -> str:
        return mask_credentials(self.tool.scrub(text), random_looking=True)


def _is_main(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"
