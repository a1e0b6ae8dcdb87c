"""Turns a snippet's function into source that stands alone, for a tool to keep."""

from legionpy_sandbox.guest.sources.gathering import source_of

__all__ = ["source_of"]
