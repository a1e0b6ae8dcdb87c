"""What a snippet is told of a tool's exception, with the tool's secrets left out."""

import builtins
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from legionpy._base.errors import ConfigError
from legionpy._tools.call.contract import Contract
from legionpy._tools.define.binding import bound_in
from legionpy._tools.define.masking import is_secret_name
from legionpy._tools.define.names import is_legal
from legionpy_sandbox import wire
from legionpy_sandbox.wire.protocol import Failure
from legionpy_sandbox.wire.special import ERROR_ARGS, ERROR_IS_FALSE

_OS_DETAILS = ("errno", "strerror", "filename")


def failure_of(
    called: Contract, error: BaseException, context: Mapping[str, Any] | None
) -> Failure:
    tool, callee = called.tool, called.callee
    bound: Mapping[str, Any] = {}
    with suppress(ConfigError):
        bound = bound_in(callee, context)
    # A number from the context, such as a user's id, would be masked wherever it stood.
    values = [value for value in bound.values() if not isinstance(value, int | float)]
    scrub = tool.error_scrubber(callee.function, values=values)
    ancestry = ((base, tool.reach.offered(base)) for base in type(error).__mro__[:-1])
    bases = tuple(
        tool.key(offered) if offered else base.__name__
        for base, offered in ancestry
        if (offered and offered.kind == "exception")
        or getattr(builtins, base.__name__, None) is base
    )
    try:
        message = str(error)
    except Exception:
        message = ""
    data = {
        name: value
        for name, value in _details(error).items()
        if not (is_secret_name(name) or name in callee.reserved)
        if _is_clean(value, scrub)
    }
    if isinstance(error, TypeError) and not callee.has_signature:
        message += f"\nSee help({called.name})."
    message = scrub(message[:20_000])[:10_000]
    return Failure(type(error).__name__, message, bases, wire.encode(data) if data else b"")


def _details(error: BaseException) -> dict[str, Any]:
    """What code that catches it may read."""
    names = [*vars(error), *(_OS_DETAILS if isinstance(error, OSError) else ())]
    for base in type(error).__mro__:
        names += [name for name, value in vars(base).items() if type(value) is property]
    details: dict[str, Any] = {}
    for name in filter(is_legal, names):
        with suppress(Exception):  # a property may be for some errors only
            details[name] = getattr(error, name)
    with suppress(Exception):
        details |= {} if error else {ERROR_IS_FALSE: True}
        details |= {} if error.args in ((), (str(error),)) else {ERROR_ARGS: error.args}
    return details


def _is_clean(value: object, scrub: Callable[[str], str]) -> bool:
    """Whether a value is a modest amount of plain data, with nothing in it to hide."""
    try:
        return len(wire.encode(value)) < 100_000 and scrub(repr(value)) == repr(value)
    except ValueError:
        return False
