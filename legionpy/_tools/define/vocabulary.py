"""The words of a search: how text is cut into terms, and which terms mean the same."""

import functools
import re

from legionpy._tools.define.prose import words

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


def terms(text: str) -> list[str]:
    found = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower())
    return [_stem(word) for word in found if word not in _STOP_WORDS]


def synonyms(term: str) -> list[str]:
    return [word for group in _groups() if term in group for word in group]


@functools.cache
def _groups() -> list[list[str]]:
    return [terms(line) for line in _SYNONYMS.strip().splitlines()]
