"""Describing a tool: source, help, search and schemas."""

HOW_TO_READ = (
    'Before you use a tool, read about it: help("name") shows a tool, help("name.function") one '
    'function, and help("any other words") searches them all.'
)
