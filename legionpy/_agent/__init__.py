"""Agents and their conversations. `loop.py` is the place to start reading."""
