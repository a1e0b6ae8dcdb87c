"""The calls by which a worker asks the host. Each is recorded, so a replay needn't ask."""

from functools import cache
from typing import Any

from legionpy._engine.current import running_call
from legionpy._prompts.history import look_back
from legionpy._tools import TOPIC_CHARS, Operation, tool
from legionpy_sandbox.wire.protocol import CHECK, HELP, HISTORY, LOOKUP

_PATH_CHARS = 300


def help(topic: str | None = None) -> str:
    return running_call.get().turn.offering.help(topic and topic[:TOPIC_CHARS])


def look_up(name: str, path: str, how: str) -> bytes:
    turn = running_call.get().turn
    return turn.offering.look_up(name, path[:_PATH_CHARS], how, turn.conversation.crossing.handles)


def check(calls: Any) -> tuple[int, str] | None:
    return running_call.get().turn.offering.first_misfit(calls)


def history(words: str, turn: int | None, step: int | None) -> str:
    return look_back(running_call.get().turn.journal.turns, words[:TOPIC_CHARS], turn, step)


@cache
def answering(question: str) -> Operation:
    function = {HELP: help, LOOKUP: look_up, CHECK: check, HISTORY: history}[question]
    (operation,) = tool(function, read_only=True, threads=False).operations.values()
    operation.name = question
    return operation
