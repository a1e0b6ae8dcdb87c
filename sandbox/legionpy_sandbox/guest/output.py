"""Printed output, kept as its head and tail."""

import io

from legionpy_sandbox import folder
from legionpy_sandbox.guest.binary import brief


def hide_folder(text: str) -> str:
    """Writes the working folder as ".". Its real path is the host's, and differs in a replay."""
    return text.replace(folder.path, ".") if folder.path else text


def clean(text: str) -> str:
    """Fit to leave the worker: no message can carry a lone surrogate, so those are escaped."""
    text = hide_folder(text)
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def join_ends(head: str, note: str, tail: str, limit: int) -> str:
    """At most `limit` characters: the start of `head`, the note if it fits, the end of `tail`."""
    if len(note) > limit:
        note = "..."[:limit]
    room = limit - len(note)
    return head[: room - room // 2] + note + tail[max(0, len(tail) - room // 2) :]


def shorten(text: str, limit: int) -> str:
    text = hide_folder(text)
    if len(text) <= limit and len(text := clean(text)) <= limit:
        return text
    return _cut(text[:limit], text[-limit:], len(text), limit)


def _cut(head: str, tail: str, total: int, limit: int) -> str:
    return join_ends(
        clean(head), f"\n[... cut from {total:,} characters ...]\n", clean(tail), limit
    )


class OutputBuffer:
    """Memory stays within a few times the limit, however much is written."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._parts: list[str] = []
        self._size = 0
        self._dropped = 0
        self.shortens_binary = True  # not under the first rules, whose digests are stored
        self.is_muted = False

    def write(self, text: str) -> None:
        if not text or self.is_muted:
            return
        if len(text) > self._limit and self.shortens_binary:
            text = brief(text)
        self._parts.append(text := hide_folder(text))
        self._size += len(text)
        if self._size > 4 * self._limit:
            self._compact()

    def _compact(self) -> None:
        limit, last = self._limit, self._parts.pop()  # only the last part can be huge
        earlier = "".join(self._parts)
        self._parts = [(earlier + last[:limit])[:limit], (earlier + last[-limit:])[-limit:]]
        self._dropped += self._size - 2 * limit
        self._size = 2 * limit

    def take(self) -> str:
        if not self._parts:
            return ""
        text, dropped = "".join(self._parts), self._dropped
        self._parts, self._size, self._dropped = [], 0, 0
        if dropped:
            return _cut(text, text, len(text) + dropped, self._limit)
        return shorten(text, self._limit)


class Stream(io.TextIOBase):
    """sys.stdout and sys.stderr, for libraries that print."""

    encoding = "utf-8"

    def __init__(self, output: OutputBuffer) -> None:
        self._output = output

    def writable(self) -> bool:
        return True

    def write(self, text: str) -> int:
        self._output.write(str.__str__(text))
        return len(text)

    def close(self) -> None:
        pass  # later steps need it
