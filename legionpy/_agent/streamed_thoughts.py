"""Tells reasoning from the answer in a reply's text while that is still arriving.

`replies/markdown.py` reads the whole reply afterwards, and its reading is the one that counts.
"""

import re
from collections.abc import Callable
from typing import Literal

Kind = Literal["text", "reasoning"]

_TAGS = ("think", "thinking", "thought", "reasoning")
_CLOSERS = {f"<{tag}>": f"</{tag}>" for tag in _TAGS}
_CLOSERS["<|channel|>analysis<|message|>"] = "<|end|>"  # gpt-oss's Harmony
_LONE_CLOSERS = tuple(f"</{tag}>" for tag in _TAGS)
_HARMONY_HEADERS = ("<|start|>assistant", "<|channel|>final<|message|>", "<|return|>")
_MARKS = (*_CLOSERS, *_LONE_CLOSERS, *_HARMONY_HEADERS)
_FENCE = re.compile(r"[ \t]*+(?:```|~~~)")
_OPENER = re.compile("|".join(map(re.escape, _CLOSERS)), re.I | re.A)


def opens_in_thought(reply: str) -> bool:
    """Whether this reply shows that the model's template writes the opening tag into the prompt."""
    before, closer, _ = reply.partition("</think>")
    return bool(closer) and not before.endswith((" ", "`")) and not _OPENER.search(before)


class ThoughtSplitter:
    """Passes each piece on at once, but for an end of it that may be the start of a tag."""

    def __init__(self, send: Callable[[Kind, str], None], *, may_be_thinking: bool) -> None:
        self._send = send
        self._pending = ""
        self._closer = "</think>" if may_be_thinking else ""
        # Text that is reasoning if its closer comes, and else was the answer, mentioning a tag.
        self._doubtful: list[str] | None = [] if may_be_thinking else None
        self._opener = ""
        self._has_thought = self._has_text = self._in_fence = self._in_span = False
        self._line = self._last = ""  # the start of the line, and the last character

    def add(self, kind: Kind, piece: str) -> None:
        if kind != "text":
            self._send(kind, piece)
            return
        self._pending += piece
        while True:
            marks = (self._closer,) if self._closer else _MARKS
            start, mark = _find(self._pending, marks)
            written = self._pending[start : start + len(mark)]
            self._pass(self._pending[:start])
            self._pending = self._pending[start + len(mark) :]
            if not mark:
                return
            self._meet(mark, written)

    def finish(self) -> None:
        self._pass(self._pending)
        if self._doubtful is not None:
            self._text(self._opener + "".join(self._doubtful))

    def _meet(self, mark: str, written: str) -> None:
        if self._closer:
            if thought := _OPENER.sub("", "".join(self._doubtful or ()), count=1):
                self._send("reasoning", thought)
            self._closer, self._doubtful, self._has_thought = "", None, True
        elif self._in_fence or self._in_span:
            self._text(written)
        elif mark in _CLOSERS:
            self._closer, self._opener = _CLOSERS[mark], written
            self._doubtful = [] if self._line.strip() else None
        elif self._last in (" ", '"', "'") and self._line.strip():  # a mention
            self._text(written)

    def _pass(self, piece: str) -> None:
        if self._doubtful is not None:
            self._doubtful.append(piece)
        elif not self._closer:
            self._text(piece)
        elif piece:
            self._send("reasoning", piece)

    def _text(self, piece: str) -> None:
        if self._has_thought and not self._has_text:
            piece = piece.lstrip()
        if not piece:
            return
        self._has_text |= not piece.isspace()
        for number, part in enumerate(piece.split("\n")):
            if number:
                self._in_fence ^= bool(_FENCE.match(self._line))
                self._line, self._in_span = "", False
            self._line = (self._line + part)[:200]
            self._in_span ^= part.count("`") % 2 == 1
        self._last = piece[-1]
        self._send("text", piece)


def _find(text: str, marks: tuple[str, ...]) -> tuple[int, str]:
    """Where the first mark is, and which. With no whole one, how much of the text can go."""
    for bracket in re.finditer("<", text):
        rest = text[bracket.start() : bracket.start() + 40].lower()
        if mark := next((mark for mark in marks if rest.startswith(mark)), ""):
            return bracket.start(), mark
        if any(mark.startswith(rest) for mark in marks):
            return bracket.start(), ""
    return len(text), ""
