"""numpy values as a kind and a list of parts. numpy is imported only when one is met.

array    dtype, shape, bytes in C order
objects  shape, items in C order
strings  shape, items in C order (the variable-width string dtype)
scalar   an array of no dimensions
item     dtype, and a scalar as Python has it, which is what a side without numpy gets
"""

import math
import re
import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

from legionpy_sandbox.wire import _limits
from legionpy_sandbox.wire._format import WireError

# No dtype that holds pointers, and none whose items take no space.
_DTYPE = re.compile(r"[<>|]([biufcSU][1-9]\d{0,8}|[mM]8(\[\d{0,9}[A-Za-z]{1,2}\])?)", re.ASCII)
_ITEM_DTYPE = re.compile(r"b1|[iu][1248]|f[248]|U")


def library(name: str) -> Any:
    try:
        return sys.modules.get(name) or import_module(name)
    except (ImportError, OSError):
        raise WireError(
            f"a {name} value was sent to a side that lacks {name}: install it and give the"
            f" sandbox allow=[{name!r}], or send plain lists and dicts instead"
        ) from None


@cache
def _has_numpy() -> bool:
    try:
        library("numpy")
    except WireError:
        return False
    return True


def split(value: Any) -> tuple[str, list[Any]] | None:
    numpy = library("numpy")
    if isinstance(value, numpy.generic):
        dtype = "U" if value.dtype.kind == "U" else value.dtype.str[1:]
        if _ITEM_DTYPE.fullmatch(dtype):
            return "item", [dtype, value.item()]
        return "scalar", [numpy.asarray(value)]
    if type(value) not in (numpy.ndarray, numpy.matrix, numpy.memmap):
        return None
    array = numpy.asarray(value)
    shape = list(array.shape)
    _limits.implied(implied_items(shape))
    if array.dtype.kind in "OT":
        return "objects" if array.dtype.kind == "O" else "strings", [shape, array.ravel().tolist()]
    if not _DTYPE.fullmatch(array.dtype.str):
        raise WireError(f"an array of dtype {array.dtype} can't cross; use .tolist() first")
    return "array", [array.dtype.str, shape, array.tobytes()]


def build(kind: str, parts: list[Any], imply: Callable[[int], None]) -> object:
    if kind == "item":
        return _build_item(*parts)
    numpy = library("numpy")
    if kind == "scalar":
        [array] = parts
        if type(array) is not numpy.ndarray or array.ndim:
            raise TypeError("expected an array of no dimensions")
        return array[()]
    *_, shape, content = parts
    imply(implied_items(checked_shape(shape)))
    if kind == "array" and type(content) is bytes:
        return _from_bytes(numpy, parts[0], content).reshape(shape)
    if kind == "objects" and type(content) is list:
        return numpy.fromiter(content, object, len(content)).reshape(shape)
    if kind == "strings" and type(content) is list and set(map(type, content)) <= {str}:
        return numpy.array(content, dtype="T").reshape(shape)
    raise ValueError("unknown kind of array")


def _build_item(dtype: str, item: object) -> object:
    if not _ITEM_DTYPE.fullmatch(dtype) or type(item) not in (bool, int, float, str):
        raise TypeError("expected a scalar")
    return library("numpy").dtype(dtype).type(item) if _has_numpy() else item


def checked_shape(shape: Any) -> list[int]:
    if type(shape) is not list or len(shape) > 64:
        raise TypeError("expected a shape")
    if not all(type(size) is int and 0 <= size < 2**63 for size in shape):
        raise TypeError("expected a shape")
    return shape


def implied_items(shape: list[int]) -> int:
    """An array of shape (10**9, 0) takes no bytes, yet gives that many rows."""
    return math.prod(filter(None, shape)) if 0 in shape else 0


def _from_bytes(numpy: Any, dtype: str, data: bytes) -> Any:
    if not _DTYPE.fullmatch(dtype):
        raise ValueError("unknown dtype")
    array = numpy.frombuffer(data, dtype)
    if dtype[1] == "U" and numpy.frombuffer(data, dtype[0] + "u4").max(initial=0) > sys.maxunicode:
        raise ValueError("not Unicode")
    return array.copy()
