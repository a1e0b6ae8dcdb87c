"""Closes the routes through the everyday modules, and puts them on the recorded clock.

Snippets hold these modules' real classes, and can call any method with any object as `self`. So
each place is patched that reads an attribute whose name, or a `__dict__` whose owner, a snippet
can choose. Libraries use the same modules, and get them as they were.
"""

import errno
import functools
import importlib
import os
import random
import sys
import time
from collections.abc import Callable, Iterator
from types import ModuleType, SimpleNamespace
from typing import Any

from legionpy_sandbox import folder
from legionpy_sandbox.guest.language import attributes, introspection, paths
from legionpy_sandbox.guest.language.clock import CLOCK
from legionpy_sandbox.guest.language.names import exact, is_harmless
from legionpy_sandbox.guest.language.ownership import FORWARDERS
from legionpy_sandbox.guest.language.situation import NOW, is_library_at_work, is_snippet

# Python 3.11's own table lacks these, and the host's table is not to be read.
_MEDIA_TYPES = {
    ".docx": "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
    ".pptx": "application/vnd.openxmlformats-officedocument.presentationml.presentation",
    ".xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    ".md": "text/markdown",
    ".webp": "image/webp",
}

_applied: set[str] = set()


def apply(path: str) -> None:
    """Patches a module, and those whose objects it hands out."""
    if path not in _applied:
        for other in _LEADS_TO.get(path, ()):
            apply(other)
        if path in _PATCHES:
            _PATCHES[path](importlib.import_module(path))
        _applied.add(path)


def _getattr(obj: object, name: str, /, *default: object) -> Any:
    name = exact(name)
    if is_harmless(name) or is_library_at_work():
        return getattr(obj, name, *default)
    return attributes.get_attribute(obj, name, *default)


def _setattr(obj: object, name: str, value: object, /) -> None:
    (setattr if is_library_at_work() else attributes.set_attribute)(obj, name, value)


def _delattr(obj: object, name: str, /) -> None:
    (delattr if is_library_at_work() else attributes.delete_attribute)(obj, name)


def _check_attributes(module: ModuleType) -> None:
    vars(module).update(getattr=_getattr, setattr=_setattr, delattr=_delattr)


def _record_time(module: ModuleType) -> None:
    def read(name: str) -> Callable[[], Any]:
        return lambda: getattr(time if is_library_at_work() else CLOCK, name)()

    recorded = {name: read(name) for name in ("time", "time_ns")}
    vars(module)["time"] = SimpleNamespace(**{**vars(time), **recorded})


def _record_times_of_files(module: ModuleType) -> None:
    """An archive holds its members' times, so even its size depends on them."""

    def recording(name: str) -> Callable[[Any], os.stat_result]:
        def look(path: Any) -> os.stat_result:
            found: os.stat_result = getattr(os, name)(path)
            if NOW.has_first_rules or is_library_at_work():
                return found
            moment = int(CLOCK.observed(found.st_mtime))
            return os.stat_result((*found[:7], moment, moment, moment))

        return look

    looks = {name: recording(name) for name in ("stat", "lstat")}
    vars(module)["os"] = SimpleNamespace(**{**vars(os), **looks})
    _record_time(module)


def _only_on_instances(cls: type, name: str) -> None:
    """For a method that uses `self.format`, which on a string is the unchecked `str.format`."""
    method = vars(cls)[name]

    def checked(self: object, /, *args: object, **kwargs: object) -> Any:
        kind = type(self)
        if issubclass(kind, (str, type, *FORWARDERS)) or not type.__subclasscheck__(cls, kind):
            raise TypeError(f"{name}() needs an instance of {cls.__name__}")
        return method(self, *args, **kwargs)

    setattr(cls, name, checked)


def _codecs(module: Any) -> None:
    for name in ("StreamReader", "StreamWriter", "StreamReaderWriter", "StreamRecoder"):
        getattr(module, name).__getattr__ = lambda self, name: _getattr(self.stream, name)


def _email(_: Any) -> None:
    policy = importlib.import_module("email._policybase")._PolicyBase
    generator = importlib.import_module("email.generator")
    _record_time(generator)
    _record_time(importlib.import_module("email.utils"))
    _check_attributes(importlib.import_module("email.message"))

    def handler(obj: object, name: str, /, *default: object) -> Any:
        is_handler = exact(name).startswith("_handle_")
        return (getattr if is_handler else _getattr)(obj, exact(name), *default)

    vars(generator)["getattr"] = handler

    def on_policies(method: Callable[..., Any]) -> Callable[..., Any]:
        def checked(*policies: Any, **settings: object) -> Any:
            for each in policies:
                kind = type(each)
                if issubclass(kind, FORWARDERS) or not type.__subclasscheck__(policy, kind):
                    raise TypeError(f"{method.__name__} works only on a policy")
            if any(exact(name).startswith("_") for name in settings):
                raise TypeError("a policy's settings don't start with an underscore")
            return method(*policies, **{exact(name): value for name, value in settings.items()})

        return checked

    def clone(self: Any, **settings: object) -> Any:
        """The original writes into whatever object a subclass's `__new__` returns."""
        made = object.__new__(type(self))
        vars(made).update(vars(self))
        initialise(made, **settings)
        return made

    initialise = policy.__init__
    policy.clone = clone
    for name in ("__init__", "__add__", "__repr__", "clone"):
        setattr(policy, name, on_policies(vars(policy)[name]))


def email_utilities() -> dict[str, object]:
    def make_msgid(idstring: str | None = None, domain: str | None = None) -> str:
        """The original tells the process's id, and asks the network for the host's name."""
        unique = f"{int(CLOCK.time() * 100)}.{random.getrandbits(64)}"
        return f"<{unique}{f'.{idstring}' if idstring else ''}@{domain or 'localhost'}>"

    return {"make_msgid": make_msgid}


def _glob(module: Any) -> None:
    if globber := vars(module).get("_StringGlobber"):  # since 3.13; it keeps the real functions
        for name in ("lstat", "scandir"):
            if getattr(vars(globber).get(name), "__module__", None) == os.name:
                setattr(globber, name, staticmethod(getattr(os, name)))


def _logging(module: Any) -> None:
    def fields(style: Any, record: object) -> dict[str, Any]:
        return {**(style._defaults or {}), **_getattr(record, "__dict__")}

    module.PercentStyle._format = lambda self, record: self._fmt % fields(self, record)
    module.StrFormatStyle._format = lambda self, record: _getattr(self._fmt, "format")(
        **fields(self, record)
    )
    module.StringTemplateStyle._format = lambda self, record: self._tpl.substitute(
        **fields(self, record)
    )
    # These call `format` on what may be a string.
    module.Formatter.formatMessage = lambda self, record: _getattr(self._style, "format")(record)
    module.Handler.format = lambda self, record: _getattr(
        self.formatter or module._defaultFormatter, "format"
    )(record)
    _only_on_instances(module.StreamHandler, "emit")
    _record_time(module)


def _log_handlers(module: Any) -> None:
    _only_on_instances(module.RotatingFileHandler, "shouldRollover")
    _record_time(module)


def _mimetypes(module: Any) -> None:
    module.knownfiles = []
    for table in (module._types_map_default, module.types_map):
        table.update(_MEDIA_TYPES)
    module.init()


def _pathlib(module: Any) -> None:
    def getter(name: str) -> property:
        return property(lambda self: getattr(self, name))

    # The type of a real attrgetter would make unchecked ones.
    if sys.version_info < (3, 12):
        module.PurePath.drive, module.PurePath.root = getter("_drv"), getter("_root")
    if sys.version_info >= (3, 13):
        _narrow_parsers(module)

    def only_for_libraries(method: Callable[..., str]) -> Callable[..., str]:
        def checked(self: Any, **options: object) -> str:
            if not is_library_at_work():
                raise PermissionError(errno.EPERM, "files have no owners here", os.fspath(self))
            return method(self, **options)

        return checked

    for name in ("owner", "group"):
        setattr(module.Path, name, only_for_libraries(getattr(module.Path, name)))


def _narrow_parsers(module: Any) -> None:
    """`PurePath.parser` is the real `posixpath` or `ntpath`, which lead on to `os`."""
    scope = vars(sys.modules[module.PurePath.__init__.__module__])
    for name in ("posixpath", "ntpath"):
        real, narrow = sys.modules[name], ModuleType(name)
        public = set(real.__all__) - {"expandvars"}
        vars(narrow).update({each: getattr(real, each) for each in public})
        scope[name] = narrow
        for cls in (module.PurePath, module.PurePosixPath, module.PureWindowsPath):
            if cls.parser is real:
                cls.parser = narrow


def _shutil(module: Any) -> None:
    """The folder holds no links to be tricked by, and the policy refuses `dir_fd`."""
    module._use_fd_functions = False
    module._rmtree_impl = module._rmtree_unsafe
    make_archive = module.make_archive

    @functools.wraps(make_archive)
    def with_recorded_times(*args: Any, **kwargs: Any) -> Any:
        apply("zipfile")
        apply("tarfile")
        return make_archive(*args, **kwargs)

    module.make_archive = with_recorded_times


def _tarfile(module: Any) -> None:
    _check_attributes(module)
    _record_times_of_files(module)
    _only_on_instances(module.TarFile, "addfile")
    module.pwd = module.grp = None  # the host's users


def _tempfile(module: Any) -> None:
    def default_folder() -> str:
        if NOW.has_first_rules:
            return search()  # type: ignore[no-any-return]
        if folder.path is None or not folder.writable:
            raise PermissionError(errno.EACCES, paths.why_nothing_is_writable())
        return os.path.join(folder.path, folder.TEMP)

    _check_attributes(module)
    search = module._get_default_tempdir  # tries the host's usual places
    module._get_default_tempdir = default_folder


def _traceback(module: Any) -> None:
    """Shows a snippet only its own lines, as the report of a failed step does."""

    def only_snippets(walk: Callable[[Any], Iterator[Any]]) -> Callable[[Any], Iterator[Any]]:
        def filtered(start: Any) -> Iterator[Any]:
            if start is None and walk.__name__ == "walk_stack":
                start = sys._getframe(1)
            if is_library_at_work():
                return walk(start)
            return (place for place in walk(start) if is_snippet(place[0]))

        return filtered

    for name in ("walk_stack", "walk_tb", "_walk_tb_with_full_positions"):
        setattr(module, name, only_snippets(getattr(module, name)))
    # For a suggestion, it would import whatever module an ImportError names.
    vars(module)["__import__"] = lambda name: sys.modules[exact(name)]


_PATCHES: dict[str, Callable[[Any], None]] = {
    "ast": _check_attributes,
    "codecs": _codecs,
    "configparser": _check_attributes,
    "email": _email,
    "glob": _glob,
    "gzip": _record_time,
    "inspect": lambda _: introspection.patch_signature(),
    "logging": _logging,
    "logging.handlers": _log_handlers,
    "mimetypes": _mimetypes,
    "pathlib": _pathlib,
    "shutil": _shutil,
    "tarfile": _tarfile,
    "tempfile": _tempfile,
    "traceback": _traceback,
    "zipfile": _record_times_of_files,
}
_LEADS_TO = {
    "logging": ("traceback",),
    "pathlib": ("glob",) if sys.version_info >= (3, 13) else (),
    "tarfile": ("gzip",),
    "tempfile": ("shutil",),
}
