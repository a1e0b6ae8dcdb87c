"""Suggests the name that was meant, in the host and in the sandbox alike."""

from collections.abc import Iterable


def nearest(name: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    from difflib import get_close_matches  # only an error needs it

    name, choices = name[:100], list(choices)
    qualified = [choice for choice in choices if choice.endswith(f".{name}")]
    return next(iter(qualified or get_close_matches(name, choices, 1, cutoff)), None)


def suggestion(
    name: str, choices: Iterable[str], listing: str = "There are", most: int = 12
) -> str:
    """A sentence that names the nearest choice, or else the first few."""
    choices = list(dict.fromkeys(choices))
    if near := nearest(name, choices):
        return f"Did you mean {near!r}?"
    more = f" and {len(choices) - most} more" if len(choices) > most else ""
    return f"{listing}: {', '.join(choices[:most])}{more}." if choices else f"{listing} none."
