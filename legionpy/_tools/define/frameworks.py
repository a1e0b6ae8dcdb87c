"""Recognising the tool objects of other agent frameworks, without importing any of them.

Taken for a plain object, one would offer its framework's methods, such as `from_code`. Those
that `foreign` can't run are refused.
"""

import inspect
import re

from legionpy._base.errors import ConfigError
from legionpy._tools.define.hooks import ToolBase
from legionpy._tools.define.prose import words
from legionpy._tools.define.provenance import is_library

_PACKAGES = re.compile(
    r"(smolagents|langchain|langgraph|pydantic_ai|llama_index|crewai|autogen|semantic_kernel"
    r"|claude_agent_sdk|agent_framework|fastmcp)(_\w+)?(\.|$)"
)
# A package of the user's own may well have one of these names.
_IF_INSTALLED = re.compile(r"(agents|agno|camel|dspy|haystack|strands|google\.adk)(\.|$)")
_CLASS_NAME = re.compile(r"(Tool(kit|set|Spec|Collection)?|^(Kernel)?Function)$")
_FUNCTION_ATTRIBUTES = ("func", "coroutine", "function", "fn", "entrypoint")
_DESCRIBING = words("name description")


def is_framework(module_name: str) -> bool:
    is_distinct = bool(_PACKAGES.match(module_name))
    return is_distinct or (bool(_IF_INSTALLED.match(module_name)) and is_library(module_name))


def framework_of(cls: type) -> str | None:
    """The package whose kind of tool this class is, if it is one."""
    for base in reversed(cls.__mro__):
        if _CLASS_NAME.search(base.__name__) and is_framework(base.__module__):
            return base.__module__.partition(".")[0]
    return None


def is_frameworks_own(cls: type) -> bool:
    """Whether it is a framework's tool class itself, and not a user's subclass of one."""
    return is_framework(cls.__module__) and framework_of(cls) is not None


def is_ready_made(target: object) -> bool:
    """Whether an object is a tool of a framework's own making, be the framework known or not."""
    cls = type(target)
    if is_frameworks_own(cls):
        return True
    if isinstance(target, ToolBase) or framework_of(cls) or not is_library(cls.__module__):
        return False
    is_named_so = any(base.__name__.endswith("Tool") for base in cls.__mro__)
    return is_named_so and all(inspect.getattr_static(target, key, None) for key in _DESCRIBING)


def refusal(target: object, label: str = "") -> ConfigError:
    cls = target if isinstance(target, type) else type(target)
    name = getattr(target, "name", None)
    label = label or (name if isinstance(name, str) else cls.__name__)
    package = framework_of(cls) or cls.__module__.partition(".")[0]
    held = (key for key in _FUNCTION_ATTRIBUTES if inspect.isroutine(getattr(target, key, None)))
    where = f" (its .{key})" if target is not cls and (key := next(held, None)) else ""
    return ConfigError(
        f"{label} is a tool of {package}, and that framework's methods are never offered to a "
        f"model. Pass the plain function that does its work{where}, without the framework's "
        "decorator or class, or write a function that calls it and pass that."
    )
