"""`tool()` and `ToolSet`. Each accepts what the other makes."""

import inspect
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping, ValuesView
from dataclasses import replace
from types import ModuleType
from typing import Any, Literal

from legionpy._base.errors import ConfigError, NotFoundError
from legionpy._tools.define import adoption, rules
from legionpy._tools.define.options import OPTIONS, paths_of
from legionpy._tools.define.provenance import is_library
from legionpy._tools.define.surface import Surface
from legionpy._tools.define.wrap import instance_of, refuse_shell, rewrap, wrap
from legionpy._tools.describe import schemas
from legionpy._tools.describe.tool import ToolDefinition
from legionpy_sandbox.spelling import suggestion

Names = str | Iterable[str]
_Choice = tuple[str, str | None]  # a tool's name, and a path in it or None for all of it


def tool(
    target: Any,
    *,
    name: str | None = None,
    description: str | Callable[..., str] | None = None,
    summary: str | Callable[..., str] | None = None,
    only: Names | None = None,
    exclude: Names | None = None,
    bind: Mapping[str, Any] | None = None,
    needs_approval: Names
    | bool
    | Callable[[str, dict[str, Any]], bool | Awaitable[bool]]
    | Mapping[str, Callable[[dict[str, Any]], bool | Awaitable[bool]] | bool]
    | None = None,
    read_only: Names | bool | None = None,
    idempotent: Names | bool | None = None,
    extra_allowed_modules: str | Iterable[str | ModuleType] | None = None,
    mcp: bool | None = None,
    threads: bool | None = None,
    handles: Iterable[type] | None = None,
    show: Literal["source", "signatures"] | None = None,
    submodules: Names | bool | None = None,
    convert: Mapping[type, Callable[[Any], Any]] | None = None,
    timeout: float | None = None,
    untrusted: Names | bool | None = None,
    echoes: Names | bool | None = None,
    guard: Mapping[str, Names | bool] | Names | bool | None = None,
) -> ToolDefinition:
    """Makes a tool of a module, a function, a Tool subclass or any object with methods.

    Given a tool that is already wrapped, it returns a narrower one. Options name functions as
    "refund", methods as "Cart.add", and what is in a submodule or a sub-client by its dotted path,
    as in "customers.list". A name that matches nothing is an error.

    Args:
        name: What snippets call it.
        description: What the model reads in place of the source. A function may take `sandbox`.
        summary: Its line in a list of tools.
        only: Offer these and nothing else.
        exclude: Offer everything but these.
        bind: Values for parameters that the model neither sees nor sets. `from_context("user")`
            stands for a value of each run's context.
        needs_approval: Names, True for all, a predicate `(name, arguments)`, or a dict from
            names to predicates `(arguments)`.
        read_only: What changes nothing: names, or True for all functions.
        idempotent: What is safe to repeat: names, or True for all functions.
        extra_allowed_modules: Modules that snippets may use while this tool is on offer.
        mcp: False leaves the tool out when an agent is served over MCP.
        threads: False keeps its calls off the thread pool.
        handles: Further classes whose instances stay in the host. Under `only`, `exclude` or an
            approval rule their methods must be listed, as any others must.
        show: "signatures" shows signatures and docstrings instead of the source.
        submodules: For a package of your own, the submodules to offer besides those in its
            `__all__`: names, or True for all. An installed package offers all of its own.
        convert: How objects that can't cross are to, such as `{Money: str}`.
        timeout: Seconds for one call, after which the snippet gets a `TimeoutError`. A sync
            function then runs on a thread of its own, unless `threads` is False.
        untrusted: What returns text that strangers wrote: names, or True for all.
        echoes: What returns something made of its arguments, and so vouches for no value.
        guard: The arguments that mustn't come from untrusted text, as `{"send": ["to"]}`. A list
            names arguments of any function.
    """
    options = {key: value for key, value in locals().items() if key in OPTIONS}
    target = _stood_for(target)
    if isinstance(target, ToolSet):
        if len(target) != 1:
            raise ConfigError(
                f"tool() takes one tool, and this set has {len(target)}. Pick one with .get(name)."
            )
        (target,) = target
    if isinstance(target, ToolDefinition):
        return rewrap(target, options)
    return wrap(ToolDefinition, instance_of(target), options)


class ToolSet:
    """An immutable set of tools, accepted wherever a list of tools is.

    Methods take names as "shop" (a tool), "shop.orders" or, where only one tool has it, "orders".
    What a set leaves out can't be called by an agent that is given the set.
    """

    def __init__(self, tools: Any = (), *, subsets: Mapping[str, Names] | None = None) -> None:
        self._tools: dict[str, ToolDefinition] = {}
        for each in adoption.spread(_definitions(tools)):
            if (other := self._tools.setdefault(each.name, each)) is not each:
                raise ConfigError(
                    f"Two tools are named {each.name!r} ({other.origin.rstrip(':')} and "
                    f"{each.origin.rstrip(':')}). Drop one, or rename it: tool(..., name=...)."
                )
        self._subsets = {
            name: [self._find(each) for each in _as_list(names)]
            for name, names in (subsets or {}).items()
        }

    @classmethod
    def from_mcp(
        cls,
        definitions: Iterable[Any],
        name: str = "mcp_tools",
        call: Callable[[str, dict[str, Any]], Any] | None = None,
        *,
        description: str = "",
    ) -> "ToolSet":
        """A set of one module, with a Python function for each MCP tool definition.

        `call(name, arguments)`, sync or async, gets the original names. Without it the
        functions can be described and exported, but not run.
        """
        from legionpy._tools.define.mcp_import import import_definitions

        module, marks = import_definitions(definitions, name, call, description)
        return cls(wrap(ToolDefinition, module, {"name": name, "show": "signatures", **marks}))

    @property
    def names(self) -> tuple[str, ...]:
        """The tools' names."""
        return tuple(self._tools)

    @property
    def functions(self) -> tuple[str, ...]:
        """The full name of every function and method that can be called."""
        return tuple(
            name
            for each in under_shared_rules(self)
            for name, operation in (each.whole() or each).operations.items()
            if not operation.is_passive
        )

    def __iter__(self) -> Iterator[ToolDefinition]:
        return iter(self._tools.values())

    def __len__(self) -> int:
        return len(self._tools)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and bool(self._matches(name))

    def __repr__(self) -> str:
        return f"<ToolSet {', '.join(self._tools)}>"

    def get(self, name: str) -> ToolDefinition:
        """A tool, or a tool cut down to one function. Raises NotFoundError."""
        return next(iter(self.only([name])))

    __getitem__ = get

    def pick(self, names: Names) -> "ToolSet":
        """As `only`, but names that match nothing are skipped."""
        return self.only([name for name in _as_list(names) if name in self])

    def only(self, names: Names) -> "ToolSet":
        """These tools and functions alone. Raises NotFoundError for an unknown name."""
        return self._keeping([self._find(name) for name in _as_list(names)])

    def exclude(self, names: Names) -> "ToolSet":
        """All but these tools and functions. Raises NotFoundError for an unknown name."""
        chosen = _by_tool(adoption.with_twins(self, map(self._find, _as_list(names))))
        off = {name for name, paths in chosen.items() if paths is None}
        return self._derive(
            (tool(t, exclude=chosen[t.name]) if chosen.get(t.name) else t for t in self), off
        )

    def read_only(self) -> "ToolSet":
        """Only what was marked as read-only."""
        marked = (replace(each, surface=rules.read_only(each.surface)) for each in self)
        # The user's own extra modules run in the host, and nothing marks their functions.
        return self._derive(_without_extras(each, lambda n: not is_library(n)) for each in marked)

    def subset(self, name: str) -> "ToolSet":
        """One of the `subsets` that the set was made with, or "all" or "read_only"."""
        if name in self._subsets:
            return self._keeping(self._subsets[name])
        if name in ("all", "read_only"):
            return self if name == "all" else self.read_only()
        choices = [*self._subsets, "all", "read_only"]
        raise NotFoundError(f"No subset is named {name!r}. {suggestion(name, choices)}")

    def export(self, format: str) -> list[dict[str, Any]]:
        """The functions as JSON tool definitions.

        `format` is "mcp", "openai-chat", "openai-responses" or "anthropic", or the name of a
        provider, such as "openai", "deepseek" or "ollama".
        """
        return schemas.export(self, format)

    def _matches(self, name: str) -> list[_Choice]:
        if name in self._tools:
            return [(name, None)]
        head, _, rest = name.partition(".")
        if head in self._tools and rest and self._tools[head].knows(rest):
            return [(head, paths_of(self._tools[head].surface).get(rest, rest))]
        paths = ((each.name, paths_of(each.surface).get(name)) for each in self)
        known: list[_Choice] = [(owner, path) for owner, path in paths if path]
        return known or [(each.name, name) for each in self if each.knows(name)]

    def _find(self, name: str) -> _Choice:
        matches = self._matches(name)
        if not matches:
            hint = suggestion(name, (*self.names, *self.functions))
            raise NotFoundError(f"No tool or function is named {name!r}. {hint}")
        if len(matches) > 1:
            full_names = " or ".join(f"{owner}.{path}" for owner, path in matches)
            raise ConfigError(f"Several tools have {name!r}. Say which: {full_names}.")
        return matches[0]

    def _keeping(self, choices: list[_Choice]) -> "ToolSet":
        kept = []
        for name, paths in _by_tool(choices).items():
            if each := self._tools.get(name):  # a subset may name what was filtered out since
                kept.append(each if paths is None else tool(each, only=filter(each.knows, paths)))
        return self._derive(kept)

    def _derive(self, tools: Iterable[ToolDefinition], off: Collection[str] = ()) -> "ToolSet":
        """A set of these, less those that are `off` or were narrowed to nothing."""
        narrowed = {each.name: each for each in tools}
        kept = [
            each
            for name, each in narrowed.items()
            if name not in off and (each is self._tools[name] or not _is_emptied(each.surface))
        ]
        # A module that was dropped would otherwise return, whole, as another tool's extra.
        dropped = _own_modules(self) - _own_modules(kept)
        names = {each.name for each in kept}
        gone = [
            rules.switched_off(each.surface) if name in off else each.surface
            for name, each in (self._tools | narrowed).items()
            if name not in names
        ]
        derived = ToolSet(_outliving(_without_extras(t, dropped.__contains__), gone) for t in kept)
        derived._subsets = self._subsets
        return derived


def _definitions(items: Any) -> Iterator[ToolDefinition]:
    """The tools in a `tools=` argument, which may hold lists and sets of them."""
    items = _stood_for(items)
    if isinstance(items, list | tuple | set | frozenset | Iterator | ValuesView | ToolSet):
        for item in items:
            yield from _definitions(item)
    elif isinstance(items, ToolDefinition):
        yield items
    elif isinstance(items, ModuleType) and is_library(items.__name__):
        name = items.__name__
        refuse_shell(name, {})
        raise ConfigError(
            f"{name} is a third-party module, and as a tool it would run with this process's "
            f'rights. Register it with tool({name}) or tool({name}, only=["..."]), or with '
            f'extra_source_modules = ["{name}"] in legionpy.toml. To run it inside the sandbox '
            f'instead, pass allow=["{name}"].'
        )
    else:
        yield tool(items)


def _stood_for(target: Any) -> Any:
    while not isinstance(target, type) and (
        inspect.getattr_static(target, "__legionpy_tool__", None) is not None
    ):
        target = target.__legionpy_tool__()
    return target


def under_shared_rules(tools: ToolSet) -> list[ToolDefinition]:
    """The tools, each bound by the others' rules about the classes that they share."""
    guards = rules.guards_of(each.surface for each in tools) if len(tools) > 1 else []
    return [each.with_surface(rules.beside(each.surface, guards)) for each in tools]


def _is_emptied(surface: Surface) -> bool:
    if surface.home.is_library and not surface.is_closed:
        return False  # more may be found on demand
    return surface.is_filtered and all(callee.is_passive for callee in surface.callees.values())


def _outliving(each: ToolDefinition, gone: list[Surface]) -> ToolDefinition:
    """Dropping a tool must not lift its rules from what is left."""
    if gone and each.extra_modules:
        each = replace(each, withdrawn=(*each.withdrawn, *map(rules.withdrawn, gone)))
    return each.with_surface(rules.beside(each.surface, rules.guards_of(gone)))


def _own_modules(tools: Iterable[ToolDefinition]) -> set[str]:
    return {t.target.__name__ for t in tools if t.is_module and not t.surface.home.is_library}


def _without_extras(each: ToolDefinition, is_dropped: Callable[[str], bool]) -> ToolDefinition:
    kept = tuple(m for m in each.extra_modules if not is_dropped(getattr(m, "__name__", str(m))))
    return each if kept == each.extra_modules else replace(each, extra_modules=kept)


def _as_list(names: Names) -> list[str]:
    found = [names] if isinstance(names, str) else list(names)
    for name in found:
        if not isinstance(name, str):
            raise ConfigError(f"Name tools and functions as text, not as a {type(name).__name__}.")
    return found


def _by_tool(choices: Iterable[_Choice]) -> dict[str, list[str] | None]:
    grouped: dict[str, list[str] | None] = {}
    for name, path in choices:
        paths = grouped.get(name, [])
        grouped[name] = None if path is None or paths is None else [*paths, path]
    return grouped
