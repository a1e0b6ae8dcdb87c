"""What a setting names: a module, a .py file, `module:attribute`, a command or a database."""

import importlib
import importlib.util
import keyword
import os
import re
import shlex
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from types import ModuleType
from typing import Any

from legionpy._base.errors import ConfigError
from legionpy._config.kinds import Place, nearest

_ATTRIBUTE = re.compile(r"(.+):([^\W\d][\w.]*)")  # and not the colon of C:\tools.py


def load(source: str, folder: Path) -> Any:
    """Files and modules are looked for in `folder` first."""
    found = _ATTRIBUTE.fullmatch(source)
    where, attributes = (found[1], found[2].split(".")) if found else (source, [])
    with _explained(where, folder):
        target: Any = _from_path(where, folder) if _is_path(where) else _from_name(where, folder)
    for attribute in attributes:
        if not hasattr(target, attribute):
            public = (name for name in dir(target) if not name.startswith("_"))
            raise ConfigError(f"{where} has no {attribute!r}. {nearest(attribute, public)}")
        target = getattr(target, attribute)
    return target


def reference(value: str, place: Place) -> Any:
    if ":" not in value:
        raise place.error(f'expected "module:name" or "file.py:name", but found {value!r}.')
    with place.blamed():
        return load(value, place.folder)


def module_name(source: str) -> str | None:
    """What a snippet should call this file or module. None leaves it to `tool()`."""
    if _ATTRIBUTE.fullmatch(source):
        return None
    return identifier(Path(_slashes(source)).stem if _is_path(source) else source.split(".")[-1])


def identifier(text: str) -> str:
    name = re.sub(r"\W", "_", text)
    name = name if name[:1].isalpha() else f"tool_{name.lstrip('_')}"
    return f"{name}_" if keyword.iskeyword(name) else name


def locate(path: str, folder: Path) -> Path:
    return folder / Path(_slashes(path)).expanduser()


def split_command(command: str, place: Place) -> list[str]:
    try:
        return [part.strip('"') for part in shlex.split(command, posix=os.name != "nt")]
    except ValueError as error:
        raise place.error(f'{error}. Write it as a list: ["program", "argument"].') from None


def database_url(value: str, folder: Path) -> str:
    """A path, or an SQLite URL, made absolute. Other URLs are left alone."""
    scheme = "sqlite:///" if value.startswith("sqlite:///") else ""
    path = value.removeprefix(scheme)
    if re.match(r"[\w+]{2,}:|:memory:$", path) or not path:
        return value
    return f"{scheme}{locate(path, folder)}"


def make_importable(folder: Path) -> None:
    # Last, so that a file of the user's called mcp.py or http.py can't stand in for a library.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    importlib.invalidate_caches()


def _slashes(path: str) -> str:
    return path.replace("\\", "/")


def _is_path(source: str) -> bool:
    return source.endswith(".py") or "/" in _slashes(source)


def _from_name(name: str, folder: Path) -> ModuleType:
    if not all(part.replace("-", "_").isidentifier() for part in name.split(".")):
        raise ConfigError(f"{name!r} is not a module, a .py file or module:attribute.")
    top, *rest = name.split(".")
    for file in (folder / top / "__init__.py", folder / f"{top}.py"):
        if file.is_file():
            return _submodule(_execute(file.resolve()), rest)
    make_importable(folder)
    module = importlib.import_module(name)
    if getattr(module, "__file__", "") is None:  # a folder with no __init__.py
        raise ConfigError(f"{name!r} is a folder with no __init__.py. Name a .py file in it.")
    return module


def _from_path(source: str, folder: Path) -> ModuleType:
    path = locate(source, folder).resolve()
    file = path / "__init__.py" if path.is_dir() else path
    if not file.is_file():
        others = [other.name for other in file.parent.glob("*.py")]
        advice = nearest(file.name, others) if others else "Check the path."
        raise ConfigError(f"There is no file {file}. {advice}")
    if file.suffix != ".py":
        raise ConfigError(f"{file} is not a .py file.")
    # A file inside a package is imported through it, so that its relative imports work.
    rest: list[str] = []
    while (package := _item(file).parent / "__init__.py").is_file():
        rest.insert(0, _item(file).stem)
        file = package
    return _submodule(_execute(file), rest)


def _item(file: Path) -> Path:
    """The folder of a package, or the file of a plain module."""
    return file.parent if file.name == "__init__.py" else file


def _submodule(top: ModuleType, rest: list[str]) -> ModuleType:
    return importlib.import_module(".".join([top.__name__, *rest]))


def _execute(file: Path) -> ModuleType:
    home, stem = str(_item(file).parent), re.sub(r"\W", "_", _item(file).stem)
    make_importable(Path(home))
    # A second shop.py, or one called calendar.py, must neither be nor replace the other module.
    name = next(n for n in (stem if i == 1 else f"{stem}_{i}" for i in count(1)) if _fits(n, file))
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, home)  # its own imports find its neighbours first, as a script's do
    try:
        spec.loader.exec_module(module)
    except BaseException:
        sys.modules.pop(name, None)
        raise
    finally:
        sys.path.remove(home)
    return module


def _fits(name: str, file: Path) -> bool:
    if name in sys.modules:
        origin = getattr(sys.modules[name], "__file__", None)
    elif spec := importlib.util.find_spec(name):
        origin = spec.origin
    else:
        return True
    return origin is not None and Path(origin).resolve() == file


@contextmanager
def _explained(source: str, folder: Path) -> Iterator[None]:
    try:
        yield
    except ConfigError:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{source}.".startswith(f"{error.name}."):
            raise NoSuchModule(
                f"There is no module {source!r}, in {folder} or installed for {sys.executable}."
            ) from None
        raise ConfigError(f"{source} could not be imported: {describe(error)}") from error


class NoSuchModule(ConfigError):
    """The module itself is missing, as opposed to something that it imports."""


def describe(error: BaseException) -> str:
    """An error in the user's code, with its line, in place of a traceback."""
    if isinstance(error, SyntaxError):
        return f"{type(error).__name__}: {error.msg} ({error.filename}, line {error.lineno})"
    ours = (str(Path(__file__).parent), str(Path(importlib.__file__).parent), "<frozen")
    frames = [
        f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(ours)
    ]
    line = f" ({frames[0].filename}, line {frames[0].lineno})" if frames else ""
    fix = ""
    if isinstance(error, ModuleNotFoundError):
        fix = f". Install it for {sys.executable}"
    elif isinstance(error, SystemExit):
        fix = '. Put its script part under if __name__ == "__main__"'
    return f"{type(error).__name__}: {error}{line}{fix}"
