"""What lists need to know of a log: the words that were said in it, and its latest decision.

They are read from the entries as those are stored, so it doesn't matter who appends them, and an
upgrade can do the same for the entries of an earlier release.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from legionpy._store import text
from legionpy._store.database import Cursor
from legionpy_sandbox.wire import TAGGED

# A row holds the words of this many entries: few rows to search, and none that grows for ever.
_ENTRIES_IN_A_ROW = 200
_MOST_CHARS = 500_000  # of one entry's distinct words
_LARGEST_ANSWER = 8 * 2**20
_AT_ONCE = 200  # entries, in an upgrade

_KINDS = (
    *("HistoryGiven", "TurnStarted", "FilesGiven", "ModelReplied", "CallHeld", "Decided"),
    "TurnEnded",
)
_STARTS = (
    *(f'{{"type":"{kind}"' for kind in _KINDS),
    *(f'{{"type":"Large","entry":{{"type":"{kind}"' for kind in ("TurnStarted", "TurnEnded")),
)
_INTO = "INSERT INTO legionpy_words (conversation, part, words)"
_OR_ADD = """
    ON CONFLICT (conversation, part) DO UPDATE SET words = legionpy_words.words || excluded.words"""
RECORD = f"{_INTO} SELECT id, :part, :words FROM fenced WHERE true {_OR_ADD}"
_NEXT = f"""
    SELECT conversation, position, body FROM legionpy_entries
    WHERE (conversation, position) > (:id, :position)
        AND ({" OR ".join(f"body LIKE :start{n}" for n in range(len(_STARTS)))})
    ORDER BY conversation, position LIMIT {_AT_ONCE}"""
_DECIDED = "UPDATE legionpy_conversations SET decided = :time WHERE id = :id"

ContentReader = Callable[[str], Iterable[bytes]]


class _Part(msgspec.Struct):
    """A message, a reply, a held call, or a stretch of a large value."""

    role: str = ""
    text: str = ""
    kind: str = ""
    question: str = ""
    data: bytes = b""
    hash: str = ""
    size: int = 0


class _Entry(msgspec.Struct):
    """The fields that matter here, of any of those kinds."""

    type: str
    messages: list[_Part] = []
    task: str = ""
    files: list[list[Any]] = []
    reply: _Part | None = None
    code: str | None = None
    holds: list[_Part] = []
    text: str = ""
    time: float = 0
    answer: bytes = b""
    is_text: bool = False
    entry: "_Entry | None" = None
    values: dict[str, list[_Part]] = {}


_decode = msgspec.json.Decoder(_Entry).decode


@dataclass(frozen=True, slots=True)
class Digest:
    words: str  # folded, each once and followed by a space
    decided: float | None


def digest_of(bodies: Iterable[str], read: ContentReader) -> Digest:
    words: dict[str, None] = {}
    decided = None
    for body in bodies:
        if not body.startswith(_STARTS):
            continue
        # The journal reports a damaged entry. Here it is no reason to fail a write or an upgrade.
        with suppress(msgspec.MsgspecError, RecursionError, UnicodeError):
            entry = _decode(body)
            decided = entry.time if entry.type == "Decided" else decided
            _add(words, _said(entry, read))
    return Digest("".join(f"{word} " for word in words), decided)


def part_of(position: int) -> int:
    return position // _ENTRIES_IN_A_ROW


def _add(words: dict[str, None], texts: Iterable[str]) -> None:
    room = _MOST_CHARS
    for word in (word for each in texts for word in text.folded(each).split()):
        if word not in words:
            words[word[:room]] = None
            if (room := room - len(word)) <= 0:
                return


def _said(entry: _Entry, read: ContentReader) -> Iterator[str]:
    if entry.entry:
        stretches = entry.values.get("answer", [])
        if stretches and sum(each.size for each in stretches) <= _LARGEST_ANSWER:
            entry.entry.answer = b"".join(s.data or b"".join(read(s.hash)) for s in stretches)
        entry = entry.entry
    yield from (each.text for each in entry.messages if each.role in ("user", "assistant"))
    yield from (entry.task, entry.text)
    yield from (str(name) for file in entry.files for name in file[:1])
    yield from (hold.question for hold in entry.holds if hold.kind == "question")
    if entry.reply:
        yield _without_code(entry.reply.text, entry.code)
    if entry.answer and not entry.is_text:  # else it was a reply
        yield from _texts_in(msgspec.msgpack.decode(entry.answer.removeprefix(TAGGED)))


def _without_code(reply: str, code: str | None) -> str:
    """Or every conversation would match "print" and "python"."""
    if not code:
        return reply
    return re.sub(r"```\w*", " ", reply.replace(code.strip(), " "))


def _texts_in(tokens: object) -> Iterator[str]:
    """From the wire format's tokens, so that no value is built and no library is imported."""
    if isinstance(tokens, dict):
        tokens = [*tokens, *tokens.values()]
    if isinstance(tokens, list):
        for token in tokens:
            yield from _texts_in(token)
    elif isinstance(tokens, str | int | float):
        yield str(tokens)


def read_earlier_entries(cursor: Cursor) -> None:
    """For the upgrade from format 1, in which no value is kept apart from its entry."""
    starts = {f"start{n}": f"{start}%" for n, start in enumerate(_STARTS)}
    after = {"id": "", "position": -1}
    while rows := cursor.rows(_NEXT, {**starts, **after}):
        after = {"id": rows[-1][0], "position": rows[-1][1]}
        parts: dict[tuple[str, int], list[str]] = {}
        for id, position, body in rows:
            parts.setdefault((id, part_of(position)), []).append(body)
        values: dict[str, object] = {}
        for n, ((id, part), bodies) in enumerate(parts.items()):
            digest = digest_of(bodies, lambda _: ())
            values |= {f"id{n}": id, f"part{n}": part, f"words{n}": digest.words}
            if digest.decided is not None:
                cursor.change(_DECIDED, {"id": id, "time": digest.decided})
        marks = ", ".join(f"(:id{n}, :part{n}, :words{n})" for n in range(len(parts)))
        cursor.change(f"{_INTO} VALUES {marks} {_OR_ADD}", values)
