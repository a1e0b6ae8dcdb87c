"""The standard modules as snippets see them: chosen members, in a module of their own."""

import contextlib
import importlib
import io
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from legionpy_sandbox.guest.language import clock, entropy, file_guards, guarded_helpers
from legionpy_sandbox.guest.language.guarded_classes import dataclass, make_dataclass
from legionpy_sandbox.modules import SAFE_MODULES

# Modules in which some members reach files, attributes or code. Only what is named here or has a
# guarded version is offered, so whatever a new Python adds to them stays out. The other modules
# only compute, and offer all that is public.
_CHOSEN = {
    "__future__": """annotations absolute_import division generator_stop generators nested_scopes
        print_function unicode_literals with_statement""",
    "abc": "ABC ABCMeta",
    "contextlib": """AbstractAsyncContextManager AbstractContextManager AsyncContextDecorator
        AsyncExitStack ContextDecorator ExitStack aclosing asynccontextmanager closing
        contextmanager nullcontext suppress""",
    "copy": "Error copy replace",
    "dataclasses": """Field FrozenInstanceError InitVar KW_ONLY MISSING asdict astuple field fields
        is_dataclass replace""",
    "enum": """CONFORM CONTINUOUS EJECT Enum EnumCheck EnumMeta EnumType Flag FlagBoundary IntEnum
        IntFlag KEEP NAMED_FLAGS ReprEnum STRICT StrEnum UNIQUE auto member nonmember property
        unique verify""",
    "functools": """Placeholder WRAPPER_ASSIGNMENTS WRAPPER_UPDATES cache cached_property cmp_to_key
        lru_cache partial partialmethod reduce""",
    "io": """BufferedIOBase BytesIO DEFAULT_BUFFER_SIZE IOBase SEEK_CUR SEEK_END SEEK_SET StringIO
        TextIOBase TextIOWrapper UnsupportedOperation""",
    "json": "JSONDecodeError JSONDecoder JSONEncoder dump dumps load loads",
    "operator": """abs add and_ call concat contains countOf delitem eq floordiv ge getitem gt iadd
        iand iconcat ifloordiv ilshift imatmul imod imul index indexOf inv invert ior ipow irshift
        is_ is_none is_not is_not_none isub itemgetter itruediv ixor le length_hint lshift lt
        matmul mod mul ne neg not_ or_ pos pow rshift setitem sub truediv truth xor""",
    "string": """Template ascii_letters ascii_lowercase ascii_uppercase capwords digits hexdigits
        octdigits printable punctuation whitespace""",
    "time": "altzone daylight mktime strptime struct_time timezone tzname",
    "typing": """AbstractSet Annotated Any AnyStr AsyncContextManager AsyncGenerator AsyncIterable
        AsyncIterator Awaitable BinaryIO Callable ChainMap ClassVar Collection Concatenate
        Container ContextManager Coroutine Counter DefaultDict Deque Dict Final ForwardRef
        FrozenSet Generator Generic Hashable IO ItemsView Iterable Iterator KeysView List Literal
        LiteralString Mapping MappingView Match MutableMapping MutableSequence MutableSet
        NamedTuple Never NewType NoDefault NoReturn NotRequired Optional OrderedDict ParamSpec
        ParamSpecArgs ParamSpecKwargs Pattern Protocol ReadOnly Required Reversible Self Sequence
        Set Sized SupportsAbs SupportsBytes SupportsComplex SupportsFloat SupportsIndex SupportsInt
        SupportsRound TYPE_CHECKING Text TextIO Tuple Type TypeAlias TypeAliasType TypeForm
        TypeGuard TypeIs TypeVar TypeVarTuple TypedDict Union Unpack ValuesView assert_never
        assert_type cast get_args get_origin get_protocol_members is_protocol is_typeddict
        overload""",
    "uuid": """MAX NAMESPACE_DNS NAMESPACE_OID NAMESPACE_URL NAMESPACE_X500 NIL RFC_4122 SafeUUID
        UUID uuid3 uuid4 uuid5""",
    "zoneinfo": "ZoneInfo ZoneInfoNotFoundError available_timezones",
}
_LEFT_OUT = frozenset({"datetime_CAPI", "ucnhash_CAPI"})


def build() -> dict[str, ModuleType]:
    guarded: dict[str, Mapping[str, object]] = {
        **guarded_helpers.members(),
        "dataclasses": {"dataclass": dataclass, "make_dataclass": make_dataclass},
        "time": clock.time_functions(),
        "uuid": {"uuid1": entropy.uuid1},
    }
    modules = {path: _stand_in(path, guarded.get(path, {})) for path in {*SAFE_MODULES, *_CHOSEN}}
    for path, module in modules.items():
        parent, _, name = path.rpartition(".")
        if parent in modules:
            vars(modules[parent])[name] = module
    # Models write `except json.decoder.JSONDecodeError`, as tracebacks spell it.
    decoder = modules["json.decoder"] = vars(modules["json"])["decoder"] = ModuleType(
        "json.decoder"
    )
    vars(decoder).update(
        JSONDecodeError=modules["json"].JSONDecodeError, JSONDecoder=modules["json"].JSONDecoder
    )
    return modules


def later_members() -> dict[str, dict[str, object]]:
    """What the first rules lacked in these modules."""
    buffered = ("BufferedReader", "BufferedWriter", "BufferedRandom", "RawIOBase")
    return {
        "io": {"open": file_guards.open_file, **{name: getattr(io, name) for name in buffered}},
        "contextlib": {"redirect_stderr": guarded_helpers.redirect_stderr, "chdir": _chdir},
    }


def _chdir(path: Any) -> Any:
    file_guards.install()
    return contextlib.chdir(path)


def _stand_in(path: str, guarded: Mapping[str, object]) -> ModuleType:
    real = importlib.import_module(path)
    names = _CHOSEN[path].split() if path in _CHOSEN else getattr(real, "__all__", dir(real))
    members = {
        name: getattr(real, name)
        for name in names
        if not name.startswith("_") and name not in _LEFT_OUT and hasattr(real, name)
    }
    members = {name: value for name, value in members.items() if not isinstance(value, ModuleType)}
    for name, value in guarded.items():
        if hasattr(real, name):
            value.__name__ = value.__qualname__ = name  # type: ignore[attr-defined]
            members[name] = value
    module = ModuleType(path, real.__doc__)
    vars(module).update(members, __all__=tuple(members))
    return module
