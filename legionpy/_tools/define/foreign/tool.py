"""What a framework's tool is, whichever framework it is from."""

import contextvars
import inspect
import logging
import typing
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from inspect import Parameter
from typing import Any

from legionpy._base.errors import ConfigError
from legionpy._base.runtime import run_context
from legionpy._tools.define.callee import EMPTY, Callee, is_field

DEPS = "deps"  # the key of `context=` that a tool's own context object is filled from
Arguments = dict[str, Any]


@dataclass(eq=False, kw_only=True)
class ForeignTool:
    """Names are the framework's throughout, legal in Python or not."""

    name: str
    description: str
    schema: Mapping[str, Any]  # of what the model may set
    call: Callable[[Arguments], Any]  # sync or async
    written: Any = None  # the function that the user wrote, if there is one
    # What Python says of the parameters, which is more than the schema does. A default of `...`
    # is one that the framework works out.
    declared: Mapping[str, Parameter] = field(default_factory=dict)
    returns: Any = EMPTY
    output_schema: Mapping[str, Any] | None = None
    injected: Mapping[str, bool] = field(default_factory=dict)  # and whether each is required
    context_parameter: str | None = None  # of `written`
    approval: bool | Callable[[Arguments], Awaitable[bool]] = False
    takes_json: bool = False
    is_disabled: bool = False
    has_checks: bool = False  # that a direct call of `written` would skip
    is_sequential: bool = False
    read_only: bool = False
    idempotent: bool = False

    @property
    def is_guarded(self) -> bool:
        """Whether `written` must be reached through the framework alone."""
        hidden = self.injected or self.context_parameter
        return bool(hidden or self.approval or self.is_disabled or self.has_checks)

    @property
    def strictness(self) -> tuple[bool, ...]:
        """Of two tools with one name and one function, the stricter is offered."""
        asks = self.approval
        return self.is_disabled, asks is True, bool(asks), self.has_checks, self.is_guarded


def unsupported(name: str, framework: str, reason: str, fix: str) -> ConfigError:
    return ConfigError(f"{name}, a tool of {framework}, can't be offered: {reason}. {fix}.")


def warn(message: str, *values: object) -> None:
    logging.getLogger("legionpy").warning(message, *values)


def declarations(function: Any) -> tuple[dict[str, Parameter], Any]:
    """A function's parameters and its return annotation, with their types evaluated."""
    if function is None:
        return {}, EMPTY
    callee = Callee(getattr(function, "__name__", "function"), "function", function)
    parameters = {}
    for name, each in callee.signature.parameters.items():
        hint = EMPTY if each.annotation is EMPTY else callee.hint(each.annotation)
        notes = typing.get_args(hint)[1:] if typing.get_origin(hint) is typing.Annotated else ()
        fields = [note for note in (each.default, *notes) if is_field(note)]
        default = EMPTY if is_field(each.default) else each.default
        default = next((d for d in (default, *map(default_of, fields)) if d is not EMPTY), EMPTY)
        if is_field(each.default) and hint is not EMPTY:
            hint = constrained(hint, each.default)
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            parameters[name] = Parameter(name, each.KEYWORD_ONLY, default=default, annotation=hint)
    returns = callee.signature.return_annotation
    return parameters, EMPTY if returns is EMPTY else callee.hint(returns)


def default_of(info: Any) -> Any:
    """The default of a pydantic field."""
    return EMPTY if info.is_required() else ... if info.default_factory else info.default


def constrained(hint: Any, info: Any) -> Any:
    return typing.Annotated[(hint, *info.metadata)] if info.metadata else hint


def is_async(function: Any) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        inspect.unwrap(function)
    )


def names_used(function: Any) -> set[str]:
    """The globals and attributes that a function's own code mentions."""
    code = getattr(inspect.unwrap(function), "__code__", None) if function else None
    return {*code.co_names, *code.co_freevars} if code else set()


def from_context(key: str) -> Any:
    return (run_context.get() or {}).get(key)


def deps_for(name: str, context: Parameter | None) -> Any:
    """The run's deps. A tool whose context names a type for them doesn't start without."""
    wanted = next(iter(typing.get_args(context.annotation)), Any) if context else Any
    is_optional = wanted in (Any, object, None, type(None)) or isinstance(wanted, typing.TypeVar)
    is_optional = is_optional or type(None) in typing.get_args(wanted)
    if not is_optional and DEPS not in (run_context.get() or {}):
        raise ConfigError(
            f"{name} takes a context, and this run has no {DEPS!r} to put in it. "
            f"Pass context={{{DEPS!r}: ...}}."
        )
    return from_context(DEPS)


async def settled(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


def wait_for(value: Awaitable[Any]) -> Any:
    """On a thread of its own, since this one may have a loop running."""
    import asyncio

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(contextvars.copy_context().run, asyncio.run, settled(value)).result()


def copied(value: Any) -> Any:
    """A validator may change its input in place."""
    if type(value) is dict:
        return {key: copied(item) for key, item in value.items()}
    return list(map(copied, value)) if type(value) is list else value
