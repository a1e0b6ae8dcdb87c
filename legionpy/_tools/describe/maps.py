"""Pages for what is too large to show whole. Each is short, and says how to get to the rest."""

import re
from collections.abc import Callable, Iterable, Mapping
from textwrap import wrap

from legionpy._tools.call.toolbox import CallableTool
from legionpy._tools.define import records, routes
from legionpy._tools.define.callee import docstring
from legionpy._tools.define.prose import as_docstring, first_sentence, printable, shorten
from legionpy._tools.define.routes import Absent, Place
from legionpy._tools.define.surface import OfferedClass, Surface
from legionpy._tools.describe.lookups import names_offered

_ROOM = 6_000  # characters for one kind of member
_MOST_DESCRIBED = 60
_MOST_GROUPS = 60
About = Callable[[], str]


def of_place(tool: CallableTool, place: Place, prefix: str = "") -> str:
    """A module or a sub-client. With a `prefix`, only the members whose names start so."""
    title = f"{tool.name}.{place.path}".rstrip(".")
    names = names_offered(tool, place)
    if place.kind == "module" and tool.surface.home.is_library and not tool.surface.is_closed:
        names += submodules(tool, place)
    kinds: dict[str, dict[str, About]] = {}
    for name in dict.fromkeys(name for name in names if name.startswith(prefix)):
        kind, about = _glance(tool, place, name)
        if kind:
            kinds.setdefault(kind, {})[name] = about
    doc = "" if prefix or place.value is None else _opening(tool, place)
    order = ("Submodules", "Sub-clients", "Functions", "Classes", "Exceptions", "Values", "More")
    return _page(title, doc, {kind: kinds[kind] for kind in order if kind in kinds}, prefix)


def submodules(tool: CallableTool, place: Place) -> list[str]:
    found = routes.submodule_names(place.value)
    return [n for n in found if f"{place.path}.{n}".lstrip(".") not in tool.surface.excluded]


def _opening(tool: CallableTool, place: Place) -> str:
    doc = docstring(place.value if place.kind == "module" else type(place.value))
    return shorten(tool.scrub(re.sub(r"(?m)^[=~*-]{3,}\n", "", doc)), 400)


def _glance(tool: CallableTool, place: Place, name: str) -> tuple[str, About]:
    """What kind of member it is, as far as that shows without loading or reading it."""
    path, holder = f"{place.path}.{name}".lstrip("."), place.value
    if tool.surface.home.is_library and not tool.surface.is_closed:
        if place.kind == "module" and name not in vars(holder):
            return "Submodules" if name in routes.submodule_names(holder) else "More", str
        if place.kind == "module" and isinstance(cls := vars(holder)[name], type):
            is_error = records.kind_of(cls) == "exception"
            return "Exceptions" if is_error else "Classes", lambda: docstring(cls)
        defined = getattr(type(holder), name, None) if place.kind == "object" else None
        if (
            place.kind == "object"
            and name not in getattr(holder, "__dict__", ())
            and not routes.is_routine(defined, name)
        ):
            return (
                "More",
                lambda: (
                    docstring(
                        getattr(defined, "func", None)
                        or getattr(defined, "fget", None)
                        or Absent.__init__
                    )
                    if defined
                    else ""
                ),
            )
    try:
        found = tool.reach.find(path)
    except Absent:
        return "", str
    value = found.place.value
    if found.place.kind == "class":
        is_error = records.kind_of(value) == "exception"
        return "Exceptions" if is_error else "Classes", lambda: docstring(value)
    if found.place.kind == "function" and (callee := found.callee):
        return "Functions", lambda: tool.doc_of(callee)
    if found.place.kind == "module":
        return "Submodules", lambda: docstring(value) if value else ""
    is_sub_client = found.place.kind == "object" and place.kind == "object"
    return "Sub-clients" if is_sub_client else "Values", str


def of_class(tool: CallableTool, part: Surface, offered: OfferedClass, prefix: str = "") -> str:
    kinds: dict[str, dict[str, About]] = {"Methods": {}, "Attributes": {}}
    head = f"class {offered.cls.__name__}"
    for operation in tool.operations_of(offered.cls, part):
        if operation.kind == "constructor":
            head += shorten(operation.callee.render(), 1000)
        elif operation.member.startswith(prefix) and not operation.member.startswith("_"):
            kind = "Attributes" if operation.kind == "property" else "Methods"
            kinds[kind][operation.member] = lambda each=operation: each.doc  # type: ignore[misc]
    constants = [name for name in offered.constants if name.startswith(prefix)]
    fields = records.field_names(offered.cls)[0] if offered.kind == "record" else ()
    kinds["Attributes"] |= {name: str for name in (*fields, *constants) if name.startswith(prefix)}
    doc = "" if prefix else shorten(tool.scrub(docstring(offered.cls)), 1200)
    title = f"{tool.name}.{offered.route or offered.name}"
    return f"{head}\n{_page(title, doc, {k: v for k, v in kinds.items() if v}, prefix)}"


def _page(title: str, doc: str, kinds: Mapping[str, Mapping[str, About]], prefix: str) -> str:
    parts = [as_docstring(doc)] if doc else []
    room = min(_ROOM, 2 * _ROOM // max(len(kinds), 1))
    parts += (f"# {kind}:\n{_listing(members, room, prefix)}" for kind, members in kinds.items())
    more = f'# help("{title}.NAME") shows one, and help("some words") searches.'
    if any("*" in part for part in parts[bool(doc) :]):
        more += f' help("{title}.ab*") lists those that start with ab.'
    return "\n".join([*parts, more] if kinds else [*parts, "# Nothing is on offer here."])


def _listing(members: Mapping[str, About], room: int, prefix: str) -> str:
    if len(members) <= _MOST_DESCRIBED:
        about = {name: shorten(first_sentence(read()), 70) for name, read in members.items()}
        lines = [f"{n}  # {printable(text).replace('*', '')}" for n, text in about.items() if text]
        text = "\n".join([*lines, *_packed(name for name in about if not about[name])])
        if len(text) <= room:
            return text
    if len(text := "\n".join(_packed(members))) <= room:
        return text
    return "\n".join(_packed(_groups(list(members), len(prefix))))


def _groups(names: list[str], known: int) -> list[str]:
    """By their first words where that gives few groups, and else by their first letters."""
    for start in (r"_?[A-Za-z][a-z]*_?", r".?.?", r".?"):
        groups: dict[str, list[str]] = {}
        for name in names:
            head = re.match(start, name[known:])
            groups.setdefault(name[: known + (head.end() if head else 0)], []).append(name)
        if len(groups) <= 3 * _MOST_GROUPS:
            break
    return [
        within[0] if len(within) == 1 else f"{head}* ({len(within)})"
        for head, within in sorted(groups.items())
    ]


def _packed(names: Iterable[str]) -> list[str]:
    text = ", ".join(name.replace(" ", "\0") for name in names)
    return [line.replace("\0", " ") for line in wrap(text, 200, break_long_words=False)]
