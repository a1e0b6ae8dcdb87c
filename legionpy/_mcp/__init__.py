"""MCP. Using a server: connection, link, transports, keeper, results. Serving: the rest."""
