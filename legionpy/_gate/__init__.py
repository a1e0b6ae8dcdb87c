"""The one gate that every tool call passes, from a snippet, a JSON call or an MCP caller."""
