"""legionpy with its default prompt, in code mode or with JSON tool calls."""

from legionpy import Agent, Usage, models, tool

from .attempt import Attempt, Setup
from .tasks import HUMANIZE_FUNCTIONS, TOOLSETS, Task


class _CountingModel:
    """Counts at the source, so that the request made at a limit is included."""

    def __init__(self, setup: Setup) -> None:
        self.name = setup.model
        self.usages = []
        self._model = models.model(
            f"openai:{setup.model}",
            base_url=setup.base_url,
            api_key=setup.api_key,
            temperature=setup.temperature,
            max_tokens=setup.max_tokens,
            timeout=3600,
        )

    async def complete(self, request):
        reply = await self._model.complete(request)
        self.usages.append(reply.usage)
        return reply


def attempt(task: Task, setup: Setup, mode: str) -> Attempt:
    module, model = TOOLSETS[task.toolset], _CountingModel(setup)
    with Agent(
        model,
        tools=[tool(module, only=HUMANIZE_FUNCTIONS) if task.toolset == "humanize" else module],
        mode="code" if mode == "code" else "tools",
        tool_docs="on_demand" if task.kind == "help" and mode == "code" else "inline",
        max_steps=setup.max_steps,
    ) as agent:
        result = agent.run(task.question)
    usage = sum(model.usages, Usage())
    return Attempt(
        answer=result.output if result.status == "done" else result.guess,
        finished=result.status == "done",
        requests=len(model.usages),
        prompt_tokens=usage.prompt_tokens,
        completion_tokens=usage.completion_tokens,
        transcript=[{"reply": step.reply, "seen": step.observation} for step in result.steps],
    )
