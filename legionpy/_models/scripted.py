"""A model that says what a test tells it to."""

import inspect
import json
import re
import threading
import uuid
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from legionpy._base.errors import ConfigError, ModelError
from legionpy._models.prices import Price, given_price
from legionpy._models.protocol import Reply, Request, ToolRequest

_Outcome = str | Reply | BaseException
_Function = Callable[[Request], _Outcome | Awaitable[_Outcome]]


class ScriptedModel:
    """Gives its replies in order, and records each request in `requests`.

    A reply is a string, a `Reply`, an exception to raise, or a function (sync or async) from the
    `Request` to one of those. A single function in place of the list answers every request.
    """

    provider = "scripted"

    def __init__(
        self,
        replies: Iterable[_Outcome | _Function] | _Function,
        *,
        name: str = "scripted",
        context_window: int | None = None,
        price: Price | Mapping[str, float] | None = None,
    ) -> None:
        if isinstance(replies, str | Reply | BaseException):
            raise ConfigError("ScriptedModel takes a list of replies: ScriptedModel([reply]).")
        self.name = name
        self.context_window = context_window
        self.price = given_price(price)
        self.requests: list[Request] = []
        self._script = replies if callable(replies) else list(replies)
        self._lock = threading.Lock()

    @staticmethod
    def call(tool: str, /, **arguments: Any) -> Reply:
        """A reply that makes one JSON tool call."""
        return ScriptedModel.calls((tool, arguments))

    @staticmethod
    def calls(*calls: tuple[str, Mapping[str, Any] | str], text: str = "") -> Reply:
        """A reply that makes several JSON tool calls. Arguments given as a string go as written."""
        requests = tuple(
            ToolRequest(
                f"call_{uuid.uuid4().hex[:12]}",
                name,
                arguments if isinstance(arguments, str) else json.dumps(dict(arguments)),
            )
            for name, arguments in calls
        )
        return Reply(text, tool_requests=requests)

    async def complete(self, request: Request) -> Reply:
        """Gives the next reply. Raises `ModelError` when there is none left."""
        outcome: object = self._next(request)
        if callable(outcome):
            is_error_class = isinstance(outcome, type) and issubclass(outcome, BaseException)
            outcome = outcome() if is_error_class else outcome(request)
        if inspect.isawaitable(outcome):
            outcome = await outcome
        if isinstance(outcome, BaseException):
            raise outcome
        reply = Reply(outcome) if isinstance(outcome, str) else outcome
        if not isinstance(reply, Reply):
            raise ModelError(
                "A scripted reply must be a string, a Reply or an exception, "
                f"not {type(reply).__name__}."
            )
        if request.on_delta:
            for word in re.findall(r"\S+\s*|\s+", reply.reasoning):
                request.on_delta("reasoning", word)
            for word in re.findall(r"\S+\s*|\s+", reply.text):
                request.on_delta("text", word)
        return reply

    def _next(self, request: Request) -> _Outcome | _Function:
        with self._lock:
            # The caller may go on to append to its list of messages.
            self.requests.append(replace(request, messages=tuple(request.messages)))
            number = len(self.requests)
        if callable(self._script):
            return self._script
        if number <= len(self._script):
            return self._script[number - 1]
        last = request.messages[-1].text[-500:] if request.messages else ""
        raise ModelError(
            f"ScriptedModel ran out of replies: it has {len(self._script)}, and this is request "
            f"{number}. Add a reply, or end with an answer. The last message was:\n{last}"
        )
