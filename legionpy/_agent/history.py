"""`history=`: messages as other applications store them, read into the journal's form."""

import base64
import json
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from legionpy._base.errors import BusyError, ConfigError
from legionpy._base.json import jsonable
from legionpy._base.stop import Stop
from legionpy._base.text import one_line, storable
from legionpy._journal.entries import HistoryGiven, Said
from legionpy._journal.log import Journal
from legionpy._journal.stored import StoredJournal
from legionpy._models.protocol import Image, Message, image_type
from legionpy._prompts.earlier import NO_RESULT, left_out

History = Sequence[Mapping[str, Any] | Message]

_ROLES = {
    **{role: role for role in ("user", "assistant", "system", "tool")},
    "developer": "system",
    "function": "tool",
}
_TEXTS = ("text", "input_text", "output_text")
_IMAGES = ("image", "image_url", "input_image")
_CALLS = ("function", "function_call", "custom", "custom_tool_call", "tool_use", "server_tool_use")
_RESULTS = ("tool_result", "function_call_output", "custom_tool_call_output")
_THOUGHTS = ("thinking", "redacted_thinking", "reasoning")  # signed for another conversation
_PATIENCE = 2  # seconds, for another process that is storing the same history


def read_history(history: object) -> tuple[Said, ...]:
    if isinstance(history, str | bytes | Mapping) or not isinstance(history, Iterable):
        raise ConfigError(
            'history= takes a list of messages, such as [{"role": "user", "content": "Hello."}], '
            f"not a {type(history).__name__}."
        )
    reader = _Reader()
    for position, message in enumerate(history):
        try:
            reader.add(message)
        except ConfigError as error:
            raise ConfigError(f"history[{position}] {error}") from None
    return tuple(reader.said)


def begin_with(stored: StoredJournal, said: tuple[Said, ...]) -> None:
    """Stores the history, unless the conversation has it already."""
    deadline = time.monotonic() + _PATIENCE
    while True:
        with stored.reading() as journal:
            if _has(journal, said, stored.id):
                return
        try:
            with stored.writing(Stop()) as journal:
                if not _has(journal, said, stored.id):
                    journal.append(HistoryGiven(said))
            return
        except BusyError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.02)


def _has(journal: Journal, said: tuple[Said, ...], id: str) -> bool:
    if journal.said != said and (journal.said or journal.turns):
        began = "another history" if journal.said else "no history"
        raise ConfigError(
            f"Conversation {id!r} began with {began}, which can't be changed. It remembers its "
            "own turns, so leave out history= to continue it, or use another id."
        )
    return journal.said == said


class _Reader:
    """A call and its result become one message, where the call stood."""

    def __init__(self) -> None:
        self.said: list[Said] = []
        self._unanswered: dict[str, list[int]] = {}  # positions in `said`, by the call's id

    def add(self, given: object) -> None:
        message = _as_mapping(_of_message(given) if isinstance(given, Message) else given)
        role, kind = message.get("role"), message.get("type")
        if role is None and kind in (*_CALLS, *_RESULTS, *_THOUGHTS):  # an item of Responses
            self._add_parts("assistant", [message])
            return
        if role is None and isinstance(kind, str) and kind.endswith("_call"):  # a provider's tool
            self._add_call({"name": kind, "input": message.get("action")})
            return
        if not isinstance(role, str) or role not in _ROLES:
            found = "no role" if role is None else f"the role {one_line(repr(role), 60)}"
            raise ConfigError(f"has {found}. Give one of: {', '.join(_ROLES)}.")
        calls = [*_listed(message.get("tool_calls")), *_listed(message.get("function_call"))]
        if "content" not in message and not (calls or message.get("refusal")):
            keys = one_line(", ".join(map(str, message)), 100)
            raise ConfigError(f'has no "content". Its keys: {keys}.')
        if _ROLES[role] == "tool":
            self._add_result(message)
            return
        content = message.get("refusal") or message.get("content")
        self._add_parts(_ROLES[role], _parts(content))
        for call in calls:
            self._add_call(_as_mapping(call))

    def _add_parts(self, role: Any, parts: Iterable[Mapping[str, Any]]) -> None:
        own: list[Mapping[str, Any]] = []
        for part in parts:
            kind = str(part.get("type"))
            if not (kind in (*_CALLS, *_RESULTS, "document") or kind.endswith("_tool_result")):
                own.append(part)
                continue
            self._add_own(role, own)
            own = []
            # A result or a document may stand in the user's message, but is not the user's words.
            (self._add_call if kind in _CALLS else self._add_result)(part)
        self._add_own(role, own)

    def _add_own(self, role: Any, parts: list[Mapping[str, Any]]) -> None:
        text, images = _read(parts, takes_images=role == "user")
        if text.strip() or images:
            self.said.append(Said(role, text, images))

    def _add_call(self, call: Mapping[str, Any]) -> None:
        inner = _as_mapping(call.get("function") or call.get("custom") or call)
        arguments = inner.get("arguments", inner.get("input")) or ""
        id = call.get("call_id") or call.get("id") or inner.get("name")
        self._unanswered.setdefault(str(id), []).append(len(self.said))
        written = f"{inner.get('name')}({_as_text(arguments)})"
        self.said.append(Said("tool", NO_RESULT, call=storable(written)))

    def _add_result(self, result: Mapping[str, Any]) -> None:
        content = result.get("content", result.get("output"))
        if result.get("type") == "document":
            source = _as_mapping(result.get("source") or {})
            content = source.get("data" if source.get("type") == "text" else "content")
            content = content or left_out("document")
        if isinstance(content, list | tuple) and content and all(map(_is_part, content)):
            text, images = _read(_parts(content), takes_images=True)
        else:  # an application's own data
            text, images = storable("" if content is None else _as_text(content)), ()
        text = f"Error: {text}" if result.get("is_error") else text
        ids = (result.get(key) for key in ("tool_call_id", "tool_use_id", "call_id", "name"))
        if waiting := self._unanswered.get(str(next(filter(None, ids), ""))):
            position = waiting.pop()
            self.said[position] = Said("tool", text, images, self.said[position].call)
        else:
            self.said.append(Said("tool", text, images, storable(str(result.get("name") or ""))))


def _of_message(message: Message) -> dict[str, Any]:
    images = [{"type": "image", "source": {"data": each.data}} for each in message.images]
    return {
        "role": message.role,
        "content": [{"type": "text", "text": message.text}, *images],
        "tool_calls": [
            {"id": call.id, "name": call.name, "arguments": call.arguments}
            for call in message.tool_requests
        ],
        "tool_call_id": message.request_id,
        "is_error": message.is_error,
    }


def _as_mapping(value: object) -> Mapping[str, Any]:
    if hasattr(value, "model_dump"):  # as the providers' SDKs return them
        value = value.model_dump()
    if not isinstance(value, Mapping):
        raise ConfigError(
            f"has a {type(value).__name__} where a dict should be. A message looks like "
            '{"role": "user", "content": "Hello."}.'
        )
    return value


def _listed(value: object) -> Sequence[object]:
    return value if isinstance(value, list | tuple) else [] if value is None else [value]


def _parts(content: object) -> Iterator[Mapping[str, Any]]:
    for part in _listed(content):
        part = {"type": "text", "text": part} if isinstance(part, str) else _as_mapping(part)
        if not isinstance(part.get("type"), str):
            raise ConfigError(
                'has content without a "type". Give text, or parts such as '
                '{"type": "text", "text": "Hello."}.'
            )
        yield part


def _is_part(value: Any) -> bool:
    part = value.model_dump() if hasattr(value, "model_dump") else value
    if not isinstance(part, Mapping):
        return False
    if part.get("type") in _IMAGES:
        return "source" in part or "image_url" in part
    return part.get("type") in _TEXTS and isinstance(part.get("text"), str)


def _read(
    parts: Iterable[Mapping[str, Any]], *, takes_images: bool
) -> tuple[str, tuple[Image, ...]]:
    texts, images = [], []
    for part in parts:
        kind = part["type"]
        if kind in (*_TEXTS, "refusal"):
            text = part.get("refusal" if kind == "refusal" else "text")
            if not isinstance(text, str):
                raise ConfigError(f'has a part of type "{kind}" whose text is missing.')
            texts.append(text)
        elif kind in _IMAGES and takes_images and (image := _image(part)):
            images.append(image)
        elif kind not in _THOUGHTS:
            texts.append(left_out("image" if kind in _IMAGES else one_line(kind, 40)))
    return storable("\n".join(texts)), tuple(images)


def _image(part: Mapping[str, Any]) -> Image | None:
    """None for one that is only named, by an address or an id. Nothing is ever fetched."""
    source = part.get("source") or part.get("image_url")
    data = source.get("data") if isinstance(source, Mapping) else None
    url = source.get("url") if isinstance(source, Mapping) else source
    if isinstance(url, str) and url.startswith("data:"):
        data = url.partition(",")[2]
    if data is None:
        return None
    try:
        data = data if isinstance(data, bytes) else base64.b64decode(data)
    except (TypeError, ValueError):
        data = b""
    if not (media_type := image_type(data)):
        raise ConfigError("has an image that is not a PNG, JPEG, GIF or WebP in base64.")
    return Image(data, media_type)


def _as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    # Sorted, since a database may give the same history back with its keys in another order.
    return json.dumps(jsonable(value), ensure_ascii=False, sort_keys=True)
