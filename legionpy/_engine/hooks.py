"""Hooks: the user's say in every snippet and tool call."""

from collections.abc import Awaitable, Iterable

from legionpy._base.errors import ConfigError, Denied
from legionpy._base.runtime import Runtime
from legionpy._engine.tracing import logger
from legionpy._journal.views import ToolCall


class Hook:
    """Override any of these, sync or async. Raise `Denied` to refuse; any other error refuses too.

    They return nothing: change `call.arguments` or `call.result` in place.
    """

    def before_snippet(self, code: str) -> Awaitable[None] | None:
        return None

    def before_call(self, call: ToolCall) -> Awaitable[None] | None:
        return None

    def after_call(self, call: ToolCall) -> Awaitable[None] | None:
        """Also called if the tool raised, with `call.error` set. Refusing withholds the result."""
        return None


def check_hooks(hooks: Iterable[Hook] | Hook) -> tuple[Hook, ...]:
    checked = tuple(hooks) if isinstance(hooks, Iterable) else (hooks,)
    for hook in checked:
        if not isinstance(hook, Hook):
            raise ConfigError(
                f"hooks= takes instances of a legionpy.Hook subclass, not {hook!r}. "
                "Override before_snippet, before_call or after_call, and pass hooks=[MyHook()]."
            )
    return checked


def run_hooks(hooks: Iterable[Hook], name: str, subject: object, runtime: Runtime) -> str | None:
    """Returns the reason if one of them refuses."""
    # The others run again when a suspended turn goes on, but a result would be lost for good.
    finish = name == "after_call"
    for hook in hooks:
        label = f"{type(hook).__name__}.{name}"
        try:
            returned = runtime.call(getattr(hook, name), subject, finish_if_suspended=finish)
        except Denied as denial:
            return str(denial) or "The application refused it."
        except Exception:
            logger.exception("The hook %s raised, so it denies.", label)
            return "A check in the application failed."
        if returned is not None:
            # `return False` must not read as permission.
            logger.error(
                "The hook %s returned a value, so it denies. Hooks return None: change "
                "call.arguments or call.result in place, or raise legionpy.Denied.",
                label,
            )
            return "A check in the application failed."
    return None
