"""Worked examples: written into the system prompt, and read back out as turns for small models.

A strong model learns from examples in its system prompt, and would take made-up turns for things
that its user said. A small one works by imitating the turns before its own.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from legionpy._models.protocol import Message, Request

_SECTION = re.compile(r"^<examples>\n\[User\]\n(.*?)\n</examples>$", re.M | re.S)
_SPEAKER = re.compile(r"\n\[(?:User|You)\]\n")


def exchange(task: str, reply: str) -> str:
    return f"[User]\n{task.strip()}\n[You]\n{reply.strip()}"


def section(exchanges: Sequence[str]) -> str:
    return "\n".join(["<examples>", *exchanges, "</examples>"]) if exchanges else ""


def as_turns(request: Request) -> Request:
    """Keeps the order of all text, so what follows the examples opens the next user message."""
    system, *rest = _SECTION.split(request.system)
    if not rest or not request.messages or request.messages[0].role != "user":
        return request
    messages: list[Message] = []
    lead_in = ""
    for examples, following in zip(rest[::2], rest[1::2], strict=True):
        texts = _SPEAKER.split(f"{lead_in}\n\n{examples}".strip())
        if len(texts) % 2:  # not a section of ours
            return request
        for task, reply in zip(texts[::2], texts[1::2], strict=True):
            messages += Message("user", task), Message("assistant", reply)
        lead_in = following.strip()
    first, *later = request.messages
    first = replace(first, text=f"{lead_in}\n\n{first.text}".lstrip())
    return replace(request, system=system.strip(), messages=[*messages, first, *later])
