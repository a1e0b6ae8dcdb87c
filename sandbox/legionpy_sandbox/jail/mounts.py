"""Hides the names of the host's files, which Landlock leaves open to stat().

This needs namespaces, which many containers forbid, so it is an extra and no wall rests on it.
"""

import os
from collections.abc import Iterable

from legionpy_sandbox.jail import libc

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _SLAVE = 0x1, 0x20, 0x1000, 0x4000, 0x80000
STAGE = "/proc"  # where the new root is built: it exists, and holds nothing that we show


def show_only(paths: Iterable[str]) -> None:
    """Gives this process a root with only `paths` in it, or raises OSError and keeps the old."""
    shown = _outermost(paths)
    _unshare()
    _mount(None, "/", None, _RECURSIVE | _SLAVE)  # from here on no mount reaches the host
    _mount("tmpfs", STAGE, "tmpfs", 0)
    # All mount points come first, so that none can be created in a folder of the host's.
    for path in shown:
        folder = path if os.path.isdir(path) else os.path.dirname(path)
        os.makedirs(STAGE + folder, exist_ok=True)
        if folder != path:
            os.close(os.open(STAGE + path, os.O_CREAT))
    for path in shown:
        _mount(path, STAGE + path, None, _BIND | _RECURSIVE)
    _mount(None, STAGE, None, _REMOUNT | _BIND | _READ_ONLY)
    os.chroot(STAGE)
    os.chdir("/")


def _unshare() -> None:
    try:
        libc.call("unshare", _NEW_MOUNTS)
    except PermissionError:
        user, group = os.geteuid(), os.getegid()
        libc.call("unshare", _NEW_MOUNTS | _NEW_USERS)
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)


def _outermost(paths: Iterable[str]) -> list[str]:
    """Those that exist and lie in no other, both as given and with their links resolved."""
    spellings = {spell(path) for path in paths for spell in (os.path.abspath, os.path.realpath)}
    kept: list[str] = []
    for path in sorted(spellings, key=lambda path: path.split("/")):
        if not (kept and path.startswith(kept[-1] + "/")) and os.path.exists(path):
            kept.append(path)
    return kept


def _mount(source: str | None, target: str, kind: str | None, flags: int) -> None:
    names = [None if name is None else os.fsencode(name) for name in (source, target, kind)]
    libc.call("mount", *names, flags, None)
