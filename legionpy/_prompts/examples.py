"""Worked examples, as a passage of the system prompt and as turns.

A strong model learns from examples in its system prompt, and would take made-up turns for things
that its user said. A small one works by imitating the turns before its own.
"""

from collections.abc import Sequence
from typing import NamedTuple

from legionpy._models.protocol import Message


class Examples(NamedTuple):
    passage: str
    turns: tuple[Message, ...]


def examples_of(exchanges: Sequence[Sequence[str]]) -> Examples:
    """Each exchange is what the user says, and the reply."""
    lines = (f"[User]\n{task}\n[You]\n{reply}" for task, reply in exchanges)
    turns = ((Message("user", task), Message("assistant", reply)) for task, reply in exchanges)
    return Examples("\n".join(["<examples>", *lines, "</examples>"]), sum(turns, ()))


def exchanges_in(template: str) -> list[list[str]]:
    return [each.split("\n[You]\n") for each in f"\n{template}".split("\n[User]\n")[1:]]
