"""Pages of help() that a tool has besides those on its functions, and that may come and go."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from legionpy._tools.describe.tool import ToolDefinition


@dataclass(frozen=True, slots=True, eq=False)
class Topic:
    """A page that `help("Tool.name")` opens and `help("any words")` finds.

    A tool lists its own in a method `__legionpy_topics__(self, tool_name)`, which is called at
    each `help`.

    Args:
        summary: Its line among the matches of a search.
        text: The page, or a function that makes it. Only text is searched.
        needs: The tool's function that gives the same. Without that on offer, the page isn't.
        on_show: Is called when any of this reaches the model.
    """

    name: str
    summary: str
    text: str | Callable[[], str]
    needs: str = ""
    on_show: Callable[[], object] | None = None


def topics_of(tools: Iterable[ToolDefinition]) -> dict[str, Topic]:
    """By their full names."""
    return {
        f"{tool.name}.{topic.name}": topic
        for tool in tools
        if hasattr(type(tool.target), "__legionpy_topics__")
        for topic in tool.target.__legionpy_topics__(tool.name)
        if not topic.needs or _is_free(tool, topic.needs)
    }


def _is_free(tool: ToolDefinition, function: str) -> bool:
    """help() passes no rule, so it must not get around one."""
    operation = tool.by_path.get(function)
    return operation is not None and not operation.callee.approval_rules
