"""How much of a reply is surely words for the person, and neither code nor a written call.

It judges a reply that is still arriving, so it holds back whatever may yet turn into either. What
the reply was is decided by the agent's own reading, and an answer is then sent whole.
"""

import re

# The text is untrusted, so every pattern is bounded or possessive.
_DOUBT = re.compile(
    r"(?P<fence>```|~~~)|[`~]{1,2}\Z"
    r"|<(?:[A-Za-z/|\uff5c]| \||\Z)|\[(?:TOOL_|[A-Z_]{0,4}\Z)|\{\s*+(?:[\"']|\Z)"
    r"|\bfinal_answer\b"
    r"|^[ \t]*+(?:\[\s*+(?:\{|\w++\(|\w*+\Z)|\**+Action\b|[A-Za-z_][\w.]{0,60}+(?:\(| ?=| ?\Z))",
    re.M | re.A,
)
_LABEL = re.compile(r"[ \t]*+([\w+#-]++)[ \t]*+\n")
_MAY_ACT = re.compile(r"i?py|tool|function|invoke|json|xml|te?xt|use_", re.I)
_CODE = re.compile(r"```|~~~|<code>")


def sure_prose(text: str) -> str:
    text, position = text.lstrip(), 0
    while doubt := _DOUBT.search(text, position):
        label = _LABEL.match(text, doubt.end()) if doubt["fence"] else None
        # A block of another language, once it is whole, is only shown.
        end = text.find(doubt[0], label.end()) if label and not _MAY_ACT.match(label[1]) else -1
        if end < 0:
            return text[: doubt.start()].rstrip()
        position = end + 3
    return text.rstrip()


def remark_in(reply: str) -> str:
    """What a whole reply says before it acts."""
    return sure_prose(_CODE.split(reply, maxsplit=1)[0] + "\n")
