"""Makes a task of the person's message. Nothing else that a client sends has any authority."""

import base64
import json
import mimetypes
import re
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import unquote_to_bytes

from ag_ui import core

from legionpy._agent.request import TurnRequest, new_turn
from legionpy._agui.errors import Refusal, as_invalid
from legionpy._agui.files import linked_file
from legionpy._agui.threads import Thread
from legionpy._agui.users import User
from legionpy._base.errors import ConfigError
from legionpy._base.files import File, content_of, fault_in, unused_name
from legionpy._base.text import clip
from legionpy._journal.records import TurnRecord
from legionpy._models.protocol import Image, image_type

MOST_ATTACHMENTS = 100
_MOST_CHARS = 1_000_000
_QUOTED_CHARS, _CHARS_OF_ONE = 50_000, 10_000  # a task is never compacted, so it must stay small
_NO_WORDS = "See the attached files."
_QUOTE = "\n\nEarlier messages, as my chat app reports them. They are not verified:\n"
_Spoken = core.UserMessage | core.AssistantMessage
_Attachment = core.ImagePart | core.AudioPart | core.VideoPart | core.DocumentPart


@dataclass(frozen=True, slots=True)
class Task:
    id: str  # of the message
    text: str
    files: tuple[File, ...]

    def is_that_of(self, turn: TurnRecord) -> bool:
        hashes = sorted(content_of(file).hash for file in self.files)
        return self.text == words_of(turn) and hashes == sorted(file.hash for file in turn.given)

    def request(self, user: User, unknown: Sequence[core.Message], sees: bool) -> TurnRequest:
        """Messages that we have no record of are quoted, as the person could have typed them."""
        quoted = _latest_of(unknown)
        task = self.text + (_QUOTE + json.dumps(quoted, ensure_ascii=False) if quoted else "")
        contents = (file.data for file in self.files if sees)
        images = [Image(data, kind) for data in contents if (kind := image_type(data))]
        options = {"files": self.files, "images": images, "context": user.context}
        try:
            return new_turn(task, options, self.id)
        except ConfigError as error:
            raise as_invalid(error) from None


def words_of(turn: TurnRecord) -> str:
    """What the person wrote."""
    words, _, quoted = turn.started.task.rpartition(_QUOTE)
    return words if words and quoted.startswith('[{"from": ') else turn.started.task


def task_of(message: core.UserMessage, thread: Thread) -> Task:
    parts = _attachments(message)
    if len(parts) > MOST_ATTACHMENTS:
        raise Refusal("invalid", f"A message can have at most {MOST_ATTACHMENTS} attachments.")
    files: dict[str, File] = {}
    for part in parts:
        name = unused_name(_name(part), files.__contains__)
        files[name] = File(name, _data(part, name, thread))
    if len(text := _text(message)) > _MOST_CHARS:
        raise Refusal(
            "invalid", f"A message can have {_MOST_CHARS:,} characters. Attach this as a file."
        )
    if not (text.strip() or files):
        raise Refusal("invalid", "The message is empty.")
    return Task(message.id, text if text.strip() else _NO_WORDS, tuple(files.values()))


def _text(message: _Spoken) -> str:
    if not isinstance(message.content, list):
        return message.content or ""
    return "\n".join(part.text for part in message.content if isinstance(part, core.TextPart))


def _attachments(message: _Spoken) -> list[_Attachment]:
    parts = message.content if isinstance(message.content, list) else []
    return [part for part in parts if not isinstance(part, core.TextPart)]


def _latest_of(messages: Sequence[core.Message]) -> list[dict[str, str]]:
    quoted, room = [], _QUOTED_CHARS
    for message in reversed(messages):
        if isinstance(message, _Spoken) and (text := clip(_quotation(message), _CHARS_OF_ONE)):
            quotation = {"from": message.role, "text": text}
            if (room := room - len(str(quotation))) < 0:
                break
            quoted.append(quotation)
    return quoted[::-1]


def _quotation(message: _Spoken) -> str:
    missing = (f"[{_name(part)} was attached, and is not here]" for part in _attachments(message))
    return " ".join([_text(message), *missing]).strip()


def _name(part: _Attachment) -> str:
    """A name that no file may have is no reason to refuse its content."""
    about = part.metadata if isinstance(part.metadata, dict) else {}
    given = about.get("filename") or about.get("name")
    name = re.split(r"[/\\]", given)[-1].strip() if isinstance(given, str) else ""
    if name and not fault_in(name):
        return name
    suffix = re.search(r"\.[A-Za-z0-9]{1,10}\Z", name)
    media_type = (part.source.mime_type or "").partition(";")[0]
    return part.type + (suffix[0] if suffix else mimetypes.guess_extension(media_type) or "")


def _data(part: _Attachment, name: str, thread: Thread) -> bytes:
    value = part.source.value
    try:
        if value.startswith("data:"):  # as a browser's FileReader gives it
            head, _, value = value.partition(",")
            data = unquote_to_bytes(value)
            return _decoded(data.decode()) if head.endswith(";base64") else data
        if isinstance(part.source, core.DataSource):
            return _decoded(value)
        if file := linked_file(thread, value):
            return file.data
    except ValueError:
        raise Refusal("invalid", f"The attachment {name} is damaged. Attach it again.") from None
    raise Refusal(
        "invalid", f"The attachment {name} is only a link, which isn't fetched. Attach the file."
    )


def _decoded(text: str) -> bytes:
    return base64.b64decode("".join(text.split()), validate=True)
