"""When a text holds a value *whole*: as one of its words, or as a run of them.

Nothing is folded but the case of ASCII letters where that can't matter, so a look-alike is
another value.
"""

import re
import string
from collections.abc import Iterator
from decimal import Decimal

from legionpy._engine.guard.values import number_text

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"  # scripts that run into a value
_STOPS = (
    '\\s<>"`\u201c\u201d\u201e\xab\xbb\u2014\u3001-\u3011\uff01\uff08\uff09\uff0c\uff1a\uff1b\uff1f'
)
_BREAKS = _STOPS + r",;|()\[\]{}" + _UNSPACED
_GROUPED = r"[A-Z]{2}\d\d(?: [A-Z\d]{4}){2,7}(?: \d[A-Z\d]{0,2})?|\+?\d{1,4}(?: \d{2,5}){1,8}"
_WORD = re.compile(
    rf"""[^{_BREAKS}]*://[^{_STOPS}]+
    | (?:{_GROUPED.replace(" ", "[ ]")})(?![\w@/-]|[.,]\d)
    | (?:[^{_BREAKS}]|(?<=\d),(?=\d{{1,3}}(?!\d)))+
    | [{_UNSPACED}]+""",
    re.VERBOSE,
)
_IS_GROUPED = re.compile(_GROUPED).fullmatch
_OPENING = re.compile(
    r"['\u2018*]*(?:[A-Za-z_]{2,30}[:=]'?(?=\w+://|[\w.+-]+@|[A-Z-]*\d))?(?:[#$\u20ac\xa3](?=\d))?"
)
_CLOSING = ".,;:!?'\u2019*\u2026"
_BRACKETS = {")": "(", "]": "[", "}": "{"}
_ADDRESS = r"[^\s@<>,;:\"/\\()]+@[^\s@<>,;:\"/\\()]+"
_IS_ADDRESS = re.compile(_ADDRESS).fullmatch
_RECIPIENT = re.compile(
    rf"""[ ]*(?:(?:"[\w ,.'-]*"[ ]*|[\w.'-][\w .'-]*)?<({_ADDRESS})>|({_ADDRESS}))"""
    r"[ ]*(?:[,;][ ]*|\Z)"
)
_URL = re.compile(r"([A-Za-z][A-Za-z\d+.-]*://[^/?#@]+)([/?#].*)?", re.DOTALL)
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,2}(?:,[0-9]{3})+|[1-9][0-9]*)(?:\.[0-9]+)?")
_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_LONGEST_KEY = 2_000


def words_in(text: str) -> list[str]:
    """Without the punctuation of the sentence around them."""
    return [word for each in _WORD.findall(text) if (word := _trimmed(each))]


def _trimmed(word: str) -> str:
    if word.isalnum():
        return word
    opening = _OPENING.match(word)
    word = word[opening.end() if opening else 0 :].rstrip(_CLOSING)
    for _ in range(3):  # only a URL has brackets in it
        if word[-1:] in _BRACKETS and word.count(word[-1]) > word.count(_BRACKETS[word[-1]]):
            word = word[:-1].rstrip(_CLOSING)
    return word.removesuffix("'s").removesuffix("\u2019s")


def key_of(value: str) -> str:
    """The same for the spellings of one value."""
    if value.isalnum():
        return value.lower() if value.isascii() and value.isalpha() and value.istitle() else value
    if _IS_ADDRESS(value):
        return value.translate(_LOWER)
    if url := _URL.fullmatch(value):
        return url[1].translate(_LOWER) + (url[2] or "/")
    return value.replace(" ", "") if _IS_GROUPED(value) else value


def keys_in(text: str, words: list[str]) -> Iterator[str]:
    """Those of all the single values that a text holds, itself among them."""
    if len(text) <= _LONGEST_KEY and words != [text]:
        yield key_of(text.strip())
    for word in words:
        yield key_of(word)
        if not word.isalnum() and is_number(word):
            yield number_text(Decimal(word.replace(",", "")))


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


def holds_run(text: str, value: str, words: list[str]) -> bool:
    """Whether a value, which has these words, stands in a text as it is and cuts no word."""
    return value in text and "\n".join(["", *words, ""]) in "\n".join(["", *words_in(text), ""])


def recipients_in(value: str) -> list[str]:
    """The addresses in "Ana <ana@example.com>, bob@example.com". None unless that is all of it."""
    found, at = [], 0
    while at < len(value):
        if (recipient := _RECIPIENT.match(value, at)) is None:
            return []
        found.append(recipient[1] or recipient[2])
        at = recipient.end()
    return found
