"""The classes that users subclass, and the hooks that they may override."""

import sys
import warnings
from collections.abc import Callable, Iterable
from typing import Any

from legionpy._base.errors import ConfigError
from legionpy._base.signatures import signature_of
from legionpy._tools.define.hooks import HOOKS, ComponentBase, ToolBase, is_method
from legionpy._tools.define.wrap import has_methods, wrap
from legionpy._tools.describe.tool import SandboxInfo, ToolDefinition, being_described
from legionpy._tools.tools import tool

if sys.version_info >= (3, 12):
    from typing import override as override
else:
    from typing_extensions import override as override


class Tool(ToolBase):
    """Subclass this, and the public methods become a tool that is named after the class.

    Each option of `tool()` can be set as an attribute of the class or of an instance.
    `description`, `summary`, `extra_allowed_modules`, `mcp` and `needs_approval` can also be
    methods. Snippets can reach none of these.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name in HOOKS:
            _check_hook(cls, name)

    # These take anything so that type checkers accept overrides with or without `sandbox`.
    def description(self, *args: Any, **kwargs: Any) -> str:
        """What the model reads about this tool. By default, its source."""
        definition, sandbox = _as_offered(self)
        # Where calls come as JSON, the schemas take the place of the source.
        return definition.reference if sandbox.calls == "code" else definition.doc

    def summary(self, *args: Any, **kwargs: Any) -> str:
        """One line for lists of tools. By default, the first sentence of the docstring."""
        definition, sandbox = _as_offered(self)
        return definition.default_summary(sandbox)

    def __repr__(self) -> str:
        return f"<tool {type(self).__name__}>"


class Component(ComponentBase):
    """An object that is passed with a request, and brings prompt text and tools of its own."""

    def prompt(self) -> str:
        """What the model is told about this object."""
        return ""

    def tools(self) -> Iterable[Any]:
        """By default one tool, named after the class, with this object's public methods."""
        return [wrap(ToolDefinition, self, {})] if has_methods(self) else []


def _as_offered(instance: Tool) -> tuple[ToolDefinition, SandboxInfo]:
    current = being_described.get(None)
    return current if current and current[0].target is instance else (tool(instance), SandboxInfo())


def _check_hook(cls: type, name: str) -> None:
    """Makes sure that a method meant for the model isn't quietly taken as a hook."""
    owner = next((base for base in cls.__mro__ if name in vars(base)), Tool)
    if owner is not cls and issubclass(owner, Tool):
        return  # checked when that class was made
    method = vars(owner)[name]
    if not is_method(method):
        return
    function: Callable[..., Any] = getattr(method, "__func__", method)
    parameters = list(signature_of(function).parameters.values())
    if not isinstance(method, staticmethod):
        parameters = parameters[1:]
    names = tuple(parameter.name for parameter in parameters)
    is_marked = any(getattr(each, "__override__", False) for each in (method, function))
    label = f"{cls.__name__}.{name}"
    if name == "summary" and not is_marked:
        warnings.warn(
            f"{label} is taken as the tool's one-line summary, and snippets can't call it. "
            "Mark it with @legionpy.override if you meant that; otherwise rename it.",
            stacklevel=3,
        )
    elif names not in HOOKS[name] and not (is_marked and len(names) in map(len, HOOKS[name])):
        forms = " or ".join(f"{name}({', '.join(['self', *form])})" for form in HOOKS[name])
        raise ConfigError(
            f"{label} has the name of a hook, which snippets can't call, but isn't written as "
            f"{forms}. Rename it if it is meant for the model."
        )
