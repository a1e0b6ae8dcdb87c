"""MCP. Serving: server, handles, texts, http and stdio. The rest is for using a server."""
