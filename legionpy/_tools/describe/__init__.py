"""Describing a tool: source, help, search and schemas."""
