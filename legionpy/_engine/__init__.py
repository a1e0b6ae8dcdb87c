"""Runs code and tool calls, and records them. It knows no model."""
