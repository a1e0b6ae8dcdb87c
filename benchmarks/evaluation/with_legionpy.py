"""legionpy with its default prompt, in code mode or with JSON tool calls."""

from legionpy import Agent, ModelError, events, models, tool

from .attempt import Attempt, Setup
from .tasks import HUMANIZE_FUNCTIONS, TOOLSETS, Task


def attempt(task: Task, setup: Setup, mode: str) -> Attempt:
    module, made = TOOLSETS[task.toolset], Attempt()
    agent = Agent(
        setup.connect(),
        tools=[tool(module, only=HUMANIZE_FUNCTIONS) if task.toolset == "humanize" else module],
        mode="code" if mode == "code" else "tools",
        tool_docs="on_demand" if task.kind == "help" and mode == "code" else "inline",
        max_steps=setup.max_steps,
    )
    with agent:
        try:
            for event in agent.stream(task.question):
                _note(event, made)
        except ModelError as error:
            if not (setup.is_local or isinstance(error, models.ContextOverflow)):
                raise
            made.error = str(error)
    return made


def _note(event: events.Event, made: Attempt) -> None:
    match event:
        case events.ModelFinished(usage=usage):
            made.usages.append(usage)
        case events.StepFinished(step=step):
            made.transcript.append({"reply": step.reply, "seen": step.observation})
        case events.TurnFinished(result=result):
            made.finished = result.status == "done"
            made.answer = result.output if made.finished else result.guess
