"""Gives a loaded set the order that it had.

A set's order follows from its history, which a pickle loses. `zip(names, scores)` would then pair
other items than it did a step earlier. Python has no way to choose the order, so this puts the
same entries back at their places in the set's table.
"""

import contextlib
import ctypes
import gc
from array import array
from collections.abc import Iterator
from typing import Any

from xxhash import xxh3_64_intdigest

_EMPTY, _ITEM, _DELETED = 0, 1, 2
_SMALL = 8  # a table of up to this many places lies inside the set

Layout = tuple[list[Any], bytes, int, int]  # items, each place's use, their hashes' sum, the finger


class _Set(ctypes.Structure):
    _fields_ = (
        ("header", ctypes.c_char * object.__basicsize__),
        *((name, ctypes.c_ssize_t) for name in ("fill", "used", "mask", "table", "hash", "finger")),
        ("small_table", ctypes.c_ssize_t * (2 * _SMALL)),
    )


def _table_of(items: Any) -> "array[int]":
    """For each place, an address and a hash."""
    inside = _Set.from_address(id(items))
    return array("q", ctypes.string_at(inside.table, 16 * (inside.mask + 1)))


def _mark_of_deletion() -> int:
    """Or 0, on a Python whose sets are not as `_Set` says."""
    probe = {1, 2}
    probe.discard(1)
    inside = _Set.from_address(id(probe))
    if ctypes.sizeof(ctypes.c_ssize_t) != 8 or ctypes.sizeof(_Set) > set.__basicsize__:
        return 0
    found = inside.fill, inside.used, inside.mask, inside.table
    if found != (2, 1, _SMALL - 1, ctypes.addressof(inside.small_table)):
        return 0
    table = _table_of(probe)
    return table[2] if table[3:6].tolist() == [-1, id(2), 2] else 0


_DELETION = _mark_of_deletion()
_allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(("PyMem_Malloc", ctypes.pythonapi))
_free = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyMem_Free", ctypes.pythonapi))


@contextlib.contextmanager
def _without_finalisers() -> Iterator[None]:
    """One could change a set while its table is being read or written."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _items_of(items: Any) -> list[Any]:
    """Raises TypeError for what is no set, and asks a subclass nothing."""
    base: Any = set if issubclass(type(items), set) else frozenset
    return list(base.__iter__(items))


@_without_finalisers()
def layout_of(items: Any) -> Layout | None:
    if not _DELETION:
        return None
    order, table, uses = _items_of(items), _table_of(items), {0: _EMPTY, _DELETION: _DELETED}
    places = bytes([uses.get(address, _ITEM) for address in table[::2]])
    hashes = array("q", [h for use, h in zip(places, table[1::2], strict=True) if use == _ITEM])
    return order, places, xxh3_64_intdigest(hashes), _Set.from_address(id(items)).finger


@_without_finalisers()
def arrange(items: Any, layout: Layout) -> None:
    """Leaves a set as it is if its items hash otherwise here, as those do that hash by address."""
    order, places, hash_sum, finger = layout
    if not _DELETION:
        return
    own = {item: item for item in _items_of(items)}  # a number is loaded anew at each mention
    addresses = [id(own.get(item, own)) for item in order]
    # From here on no code of a snippet runs, so the set can't change under us.
    before = _table_of(items)
    hash_at = dict(zip(before[::2], before[1::2], strict=True))
    hash_at.pop(0, None)
    if sorted(addresses) != sorted(hash_at) or places.count(_ITEM) != len(addresses):
        return
    size, hashes = len(places), array("q", [hash_at[address] for address in addresses])
    if xxh3_64_intdigest(hashes) != hash_sum:
        return
    if size < _SMALL or size & (size - 1) or _EMPTY not in places:
        return
    table, entries = array("q"), zip(addresses, hashes, strict=True)
    for use in places:
        table.extend(next(entries) if use == _ITEM else (_DELETION, -1) if use else (0, 0))
    _replace_table(_Set.from_address(id(items)), table, size - places.count(_EMPTY), finger)


def _replace_table(inside: _Set, table: "array[int]", fill: int, finger: int) -> None:
    data, old, small = table.tobytes(), inside.table, ctypes.addressof(inside.small_table)
    new = small if len(table) == 2 * _SMALL else _allocate(len(data))
    if not new:
        raise MemoryError
    ctypes.memmove(new, data, len(data))
    inside.table, inside.mask, inside.fill, inside.finger = new, len(table) // 2 - 1, fill, finger
    if old != small:
        _free(old)
