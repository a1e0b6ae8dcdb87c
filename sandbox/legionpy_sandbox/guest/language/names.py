"""Which names are harmless on every object, and so need no check at run time."""

import sys

from RestrictedPython.transformer import INSPECT_ATTRIBUTES


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def dunders(text: str) -> frozenset[str]:
    return frozenset(f"__{word}__" for word in text.split())


_OPERATORS = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and xor or"

# Each of these gives only what an operator, a builtin or a public method gives anyway.
_HARMLESS = (
    dunders(" ".join(f"{name} r{name} i{name}" for name in _OPERATORS.split()))
    | dunders("""
        lt le eq ne gt ge hash bool neg pos abs invert int float complex index round trunc floor
        ceil repr str bytes format len length_hint contains getitem setitem delitem missing iter
        next reversed call enter exit aenter aexit aiter anext await copy sizeof dir new prepare
        init_subclass class_getitem instancecheck subclasscheck subclasshook post_init
        name qualname doc module class mro bases base slots match_args members version all
        cause context suppress_context notes traceback args origin metadata parameters
        orig_bases type_params value bound constraints supertype total required_keys optional_keys
        abstractmethods isabstractmethod dataclass_fields
    """)
    | words("_asdict _replace _fields _field_defaults _make")
)

# Public names that are harmless on most objects, so the object decides.
FILE_TIMES = words("st_atime st_ctime st_mtime st_atime_ns st_ctime_ns st_mtime_ns")
WATCHED = (
    words("format format_map obj now utcnow today")
    | FILE_TIMES
    | (words("evaluate") if sys.version_info >= (3, 14) else frozenset())
)

# Public names that lead from generators, coroutines and tracebacks to frames and code.
INTERNAL: frozenset[str] = frozenset(INSPECT_ATTRIBUTES)

NEVER = dunders("globals builtins code closure")
RESERVED_VARIABLES = dunders("builtins build_class import")


def is_dunder(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def is_private(name: str) -> bool:
    return name.startswith("_") and not is_dunder(name)


def is_harmless(name: str) -> bool:
    """Whether any object may be asked for this attribute."""
    if name.startswith("_"):
        return name in _HARMLESS
    return name not in WATCHED and name not in INTERNAL


def is_variable(name: object) -> bool:
    """Whether a snippet may bind this name. The policy's own temporaries aren't identifiers."""
    return type(name) is str and name.isidentifier() and name not in RESERVED_VARIABLES


def exact(name: object) -> str:
    """A real `str`: a subclass could answer a check with one name and a lookup with another."""
    if type(name) is str:
        return name
    if issubclass(type(name), str):
        return str.__str__(name)
    raise TypeError(f"attribute name must be string, not {type(name).__name__!r}")
