"""Tools whose functions change while they are on offer, as an MCP server's may."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from legionpy._tools.define.mcp_import import Call, import_definitions
from legionpy._tools.define.names import distinct, python_names
from legionpy._tools.define.wrap import wrap
from legionpy._tools.describe.tool import ToolDefinition
from legionpy._tools.offering import Offering

_SOURCE = "__legionpy_source__"  # on each edition's module: its `Editions`, and its own narrowings
_successors = WeakKeyDictionary[Offering, tuple[list[Any], Offering]]()


class Editions:
    """One module for each list of definitions. `refresh` calls `publish` if there is a new one."""

    latest: ToolDefinition

    def __init__(
        self, name: str, call: Call, refresh: Callable[[], None], later: Iterable[str]
    ) -> None:
        self.refresh = refresh
        self._name, self._call, self._later = name, call, tuple(later)
        self._names: dict[str, str] = {}  # every Python name so far, by the server's

    def publish(self, definitions: Sequence[Any], instructions: str) -> None:
        names = self._name_all([each.name for each in definitions])
        if definitions:
            module, marks = import_definitions(definitions, self._name, self._call, "", names)
            module.__doc__ = f"{module.__doc__}\n\n{instructions}".strip()
            tool = wrap(ToolDefinition, module, {"name": self._name, "show": "signatures", **marks})
        else:
            module = ModuleType(self.latest.target.__name__, "It has no functions at present.")
            tool = replace(
                self.latest, target=module, surface=replace(self.latest.surface, callees={})
            )
        for name in self._later:
            self._names.setdefault(name, distinct(python_names([name])[name], names.values()))
        awaited = {key: self._names[n] for n in self._later for key in (n, self._names[n])}
        setattr(module, _SOURCE, (self, len(tool.surface.narrowings)))
        self.latest = tool.with_surface(replace(tool.surface, names=awaited))

    def _name_all(self, listed: list[str]) -> dict[str, str]:
        """Rules and snippets know a function by its name, so a newcomer never displaces one."""
        present = set(listed)
        names: dict[str, str] = {}
        for name, known in self._names.items():
            if name in present and known not in names.values():
                names[name] = known
        for name, wanted in python_names(n for n in listed if n not in names).items():
            names[name] = distinct(wanted, names.values())
        self._names |= names
        return names


def followed_tool(tool: ToolDefinition) -> ToolDefinition:
    """The tool as it is now, under all the rules that were laid on it."""
    return _renewed(tool, _newest(tool))


def followed(offering: Offering) -> Offering:
    """The same object for as long as nothing changes, so that its prompt is written once."""
    newest = [_newest(each) for each in offering.toolset]
    if not any(newest):
        return offering
    known = _successors.get(offering)
    if known is None or known[0] != newest:
        tools = map(_renewed, offering.toolset, newest)
        known = _successors[offering] = newest, Offering(tools, offering.info)
    return known[1]


def _newest(tool: ToolDefinition) -> ToolDefinition | None:
    """Its latest edition, if that is another."""
    if type(tool.target) is not ModuleType or _SOURCE not in vars(tool.target):
        return None
    editions: Editions = vars(tool.target)[_SOURCE][0]
    editions.refresh()
    latest = editions.latest
    return None if latest.target is tool.target else latest


def _renewed(tool: ToolDefinition, newest: ToolDefinition | None) -> ToolDefinition:
    if newest is None:
        return tool
    surface, own = newest.surface, vars(tool.target)[_SOURCE][1]
    for narrowing in tool.surface.narrowings[own:]:  # its own were the hints of an older list
        surface = surface.narrowed(narrowing)
    return replace(tool, target=newest.target, surface=surface)
