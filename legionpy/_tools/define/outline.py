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
_PUNCTUATION = str.maketrans(dict.fromkeys(",.()[]:'\"`", " "))

# No repeat gives anything back, so the time is linear in a file's length. Groups are atomic and
# not possessive, which Python gets wrong before 3.11.5.
_LONG_STRING = r'"""[^"]*+(?>(?:(?:(?<=[^\\]\\)"|"(?!""))[^"]*+)*)(?:""")?'
_STRING = r'"[^"\\\n]*+(?>(?:\\.[^"\\\n]*+)*)"?'
_STRINGS = "|".join(s.replace('"', quote) for s in (_LONG_STRING, _STRING) for quote in "\"'")
_COMMENT = r"\#[^\n]*+"
_MARGIN = r"(?:if|try|with)\b"  # unindented, it ends the class or function above
_PLAIN_LINE = rf"\n(?!{_MARGIN})[ \t]*+(?!def[ ]|class[ ]|async[ ]def[ ])"
_NEXT_STATEMENT = re.compile(
    rf"""
    [^"'\#\n]*+ (?> (?: (?: {_PLAIN_LINE} | {_STRINGS} | {_COMMENT} ) [^"'\#\n]*+ )* )
    (?:
        \n ([ \t]*+) (?:async[ ])? (def|class) [ ]++ (\w++)
        # The header ends with a colon at the end of a line, or before a stub's dots.
        ( [^"'\#:\n]*+ (?> (?:
            (?: {_PLAIN_LINE} | :(?![ ]*+(?:[\r\n\#]|\.\.\.)) | {_STRINGS} | {_COMMENT} )
            [^"'\#:\n]*+
        )* ) )
        (?: : \s*+ (?>(?:{_COMMENT}\s*+)*) [rRuU]? ({_STRINGS}) )?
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
    standing: float = 1.0  # higher where it seems meant for the package's users


def modules_defining(package: str, class_name: str) -> list[str]:
    """The modules with such a class at their top level, public and shallow ones first."""
    return list(_outline(package, _places(package)).classes.get(class_name, ()))


def definitions(package: str, words: Collection[str], most: int = 300) -> list[Definition]:
    """The public definitions that a search for these words may mean, the likeliest first."""
    wanted = dict(itertools.islice(weighted_terms(" ".join(words)).items(), _MOST_TERMS))
    return _outline(package, _places(package)).likeliest(wanted, most)


class _Row(NamedTuple):
    module: str
    qualname: str
    is_class: bool
    doc: str  # its start, as the source has it
    doc_chars: int


class _Outline:
    def __init__(self, package: str, places: tuple[str, ...]) -> None:
        self.classes: dict[str, dict[str, None]] = {}
        self._rows: list[_Row] = []
        self._exported: set[str] = set()
        for module, source, is_index in _sources(package, places):
            if is_index and "._" not in module:
                self._exported.update(source.translate(_PUNCTUATION).split())
            self._add(module, source)
        self._names = _Column([row.qualname for row in self._rows])
        self._docs = _Column([row.doc.partition("\n\n")[0] for row in self._rows])
        self._modules = _Column([row.module[len(package) :] for row in self._rows])

    def _add(self, module: str, source: str) -> None:
        found: dict[str, _Row] = {}
        owner = ""  # the public class that is open
        top = member = sys.maxsize  # the indents of the open definition, and of its last member
        for indent, keyword, name, header, doc, margin in _NEXT_STATEMENT.findall("\n" + source):
            if margin:
                top = sys.maxsize
            if not name:
                continue
            depth, is_class = len(indent), keyword == "class"
            if depth <= top:
                top, qualname = depth, name
                if is_class:
                    self.classes.setdefault(name, {})[module] = None
                # A TypedDict, like a class within a class, describes data and does nothing.
                is_wanted = name[0] != "_" and not (is_class and "TypedDict" in header)
                owner, member = name if is_class and is_wanted else "", sys.maxsize
            elif owner and depth <= member:
                member, qualname = depth, f"{owner}.{name}"
                is_wanted = name[0] != "_" and not is_class
            else:
                continue
            if is_wanted and (doc or qualname not in found):  # overloads have no docstring
                start = doc[:_DOC_CHARS].strip("\"'").strip()
                found[qualname] = _Row(module, qualname, is_class, start, len(doc))
        self._rows += found.values()

    def likeliest(self, wanted: Mapping[str, float], most: int) -> list[Definition]:
        scores: dict[int, float] = {}
        for term, importance in wanted.items():
            hits = self._hits(term)
            rarity = math.log(1 + len(self._rows) / (1 + sum(hits.values())))
            for at, weight in hits.items():
                scores[at] = scores.get(at, 0) + importance * weight * rarity

        def rank(at: int) -> tuple[float, int]:
            # Of two that match alike, the shorter name has less in it that wasn't asked for.
            row = self._rows[at]
            return -scores[at] * self._standing(row) / (100 + len(row.qualname)), at

        return [self._definition(self._rows[at]) for at in heapq.nsmallest(most, scores, key=rank)]

    def _hits(self, term: str) -> dict[int, float]:
        # A stem isn't always how its words start: "query" for "queries".
        start = term[:-1] if len(term) > 4 and term[-1] in "ey" else term
        hits: dict[int, float] = {}
        for weight, column, texts in (  # the surer ones come later, and so prevail
            (0.3, self._modules, [start]),
            (0.5, self._names, synonyms(term)),
            (0.6, self._docs, [start]),
            (1.0, self._names, [start[:5]]),
        ):
            for text in texts:
                hits.update(dict.fromkeys(column.rows_with(text), weight))
        return hits

    def _standing(self, row: _Row) -> float:
        """What users call has a long docstring and a place in an __init__, unlike its helpers."""
        documented = math.pow(min(1 + row.doc_chars / 100, 30), 0.15)
        is_exported = row.qualname.partition(".")[0] in self._exported
        return documented * (1.3 if is_exported else 1) * (0.8 if row.is_class else 1)

    def _definition(self, row: _Row) -> Definition:
        return Definition(
            module=row.module,
            qualname=row.qualname,
            kind="class" if row.is_class else "method" if "." in row.qualname else "function",
            doc=inspect.cleandoc(row.doc),
            standing=self._standing(row),
        )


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


def _sources(package: str, places: tuple[str, ...]) -> Iterator[tuple[str, str, bool]]:
    """Each module's name and text, and whether it is an __init__; public and shallow ones first."""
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
                is_index = os.path.basename(path).startswith("__init__.")
                yield module, data.decode("utf-8-sig", "replace"), is_index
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
