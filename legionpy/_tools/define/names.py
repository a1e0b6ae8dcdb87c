"""Making names legal and distinct."""

import keyword
import re
from collections.abc import Container, Iterable

RESERVED_NAMES = ("final_answer", "help", "parallel")  # the sandbox's own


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
