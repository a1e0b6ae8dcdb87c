"""Where workers' folders live. Those of one template, or of one spawned worker, share a root."""

import contextlib
import os
import re
import sys
import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from legionpy_sandbox.launch.messages import LaunchError
from legionpy_sandbox.launch.removal import remove

if sys.platform != "win32":
    import fcntl

_PREFIX = "legionpy-folders-"
_UNLOCKED_SECONDS = 60  # a root that is younger may be about to be locked
_KERNEL_FOLDERS = ("/proc", "/sys", "/dev")

Mounts = Mapping[str, "str | os.PathLike[str]"]


class Mount(NamedTuple):
    name: str
    path: str
    inode: int  # Landlock holds on to the folder itself, so one made anew is another mount


class Plan(NamedTuple):
    """What workers get of the disk."""

    disk_mb: int
    mounts: tuple[Mount, ...]

    @property
    def needs_folder(self) -> bool:
        return bool(self.disk_mb or self.mounts)

    @classmethod
    def checked(cls, disk_mb: int, mounts: Mounts) -> "Plan":
        return cls(disk_mb, tuple(_checked(name, mounts[name]) for name in sorted(mounts)))


NO_DISK = Plan(0, ())


def _checked(name: str, given: "str | os.PathLike[str]") -> Mount:
    if not re.fullmatch(r"[^./\\:\0][^/\\:\0]{0,62}", name):
        raise LaunchError(f"{name!r} can't name a mount. Use a short, plain name, such as 'data'.")
    path = os.path.realpath(given)
    if not os.path.isdir(path) or not os.access(path, os.R_OK | os.X_OK):
        raise LaunchError(f"The mount {name!r} must be a readable folder, and {path} isn't one.")
    if _holds(path, temp := _temp()) or path.startswith(os.path.join(temp, _PREFIX)):
        raise LaunchError(
            f"The mount {name!r} would show other sandboxes' files, which are kept in {temp}. "
            f"Mount a folder inside {path}, or point TMPDIR elsewhere."
        )
    if any(_holds(special, path) for special in _KERNEL_FOLDERS) and not _holds("/dev/shm", path):
        raise LaunchError(f"The mount {name!r} would show the host's processes or devices: {path}.")
    return Mount(name, path, os.stat(path).st_ino)


def _holds(outer: str, inner: str) -> bool:
    return os.path.join(inner, "").startswith(os.path.join(outer, ""))


def _temp() -> str:
    import tempfile  # only the host needs it

    return os.path.realpath(tempfile.gettempdir())


class Root:
    """The host's hold on a root. Its lock tells other hosts that it is not abandoned."""

    def __init__(self) -> None:
        import tempfile

        try:
            self.path = tempfile.mkdtemp(prefix=_PREFIX, dir=_temp())
        except OSError as error:
            raise LaunchError(
                f"Could not make the sandbox's folder: {error.strerror}. Point TMPDIR at a "
                "folder that can be written, or do without files: Limits(disk_mb=0)."
            ) from error
        self._lock = None
        if sys.platform != "win32":
            with contextlib.suppress(OSError):  # where nothing locks, nothing is swept
                self._lock = _lock(self.path)
            _sweep(os.path.dirname(self.path))

    def remove(self) -> None:
        remove(self.path)
        self.disown()

    def disown(self) -> None:
        lock, self._lock = self._lock, None
        if lock is not None:
            os.close(lock)


@contextlib.contextmanager
def root_for(plan: Plan) -> Iterator[Root | None]:
    """A new root if the plan needs one. It is removed again if the block fails."""
    root = Root() if plan.needs_folder else None
    try:
        yield root
    except BaseException:
        if root:
            root.remove()
        raise


def _lock(path: str) -> int:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _sweep(temp: str) -> None:
    """Removes what is left when a host and all its processes are killed at once."""
    with contextlib.suppress(OSError):
        for path in [f"{temp}/{name}" for name in os.listdir(temp) if name.startswith(_PREFIX)]:
            with contextlib.suppress(OSError):
                found = os.lstat(path)
                if (
                    found.st_uid == os.geteuid()
                    and time.time() - found.st_mtime > _UNLOCKED_SECONDS
                ):
                    os.close(_lock(path))
                    remove(path)
