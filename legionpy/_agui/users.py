"""Who is asking, by the application's own functions."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request

from legionpy._base.errors import ConfigError
from legionpy._engine.inputs import check_context
from legionpy._engine.tracing import logger
from legionpy._journal.views import Pending


@dataclass(frozen=True, slots=True)
class User:
    """Who is signed in. Without a `context`, the agent's `context_for` builds one."""

    identity: str
    context: Mapping[str, Any] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.identity, str) or not self.identity.strip():
            raise ConfigError(
                f"An identity is text that isn't empty, such as str(user.id), and this is "
                f"{'empty' if isinstance(self.identity, str) else type(self.identity).__name__}. "
                "To refuse a request, have auth= return None."
            )
        check_context(self.context)


Auth = Callable[[Request], User | str | Awaitable[User | str | None] | None]
MayDecide = Callable[[User, Pending], bool | Awaitable[bool]]


async def signed_in(auth: Auth, request: Request) -> User:
    user = await _call(auth, request)
    if user is None:
        raise HTTPException(401, "Sign in first.")
    return user if isinstance(user, User) else User(user)


async def is_allowed(may_decide: MayDecide | None, user: User, call: Pending) -> bool:
    if may_decide is None:
        return True
    try:
        return await _call(may_decide, user, call) is True
    except Exception:
        logger.exception("may_decide raised, so the user may not decide about %s.", call.name)
        return False


async def _call(function: Callable[..., Any], *args: object) -> Any:
    """A sync function may block, on a database say, so it gets a thread."""
    if inspect.iscoroutinefunction(function):
        return await function(*args)
    result = await run_in_threadpool(function, *args)
    return await result if inspect.isawaitable(result) else result
