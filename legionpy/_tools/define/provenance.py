"""Whose code something is: the user's, a library's, or a way to run anything at all."""

import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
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

    @classmethod
    def of(cls, module_name: str) -> "Home":
        library = is_library(module_name)
        return cls(_root(module_name) if library else module_name, library)

    def owns(self, thing: object) -> bool:
        module = getattr(thing, "__module__", None)
        if not isinstance(module, str):
            return False
        if self.is_library:  # a C extension often sits beside its package: _csv, _sqlite3
            return _root(module).lstrip("_") == self.module.lstrip("_")
        return module == self.module or module.startswith(f"{self.module}.")
