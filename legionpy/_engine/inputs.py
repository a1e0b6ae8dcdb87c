"""Checks what a caller passes to a run, and turns `inputs=` into bytes."""

import keyword
from collections.abc import Iterable, Mapping
from typing import Any

from legionpy._base.errors import ConfigError
from legionpy._base.limits import MEGABYTE
from legionpy._base.untrusted import FILE, INPUT, Untrusted, unmarked
from legionpy._engine.given_files import FileSource, name_of
from legionpy._engine.settings import Settings
from legionpy._journal.values import plain
from legionpy._tools import RESERVED_NAMES, Crossing, Offering


def check_context(context: object) -> None:
    if context is not None and not isinstance(context, Mapping):
        kind = type(context).__name__
        raise ConfigError(f'context= takes a dict, such as {{"user": user}}, not a {kind}.')


def check_inputs(inputs: object) -> None:
    if inputs is not None and not isinstance(inputs, Mapping):
        kind = type(inputs).__name__
        raise ConfigError(f'inputs= takes a dict, such as {{"rows": rows}}, not a {kind}.')


def untrusted_in(inputs: Mapping[str, Any] | None, files: Iterable[FileSource]) -> tuple[str, ...]:
    """The names of those that are marked, for `TurnStarted.untrusted`."""
    marked = [f"{INPUT}{k}" for k, value in (inputs or {}).items() if isinstance(value, Untrusted)]
    return (*marked, *(FILE + name_of(e.value) for e in files if isinstance(e, Untrusted)))


def without_marks(inputs: Mapping[str, Any] | None) -> dict[str, Any] | None:
    return None if inputs is None else {name: unmarked(value) for name, value in inputs.items()}


def encode_inputs(
    inputs: Mapping[str, Any] | None,
    crossing: Crossing | None,
    offering: Offering,
    settings: Settings,
) -> tuple[bytes, bytes]:
    """Gives them with their origins. Without a `crossing`, they are for another process."""
    if inputs is None:
        return b"", b""
    check_inputs(inputs)
    inputs = without_marks(inputs) or {}
    for name, value in inputs.items():
        _check_name(name, offering)
        library = type(value).__module__.partition(".")[0]
        needs_library = library in ("pandas", "numpy") and getattr(value, "ndim", 0) > 0
        if needs_library and not {library, "pandas"} & set(settings.libraries(offering)):
            raise ConfigError(
                f"The input {name!r} is a {type(value).__name__}, so the sandbox needs {library}. "
                f'Pass allow=["{library}"].'
            )
    data = origins = b""
    try:
        if inputs and crossing:
            data, origins = crossing.encode_inputs(dict(inputs), offering)
        elif inputs:
            data = Crossing().encode(dict(inputs), offering)
    except (TypeError, ValueError) as error:
        name = next(
            (n for n in inputs if not _crosses(inputs[n], crossing or Crossing(), offering)), ""
        )
        raise ConfigError(f"The input {name!r} can't be copied into the sandbox. {error}") from None
    if len(data) > settings.limits.message_mb * MEGABYTE:
        raise ConfigError(
            f"The inputs take {len(data) / MEGABYTE:,.1f} MB, over the limit of "
            f"{settings.limits.message_mb} MB. Raise Limits(message_mb=...), or pass less."
        )
    return data, origins


def _check_name(name: object, offering: Offering) -> None:
    if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name):
        raise ConfigError(f"The input {name!r} needs a name that a Python variable can have.")
    if name.startswith("_"):
        raise ConfigError(f"The name of the input {name!r} must not start with an underscore.")
    if name in RESERVED_NAMES or name in offering.names:
        raise ConfigError(f"The input {name!r} would hide the tool of that name. Rename it.")


def _crosses(value: object, crossing: Crossing, offering: Offering) -> bool:
    try:
        crossing.encode(value, offering)
    except (TypeError, ValueError):
        return False
    return True


def decode_value(data: bytes, crossing: Crossing, offering: Offering) -> Any:
    """The user's own objects where that is possible, else plain data."""
    try:
        return crossing.decode(data, offering)
    except Exception:
        return plain(data)
