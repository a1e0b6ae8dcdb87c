"""Calling a tool: validating its arguments, and how values cross."""
