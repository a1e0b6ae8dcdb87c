"""What text both databases can hold, so that they accept and refuse the same things."""

import re
import unicodedata
from collections.abc import Sequence

from legionpy._base.errors import ConfigError, StoreError

NAME_BYTES = 2000  # PostgreSQL can't index much more
TITLE_CHARS = 1000
APPEND_BYTES = 512 * 2**20  # both databases stop near 1 GB

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_ACCENTS = re.compile("[\u0300-\u036f\u00ad]")  # and the soft hyphen
_AROUND_A_WORD = "\"'\u201c\u201d\u2018\u2019«»(),.;:?!"


def is_name(text: object) -> bool:
    return (
        isinstance(text, str)
        and len(text) <= NAME_BYTES
        and not _UNSTORABLE.search(text)
        and len(text.encode()) <= NAME_BYTES
    )


def check_name(what: str, text: object) -> None:
    if not is_name(text):
        shown = repr(text[:60]) if isinstance(text, str) else type(text).__name__
        raise ConfigError(
            f"The {what} ({shown}) can't be stored. Use a string of at most {NAME_BYTES} bytes "
            "in UTF-8, with no NUL character or lone surrogate."
        )


def title(text: str) -> str:
    # Only a label for lists: the task itself is in the entries, so it is no reason to fail a turn.
    return _UNSTORABLE.sub("\ufffd", text[:TITLE_CHARS])


def searchable(*fields: str | None) -> str:
    # Folded here because SQLite knows only ASCII's cases, and PostgreSQL's depend on its locale.
    return "".join(f"{field.casefold()}\x1f" for field in fields if field)


def folded(text: str) -> str:
    """One spelling for all cases, accents and widths of a letter."""
    if not text.isascii():
        bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", text.casefold()))
        text = unicodedata.normalize("NFC", bare).replace("\u2019", "'").replace("\u0131", "i")
    return _UNSTORABLE.sub(" ", text.casefold())


def search_words(search: str) -> list[str]:
    """Longest first, since those rule out the most."""
    words = {word.strip(_AROUND_A_WORD) or word for word in search.casefold().split()}
    return sorted(words, key=lambda word: (-len(word), word))


def like_pattern(word: str) -> str:
    return "%" + re.sub("[!%_]", r"!\g<0>", word) + "%"


def bodies(entries: Sequence[bytes]) -> list[str]:
    size = sum(map(len, entries))
    if size > APPEND_BYTES:
        raise StoreError(f"Can't store {size:,} bytes at once; the limit is {APPEND_BYTES:,}.")
    try:
        decoded = [str(entry, "utf-8") for entry in entries]
    except UnicodeDecodeError as error:
        raise StoreError(f"An entry must be JSON in UTF-8: {error}") from None
    if any("\0" in body for body in decoded):
        raise StoreError("An entry must be JSON in UTF-8, but this one has a raw NUL byte.")
    return decoded
