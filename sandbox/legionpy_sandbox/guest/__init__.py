"""The program inside a worker process: it runs snippets and relays their tool calls."""

from legionpy_sandbox.guest._preload import preload
from legionpy_sandbox.guest._serve import serve

__all__ = ["preload", "serve"]
