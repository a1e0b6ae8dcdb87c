"""Finding functions from a few plain words: BM25F over names and docstrings."""

import math
import re
from collections.abc import Mapping
from typing import Generic, TypeVar

from legionpy._tools.define.prose import words

T = TypeVar("T")

_FIELD_WEIGHTS = (4.0, 2.0, 1.0)  # name, headline, the rest
_SATURATION = 3.0
_LENGTH_PENALTY = 0.7
_SYNONYM_WEIGHT = 0.7
_NAME_BONUS = 1.0  # for a function whose whole name the query accounts for

_STOP_WORDS = words(
    """
    a about an and any are as at be been by can do does for from has have how i if in into is it
    its of on or our please some that the their them there these this to us was we what when
    where which who why will with you your
    """
)
# Words that people and APIs use for the same thing: verbs first, then nouns.
_SYNONYMS = """
    create make new add open
    get read show fetch see view retrieve list check
    update change edit modify set rename
    delete remove drop clear erase
    search find look lookup query
    run start trigger execute launch
    stop cancel end
    send post submit share publish
    latest newest last recent
    many multiple several bulk
    me my am authenticated
    user person people account
    member collaborator access permission
    customer client buyer
    price cost amount
    mail email message
    meeting event appointment
    image picture photo
    issue bug ticket problem
    duplicate same similar already before
    vulnerable vulnerability security alert advisory
    snippet gist paste
    rename title name
    folder directory
    setting config configuration preference
"""


def _stem(word: str) -> str:
    for suffix, replacement in (("ies", "y"), ("ing", ""), ("ed", ""), ("ss", "ss"), ("s", "")):
        if word.endswith(suffix) and len(word) - len(suffix) >= 3:
            word = word[: -len(suffix)] + replacement
            break
    return re.sub(r"(?<=...)e$|(?<=([^aeiou]))\1$", "", word)


def _terms(text: str) -> list[str]:
    found = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower())
    return [_stem(word) for word in found if word not in _STOP_WORDS]


class Index(Generic[T]):
    def __init__(self, documents: Mapping[T, tuple[str, str, str]]) -> None:
        fields = {key: list(map(_terms, texts)) for key, texts in documents.items()}
        self._postings: dict[str, dict[T, float]] = {}
        for at, weight in enumerate(_FIELD_WEIGHTS):
            average = sum(len(each[at]) for each in fields.values()) / max(len(fields), 1)
            for key, each in fields.items():
                for term in each[at]:
                    norm = 1 - _LENGTH_PENALTY + _LENGTH_PENALTY * len(each[at]) / average
                    counts = self._postings.setdefault(term, {})
                    counts[key] = counts.get(key, 0) + weight / norm
        self._names = {key: each[0] for key, each in fields.items()}
        self._synonyms = [set(_terms(line)) for line in _SYNONYMS.strip().splitlines()]

    def search(self, query: str, limit: int) -> list[T]:
        totals: dict[T, float] = {}
        meant: set[str] = set()
        for term in dict.fromkeys(_terms(query)):
            variants = self._variants(term)
            meant.update(variants)
            for key, score in self._scores(variants).items():
                totals[key] = totals.get(key, 0) + score
        for key in totals:
            name = self._names[key]
            totals[key] *= 1 + _NAME_BONUS * sum(map(meant.__contains__, name)) / max(len(name), 1)
        return sorted(totals, key=lambda key: -totals[key])[:limit]

    def _variants(self, term: str) -> dict[str, float]:
        """The indexed words that a word of the query may mean, and how surely."""
        related = [word for group in self._synonyms if term in group for word in sorted(group)]
        if len(term) >= 4:  # "repo" for "repository"
            related += [word for word in self._postings if word.startswith(term[:6])]
        if len(term) >= 3:  # "size" for "filesize"
            related += [word for word in self._postings if word[3:].endswith(term)]
        if not related and term not in self._postings:
            import difflib

            related = difflib.get_close_matches(term, self._postings, n=2, cutoff=0.8)
        return dict.fromkeys(related, _SYNONYM_WEIGHT) | {term: 1.0}

    def _scores(self, variants: Mapping[str, float]) -> dict[T, float]:
        """Variants count as one word, or a rare synonym of "get" would outweigh any noun."""
        counts: dict[T, float] = {}
        for variant, weight in variants.items():
            for key, count in self._postings.get(variant, {}).items():
                counts[key] = max(counts.get(key, 0), weight * count)
        shares = {key: count / (count + _SATURATION) for key, count in counts.items()}
        # A passing mention makes a word less common than a place in a name does.
        spread = sum(shares.values())
        rarity = math.log(1 + (len(self._names) - spread + 0.5) / (spread + 0.5))
        return {key: rarity * share for key, share in shares.items()}
