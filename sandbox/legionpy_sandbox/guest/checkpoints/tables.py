"""What a checkpoint has to know of numpy's arrays and of pandas' and polars' tables."""

import sys
from typing import Any

from xxhash import xxh3_128

from legionpy_sandbox.guest.checkpoints.references import Recipe, Unsavable, classes

_CHUNK_BYTES = 2**19  # it stays in the processor's cache


def is_array(kind: type) -> bool:
    return issubclass(kind, classes("numpy", "ndarray"))


def is_frame(kind: type) -> bool:
    return issubclass(kind, classes("pandas", "DataFrame", "Series"))


def is_index(kind: type) -> bool:
    return issubclass(kind, classes("pandas", "Index"))


def is_columnar(kind: type) -> bool:
    """Its values are native, and none of them is an object that anything else could hold."""
    arrow = classes("pyarrow", "Table", "Array", "ChunkedArray", "RecordBatch")
    return issubclass(kind, (*classes("polars", "DataFrame", "Series"), *arrow))


def is_unchanging(kind: type) -> bool:
    numpy = classes("numpy", "dtype", "generic", "ufunc")
    pandas = classes("pandas", "Index", "Period", "Interval", "CategoricalDtype")
    return issubclass(kind, (*numpy, *pandas))


def columnar_size(table: Any) -> int:
    return int(table.nbytes if hasattr(table, "nbytes") else table.estimated_size())


def blocks_of(frame: Any) -> list[Any]:
    """The arrays that hold its cells. No public method gives them without a copy."""
    return [block.values for block in frame._mgr.blocks]


def extras_of(frame: Any) -> dict[str, Any]:
    """Such as `df.name = "sales"`, which pandas leaves out of a pickle."""
    kind = type(frame)
    return {n: each for n, each in vars(frame).items() if n[:1] != "_" and not hasattr(kind, n)}


def detach(frame: Any) -> None:
    """pandas copies a shared block before it writes to it, but a loaded one doesn't know to."""
    axes, frame._mgr = frame._mgr.axes, frame.copy()._mgr
    frame._mgr.axes = axes  # a variable may hold one


def owner_of(array: Any) -> Any:
    """The array whose memory this is a view of, or itself."""
    while is_array(type(array.base)):
        array = array.base
    return array


def lent_blocks(frames: list[Any], arrays: list[Any]) -> dict[int, list[Any]]:
    """By a frame's id, its blocks whose writes show in one of these arrays.

    Where two frames share memory, pandas copies it before it writes.
    """
    owners = {id(owner) for owner in map(owner_of, arrays) if _can_be_viewed(owner)}
    users: dict[int, dict[int, list[Any]]] = {}
    for frame in {id(each): each for each in frames}.values() if owners else ():
        for block in blocks_of(frame):
            if is_array(type(block)) and (owner := id(owner_of(block))) in owners:
                users.setdefault(owner, {}).setdefault(id(frame), []).append(block)
    lent: dict[int, list[Any]] = {}
    for by_frame in users.values():
        for key, blocks in by_frame.items() if len(by_frame) == 1 else ():
            lent.setdefault(key, []).extend(blocks)
    return lent


def _can_be_viewed(owner: Any) -> bool:
    is_plain = type(owner) is sys.modules["numpy"].ndarray
    return is_plain and owner.flags.forc and not owner.dtype.hasobject


def view(array: Any) -> Recipe:
    """So that a write through one name still shows through the other."""
    owner = owner_of(array)
    if type(array) is not type(owner) or not _can_be_viewed(owner):
        raise Unsavable
    offset = array.__array_interface__["data"][0] - owner.__array_interface__["data"][0]
    return _view, (owner, array.shape, array.dtype, offset, array.strides, array.flags.writeable)


def _view(owner: Any, shape: Any, dtype: Any, offset: int, strides: Any, writable: bool) -> Any:
    array = type(owner)(shape, dtype, owner.reshape(-1, order="A"), offset, strides)
    array.flags.writeable = writable
    return array


def contents_of(value: Any) -> list[Any] | None:
    """Parts that are equal for equal arrays or tables, however those lie in memory."""
    kind = type(value)
    if is_array(kind):
        return [str(value.dtype), value.shape, *_array_contents(value)]
    if is_frame(kind):
        columns: dict[int, Any] = {}
        for block in value._mgr.blocks:
            places = block.mgr_locs.as_array.tolist() if value.ndim == 2 else [0]
            columns.update(zip(places, _columns(block.values), strict=True))
        return [*value.axes, *(columns[place] for place in sorted(columns))]
    if issubclass(kind, classes("pandas", "RangeIndex")):
        return [value.name, range(value.start, value.stop, value.step)]
    if issubclass(kind, classes("pandas", "MultiIndex")):
        return [*value.levels, *value.codes]
    if is_index(kind):
        return [value.name, value.array]
    if issubclass(kind, classes("pandas.api.extensions", "ExtensionArray")):
        if hasattr(value, "_pa_array"):
            return [value._pa_array.combine_chunks()]
        parts = [getattr(value, name, None) for name in ("_ndarray", "_data", "_mask")]
        is_known = any(part is not None for part in parts)
        kinds = [str(value.dtype), getattr(value.dtype, "categories", None)]
        return [*kinds, *parts] if is_known else [*kinds, value.tolist()]
    if issubclass(kind, classes("polars", "DataFrame", "Series")):
        table = value if hasattr(value, "hash_rows") else value.to_frame()
        return [str(table.schema), table.width and table.hash_rows().implode().hash().item()]
    return None


def _array_contents(array: Any) -> list[Any]:
    if array.dtype.names:  # the gaps between its fields hold anything
        return [array[name] for name in array.dtype.names]
    if array.dtype.hasobject:
        return [list(array.flat)]
    numpy, digest = sys.modules["numpy"], xxh3_128()
    array = numpy.atleast_1d(numpy.asarray(array))
    rows = max(_CHUNK_BYTES // (array[:1].nbytes or 1), 1)
    for start in range(0, len(array), rows):
        digest.update(array[start : start + rows].ravel().view("uint8"))
    return [digest.digest()]


def _columns(block: Any) -> list[Any]:
    if block.ndim == 1:
        block = [block] if not is_array(type(block)) else block[None]
    if not is_array(type(block)) or block.dtype.hasobject:
        return list(block)
    # A stretch of all columns at a time, since they may lie interleaved.
    digests = [xxh3_128(str(block.dtype).encode()) for _ in block]
    rows = max(_CHUNK_BYTES // (len(block) * block.itemsize or 1), 64)
    for start in range(0, block.shape[1], rows):
        for digest, column in zip(digests, block[:, start : start + rows], strict=True):
            digest.update(column.ravel().view("uint8"))
    return [digest.digest() for digest in digests]
