"""Removes a folder that a hostile worker has filled. It imports only the standard library."""

import contextlib
import os
import sys
from os import urandom  # the real one: the guest replaces it with a seeded one


def remove(path: str) -> None:
    """Follows no link, even if the tree changes meanwhile, and is deterred by no depth."""
    if sys.platform == "win32":
        import shutil

        shutil.rmtree(path, ignore_errors=True)
        return
    with contextlib.suppress(OSError):
        top = _open(path)
        try:
            while _remove_a_level(top):
                pass
        finally:
            os.close(top)
        os.rmdir(path)


def _open(name: str, parent: int | None = None) -> int:
    return os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)


def _remove_a_level(top: int) -> bool:
    """Returns whether anything went. Deeper folders move up, to go in the next round."""
    progress = False
    for name in _unlink_all_but_folders(top):
        with contextlib.suppress(OSError):
            inner = _open(name, top)
            try:
                for deeper in _unlink_all_but_folders(inner):
                    os.rename(deeper, urandom(8).hex(), src_dir_fd=inner, dst_dir_fd=top)
            finally:
                os.close(inner)
            os.rmdir(name, dir_fd=top)
            progress = True
    return progress


def _unlink_all_but_folders(parent: int) -> list[str]:
    folders = []
    for entry in list(os.scandir(parent)):
        if entry.is_dir(follow_symlinks=False):
            folders.append(entry.name)
        else:
            with contextlib.suppress(OSError):
                os.unlink(entry.name, dir_fd=parent)
    return folders
