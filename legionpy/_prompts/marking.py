"""Marks off the text that neither the user nor we wrote, so that it can't pass for either."""

import re
import unicodedata

from legionpy._base.text import clip

_OPEN, _CLOSE = "<sandbox_data>\n", "\n</sandbox_data>"
_BLOCK = re.compile(f"{_OPEN}(.*?){_CLOSE}", re.S)
_BRACKET = re.compile("[<\uff1c\ufe64\u2039\u2329\u3008\u27e8\u276e\u02c2]")
# Any letter beyond ASCII may be one that looks like ours. As a range, they are slow to compile.
_OUR_NAME = re.compile("".join(f"(?:{letter}|[^\0-\x7f])" for letter in "sandboxdata"))
_NAME_CHARS = 80
# A server that fills in a chat template takes these for the edges of a message, wherever they are.
_TEMPLATE_TOKEN = re.compile(
    r"<(?=[|\uff5c][\w\u2581]{1,40}[|\uff5c]>|(?:start|end)_of_turn>)|\[(?=/?INST\])"
)
_SHORTEST_PART = 200


def as_data(text: str) -> str:
    """Whatever in `text` looks like a tag of ours, or like a message's edge, loses its bracket."""
    text = _TEMPLATE_TOKEN.sub(lambda found: "&lt;" if found[0] == "<" else "&#91;", text)
    return f"{_OPEN}{_BRACKET.sub(_defused, text)}{_CLOSE}"


def _defused(bracket: re.Match[str]) -> str:
    ahead = bracket.string[bracket.end() : bracket.end() + _NAME_CHARS]
    name = _OUR_NAME.match(
        "".join(filter(str.isalpha, unicodedata.normalize("NFKD", ahead).lower()))
    )
    return "&lt;" if name and _is_mostly_ascii(name[0]) else bracket[0]


def _is_mostly_ascii(name: str) -> bool:
    return sum(map(str.isascii, name)) > len(name) // 3


def clip_marked(text: str, limit: int) -> str:
    """As `clip`, but no tag is cut out, which would leave data outside them."""
    parts = _BLOCK.split(text)  # ours and data, by turns
    if len(text) <= limit or len(parts) == 1:
        return clip(text, limit)
    most = fair_share([len(part) for part in parts], limit)
    cut = [clip(part, max(most, _SHORTEST_PART)) for part in parts]
    return "".join(f"{_OPEN}{part}{_CLOSE}" if at % 2 else part for at, part in enumerate(cut))


def fair_share(lengths: list[int], room: int) -> int:
    """The length to cut the longest texts to, so that all fit and the short ones stay whole."""
    for done, length in enumerate(sorted(lengths)):
        if length > (share := room // (len(lengths) - done)):
            return share
        room -= length
    return max(lengths, default=0)
