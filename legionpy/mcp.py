"""MCP both ways: use a server as a module, or serve an agent's tools as a Python REPL."""

from legionpy._mcp.connection import Connection, connect
from legionpy._mcp.http import app
from legionpy._mcp.stdio import serve

__all__ = ["Connection", "app", "connect", "serve"]
