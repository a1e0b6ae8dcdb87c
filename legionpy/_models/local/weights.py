"""From a name to a GGUF file on this computer, downloading and converting at most once."""

import hashlib
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import httpx2
import huggingface_hub as hub
from filelock import FileLock
from huggingface_hub import constants, errors
from huggingface_hub.utils.tqdm import tqdm

from legionpy._base.errors import ConfigError, ModelError

# Part of every cached file's path. Raise it when the converter's output or a template changes.
CACHE_VERSION = "2"
PREFERRED_QUANTISATIONS = ["Q4_K_M", "Q8_0"]
SHARD = re.compile(r"-\d{5}-of-\d{5}(?=\.gguf$)")
USE_GGUF = "Name a repo that holds GGUF files (local:OWNER/MODEL-GGUF) or a .gguf file."


def gguf_path(name: str) -> Path:
    """`name` is a .gguf file, `OWNER/REPO`, or `OWNER/REPO:QUANTISATION`."""
    if name.lower().endswith(".gguf"):
        return Path(name)
    digest = hashlib.sha256(name.encode()).hexdigest()[:8]
    readable = re.sub(r"[^\w.-]", "--", name)
    folder = Path(constants.HF_ASSETS_CACHE, "legionpy", CACHE_VERSION, f"{readable}-{digest}")
    try:
        if cached := _cached(folder):
            return cached
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "lock"):
            return _cached(folder) or _fetch(name, folder)
    except errors.HfHubHTTPError as error:
        raise _refused(name, error) from error
    except (OSError, httpx2.HTTPError) as error:
        raise ModelError(
            f"Could not fetch {name} into {folder}: {error}. The first use needs a connection to "
            "Hugging Face and room on that disk (HF_HOME moves the cache). Without a connection, "
            "name a .gguf file: local:PATH.gguf"
        ) from error


def _refused(name: str, error: errors.HfHubHTTPError) -> ModelError:
    status = error.response.status_code
    if status in (401, 403, 404):
        return ModelError(
            f"Hugging Face has no model {name!r} that you may read (HTTP {status}). Check the "
            "name. For a private or gated model, accept its terms and set HF_TOKEN."
        )
    return ModelError(f"Hugging Face answered HTTP {status} for {name!r}. Try again later.")


def _cached(folder: Path) -> Path | None:
    """Found with no request to the hub, so that a second start is quick and works offline."""
    if (folder / "model.gguf").exists():
        return folder / "model.gguf"
    if (folder / "location").exists():
        path = Path((folder / "location").read_text("utf-8"))
        return path if path.is_file() else None
    return None


def _fetch(name: str, folder: Path) -> Path:
    repo, _, quantisation = name.partition(":")
    info = hub.model_info(repo)
    files = [sibling.rfilename for sibling in info.siblings or []]
    ready = [file for file in files if file.endswith(".gguf") and "mmproj" not in file.lower()]
    if not ready and not quantisation:
        return _convert(repo, info.sha, files, folder)
    shards = _choose(repo, ready, quantisation)
    print(f"Downloading {repo}/{shards[0]}, once.", file=sys.stderr)
    path = _download(repo, info.sha, shards) / shards[0]
    (folder / "partial").write_text(str(path), "utf-8")
    (folder / "partial").replace(folder / "location")
    return path


def _choose(repo: str, files: Sequence[str], quantisation: str) -> list[str]:
    """The file to run, followed by its other shards if it has any."""
    for wanted in [quantisation] if quantisation else [*PREFERRED_QUANTISATIONS, ""]:
        ending = re.compile(rf"(^|[-._/]){re.escape(wanted)}\.gguf$" if wanted else "", re.I)
        if matches := sorted(file for file in files if ending.search(SHARD.sub("", file))):
            return [file for file in matches if SHARD.sub("", file) == SHARD.sub("", matches[0])]
    raise ConfigError(
        f"{repo} has no {quantisation} file. Its GGUF files: {', '.join(files) or 'none'}. "
        f"Name one's quantisation, or leave it out: local:{repo}"
    )


def _download(repo: str, revision: str | None, files: Sequence[str]) -> Path:
    """Into the hub's own cache, which resumes and verifies downloads and shows their progress."""
    paths = [Path(hub.hf_hub_download(repo, file, revision=revision)) for file in files]
    return paths[0].parents[files[0].count("/")]


def _convert(repo: str, revision: str | None, files: Sequence[str], folder: Path) -> Path:
    from legionpy._models.local import convert  # numpy and gguf, needed only this once

    weights = [file for file in files if re.fullmatch(r"model[^/]*\.safetensors", file)]
    settings = [file for file in ("config.json", "tokenizer.json") if file in files]
    partial = folder / "partial"
    try:
        if not weights or not settings:
            raise convert.UnsupportedError("it has neither GGUF files nor a safetensors model")
        convert.family_of(_download(repo, revision, settings))
        print(f"Downloading {repo} and converting it to 8 bits, once.", file=sys.stderr)
        source = _download(repo, revision, weights)
        size = sum((source / file).stat().st_size for file in weights)
        bar = tqdm(total=size, desc="Converting", unit="B", unit_scale=True)  # type: ignore[no-untyped-call]
        with bar:
            convert.convert(source, partial, bar.update)
            bar.update(size - bar.n)
        return partial.replace(folder / "model.gguf")
    except convert.UnsupportedError as error:
        raise ConfigError(
            f"{repo} can't be converted here: {error}. Only SmolLM2 and SmolLM3 can. {USE_GGUF}"
        ) from None
    finally:
        partial.unlink(missing_ok=True)
