"""Keeps binary data out of what a model reads. It costs many tokens, and tells it nothing."""

import re
from typing import Any

_SHORT = 120  # characters, as in the repr of a hash or of a file's first bytes
_ALLOWANCE = 1000  # for all longer ones in one text, so that a model can look at a header
_HEAD = 40
# The inside of a literal. It needs no quotes, since output that was cut may have lost them.
_STRETCH = re.compile(r"(?:[^'\\\n]++|\\.)++")
_IMAGE_REPR = re.compile(r"\\x89PNG\\r\\n|\\xff\\xd8\\xff|GIF8[79]a|RIFF.{4,16}WEBP")
_CUT = re.compile(r"\s?\[\.\.\. cut[^\]\n]{1,60} \.\.\.\]\s?")
_IMAGE_BASE64 = re.compile(
    r"(?:iVBORw0KGgo|/9j/|R0lGOD|UklGR)[A-Za-z0-9+/]{500,}+"
    rf"(?:({_CUT.pattern})[A-Za-z0-9+/]++)?=*"
)


def without_binary(text: str) -> str:
    """The text, with a note in place of each long repr of bytes and each image in base64."""
    allowance = _ALLOWANCE

    def shortened(found: re.Match[str]) -> str:
        nonlocal allowance
        stretch = found[0]
        if len(stretch) <= _SHORT or stretch.count("\\x") * 16 < len(stretch):
            return stretch
        cuts = "".join(_CUT.findall(stretch))  # more than bytes may be missing there
        if _IMAGE_REPR.match(stretch):
            return f"[image data]{cuts}"
        if len(stretch) <= allowance:
            allowance -= len(stretch)
            return stretch
        head = stretch[: stretch.find("\\x", _HEAD)]
        return f"{head}[... binary data left out ...]{cuts}"

    text = _IMAGE_BASE64.sub(r"[image data in base64]\1", text)
    return _STRETCH.sub(shortened, text) if "\\x" in text else text


def without_bytes(value: Any) -> Any:
    """The same for plain data that is about to be written as JSON."""
    match value:
        case bytes() | bytearray():
            shown = without_binary(repr(bytes(value[: 20 * _ALLOWANCE])))
            is_whole = len(value) <= len(shown) and shown == repr(bytes(value))
            return shown if is_whole else f"{shown} ({len(value):,} bytes)"
        case str():
            return without_binary(value) if len(value) > _SHORT else value
        case dict():
            return {key: without_bytes(item) for key, item in value.items()}
        case list() | tuple() | set() | frozenset():
            return [without_bytes(item) for item in value]
    return value
