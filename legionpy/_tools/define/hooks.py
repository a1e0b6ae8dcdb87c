"""What defining a tool needs to know of `Tool` and `Component`, which are built on top of it."""

import inspect

# The parameters that each hook may require, when it is written as a method.
HOOKS: dict[str, tuple[tuple[str, ...], ...]] = {
    "description": ((), ("sandbox",)),
    "summary": ((), ("sandbox",)),
    "extra_allowed_modules": ((),),
    "mcp": ((),),
    "needs_approval": (("name", "arguments"),),
}


class ToolBase:
    """Its instances set options on themselves, and may have hooks."""


class ComponentBase:
    """Its instances have the hooks `prompt` and `tools`."""


def is_built_in(cls: type) -> bool:
    """Whether this is Tool, Component or one of their bases, and so has nothing of the user's."""
    return cls is object or not {ToolBase, ComponentBase}.isdisjoint((cls, *cls.__bases__))


def is_method(attribute: object) -> bool:
    return inspect.isfunction(attribute) or isinstance(attribute, staticmethod | classmethod)
