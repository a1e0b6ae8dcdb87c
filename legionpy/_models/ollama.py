"""Ollama cuts a prompt to its window without saying so, and Chat Completions can't widen that."""

import os
import re
from typing import Any
from urllib.parse import urlsplit

from legionpy._base.errors import ContextOverflow
from legionpy._models.client import ApiClient
from legionpy._models.failures import AttemptError
from legionpy._models.history import count
from legionpy._models.protocol import Request

_DEFAULT_WINDOW = 4096  # the server's, with under 24 GiB of video memory (December 2026)
_FULL = 0.9  # of the window, since tokens are only estimated


class OllamaWindow:
    def __init__(self, client: ApiClient, url: str, model: str, given: int | None) -> None:
        self._client = client
        self._root = url.removesuffix("/v1")
        self._model = model
        self._given = given
        self._is_hosted = model.endswith("cloud") or urlsplit(url).hostname == "ollama.com"

    async def tokens(self, request: Request) -> int | None:
        """Asked each time, since another client may have had the model loaded with its own."""
        if self._is_hosted:  # these refuse a prompt that is too long
            return self._given
        try:
            loaded = await self._loaded()
        except AttemptError as failure:
            if failure.status is None:  # no server: the request itself will say so
                return self._given
            loaded = {}
        if loaded is None:
            try:
                await self._client.call(
                    "post", f"{self._root}/api/generate", {"model": self._model}
                )
                loaded = await self._loaded()
            except AttemptError:  # no such model, likewise
                return self._given
        if real := count(loaded, "context_length"):
            return min(real, self._given or real)
        variable = os.environ.get("OLLAMA_CONTEXT_LENGTH", "")
        stated = int(variable) if re.fullmatch("[0-9]{1,9}", variable) else None
        return self._given or request.context_window or stated or _DEFAULT_WINDOW

    async def _loaded(self) -> Any:
        """The server's entry for the model: None if it isn't loaded, empty if it doesn't say."""
        listing = await self._client.call("get", f"{self._root}/api/ps")
        models = listing.get("models") if isinstance(listing, dict) else None
        if not isinstance(models, list):
            return {}
        names = (self._model.lower(), f"{self._model.lower()}:latest")
        entries = (entry for entry in models if isinstance(entry, dict))
        return next((entry for entry in entries if str(entry.get("name")).lower() in names), None)

    def check(self, request: Request, window: int) -> None:
        if (tokens := _estimate(request)) > window * _FULL:
            raise ContextOverflow(
                f"The prompt has about {tokens:,} tokens, and Ollama's window for {self._model} is "
                f"taken to be {window:,}, so it would cut the prompt. Start its server with a "
                "larger OLLAMA_CONTEXT_LENGTH. If it has one, give the model that context_window=."
            )


def _estimate(request: Request) -> int:
    parts = [request.system, *(f"{t.name} {t.description} {t.parameters}" for t in request.tools)]
    for message in request.messages:
        parts += [message.text, *(call.arguments for call in message.tool_requests)]
    data = "\n".join(parts).encode(errors="replace")
    digits = len(data) - len(data.translate(None, b"0123456789"))  # most are a token each
    return len(data) // 4 + digits * 3 // 4 + 4 * len(request.messages)
