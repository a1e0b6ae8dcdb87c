"""Runs snippets, one after another, in one set of globals."""

import contextlib
import gc
import importlib
import sys
import warnings
from collections.abc import Callable, Collection, Coroutine, Mapping
from itertools import islice
from types import ModuleType
from typing import Any, NoReturn

from legionpy_sandbox.guest.language import (
    attributes,
    entropy,
    everyday,
    file_guards,
    first_rules,
    guarded_classes,
    not_allowed,
    patches,
    patterns,
    stdlib,
    sys_module,
)
from legionpy_sandbox.guest.language.clock import CLOCK
from legionpy_sandbox.guest.language.compiler import RESULT, Program, compile_step
from legionpy_sandbox.guest.language.control import STOP
from legionpy_sandbox.guest.language.importer import IMPORTER
from legionpy_sandbox.guest.language.names import is_dunder, is_variable
from legionpy_sandbox.guest.language.ownership import MAIN, STEP_PREFIX
from legionpy_sandbox.guest.language.reports import explain
from legionpy_sandbox.guest.language.scope import (
    BUILTINS,
    MAIN_MODULE,
    NAMESPACE,
    OUTPUT,
    SOURCES,
    base_builtins,
    remember_source,
)
from legionpy_sandbox.guest.language.situation import NOW
from legionpy_sandbox.wire.protocol import Problem

# What the safe modules import on first use. Loaded once, all workers share them.
_IMPORTED_LATE = ("_strptime", "encodings.ascii", "encodings.latin_1", "encodings.utf_8_sig")

# Allowed whole, these still need the guards to pass over the modes and times that the jail refuses.
_COPYING_MODULES = ("shutil", "tarfile")

_BASE_BUILTINS: dict[str, object] = {}
_replaced_modules: list[object] = []  # the process's own __main__ is still running


def prepare() -> None:
    """Builds all that workers can share. Call it before forking, with the libraries imported."""
    if "numpy" in sys.modules:  # it loads this lazily, and each worker has to seed it
        importlib.import_module("numpy.random")
    if _BASE_BUILTINS:
        return
    for name in _IMPORTED_LATE:
        importlib.import_module(name)
    entropy.patch_random()
    patches.patch_standard_library()
    guarded_classes.patch_dataclasses()
    IMPORTER.standard = stdlib.build()
    _BASE_BUILTINS.update(base_builtins())
    BUILTINS.update(_BASE_BUILTINS)
    _offer_later_names(True)
    add_modules({})
    not_allowed.note_what_is_installed()
    # Such as "invalid escape sequence": the code works, and a model can do nothing with them.
    warnings.filterwarnings("ignore", category=SyntaxWarning)
    warnings.filterwarnings("ignore", category=DeprecationWarning)


def add_modules(members: Mapping[str, Mapping[str, object]]) -> None:
    """Offers standard modules that the worker writes itself, given their members by path."""
    IMPORTER.everyday = {**everyday.builders(members), **IMPORTER.everyday}


def is_module(value: object) -> bool:
    return type(value) is ModuleType or type(value) is sys_module.Sys


def _offer_later_names(present: bool) -> None:
    for path, members in stdlib.later_members().items():
        first_rules.set_members(IMPORTER.standard[path], members, present)
    if BUILTINS.get("open", file_guards.open_file) is file_guards.open_file:  # else it is a tool
        BUILTINS.pop("open", None)
        BUILTINS.update({"open": file_guards.open_file} if present else {})
    _BASE_BUILTINS.pop("open", None)
    _BASE_BUILTINS.update({"open": file_guards.open_file} if present else {})


class Interpreter:
    """There is one to a process, since it takes over `__main__` and the sources of randomness."""

    def __init__(
        self, *, seed: bytes, write: Callable[[str], None], sleep: Callable[[float], None]
    ) -> None:
        if not _BASE_BUILTINS:
            prepare()
        self.namespace = NAMESPACE
        self.clock = CLOCK
        self._provided: dict[str, object] = {}
        self._bound: dict[str, object] = {}
        self._filename = ""
        self._displaced: dict[str, object] = {}
        SOURCES.clear()
        NAMESPACE.clear()
        NAMESPACE.update(__name__=MAIN, __doc__=None, __builtins__=BUILTINS)
        _replaced_modules.append(sys.modules.get("__main__"))
        sys.modules["__main__"] = MAIN_MODULE
        OUTPUT.write = write
        CLOCK.wait = sleep
        entropy.install(seed)

    def halt(self) -> NoReturn:
        STOP.halt()

    def follow(self, rules: int) -> None:
        """Sets the rules for the steps to come. Call it after `provide`."""
        are_first = rules == 1
        if are_first != NOW.has_first_rules:
            NOW.has_first_rules = are_first
            _offer_later_names(not are_first)
            IMPORTER.forget()
            if not are_first:
                first_rules.show_folder()
        if are_first:
            first_rules.hide_folder()

    def provide(
        self,
        names: Mapping[str, object],
        modules: Mapping[str, object],
        libraries: Collection[str],
        bound_libraries: Collection[str],
    ) -> None:
        """Replaces what is on offer: `names` need no import, and `modules` are by dotted path."""
        for name in (*self._provided, *self._bound):
            BUILTINS.pop(name, None)
            if name in _BASE_BUILTINS:
                BUILTINS[name] = _BASE_BUILTINS[name]
        IMPORTER.provide(modules, {*libraries, *bound_libraries})
        if not NOW.libraries.isdisjoint(_COPYING_MODULES):
            file_guards.install()
        attributes.protect((*names.values(), *modules.values()))
        self._provided = dict(names)
        self._bound = {}
        for path in bound_libraries:
            root = path.partition(".")[0]
            with contextlib.suppress(ImportError):  # the snippet's own import will say why
                self._bound[root] = IMPORTER.find(root)
        BUILTINS.update(self._bound)
        BUILTINS.update(names)

    def provide_if_free(self, names: Mapping[str, object]) -> None:
        """Further names that need no import. Unlike a tool's, a snippet may take them over."""
        free = {name: value for name, value in names.items() if name not in BUILTINS}
        self._bound |= free
        BUILTINS.update(free)

    def assign(self, variables: Mapping[str, object]) -> None:
        """Sets variables. The old values live until the next step, where finalisers may run."""
        for name in filter(NAMESPACE.__contains__, variables):
            self._displaced.setdefault(name, NAMESPACE[name])  # not inputs that no step has seen
        NAMESPACE.update({name: value for name, value in variables.items() if is_variable(name)})

    def variables(self, latest: int | None = None) -> dict[str, object]:
        items = [*islice(reversed(NAMESPACE.items()), latest)]
        return {
            name: value
            for name, value in reversed(items)
            if name.isidentifier()
            and not (name == "_" or name in self._provided or (name[0] == "_" and is_dunder(name)))
        }

    def variable(self, name: str) -> object:
        """What the next step will find there, or None. By then no variable hides a tool."""
        return None if name in self._provided else NAMESPACE.get(name)

    def compile(self, source: str, number: int) -> Program:
        """Raises SyntaxError for invalid code, and for what the policy refuses outright."""
        self._filename = f"{STEP_PREFIX}{number}>"
        if NOW.has_first_rules:
            SOURCES[self._filename] = source
        else:
            remember_source(self._filename, source)
        return compile_step(source, self._filename)

    def execute(self, program: Program) -> object:
        """The value of the last expression; for an async program, a coroutine that gives it."""
        STOP.reason = None
        if program.is_async:
            return self._execute_async(program)
        try:
            self._enter()
            return self._result(eval(program.code, NAMESPACE))
        finally:
            self._leave()

    def tidy_up(self) -> None:
        """Does what the end of a script would. Raises OSError if a file can't be flushed."""
        sys_module.restore_streams()
        file_guards.leave_a_removed_folder()
        self.flush_files()

    def flush_files(self) -> None:
        file_guards.flush_open_files()

    def explain(self, error: BaseException) -> Problem:
        return explain(error, SOURCES, self._filename, self._provided)

    async def _execute_async(self, program: Program) -> object:
        try:
            self._enter()
            body: Coroutine[Any, Any, object] = eval(program.code, NAMESPACE)
            return self._result(await body)
        finally:
            self._leave()

    def _enter(self) -> None:
        gc.enable()
        self._displaced.clear()
        attributes.forget()
        patterns.forget()
        for name in self._provided:  # they are builtins, so rebinding only shadowed them
            if name in NAMESPACE:
                del NAMESPACE[name]
        NAMESPACE["__name__"] = MAIN

    def _result(self, returned: object) -> object:
        value = NAMESPACE.pop(RESULT, returned)
        if value is not None:
            NAMESPACE["_"] = value
        return value

    def _leave(self) -> None:
        gc.disable()  # a collection between steps would run the snippets' finalisers
        STOP.check()
