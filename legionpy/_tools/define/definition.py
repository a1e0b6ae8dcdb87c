"""A tool with its options applied."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from types import ModuleType
from typing import Any

from legionpy._base.errors import ConfigError
from legionpy._tools.call.operation import Operation
from legionpy._tools.define.base import SandboxInfo, Tool, being_described
from legionpy._tools.define.callee import docstring
from legionpy._tools.define.discovery import is_function, own_bases
from legionpy._tools.define.masking import (
    Scrubber,
    documentation_scrubber,
    mask_credentials,
    secret_attributes,
)
from legionpy._tools.define.prose import first_sentence
from legionpy._tools.define.surface import OfferedClass, Surface

Text = str | Callable[..., str]


@dataclass(frozen=True, eq=False, repr=False)
class ToolDefinition:
    """What `tool()` returns. It is accepted wherever a tool is."""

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
    show: str = "source"

    def __repr__(self) -> str:
        return f"<tool {self.name}>"

    @property
    def is_module(self) -> bool:
        return isinstance(self.target, ModuleType)

    @cached_property
    def is_function(self) -> bool:
        return is_function(self.target)

    @cached_property
    def operations(self) -> dict[str, Operation]:
        """By their names at the gate."""
        operations = (Operation(self, entry) for entry in self.surface.entries.values())
        return {operation.name: operation for operation in operations}

    def with_surface(self, surface: Surface) -> "ToolDefinition":
        return self if surface is self.surface else replace(self, surface=surface)

    def key(self, offered: OfferedClass) -> str:
        return f"{self.name}.{offered.name}"

    @cached_property
    def origin(self) -> str:
        """The same in every process that offers this tool."""
        if isinstance(self.target, ModuleType):
            place = f"{self.target.__name__}:"
        else:
            functions = self.surface.functions
            thing = functions[0].callee.inner if self.is_function and functions else self.target
            thing = thing if hasattr(thing, "__qualname__") else type(thing)
            place = f"{getattr(thing, '__module__', '')}:{thing.__qualname__}"
        bound = sorted({name for entry in self.surface.entries.values() for name in entry.reserved})
        return f"{place}({', '.join(bound)})" if bound else place

    @cached_property
    def doc(self) -> str:
        if isinstance(self.target, ModuleType):
            return self.scrub(docstring(self.target))
        if self.is_function:
            return "".join(each.doc for each in self.operations.values() if each.name == self.name)
        docs = map(docstring, own_bases(self.target, self.surface.home))
        return self.scrub(next(filter(None, docs), ""))

    @cached_property
    def reference(self) -> str:
        """The source as the model is shown it, or else the signatures."""
        from legionpy._tools.describe.reference import reference

        return reference(self)

    def description(self, sandbox: SandboxInfo | None = None) -> str:
        """What the model reads about this tool."""
        if self.written_description is None:
            return self.reference
        return self._written("description", self.written_description, sandbox or SandboxInfo())

    def summary(self, sandbox: SandboxInfo | None = None) -> str:
        """This tool's line in a list of tools."""
        sandbox = sandbox or SandboxInfo()
        if self.written_summary is None:
            return self.default_summary(sandbox)
        return " ".join(self._written("summary", self.written_summary, sandbox).split())

    def default_summary(self, sandbox: SandboxInfo) -> str:
        if sentence := first_sentence(self.doc):
            return sentence
        written = "" if self.written_description is None else self.description(sandbox)
        return first_sentence(written) or self.name

    def _written(self, hook: str, text: Text, sandbox: SandboxInfo) -> str:
        if callable(text):
            token = being_described.set((self, sandbox))
            try:
                text = text(sandbox) if inspect.signature(text).parameters else text()
            finally:
                being_described.reset(token)
        if not isinstance(text, str):
            raise ConfigError(
                f"{self.name}.{hook}() must return text, not {type(text).__name__}. "
                "If it is meant for the model to call, rename it."
            )
        if source := self.source_within(text):  # masked already, and its margins matter
            return source.join(map(self.scrub, text.split(source))).strip()
        return self.scrub(inspect.cleandoc(text))

    def source_within(self, text: str) -> str:
        """The default description, if a hook's text was built on it."""
        has_hook = isinstance(self.target, Tool) and callable(self.written_description)
        return self.reference.strip() if has_hook and self.reference.strip() in text else ""

    @cached_property
    def _scrub_bound(self) -> Scrubber:
        return documentation_scrubber(self.surface.bound_values)

    def scrub(self, text: str) -> str:
        """Documentation, without bound values or credentials."""
        return mask_credentials(self._scrub_bound(text))

    def error_scrubber(self, *holders: object, numbers: bool = True) -> Callable[[str], str]:
        """Also removes the credentials that the tool, or these objects, hold at this moment."""
        module = sys.modules.get(self.surface.home.module)
        owners = (self.target, getattr(self.target, "__self__", None), module, *holders)
        secrets = [secret for owner in owners for secret in secret_attributes(owner)]
        values = [*self.surface.bound_values, *secrets]
        scrub = Scrubber(values) if numbers else documentation_scrubber(values)
        return lambda text: mask_credentials(scrub(text))
