"""MCP. Serving: server, handles, texts, http and stdio. The rest is for using a server."""

from importlib.util import find_spec

from legionpy._base.errors import missing_extra

if find_spec("mcp") is None or find_spec("mcp_types") is None:
    raise missing_extra("mcp", "MCP")
