"""How much of the disk a worker holds. It must be stopped meanwhile, or it could move things."""

import contextlib
import os
import stat
import time
from typing import NamedTuple

from legionpy_sandbox.jail.mounts import STAGE

BLOCK = 4096


class Usage(NamedTuple):
    size: int  # a file counts with its length or its blocks, whichever is more
    files: int
    is_whole: bool  # if not, the worker may hold more, in deleted files that can't be seen
    has_shared_mapping: bool


def measure(folder: str, proc: int | None, thread: int) -> Usage:
    """`proc` is a descriptor of /proc. Raises OSError for a tree too deep to name."""
    sizes = _named(folder)
    if proc is not None:
        try:
            sizes |= _deleted_but_open(folder, sizes, proc, thread)
            mappings = mappings_under((folder,), proc, thread)
        except OSError:
            pass
        else:
            is_whole = all(mapping.inode in sizes for mapping in mappings)
            shared = [mapping for mapping in mappings if mapping.rights.endswith(b"s")]
            # Writing to a mapping fills a file without a system call, also one that grows later.
            for mapping in shared:
                if b"w" in mapping.rights:
                    end = mapping.offset + mapping.end - mapping.start
                    sizes[mapping.inode] = max(sizes.get(mapping.inode, 0), end)
            return Usage(sum(sizes.values()), len(sizes), is_whole, bool(shared))
    return Usage(sum(sizes.values()), len(sizes), False, False)


def _size(found: os.stat_result) -> int:
    return max(found.st_size, found.st_blocks * 512)


def _named(folder: str) -> dict[int, int]:
    sizes, pending = {}, [folder]
    while pending:
        with os.scandir(pending.pop()) as entries:
            for entry in entries:
                try:
                    found = entry.stat(follow_symlinks=False)
                except FileNotFoundError:  # the host removed it
                    continue
                sizes[found.st_ino] = _size(found)
                if stat.S_ISDIR(found.st_mode):
                    pending.append(entry.path)
    return sizes


def _deleted_but_open(folder: str, named: dict[int, int], proc: int, thread: int) -> dict[int, int]:
    sizes = {}
    for link in ("cwd", *(f"fd/{number}" for number in _names(f"{thread}/fd", proc))):
        path = os.readlink(f"{thread}/{link}", dir_fd=proc)
        if path.startswith(prefixes((folder,))):
            found = os.stat(f"{thread}/{link}", dir_fd=proc)
            if found.st_ino not in named:  # it also holds the folders that it was in
                depth = path.partition(folder)[2].count("/") - 1
                sizes[found.st_ino] = _size(found) + BLOCK * depth
    return sizes


def prefixes(folders: tuple[str, ...]) -> tuple[str, ...]:
    """How /proc begins the paths of their files, for a worker with a root of its own or without."""
    return tuple(f"{root}{folder}/" for folder in folders for root in ("", STAGE))


def await_stop(proc: int, pid: int, seconds: float) -> None:
    """Returns once every thread has stopped or ended."""
    deadline, pause = time.monotonic() + seconds, 2e-5
    while time.monotonic() < deadline:
        time.sleep(pause := min(2 * pause, 0.005))
        threads = _names(f"{pid}/task", proc)
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # one has just ended
            states = (_read(f"{pid}/task/{thread}/stat", proc) for thread in threads)
            are_still = all(state.rpartition(b") ")[2][:1] in (b"T", b"Z") for state in states)
            if are_still and _names(f"{pid}/task", proc) == threads:
                return
    raise TimeoutError


def _names(path: str, proc: int) -> list[str]:
    descriptor = os.open(path, os.O_RDONLY, dir_fd=proc)
    try:
        return os.listdir(descriptor)
    finally:
        os.close(descriptor)


def _read(path: str, proc: int) -> bytes:
    with open(os.open(path, os.O_RDONLY, dir_fd=proc), "rb") as file:
        return file.read()


class Mapping(NamedTuple):
    start: int
    end: int
    rights: bytes
    offset: int
    inode: int


def mappings_under(folders: tuple[str, ...], proc: int, thread: int) -> list[Mapping]:
    if not (maps := _read(f"{thread}/maps", proc)):
        raise ProcessLookupError
    found = []
    for mark in (os.fsencode(f" {p}").replace(b"\n", b"\\012") for p in prefixes(folders)):
        for line in maps.split(b"\n") if mark in maps else ():
            if mark in line:
                span, rights, offset, _, inode, _ = line.split(None, 5)
                start, end = (int(address, 16) for address in span.split(b"-"))
                found.append(Mapping(start, end, rights, int(offset, 16), int(inode)))
    return found
