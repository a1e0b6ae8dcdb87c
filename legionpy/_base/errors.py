"""The errors that callers can catch."""

from collections.abc import Mapping
from typing import Any, TypeVar

T = TypeVar("T")


class LegionError(Exception):
    """The base of every error that legionpy raises."""


class ConfigError(LegionError, ValueError):
    """An argument, a tool or a configuration file is wrong. The message names the fix."""


class NotFoundError(LegionError, LookupError):
    """No tool, conversation or pending call has that name or id."""


class ModelError(LegionError):
    """The model could not be reached or refused the request."""


class ContextOverflow(ModelError):
    """The prompt is longer than the model accepts. An agent compacts it and tries again."""


class SandboxError(LegionError):
    """A sandbox could not be started or is closed. Never raised for what a snippet did."""


class StoreError(LegionError):
    """The store could not be read or written."""


class BusyError(StoreError):
    """Another turn holds this conversation, or has taken it over."""


class RateLimitError(LegionError):
    """This identity has used up its allowance. Nothing was started."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class NoAnswerError(LegionError):
    """The output was asked of a turn that is not done."""


class ToolError(LegionError):
    """A call that you ran yourself was refused, or its tool raised."""


class Denied(LegionError):
    """Raise this in a hook to refuse a call or a snippet. The model is shown the reason."""


def missing_extra(extra: str, purpose: str) -> ConfigError:
    return ConfigError(
        f"{purpose} needs the '{extra}' extra. "
        f'Install it with: pip install ".[{extra}]" (in the legionpy checkout)'
    )


def other_agent(id: str, owner: str, asking: str) -> ConfigError:
    return ConfigError(
        f"Conversation {id!r} belongs to agent {owner!r}, not {asking!r}. "
        "Open it with that agent, or use another id."
    )


def other_identity(id: str, asking: str | None) -> ConfigError:
    return ConfigError(  # without saying whose it is: the caller may be another user
        f"Conversation {id!r} belongs to another identity than {asking!r}. "
        "Open it with the identity that started it, or use another id."
    )


def key_taken(key: str) -> ConfigError:
    return ConfigError(f"The key {key!r} was used for another message. Use a new key.")


def optional(option: str, value: T | None, kind: type[T]) -> T | None:
    if not isinstance(value, kind | None):
        wanted = "text" if kind is str else f"legionpy.{kind.__name__}(...)"
        raise ConfigError(f"{option}= takes {wanted}, not a {type(value).__name__}.")
    return value


def value_in_context(context: Mapping[str, Any], name: str, kind: type[Any]) -> Any:
    if name not in context:
        raise ConfigError(
            f"This run has no {name!r} in its context. Pass context={{{name!r}: ...}}."
        )
    value = context[name]
    if not isinstance(value, kind):
        wanted = getattr(kind, "__name__", kind)
        raise ConfigError(f"context[{name!r}] is a {type(value).__name__}, not a {wanted}.")
    return value
