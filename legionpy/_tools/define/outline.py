"""What a package defines, read from its source files with none of them imported or parsed.

It only gives leads. Whoever follows one imports the module and checks the tool's rules.
"""

import bisect
import functools
import heapq
import importlib.util
import inspect
import itertools
import math
import os
import re
import sys
from collections.abc import Collection, Iterator, Mapping
from typing import Literal, NamedTuple

from legionpy._tools.define import prose
from legionpy._tools.define.vocabulary import synonyms, weighted_terms

# Past these, the rest of a package goes unread: its private and deep modules.
_MOST_BYTES = 20_000_000
_MOST_PATHS = 4_000
_LARGEST_FILE = 2_000_000
_DOC_CHARS = 240
_MOST_TERMS = 24

_NOT_ITS_OWN = prose.words(
    """
    __main__ __pycache__ conftest setup test tests _testing benchmarks examples node_modules
    vendor _vendor vendored _vendored extern _extern externals _external third_party
    """
)

# Every repeat is possessive, so that the time is linear in a file's length.
_LONG_STRING = r'"""[^"]*+(?:(?:(?<=[^\\]\\)"|"(?!""))[^"]*+)*+(?:""")?'
_STRING = r'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"?'
_STRINGS = "|".join(s.replace('"', quote) for s in (_LONG_STRING, _STRING) for quote in "\"'")
_COMMENT = r"\#[^\n]*+"
_MARGIN = r"(?:if|try|with)\b"  # unindented, it ends the class or function above
_PLAIN_LINE = rf"\n(?!{_MARGIN})[ \t]*+(?!def[ ]|class[ ]|async[ ]def[ ])"
_NEXT_STATEMENT = re.compile(
    rf"""
    (?: (?: {_PLAIN_LINE} | {_STRINGS} | {_COMMENT} | (?=[^\n]) ) [^"'\#\n]*+ )*+
    (?:
        \n ([ \t]*+) (?:async[ ])? (def|class) [ ]++ (\w++)
        # The header ends with a colon at the end of a line, or before a stub's dots.
        ( (?: [^"'\#:\n]++ | {_PLAIN_LINE} | :(?![ ]*+(?:[\r\n\#]|\.\.\.))
            | {_STRINGS} | {_COMMENT} )*+ )
        (?: : (?:\s++|{_COMMENT})*+ [rRuU]? ({_STRINGS}) )?
      | \n ({_MARGIN}) | \n | \Z
    )
    """,
    re.VERBOSE | re.DOTALL,
)


class Definition(NamedTuple):
    module: str
    qualname: str
    kind: Literal["function", "class", "method"]
    doc: str  # its start


def modules_defining(package: str, class_name: str) -> list[str]:
    """The modules with such a class at their top level, public and shallow ones first."""
    return list(_outline(package, _places(package)).classes.get(class_name, ()))


def definitions(package: str, words: Collection[str], most: int = 300) -> list[Definition]:
    """The public definitions that a search for these words may mean, the likeliest first."""
    wanted = dict(itertools.islice(weighted_terms(" ".join(words)).items(), _MOST_TERMS))
    return _outline(package, _places(package)).likeliest(wanted, most)


class _Outline:
    def __init__(self, package: str, places: tuple[str, ...]) -> None:
        self.classes: dict[str, dict[str, None]] = {}
        self._public: list[Definition] = []
        for module, source in _sources(package, places):
            self._add(module, source)
        self._names = _Column([each.qualname for each in self._public])
        self._docs = _Column([each.doc.partition("\n\n")[0] for each in self._public])
        self._modules = _Column([each.module.removeprefix(package) for each in self._public])

    def _add(self, module: str, source: str) -> None:
        found: dict[str, Definition] = {}
        around: list[tuple[int, str | None]] = []  # indent, and the name of a public class
        for indent, keyword, name, header, doc, block in _NEXT_STATEMENT.findall("\n" + source):
            if block:
                around.clear()
            if not name:
                continue
            while around and around[-1][0] >= len(indent):
                around.pop()
            is_class = keyword == "class"
            if is_class and not around:
                self.classes.setdefault(name, {})[module] = None
            owner = around[-1][1] if around else ""
            # A class within a class, like a TypedDict, describes data and does nothing.
            is_data = is_class and (bool(around) or "TypedDict" in header)
            if owner is None or name[0] == "_" or is_data:
                around.append((len(indent), None))
                continue
            around.append((len(indent), name if is_class else None))
            qualname = f"{owner}.{name}" if owner else name
            if qualname not in found or not found[qualname].doc:  # overloads have none
                found[qualname] = Definition(
                    module,
                    qualname,
                    "class" if is_class else "method" if owner else "function",
                    doc[:_DOC_CHARS].strip("\"'").strip(),
                )
        self._public += found.values()

    def likeliest(self, wanted: Mapping[str, float], most: int) -> list[Definition]:
        scores: dict[int, float] = {}
        for term, importance in wanted.items():
            # A stem isn't always how its words start: "copy" for "copies", "file" for "filing".
            start = term[:-1] if len(term) > 4 and term[-1] in "ey" else term
            hits: dict[int, float] = {}
            for weight, column, texts in (
                (0.3, self._modules, [start]),
                (0.5, self._names, synonyms(term)),
                (0.6, self._docs, [start]),
                (1.0, self._names, [start[:5]]),
            ):
                for text in texts:
                    hits.update(dict.fromkeys(column.rows_with(text), weight))
            rarity = math.log(1 + len(self._public) / (1 + sum(hits.values())))
            for row, weight in hits.items():
                scores[row] = scores.get(row, 0) + importance * weight * rarity

        def rank(row: int) -> tuple[float, int]:
            # Of two that match alike, the shorter name has less in it that wasn't asked for.
            return -scores[row] / (100 + len(self._public[row].qualname)), row

        best = (self._public[row] for row in heapq.nsmallest(most, scores, key=rank))
        return [each._replace(doc=inspect.cleandoc(each.doc)) for each in best]


class _Column:
    """Many short texts as one, which is far quicker to search than to index."""

    def __init__(self, texts: list[str]) -> None:
        lowered = [text.lower() for text in texts]
        self._text = "\0".join(lowered)
        self._ends = list(itertools.accumulate(len(text) + 1 for text in lowered))

    def rows_with(self, part: str) -> Iterator[int]:
        at = self._text.find(part)
        while at >= 0:
            row = bisect.bisect(self._ends, at)
            yield row
            at = self._text.find(part, self._ends[row])


_outline = functools.lru_cache(maxsize=32)(_Outline)


def _places(name: str) -> tuple[str, ...]:
    """A package's folders, or a module's file."""
    if (module := sys.modules.get(name)) is not None:
        known = getattr(module, "__dict__", {})  # its own __getattr__ might import
        if (places := known.get("__path__") or [known.get("__file__")]) != [None]:
            return tuple(map(os.fspath, places))
    parent, _, last = name.rpartition(".")
    if parent:  # find_spec would import it
        paths = [os.path.join(folder, last) for folder in _places(parent)]
        files = [f"{path}{suffix}" for path in paths for suffix in (".py", ".pyi")]
        return tuple(filter(os.path.isdir, paths)) or tuple(filter(os.path.isfile, files))[:1]
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return ()
    if spec is None:
        return ()
    return tuple(spec.submodule_search_locations or filter(None, [spec.origin]))


def _sources(package: str, places: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """Each module's name and text, public and shallow ones first."""
    waiting = [(0, 0, package, place) for place in sorted(places)]
    left = _MOST_BYTES
    for _ in range(_MOST_PATHS):
        if not waiting or left <= 0:
            return
        private, depth, module, path = heapq.heappop(waiting)
        try:
            if path.endswith((".py", ".pyi")):
                with open(path, "rb", buffering=0) as file:
                    data = file.read(_LARGEST_FILE)
                left -= len(data)
                yield module, data.decode("utf-8-sig", "replace")
                continue
            for name, inner in _modules_in(path):
                if name == "__init__":
                    heapq.heappush(waiting, (private, depth, module, inner))
                else:
                    hidden = private or name[0] == "_"
                    heapq.heappush(waiting, (hidden, depth + 1, f"{module}.{name}", inner))
        except OSError:
            continue  # compiled, zipped or unreadable, so there is nothing to outline


def _modules_in(folder: str) -> Iterator[tuple[str, str]]:
    with os.scandir(folder) as listing:
        entries = {entry.name: entry for entry in listing}
    for filename, entry in entries.items():
        name, _, suffix = filename.partition(".")
        if not name.isidentifier() or name in _NOT_ITS_OWN:
            continue
        # A stub is all that tells what a compiled module defines.
        stands_in = suffix == "pyi" and (name == "__init__" or f"{name}.py" not in entries)
        is_test = name.startswith("test_") or name.endswith("_test")
        is_source = (suffix == "py" or stands_in) and not is_test and entry.is_file()
        if is_source or (not suffix and entry.is_dir(follow_symlinks=False)):
            yield name, entry.path
