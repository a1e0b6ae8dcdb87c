"""What the model reads: the prompt's section on tools, and the answers of help()."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Literal

from legionpy._tools.call.operation import Operation
from legionpy._tools.define.options import paths_of
from legionpy._tools.define.prose import fenced, first_sentence, shorten
from legionpy._tools.define.routes import Absent
from legionpy._tools.describe import stubs
from legionpy._tools.describe.exploring import Lead, follow, leads
from legionpy._tools.describe.search import Index, searched_text
from legionpy._tools.describe.tool import SandboxInfo, ToolDefinition
from legionpy._tools.describe.topics import Topic, topics_of

_Match = Operation | Lead | Topic
TOPIC_CHARS = 2_000
_MATCHES = 5
_FEW = 25
_SIGNATURE_CHARS = 1_000
HOW_TO_READ = (
    'Before you use a tool, read about it: help("name") shows a tool, help("name.function") one '
    'function, and help("any other words") searches them all.'
)


class Manual:
    def __init__(
        self, tools: Sequence[ToolDefinition], listed: Collection[str], info: SandboxInfo
    ) -> None:
        self._tools = {tool.name: tool for tool in tools}
        self._listed = [tool for tool in tools if tool.name in listed]  # not their extra modules
        self._info = info
        self._pages: dict[str, str] = {}

    def docs(self, mode: Literal["inline", "on_demand"]) -> str:
        """The prompt's section on tools."""
        if not self._tools:
            return ""
        if self._info.calls == "json":
            # The schemas describe the functions, so only what was written for a whole tool is left.
            written = [t for t in self._listed if t.written_description and not t.is_function]
            return "\n\n".join(f"### {t.name}\n{t.description(self._info)}" for t in written)
        if mode == "on_demand":
            return self._list
        return "\n\n".join(map(self._page, self._tools.values()))

    @cached_property
    def _list(self) -> str:
        lines = [
            f"- {tool.name}: {tool.summary(self._info)} {_extras(tool)}".rstrip()
            for tool in self._listed
        ]
        return "\n".join([*lines, "", HOW_TO_READ]) if lines else "No tools are on offer."

    def _page(self, tool: ToolDefinition) -> str:
        if tool.name not in self._pages:
            text = tool.description(self._info)
            source = text if tool.written_description is None else tool.source_within(text)
            body = f"{_usage(tool)}\n{text.replace(source, fenced(source))}" if source else text
            parts = (f"### {tool.name}", body.strip(), _extras(tool))
            self._pages[tool.name] = "\n".join(filter(None, parts))
        return self._pages[tool.name]

    def help(self, topic: str | None, mark: Callable[[str], object] = id) -> str:
        """`mark` is given the name of each untrusted topic that the answer shows."""
        topic = (topic or "").strip()[:TOPIC_CHARS].removesuffix("()")
        if not topic:
            return self._list
        for tool, path in self._meanings(topic):
            if not path:
                return self._page(tool)
            with suppress(Absent):
                return f"### {tool.name}.{path}\n{fenced(tool.reference_to(path))}"
        topics = topics_of(self._tools.values())
        named = [name for name, each in topics.items() if topic in (name, each.name)]
        if len(named) == 1:
            page = topics[named[0]].text
            if topics[named[0]].untrusted:
                mark(named[0])
            return f"### {named[0]}\n{page if isinstance(page, str) else page()}"
        return self._search(topic, topics, mark)

    def _meanings(self, topic: str) -> Iterator[tuple[ToolDefinition, str]]:
        """The tools that a topic may name, each with the path in it."""
        if topic in self._tools:
            yield self._tools[topic], ""
        if " " in topic:
            return
        for tool in self._tools.values():
            for prefix in (tool.name, tool.target.__name__ if tool.is_module else tool.name):
                if f"{topic}.".startswith(f"{prefix}."):
                    path = topic[len(prefix) + 1 :]
                    yield tool, paths_of(tool.surface).get(path, path)
        paths = ((each, paths_of(each.surface).get(topic, "")) for each in self._tools.values())
        known = [pair for pair in paths if pair[1]]
        if len(known) == 1:
            yield known[0]
        elif not known and (topic[0].isupper() or "." in topic):
            yield from ((t, topic) for t in self._tools.values() if t.surface.home.is_library)

    @cached_property
    def _documents(self) -> dict[_Match, tuple[str, str, str]]:
        operations: list[Operation] = []
        for tool in self._tools.values():
            if tool.surface.home.is_library:  # its source is searched, which takes no inspection
                is_outlined = (
                    tool.is_module and len(tool.operations) > _FEW and not tool.surface.is_closed
                )
                operations += () if is_outlined else filter(_is_public, tool.operations.values())
                continue
            # A filter leaves the attributes of every class, though few can still be met.
            owners = {None, *(offered.cls for offered in stubs.shown_classes(tool))}
            operations += (
                each
                for each in filter(_is_public, tool.operations.values())
                if each.callee.owner in owners or not each.is_passive
            )
        is_many = len(operations) > 4 * _FEW
        return {
            each: _brief(each)
            if is_many and each.tool.surface.home.is_library
            else searched_text(each)
            for each in operations
        }

    @cached_property
    def _index(self) -> Index[_Match]:
        return Index(self._documents)

    def _matches(self, query: str, topics: Iterable[Topic] = ()) -> list[Operation | Topic]:
        found: dict[_Match, tuple[str, str, str]] = {
            each: (each.name, each.summary, each.text if isinstance(each.text, str) else "")
            for each in topics
        }
        for tool in self._tools.values():
            found.update(leads(tool, query).items())
        standing: dict[_Match, float] = {
            e: e.definition.standing for e in found if isinstance(e, Lead) and e.definition
        }
        index = Index(self._documents | found, standing) if found else self._index
        matches: dict[object, Operation | Topic] = {}
        for match in index.search(query, _MATCHES * 8):
            operation = follow(match) if isinstance(match, Lead) else match
            if isinstance(operation, Topic):
                matches[operation] = operation
            elif operation:
                # One function may be met at the top of its package and where it is defined.
                is_librarys = (
                    operation.tool.surface.home.is_library and operation.kind != "constructor"
                )
                matches.setdefault(
                    id(operation.callee.inner) if is_librarys else operation, operation
                )
            if len(matches) == _MATCHES:
                break
        return list(matches.values())

    def _search(
        self, query: str, topics: Mapping[str, Topic], mark: Callable[[str], object]
    ) -> str:
        names = {topic: name for name, topic in topics.items()}
        matches = self._matches(query, names)
        if not matches:
            return f"Nothing matches {query!r}.\n{self._list}"
        lines = []
        for each in matches:
            if isinstance(each, Topic):
                lines.append(f"{names[each]}\n    {each.summary}")
                if each.untrusted:
                    mark(names[each])
            else:
                lines.append(_entry(each))
        best = names[matches[0]] if isinstance(matches[0], Topic) else matches[0].name
        closing = f'For more on one: help("{best}"). If none fits, try other words.'
        return "\n".join([f"Best matches for {shorten(query, 200)!r}:", *lines, closing])


def _entry(operation: Operation) -> str:
    parameters = shorten(operation.signature.removeprefix(operation.short_name), _SIGNATURE_CHARS)
    return f"{operation.name}{parameters}\n    {first_sentence(operation.doc)}".rstrip()


def _is_public(operation: Operation) -> bool:
    return not operation.member.startswith("_")


def _brief(operation: Operation) -> tuple[str, str, str]:
    """For a client with hundreds of methods, whose docstrings may be made as they are read."""
    doc = operation.callee.inner.__doc__
    opening = doc[:300] if type(doc) is str else ""
    return operation.callee.path, first_sentence(opening), opening


def _usage(tool: ToolDefinition) -> str:
    """Says how to call it where its source would suggest otherwise."""
    if tool.is_module or tool.is_function:
        return ""
    first = next((each.path for each in tool.surface.functions if not each.imported), None)
    return f"Call its methods directly, as in {tool.name}.{first}(...)." if first else ""


def _extras(tool: ToolDefinition) -> str:
    names = [getattr(module, "__name__", str(module)) for module in tool.extra_modules]
    return f"Also available with it, already imported: {', '.join(names)}." if names else ""
