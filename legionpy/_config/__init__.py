"""legionpy.toml and [tool.legionpy], read into the arguments of `Agent`."""

from legionpy._config.config import Config
from legionpy._config.files import find_config, require_config

__all__ = ["Config", "find_config", "require_config"]
