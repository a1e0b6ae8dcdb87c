"""The calls by which a worker asks the host. Each is recorded, so a replay needn't ask."""

import re
from functools import cache
from typing import Any

from legionpy._engine.current import current_call, this_call
from legionpy._journal.records import StepRecord
from legionpy._prompts.history import look_back
from legionpy._tools import TOPIC_CHARS, Operation, tool
from legionpy_sandbox.wire.protocol import CHECK, HELP, HISTORY, LOOKUP, SOURCES

_PATH_CHARS = 300
_SOURCE_CHARS = 500_000
_WORD = re.compile(r"\w+")


def help(topic: str | None = None) -> str:
    return this_call().turn.offering.help(
        topic and topic[:TOPIC_CHARS], current_call().mark_untrusted
    )


def look_up(name: str, path: str, how: str) -> bytes:
    turn = this_call().turn
    return turn.offering.look_up(name, path[:_PATH_CHARS], how, turn.conversation.crossing.handles)


def check(calls: Any) -> tuple[int, str] | None:
    return this_call().turn.offering.first_misfit(calls)


def history(words: str, turn: int | None, step: int | None) -> str:
    return look_back(this_call().turn.journal.turns, words[:TOPIC_CHARS], turn, step)


def sources(words: list[str], known: list[int]) -> list[tuple[int, str]]:
    """The latest steps that have one of these words. The worker looks for definitions in them."""
    journal = this_call().turn.journal
    # A caller's own snippets stay only in the history, and an agent's may have left that.
    items = [*(journal.history.items if journal.history else ())]
    items += (step for turn in journal.turns for step in turn.steps)
    steps = {each.number: each for each in items if isinstance(each, StepRecord)}
    wanted, room, found = set(words), _SOURCE_CHARS, []
    for number in sorted(steps.keys() - set(known), reverse=True):
        snippet, finished = steps[number].snippet, steps[number].finished
        code = snippet.code if snippet and not (finished and finished.rolled_back) else ""
        if len(code) <= room and not wanted.isdisjoint(_WORD.findall(code)):
            found.append((number, code))
            room -= len(code)
    return found


@cache
def answering(question: str) -> Operation:
    functions = {HELP: help, LOOKUP: look_up, CHECK: check, HISTORY: history, SOURCES: sources}
    (operation,) = tool(functions[question], read_only=True, threads=False).operations.values()
    operation.name = question
    return operation
