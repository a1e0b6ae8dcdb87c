"""Says when a library is missing only because it isn't in `allow=`."""

import contextlib
import functools
import importlib.util
import os
import re
import sys
from collections.abc import Iterator

from legionpy_sandbox.guest.language.ownership import is_own
from legionpy_sandbox.guest.language.situation import NOW, was_raised_by_a_library

NO_INSTALLING = "Nothing can be installed here, so do without it."
_INSTALLERS = frozenset({"conda", "pip", "setuptools", "uv", "wheel"})
_ADVISES_AN_INSTALLER = re.compile(r"\b(pip|conda) (install|or)\b|\b([Uu]se|using) (pip|conda)\b")
_MISSES = re.compile(r"\b(pip|conda|not installed)\b|\b(be|[Pp]lease) install|\brequires \w+\.?$")
_NAMED = re.compile(
    r"""[`'"]([\w-]+)[`'"]|\b(?:install|requires?|needs?) (?:-\S+ )*([\w-]+)"""
    r"|([\w-]+) (?:is |package is )?(?:required|not installed)"
)
_MOST_LINKS = 5

_entries: list[str] = []


def note_what_is_installed() -> None:
    """Before the jail hides it. A folder without installed packages may be the user's project."""
    for place in sys.path:
        with contextlib.suppress(OSError):
            names = os.listdir(place)
            if any(name.endswith("-info") for name in names):
                _entries.extend(names)


@functools.cache
def _installed() -> frozenset[str]:
    found = (re.fullmatch(r"([A-Za-z]\w*)(\.py|\.[\w.-]*(so|pyd))?", name) for name in _entries)
    return frozenset(match[1] for match in found if match) - _INSTALLERS


def is_installed(name: str) -> bool:
    return name in _installed()


def how_to_allow(name: str) -> str:
    return (
        f"{name!r} is installed, but not allowed in this sandbox. Do without it, or tell the user "
        f"to add it with allow=[{name!r}]."
    )


def correct(error: BaseException | None) -> None:
    """Rewrites a library's complaint about an optional package, which would advise using pip."""
    if error is None or NOW.has_first_rules or is_own(error) or not was_raised_by_a_library(error):
        return
    text = str(error)
    if not (_MISSES.search(text) or isinstance(error, ImportError)) or text.endswith(NO_INSTALLING):
        return
    hidden = next((name for name in _candidates(error, text) if _is_hidden(name)), None)
    if hidden is not None:
        text = how_to_allow(hidden)
    elif _ADVISES_AN_INSTALLER.search(text):
        sentences = re.split(r"(?<=\.)\s+|\n+", text)
        kept = [each for each in sentences if each and not re.search(r"\b(pip|conda)\b", each)]
        text = " ".join([*kept, NO_INSTALLING])
    else:
        return
    error.args = (text,)
    if isinstance(error, ImportError):
        error.msg = text


def _candidates(error: BaseException, text: str) -> Iterator[str]:
    link: BaseException | None = error
    for _ in range(_MOST_LINKS):
        if isinstance(link, ModuleNotFoundError) and type(link.name) is str:
            yield link.name.partition(".")[0]
        link = link and (link.__cause__ or link.__context__)
    for match in _NAMED.finditer(text):
        name = "".join(match.groups("")).replace("-", "_")
        yield from (name, name.lower())


def _is_hidden(name: str) -> bool:
    return is_installed(name) and name not in sys.modules and not importlib.util.find_spec(name)
