"""One settings file, and the agents that it describes."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any, Generic, TypeVar

from legionpy._config import schema
from legionpy._config.catalog import Catalog
from legionpy._config.files import read_settings
from legionpy._config.kinds import Place, nearest, table, word

Agent = TypeVar("Agent")  # the class is passed in, since its `from_config` imports this module
_HANDED_DOWN = ("model", "store", "require_jail", "approver")  # overrides that reach sub-agents


class Config(Generic[Agent]):
    """Nothing is imported, and no variable read, until the setting that needs it is used."""

    def __init__(self, agent_class: Callable[..., Agent], path: Path | None) -> None:
        settings, place = read_settings(path) if path else ({}, Place(None))
        self._agent_class = agent_class
        self._keys = schema.agent_keys(agent_class)
        self._top: dict[str, Any] = table(schema.top_keys(self._keys))(settings, place)
        self._place = replace(place, expand=True)
        self._tables: dict[str, dict[str, Any]] = self._top.get("agents", {})
        self._catalog = Catalog(self._top, self._place)
        self._agents: dict[str, Agent] = {}

    @property
    def names(self) -> list[str]:
        """The top-level agent, unless the file holds nothing but [agents.NAME], and the others."""
        top = [] if self._tables and len(self._top) == 1 else [self._top_name]
        return list(dict.fromkeys([*top, *self._tables]))

    def agents(self, overrides: Mapping[str, Any]) -> dict[str, Agent]:
        for name in self.names:  # sub-agents first, so that parents share them
            self._build_family(name, overrides, ())
        return {name: self._agents[name] for name in self.names}

    def arguments(
        self, agent: str | None, overrides: Mapping[str, Any], only: Collection[str] | None = None
    ) -> dict[str, Any]:
        """The keyword arguments of `Agent`, or `only` some of them."""
        name = self._choose(agent)
        arguments: dict[str, Any] = {"name": name}
        for key in self._keys:
            wanted = key not in overrides and (only is None or key in only)
            if wanted and key not in schema.TOOL_LISTS and (layers := self._layers(name, key)):
                arguments[key] = self._setting(key, layers)
        arguments |= overrides
        if only is None or "tools" in only:
            arguments["tools"] = self._tools(name, overrides)
        return {key: value for key, value in arguments.items() if only is None or key in only}

    def sets(self, agent: str | None, key: str) -> bool:
        return bool(self._layers(self._choose(agent), key))

    @property
    def _top_name(self) -> str:
        return word(self._top.get("name", "agent"), self._place / "name")

    def _choose(self, agent: str | None) -> str:
        names = self.names
        if agent is None and (self._top_name in names or len(names) == 1):
            return names[0]
        if agent is None:
            raise self._place.error(f"name an agent (--agent, or agent=): {', '.join(names)}.")
        if agent not in names:
            if self._place.file is None:
                raise self._place.error(
                    f"There is no settings file to find the agent {agent!r} in."
                )
            raise self._place.error(f"there is no agent {agent!r}. {nearest(agent, names)}")
        return agent

    def _layers(self, name: str, key: str) -> list[tuple[Any, Place]]:
        """What the top level and then the agent's own table say about a key."""
        levels = [
            (self._top, self._place),
            (self._tables.get(name, {}), self._place / "agents" / name),
        ]
        return [(level[key], place / key) for level, place in levels if key in level]

    def _setting(self, key: str, layers: list[tuple[Any, Place]]) -> Any:
        written, place = layers[-1]
        if key not in schema.RECORDS:
            return self._keys[key](written, place)
        # An agent's [limits] change only the fields that they name.
        fields = {k: v for layer in layers for k, v in self._keys[key](*layer).items()}
        with place.blamed():
            return schema.RECORDS[key](**fields)

    def _own(self, name: str, key: str) -> tuple[list[str], Place]:
        """A list in the agent's own table."""
        place = self._place / "agents" / name / key
        return self._keys[key](self._tables.get(name, {}).get(key, []), place), place

    def _tools(self, name: str, overrides: Mapping[str, Any]) -> list[Any]:
        get = self._catalog.get
        if "tools" in overrides:
            given = overrides["tools"]
            items = [given] if isinstance(given, str) or not hasattr(given, "__iter__") else given
            tools = [get(item, Place(None)) if isinstance(item, str) else item for item in items]
        else:
            tools = [] if "tools" in self._tables.get(name, {}) else self._catalog.everything()
            for key in ("tools", "extra_source_modules"):
                entries, place = self._own(name, key)
                tools += [get(entry, place) for entry in entries]
        tools = list({id(item): item for item in tools}.values())
        handed_down = {key: overrides[key] for key in _HANDED_DOWN if key in overrides}
        children = [
            self._build_family(child, handed_down, (name,)) for child in self._children(name)
        ]
        if children:  # imported by name: legionpy_tools builds on legionpy, not the reverse
            tools.append(import_module("legionpy_tools").Subagents(children))
        return tools

    def _children(self, name: str) -> list[str]:
        children, place = self._own(name, "subagents")
        # Not inherited: each sub-agent would be its own parent.
        if name == self._top_name and "subagents" not in self._tables.get(name, {}):
            place = self._place / "subagents"
            children = self._keys["subagents"](self._top.get("subagents", []), place)
        for child in children:
            if child not in self.names:
                raise place.error(f"there is no agent {child!r}. {nearest(child, self.names)}")
        return children

    def _build_family(
        self, name: str, overrides: Mapping[str, Any], parents: tuple[str, ...]
    ) -> Agent:
        if name in parents:
            circle = " -> ".join([*parents[parents.index(name) :], name])
            raise self._place.error(f"subagents go round in a circle: {circle}. Remove one link.")
        if name not in self._agents:
            for child in self._children(name):
                self._build_family(child, overrides, (*parents, name))
            arguments = self.arguments(name, overrides)
            with (self._place / "agents" / name if name in self._tables else self._place).blamed():
                self._agents[name] = self._agent_class(**arguments)
        return self._agents[name]
