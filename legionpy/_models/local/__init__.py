"""The `local` model: llama.cpp inside this process, with no key and no server to start."""

from legionpy._models.local.model import LocalModel

__all__ = ["LocalModel"]
