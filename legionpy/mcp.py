"""MCP both ways: use a server as a module, or serve an agent's tools as a Python REPL."""

from importlib.util import find_spec

from legionpy._base.errors import missing_extra

if find_spec("mcp") is None or find_spec("mcp_types") is None:
    raise missing_extra("mcp", "MCP")

from legionpy._mcp.connection import Connection, connect
from legionpy._mcp.http import app
from legionpy._mcp.stdio import serve

__all__ = ["Connection", "app", "connect", "serve"]
