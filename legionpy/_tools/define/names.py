"""Making names legal, and suggesting the one that was meant."""

import keyword
import re
from collections.abc import Container, Iterable


def is_legal(name: str) -> bool:
    """Whether a snippet can write this name."""
    return name.isidentifier() and not keyword.iskeyword(name) and not name.startswith("_")


def python_names(names: Iterable[str]) -> dict[str, str]:
    """Gives each name a legal and distinct one. Those that are legal already stay as they are."""
    names = list(names)
    legal = {name: name for name in names if name.isascii() and is_legal(name)}
    taken = set(legal)
    for name in sorted(set(names) - taken):
        stem = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_") or "unnamed"
        if stem[0].isdigit():
            stem = f"n{stem}"
        elif keyword.iskeyword(stem):
            stem += "_"
        legal[name] = distinct(stem, taken)
        taken.add(legal[name])
    return {name: legal[name] for name in names}


def distinct(stem: str, taken: Container[str], length: int = 1000) -> str:
    name, number = stem[:length], 1
    while name in taken:
        number += 1
        suffix = f"_{number}"
        name = stem.rstrip("_")[: length - len(suffix)] + suffix
    return name


def suggestion(name: str, choices: Iterable[str]) -> str:
    """A sentence that names the nearest choice, or else the first few."""
    import difflib

    choices = list(dict.fromkeys(choices))
    near = [choice for choice in choices if choice.endswith(f".{name[:100]}")]
    if near := near or difflib.get_close_matches(name[:100], choices, n=1):
        return f"Did you mean {near[0]!r}?"
    if not choices:
        return "There are none."
    more = f" and {len(choices) - 12} more" if len(choices) > 12 else ""
    return f"There are: {', '.join(choices[:12])}{more}."
