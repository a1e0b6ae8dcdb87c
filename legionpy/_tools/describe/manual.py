"""What the model reads: the prompt's section on tools, and the answers of help()."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Literal

from legionpy._tools.call.operation import Operation
from legionpy._tools.define.options import paths_of
from legionpy._tools.define.prose import fenced, first_sentence
from legionpy._tools.describe import stubs
from legionpy._tools.describe.search import Index, searched_text
from legionpy._tools.describe.tool import SandboxInfo, ToolDefinition

_MATCHES = 5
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

    def help(self, topic: str | None) -> str:
        topic = (topic or "").strip()[:500].removesuffix("()")
        if not topic:
            return self._list
        if found := self._named(topic):
            tool, path = found
            if path is None:
                return self._page(tool)
            return f"### {tool.name}.{path}\n{fenced(tool.reference_to(path))}"
        return self._search(topic)

    def _named(self, topic: str) -> tuple[ToolDefinition, str | None] | None:
        found = []
        for tool in self._tools.values():
            paths = paths_of(tool.surface)
            for prefix in (tool.name, tool.origin.partition(":")[0] if tool.is_module else ""):
                if topic == prefix and (prefix == tool.name or topic not in self._tools):
                    return tool, None
                if topic.startswith(f"{prefix}.") and topic[len(prefix) + 1 :] in paths:
                    return tool, paths[topic[len(prefix) + 1 :]]
            if topic in paths:
                found.append((tool, paths[topic]))
        return found[0] if len(found) == 1 and topic not in self._tools else None

    @cached_property
    def _index(self) -> Index[Operation]:
        operations: list[Operation] = []
        for tool in self._tools.values():
            # A filter leaves the attributes of every class, though few can still be met.
            owners = {None, *(offered.cls for offered in stubs.shown_classes(tool))}
            operations += (
                each
                for each in tool.operations.values()
                if not each.member.startswith("_")
                and (each.callee.owner in owners or not each.is_passive)
            )
        return Index({each: searched_text(each) for each in operations})

    def _search(self, query: str) -> str:
        matches = self._index.search(query, _MATCHES)
        if not matches:
            return f"Nothing matches {query!r}.\n{self._list}"
        lines = [
            f"{each.name}{each.signature.removeprefix(each.short_name)}\n"
            f"    {first_sentence(each.doc)}".rstrip()
            for each in matches
        ]
        closing = f'For more on one: help("{matches[0].name}"). If none fits, try other words.'
        return "\n".join([f"Best matches for {query!r}:", *lines, closing])


def _usage(tool: ToolDefinition) -> str:
    """Says how to call it where its source would suggest otherwise."""
    if tool.is_module or tool.is_function:
        return ""
    first = next((each.name for each in tool.surface.functions if not each.imported), None)
    return f"Call its methods directly, as in {tool.name}.{first}(...)." if first else ""


def _extras(tool: ToolDefinition) -> str:
    names = [getattr(module, "__name__", str(module)) for module in tool.extra_modules]
    return f"Also available with it, already imported: {', '.join(names)}." if names else ""
