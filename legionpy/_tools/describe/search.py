"""Finding functions from a few plain words: BM25F over names and docstrings."""

import bisect
import heapq
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Generic, TypeVar

from legionpy._tools.call.operation import Operation
from legionpy._tools.define.outline import Definition
from legionpy._tools.define.prose import first_sentence
from legionpy._tools.define.vocabulary import synonyms, terms, weighted_terms

T = TypeVar("T")

_FIELD_WEIGHTS = (4.0, 3.0, 1.25)  # name, headline, the rest
_SATURATION = 2.0
_LENGTH_PENALTY = 0.7
_NAME_BONUS = 1.0  # for a function whose whole name the query accounts for
_VERBATIM_BONUS = 0.4  # more, if it does so in the same words

# How surely a word of the query means another word.
_SAME_ROOT = 0.7
_SYNONYM = 0.55
_PART = 0.5

_MOST_INITIALS = 8  # each costs a pass over all the names
_UNDOING = frozenset(terms("remove delete stop cancel undo restore"))


def searched_text(operation: Operation) -> tuple[str, str, str]:
    """Its name, its headline and the rest."""
    tool = operation.tool
    title = operation.imported.title if operation.imported else ""
    written = tool.written_description if isinstance(tool.written_description, str) else ""
    # That of imported definitions lists some of their names, which would then match them all.
    about = "" if operation.imported else first_sentence(tool.doc)
    return (
        tool.name if tool.is_function else operation.callee.path,
        f"{title} {first_sentence(operation.doc)}",
        f"{tool.name} {about} {operation.signature} {operation.doc} {written}",
    )


def outlined_text(definition: Definition) -> tuple[str, str, str]:
    """The same, for something that hasn't been imported."""
    doc = definition.doc
    return definition.qualname, first_sentence(doc), f"{definition.module} {doc}"


class Index(Generic[T]):
    """Each document is a name, a headline and the rest. Of equal matches, the earlier wins.

    `standing` multiplies a document's score, as `Definition.standing` is meant to.
    """

    def __init__(
        self, documents: Mapping[T, tuple[str, str, str]], standing: Mapping[T, float] | None = None
    ) -> None:
        self._keys = list(documents)
        self._standing = [(standing or {}).get(key, 1.0) for key in documents]
        fields = [list(map(terms, texts)) for texts in documents.values()]
        self._postings: dict[str, dict[int, float]] = {}
        for at, weight in enumerate(_FIELD_WEIGHTS):
            average = sum(len(each[at]) for each in fields) / max(len(fields), 1) or 1
            for row, each in enumerate(fields):
                norm = 1 - _LENGTH_PENALTY + _LENGTH_PENALTY * len(each[at]) / average
                for term, times in Counter(each[at]).items():
                    counts = self._postings.setdefault(term, {})
                    counts[row] = counts.get(row, 0) + times * weight / norm
        self._vocabulary = sorted(self._postings)
        self._names = [each[0] for each in fields]
        self._in_names = dict.fromkeys(term for name in self._names for term in name)

    def search(self, query: str, limit: int) -> list[T]:
        asked = weighted_terms(query)
        totals: dict[int, float] = {}
        meant: set[str] = set()
        for term, weight in (self._put_otherwise(query, asked) | asked).items():
            variants = self._variants(term)
            meant.update(variants)
            for row, score in self._scores(variants).items():
                totals[row] = totals.get(row, 0) + weight * score

        def rank(row: int) -> tuple[float, int]:
            name = self._names[row]
            bonus = sum(_NAME_BONUS * (t in meant) + _VERBATIM_BONUS * (t in asked) for t in name)
            return -totals[row] * self._standing[row] * (1 + bonus / max(len(name), 1)), row

        return [self._keys[row] for row in heapq.nsmallest(limit, totals, key=rank)]

    def _put_otherwise(self, query: str, asked: Mapping[str, float]) -> dict[str, float]:
        """Words of the names that say what the query says in more words, or in fewer."""
        found: list[str] = []
        for initials in re.findall(r"\b([A-Z]{2,3})s?\b", query)[:_MOST_INITIALS]:
            found += self._spelled_out(initials.lower())
        for term in asked:
            if not _UNDOING.isdisjoint(asked) and f"un{term}" in self._in_names:
                found.append(f"un{term}")  # "unpin" for "remove a pin"
            if term.startswith("un") and term not in self._postings and term[2:] in self._in_names:
                found += [*terms("remove"), term[2:]]
        return dict.fromkeys(found, _SAME_ROOT)

    def _spelled_out(self, initials: str) -> tuple[str, ...]:
        """The words with these initials that stand together in several names."""
        if initials in self._in_names:
            return ()
        runs = Counter(
            run
            for name in self._names
            for run in zip(*(name[at:] for at in range(len(initials))), strict=False)
            if all(map(str.startswith, run, initials))
        )
        return next((run for run, times in runs.most_common(1) if times > 2), ())

    def _variants(self, term: str) -> dict[str, float]:
        """The indexed words that a word of the query may mean, and how surely."""
        found: dict[str, float] = {}
        for weight, related in (  # the surer ones come later, and so prevail
            (_PART * _SYNONYM, self._compounds(synonyms(term))),
            (_PART, self._compounds([term])),
            (_PART, self._abbreviations(term)),
            (_SYNONYM, synonyms(term)),
            (_SAME_ROOT, self._starting_like(term)),
            (1.0, [term]),
        ):
            found.update((word, weight) for word in related if word in self._postings)
        return found or dict.fromkeys(self._spelled_like(term), _SAME_ROOT)

    def _compounds(self, parts: Iterable[str]) -> list[str]:
        """Such as "filesize" for "size". The longer word's stem has lost its last e."""
        starts = tuple(part for part in parts if len(part) >= 3)
        ends = (*starts, *(part[:-1] for part in starts if len(part) > 3 and part[-1] == "e"))
        return [word for word in self._in_names if word.startswith(starts) or word.endswith(ends)]

    def _abbreviations(self, term: str) -> list[str]:
        """Such as "dir" for "directory"."""
        return [term[:end] for end in range(3, len(term) - 1) if term[:end] in self._in_names]

    def _starting_like(self, term: str) -> list[str]:
        """Such as "repository" for "repo", and "validation" for "validator"."""
        if len(term) < 4:
            return []
        first = bisect.bisect_left(self._vocabulary, term[:6])
        return self._vocabulary[first : bisect.bisect(self._vocabulary, f"{term[:6]}\U0010ffff")]

    def _spelled_like(self, term: str) -> list[str]:
        import difflib

        near = [word for word in self._in_names if word[0] == term[0]]
        return difflib.get_close_matches(term, near, n=2, cutoff=0.8)

    def _scores(self, variants: Mapping[str, float]) -> dict[int, float]:
        """Variants count as one word, or a rare synonym of "get" would outweigh any noun."""
        shares: dict[int, float] = {}
        for variant, weight in variants.items():
            for row, count in self._postings[variant].items():
                shares[row] = max(shares.get(row, 0), weight * count / (count + _SATURATION))
        # A passing mention makes a word less common than a place in a name does.
        spread = sum(shares.values())
        rarity = math.log(1 + (len(self._keys) - spread + 0.5) / (spread + 0.5))
        return {row: rarity * share for row, share in shares.items()}
