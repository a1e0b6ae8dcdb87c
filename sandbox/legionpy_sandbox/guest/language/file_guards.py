"""Keeps all of the standard library's file access, when it serves a snippet, inside the folder.

`pathlib`, `shutil`, `zipfile` and the rest are the real modules, so the checks sit beneath them,
in two layers. An audit hook sees each call that opens, lists or changes something, however the
function was got hold of. Wrappers in `os` and around `open` cover what raises no event, or one
that leaves something out. Neither is put in place until a worker first needs it.
"""

import builtins
import contextlib
import errno
import functools
import io
import operator
import os
import stat
import sys
import weakref
import zoneinfo
from collections.abc import Callable, Iterator
from types import FrameType, SimpleNamespace
from typing import Any, NoReturn

from legionpy_sandbox import folder
from legionpy_sandbox.guest.language import listing, paths
from legionpy_sandbox.guest.language.paths import Use, check, plain
from legionpy_sandbox.guest.language.situation import NOW, is_library_at_work, jail_stands

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_NO_LINKS = "links and devices can't be made here; copy the file instead"
_NO_METADATA = "a file's mode, owner and times can't be set here; leave this call out"
_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_FINDING_A_ZONE = vars(zoneinfo)["_tzpath"].find_tzfile.__code__

_real = SimpleNamespace(**vars(os))
_real_open, _real_expanduser = io.open, os.path.expanduser
_open_files: weakref.WeakSet[Any] = weakref.WeakSet()


class _Approval:
    """The one path that `io.FileIO` may open next. A snippet can reach that class from any file,
    and no event tells of the `opener` by which it could take over the worker's own descriptors."""

    path: object = None
    is_collecting = False
    is_for_everything = False


@functools.cache
def install() -> None:
    jail_stands()
    NOW.watch_collector()
    for name, wrapper in _WRAPPERS.items():
        if real := getattr(_real, name, None):
            wrapper.__name__ = wrapper.__qualname__ = name
            # Like the builtin that it replaces, it must not turn into a method in a class.
            replacement = vars(os)[name] = staticmethod(wrapper)
            for supported in (os.supports_follow_symlinks, os.supports_effective_ids):
                if real in supported:
                    supported.add(replacement)
    vars(os.path)["expanduser"] = _expanduser
    vars(io)["open"] = vars(builtins)["open"] = staticmethod(open_file)
    for module, name in (("bz2", "_builtin_open"), ("tarfile", "bltn_open")):
        if module in sys.modules:
            vars(sys.modules[module])[name] = builtins.open
    sys.addaudithook(_audit)


def flush_open_files() -> None:
    """A script's files are flushed when it exits, and a step's when it ends."""
    for file in list(_open_files) if _open_files else ():
        try:
            file.flush()
        except ValueError:  # closed or detached
            _open_files.discard(file)
        except OSError:
            _open_files.discard(file)  # or every later step would fail in the same way
            raise


def leave_a_removed_folder() -> None:
    """A step that changed into a temporary folder must not strand all later ones there."""
    if install.cache_info().currsize and folder.path is not None:
        try:
            _real.getcwd()
        except FileNotFoundError:
            os.chdir(folder.path)


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    """For the worker's own work between steps, when no code of a snippet runs."""
    _Approval.is_for_everything = True
    try:
        yield
    finally:
        _Approval.is_for_everything = False


def _is_exempt() -> bool:
    """The policy has no hold on a library, and `allow=["os"]` hands over the real functions."""
    if _Approval.is_for_everything or not NOW.libraries:
        return _Approval.is_for_everything
    return "os" in NOW.libraries or NOW.has_first_rules or is_library_at_work()


def _refuse(reason: str, path: object = None) -> NoReturn:
    raise PermissionError(errno.EPERM, reason, *([] if path is None else [path]))


def own_descriptor(descriptor: Any) -> int:
    """The worker's channel and standard streams are not regular files."""
    number = operator.index(descriptor)
    if number <= 2 or not stat.S_ISREG(os.fstat(number).st_mode):
        raise OSError(errno.EBADF, "not the descriptor of a file that your code opened")
    return number


def _is_descriptor(path: object) -> bool:
    return hasattr(type(path), "__index__")


def _no_descriptors(*values: object) -> None:
    if any(value not in (None, -1) for value in values):
        _refuse("a descriptor can't stand for a path or a folder here; give the path")


# The audit hook


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event in _EVENTS:
        if NOW.has_first_rules and jail_stands():
            _refuse_as_the_first_jail_did(event, args)
        if not (_is_exempt() or _is_import(sys._getframe().f_back, args[0])):
            _EVENTS[event](*args)


def _is_import(caller: FrameType | None, path: object) -> bool:
    if caller is None or caller.f_code.co_filename != "<frozen importlib._bootstrap_external>":
        return False
    if NOW.is_collecting:  # a finaliser that has no frame of its own would pass for the import
        return type(path) is str and ".." not in path and paths.is_within(path, _STANDARD_LIBRARY)
    return True


def _refuse_as_the_first_jail_did(event: str, args: tuple[Any, ...]) -> None:
    if event == "open" and args[2] & _WRITING and not _is_descriptor(args[0]):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), args[0])
    if event in ("os.mkdir", "os.remove", "os.rmdir"):
        raise PermissionError(errno.EPERM, os.strerror(errno.EPERM), args[0])


def _on_open(path: Any, mode: object, flags: int) -> None:
    if path is _Approval.path and _Approval.is_collecting == NOW.is_collecting:
        _Approval.path = None
        if flags & _WRITING and _is_for_time_zones(path):
            check(plain(path), "write")
    elif _is_descriptor(path):
        own_descriptor(path)
    else:
        check(plain(path), "write" if flags & _WRITING else "read")
        if not NOW.libraries:  # whose compiled parts have no frames, and keep the real `open`
            _refuse("use open() to open a file", path)


def _on_path(use: Use, path: Any, *descriptors: object, follow: bool = True) -> None:
    _no_descriptors(path if _is_descriptor(path) else None, *descriptors)
    check(plain("." if path is None else path), use, follow)


def _on_list(path: Any) -> None:
    if not _is_for_time_zones(path):
        _on_path("read", path)


def _on_move(use: Use, places: tuple[Any, ...], *descriptors: object) -> None:
    if NOW.is_collecting:  # it could run between the check of a path and its use
        _refuse("a finaliser can't rename anything or change the current folder")
    for path in places:
        _on_path(use, path, *descriptors, follow=use == "read")


def _on_connect(database: Any) -> None:
    """For a clear error only. SQL can name files too, so `sqlite3` needs the kernel's wall."""
    if "sqlite3" not in NOW.libraries and isinstance(database, str | bytes | os.PathLike):
        name = os.fsdecode(plain(database))
        if name not in ("", ":memory:") and not name.startswith("file:"):
            check(name, "read" if folder.writable or os.path.exists(name) else "write")


_EVENTS: dict[str, Callable[..., object]] = {
    "open": _on_open,
    "os.listdir": _on_list,
    "os.scandir": _on_list,
    "os.mkdir": lambda path, _, at: _on_path("write", path, at, follow=False),
    "os.remove": lambda path, at: _on_path("remove", path, at, follow=False),
    "os.rmdir": lambda path, at: _on_path("remove", path, at, follow=False),
    "os.rename": lambda old, new, *at: _on_move("remove", (old, new), *at),
    "os.chdir": lambda path: _on_move("read", (path,)),
    "os.truncate": lambda path, _: (
        own_descriptor(path) if _is_descriptor(path) else _on_path("write", path)
    ),
    "sqlite3.connect": _on_connect,
    **dict.fromkeys(("os.link", "os.symlink"), lambda *_: _refuse(_NO_LINKS)),
    **dict.fromkeys(
        (f"os.{name}" for name in "chmod chown chflags utime setxattr removexattr".split()),  # noqa: SIM905
        lambda *_: _refuse(_NO_METADATA),
    ),
    **dict.fromkeys(("os.getxattr", "os.listxattr"), lambda *_: _refuse(_NO_METADATA)),
}


def _is_for_time_zones(path: object) -> bool:
    """Whether `zoneinfo` is reading the system's tables, or those of the tzdata package."""
    if type(path) is not str or ".." in path:
        return False
    roots = (*zoneinfo.TZPATH, *getattr(sys.modules.get("tzdata"), "__path__", ()))
    return any(paths.is_within(path, root) for root in roots)


# The wrappers. Each turns its arguments into plain values first, so that no code of a snippet
# runs between a check and the call.


def open_file(
    file: Any,
    mode: str = "r",
    buffering: int = -1,
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
    closefd: bool = True,
    opener: Callable[[Any, int], int] | None = None,
) -> Any:
    """Opens a file in the working folder."""
    install()
    if _is_exempt():
        return _real_open(file, mode, buffering, encoding, errors, newline, closefd, opener)
    buffering, closefd = operator.index(buffering), bool(closefd)
    if not isinstance(mode, str):
        raise TypeError(f"open() argument 'mode' must be str, not {type(mode).__name__}")
    writes = any(letter in str.__str__(mode) for letter in "wax+")
    if _is_descriptor(file):
        file = own_descriptor(file)
    elif (file := plain(file)) == os.devnull:
        return _Nowhere() if "b" in mode else io.TextIOWrapper(_Nowhere(), encoding, errors)
    elif writes or not _is_for_time_zones(file):
        _require_no_device(check(file, "write" if writes else "read"), file)
    checked = None if opener is None else lambda *args: own_descriptor(opener(*args))
    with _approved(file):
        opened = _real_open(file, mode, buffering, encoding, errors, newline, closefd, checked)
    if writes:
        _open_files.add(opened)
    return opened


open_file.__name__ = open_file.__qualname__ = "open"


class _Nowhere(io.BytesIO):
    def write(self, data: Any, /) -> int:
        return memoryview(data).nbytes


class _approved:  # not a generator, which would run on after the collector had its turn
    def __init__(self, path: object) -> None:
        self._before = _Approval.path, _Approval.is_collecting
        _Approval.path, _Approval.is_collecting = path, NOW.is_collecting

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        _Approval.path, _Approval.is_collecting = self._before


def _require_no_device(real: str, path: object) -> None:
    """A mount may hold a pipe, a socket or a device."""
    if not paths.is_within(real, folder.path):
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            if stat.S_IFMT(_real.stat(real).st_mode) not in (stat.S_IFREG, stat.S_IFDIR):
                _refuse("not a regular file", path)


def _open(path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> Any:
    if _is_exempt():
        return _real.open(path, flags, mode, dir_fd=dir_fd)
    _no_descriptors(dir_fd)
    path, flags, mode = plain(path), operator.index(flags), operator.index(mode) & 0o777
    _require_no_device(check(path, "write" if flags & _WRITING else "read"), path)
    with _approved(path):
        return _real.open(path, flags, mode)


def _stat(path: Any, *, dir_fd: int | None = None, follow_symlinks: bool = True) -> Any:
    if _is_exempt():
        return _real.stat(path, dir_fd=dir_fd, follow_symlinks=follow_symlinks)
    _no_descriptors(dir_fd)
    follow = bool(follow_symlinks)
    if _is_descriptor(path):
        return os.fstat(own_descriptor(path))
    if _is_for_time_zones(path := plain(path)):
        found = _real.stat(path, follow_symlinks=follow)
        if sys._getframe(2).f_code is _FINDING_A_ZONE and stat.S_ISREG(found.st_mode):
            # C code opens it next, with the real `open`.
            _Approval.path, _Approval.is_collecting = path, NOW.is_collecting
        return found
    is_mount = check(path, "look", follow) in folder.mounts.values()
    return _real.stat(path, follow_symlinks=follow or is_mount)  # it passes for a plain folder


def _lstat(path: Any, *, dir_fd: int | None = None) -> Any:
    return _stat(path, dir_fd=dir_fd, follow_symlinks=False)


def _access(path: Any, mode: int, **options: Any) -> Any:
    if _is_exempt():
        return _real.access(path, mode, **options)
    _no_descriptors(options.get("dir_fd"))
    path, mode = plain(path), operator.index(mode)
    try:
        found = _real.stat(check(path, "write" if mode & os.W_OK else "read"))
        _real.stat(path)
    except OSError:
        return False
    return not mode & os.X_OK or stat.S_ISDIR(found.st_mode)


def _readlink(path: Any, *, dir_fd: int | None = None) -> Any:
    if _is_exempt():
        return _real.readlink(path, dir_fd=dir_fd)
    _no_descriptors(dir_fd)
    check(path := plain(path), "read")  # followed, so that no link tells of a place outside
    if check(path, "read", follow=False) in folder.mounts.values():
        raise OSError(errno.EINVAL, os.strerror(errno.EINVAL), path)
    return _real.readlink(path)


def _getcwd() -> Any:
    if NOW.has_first_rules and jail_stands():
        return os.sep
    return _real.getcwd() if _is_exempt() else paths.as_seen(_real.getcwd())


def _expanduser(path: Any) -> Any:
    """Home is the working folder, and there are no other users."""
    if _is_exempt():
        return _real_expanduser(path)
    text = os.fsdecode(path := plain(path))
    if folder.path is None or text.partition(os.sep)[0] != "~":
        return path
    text = folder.path + text[1:]
    return text if isinstance(path, str) else os.fsencode(text)


def _lister(name: str, confined: Callable[[Any, str], Any]) -> Callable[..., Any]:
    def list_folder(path: Any = None) -> Any:
        if _is_exempt() or _is_descriptor(path) or _is_for_time_zones(path):
            return getattr(_real, name)(path)
        path = "." if path is None else plain(path)
        return confined(path, check(path, "read"))

    return list_folder


def _refusing(name: str, reason: str, passed_over_in: tuple[str, ...] = ()) -> Callable[..., Any]:
    """Copying and unpacking also set a file's mode and times, which the kernel's wall forbids."""

    def refuse(*args: Any, **kwargs: Any) -> Any:
        is_aside = sys._getframe(1).f_globals.get("__name__") in passed_over_in
        if not _is_exempt():
            return [] if is_aside else _refuse(reason)
        try:
            return getattr(_real, name)(*args, **kwargs)
        except PermissionError:
            if is_aside and not NOW.has_first_rules:
                return []
            raise

    return refuse


_WRAPPERS: dict[str, Any] = {
    "open": _open,
    "stat": _stat,
    "lstat": _lstat,
    "access": _access,
    "readlink": _readlink,
    "getcwd": _getcwd,
    "getcwdb": lambda: os.fsencode(_getcwd()),
    "listdir": _lister("listdir", listing.names),
    "scandir": _lister("scandir", listing.Entries),
    "statvfs": _refusing("statvfs", "the host's disks can't be looked at"),
    **{name: _refusing(name, _NO_LINKS) for name in ("mkfifo", "mknod")},
    **{
        name: _refusing(name, _NO_METADATA, ("shutil", "tarfile", "tempfile"))
        for name in ("chmod", "lchmod", "chown", "lchown", "chflags", "utime", "listxattr")
    },
}
