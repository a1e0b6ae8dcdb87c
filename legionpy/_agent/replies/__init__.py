"""Reads a reply: its code, its answer, and any call that it tries to make."""
