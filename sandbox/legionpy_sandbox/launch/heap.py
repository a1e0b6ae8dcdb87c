"""Prepares a template's memory for being shared."""

import sys

_LARGEST_SMALL_OBJECT = 512  # bytes; Python's own allocator serves up to this, in steps of 16
_POOL_BYTES = 2**14
_MOST_FILLERS = 20_000  # of each size

_fillers: list[bytes] = []


def fill_gaps() -> None:
    """Takes up the free places between the template's objects.

    A worker would put its first objects there, and so need its own copy of a page for each.
    """
    if "t" in sys.abiflags:  # free-threaded Python has larger objects and another allocator
        return
    overhead = b"".__sizeof__()
    for size in range(48, _LARGEST_SMALL_OBJECT + 1, 16):
        last = in_a_row = 0
        for _ in range(_MOST_FILLERS):
            _fillers.append(filler := bytes(size - overhead))
            in_a_row, last = in_a_row + 1 if id(filler) == last + size else 0, id(filler)
            if in_a_row * size > _POOL_BYTES * 0.9:  # this pool was empty, so no other has room
                break
