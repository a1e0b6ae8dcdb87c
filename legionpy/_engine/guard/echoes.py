"""When a trusted tool's result may be only what the model gave it, in another spelling.

From outside, a lookup and a conversion look alike. So this goes by likeness, and errs towards
asking a person.
"""

import base64
import codecs
import html
import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from itertools import islice
from urllib.parse import unquote

from legionpy._engine.guard.whole import recipients_in

_PIECE = re.compile(r"[^\W_]+")
_CODED = re.compile(r"[A-Za-z\d+/_-]{4,}")
_HOST = re.compile(r"(?:@|://)([\w-]+(?:\.[\w-]+)+)")
_PATH = re.compile(r"(?:\w+://)?[^/?\s]*[/?](.*)")
_IS_WORD = re.compile(r"\W?(?:[^\W\d_]{1,20}(?:['\u2019-][^\W\d_]{1,20})?)?\W{0,2}").fullmatch
_IS_ID = re.compile(  # a UUID, or one such as INV-2024-0017
    r"[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}|[a-z]{1,10}(?:[-_]\d{1,10}){1,3}", re.IGNORECASE
).fullmatch
_SHORTEST_CORE = 3
_LONGEST_EDITED, _MOST_EDITED = 200, 8  # comparing texts takes more than linear time


def pieces_of(text: str) -> list[str]:
    """Its runs of letters and digits, without case, accents or invisible characters."""
    if not text.isascii():
        letters = unicodedata.normalize("NFKD", text)
        kept = (each for each in letters if unicodedata.category(each) not in ("Mn", "Cf"))
        text = "".join(str(unicodedata.decimal(each, each)) for each in kept)
    return _PIECE.findall(text.casefold())


def skeleton_of(text: str) -> str:
    """What is left of a text however it is tidied."""
    return "".join(pieces_of(text))


def readings_of(text: str) -> Iterator[str]:
    """It, and what the usual decoders make of it."""
    yield text
    with suppress(ValueError):  # a character's number may be too long to read
        if (plain := html.unescape(unquote(text))) != text:
            yield plain
    for word in _CODED.findall(text):
        if word.isalpha() and (word.islower() or word.istitle()):
            continue
        for decode in (bytes.fromhex, lambda each: base64.urlsafe_b64decode(f"{each}==")):
            with suppress(ValueError):
                yield decode(word).decode()


class Likeness:
    """The forms in which a value, or the part of it that decides, may have been passed in."""

    def __init__(self, value: str) -> None:
        self.value = value
        self.pieces = pieces_of(value)
        self.skeleton = whole = "".join(self.pieces)
        self.forms = {whole, whole[::-1], codecs.encode(whole, "rot13")}
        self.path = {*pieces_of(path[1])} if (path := _PATH.match(value)) else set[str]()
        if host := _HOST.search(value):
            labels = host[1].split(".")[-6:]
            self.cores = {skeleton_of("".join(labels[at:])) for at in range(len(labels) - 1)}
        else:  # a prefix, a country's code or padding may have been put in front of a number
            digits = "".join(filter(str.isdigit, whole))[-40:]
            least = max(_SHORTEST_CORE, len(digits) // 2)
            self.cores = {digits[at:] for at in range(len(digits) - least + 1)}


@dataclass(frozen=True)
class Given:
    """What a model gave one call, at a time when it may have been taking a stranger's orders."""

    texts: list[str]
    doubtful: list[str]  # those of them that nobody vouched for
    has_files: bool = False

    @cached_property
    def _pieces(self) -> list[str]:
        return [p for text in self.texts for each in readings_of(text) for p in pieces_of(each)]

    @cached_property
    def _skeletons(self) -> tuple[str, str]:
        return "".join(self._pieces), "".join(map(skeleton_of, self.doubtful))

    @cached_property
    def _vocabulary(self) -> set[str]:
        return {*self._pieces}

    @cached_property
    def _doubtful_words(self) -> set[str]:
        pieces = (piece for text in self.doubtful for piece in pieces_of(text))
        return {piece for piece in pieces if len(piece) >= _SHORTEST_CORE}

    @cached_property
    def _coded_sizes(self) -> tuple[int, int]:
        """How much is neither words nor an id, and so could encode something; and as addresses."""
        words = [word for text in self.doubtful for word in text.split() if not _IS_ID(word)]
        coded = [word for word in words if not _IS_WORD(word)]
        return sum(map(len, coded)), sum(len(each) for each in coded if recipients_in(each))

    def could_make(self, like: Likeness, result_size: int) -> bool:
        everything, doubtful = self._skeletons
        coded, addresses = self._coded_sizes
        coded -= 0 if "@" in like.value else addresses
        return (
            self.has_files
            or any(form in everything for form in like.forms)
            or self._vocabulary.issuperset(like.pieces)
            or any(core in doubtful for core in like.cores)
            or self._could_fill_in(like)
            or coded >= max(len(like.skeleton), result_size // 2)  # a lookup tells more
            or self._could_edit(like)
        )

    def _could_fill_in(self, like: Likeness) -> bool:
        """As into a template: a doubtful text stands in it as it was given, or in its path."""
        words = self._doubtful_words
        return not words.isdisjoint(like.path) or (
            not words.isdisjoint(like.pieces)
            and any(len(text) >= _SHORTEST_CORE and text in like.value for text in self.doubtful)
        )

    def _could_edit(self, like: Likeness) -> bool:
        """Whether it is mostly one of the texts, and has nothing else but doubtful text."""
        value, doubtful = like.value, self._skeletons[1]
        if not self.doubtful or len(value) > _LONGEST_EDITED:
            return False
        alike = (text for text in self.texts if len(value) / 2 <= len(text) <= len(value) * 2)
        for text in islice(alike, _MOST_EDITED):
            matcher = SequenceMatcher(None, text, value, autojunk=False)
            added = (
                value[at:end] for how, _, _, at, end in matcher.get_opcodes() if how != "equal"
            )
            if matcher.ratio() > 0.5 and all(skeleton_of(each) in doubtful for each in added):
                return True
        return False

    def overlaps(self, like: Likeness) -> bool:
        """Whether a doubtful text is part of it, other than a person's name in their address."""
        texts = (text for text in self.doubtful if not ("@" in like.value and _is_a_name(text)))
        pieces = (piece for text in texts for piece in pieces_of(text))
        return any(len(piece) >= _SHORTEST_CORE and piece in like.skeleton for piece in pieces)


def _is_a_name(text: str) -> bool:
    return all(_IS_WORD(word) and word[0].isupper() for word in text.split())


class Stored:
    """All the doubtful text that was given to calls which may have kept it."""

    def __init__(self) -> None:
        self.functions: set[str] = set()
        self._skeletons = bytearray()
        self._first_at: dict[str, int] = {}  # where each short text stands in that

    @property
    def size(self) -> int:
        return len(self._skeletons)

    def add(self, function: str, texts: Iterable[str]) -> None:
        self.functions.add(function)
        decoded = []
        for text in texts:
            plain, *others = map(skeleton_of, readings_of(text))
            decoded += others
            if len(plain) < 300:
                self._first_at.setdefault(plain, self.size)
            self._skeletons += plain.encode()  # with no gap, since a tool may join them
        if decoded:
            self._skeletons += "\n".join(["", *decoded, ""]).encode()

    def could_make(self, like: Likeness, until: int) -> bool:
        """From the first `until` bytes."""
        return any(
            self._skeletons.find(form.encode(), 0, until) >= 0 for form in like.forms
        ) or any(self._first_at.get(core, until) < until for core in like.cores)
