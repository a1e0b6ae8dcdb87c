"""Finding functions from a few plain words: BM25F over names and docstrings."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from typing import Generic, TypeVar

from legionpy._tools.prose import words

T = TypeVar("T")

_FIELD_WEIGHTS = (4.0, 2.0, 1.0)  # name, headline, the rest
_SATURATION = 1.6
_LENGTH_PENALTY = 0.7
_SYNONYM_WEIGHT = 0.6

_STOP_WORDS = words(
    """
    a about an and any are as at be been by can do does for from has have how i if in into is it
    its of on or our please some that the their them there these this to us was we what when
    where which who why will with you your
    """
)
# The verbs and nouns that APIs of any kind use for the same thing.
_SYNONYMS = """
    create make new add open
    get read show fetch see view retrieve list
    update change edit modify set rename
    delete remove drop clear erase
    search find look lookup query
    run start trigger execute launch
    stop cancel end
    send post submit
    latest newest last recent
    user person people account
    folder directory
    many multiple several bulk
    me my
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
        self._postings: dict[str, Counter[T]] = {}
        for at, weight in enumerate(_FIELD_WEIGHTS):
            average = sum(len(each[at]) for each in fields.values()) / max(len(fields), 1)
            for key, each in fields.items():
                for term in each[at]:
                    norm = 1 - _LENGTH_PENALTY + _LENGTH_PENALTY * len(each[at]) / average
                    self._postings.setdefault(term, Counter())[key] += weight / norm  # type: ignore[assignment]
        self._size = len(fields)
        self._synonyms = [set(_terms(line)) for line in _SYNONYMS.strip().splitlines()]

    def search(self, query: str, limit: int) -> list[T]:
        totals: dict[T, float] = {}
        for term in dict.fromkeys(_terms(query)):
            best: dict[T, float] = {}
            for variant, weight in self._variants(term).items():
                for key, score in self._scores(variant).items():
                    best[key] = max(best.get(key, 0), weight * score)
            for key, score in best.items():
                totals[key] = totals.get(key, 0) + score
        return sorted(totals, key=lambda key: -totals[key])[:limit]

    def _variants(self, term: str) -> dict[str, float]:
        """The indexed words that a word of the query may mean, and how surely."""
        related = [word for group in self._synonyms if term in group for word in sorted(group)]
        if len(term) >= 4:  # "repo" for "repository", "vulnerable" for "vulnerability"
            related += [word for word in self._postings if word.startswith(term[:7])]
        if not related and term not in self._postings:
            import difflib

            related = difflib.get_close_matches(term, self._postings, n=2, cutoff=0.8)
        return dict.fromkeys(related, _SYNONYM_WEIGHT) | {term: 1.0}

    def _scores(self, term: str) -> dict[T, float]:
        counts = self._postings.get(term, {})
        rarity = math.log(1 + (self._size - len(counts) + 0.5) / (len(counts) + 0.5))
        return {key: rarity * count / (count + _SATURATION) for key, count in counts.items()}
