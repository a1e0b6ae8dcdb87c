"""Small jobs on docstrings and other text."""

import re
from collections.abc import Collection

_ABBREVIATION = r"(?i)(?:^|[\s(])(?:e\.g|i\.e|vs|cf|approx|incl|mrs?|dr|(?:[a-z]\.)+[a-z])\.$"
_LONGEST_SENTENCE = 200


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def first_sentence(text: str) -> str:
    lines = (line for line in text.strip().splitlines() if not re.fullmatch(r"[=~^*#-]{3,}", line))
    paragraph = " ".join(re.split(r"\n\s*\n", "\n".join(lines))[0].split()).lstrip("# ")
    for end in re.finditer(r"[.!?](?= |$)|。", paragraph):
        sentence, rest = paragraph[: end.end()], paragraph[end.end() :]
        goes_on = sentence.endswith("etc.") and not rest[1:2].isupper()
        if not goes_on and not re.search(_ABBREVIATION, sentence[-20:]):
            return shorten(sentence, _LONGEST_SENTENCE)
    return shorten(paragraph, _LONGEST_SENTENCE)


def shorten(text: str, length: int) -> str:
    if len(text) <= length:
        return text
    return text[: length - 3].rsplit(" ", 1)[0].rstrip(",;:") + "..."


def without_parameters(doc: str, names: Collection[str]) -> str:
    """Drops what a Google, NumPy or Sphinx docstring says about these parameters."""
    if not names:
        return doc
    name = "|".join(map(re.escape, sorted(names)))
    heading = rf"(?::(?:param|type) (?:[^:\n]* )?(?:{name}):|(?:{name})(?: \([^\n]*?\))? ?:)"
    return re.sub(rf"\n([ \t]*){heading}[^\n]*(?:\n\1[ \t]+\S[^\n]*)*", "", doc)


def fenced(code: str) -> str:
    """A Markdown block that nothing in `code` can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{fence}python\n{code.rstrip()}\n{fence}"


def as_docstring(text: str) -> str:
    """A string literal that holds `text`, whatever is in it."""
    text = printable(text).replace("\\", "\\\\").replace('"""', r"\"\"\"")
    return f'"""{text}\n"""' if "\n" in text or text.endswith('"') else f'"""{text}"""'


def printable(text: str) -> str:
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f\x85\u2028\u2029\ud800-\udfff]", " ", text)
