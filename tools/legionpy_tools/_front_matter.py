"""Reads a SKILL.md: its YAML front matter, and the instructions after it."""

import re
from typing import Any

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$\n?", re.S | re.M)
_MOST_CHARS = 20_000
# Authors write any sentence here without quotes. YAML refuses one with ": ", and cuts one at " #".
_SENTENCE = re.compile(
    r"^(description|compatibility|argument-hint|when_to_use):(\s*[ \t])"
    r"""([^\s"'|>#].*(?:\n+[ \t]+.*)*)""",
    re.M,
)


def parse(text: str) -> tuple[dict[str, Any], str]:
    """Every value stays text, so that `name: 2048` is a name. Raises ValueError."""
    import yaml

    found = _FRONT_MATTER.match(text := re.sub("\r\n?", "\n", text))
    if not found:
        raise ValueError("it must start with a name and a description between two lines of ---")
    if len(found[1]) > _MOST_CHARS:
        raise ValueError(f"its front matter is over {_MOST_CHARS:,} characters")
    front = found[1].replace("\N{NO-BREAK SPACE}", " ")  # as text that was pasted from a page has
    try:
        fields = yaml.load(_SENTENCE.sub(_quoted, front), yaml.BaseLoader)
    except yaml.reader.ReaderError as error:
        raise ValueError(f"its front matter has the character {chr(error.character)!a}") from None
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f"line {mark.line + text.count(chr(10), 0, found.start(1)) + 1}: " if mark else ""
        problem = getattr(error, "problem", None) or type(error).__name__
        raise ValueError(f"its front matter is not valid YAML ({line}{problem})") from None
    if not isinstance(fields, dict):
        raise ValueError("its front matter must have lines such as `description: What it does.`")
    return fields, text[found.end() :].strip()


def _quoted(found: re.Match[str]) -> str:
    sentence = found[3].replace("'", "''")
    return f"{found[1]}:{found[2].expandtabs(1)}'{sentence}'"
