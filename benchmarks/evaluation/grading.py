"""One rule for every contestant: the answer states the expected value, and no rival to it."""

import ast
import re

import _data
import shop

LONGEST_ANSWER = 400
NUMBER = re.compile(r"(?<![\w.])-?\d+(?:,\d{3})*(?:\.\d+)?")
DATE = re.compile(r"\d{4}-\d\d-\d\d")
# Naming two people, titles or cities is hedging.
RIVALS = [
    _data.CITIES,
    [book["title"] for book in _data.BOOKS],
    _data._PEOPLE,
    [customer["name"] for customer in shop.customers()],
]


def is_correct(answer: object, expected: object, question: str) -> bool:
    """A bare value and a sentence count alike. A whole record or table isn't an answer."""
    text = str(answer).strip()
    if len(text) > LONGEST_ANSWER or _is_table(text):
        return False
    if isinstance(expected, str):
        return _names(text, expected) and not _names_a_rival(text, expected)
    stated = _numbers(text) - _numbers(question)
    return bool(stated) and all(abs(number - expected) < 0.0051 for number in stated)


def _is_table(text: str) -> bool:
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        return False
    while isinstance(value, list | tuple) and len(value) == 1:
        value = value[0]
    return isinstance(value, dict | list | tuple | set) and len(value) > 2


def _numbers(text: str) -> set[float]:
    return {float(found.replace(",", "")) for found in NUMBER.findall(text)}


def _names(text: str, name: str) -> bool:
    words = r"\s*".join(map(re.escape, name.split()))
    return re.search(rf"(?<![\w.]){words}(?!\w)", text, re.IGNORECASE) is not None


def _names_a_rival(text: str, expected: str) -> bool:
    rivals = [
        name for names in [*RIVALS, DATE.findall(text)] if expected in names for name in names
    ]
    return any(_names(text, rival) for rival in rivals if rival != expected)
