"""Shortens binary data in a text that is too long, so that the cut spares what is around it."""

import re

# Without its quotes, or a text that ends in b would take the one that opens the next literal.
_LITERAL = re.compile(r"(?<=b')(?:[^'\\\n]++|\\.)++")
_LONG = 2000
_HEAD = 200


def brief(text: str) -> str:
    return _LITERAL.sub(_shortened, text) if "\\x" in text else text


def _shortened(found: re.Match[str]) -> str:
    literal = found[0]
    if len(literal) <= _LONG or literal.count("\\x") * 16 < len(literal):
        return literal
    end = literal.find("\\x", _HEAD)
    return f"{literal[:end]}[... binary data left out ...]"
