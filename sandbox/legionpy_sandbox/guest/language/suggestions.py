"""Names to offer when one is wrong."""

import difflib
import itertools
from collections.abc import Iterable

_MOST_CANDIDATES = 2000
_LONGEST_NAME = 100


def did_you_mean(name: str, candidates: Iterable[object]) -> str:
    """A sentence with a leading space, or nothing."""
    known = {
        candidate.lower(): candidate
        for candidate in itertools.islice(candidates, _MOST_CANDIDATES)
        if type(candidate) is str and candidate != name and len(candidate) <= _LONGEST_NAME
    }
    close = difflib.get_close_matches(name[:_LONGEST_NAME].lower(), known, n=1, cutoff=0.7)
    return f" Did you mean {known[close[0]]!r}?" if close else ""
