"""Other agents, as a tool."""

from collections.abc import Iterable
from typing import Any

from legionpy import Agent, ConfigError, File, SandboxInfo, Tool, current_call, override

_USAGE = """Hand a task to another agent, and get its answer:

    Subagents.run(name, task, inputs=None, conversation=None, files=None)

It sees only the task, `inputs` (a dict of variables) and `files` (a list of your files' paths), so
tell it all that it needs. Files that it saves appear in your folder. Calls that give the same
`conversation`, any text, continue one conversation. To run several at once:
parallel(lambda task: Subagents.run(name, task), tasks)
A run may make {most:,} such calls in all, those of the agents themselves included.

The agents:"""


class Subagents(Tool):
    """Other agents, to hand tasks to."""

    mcp = False  # it would spend this application's tokens for the caller
    idempotent = True  # a repeated call enters the same sub-agent again
    echoes = True  # an answer says whatever its task led it to

    def __init__(self, agents: Iterable[Agent]) -> None:
        self._agents: dict[str, Agent] = {}
        for agent in [agents] if isinstance(agents, Agent) else agents:
            if not isinstance(agent, Agent):
                raise ConfigError(f"Subagents takes a list of Agents, not {agent!r}.")
            if self._agents.setdefault(agent.name, agent) is not agent:
                raise ConfigError(f"Two sub-agents are named {agent.name!r}. Pass name= to each.")

    @override
    def description(self, sandbox: SandboxInfo | None = None) -> str:
        usage = _USAGE.format(most=(sandbox or SandboxInfo()).budget.subagents)
        return "\n".join([usage, *map(_introduce, self._agents.values())])

    @override
    def summary(self) -> str:
        return f"Hand tasks to other agents: {', '.join(self._agents)}."

    def run(
        self,
        name: str,
        task: str,
        inputs: dict[str, Any] | None = None,
        conversation: str | None = None,
        files: list[File] | None = None,
    ) -> Any:
        """Give the agent of this name a task, and return its answer."""
        if name not in self._agents:
            raise ValueError(f"No agent is named {name!r}. They are: {', '.join(self._agents)}.")
        agent = self._agents[name]
        return current_call().delegate(
            agent, task, inputs=inputs, conversation=conversation, files=files
        )


def _introduce(agent: Agent) -> str:
    role = " ".join(agent.instructions.strip().partition("\n\n")[0].split())[:300]
    tools = f"Its tools: {', '.join(agent.tools.names)}." if agent.tools.names else ""
    return f"- {agent.name}: {role} {tools}".rstrip(": ")
