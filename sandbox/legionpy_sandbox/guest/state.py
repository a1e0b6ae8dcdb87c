"""What the host learns of the variables: a summary of each, and a digest to check replays by.

Nothing here runs a snippet's code, not even a metaclass's `__hash__`, which is why types are
looked up by id. Digests are kept in journals: a change to what they cover must come with a new
journal format, or stored conversations will seem to diverge.
"""

import re
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import lru_cache
from hashlib import blake2b
from itertools import islice
from types import BuiltinFunctionType, FunctionType, GetSetDescriptorType
from typing import Any
from uuid import UUID

from legionpy_sandbox.guest.checkpoints.instances import is_slot
from legionpy_sandbox.guest.language import is_module
from legionpy_sandbox.guest.language.importer import IMPORTER
from legionpy_sandbox.guest.language.ownership import (
    dict_of,
    is_class,
    is_own,
    is_own_class,
    mro_of,
    name_of,
)
from legionpy_sandbox.guest.output import clean
from legionpy_sandbox.guest.records import Fields
from legionpy_sandbox.guest.results import Rows
from legionpy_sandbox.guest.standins import is_tool
from legionpy_sandbox.wire.protocol import Variable

MOST_SUMMARIES = 210  # of the latest names, so that a step takes no longer among very many
_MOST_SHOWN = 200
_MAX_DIGESTED = 64  # variables
_VALUES_PER_STEP = 512
_VALUES_PER_VARIABLE = 64
_ENDS = 4  # items sampled at each end of a container

_CONTAINERS = (list, Rows, tuple, set, frozenset, deque, dict, Counter, OrderedDict, defaultdict)
_UNITS = {id(kind): "item" for kind in _CONTAINERS}
_UNITS |= {id(str): "character", id(bytes): "byte", id(bytearray): "byte"}

_SIZELESS = {id(int), id(bool), id(type(None))}
_NAMES = {
    id(kind): name_of(kind) for kind in (*_CONTAINERS, str, bytes, bytearray, int, bool, type(None))
}

_ADDRESS = re.compile(r"0x[0-9a-fA-F]{6,16}")
_PRINTED_SET = re.compile(r"\{([^{}:]*)\}")


def summarise(variables: dict[str, Any]) -> tuple[Variable, ...]:
    summaries = []
    for name, value in variables.items():
        if (kind := id(type(value))) in _UNITS:
            summaries.append(_plain(name, kind, len(value)))
        elif kind in _SIZELESS:
            summaries.append(_plain(name, kind, 0))
        elif is_data(value) and not _is_imported(name, value):
            summaries.append(Variable(name, name_of(type(value)), _size(value)))
    return tuple(summaries[-_MOST_SHOWN:])


def is_data(value: object) -> bool:
    return not is_module(value) and not is_tool(value)


@lru_cache(2 * MOST_SUMMARIES)
def _plain(name: str, kind: int, length: int) -> Variable:
    unit = _UNITS.get(kind)
    return Variable(name, _NAMES[kind], _count(length, unit) if unit else "")


def _is_imported(name: str, value: Any) -> bool:
    """Whether it is a module's member, under that member's own name."""
    kind = type(value)
    if is_own(value):
        return False
    if is_class(value):
        return name_of(value) == name
    if kind is FunctionType or kind is BuiltinFunctionType:
        return bool(value.__name__ == name)
    if not (callable(value) or (kind is float and name in ("pi", "e", "inf", "nan", "tau"))):
        return False
    modules = (*IMPORTER.standard.values(), *IMPORTER._made.values())
    return any(vars(module).get(name) is value for module in modules)


def _size(value: Any) -> str:
    kind = type(value)
    match _library_kind(kind):
        case "DataFrame":
            return f"{_count(len(value), 'row')} x {_count(len(value.columns), 'column')}"
        case "Series":
            return _count(len(value), "item")
        case "ndarray":
            return f"shape {value.shape}, {value.dtype}"
    return ""


def _count(number: int, unit: str) -> str:
    return f"1 {unit}" if number == 1 else f"{number:,} {unit}s"


def _library_kind(kind: type) -> str | None:
    name = name_of(kind)
    if name not in ("ndarray", "DataFrame", "Series"):
        return None
    library = sys.modules.get("numpy" if name == "ndarray" else "pandas")
    return name if getattr(library, name, None) is kind else None


def digest(
    texts: Iterable[str], variables: dict[str, Any], mentioned: set[str] | None = None
) -> bytes:
    """Samples the variables that the snippet mentions, and only glances at the others."""
    parts = [_mask(text) for text in texts]
    if variables:
        mentioned = set(variables) if mentioned is None else mentioned
        sampled = sorted(mentioned.intersection(variables))[:_MAX_DIGESTED]
        budget = min(_VALUES_PER_VARIABLE, _VALUES_PER_STEP // (len(sampled) or 1))
        parts += [f"{name}={_sample(variables[name], budget)}" for name in sampled]
        others = sorted(variables.keys() - mentioned)[: _MAX_DIGESTED - len(sampled)]
        parts += [f"{name}={_sample(variables[name], 0)}" for name in others]
    return blake2b(clean("\0".join(parts)).encode(), digest_size=8).digest()


def _mask(text: str) -> str:
    """Hides what follows from where objects happen to lie in memory, or their classes in files."""
    if "legionpy_sandbox.guest." in text:  # as in `print(asyncio.Task)`; digests have these paths
        text = text.replace("legionpy_sandbox.guest.language.", "legionpy_sandbox.language.")
        text = text.replace("legionpy_sandbox.guest.", "legionpy_sandbox.worker._")
    if "0x" in text:
        text = _ADDRESS.sub("0x", text)
    if "{" in text:
        text = _PRINTED_SET.sub(lambda match: ", ".join(sorted(match[1].split(", "))), text)
    return text


def _sample(value: Any, budget: int) -> str:
    """A text that depends on at most about `budget` of the values inside `value`."""
    kind = type(value)
    if atom := _ATOMS.get(id(kind)):
        return atom(value)
    name = name_of(kind)
    if id(kind) in _UNITS or issubclass(kind, Fields):
        name += str(len(value))
    if budget < 2:
        return name
    inside = _inside(value, kind, budget)
    share = (budget - 1) // max(len(inside), 2)
    samples = [_sample(item, share) for item in inside]
    if kind is set or kind is frozenset:
        samples.sort()
    return f"{name}({','.join(samples)})"


def _inside(value: Any, kind: type, budget: int) -> list[Any]:
    if kind is set or kind is frozenset:
        return list(value) if len(value) <= budget else []  # any part would depend on the order
    count = min(_ENDS, budget // 2)
    for base in (list, tuple, deque):
        if issubclass(kind, base):
            return _ends(base.__iter__(value), base.__len__(value), count, value, base)
    if issubclass(kind, dict):
        pairs = dict.items(value)
        ends = _ends(iter(pairs), len(pairs), count, pairs, type(pairs))
        return [part for pair in ends for part in pair]
    if library_kind := _library_kind(kind):
        return _inside_array(value, library_kind, count)
    return _attributes(value, kind)


def _ends(forwards: Iterable[Any], length: int, count: int, value: Any, base: Any) -> list[Any]:
    if length <= 2 * count:
        return list(forwards)
    if base is tuple:
        return [*islice(forwards, count), *tuple.__getitem__(value, slice(-count, None))]
    return [*islice(forwards, count), *islice(base.__reversed__(value), count)]


def _inside_array(value: Any, library_kind: str, count: int) -> list[Any]:
    if library_kind == "ndarray":
        return [str(value.shape), *value.flat[:count].tolist(), *value.flat[-count:].tolist()]
    if not value.size:
        return [str(value.shape)]
    if library_kind == "Series":
        return [len(value), value.iat[0], value.iat[-1]]
    rows, columns = value.shape
    chosen = sorted({*range(min(count, columns)), columns - 1})
    return [rows, columns, *(value.iat[row, column] for column in chosen for row in (0, -1))]


def _attributes(value: Any, kind: type) -> list[Any]:
    if (numpy := sys.modules.get("numpy")) and issubclass(kind, (numpy.number, numpy.bool_)):
        return [numpy.generic.item(value)]
    if not is_own_class(kind):
        return []
    for base in mro_of(kind):
        reader = dict_of(base).get("__dict__")
        if type(reader) is GetSetDescriptorType and is_slot(base, "__dict__") and base is not type:
            attributes = reader.__get__(value)
            return [dict.get(attributes, "_name_") if issubclass(kind, Enum) else attributes]
    return []


def _text_atom(text: Any) -> str:
    if type(text) is not str:
        return f"{len(text)}:{text[:32].hex()}{text[-32:].hex()}"
    if len(text) <= 128:
        return _mask(text)
    # Masked before the cut, which could otherwise split an address and leave half of it showing.
    return f"{len(text)}:{_mask(text[:256])[:64]}{_mask(text[-256:])[-64:]}"


def _int_atom(number: int) -> str:
    if number.bit_length() < 128:
        return str(number)
    return f"{number.bit_length()}:{number >> (number.bit_length() - 64)}"


_ATOMS: dict[int, Callable[[Any], str]] = {
    id(type(None)): str,
    id(bool): str,
    id(int): _int_atom,
    id(float): "{:.10g}".format,  # the last digits may differ between two machines' libraries
    id(complex): "{:.10g}".format,
    id(str): _text_atom,
    id(bytes): _text_atom,
    id(bytearray): _text_atom,
    id(Decimal): lambda number: str(number)[:64],
    id(Fraction): lambda ratio: f"{_sample(ratio.numerator, 0)}/{_sample(ratio.denominator, 0)}",
    id(date): str,
    id(timedelta): str,
    id(datetime): lambda moment: str(moment.replace(tzinfo=None)),  # a zone may be snippet code
    id(time): lambda moment: str(moment.replace(tzinfo=None)),
    id(UUID): lambda uuid: _sample(uuid.int, 0),
}
