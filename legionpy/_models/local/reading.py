"""Reading a prompt takes minutes on a CPU. This shows how far it is, and keeps what was read."""

import contextlib
import hashlib
import logging
import os
from pathlib import Path
from typing import Any

import httpx2
import xllamacpp
from huggingface_hub.utils.tqdm import tqdm
from xxhash import xxh3_64

from legionpy._base.errors import ConfigError

_UNNOTICED_SECONDS = 3
_WORTH_KEEPING = 100  # tokens that were newly read


class Reading:
    """One request's. The bar is like the download's, and is switched off in the same way."""

    def __init__(self) -> None:
        self.is_worth_keeping = False
        self._bar: Any = None

    def note(self, chunk: Any) -> None:
        if not (progress := isinstance(chunk, dict) and chunk.get("prompt_progress")):
            return
        read, new = (progress[key] - progress["cache"] for key in ("processed", "total"))
        if self._bar is None:
            self._bar = tqdm(  # type: ignore[no-untyped-call]
                desc="Reading the prompt", total=new, unit=" tokens", delay=_UNNOTICED_SECONDS
            )
        self._bar.update(read - self._bar.n)
        if read >= new:
            self.is_worth_keeping = new >= _WORTH_KEEPING
            self.close()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def make_folder(folder: Path) -> Path:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(
            f"prompt_cache can't be the folder {folder} ({error.strerror}). Name another."
        ) from None
    return folder


class KeptPrompt:
    """What the model last read, in a file. It is only a cache, so nothing here fails a request."""

    def __init__(self, folder: Path, model: Path, url: str, headers: dict[str, str]) -> None:
        # llama.cpp would load the state of any model that has the same shape.
        stat = model.stat()
        made_by = ascii((model, stat.st_size, stat.st_mtime_ns, xllamacpp.__version__))
        self._folder, self._stem = folder, hashlib.sha256(made_by.encode()).hexdigest()[:16]
        self._url, self._headers = f"{url}/slots/0", headers
        for file in self._files()[:1]:
            with contextlib.suppress(OSError):
                if file == self._name_for(file):  # a damaged one would abort the process
                    self._ask("restore", file)

    def save(self) -> None:
        """Under another name first, since another process may be about to load it."""
        partial = self._folder / f"{self._stem}.{os.urandom(8).hex()}.partial"
        with contextlib.suppress(OSError):
            try:
                if self._ask("save", partial):
                    for old in self._files():
                        old.unlink(missing_ok=True)
                    partial.replace(self._name_for(partial))
            finally:
                partial.unlink(missing_ok=True)

    def _files(self) -> list[Path]:
        return list(self._folder.glob(f"{self._stem}.*.prompt"))

    def _name_for(self, file: Path) -> Path:
        with file.open("rb") as content:
            digest = hashlib.file_digest(content, xxh3_64).hexdigest()
        return self._folder / f"{self._stem}.{digest}.prompt"

    def _ask(self, action: str, file: Path) -> bool:
        try:
            httpx2.post(
                self._url,
                params={"action": action},
                json={"filename": file.name},
                headers=self._headers,
                trust_env=False,
                timeout=60,
            ).raise_for_status()
        except httpx2.HTTPError as error:
            logging.getLogger("legionpy").warning("Could not %s %s: %s", action, file, error)
            return False
        return True
