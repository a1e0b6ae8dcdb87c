"""llama.cpp's server, running on threads of this process."""

import atexit
import contextlib
import ctypes
import os
import secrets
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import httpx2
import xllamacpp

from legionpy._base.errors import ModelError
from legionpy._models.local.reading import KeptPrompt, Reading, make_folder
from legionpy_sandbox.per_process import PerProcess

SILENT = -1
# A request can be stopped only between batches. On two slow cores this many take a second.
CPU_BATCH = 32

_lock = threading.Lock()
_inherited = threading.Event()  # this process was forked from one that had loaded a model
_streaming: set[threading.Thread] = set()
_exiting = threading.Event()


class Inference:
    def __init__(
        self,
        path: Path,
        context_window: int,
        threads: int | None,
        chat_template: str | None,
        prompt_cache: Path | None,
    ) -> None:
        # The server always listens on a loopback port and accepts any Origin. Without a key,
        # any web page open on this computer could use it.
        self.api_key = secrets.token_urlsafe()
        params = xllamacpp.CommonParams()
        params.model.path = str(path)
        params.api_keys = [self.api_key]
        params.hostnames = ["127.0.0.1"]
        params.ui = params.endpoint_slots = params.warmup = False
        params.verbosity = SILENT
        params.n_ctx = context_window
        params.n_threads_http = 2
        params.cache_ram_mib = 2048  # other conversations' prompts: one whole window of the default
        params.chat_template = chat_template or ""
        if threads := threads or _allowed_cores():
            params.cpuparams.n_threads = params.cpuparams_batch.n_threads = threads
        if all(device["name"] in ("CPU", "BLAS") for device in xllamacpp.get_device_info()):
            params.n_batch = params.n_ubatch = CPU_BATCH
        if prompt_cache:
            params.slot_save_path = f"{make_folder(prompt_cache)}{os.sep}"
        try:
            self._server = xllamacpp.Server(params)
        except RuntimeError as error:
            raise ModelError(
                f"llama.cpp could not load {path}. The file may be cut short or of too new an "
                "architecture, the chat template invalid, or memory too small for it. Download "
                "it again, or try a smaller model or context_window."
            ) from error
        self.url: str = self._server.listening_address
        headers = {"Authorization": f"Bearer {self.api_key}"}
        facts = httpx2.get(f"{self.url}/props", headers=headers, trust_env=False, timeout=60).json()
        self.context_window: int = facts["default_generation_settings"]["n_ctx"]
        self._takes_tools: bool = facts["chat_template_caps"]["supports_tools"]
        self._kept = KeptPrompt(prompt_cache, path, self.url, headers) if prompt_cache else None

    def stream(self, body: dict[str, Any], on_chunk: Callable[[Any], bool]) -> None:
        """Blocks until the reply ends or `on_chunk` returns True. Errors come as chunks too."""
        if body.get("tools") and not self._takes_tools:
            raise ModelError(
                "This model's chat template would drop the tools without a word. Use code mode, "
                "or pass chat_template= with a template that supports tools."
            )
        _streaming.add(threading.current_thread())
        try:
            if not _exiting.is_set():
                with contextlib.closing(Reading()) as reading:

                    def hear(chunk: Any) -> bool:
                        reading.note(chunk)
                        return on_chunk(chunk) or _exiting.is_set()

                    self._server.handle_chat_completions(body, hear)
                if self._kept and reading.is_worth_keeping:
                    self._kept.save()
        finally:
            _streaming.discard(threading.current_thread())


@atexit.register
def _stop_streaming() -> None:
    """Python ends daemon threads by unwinding them, which aborts the process inside C++."""
    _exiting.set()
    for thread in list(_streaming):
        thread.join()


def _disown(engines: WeakValueDictionary[object, Inference]) -> None:
    """Freeing one, even at exit, would wait for ever on threads that a forked child lacks."""
    _inherited.set()
    for engine in list(engines.values()):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))
    # So would one of llama.cpp's static destructors. This runs after Python has shut down, and
    # before them.
    if hasattr(libc := ctypes.CDLL(None), "on_exit"):
        libc.on_exit(libc["_exit"], None)


_engines = PerProcess(WeakValueDictionary[object, Inference], _disown)


def refuse_if_forked() -> None:
    _engines.notice_fork()
    if _inherited.is_set():  # it would hang, now and then, on a lock of a lost thread
        raise ModelError(
            "llama.cpp can't run in a process that was forked after a local model had been "
            "loaded. Make no request to it before the fork, or run it as a server of its own."
        )


def shared_engine(
    path: Path,
    context_window: int,
    threads: int | None,
    chat_template: str | None,
    prompt_cache: Path | None,
) -> Inference:
    """Agents that name the same model share its memory, which is freed with the last of them."""
    settings = (path, context_window, threads, chat_template, prompt_cache)
    engines = _engines.get()
    with _lock:
        engine = engines[settings] = engines.get(settings) or Inference(*settings)
        return engine


def _allowed_cores() -> int | None:
    """llama.cpp counts the machine's cores, and crawls if this process may use only a few."""
    if not hasattr(os, "sched_getaffinity"):
        return None
    allowed = len(os.sched_getaffinity(0))
    return allowed if allowed < (os.cpu_count() or 0) else None
