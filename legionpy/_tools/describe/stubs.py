"""A tool as signatures and docstrings, for where its source is missing or not fit to show."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from textwrap import indent

from legionpy._tools.call.operation import Operation
from legionpy._tools.call.toolbox import CallableTool
from legionpy._tools.define import orms, records
from legionpy._tools.define.callee import Callee, docstring, is_required, type_text
from legionpy._tools.define.classes import mentioned_classes, returned_classes
from legionpy._tools.define.masking import is_secret_name
from legionpy._tools.define.names import is_legal
from legionpy._tools.define.prose import as_docstring, first_sentence, printable, shorten
from legionpy._tools.define.provenance import is_library, reachable
from legionpy._tools.define.records import field_classes
from legionpy._tools.define.surface import OfferedClass
from legionpy._tools.define.syntax import literal_text

_GO_WITHOUT_SAYING = ("__repr__", "__str__", "__format__", "__hash__", "__ne__", "__setattr__")


def shown_classes(tool: CallableTool) -> list[OfferedClass]:
    """The classes that are worth reading about: those exported, or else those met in use."""
    surface = tool.surface
    start = [cls for cls, each in surface.classes.items() if each.is_exported]
    if surface.is_filtered:
        start = [c.owner for c in surface.callees.values() if c.owner and not c.is_passive]

    def met_in(callee: Callee, *, in_body: bool) -> list[type]:
        mentioned = mentioned_classes(callee, in_body=in_body)
        if not surface.home.is_library:
            return mentioned
        # An object that is only ever an argument can't be had, and a mapping arrives as a dict.
        returned = [cls for cls in returned_classes(callee) if not issubclass(cls, Mapping)]
        return [cls for cls in mentioned if cls in returned or records.kind_of(cls) != "handle"]

    def leads_to(cls: type) -> Iterator[type]:
        for callee in surface.members(cls):
            yield from met_in(callee, in_body=False)
        if surface.classes[cls].kind == "record":
            yield from field_classes(cls)
        yield from (each for each in vars(cls).values() if isinstance(each, type))

    for callee in surface.functions:
        start += met_in(callee, in_body=not surface.home.is_library)
    found = reachable(start, lambda cls: leads_to(cls) if cls in surface.classes else ())
    return [offered for cls, offered in surface.classes.items() if cls in found]


def signatures(tool: CallableTool, cut: Callable[[str], str]) -> str:
    doc = "" if tool.is_function else cut(tool.doc)
    parts = [
        as_docstring(doc) if doc else "",
        constants_text(tool.surface.constants.items()),
        *(class_stub(tool, offered, cut) for offered in shown_classes(tool)),
        *(function_stub(operation, cut) for operation in tool.operations_of(None)),
    ]
    return "\n\n".join(filter(None, parts))


def constants_text(constants: Iterable[tuple[str, object]]) -> str:
    texts = ((name, literal_text(value)) for name, value in constants)
    return "\n".join(f"{name} = {text if len(text) <= 200 else '...'}" for name, text in texts)


def function_stub(operation: Operation, cut: Callable[[str], str]) -> str:
    callee, doc = operation.callee, cut(operation.doc)
    if callee.name.startswith("__") and not getattr(callee.inner, "__doc__", None):
        doc = ""  # not the "Return self==value." that it inherits
    if callee.kind == "property":
        returns = callee.signature.return_annotation
        hint = "Any" if returns is callee.signature.empty else type_text(returns)
        return f"{callee.name}: {hint}{_comment(first_sentence(doc))}"
    if callee.kind == "constructor":
        head, doc = f"def __init__{callee.render(with_self=True)}", ""
    elif callee.kind == "method":
        head = f"def {callee.name}{callee.render(with_self=True)}"
    else:
        head = ("@staticmethod\n" if callee.kind == "static" else "") + f"def {operation.signature}"
        head = f"# {operation.name}\n{head}" if "." in callee.path and not callee.owner else head
    return f"{head}:\n{indent(as_docstring(doc), '    ')}" if doc else f"{head}: ..."


def class_stub(tool: CallableTool, offered: OfferedClass, cut: Callable[[str], str]) -> str:
    cls, classes = offered.cls, tool.surface.classes
    doc = cut(tool.scrub(docstring(cls)))
    body = [as_docstring(doc) if doc else "", constants_text(offered.constants.items())]
    if offered.kind == "record":
        hints = records.field_hints(cls)
        body += (f"{name}: {type_text(hints.get(name, 'Any'))}" for name in _shown_fields(cls))
    members = sorted(tool.operations_of(cls), key=lambda each: each.kind != "property")
    is_standard = offered.is_sibling or is_library(str(cls.__module__))  # as Python's protocols go
    body += (
        function_stub(each, cut)
        for each in members
        if not (offered.kind == "record" and each.kind == "constructor")
        if not (is_standard and each.member in _GO_WITHOUT_SAYING)
    )
    head = f"class {offered.name.rpartition('.')[2]}"
    if offered.kind == "record" and not orms.is_row_class(cls):
        head = f"@dataclass\n{head}"
    elif offered.kind == "enum":
        head += "(Enum)"
    elif offered.kind == "exception":
        base = next(b for b in cls.__mro__[1:] if b in classes or b.__module__ == "builtins")
        head += f"({classes[base].name if base in classes else base.__name__})"
    text = "\n".join(filter(None, body))
    return f"{head}:\n{indent(text, '    ')}" if text else f"{head}: ..."


def typed_dict_stub(tool: CallableTool, cls: type) -> str:
    hints = records.annotations(cls).items()
    keys = "\n".join(f"    {name}: {shorten(type_text(hint), 200)}" for name, hint in hints)
    return tool.scrub(f"class {cls.__name__}(TypedDict):  # pass a dict\n{keys or '    ...'}")


def _shown_fields(cls: type) -> list[str]:
    table = orms.table_of(cls) if orms.is_row_class(cls) else None
    relations = (*table.to_one, *table.to_many) if table else ()
    names = (*records.field_names(cls)[0], *(n for n in relations if not is_secret_name(n)))
    return [name for name in dict.fromkeys(names) if is_legal(name)]


def index(tool: CallableTool, width: int) -> str:
    """A line for each function and class, with only the parameters that it requires."""
    lines = []
    for operation in tool.operations_of(None):
        required = [each.name for each in operation.parameters if is_required(each)]
        names = required + ["..."] * (len(required) < len(operation.parameters))
        about = shorten(first_sentence(operation.doc), width) if width else ""
        name = operation.callee.path if "." in operation.callee.path else operation.short_name
        lines.append(f"{name}({', '.join(names)}){_comment(about)}")
    for offered in shown_classes(tool):
        about = shorten(first_sentence(tool.scrub(docstring(offered.cls))), width) if width else ""
        lines.append(f"class {offered.name}: ...{_comment(about)}")
    return "\n".join(lines)


def _comment(text: str) -> str:
    return f"  # {printable(text)}" if text else ""
