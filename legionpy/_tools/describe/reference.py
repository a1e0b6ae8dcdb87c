"""A tool as Python text: its source where that is fit to show, and otherwise its signatures."""

from collections.abc import Callable, Iterable, Mapping
from textwrap import indent

from legionpy._tools.call.operation import Operation
from legionpy._tools.define import records
from legionpy._tools.define.callee import VARIADIC, docstring, is_required, type_text
from legionpy._tools.define.definition import ToolDefinition
from legionpy._tools.define.discovery import classes_in, mentioned_classes, returned_classes
from legionpy._tools.define.prose import as_docstring, first_sentence, printable, shorten
from legionpy._tools.define.surface import Entry, OfferedClass

LIMIT = 16_000  # characters for one tool; within the default cap on a step's output
_MORE = '# Shortened. help("{0}.NAME") shows one in full, and help("some words") searches.'


def reference(tool: ToolDefinition) -> str:
    """The fullest form that fits."""
    if tool.show == "source":
        from legionpy._tools.describe.source import tool_source

        if (text := tool_source(tool)) and len(text) <= LIMIT:
            return text
    if len(text := _signatures(tool, str)) <= LIMIT:
        return text
    note = _MORE.format(tool.name)
    if len(text := f"{note}\n{_signatures(tool, first_sentence)}") <= LIMIT:
        return text
    for width in (100, 70, 50, 0):
        if len(text := f"{note}\n{_index(tool, width)}") <= LIMIT:
            return text
    names = ", ".join(path for path in tool.surface.entries if "." not in path)
    return f"{note}\n# {shorten(names, LIMIT - len(note) - 3)}"


def member(tool: ToolDefinition, path: str) -> str:
    """One function, class or constant of a tool."""
    from legionpy._tools.describe.source import member_source

    if path in tool.surface.constants:
        return f"{path} = {tool.surface.constants[path]!r}"
    # A description that was written may be there to keep the source from the model.
    is_open = tool.show == "source" and tool.written_description is None
    if is_open and (text := member_source(tool, path)) and len(text) <= LIMIT:
        return text
    for offered in tool.surface.classes.values():
        if offered.name == path:
            text = class_stub(tool, offered, str)
            return text if len(text) <= LIMIT else class_stub(tool, offered, first_sentence)
    operation = next(each for each in tool.operations.values() if each.entry.path == path)
    return function_stub(operation, lambda doc: shorten(doc, LIMIT))


def shown_classes(tool: ToolDefinition) -> list[OfferedClass]:
    """The classes that are worth reading about: those exported, or else those met in use."""
    surface = tool.surface
    active = [entry for entry in surface.entries.values() if not entry.is_passive]
    pending = [cls for cls, each in surface.classes.items() if each.is_exported]
    if surface.is_filtered:
        pending = [entry.owner for entry in active if entry.owner]

    def met_in(entry: Entry, *, in_body: bool) -> list[type]:
        mentioned = mentioned_classes(entry.callee, in_body=in_body)
        if not surface.home.is_library:
            return mentioned
        # An object that is only ever an argument can't be had, and a mapping arrives as a dict.
        returned = [cls for cls in returned_classes(entry.callee) if not issubclass(cls, Mapping)]
        return [cls for cls in mentioned if cls in returned or cls not in surface.handle_classes]

    for entry in surface.functions:
        pending += met_in(entry, in_body=not surface.home.is_library)
    found: set[type] = set()
    while pending:
        if (cls := pending.pop()) in surface.classes and cls not in found:
            found.add(cls)
            for entry in surface.members(cls):
                pending += met_in(entry, in_body=False)
            if surface.classes[cls].kind == "record":
                pending += (c for h in records.field_hints(cls).values() for c in classes_in(h))
    return [offered for cls, offered in surface.classes.items() if cls in found]


def _operations(tool: ToolDefinition, owner: type | None) -> list[Operation]:
    return [each for each in tool.operations.values() if each.entry.owner is owner]


def _signatures(tool: ToolDefinition, cut: Callable[[str], str]) -> str:
    doc = "" if tool.is_function else cut(tool.doc)
    parts = [
        as_docstring(doc) if doc else "",
        constants_text(tool.surface.constants.items()),
        *(class_stub(tool, offered, cut) for offered in shown_classes(tool)),
        *(function_stub(operation, cut) for operation in _operations(tool, None)),
    ]
    return "\n\n".join(filter(None, parts))


def constants_text(constants: Iterable[tuple[str, object]]) -> str:
    texts = ((name, _literal_text(value)) for name, value in constants)
    return "\n".join(f"{name} = {text if len(text) <= 200 else '...'}" for name, text in texts)


def _literal_text(value: object) -> str:
    if isinstance(value, set) and value:  # sorted, so that the prompt is the same in every process
        return "{" + ", ".join(sorted(map(repr, value))) + "}"
    return repr(value)


def function_stub(operation: Operation, cut: Callable[[str], str]) -> str:
    entry, doc = operation.entry, cut(operation.doc)
    if entry.name.startswith("__") and not getattr(entry.callee.inner, "__doc__", None):
        doc = ""  # not the "Return self==value." that it inherits
    if entry.kind == "property":
        returns = entry.callee.signature.return_annotation
        hint = "Any" if returns is entry.callee.signature.empty else type_text(returns)
        return f"{entry.name}: {hint}{_comment(first_sentence(doc))}"
    if entry.kind == "constructor":
        head, doc = f"def __init__{entry.callee.render(entry.bound, first='self')}", ""
    elif entry.kind == "method":
        head = f"def {entry.name}{entry.callee.render(entry.bound, first='self')}"
    else:
        head = ("@staticmethod\n" if entry.kind == "static" else "") + f"def {operation.signature}"
    return f"{head}:\n{indent(as_docstring(doc), '    ')}" if doc else f"{head}: ..."


def class_stub(tool: ToolDefinition, offered: OfferedClass, cut: Callable[[str], str]) -> str:
    cls, classes = offered.cls, tool.surface.classes
    doc = cut(tool.scrub(docstring(cls)))
    body = [as_docstring(doc) if doc else "", constants_text(offered.constants.items())]
    if offered.kind == "record":
        hints = records.field_hints(cls)
        body += (
            f"{name}: {type_text(hints.get(name, 'Any'))}" for name in records.field_names(cls)[0]
        )
    members = sorted(_operations(tool, cls), key=lambda each: each.entry.kind != "property")
    body += (
        function_stub(each, cut)
        for each in members
        if not (offered.kind == "record" and each.entry.kind == "constructor")
    )
    head = (
        f"@dataclass\nclass {offered.name}" if offered.kind == "record" else f"class {offered.name}"
    )
    if offered.kind == "enum":
        head += "(Enum)"
    elif offered.kind == "exception":
        base = next(b for b in cls.__mro__[1:] if b in classes or b.__module__ == "builtins")
        head += f"({classes[base].name if base in classes else base.__name__})"
    text = "\n".join(filter(None, body))
    return f"{head}:\n{indent(text, '    ')}" if text else f"{head}: ..."


def _index(tool: ToolDefinition, width: int) -> str:
    """A line for each function and class, with only the parameters that it requires."""
    lines = []
    for operation in _operations(tool, None):
        required = [
            each.name
            for each in operation.parameters
            if is_required(each) and each.kind not in VARIADIC
        ]
        names = required + ["..."] * (len(required) < len(operation.parameters))
        about = shorten(first_sentence(operation.doc), width) if width else ""
        lines.append(f"{operation.short_name}({', '.join(names)}){_comment(about)}")
    for offered in shown_classes(tool):
        about = shorten(first_sentence(tool.scrub(docstring(offered.cls))), width) if width else ""
        lines.append(f"class {offered.name}: ...{_comment(about)}")
    return "\n".join(lines)


def _comment(text: str) -> str:
    return f"  # {printable(text)}" if text else ""
