"""legionpy.toml and [tool.legionpy], read into the arguments of `Agent`."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from legionpy._base.errors import ConfigError
from legionpy._config.config import Config
from legionpy._config.files import find_config

__all__ = ["Config", "agent_arguments", "find_config"]


def agent_arguments(
    path: str | PathLike[str] | None, agent: str | None, overrides: Mapping[str, Any]
) -> dict[str, Any]:
    """Without a path, from the nearest file, from the current folder up."""
    found = find_config() if path is None else Path(path)
    if found is None:
        raise ConfigError(
            f"No legionpy.toml, nor a pyproject.toml with [tool.legionpy], in {Path.cwd()} or "
            "the folders above it. Create one, or give its path."
        )
    return Config.read(found).arguments(agent, overrides)
