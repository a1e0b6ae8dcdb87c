"""Chooses a turn's tools and settings, and finds them again to resume it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from legionpy._agent.choices import Choices
from legionpy._agent.instructions import Caller, Instructions, text_for
from legionpy._agent.request import TurnRequest
from legionpy._agent.setup import Setup
from legionpy._base.files import File
from legionpy._base.runtime import Runtime
from legionpy._engine.tracing import logger
from legionpy._journal.entries import ModelChoice, OutputChoice, ToolOrigin, TurnStarted
from legionpy._journal.records import TurnRecord
from legionpy._tools import Offering, ToolDefinition, ToolSet
from legionpy._tools.following import followed, followed_tool


@dataclass(slots=True)
class Draft:
    """A new turn that has been checked, but not yet recorded."""

    offering: Offering
    origins: tuple[ToolOrigin, ...]  # what to record of the offering
    brought: ToolSet  # by the request's components
    setup: Setup  # with the turn's model and output type
    model: ModelChoice | None
    output: OutputChoice
    instructions: Instructions
    inputs: tuple[bytes, bytes] = (b"", b"")
    files: tuple[File, ...] = ()
    prompt: str = ""

    def instructions_for(self, caller: Caller, runtime: Runtime) -> str:
        if runtime.stop.kind == "cancelled" and not isinstance(self.instructions, str):
            return ""  # the turn is only recorded, and may have no context
        return text_for(self.instructions, caller, runtime)


@dataclass(slots=True)
class Selection:
    """One conversation's. The log names tools but can't hold them, so they are kept here."""

    setup: Setup
    # By name, each with the id of the turn that brought it.
    components: dict[str, tuple[str, ToolDefinition]] = field(default_factory=dict)
    _requested: dict[str, tuple[str, ToolDefinition]] = field(default_factory=dict)
    choices: Choices = field(init=False)

    def __post_init__(self) -> None:
        self.choices = Choices(self.setup)

    def for_new_turn(self, request: TurnRequest, turns: list[TurnRecord]) -> Draft:
        brought, earlier = _tools_of(request), self._earlier(turns)
        chosen = {each.name: (each, "agent") for each in self.setup.tools}
        chosen |= {each.name: (each, "request") for each in request.tools}
        for name, each in earlier.items():
            if each is None:
                chosen.pop(name, None)  # lost in a restart; nothing else may pass for it
            else:
                chosen[name] = each, "earlier component"
        chosen |= {each.name: (each, "component") for each in brought}
        origins = tuple(
            ToolOrigin(name, each.origin, source)  # type: ignore[arg-type]
            for name, (each, source) in chosen.items()
        )
        lost = earlier.keys() - chosen.keys()  # switching one of these off is no mistake
        without = tuple(name for name in request.without if name.partition(".")[0] not in lost)
        offering = self._offer([each for each, _ in chosen.values()], without)
        if request.budget and request.budget.subagents != offering.info.budget.subagents:
            # A tool's description states this cap.
            offering = Offering(offering.toolset, replace(offering.info, budget=request.budget))
        own = request.instructions
        instructions = self.setup.given_instructions if own is None else own
        return Draft(offering, origins, brought, *self.choices.for_new_turn(request), instructions)

    def remember(self, turn_id: str, brought: ToolSet, requested: ToolSet) -> None:
        self.components |= {each.name: (turn_id, each) for each in brought}
        self._requested = {each.name: (turn_id, each) for each in requested}

    def for_resumed_turn(self, request: TurnRequest, turns: list[TurnRecord]) -> Offering:
        started = turns[-1].started
        self.choices.take_up(started, request)
        brought, bringers = {each.name: each for each in _tools_of(request)}, _bringers(turns)
        tools = []
        for recorded in started.tools:
            name = recorded.name
            if recorded.source == "agent":
                found = _named(self.setup.tools, name)
            elif recorded.source == "request":
                found = _named(request.tools, name) or _kept(self._requested, name, started.id)
            else:
                found = brought.get(name) or _kept(self.components, name, bringers[name])
            if found is None or not _same_origin(found.origin, recorded.origin):
                logger.warning("The tool %a was not supplied again, so it is unavailable.", name)
                continue
            tools.append(found)
            if recorded.source == "request":
                self._requested[name] = started.id, found
            elif recorded.source != "agent":
                self.components[name] = bringers[name], found
        return self._offer(tools, _still_there(started, tools))

    def _earlier(self, turns: list[TurnRecord]) -> dict[str, ToolDefinition | None]:
        return {n: _kept(self.components, n, turn_id) for n, turn_id in _bringers(turns).items()}

    def _offer(self, tools: list[ToolDefinition], without: tuple[str, ...]) -> Offering:
        if not without and tools == list(self.setup.tools):
            return followed(self.setup.offering)
        toolset = ToolSet(map(followed_tool, tools))
        return self.setup.offer(toolset.exclude(without) if without else toolset)


def _tools_of(request: TurnRequest) -> ToolSet:
    return ToolSet([list(component.tools()) for component in request.components])


def _bringers(turns: list[TurnRecord]) -> dict[str, str]:
    """For each name, the latest turn with a component that had such a tool."""
    return {
        recorded.name: turn.started.id
        for turn in turns
        for recorded in turn.started.tools
        if recorded.source == "component"
    }


def _kept(
    kept: dict[str, tuple[str, ToolDefinition]], name: str, turn_id: str
) -> ToolDefinition | None:
    return kept[name][1] if name in kept and kept[name][0] == turn_id else None


def _named(tools: Iterable[ToolDefinition], name: str) -> ToolDefinition | None:
    return next((each for each in tools if each.name == name), None)


def _same_origin(one: str, other: str) -> bool:
    # A script's tools are in __main__ when it is run, and in its own module when it is imported.
    (module, _, rest), (other_module, _, other_rest) = one.partition(":"), other.partition(":")
    return rest == other_rest and (module == other_module or "__main__" in (module, other_module))


def _still_there(started: TurnStarted, tools: list[ToolDefinition]) -> tuple[str, ...]:
    toolset = ToolSet(map(followed_tool, tools))
    return tuple(name for name in started.without if name in toolset)
