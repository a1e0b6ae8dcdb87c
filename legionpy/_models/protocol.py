"""What an agent needs from a model.

`Usage`, `Image`, `ToolRequest` and `Reply` are stored in the journal, so fields may be added
with a default but never changed.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol, runtime_checkable

from legionpy._base.errors import ConfigError
from legionpy._base.json import JsonForm, jsonable


@dataclass(frozen=True, slots=True)
class Usage(JsonForm):
    """What was spent.

    Prompt tokens include those read from and written to a cache, and completion tokens include
    reasoning ones.
    """

    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    estimated: bool = False  # a provider reported nothing, so some of this is from text length
    cache_write_tokens: int = field(default=0, compare=False)  # Usage(a, b, c, d) stays equal
    cost: float | None = None  # in US dollars; None if the price of any part is unknown

    @property
    def total_tokens(self) -> int:
        """Prompt and completion tokens together."""
        return self.prompt_tokens + self.completion_tokens

    def to_dict(self) -> dict[str, Any]:
        """Its fields and `total_tokens`, as data that JSON can hold."""
        return asdict(self) | {"total_tokens": self.total_tokens}

    def __add__(self, other: "Usage") -> "Usage":
        costs = [part.cost for part in (self, other) if part.total_tokens or part.cost is not None]
        known = [cost for cost in costs if cost is not None]
        return Usage(
            self.prompt_tokens + other.prompt_tokens,
            self.completion_tokens + other.completion_tokens,
            self.cached_tokens + other.cached_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            self.estimated or other.estimated,
            self.cache_write_tokens + other.cache_write_tokens,
            round(sum(known), 12) if known and known == costs else None,
        )


@dataclass(frozen=True, slots=True, repr=False)
class Image(JsonForm):
    """A picture: part of a task, or a figure that a snippet drew."""

    data: bytes
    media_type: str = "image/png"

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> "Image":
        """Reads a PNG, JPEG, GIF or WebP file."""
        data = Path(path).read_bytes()
        if media_type := image_type(data):
            return cls(data, media_type)
        raise ConfigError(f"{path} is not a PNG, JPEG, GIF or WebP image. Convert it to one.")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes its bytes to this file."""
        Path(path).write_bytes(self.data)

    def to_dict(self) -> dict[str, Any]:
        """Its `media_type`, and its `data` in base64."""
        return {"media_type": self.media_type, "data": jsonable(self.data)}

    def __repr__(self) -> str:
        return f"<Image {self.media_type}, {len(self.data):,} bytes>"


def image_type(data: bytes) -> str | None:
    """The media type that the bytes themselves show."""
    if data.startswith(b"\x89PNG"):
        return "image/png"
    if data.startswith(b"\xff\xd8"):
        return "image/jpeg"
    if data.startswith(b"GIF8"):
        return "image/gif"
    return "image/webp" if data.startswith(b"RIFF") and data[8:12] == b"WEBP" else None


@dataclass(frozen=True, slots=True)
class ToolRequest:
    """A JSON tool call, exactly as the model wrote it."""

    id: str
    name: str
    arguments: str  # meant to be a JSON object, but may be anything


@dataclass(frozen=True, slots=True)
class ToolSchema:
    """A function that a model may ask for in a JSON tool call."""

    name: str
    description: str
    parameters: Mapping[str, Any]  # JSON Schema


@dataclass(frozen=True, slots=True)
class Message:
    """What the user or the model said, or the result of one JSON tool call."""

    role: Literal["user", "assistant", "tool"]
    text: str = ""
    images: tuple[Image, ...] = ()  # user and tool only
    tool_requests: tuple[ToolRequest, ...] = ()  # assistant only
    native: Any = None  # assistant only: the Reply's, unless earlier messages have changed
    request_id: str = ""  # tool only: the request that this answers
    is_error: bool = False  # tool only


@dataclass(frozen=True, slots=True)
class Request:
    """All that a model is sent for one reply."""

    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSchema] = ()
    must_answer: bool = False  # the tools are still described, but may not be called
    # The agent's preference: sent only where known to be accepted. A model's own setting wins.
    temperature: float | None = None
    # What is left of a budget. It lowers a model's own cap on the reply and never raises it.
    max_tokens: int | None = None
    # When set, the reply is streamed, and each piece passed here as it arrives.
    on_delta: Callable[[Literal["text", "reasoning"], str], None] | None = None
    # Passages of worked examples that `system` may hold, each with the turns that it shows.
    examples: Sequence[tuple[str, Sequence[Message]]] = ()
    context_window: int | None = None  # in tokens, if the user gave one to the agent


@dataclass(frozen=True, slots=True)
class Reply:
    """What a model's `complete` returns: its text, its JSON tool calls and what it cost."""

    text: str = ""
    reasoning: str = ""
    tool_requests: tuple[ToolRequest, ...] = ()
    finish: Literal["stop", "length", "refusal"] = "stop"
    usage: Usage | None = None  # None where the provider gave none; the agent then estimates
    # JSON data that the same adapter needs back, such as signed thinking blocks. Another
    # adapter may be handed it later, so it has to say whose it is.
    native: Any = None
    model: str = ""
    id: str = ""
    # A tool call that the model tried and that came to nothing: as it was written, or else the
    # provider's word for it. The text is then no answer.
    broken_call: str = ""


class Pricing(Protocol):
    """What a budget needs to know of a model's price."""

    @property
    def is_reported(self) -> bool:
        """Whether each reply says what it cost, so that a budget can do without `cost`."""
        ...

    def cost(self, usage: Usage) -> float | None: ...


@runtime_checkable
class Model(Protocol):
    """Anything that can answer a `Request`.

    Further attributes are used if present: `provider` (a string, for traces), `context_window`
    (tokens or None, to compact before the provider refuses), `price` (a `Price`) and
    `needs_examples` (the default of `Agent(worked_examples=...)`).
    """

    @property
    def name(self) -> str:
        """What traces, errors and the log call it."""
        ...

    async def complete(self, request: Request) -> Reply:
        """Raises `ModelError`. May be cancelled, and called from several event loops."""
        ...
