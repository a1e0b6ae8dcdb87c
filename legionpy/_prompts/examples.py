"""Worked examples, as a passage of the system prompt and as turns.

A strong model learns from examples in its system prompt, and would take made-up turns for things
that its user said. A small one works by imitating the turns before its own.
"""

import re
from collections.abc import Sequence
from functools import lru_cache

from legionpy._models.protocol import Message

_SECTION = re.compile(r"^<examples>\n\[User\]\n(.*?)\n</examples>$", re.M | re.S)
_SPEAKER = re.compile(r"\n\[(?:User|You)\]\n")


def exchange(task: str, reply: str) -> str:
    return f"[User]\n{task.strip()}\n[You]\n{reply.strip()}"


def section(exchanges: Sequence[str]) -> str:
    return "\n".join(["<examples>", *exchanges, "</examples>"]) if exchanges else ""


@lru_cache(maxsize=64)
def examples_in(system: str) -> tuple[tuple[str, tuple[Message, ...]], ...]:
    """For `Request.examples`. They are read from the text, which is all that a stored turn has."""
    found = []
    for passage in _SECTION.finditer(system):
        texts = _SPEAKER.split(passage[1].rstrip())
        if len(texts) % 2:  # not a section of ours
            return ()
        turns = (Message("assistant" if n % 2 else "user", text) for n, text in enumerate(texts))
        found.append((passage[0], tuple(turns)))
    return tuple(found)
