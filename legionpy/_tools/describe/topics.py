"""Pages of help() that a tool has besides those on its functions, and that may come and go."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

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
        untrusted: Strangers may have written it. The guard hears of that when it is shown.
    """

    name: str
    summary: str
    text: str | Callable[[], str]
    needs: str = ""
    untrusted: bool = False


def topics_of(tools: Iterable[ToolDefinition]) -> dict[str, Topic]:
    """By their full names. help() passes no rule, so each is under those of what it `needs`."""
    found = {}
    for tool in (each for each in tools if hasattr(type(each.target), "__legionpy_topics__")):
        for topic in tool.target.__legionpy_topics__(tool.name):
            callee = tool.by_path[topic.needs].callee if topic.needs in tool.by_path else None
            if callee and callee.marks and callee.marks.untrusted:
                topic = replace(topic, untrusted=True)
            if not topic.needs or (callee and not callee.approval_rules):
                found[f"{tool.name}.{topic.name}"] = topic
    return found
