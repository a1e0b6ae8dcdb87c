"""What the model reads about one tool: what was written for it, or else its code."""

import inspect
import math
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Literal, Self

from legionpy._base.errors import ConfigError
from legionpy._base.limits import Budget, Limits
from legionpy._base.signatures import signature_of
from legionpy._tools.call.operation import Operation
from legionpy._tools.call.toolbox import CallableTool
from legionpy._tools.define.classes import mentioned_classes
from legionpy._tools.define.definition import Text
from legionpy._tools.define.hooks import ToolBase
from legionpy._tools.define.meanings import class_in, merged
from legionpy._tools.define.prose import first_sentence, shorten
from legionpy._tools.define.reach import Found
from legionpy._tools.define.routes import Absent, Place
from legionpy._tools.define.surface import OfferedClass, Surface
from legionpy._tools.describe import maps, stubs
from legionpy._tools.describe.lookups import names_offered

_FEW_MEMBERS = 400  # of a library. More aren't even inspected, since they could never fit.
_LIMIT = 16_000  # characters for one tool; within the default cap on a step's output
_MORE = '# Shortened. help("{0}.NAME") shows one in full, and help("some words") searches.'


@dataclass(frozen=True)
class SandboxInfo:
    """Where a tool is being offered. A `description(sandbox)` hook receives it."""

    language: str = "python"
    allowed_modules: tuple[str, ...] = ()
    calls: Literal["code", "json"] = "code"
    limits: Limits = field(default=Limits(), compare=False, repr=False)
    budget: Budget = field(default=Budget(), compare=False, repr=False)
    tool_name: str = field(default="", compare=False, repr=False)  # as snippets know it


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
        is_client = self.surface.home.is_library and not (self.is_module or self.is_function)
        about = f"A client of {self.surface.home.module}: {type(self.target).__name__}."
        return first_sentence(written) or (about if is_client else self.name)

    def _written(self, hook: str, text: Text, sandbox: SandboxInfo) -> str:
        if callable(text):
            sandbox = replace(sandbox, tool_name=self.name)
            token = being_described.set((self, sandbox))
            try:
                text = text(sandbox) if signature_of(text).parameters else text()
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
        """The fullest form that fits: the source, the signatures, only names, or a map."""
        if not self.surface.home.is_library:
            return self._fullest() or maps.of_place(self, self.reach.top)
        whole = self.whole(_FEW_MEMBERS)
        is_large = whole and len(whole.surface.callees) >= _FEW_MEMBERS
        if is_large and self.is_module and not self.surface.is_closed:
            return maps.of_place(self, self.reach.top)
        text = whole and whole._fullest()  # noqa: SLF001
        if self.is_function or self.surface.is_closed:
            return text or self._fullest() or maps.of_place(self, self.reach.top)
        if not text or not self.surface.functions:
            return maps.of_place(self, self.reach.top)
        return f"{text.rstrip()}\n\n{more}" if (more := self._beyond()) else text

    def _beyond(self) -> str:
        """What a small library has below its top level."""
        top = self.reach.top
        shown = {*self.surface.callees, *self.surface.constants}
        names = maps.submodules(self, top) if self.is_module else names_offered(self, top)
        if not (names := [name for name in names if name not in shown]):
            return ""
        listed = shorten(", ".join(names), 1500)
        return f'# It also has: {listed}\n# help("{self.name}.NAME") shows one.'

    def whole(self, most: float = math.inf) -> Self | None:
        """With the classes that a library has at its top level, and those that its functions lead
        to. None if that top level has more members than `most`."""
        surface, reach = self.surface, self.reach
        if not surface.home.is_library:
            return self
        at_top = [] if surface.is_closed or not self.is_module else names_offered(self, reach.top)
        if len({*at_top, *(each.path for each in surface.functions)}) > most / 4:
            return None
        surface = merged(surface, [] if surface.is_closed else reach.top_classes())
        if len(surface.callees) > most and not surface.is_closed:
            return None
        leading = [each for each in surface.callees.values() if not each.is_passive][:_FEW_MEMBERS]
        for cls in dict.fromkeys(c for e in leading for c in mentioned_classes(e, in_body=False)):
            if len(surface.callees) < _FEW_MEMBERS and (part := reach.part(cls)):
                surface = merged(surface, [part])
        return self.with_surface(surface)

    def _fullest(self) -> str | None:
        if self.show == "source" and len(self.surface.functions) <= _FEW_MEMBERS:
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
        return None

    def reference_to(self, path: str) -> str:
        """One member, or with a closing * those whose names start so. Raises `Absent`."""
        scope, _, name = path.rpartition(".")
        if name.endswith("*"):
            holder = self._found(scope)
            if holder.part:
                offered = holder.part.classes[holder.place.value]
                return maps.of_class(self, holder.part, offered, name[:-1])
            return maps.of_place(self, holder.place, name[:-1])
        operation = self.by_path.get(path) or self._method(scope, name)
        if operation and operation.kind != "constructor":
            return self._function_page(operation)
        if typed := self._typed_dict(name):
            return typed
        found = self._found(path)
        if found.part:
            return self._class_page(found.part, found.part.classes[found.place.value])
        if found.place.kind in ("module", "object"):
            return maps.of_place(self, found.place)
        if found.callee is None:
            return f"{path} = {found.place.value!r}"
        if found.callee.kind == "attribute":
            return f"{path} = ...  # a value: read it as {self.name}.{path}"
        return self._function_page(self.operation_for(found.callee))

    def _typed_dict(self, name: str) -> str | None:
        """An SDK describes its arguments with these, though nobody can be given one."""
        cls = self.reach.class_named(name) if name not in self.by_path else None
        return stubs.typed_dict_stub(self, cls) if cls and hasattr(cls, "__total__") else None

    def _found(self, path: str) -> Found:
        if cls := self.reach.class_at(path) if ":" in path else None:
            offered = self.reach.offered(cls)
            assert offered
            return Found(Place(path, "class", offered.cls), part=self.reach.part(cls))
        return self.reach.find(path)

    def _method(self, scope: str, name: str) -> Operation | None:
        with suppress(Absent):
            if scope and (holder := class_in(self.reach, scope, name)) and holder.part:
                members = self.operations_of(holder.place.value, holder.part)
                return next((each for each in members if each.member == name), None)
        return None

    @property
    def _shows_source(self) -> bool:
        """A description that was written may be there to keep the source from the model."""
        return self.show == "source" and self.written_description is None

    def _function_page(self, operation: Operation) -> str:
        from legionpy._tools.describe.source import function_source

        if self._shows_source and len(text := function_source(operation)) <= _LIMIT:
            return text
        return stubs.function_stub(operation, _within_limit)

    def _class_page(self, part: Surface, offered: OfferedClass) -> str:
        from legionpy._tools.describe.source import class_source

        if len(part.members(offered.cls)) <= _FEW_MEMBERS / 4:
            held = (
                self if part is self.surface else self.with_surface(with_only(self.surface, part))
            )
            forms = [partial(stubs.class_stub, held, offered, cut) for cut in (str, first_sentence)]
            for form in [partial(class_source, held, offered)] * self._shows_source + forms:
                if len(text := form()) <= _LIMIT:
                    return text
        return maps.of_class(self, part, offered)


def with_only(surface: Surface, part: Surface) -> Surface:
    return replace(surface, callees=part.callees, classes={**surface.classes, **part.classes})


def _within_limit(doc: str) -> str:
    """A long docstring ends at a paragraph, and says that it does."""
    if len(doc) <= _LIMIT - 2000:
        return doc
    kept = doc[: _LIMIT - 2000].rpartition("\n\n")[0] or shorten(doc, _LIMIT - 2000)
    return f"{kept}\n\n({len(doc) - len(kept):,} more characters are left out.)"
