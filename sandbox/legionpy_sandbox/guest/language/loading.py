"""Runs the source that a tool gave as modules of their own, under the policy like any snippet."""

import contextlib
import functools
import hashlib
import importlib.util
import os
import posixpath
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import ModuleType, SimpleNamespace
from typing import Any
from weakref import WeakValueDictionary

from legionpy_sandbox import folder
from legionpy_sandbox.guest.language import file_guards, sys_module
from legionpy_sandbox.guest.language.compiler import Program, compile_module
from legionpy_sandbox.guest.language.importer import HOME, IMPORTER
from legionpy_sandbox.guest.language.names import exact, is_dunder, is_variable
from legionpy_sandbox.guest.language.ownership import LOADED_PREFIX, MAIN
from legionpy_sandbox.guest.language.scope import BUILTINS, remember_source
from legionpy_sandbox.spelling import near_miss

# argparse reads and sets attributes by name, so scripts get its source run under the policy, and
# never the real module. These stand in for what it imports.
_FOR_ARGPARSE = {
    "gettext.py": "gettext = str\ndef ngettext(one, many, n): return one if n == 1 else many",
    "shutil.py": "class get_terminal_size: columns = 80",
    "_colorize.py": (
        "class Plain:\n    def __getattr__(self, name): return self if name == 'argparse' else ''\n"
        "def get_theme(**options): return Plain()\ndef can_colorize(**options): return False\n"
        "decolor = str"
    ),
}

_by_view = WeakValueDictionary[int, "Module"]()
_compiled = functools.lru_cache(64)(compile_module)  # a script is often run again


class Listener:
    """Is shown each module before it runs, as the worker looks at each step."""

    hear: Callable[[Program], object] = id


class Module:
    """Snippets get only its view, since the scope holds the builtins."""

    package: "Package"
    path: str

    def __init__(self, name: str) -> None:
        def member(key: str) -> object:
            key = exact(key)
            if is_variable(key) and key in self.scope:
                return self.scope[key]
            if key in self.children:  # or `import a.b as c` would look in sys.modules
                return self.children[key].view
            raise AttributeError(f"module {name!r} has no attribute {key!r}")

        self.name = name
        self.children: dict[str, Module] = {}
        # Its classes count as the snippets' own by this very `__name__`. Its code reads another.
        self.scope: dict[str, Any] = {"__name__": MAIN, "__builtins__": BUILTINS, HOME: self}
        self.view = ModuleType(name)
        vars(self.view).update(__getattr__=member, __dir__=lambda: sorted(self.variables()))
        _by_view[id(self.view)] = self

    def variables(self) -> dict[str, Any]:
        return {k: v for k, v in self.scope.items() if is_variable(k) and k != "__name__"}

    def imported(self, name: str, fromlist: Sequence[str] | None, level: int) -> object | None:
        """For one of its import statements. None if that means no module of its package."""
        package, parts = self.package, name.split(".") if name else []
        if level:
            base: str | None = posixpath.dirname(self.path)
            for _ in range(level - 1):
                base = posixpath.dirname(base) if base else None
            if base is None:
                raise ImportError("attempted relative import beyond top-level package")
        elif (base := package.folder_with(parts[0])) is None:
            if name != "argparse" or IMPORTER.allows(name):
                return None
            package, base = package.with_argparse(), ""
        top = module = package.module_at(posixpath.join(base, *parts[:1]), "".join(parts[:1]))
        for part in parts[1:]:
            module = module._child(part)
        return module._members(fromlist) if fromlist else top.view

    def _child(self, name: str) -> "Module":
        stem = posixpath.join(posixpath.dirname(self.path), name)
        if not self._has_child(name):
            raise ModuleNotFoundError(f"No module named {f'{self.name}.{name}'!r}")
        self.children[name] = self.package.module_at(stem, f"{self.name}.{name}".lstrip("."))
        return self.children[name]

    def _has_child(self, name: str) -> bool:
        above, file = posixpath.split(self.path)
        is_a_name = is_variable(name) and not is_dunder(name)
        return file == "__init__.py" and is_a_name and self.package.has(posixpath.join(above, name))

    def _members(self, names: Sequence[str]) -> SimpleNamespace:
        """The statement reads attributes unchecked, so it gets an object with no others."""
        if names[0] == "*":
            listed = map(exact, self.scope.get("__all__", self.variables()))
            names = [name for name in listed if not name.startswith("_")]
        members = {}
        for name in names:
            if is_variable(name) and name in self.scope:
                members[name] = self.scope[name]
            elif self._has_child(name):
                members[name] = self._child(name).view
            else:
                hint = near_miss(name, self.variables())
                raise ImportError(f"cannot import name {name!r} from {self.name!r}.{hint}")
        return SimpleNamespace(**members)


class Package:
    """The sources that came together, and the modules that have been made of them."""

    def __init__(self, sources: dict[str, str], main: str, root: str = "") -> None:
        self.sources, self.main = sources, main
        self.root = root  # where its files are, if it has any
        self.modules: dict[str, Module] = {}
        self.first: list[str] = []  # folders whose modules hide the standard ones, as on sys.path
        self.argparse: Package | None = None

    def has(self, stem: str, *, only_files: bool = False) -> bool:
        if f"{stem}.py" in self.sources or f"{stem}/__init__.py" in self.sources:
            return True
        return not only_files and any(path.startswith(f"{stem}/") for path in self.sources)

    def folder_with(self, name: str) -> str | None:
        """Where a top-level module of this name is."""
        for place in self._added_to_path() if self.root else ():
            self.first[:0] = [place] * (place not in self.first)
        for place in self.first:
            if self.has(posixpath.join(place, name), only_files=True):
                return place
        # Authors also run `python -m scripts.x` from further up, with what is there to import.
        parts = self.main.split("/")
        above = ("/".join(parts[:end]) for end in reversed(range(len(parts))))
        found = (each for each in (*self.first, *above) if self.has(posixpath.join(each, name)))
        nearest = next(found, None)
        return None if nearest is None or IMPORTER.find(name) else nearest

    def _added_to_path(self) -> Iterator[str]:
        entries = vars(IMPORTER._built["sys"])["path"] if "sys" in IMPORTER._built else ()
        for entry in reversed(entries):
            if isinstance(entry, str | os.PathLike):
                place = os.path.relpath(exact(os.fspath(entry)) or ".", self.root)
                yield from [] if place.startswith("..") else [place.removeprefix(".")]

    def with_argparse(self) -> "Package":
        if self.argparse is None:
            spec: Any = importlib.util.find_spec("argparse")
            sources = {"argparse.py": spec.loader.get_source("argparse"), **_FOR_ARGPARSE}
            self.argparse = Package(sources, "argparse.py")
            self.argparse.first.append("")
        return self.argparse

    def module_at(self, stem: str, name: str) -> Module:
        path = posixpath.join(stem, "__init__.py")
        if path not in self.sources and f"{stem}.py" in self.sources:
            path = f"{stem}.py"
        return self.modules.get(path) or self.run(path, name)

    def run(self, path: str, name: str) -> Module:
        source = self.sources.get(path, "")
        filename = f"{LOADED_PREFIX}{path} {_digest({path: source})[:6]}>"
        remember_source(filename, source)
        module = Module(name)
        module.package, module.path = self, path
        module.scope["__doc__"] = None
        if self.root:
            module.scope["__file__"] = os.path.join(self.root, path)
            module.scope["__package__"] = name.rpartition(".")[0]
        if name != MAIN:
            self.modules[path] = module
        try:
            code = _compiled(source, filename, name)
            Listener.hear(Program(source, code, None))
            exec(code, module.scope)
        except BaseException:
            self.modules.pop(path, None)
            raise
        vars(module.view)["__doc__"] = module.scope.get("__doc__")
        return module


def module_behind(view: object) -> Module | None:
    module = _by_view.get(id(view))
    return module if module and module.view is view else None


def load(
    source: str,
    name: str = "",
    path: str = "",
    files: Mapping[str, str | bytes] | None = None,
    argv: list[str] | None = None,
) -> object:
    """Takes the fields of a `legionpy.Code`."""
    main = path or name or "module"  # without ".py", no import can mean it
    files = {**(files or {}), main: source}
    sources = {at: text for at, text in files.items() if at.endswith(".py") and type(text) is str}
    package = Package(sources | {main: source}, main, _put_in_folder(files) if path else "")
    above = posixpath.dirname(main)
    if argv is not None or f"{above}/__init__.py" not in sources:
        package.first.append(above)
    if argv is not None:
        _run_script(package, argv)
        return None
    with _as_a_process(None):
        module = package.run(main, posixpath.basename(main).removesuffix(".py"))
    return getattr(module.view, name) if name else module.view


def _run_script(package: Package, argv: list[str]) -> None:
    try:
        with _as_a_process([os.path.join(package.root, package.main), *argv]):
            package.run(package.main, MAIN)
    except SystemExit as ending:
        if ending.code is not None and ending.code != 0:
            how = f"status {ending.code}" if type(ending.code) is int else f"{ending.code!r}"
            raise RuntimeError(f"{package.main} exited with {how}") from None


@contextlib.contextmanager
def _as_a_process(argv: list[str] | None) -> Iterator[None]:
    """What a script does to `sys` and to the current folder ends with it."""
    # The real one too, for an allowed library that reads the arguments.
    systems: list[Any] = [sys, *([] if "sys" in IMPORTER.provided else [IMPORTER.find("sys")])]
    names = ("argv", "stdin", "stdout", "stderr")
    with contextlib.ExitStack() as undo:
        for system in systems[1:]:
            undo.callback(system.path.__setitem__, slice(None), list(system.path))
        for system in systems if argv else ():
            # With allow=["sys"] snippets have only a view of the real one.
            if system is sys or type(system) is sys_module.Sys:
                for name in names:
                    undo.callback(setattr, system, name, getattr(system, name))
                system.argv = argv
        if argv and folder.path:
            undo.callback(os.chdir, os.getcwd())
        yield


def _put_in_folder(files: Mapping[str, str | bytes]) -> str:
    """Among the temporary files, which no result has. With no folder, only imports find them."""
    root = os.path.join(folder.path or os.sep, folder.TEMP, _digest(files)[:12])
    if folder.path and folder.writable:
        file_guards.install()
        IMPORTER.find("tempfile")  # from now on a checkpoint has the temporary files
        for path, content in files.items():
            os.makedirs(os.path.dirname(place := os.path.join(root, path)), exist_ok=True)
            with open(place, "wb") as file:
                file.write(_as_bytes(content))
    return root


def _digest(files: Mapping[str, str | bytes]) -> str:
    digest = hashlib.sha256()
    for path in sorted(files):
        digest.update(f"{path}\0{len(data := _as_bytes(files[path]))}\0".encode() + data)
    return digest.hexdigest()


def _as_bytes(content: str | bytes) -> bytes:
    return content.encode(errors="replace") if isinstance(content, str) else content
