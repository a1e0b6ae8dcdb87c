"""Hooks: the user's say in every model request, snippet, tool call and answer."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from legionpy._base.errors import ConfigError, Denied, LegionError
from legionpy._base.runtime import Runtime
from legionpy._engine.tracing import logger
from legionpy._journal.views import ToolCall
from legionpy._models.protocol import Request

_FAILED = "A check in the application failed."


class Hook:
    """Override any of these, sync or async. Raise `Denied` to refuse; any other error refuses too.

    They return nothing: change `call.arguments` or `call.result` in place. In each of them,
    `current_call()` has the identity, the context and the conversation.
    """

    def before_request(self, request: Request) -> Awaitable[None] | None:
        """Sees what a model is about to be sent. Refusing fails the turn with `Denied`."""
        return None

    def before_snippet(self, code: str) -> Awaitable[None] | None:
        """Sees code that is about to run. If this refuses, the model reads the reason."""
        return None

    def before_call(self, call: ToolCall) -> Awaitable[None] | None:
        """Sees a call's validated arguments. Raise `NeedsApproval` to hold it for a person."""
        return None

    def after_call(self, call: ToolCall) -> Awaitable[None] | None:
        """Also called if the tool raised, with `call.error` set. Refusing withholds the result."""
        return None

    def before_answer(self, answer: Any) -> Awaitable[None] | None:
        """Sees a copy of the validated answer. If this refuses, the model has to try again."""
        return None


class NeedsApproval(LegionError):
    """Raise this in `Hook.before_call` to hold the call for a person, who is shown the reason."""


def check_hooks(hooks: Iterable[Hook] | Hook) -> tuple[Hook, ...]:
    checked = tuple(hooks) if isinstance(hooks, Iterable) else (hooks,)
    for hook in checked:
        if not isinstance(hook, Hook):
            raise ConfigError(
                f"hooks= takes instances of a legionpy.Hook subclass, not {hook!r}. "
                "Override a method such as before_call, and pass hooks=[MyHook()]."
            )
    return checked


def overriding(hooks: Iterable[Hook], name: str) -> list[Hook]:
    default = getattr(Hook, name)
    return [hook for hook in hooks if getattr(getattr(hook, name), "__func__", None) is not default]


def run_hooks(
    hooks: Iterable[Hook],
    name: str,
    subject: object,
    runtime: Runtime,
    hold: Callable[[str], object] | None = None,
) -> str | None:
    """Returns the reason if one of them refuses. `hold` is given each reason to ask a person."""
    # The others run again when a suspended turn goes on, but a result would be lost for good.
    finish = name == "after_call"
    for hook in overriding(hooks, name):
        label = f"{type(hook).__name__}.{name}"
        try:
            returned = runtime.call(getattr(hook, name), subject, finish_if_suspended=finish)
        except Denied as denial:
            return str(denial) or "The application refused it."
        except NeedsApproval as need:
            if hold is None:
                logger.error("Only before_call can raise NeedsApproval, so %s denies.", label)
                return _FAILED
            hold(str(need))  # a later hook may still refuse it
            continue
        except Exception:
            logger.exception("The hook %s raised, so it denies.", label)
            return _FAILED
        if returned is not None:
            # `return False` must not read as permission.
            logger.error(
                "The hook %s returned a value, so it denies. Hooks return None: change "
                "call.arguments or call.result in place, or raise legionpy.Denied.",
                label,
            )
            return _FAILED
    return None
