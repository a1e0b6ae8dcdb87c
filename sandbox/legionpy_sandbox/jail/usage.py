"""How much of the disk a worker holds. It must be stopped meanwhile, or it could move things."""

import os
import stat
from typing import NamedTuple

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
            sizes |= _deleted_but_open(folder, proc, thread)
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


def _deleted_but_open(folder: str, proc: int, thread: int) -> dict[int, int]:
    sizes = {}
    descriptors = os.open(f"{thread}/fd", os.O_RDONLY, dir_fd=proc)
    try:
        for number in os.listdir(descriptors):
            found = os.stat(number, dir_fd=descriptors)
            if found.st_nlink == 0:
                path = os.readlink(number, dir_fd=descriptors)
                if path.startswith(f"{folder}/"):  # it also holds the folders that it was in
                    sizes[found.st_ino] = _size(found) + BLOCK * path.count("/", len(folder) + 1)
    finally:
        os.close(descriptors)
    return sizes


class Mapping(NamedTuple):
    start: int
    end: int
    rights: bytes
    offset: int
    inode: int


def mappings_under(folders: tuple[str, ...], proc: int, thread: int) -> list[Mapping]:
    with open(os.open(f"{thread}/maps", os.O_RDONLY, dir_fd=proc), "rb") as file:
        lines = file.read().split(b"\n")
    if not lines[0]:
        raise ProcessLookupError
    found = []
    for mark in (os.fsencode(f" {folder}/").replace(b"\n", b"\\012") for folder in folders):
        for line in lines:
            if mark in line:
                span, rights, offset, _, inode, _ = line.split(None, 5)
                start, end = (int(address, 16) for address in span.split(b"-"))
                found.append(Mapping(start, end, rights, int(offset, 16), int(inode)))
    return found
