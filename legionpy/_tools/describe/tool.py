"""What the model reads about one tool: what was written for it, or else its code."""

import inspect
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from legionpy._base.errors import ConfigError
from legionpy._tools.call.operation import CallableTool
from legionpy._tools.define.definition import Text
from legionpy._tools.define.hooks import ToolBase
from legionpy._tools.define.prose import first_sentence, shorten
from legionpy._tools.describe import stubs

_LIMIT = 16_000  # characters for one tool; within the default cap on a step's output
_MORE = '# Shortened. help("{0}.NAME") shows one in full, and help("some words") searches.'


@dataclass(frozen=True)
class SandboxInfo:
    """Where a tool is being offered. A `description(sandbox)` hook receives it."""

    language: str = "python"
    allowed_modules: tuple[str, ...] = ()
    calls: Literal["code", "json"] = "code"


# Set while a hook runs, so that `super().description()` keeps to what `tool()` left on offer.
being_described = ContextVar[tuple["ToolDefinition", SandboxInfo]]("legionpy_described")


class ToolDefinition(CallableTool):
    """What `tool()` returns. It is accepted wherever a tool is."""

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
        has_hook = isinstance(self.target, ToolBase) and callable(self.written_description)
        return self.reference.strip() if has_hook and self.reference.strip() in text else ""

    @cached_property
    def reference(self) -> str:
        """The fullest form that fits: the source, the signatures, or only names."""
        if self.show == "source":
            from legionpy._tools.describe.source import tool_source

            if (text := tool_source(self)) and len(text) <= _LIMIT:
                return text
        if len(text := stubs.signatures(self, str)) <= _LIMIT:
            return text
        note = _MORE.format(self.name)
        if len(text := f"{note}\n{stubs.signatures(self, first_sentence)}") <= _LIMIT:
            return text
        for width in (100, 70, 50, 0):
            if len(text := f"{note}\n{stubs.index(self, width)}") <= _LIMIT:
                return text
        names = ", ".join(path for path in self.surface.callees if "." not in path)
        return f"{note}\n# {shorten(names, _LIMIT - len(note) - 3)}"

    def reference_to(self, path: str) -> str:
        """One function, class or constant."""
        from legionpy._tools.describe.source import class_source, function_source

        if path in self.surface.constants:
            return f"{path} = {self.surface.constants[path]!r}"
        offered = next((each for each in self.surface.classes.values() if each.name == path), None)
        # A description that was written may be there to keep the source from the model.
        if self.show == "source" and self.written_description is None:
            text = class_source(self, offered) if offered else function_source(self.by_path[path])
            if text and len(text) <= _LIMIT:
                return text
        if offered is None:
            return stubs.function_stub(self.by_path[path], lambda doc: shorten(doc, _LIMIT))
        text = stubs.class_stub(self, offered, str)
        return text if len(text) <= _LIMIT else stubs.class_stub(self, offered, first_sentence)
