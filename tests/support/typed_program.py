"""Never run: type checkers read it. Each `type: ignore` marks an error that they must find."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, TypedDict, assert_type

from pydantic import BaseModel

from legionpy import Agent, Caller, Conversation, Result, events
from legionpy.models import Message


class Report(BaseModel):
    total: float


class Row(TypedDict):
    id: int


def of_the_agent() -> None:
    assert_type(Agent(output=Report), Agent[Report])
    assert_type(Agent(None, "name", [], "", Report, max_steps=3).run("").output, Report)
    assert_type(Agent(output=list[int]).run("").output, list[int])
    assert_type(Agent(output=int | str).run("").output, int | str)
    assert_type(Agent(output=Report | None).run("").output, Report | None)
    assert_type(Agent(output=Literal["yes", "no"]).run("").output, Literal["yes", "no"])
    assert_type(Agent(output=Row).run("").output, Row)
    assert_type(Agent(output=Annotated[int, "a note"]).run("").output, int)
    assert_type(Agent(output=Report).run("").guess, Report | None)
    print(Agent(output=Report).run("").output.totl)  # type: ignore
    Agent(output=Report, max_stps=3)  # type: ignore


async def in_every_form(agent: Agent[Report]) -> None:
    assert_type((await agent.arun("")).output, Report)
    chat = agent.conversation()
    assert_type(chat.send("").output, Report)
    assert_type((await chat.asend("")).output, Report)
    assert_type(chat.approve("id").output, Report)
    assert_type(chat.results()[0].output, Report)
    assert_type(chat.fork().resume().output, Report)
    for event in agent.stream(""):
        if isinstance(event, events.TurnFinished):
            print(event.result.output.total)
            print(event.result.output.totl)  # type: ignore
    async for each in chat.astream(""):
        match each:
            case events.TurnFinished(result=result):
                print(result.output.total)
                print(result.output.totl)  # type: ignore
            case events.TextDelta(_, text):
                assert_type(text, str)


async def of_a_turn(agent: Agent[Report]) -> None:
    assert_type(agent.run("", output=int, instructions="", model="local").output, int)
    assert_type(agent.run("", output=None).output, Report)
    assert_type((await agent.arun("", output=list[Row])).output, list[Row])
    assert_type(agent.conversation().send("", output=int | None).output, int | None)
    assert_type(Agent().run("", output=Literal[1, 2]).output, Literal[1, 2])
    for event in agent.stream("", output=str):
        if isinstance(event, events.TurnFinished):
            print(event.result.output.upper())
            print(event.result.output.total)  # type: ignore


def with_the_new_arguments(stored: list[dict[str, str]], messages: list[Message]) -> None:
    async def instructions(caller: Caller) -> str:
        return caller.context("role", str)

    Agent(instructions=instructions).conversation(history=stored)
    Agent(instructions=lambda caller: f"{caller.identity}").conversation(history=messages)


class Subclass(Agent):
    pass


def takes_events(found: list[events.Event]) -> None: ...


def without_a_type(anything: Any, unknown: object) -> Iterator[events.Event]:
    assert_type(Agent().run("").output, Any)
    assert_type(Agent(output=None).run("").output, Any)
    assert_type(Agent(output=unknown).run("").output, Any)
    assert_type(Agent.from_config().run("").output, Any)
    assert_type(Subclass().run("").output, Any)
    print(Agent(output=anything).run("").output.whatever)
    agents: list[Agent] = [Agent(output=Report), Agent()]
    result: Result = Agent(output=Report).run("")
    chat: Conversation = agents[0].conversation()
    print(result.task, chat.send("").output.whatever)
    found = list(Agent().stream(""))
    takes_events(found)
    return Agent(output=Report).stream("")
