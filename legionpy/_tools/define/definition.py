"""A tool with its options applied."""

import inspect
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import ModuleType
from typing import Any, Self

from legionpy._tools.define.callee import Callee, docstring, innermost
from legionpy._tools.define.discovery import is_function, own_bases
from legionpy._tools.define.masking import (
    Scrubber,
    held_secrets,
    is_secret_name,
    mask_credentials,
    secret_attributes,
)
from legionpy._tools.define.meanings import with_named
from legionpy._tools.define.options import paths_of
from legionpy._tools.define.prose import without_parameters
from legionpy._tools.define.provenance import is_shell_like
from legionpy._tools.define.reach import Reach
from legionpy._tools.define.surface import OfferedClass, Surface

Text = str | Callable[..., str]


@dataclass(frozen=True, eq=False, repr=False)
class DefinedTool:
    """`CallableTool` adds its operations to this, and `ToolDefinition` what the model reads."""

    name: str
    target: Any
    surface: Surface
    hidden: frozenset[str] = frozenset()  # a Tool's hooks and options
    written_description: Text | None = None
    written_summary: Text | None = None
    extra_modules: tuple[str | ModuleType, ...] = ()
    # Tools that were switched off beside it. Its extra modules must not bring them back.
    withdrawn: tuple[Surface, ...] = ()
    mcp: bool = True
    threads: bool = True
    timeout: float | None = None
    show: str = "source"
    conversions: Mapping[type, Callable[[Any], Any]] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<tool {self.name}>"

    @property
    def is_module(self) -> bool:
        return isinstance(self.target, ModuleType)

    @cached_property
    def is_function(self) -> bool:
        return is_function(self.target)

    def with_surface(self, surface: Surface) -> Self:
        return self if surface is self.surface else replace(self, surface=surface)

    def key(self, offered: OfferedClass) -> str:
        return f"{self.name}.{offered.identity if offered.is_found else offered.name}"

    @cached_property
    def reach(self) -> Reach:
        return Reach(self.target, self.surface)

    def knows(self, name: str) -> bool:
        """Whether an option could name this."""
        return name in paths_of(with_named(self.reach, [name]))

    def may_hand_out(self, function: Any) -> bool:
        """Whether snippets may call a function that this tool returns."""
        home, inner = self.surface.home, innermost(function, "")
        if not home.is_library or self.surface.narrowings or is_shell_like(home.module):
            return False
        is_generated = inspect.isfunction(inner) and inner.__module__ is None
        bases = function.__mro__ if isinstance(function, type) else ()
        return is_generated or any(map(home.owns, (inner, *bases)))

    @cached_property
    def origin(self) -> str:
        """The same in every process that offers this tool."""
        if isinstance(self.target, ModuleType):
            place = f"{self.target.__name__}:"
        else:
            functions = self.surface.functions
            thing = functions[0].inner if self.is_function and functions else self.target
            thing = thing if hasattr(thing, "__qualname__") else type(thing)
            place = f"{getattr(thing, '__module__', '')}:{thing.__qualname__}"
        bound = sorted(self.surface.reserved)
        return f"{place}({', '.join(bound)})" if bound else place

    @cached_property
    def doc(self) -> str:
        if isinstance(self.target, ModuleType):
            return self.scrub(docstring(self.target))
        if self.is_function:
            return "".join(map(self.doc_of, self.surface.functions))
        docs = map(docstring, own_bases(self.target, self.surface.home))
        return self.scrub(next(filter(None, docs), ""))

    def doc_of(self, callee: Callee) -> str:
        return self.scrub(without_parameters(callee.doc, callee.bound))

    @cached_property
    def _scrub_bound(self) -> Scrubber:
        return Scrubber(self.surface.bound_values, numbers=False)

    def scrub(self, text: str) -> str:
        """Documentation, without bound values or credentials."""
        return mask_credentials(self._scrub_bound(text))

    @property
    def secrets(self) -> list[str]:
        """The credentials that a library or its client was given, or may have found for itself."""
        environment = (value for name, value in os.environ.items() if _holds_a_key(name, value))
        return [*held_secrets(self.target), *self._bound_secrets, *environment]

    @cached_property
    def _bound_secrets(self) -> list[str]:
        return held_secrets({k: v for each in self.surface.known for k, v in each.bound.items()})

    def error_scrubber(
        self, *holders: object, numbers: bool = True, values: Iterable[object] = ()
    ) -> Callable[[str], str]:
        """Also removes the credentials that the tool, or these objects, hold at this moment."""
        module = sys.modules.get(self.surface.home.module)
        owners = (self.target, getattr(self.target, "__self__", None), module, *holders)
        secrets = [secret for owner in owners for secret in secret_attributes(owner)]
        if self.surface.home.is_library:
            secrets += (
                *self.secrets,
                *(secret for each in holders for secret in held_secrets(each)),
            )
        scrub = Scrubber([*self.surface.bound_values, *secrets, *values], numbers=numbers)
        return lambda text: mask_credentials(scrub(text))


def _holds_a_key(name: str, value: str) -> bool:
    """Of an environment variable. PWD and SSH_AUTH_SOCK have such names too, and hold paths."""
    return len(value) >= 16 and not value.startswith(os.sep) and is_secret_name(name)
