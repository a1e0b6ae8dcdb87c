"""Finding functions from a few plain words: BM25F over names and docstrings."""

import math
from collections.abc import Mapping
from typing import Generic, TypeVar

from legionpy._tools.call.operation import Operation
from legionpy._tools.define.prose import first_sentence
from legionpy._tools.define.vocabulary import synonyms, terms

T = TypeVar("T")

_FIELD_WEIGHTS = (4.0, 2.0, 1.0)  # name, headline, the rest
_SATURATION = 3.0
_LENGTH_PENALTY = 0.7
_SYNONYM_WEIGHT = 0.7
_NAME_BONUS = 1.0  # for a function whose whole name the query accounts for


def searched_text(operation: Operation) -> tuple[str, str, str]:
    """Its name, its headline and the rest."""
    tool = operation.tool
    title = operation.imported.title if operation.imported else ""
    written = tool.written_description if isinstance(tool.written_description, str) else ""
    return (
        tool.name if tool.is_function else operation.callee.path,
        f"{title} {first_sentence(operation.doc)}",
        f"{tool.name} {first_sentence(tool.doc)} {operation.signature} {operation.doc} {written}",
    )


class Index(Generic[T]):
    def __init__(self, documents: Mapping[T, tuple[str, str, str]]) -> None:
        fields = {key: list(map(terms, texts)) for key, texts in documents.items()}
        self._postings: dict[str, dict[T, float]] = {}
        for at, weight in enumerate(_FIELD_WEIGHTS):
            average = sum(len(each[at]) for each in fields.values()) / max(len(fields), 1)
            for key, each in fields.items():
                for term in each[at]:
                    norm = 1 - _LENGTH_PENALTY + _LENGTH_PENALTY * len(each[at]) / average
                    counts = self._postings.setdefault(term, {})
                    counts[key] = counts.get(key, 0) + weight / norm
        self._names = {key: each[0] for key, each in fields.items()}

    def search(self, query: str, limit: int) -> list[T]:
        totals: dict[T, float] = {}
        meant: set[str] = set()
        for term in dict.fromkeys(terms(query)):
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
        related = synonyms(term)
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
