"""Gathers the statements that make a function, and proves by a trial that they make the same one.

Only what a snippet wrote comes along, and never a value. So no result of a tool, no input and no
content of a file can be captured.
"""

import hashlib
import traceback
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import islice
from types import FunctionType
from typing import Any

from legionpy_sandbox.guest.language import loading
from legionpy_sandbox.guest.language.importer import HOME
from legionpy_sandbox.guest.language.names import is_variable
from legionpy_sandbox.guest.language.ownership import dict_of, is_class, is_own_class
from legionpy_sandbox.guest.language.scope import BUILTINS, NAMESPACE
from legionpy_sandbox.guest.sources import trial
from legionpy_sandbox.guest.sources.comparing import Unfit, require_same
from legionpy_sandbox.guest.sources.statements import Statement, bindings, changes, in_a_row
from legionpy_sandbox.guest.standins import is_tool

# Takes names and the numbers of the steps that are known, and gives further steps with those names.
Ask = Callable[[list[str], list[int]], Any]

_MOST_TRIALS = 40
_MOST_ROWS = 3
_CONSTANT_CHARS = 4_000
_AS_A_PARAMETER = "Make it a parameter, or get it inside the function"
_POSTPONING = "from __future__ import annotations"


def source_of(value: object, ask: Ask) -> tuple[dict[str, Any], list[str]]:
    """The fields of a `legionpy.Code`, and the constants in it. Raises TypeError or ValueError."""
    if not callable(value) or is_tool(value):
        what = "a tool's" if is_tool(value) else f"a value of type {type(value).__name__}"
        raise TypeError(f"pass a function of your own, without calling it; this is {what}")
    own_name = getattr(value, "__name__", None)
    names = [name for name, each in NAMESPACE.items() if each is value and is_variable(name)]
    name = own_name if own_name in names else min(names, key=lambda n: (n == "_", n), default="")
    try:
        if home := _home_of(name or str(own_name), value):
            return _as_it_came(name, value, *home), []
        if not name:
            raise Unfit("it", "has no variable. Use `def` at the top level, or `f = ...`, first")
        return _Gathering(ask).source_of(name, value)
    except Unfit as unfit:
        title = name or "This function"
        subject = "it" if unfit.name in (name, "it") else f"it needs {unfit.name}, which"
        raise ValueError(f"{title} can't be kept: {subject} {unfit.reason}.") from None


def _home_of(name: str, value: object) -> tuple[loading.Package, str] | None:
    """If it came from a tool's source: that, and its name there."""
    behind = loading.module_behind(value)
    for module in [behind] if behind else (f.__globals__.get(HOME) for f in _functions_of(value)):
        keys = [key for key, each in module.variables().items() if each is value] if module else []
        if behind or (module and keys and module.package.root):
            reason = "comes from a script of a skill or a tool. Load that inside the function"
            raise Unfit(name, reason)
        if module and keys:
            return module.package, keys[0] if module.path == module.package.main else ""
    return None


def _functions_of(value: Any) -> Iterator[FunctionType]:
    is_own = is_class(value) and is_own_class(value)
    members = list(dict_of(value).values()) if is_own else [value]
    for each in members if callable(value) and not is_tool(value) else ():
        wrapped = getattr(each, "__dict__", {}).get("__wrapped__")
        yield from (inner for inner in (each, wrapped) if type(inner) is FunctionType)


def _as_it_came(name: str, value: object, package: loading.Package, key: str) -> dict[str, Any]:
    files = {path: text for path, text in package.sources.items() if path != package.main}
    code: dict[str, Any] = {"source": package.sources[package.main], "name": key, "files": files}
    try:
        if not key:
            raise Unfit(name)
        _import_what_it_imports(code["source"], files)
        with trial.sealed():
            made = loading.load(**code)
        require_same(name, value, made)
    except (Unfit, trial.ReachedOut):
        raise Unfit(name, "has changed since it was loaded. Load it again first") from None
    return code


def _import_what_it_imports(source: str, files: dict[str, str]) -> None:
    """Before the trial, since a first import reads files and may ask the host."""
    for text in (source, *files.values()):
        for _, statement in bindings(0, text):
            if statement.kind == "import" and not statement.text.startswith("from _kept_"):
                try:
                    loading.load(statement.text)
                except ImportError:
                    continue  # the trial will say whose it is


class _Gathering:
    def __init__(self, ask: Ask) -> None:
        self._ask = ask
        self._steps: set[int] = set()
        self._asked: set[str] = set()
        self._known: defaultdict[str, list[Statement]] = defaultdict(list)  # the latest first
        self._changes: defaultdict[str, list[Statement]] = defaultdict(list)
        self._failed: defaultdict[str, list[Unfit]] = defaultdict(list)  # one for each of those
        self._delays = Counter[Statement]()
        self._files: dict[str, str] = {}

    def source_of(self, name: str, value: object) -> tuple[dict[str, Any], list[str]]:
        """The latest statement for a name may not have run, so earlier ones get their turn."""
        for _ in range(_MOST_TRIALS):
            chosen = self._choose(name)
            try:
                code, made = self._try(name, chosen)
                if code:
                    require_same(name, value, made)
                    return code, [n for n in chosen if chosen[n].kind == "assignment" and n != name]
            except Unfit as unfit:
                if unfit.name not in chosen:
                    raise self._explained(unfit.name) from None
                self._failed[unfit.name].append(unfit)
        raise self._explained(next((n for n in self._failed if self._failed[n]), name))

    def _explained(self, name: str) -> Unfit:
        if not (failed := self._failed[name]):
            if callable(NAMESPACE.get(name)):
                return Unfit(name, "has no definition. Use `def`, or import it by name, not by *")
            return Unfit(name, f"is data of this conversation. {_AS_A_PARAMETER}")
        if failed[0].reason:
            return failed[0]
        if self._known[name][0].kind == "assignment":
            return Unfit(name, f"has changed since it was assigned. {_AS_A_PARAMETER}")
        reason = "is not what its definition gives now. Define it again, and don't change it after"
        return Unfit(name, reason)

    def _choose(self, root: str) -> dict[str, Statement]:
        chosen: dict[str, Statement] = {}
        names, self._files = [root], {}
        seen = {root}
        while names:
            self._learn(names)
            found = {name: each for name in names if (each := self._statement_for(name))}
            chosen |= found
            names = sorted({name for each in found.values() for name in each.needs} - seen)
            names = [name for name in names if name in NAMESPACE or name not in BUILTINS]
            seen.update(names)
        if root not in chosen:
            raise self._explained(root)
        return chosen

    def _learn(self, names: list[str]) -> None:
        if new := sorted({*names} - self._asked):
            self._asked.update(new)
            for step, source in self._ask(new, sorted(self._steps)):
                self._steps.add(step)
                for name, statement in bindings(step, source):
                    self._known[name].append(statement)
                for name, statement in changes(step, source):
                    self._changes[name].append(statement)
            for name in new:
                latest: dict[str, Statement] = {}
                for each in sorted(self._known[name], key=lambda each: each.place, reverse=True):
                    latest.setdefault(each.text, each)
                self._known[name] = [*latest.values(), *self._rows(name, [*latest.values()])]

    def _rows(self, name: str, starts: list[Statement]) -> Iterator[Statement]:
        """A binding and all that changed it since, as with `T = {}` and then `T["a"] = 1`."""
        later = sorted(self._changes[name], key=lambda each: each.place)
        fresh = (s for s in starts if s.kind == "definition" or name not in s.needs)
        for start in islice((s for s in fresh if s.kind != "import"), _MOST_ROWS):
            if rest := [each for each in later if each.place > start.place]:
                yield in_a_row([start, *rest])

    def _statement_for(self, name: str) -> Statement | None:
        value = NAMESPACE.get(name)
        if home := _home_of(name, value):
            code = _as_it_came(name, value, *home)
            module = f"_kept_{hashlib.sha256(code['source'].encode()).hexdigest()[:8]}"
            self._files |= {**code["files"], f"{module}.py": code["source"]}
            return Statement(f"from {module} import {code['name']} as {name}", (0, 0), "import")
        return next(iter(self._known[name][len(self._failed[name]) :]), None)

    def _try(self, root: str, chosen: dict[str, Statement]) -> tuple[dict[str, Any], object]:
        """No code if the statements are to be tried in another order. Raises `Unfit`."""
        for name, each in chosen.items():
            if each.kind == "assignment" and len(each.text) > _CONSTANT_CHARS:
                raise Unfit(name, f"is too long for a constant. {_AS_A_PARAMETER}")
        source, lines = self._joined(chosen)
        code = {"source": source, "name": root, "files": self._files}
        _import_what_it_imports(source, self._files)
        try:
            with trial.sealed():
                return code, loading.load(source, root, files=self._files)
        except MemoryError:
            raise
        except (Exception, trial.ReachedOut) as error:
            frames = traceback.walk_tb(error.__traceback__)
            line = next((at for frame, at in frames if HOME in frame.f_globals), 0)
            name = lines.get(line, root)
            if type(error) is trial.ReachedOut:
                advice = "Do that inside the function, or make it a parameter"
                raise Unfit(name, f"{error} when it is defined. {advice}") from None
            if type(error) is not NameError or error.name is None:
                reason = f"fails with {type(error).__name__} when it is defined again"
                raise Unfit(name, f"{reason}. {_AS_A_PARAMETER}") from None
            if error.name not in chosen:
                raise Unfit(error.name) from None
            if error.name == name or self._delays[chosen[name]] > len(chosen):
                raise Unfit(name) from None
            self._delays[chosen[name]] = self._delays[chosen[error.name]] + 1
            return {}, None

    def _joined(self, chosen: dict[str, Statement]) -> tuple[str, dict[int, str]]:
        """The module, and for each line the name that it is there for."""
        names = {statement: name for name, statement in chosen.items()}
        for name, each in chosen.items():  # `import a.b` and `import a.c` both bind `a`
            if each.text.startswith(f"import {name}"):
                names |= {
                    s: name for s in self._known[name] if s.text.startswith(f"import {name}.")
                }
        text = f"{_POSTPONING}\n" * any(each.is_postponed for each in names)
        lines, was_definition = dict[int, str](), False
        for each in sorted(names, key=lambda s: (self._delays[s], s.kind != "import", s.place)):
            is_definition = each.kind == "definition"
            text += "\n" * bool(text and (is_definition or was_definition))
            first, text = text.count("\n") + 1, f"{text}{each.text}\n"
            lines |= dict.fromkeys(range(first, text.count("\n") + 1), names[each])
            was_definition = is_definition
        return text, lines
