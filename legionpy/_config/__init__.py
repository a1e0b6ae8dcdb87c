"""legionpy.toml and [tool.legionpy], read into the arguments of `Agent`."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from legionpy._config.config import Config
from legionpy._config.files import find_config
from legionpy._errors import ConfigError

if TYPE_CHECKING:
    from legionpy import Agent

__all__ = ["Config", "agent_arguments", "agent_names", "find_config", "load_agents", "store_url"]

Location = str | PathLike[str] | None  # None: the nearest file, from the current folder up


def agent_arguments(
    path: Location, agent: str | None, overrides: Mapping[str, Any]
) -> dict[str, Any]:
    return _read(path).arguments(agent, overrides)


def agent_names(path: Location) -> list[str]:
    return _read(path).names


def load_agents(path: Location, **overrides: Any) -> "dict[str, Agent]":
    return _read(path).agents(overrides)


def store_url(path: Location, agent: str | None = None) -> str | None:
    """Imports no tool, and needs none of the variables that other settings use."""
    return _read(path).arguments(agent, {}, only=["store"]).get("store")


def _read(path: Location) -> Config:
    found = find_config() if path is None else Path(path)
    if found is None:
        raise ConfigError(
            f"No legionpy.toml, nor a pyproject.toml with [tool.legionpy], in {Path.cwd()} or "
            "the folders above it. Create one, or give its path."
        )
    return Config.read(found)
