"""Which objects are the tools and toolkits of a framework that we can run."""

import inspect
import sys
import typing
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

from legionpy._tools.define.foreign import langchain, openai_agents, pydantic_ai, smolagents
from legionpy._tools.define.foreign.tool import ForeignTool, declarations
from legionpy._tools.define.provenance import is_library

Reader = Callable[[Any], list[ForeignTool]]

# By the package and the name of a base class.
_TOOLS: dict[tuple[str, str], Reader] = {
    ("langchain_core", "BaseTool"): langchain.tool,
    ("pydantic_ai", "Tool"): pydantic_ai.tool,
    ("smolagents", "Tool"): smolagents.tool,
    ("agents", "FunctionTool"): openai_agents.tool,
}
_KITS: dict[tuple[str, str], Reader] = {
    ("langchain_core", "BaseToolkit"): langchain.toolkit,
    ("pydantic_ai", "AbstractToolset"): pydantic_ai.toolset,
    ("smolagents", "ToolCollection"): smolagents.collection,
}
_AGENTS: dict[tuple[str, str], Reader] = {("pydantic_ai", "Agent"): pydantic_ai.agent}
_CONTEXTS: dict[tuple[str, str], Reader] = {
    ("pydantic_ai", "RunContext"): pydantic_ai.function,
    ("agents", "RunContextWrapper"): openai_agents.function,
}


def is_any_loaded() -> bool:
    return any(package in sys.modules for package, _ in _TOOLS)


def _find(cls: type, readers: dict[tuple[str, str], Reader]) -> Reader | None:
    for base in cls.__mro__:
        package = str(base.__module__).partition(".")[0]
        # A package of the user's own may well be called agents.
        if (package, base.__name__) in readers and (package != "agents" or is_library(package)):
            return readers[package, base.__name__]
    return None


def of_tool(cls: type) -> Reader | None:
    is_hosted = cls.__module__ == "agents.tool" and cls.__name__.endswith("Tool")
    return _find(cls, _TOOLS) or (
        openai_agents.hosted if is_hosted and is_library("agents") else None
    )


def of_kit(cls: type) -> Reader | None:
    return _find(cls, _KITS)


def of_agent(cls: type) -> Reader | None:
    return _find(cls, _AGENTS)


def of_function(value: object) -> Reader | None:
    """A plain function is a framework's tool if its first parameter is that one's context."""
    if type(value) not in (FunctionType, MethodType) or "Context" not in _written_hints(value):
        return None
    first = next(iter(declarations(value)[0].values()), None)
    cls = first and (typing.get_origin(first.annotation) or first.annotation)
    return _find(cls, _CONTEXTS) if isinstance(cls, type) else None


def _written_hints(function: Any) -> str:
    try:
        return str(inspect.get_annotations(function))
    except NameError:  # from Python 3.14, a name that is imported only for type checkers
        return ""


def of_list(value: object) -> Reader | None:
    """For a list of tools, such as an agent is given."""
    if type(value) not in (list, tuple):
        return None
    items = typing.cast("list[Any]", value)
    if not items or not all(of_tool(type(each)) for each in items):
        return None
    return lambda tools: [found for each in tools for found in read(each)]


def reader(value: object) -> Reader | None:
    return of_tool(type(value)) or of_kit(type(value)) or of_list(value) or of_function(value)


def read(value: object) -> list[ForeignTool]:
    """Raises ConfigError for a tool that can't be run as its framework would."""
    found = reader(value)
    return found(value) if found else []
