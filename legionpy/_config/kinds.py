"""The kinds of value that a setting can have. Each checks a value and gives its usual form.

A file is checked twice: whole when it is read, and then each setting when it is used, with its
`${VARIABLES}` filled in. So a command needs only the variables of the settings that it uses.
This isn't left to pydantic, whose import would nearly double a command's start-up time.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from legionpy._base.errors import ConfigError, NotFoundError
from legionpy_sandbox.spelling import suggestion

_VARIABLE = re.compile(r"\$\$\{|\$\{(?:env:)?([A-Za-z_]\w*)(?::-([^}]*))?\}|\$\{")
_TYPES = {str: "text", bool: "true or false", int: "a number", float: "a decimal number"}
_TYPES |= {list: "a list", dict: "a table", type(None): "null"}


@dataclass(frozen=True)
class Place:
    """Where a value was written. Messages name it and never the value, which may be a secret."""

    file: Path | None  # None: given as an argument
    key: str = ""
    expand: bool = False

    @property
    def folder(self) -> Path:
        return self.file.parent if self.file else Path.cwd()

    def __truediv__(self, key: str) -> "Place":
        return replace(self, key=f"{self.key}.{key}" if self.key else key)

    def error(self, problem: str) -> ConfigError:
        if self.file is None:
            return ConfigError(problem)
        return ConfigError(": ".join(filter(None, (str(self.file), self.key, problem))))

    def expected(self, what: str, value: object) -> ConfigError:
        return self.error(f"expected {what}, but found {_TYPES.get(type(value), 'a date')}.")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Adds this place to the errors of code that knows nothing of files."""
        try:
            yield
        except (ConfigError, NotFoundError) as error:
            raise self.error(str(error)) from error.__cause__


Kind = Callable[[Any, Place], Any]


def nearest(word: str, known: Iterable[str]) -> str:
    known = list(known)
    word = word.strip().lower().replace("-", "_")
    # Swapped letters first: by the usual measure, "modle" is nearer to "mode" than to "model".
    word = next((each for each in known if sorted(each) == sorted(word)), word)
    return suggestion(word, known, "Choose from", most=len(known))


def text(value: Any, place: Place) -> str:
    if not isinstance(value, str):
        raise place.expected("text in quotes", value)

    def fill(found: re.Match[str]) -> str:
        name, default = found.groups()
        if found[0] == "$${":
            return "${"
        if name is None:
            raise place.error("write ${NAME} or ${NAME:-default}, or $${ for those two characters.")
        if default is not None:
            return os.environ.get(name) or default
        if name not in os.environ:
            raise place.error(
                f"the environment variable {name} is not set. "
                f"Set it, or give a default: ${{{name}:-default}}."
            )
        return os.environ[name]

    return _VARIABLE.sub(fill, value) if place.expand else value


def word(value: Any, place: Place) -> str:
    """A name or address, in which spaces at the ends can only be a slip."""
    if not (stripped := text(value, place).strip()):
        raise place.error("is empty. Give a value, or leave the key out.")
    return stripped


def anything(value: Any, place: Place) -> Any:
    if isinstance(value, dict):
        return {key: anything(item, place / key) for key, item in value.items()}
    if isinstance(value, list):
        return [anything(item, place) for item in value]
    return text(value, place) if isinstance(value, str) else value


def _scalar(what: str, accepts: Callable[[Any], bool], parse: Callable[[str], Any]) -> Kind:
    def check(value: Any, place: Place) -> Any:
        if isinstance(value, str) and "${" in value:  # the only way to take one from a variable
            if not place.expand:
                return value
            filled = text(value, place).strip()
            try:
                value = parse(filled)
            except (ValueError, KeyError):
                raise place.error(f"expected {what} in {value}.") from None
        if accepts(value):
            return value
        if type(value) in (int, float):
            raise place.error(f"expected {what}, but found {value}.")
        raise place.expected(f"{what} with no quotes", value)

    return check


_FLAGS = {"true": True, "1": True, "false": False, "0": False}
flag = _scalar("true or false", lambda v: type(v) is bool, lambda s: _FLAGS[s.lower()])
count = _scalar("a whole number, 0 or more,", lambda v: type(v) is int and v >= 0, int)
duration = _scalar("a number above 0", lambda v: type(v) in (int, float) and v > 0, float)


def choice(*options: str) -> Kind:
    def check(value: Any, place: Place) -> str:
        chosen = word(value, place)
        if chosen not in options and (place.expand or "${" not in chosen):
            raise place.error(f"{value!r} is not a choice. {nearest(chosen, options)}")
        return chosen

    return check


def list_of(kind: Kind) -> Kind:
    def check(value: Any, place: Place) -> list[Any]:
        if not isinstance(value, str | list):
            raise place.expected("a list", value)
        return [kind(item, place) for item in ([value] if isinstance(value, str) else value)]

    return check


def table_of(kind: Kind) -> Kind:
    def check(value: Any, place: Place) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise place.expected("a table", value)
        return {key: kind(item, place / key) for key, item in value.items()}

    return check


def table(keys: Mapping[str, Kind], *, outer: Iterable[str] = ()) -> Kind:
    """`outer` are keys of the enclosing table, which land in this one if written below it."""

    def check(value: Any, place: Place) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise place.expected("a table", value)
        for key in value:
            if key not in keys:
                fix = f"Move it above [{place.key}]." if key in outer else nearest(key, keys)
                raise (place / key).error(f"unknown key. {fix}")
        return {key: keys[key](item, place / key) for key, item in value.items()}

    return check


def by_type(usual: Kind, **others: Kind) -> Kind:
    """For a setting with several forms, as in `by_type(names, bool=flag)`."""
    return lambda value, place: others.get(type(value).__name__, usual)(value, place)


def converted(kind: Kind, convert: Kind) -> Kind:
    """For a setting that stands for an object, which is made only when the setting is used."""

    def check(value: Any, place: Place) -> Any:
        value = kind(value, place)
        return convert(value, place) if place.expand else value

    return check
