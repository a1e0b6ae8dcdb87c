"""Suggests the name that was meant, in the host and in the sandbox alike.

A snippet can print an error, and a replay must print the same. So what `closest` and `near_miss`
pick, and the words of `did_you_mean` and `first_few`, are stored format.
"""

from collections.abc import Iterable
from itertools import islice

_MOST_CANDIDATES = 2000
_LONGEST_NAME = 100


def closest(name: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    from difflib import get_close_matches  # only an error needs it

    return next(iter(get_close_matches(name, choices, 1, cutoff)), None)


def nearest(name: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    """As `closest`, but "orders" first finds "shop.orders"."""
    name, choices = name[:_LONGEST_NAME], list(choices)
    qualified = [choice for choice in choices if choice.endswith(f".{name}")]
    return qualified[0] if qualified else closest(name, choices, cutoff)


def did_you_mean(choice: str) -> str:
    return f"Did you mean {choice!r}?"


def first_few(choices: list[str], most: int) -> str:
    more = f" and {len(choices) - most} more" if len(choices) > most else ""
    return ", ".join(choices[:most]) + more


def suggestion(
    name: str, choices: Iterable[str], listing: str = "There are", most: int = 12
) -> str:
    """A sentence that names the nearest choice, or else the first few."""
    choices = list(dict.fromkeys(choices))
    if near := nearest(name, choices):
        return did_you_mean(near)
    return f"{listing}: {first_few(choices, most)}." if choices else f"{listing} none."


def near_miss(name: str, candidates: Iterable[object]) -> str:
    """A sentence with a leading space, or nothing. Ignores case, and takes a snippet's own data."""
    known = {
        candidate.lower(): candidate
        for candidate in islice(candidates, _MOST_CANDIDATES)
        if type(candidate) is str and candidate != name and len(candidate) <= _LONGEST_NAME
    }
    close = closest(name[:_LONGEST_NAME].lower(), known, cutoff=0.7)
    return "" if close is None else f" {did_you_mean(known[close])}"
