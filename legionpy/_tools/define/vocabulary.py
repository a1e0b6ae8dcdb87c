"""The words of a search: how text is cut into terms, and what else a query may mean by them."""

import functools
import re
import unicodedata

from legionpy._tools.define import thesaurus
from legionpy._tools.define.prose import words

_IMPLIED_WEIGHT = 0.7
_QUOTED_WEIGHT = 0.5  # it is more often an argument than what to do

_STOP_WORDS = words(thesaurus.STOP_WORDS)
_TOKEN = re.compile(r"[^\W_]{1,64}")
_HUMP = r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})"
_UNSPACED = r"[\u3040-\u30ff\u3400-\u9fff]"  # Chinese and Japanese
_QUOTED = r"""(?<!\w)(?:'[^']*'|"[^"]*"|‘[^’]*’|“[^”]*”)(?!\w)"""  # noqa: RUF001
_ONE_SHORT_SYLLABLE = re.compile(r"[^aeiou]*[aeiou][^aeiouwxy]")


def terms(text: str) -> list[str]:
    """The stems of its words, less those that say nothing."""
    return [term for token in _TOKEN.findall(text) for term in _terms_of(token)]


def weighted_terms(query: str) -> dict[str, float]:
    """A query's terms, and those that it implies: "remove" for "take it off"."""
    weights = dict.fromkeys(terms(query), _QUOTED_WEIGHT)
    weights |= dict.fromkeys(terms(re.sub(_QUOTED, " ", query)), 1.0)
    said = " ".join(_TOKEN.findall(query.lower()))
    implied = [meaning for meaning, phrase in _phrases() if phrase.search(said)]
    return dict.fromkeys(implied, _IMPLIED_WEIGHT) | weights


def synonyms(term: str) -> tuple[str, ...]:
    return _synonyms().get(term, ())


@functools.lru_cache(maxsize=20_000)
def _terms_of(token: str) -> tuple[str, ...]:
    if re.search(_UNSPACED, token):  # nothing shows where a word ends, so take every pair
        pairs = re.findall(rf"(?=({_UNSPACED}{{2}}))", token) or re.findall(_UNSPACED, token)
        return (*pairs, *terms(re.sub(_UNSPACED, " ", token)))
    if not token.isascii():
        token = re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFKD", token))
    parts = [token] if token.islower() else re.sub(_HUMP, " ", token).casefold().split()
    return tuple(_stem(part) for part in parts if part not in _STOP_WORDS)


def _stem(word: str) -> str:
    """Drops inflections only. Snowball's deeper cuts found no more, at far greater cost."""
    if len(word) > 4 and word.endswith(("ies", "ied")):
        return word[:-3] + "y"
    if len(word) > 2 and word.endswith("s") and not word.endswith(("ss", "us")):
        word = word[:-1]
    root = word[:-3] if word.endswith("ing") else word.removesuffix("ed")
    if root != word and re.search("[aeiouy]", root) and not word.endswith("eed"):
        doubled = len(root) > 3 and root[-1] == root[-2] and root[-1] not in "flsz"
        word = root[:-1] if doubled else f"{root}e"
    if len(word) > 3 and word.endswith("e") and not _ONE_SHORT_SYLLABLE.fullmatch(word[:-1]):
        word = word[:-1]  # but "note" isn't "not"
    return word[:-1] if len(word) > 5 and word.endswith("ell") else word


@functools.cache
def _synonyms() -> dict[str, tuple[str, ...]]:
    found: dict[str, dict[str, None]] = {}
    for line in thesaurus.SYNONYMS.strip().splitlines():
        group = terms(line)
        for term in group:
            found.setdefault(term, {}).update((each, None) for each in group if each != term)
    return {term: tuple(others) for term, others in found.items()}


@functools.cache
def _phrases() -> list[tuple[str, re.Pattern[str]]]:
    found = []
    for line in thesaurus.PHRASES.strip().splitlines():
        meaning, _, phrases = line.strip().partition(": ")
        either = phrases.replace(", ", "|").replace(" ", r"(?: \w+){0,4} ")
        found.append((_stem(meaning), re.compile(rf"\b(?:{either})\b")))
    return found
