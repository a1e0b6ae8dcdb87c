"""Small helpers for text that came from outside."""

from legionpy_sandbox.text import clip as clip


def one_line(text: str, limit: int) -> str:
    line = " ".join(text[: limit * 4].split())
    return line if len(line) <= limit else line[: limit - 3] + "..."


def safe_repr(value: object) -> str:
    """For plain data. Python refuses to write out a very long integer."""
    try:
        return repr(value)
    except ValueError:
        return f"<{type(value).__name__}, with too many digits to show>"


def storable(text: str) -> str:
    """Spells out lone surrogates, which neither UTF-8 nor JSON parsers accept."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
