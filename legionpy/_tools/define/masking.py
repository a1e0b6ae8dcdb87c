"""Keeping credentials and bound values out of what a model provider is sent."""

import re
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from functools import cached_property, lru_cache
from logging import Logger
from numbers import Number
from types import FunctionType, ModuleType, NoneType

from legionpy._tools.define.prose import words

MASK = "***"
MASKED = "**********"  # in data, as pydantic prints a secret

_SECRET_WORDS = words(
    """
    password passwords passwd pwd passphrase secret secrets credential credentials apikey
    authorization bearer
    """
)
_SECRET_ENDINGS = frozenset({"token", "tokens", "key", "keys", "auth", "pass", "cookie", "salt"})
_SURE_KINDS = {
    "key": words("api private secret"),
    "token": words("access refresh auth api session bearer"),
}
# `sort_key` and `page_token` are no credentials, and nor is `password_url`.
_HARMLESS_KINDS = words(
    """
    sort sorting order group cache primary foreign partition index lookup dict row column id
    name page next continuation max min prompt completion total input output stop start end eos
    bos pad unk first second last required allowed valid known date project issue
    """
)
_HARMLESS_ENDINGS = words(
    """
    url uri endpoint header name names env var path file dir type field fields length prefix
    pattern regex message error prompt label help hint scheme
    """
)

# Each pattern's first group, which may be empty, is kept.
_CREDENTIALS = (
    r"()-----BEGIN [A-Z ]*PRIVATE KEY-----(?:[\w\s+/=\\:,-]*?-----END [A-Z ]*KEY-----)?",
    r"(://[^\s/:@'\"]{0,200}:)(?![{%$*])[^\s/'\"]{1,200}(?=@)",
    r"((?i:[?&;](?:api_?key|key|\w{0,20}token|\w{0,20}secret|sig|signature)=))[\w.%+/-]{6,}",
    r"((?i:[?&; ](?:password|pwd)=))(?=[\w.%+/!@#-]{0,200}\d)[\w.%+/!@#-]+(?=[ ;&'\"]|$)",
    r"(\b(?:Bearer|Basic|Token) )(?=[\w.+/=-]{0,200}[\d=])[\w.+/=-]{8,}",
    r"(hooks\.slack\.com/services/)[\w/]+",
    r"()\b(?:sk|rk|xox[a-z]|xapp|glpat|pypi)-[\w-]{10,}",
    r"()\b(?:[sr]k_(?:live|test)|gh[pousr]|github_pat|whsec)_\w{8,}",
    r"()\b(?:hf|npm)_[A-Za-z0-9]{30,}",
    r"()\b(?:(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{30,})",
    r"()\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*",
)
_CLIENT_DEPTH, _CLIENT_WIDTH = 5, 100
_SHORTEST_SECRET = 6
_HOLD_NO_SECRETS = (
    NoneType,
    int,
    float,
    bytes,
    list,
    tuple,
    type,
    FunctionType,
    ModuleType,
    Logger,
)
_FIELD = re.compile(
    r"""\b(\w{3,60})(=b?|['"]: ?b?)('[^'\n]{1,500}'|"[^"\n]{1,500}"|[^\s,;'"(){}\[\]<>]{1,500})"""
)
_LONG_TOKEN = r"[A-Za-z0-9+/_-]{32,}={0,2}"


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """Whether a variable, parameter or key of this name is likely to hold a credential."""
    parts = _words_in(name)
    if not parts or parts[-1] in _HARMLESS_ENDINGS or " " in name:
        return False
    if not _SECRET_WORDS.isdisjoint(parts):
        return True
    if len(parts) == 1 and parts[0] in ("key", "keys", "tokens", "pass"):
        return name.strip("_").isupper()
    return any(
        word in _SECRET_ENDINGS and before not in _HARMLESS_KINDS
        for before, word in zip(["", *parts], parts, strict=False)
    )


@lru_cache(maxsize=4096)
def is_surely_secret_name(name: str) -> bool:
    """The narrower test for data, where a wrong guess loses a value, such as an `object_key`."""
    before, last = ["", "", *_words_in(name)][-2:]
    is_sure = last in _SECRET_WORDS or last in ("auth", "cookie")
    return is_secret_name(name) and (is_sure or before in _SURE_KINDS.get(last, ()))


def _words_in(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def is_named_secret(name: str, text: str) -> bool:
    """Whether its name makes this text a credential. `PASSWORD = "password"` is only a label."""

    def letters(spelling: str) -> str:
        return re.sub(r"[\W_]", "", spelling).lower()

    return bool(text) and is_secret_name(name) and letters(text) != letters(name)


def mask_credentials(text: str, *, random_looking: bool = False) -> str:
    """Masks what has the shape of a credential, and if asked any long run of random characters."""
    for pattern in _CREDENTIALS:
        text = re.sub(pattern, rf"\1{MASK}", text)
    if random_looking:
        text = re.sub(_LONG_TOKEN, lambda run: MASK if _is_random(run[0]) else run[0], text)
    return text


def mask_fields(text: str) -> str:
    """Masks `password='...'` and `'api_key': '...'` in what an object prints."""

    def masked(field: re.Match[str]) -> str:
        quote = field[3][0] if field[3][0] in "'\"" else ""
        is_secret = is_secret_name(field[1]) and field[3] not in ("None", "True", "False")
        return f"{field[1]}{field[2]}{quote}{MASK}{quote}" if is_secret else field[0]

    return _FIELD.sub(masked, text)


def _is_random(run: str) -> bool:
    if re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", run):
        return False  # a UUID, which is far more often an id
    longest = max(re.split(r"[/_-]", run), key=len)
    return len(longest) >= 16 and len(re.findall(r"[A-Za-z]\d|\d[A-Za-z]", run)) >= 4


def holds_secret(name: str, value: object) -> bool:
    """Whether any text in this literal would be masked where it is assigned to `name`."""
    if isinstance(value, bytes):
        value = value.decode("latin-1")
    if isinstance(value, str):
        return is_named_secret(name, value) or mask_credentials(value, random_looking=True) != value
    if isinstance(value, dict):
        return any(
            holds_secret(name, key) or holds_secret(name, item) or holds_secret(str(key), item)
            for key, item in value.items()
        )
    if isinstance(value, list | tuple | set | frozenset):
        return any(holds_secret(name, item) for item in value)
    return False


def is_secret_object(value: object) -> bool:
    """Whether this is pydantic's SecretStr or one of its kind."""
    return hasattr(type(value), "get_secret_value")


class Scrubber:
    """Removes known values from text."""

    def __init__(self, values: Iterable[object], *, numbers: bool) -> None:
        """Documentation keeps its `numbers`: a 5 there is hardly ever the bound timeout."""
        self._values = [each for each in values if numbers or not isinstance(each, int | float)]

    @cached_property
    def _pattern(self) -> re.Pattern[str] | None:
        texts = {text for value in self._values for text in _spellings(value, 4) if text.strip()}
        # A short value is matched only as a whole word, or "eu" would be cut out of "queue".
        parts = [
            re.escape(text) if len(text) >= 8 else rf"(?<![^\W_]){re.escape(text)}(?![^\W_])"
            for text in sorted(texts, key=len, reverse=True)
        ]
        return re.compile("|".join(parts)) if parts else None

    def __call__(self, text: str) -> str:
        return text if self._pattern is None else self._pattern.sub(MASK, text)


def _spellings(value: object, depth: int) -> Iterator[str]:
    """The ways in which a value, or a part of it, may show up in a message."""
    from urllib.parse import quote, quote_plus

    if value is None or isinstance(value, bool) or not depth:
        return
    if isinstance(value, Enum):
        yield from _spellings(value.value, depth - 1)
    elif isinstance(value, str):
        yield from (value, repr(value)[1:-1])
        yield from (escape(value, safe="", errors="replace") for escape in (quote, quote_plus))
        yield from re.findall(r"://[^\s/:@]*:([^\s/]+)@", value)
        yield from re.findall(r"^(?:Bearer|Basic|Token) (\S+)$", value)
    elif isinstance(value, bytes):
        yield from (repr(value)[2:-1], value.decode(errors="replace"))
    elif isinstance(value, Number):
        yield str(value)
    elif is_secret_object(value):
        yield from _spellings(value.get_secret_value(), depth - 1)  # type: ignore[attr-defined]
    elif isinstance(value, Mapping | list | tuple | set | frozenset):
        if len(value) <= 100:  # anything longer is a table of data, not a setting
            for item in value.values() if isinstance(value, Mapping) else value:
                yield from _spellings(item, depth - 1)
    else:
        yield from _printed(value)
        yield from _spellings(secret_attributes(value), depth - 1)


def _printed(value: object) -> list[str]:
    try:
        return [text for text in (repr(value), str(value)) if len(text) < 2000]
    except Exception:  # an object that can't be printed can't be in a message either
        return []


def secret_attributes(owner: object) -> list[object]:
    """The credentials that a module or an object holds at this moment."""
    return [
        value
        for name, value in list(getattr(owner, "__dict__", {}).items())
        if is_secret_object(value)
        or (isinstance(value, str | bytes) and len(value) >= 4 and holds_secret(name, value))
    ]


def held_secrets(owner: object) -> list[str]:
    """The credentials in a client, which tends to keep them some objects down."""
    found: dict[str, None] = {}
    level, seen = [owner], {id(owner)}
    for _ in range(1 if isinstance(owner, ModuleType) else _CLIENT_DEPTH):
        holders, level = level[:_CLIENT_WIDTH], []
        for name, value in (pair for each in holders for pair in _contents(each)):
            if type(value) is str:
                if len(value) >= _SHORTEST_SECRET and is_named_secret(name, value):
                    found[value.removeprefix("Bearer ")] = None
            elif id(value) not in seen and not isinstance(value, _HOLD_NO_SECRETS):
                seen.add(id(value))
                level.append(value)
    return list(found)


def _contents(holder: object) -> list[tuple[str, object]]:
    kind = type(holder)
    entries = (
        holder
        if issubclass(kind, dict)
        else getattr(holder, "__dict__", None)
        if kind.__dictoffset__
        else None
    )
    if not isinstance(entries, dict) or (len(entries) > 500 and not issubclass(kind, ModuleType)):
        return []
    return [(name, value) for name, value in list(dict.items(entries)) if type(name) is str]
