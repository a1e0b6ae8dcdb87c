"""Whose code something is: the user's, a library's, or a way to run anything at all."""

import os
import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache
from importlib.util import find_spec
from types import FunctionType, ModuleType
from typing import TypeVar

from legionpy._tools.define.prose import words

T = TypeVar("T")

# With any of these whole, a model could run programs or code, or reach any file or object.
_SHELL_LIKE = words(
    """
    aiofiles anyio ast asyncio atexit bdb builtins cffi cloudpickle code codecs codeop
    compileall concurrent cProfile ctypes dbm dill distutils doctest ensurepip fabric fcntl
    fileinput gc glob gzip bz2 lzma imp importlib inspect invoke io IPython joblib linecache
    logging marshal mmap msvcrt multiprocessing nt ntpath operator os paramiko pathlib pdb
    pexpect pickle pip pipes pkgutil plumbum posix posixpath posixsubprocess profile psutil pty
    ptyprocess py_compile pydoc resource runpy setuptools sh shelve shutil signal site socket
    sqlite3 subprocess sys tarfile tempfile thread threading timeit trace trio types typing
    unittest venv webbrowser winapi winreg zipfile zipimport
    """
)


def is_shell_like(module_name: str) -> bool:
    return _root(module_name).lstrip("_") in _SHELL_LIKE and is_library(module_name)


def lends_methods(base: type) -> bool:
    """Whether a library's class may offer what it inherits from this one."""
    module = _root(base.__module__).lstrip("_")
    if module == "builtins":
        return base is not object and not issubclass(base, type | ModuleType)
    return module == "io" or not is_shell_like(module)


def is_library(module_name: str) -> bool:
    """Whether a module is installed or standard, rather than the user's own. Imports nothing."""
    root = _root(module_name)
    if root in ("__main__", "legionpy", "legionpy_tools"):
        return False
    location = _location(root)
    if location is None:
        return root in sys.stdlib_module_names
    if not {"site-packages", "dist-packages"}.isdisjoint(location.split(os.sep)):
        return True
    homes = (sys.base_prefix, sys.base_exec_prefix, os.path.dirname(os.__file__))
    return root in sys.stdlib_module_names and location.startswith(homes)


def is_installed(module_name: str) -> bool:
    root = _root(module_name)
    return root in sys.modules or (root.isidentifier() and find_spec(root) is not None)


@cache
def requirements_of(package: str) -> frozenset[str]:
    """The packages that an installed one can't do without, where their names are the modules'."""
    from importlib import metadata

    try:
        lines = [line for line in metadata.requires(package) or () if "extra" not in line]
    except (metadata.PackageNotFoundError, ValueError):
        return frozenset()
    names = (re.split(r"[^\w.-]", line)[0].lower().replace("-", "_") for line in lines)
    return frozenset(name for name in names if not is_shell_like(name))


def imported_by(module_name: str) -> set[str]:
    """A module, and those that it draws on, directly or through others of the user's own."""

    def imports(name: str) -> Iterable[str]:
        is_own = name in sys.modules and not is_library(name) and _root(name) != "legionpy"
        return map(_module_of, list(vars(sys.modules[name]).values())) if is_own else ()

    return reachable([module_name], imports)


def reachable(start: Iterable[T], following: Callable[[T], Iterable[T]]) -> set[T]:
    """These, and all that they lead to."""
    found: set[T] = set()
    pending = set(start)
    while pending:
        found.add(each := pending.pop())
        pending |= set(following(each)) - found
    return found


def _module_of(value: object) -> str:
    kind = type(value)  # isinstance() would wake a lazy proxy
    if issubclass(kind, ModuleType):
        return str(vars(value).get("__name__"))
    return str((value if issubclass(kind, type | FunctionType) else kind).__module__)


def _root(module_name: str) -> str:
    return module_name.partition(".")[0]


def _location(root: str) -> str | None:
    if (module := sys.modules.get(root)) is not None:
        file, folders = vars(module).get("__file__"), vars(module).get("__path__")
    elif root.isidentifier() and (spec := find_spec(root)):
        file, folders = spec.has_location and spec.origin, spec.submodule_search_locations
    else:
        return None
    return file or next(iter(folders or ()), None)


@dataclass(frozen=True)
class Home:
    """The code that counts as a tool's own: its module, or for a library its package."""

    module: str
    is_library: bool
    kin: frozenset[str] = frozenset()  # other packages, from which a client's class derives

    @classmethod
    def of(cls, module_name: str) -> "Home":
        library = is_library(module_name)
        return cls(_root(module_name) if library else module_name, library)

    @classmethod
    def of_class(cls, kind: type) -> "Home":
        home = cls.of(kind.__module__)
        roots = {_root(base.__module__) for base in kind.__mro__ if home.is_library}
        kin = (root for root in roots - sys.stdlib_module_names if not is_shell_like(root))
        return replace(home, kin=frozenset(filter(is_library, kin)) - {home.module})

    def owns(self, thing: object) -> bool:
        module = getattr(thing, "__module__", None)
        return isinstance(module, str) and self.has_module(module)

    def has_module(self, module: str) -> bool:
        if self.is_library:  # a C extension often sits beside its package: _csv, _sqlite3
            root = _root(module)
            return root.lstrip("_") == self.module.lstrip("_") or root in self.kin
        return module == self.module or module.startswith(f"{self.module}.")
