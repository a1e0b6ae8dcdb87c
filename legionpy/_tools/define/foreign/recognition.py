"""Which objects are the tools and toolkits of a framework that we can run."""

import inspect
import sys
import typing
from collections.abc import Callable
from importlib import import_module
from types import FunctionType, MethodType
from typing import Any

from legionpy._base.errors import ConfigError
from legionpy._tools.define.foreign.tool import ForeignTool, declarations
from legionpy._tools.define.provenance import is_library

Reader = Callable[[Any], list[ForeignTool]]


def _later(module: str, function: str) -> Reader:
    """Most programs use none of these, and shouldn't wait for their import."""
    return lambda value: getattr(import_module(f"{__package__}.{module}"), function)(value)


# By the package and the name of a base class.
_TOOLS: dict[tuple[str, str], Reader] = {
    ("langchain_core", "BaseTool"): _later("langchain", "tool"),
    ("pydantic_ai", "Tool"): _later("pydantic_ai", "tool"),
    ("smolagents", "Tool"): _later("smolagents", "tool"),
    ("agents", "FunctionTool"): _later("openai_agents", "tool"),
}
_KITS: dict[tuple[str, str], Reader] = {
    ("langchain_core", "BaseToolkit"): _later("langchain", "toolkit"),
    ("pydantic_ai", "AbstractToolset"): _later("pydantic_ai", "toolset"),
    ("smolagents", "ToolCollection"): _later("smolagents", "collection"),
}
_AGENTS: dict[tuple[str, str], Reader] = {("pydantic_ai", "Agent"): _later("pydantic_ai", "agent")}
_CONTEXTS: dict[tuple[str, str], Reader] = {
    ("pydantic_ai", "RunContext"): _later("pydantic_ai", "function"),
    ("agents", "RunContextWrapper"): _later("openai_agents", "function"),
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
        _later("openai_agents", "hosted") if is_hosted and is_library("agents") else None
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
    found = reader(value) or _find(type(value), _AGENTS)
    try:
        return found(value) if found else []
    except ConfigError:
        raise
    except Exception as error:  # the framework's own refusal, or a version of another shape
        name = getattr(value, "name", None) or getattr(value, "__name__", type(value).__name__)
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        raise ConfigError(
            f"{name} couldn't be read as a tool of its framework ({cause}). Upgrade "
            "that framework, or write a plain function that calls the tool."
        ) from error
