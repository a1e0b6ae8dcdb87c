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
from legionpy_sandbox.guest.language import file_guards, processes
from legionpy_sandbox.guest.language.attributes import ASSIGN, OfLoadedSource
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

_EXITS = ("exit", "quit")  # which snippets lack, since they finish by final_answer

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
        self.as_main = ModuleType(MAIN)
        self.scope: dict[str, Any] = vars(self.as_main)
        self.scope.clear()
        self.scope.update({"__name__": MAIN, "__builtins__": BUILTINS, HOME: self})
        self.scope.update(dict.fromkeys(_EXITS, sys.exit))
        self.view = OfLoadedSource(name)
        vars(self.view)[ASSIGN] = self._assign
        vars(self.view).update(__getattr__=member, __dir__=lambda: sorted(self.variables()))
        _by_view[id(self.view)] = self

    def _assign(self, name: str, value: object) -> None:
        self.scope[name] = value

    def variables(self) -> dict[str, Any]:
        given = {"__name__", *(name for name in _EXITS if self.scope.get(name) is sys.exit)}
        return {k: v for k, v in self.scope.items() if is_variable(k) and k not in given}

    def imported(self, name: str, fromlist: Sequence[str] | None, level: int) -> object | None:
        """For one of its import statements. None if that means no module of its package."""
        package, parts = self.package, name.split(".") if name else []
        if level:
            top = self._above(level)
        elif (base := package.folder_with(parts[0])) is not None:
            top = package.module_at(posixpath.join(base, parts[0]), parts.pop(0))
        elif name == "argparse" and not IMPORTER.allows(name):
            top = package.with_argparse().module_at(name, parts.pop())
        else:
            return None
        module = top.below(parts)
        return module._members(fromlist) if fromlist else top.view

    def below(self, names: Sequence[str]) -> "Module":
        return functools.reduce(Module._child, names, self)

    def _above(self, level: int) -> "Module":
        """The package from which a relative import starts."""
        folders = self.path.split("/")[:-1]
        if level > len(folders) + 1:
            raise ImportError("attempted relative import beyond top-level package")
        folders = folders[: len(folders) + 1 - level]
        path = posixpath.join(*folders, "__init__.py")
        return self.package.modules.get(path) or self.package.run(path, "".join(folders[-1:]))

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
            public = (name for name in self.variables() if not name.startswith("_"))
            names = [n for n in map(exact, self.scope.get("__all__", public)) if not is_dunder(n)]
        members = {}
        for name in names:
            if is_variable(name) and name in self.scope:
                members[name] = self.scope[name]
            elif self._has_child(name):
                members[name] = self._child(name).view
            else:
                hint = near_miss(name, self.variables())
                raise ImportError(f"cannot import name {name!r} from {self.name!r}.{hint}")
        return SimpleNamespace(**{"__all__": list(members), **members})


class Package:
    """The sources that came together, and the modules that have been made of them."""

    def __init__(self, sources: dict[str, str], main: str, root: str = "") -> None:
        self.sources, self.main = sources, main
        self.root = root  # where its files are, if it has any
        self.modules: dict[str, Module] = {}
        self.home = posixpath.dirname(main)  # the folder that sys.path starts with
        self.first = [self.home]  # folders on sys.path whose modules hide the standard ones
        self.later: list[str] = []  # and those that were put after them
        self.argparse: Package | None = None

    def has(self, stem: str, *, only_files: bool = False) -> bool:
        if f"{stem}.py" in self.sources or f"{stem}/__init__.py" in self.sources:
            return True
        return not only_files and any(path.startswith(f"{stem}/") for path in self.sources)

    def folder_with(self, name: str) -> str | None:
        """Where a top-level module of this name is."""
        self.follow_path()
        # Authors also run `python -m scripts.x` from further up, with what is there to import.
        parts = self.main.split("/")
        above = ["/".join(parts[:end]) for end in reversed(range(len(parts)))]
        if name == parts[0]:  # a skill is often named after the library that it uses
            above.pop()
        places = [*self.first, *self.later, *above]
        for only_files in (True, False):
            for place in places:
                if self.has(posixpath.join(place, name), only_files=only_files):
                    hides = only_files and place in self.first
                    return place if hides or not IMPORTER.find(name) else None
        return None

    def follow_path(self) -> None:
        """Its functions may import later, when sys.path is the snippets' again."""
        entries = processes.search_path() if self.root else ()
        paths = (exact(os.fspath(e)) or "." for e in entries if isinstance(e, str | os.PathLike))
        inside = (os.path.relpath(path, self.root).split(os.sep) for path in paths)
        places = ["/".join(p) if p != ["."] else "" for p in inside if p[0] != ".."]
        if self.home in places:
            end = places.index(self.home) + 1
            self.first, self.later = places[:end], places[end:]
        else:
            self.first[:0] = [place for place in places if place not in self.first]

    @contextlib.contextmanager
    def as_a_process(self, argv: list[str] | None) -> Iterator[None]:
        with processes.new_process(argv, [os.path.join(self.root, self.home)]):
            yield
            self.follow_path()

    def with_argparse(self) -> "Package":
        if self.argparse is None:
            spec: Any = importlib.util.find_spec("argparse")
            # The policy has no lazy imports, and since 3.15 argparse has one.
            source = spec.loader.get_source("argparse").replace("\nlazy ", "\n")
            self.argparse = Package({"argparse.py": source, **_FOR_ARGPARSE}, "argparse.py")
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
            is_package = posixpath.basename(path) == "__init__.py"
            module.scope["__package__"] = name if is_package else name.rpartition(".")[0]
        if name != MAIN:
            self.modules[path] = module
        main = sys.modules["__main__"]
        try:
            if self.root:  # where a library looks up the names in its classes' annotations
                sys.modules["__main__"] = module.as_main
            code = _compiled(source, filename, name)
            Listener.hear(Program(source, code, None))
            exec(code, module.scope)
        except BaseException:
            self.modules.pop(path, None)
            raise
        finally:
            sys.modules["__main__"] = main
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
    if argv is not None:
        _run_script(package, argv)
        return None
    module = _import(package) if path else package.run(main, main)
    return getattr(module.view, name) if name else module.view


def _import(package: Package) -> Module:
    """Through the packages that it is in, as `import` would."""
    above, _, file = package.main.rpartition("/")
    names = [] if file == "__init__.py" and above else [file.removesuffix(".py")]
    while above and f"{above}/__init__.py" in package.sources:
        above, _, outer = above.rpartition("/")
        names.insert(0, outer)
    package.home, package.first = above, [above]
    with package.as_a_process(None):
        if above != posixpath.dirname(package.main):
            top = package.module_at(posixpath.join(above, names[0]), names[0])
            parent = top.below(names[1:] if file == "__init__.py" else names[1:-1])
            if file != "__init__.py" and parent._has_child(names[-1]):
                parent._child(names[-1])
        return package.modules.get(package.main) or package.run(package.main, ".".join(names))


def _run_script(package: Package, argv: list[str]) -> None:
    try:
        with package.as_a_process([os.path.join(package.root, package.main), *argv]):
            package.run(package.main, MAIN)
    except SystemExit as ending:
        if ending.code is not None and ending.code != 0:
            how = f"status {ending.code}" if type(ending.code) is int else f"{ending.code!r}"
            raise RuntimeError(f"{package.main} exited with {how}") from None
    except FileNotFoundError as error:
        top = os.path.join(package.root, package.main.partition("/")[0])
        if type(error.filename) is str and os.path.isfile(
            copy := os.path.join(top, error.filename)
        ):
            vars(error)["_legionpy_hint"] = (
                "The script runs in the working folder, and its own file of that name is at "
                f"{os.path.relpath(copy)!r}. Pass that path, or first copy the file here."
            )
        raise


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
