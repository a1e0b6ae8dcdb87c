"""Instructions that are a function of the caller."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar, overload

from legionpy._base.errors import ConfigError, value_in_context
from legionpy._base.runtime import Runtime
from legionpy._base.signatures import signature_of
from legionpy._base.text import storable

T = TypeVar("T")


class Caller:
    """Who a turn is for. It is the argument of a function that is given as `instructions`."""

    def __init__(
        self, conversation_id: str, identity: str | None, context: Mapping[str, Any] | None
    ) -> None:
        self.conversation_id = conversation_id
        self.identity = identity
        self._context = context or {}

    @overload
    def context(self, name: str, kind: type[T]) -> T: ...
    @overload
    def context(self, name: str) -> Any: ...
    def context(self, name: str, kind: type[Any] = object) -> Any:
        """One value of the turn's `context=`, checked to be an instance of `kind`."""
        return value_in_context(self._context, name, kind)

    def __repr__(self) -> str:
        return f"<Caller {self.identity!r} in {self.conversation_id!r}>"


Instructions = str | Callable[[Caller], str | Awaitable[str]]


def check_instructions(given: object) -> Instructions:
    if isinstance(given, str):
        return storable(given)
    if not callable(given):
        raise ConfigError(
            f"instructions= takes text, or a function of the caller, not a {type(given).__name__}."
        )
    try:
        signature_of(given).bind(None)
    except TypeError:
        raise ConfigError(
            "A function for instructions= takes one argument, the caller, as in: "
            'lambda caller: f"You help {caller.identity}."'
        ) from None
    except ValueError:  # it has no signature to check
        pass
    return given


def text_for(instructions: Instructions, caller: Caller, runtime: Runtime) -> str:
    text = instructions if isinstance(instructions, str) else runtime.call(instructions, caller)
    if not isinstance(text, str):
        raise ConfigError(
            f'The function for instructions= returned a {type(text).__name__}. Return text, or "".'
        )
    return storable(text)
