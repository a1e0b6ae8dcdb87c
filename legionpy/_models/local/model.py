"""The Chat Completions adapter, with its requests handed to llama.cpp instead of a socket."""

import asyncio
import importlib.util
import os
import re
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from legionpy._base.errors import ConfigError, ModelError, missing_extra
from legionpy._models.adapter import Quirks
from legionpy._models.client import ApiClient
from legionpy._models.history import Json
from legionpy._models.openai_chat import OpenAIChat
from legionpy._models.protocol import Reply, Request
from legionpy._models.threads import Deliver, stream_from_thread

if TYPE_CHECKING:
    from legionpy._models.local.engine import Inference

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
_PACKAGES = ("xllamacpp", "huggingface_hub", "gguf", "numpy")
_REPO = re.compile(r"\w[\w.-]*/\w[\w.-]*(:[\w.-]+)?", re.ASCII)


class LocalModel(OpenAIChat):
    """A model that runs on this computer. Nothing is fetched or loaded before the first request.

    `name` is a .gguf file, or a Hugging Face repo with an optional `:QUANTISATION`. Settings not
    named here, such as `top_p` or `seed`, go to llama.cpp with each request.
    """

    needs_examples = True

    def __init__(
        self,
        name: str | None = None,
        *,
        context_window: int = 8192,
        max_tokens: int | None = 1024,  # a small model that starts to loop never stops by itself
        threads: int | None = None,
        chat_template: str | None = None,
        timeout: float | None = None,
        prompt_cache: str | os.PathLike[str] | None = None,
        **settings: Any,
    ) -> None:
        if not all(map(importlib.util.find_spec, _PACKAGES)):
            raise missing_extra("local", "The local model")
        for remote in ("api_key", "base_url", "client", "extra_headers", "extra_query"):
            if settings.get(remote) is not None:
                raise ConfigError(
                    f"A local model runs in this process, so it takes no {remote}. "
                    'For a server, use "openai:NAME" with base_url=.'
                )
        if threads is not None and (type(threads) is not int or not 1 <= threads <= 512):
            raise ConfigError(f"threads must be a whole number from 1 to 512, not {threads!r}.")
        if context_window is None:
            raise ConfigError("A local model needs a context_window. Give it a number of tokens.")
        if not isinstance(chat_template, str | None):
            raise ConfigError("chat_template must be the text of a Jinja template.")
        if not isinstance(prompt_cache, str | os.PathLike | None):
            raise ConfigError("prompt_cache must be the path of a folder.")
        super().__init__(
            DEFAULT_MODEL if name is None else name,
            context_window=context_window,
            max_tokens=max_tokens,
            timeout=timeout,
            **{"max_retries": 0, **settings},
        )
        self.provider = "llama.cpp"
        kept = None if prompt_cache is None else Path(prompt_cache).expanduser().absolute()
        engine_settings = (context_window, threads, chat_template, kept)
        self._local = _InProcess(_source(self.name), engine_settings, timeout)
        self._client = self._local

    def _locate(self, base_url: str | None, api_key: str | None) -> None:
        self._url, self._key_advice = "this computer", ""

    def _body(self, request: Request, cap: int | None, quirks: Quirks) -> Json:
        # Always streamed, progress through the prompt included: each chunk is a chance to stop.
        return super()._body(request, cap, quirks) | {
            "temperature": request.temperature or 0,
            "stream": True,
            "stream_options": {"include_usage": True},
            "return_progress": True,
        }

    async def complete(self, request: Request) -> Reply:
        if any(message.images for message in request.messages):
            raise ModelError("A local model reads text only. Leave images out, or use another.")
        try:
            return await super().complete(as_turns(request))
        finally:
            if engine := self._local.loaded:
                self.context_window = engine.context_window  # it may be trained on less

    def endpoint(self) -> tuple[str, str]:
        """Load the model, and give the base URL and key at which other libraries can use it."""
        engine = self._local.engine()
        return f"{engine.url}/v1", engine.api_key


def as_turns(request: Request) -> Request:
    """Keeps the order of all text, so what follows the examples opens the next user message."""
    system, messages = request.system, list(request.messages)
    for passage, turns in reversed(request.examples):
        before, found, after = system.rpartition(passage)
        if found and messages and messages[0].role == "user":
            first = replace(messages[0], text=f"{after.strip()}\n\n{messages[0].text}".lstrip())
            system, messages = before.strip(), [*turns, first, *messages[1:]]
    return replace(request, system=system, messages=messages, examples=())


def _source(name: str) -> str:
    if name.lower().endswith(".gguf"):
        path = Path(name).expanduser().absolute()
        if not path.is_file():
            raise ConfigError(f"There is no model file at {path}. Check the path.")
        return str(path)
    if not _REPO.fullmatch(name) or ".." in name or "--" in name:
        raise ConfigError(
            f"{name!r} is neither a .gguf file nor a Hugging Face repo. "
            f'Write "local:PATH.gguf" or "local:OWNER/REPO", as in "local:{DEFAULT_MODEL}".'
        )
    return name


@dataclass(eq=False)
class _InProcess(ApiClient):
    name: str
    engine_settings: tuple[int, int | None, str | None, Path | None]  # for `shared_engine`
    timeout: float | None
    loaded: "Inference | None" = None

    def secrets(self) -> list[str]:
        return []

    def engine(self) -> "Inference":
        from legionpy._models.local.engine import refuse_if_forked, shared_engine
        from legionpy._models.local.weights import gguf_path

        refuse_if_forked()
        self.loaded = self.loaded or shared_engine(gguf_path(self.name), *self.engine_settings)
        return self.loaded

    async def post(self, path: str, body: Mapping[str, Any]) -> AsyncGenerator[Any]:
        def generate(deliver: Deliver) -> None:
            engine = self.engine()
            if not deliver({}):  # the timeout starts here, after any download
                engine.stream(dict(body), deliver)

        async with aclosing(stream_from_thread(generate)) as chunks:
            chunk = await anext(chunks)
            while chunk is not None:
                yield chunk
                chunk = await self._next(chunks)

    async def _next(self, chunks: AsyncGenerator[Any]) -> Any:
        try:
            async with asyncio.timeout(self.timeout):
                return await anext(chunks, None)
        except TimeoutError:
            raise ModelError(
                f"{self.name} made no progress for {self.timeout} s. Raise timeout=."
            ) from None
