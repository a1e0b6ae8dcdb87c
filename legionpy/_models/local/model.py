"""The Chat Completions adapter, with its requests handed to llama.cpp instead of a socket."""

import asyncio
import importlib.util
import os
import re
import threading
from collections.abc import AsyncGenerator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from legionpy._base.errors import ConfigError, ModelError, missing_extra
from legionpy._models.adapter import Quirks
from legionpy._models.connection import Connection
from legionpy._models.history import Json
from legionpy._models.openai_chat import OpenAIChat
from legionpy._models.protocol import Reply, Request
from legionpy._prompts.examples import as_turns

if TYPE_CHECKING:
    from legionpy._models.local.engine import Engine

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
_PACKAGES = ("xllamacpp", "huggingface_hub", "gguf", "numpy")
_REPO = re.compile(r"\w[\w.-]*/\w[\w.-]*(:[\w.-]+)?", re.ASCII)
_END = object()


class LocalModel(OpenAIChat):
    """A model that runs on this computer. Nothing is fetched or loaded before the first request.

    `name` is a .gguf file, or a Hugging Face repo with an optional `:QUANTISATION`. Settings not
    named here, such as `top_p` or `seed`, go to llama.cpp with each request.
    """

    def __init__(
        self,
        name: str | None = None,
        *,
        context_window: int = 8192,
        max_tokens: int | None = 1024,  # a small model that starts to loop never stops by itself
        threads: int | None = None,
        chat_template: str | None = None,
        timeout: float | None = None,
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
        super().__init__(
            DEFAULT_MODEL if name is None else name,
            context_window=context_window,
            max_tokens=max_tokens,
            timeout=timeout,
            **{"max_retries": 0, **settings},
        )
        self.provider = "llama.cpp"
        self._local = _InProcess(
            _source(self.name), context_window, threads, chat_template, timeout
        )
        self._connection = self._local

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
            if engine := self._local.engines.get(os.getpid()):
                self.context_window = engine.context_window  # it may be trained on less

    def endpoint(self) -> tuple[str, str]:
        """Load the model, and give the base URL and key at which other libraries can use it."""
        engine = self._local.engine()
        return f"{engine.url}/v1", engine.api_key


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


class _InProcess(Connection):
    def __init__(
        self,
        name: str,
        context_window: int,
        threads: int | None,
        chat_template: str | None,
        timeout: float | None,
    ) -> None:
        self._name = name
        self._engine_settings = (context_window, threads, chat_template)
        self._timeout = timeout
        self.engines: dict[int, Engine] = {}  # by process, since a fork loses the threads

    def secrets(self) -> list[str]:
        return []

    def engine(self) -> "Engine":
        if os.getpid() not in self.engines:
            from legionpy._models.local.engine import shared_engine
            from legionpy._models.local.weights import gguf_path

            self.engines[os.getpid()] = shared_engine(gguf_path(self._name), *self._engine_settings)
        return self.engines[os.getpid()]

    async def post(self, path: str, body: Mapping[str, Any]) -> AsyncGenerator[Any]:
        loop = asyncio.get_running_loop()
        chunks: asyncio.Queue[Any] = asyncio.Queue()
        given_up = threading.Event()

        def deliver(chunk: object) -> bool:
            with suppress(RuntimeError):  # the caller's loop has closed
                loop.call_soon_threadsafe(chunks.put_nowait, chunk)
            return given_up.is_set()

        def generate() -> None:
            try:
                engine = self.engine()
                if not deliver({}):  # the timeout starts here, after any download
                    engine.stream(dict(body), deliver)
                deliver(_END)
            except Exception as error:
                deliver(error)

        # Not the loop's executor, which would hold up Ctrl-C until a download has ended.
        threading.Thread(target=generate, name="legionpy-local", daemon=True).start()
        try:
            chunk = await chunks.get()
            while chunk is not _END:
                if isinstance(chunk, Exception):
                    raise chunk
                yield chunk
                chunk = await self._next(chunks)
        finally:
            given_up.set()

    async def _next(self, chunks: asyncio.Queue[Any]) -> Any:
        try:
            async with asyncio.timeout(self._timeout):
                return await chunks.get()
        except TimeoutError:
            raise ModelError(
                f"{self._name} made no progress for {self._timeout} s. Raise timeout=."
            ) from None
