"""Whose variables are whose: handles that belong to a caller, expire, and are few."""

import asyncio
import hashlib
import json
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from legionpy._agent.turns import Turns
from legionpy._base.errors import BusyError, NotFoundError
from legionpy._base.limits import require_number
from legionpy._store.protocol import Store

MAX_IN_ALL = 4096
MAX_CALLS = 32  # on one handle; each that waits holds its request in memory


@dataclass(frozen=True)
class Caller:
    identity: str | None = None
    principal: tuple[str | None, ...] = ()  # all that its token says of who it is


@dataclass(eq=False)
class Workspace:
    """The variables behind one handle."""

    id: str
    caller: Caller
    turns: Turns
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)  # first come, first served
    calls: int = 0  # running or waiting
    used: float = field(default_factory=time.monotonic)


def new_handle() -> str:
    return secrets.token_hex(16)


def conversation_id(handle: str, caller: Caller) -> str:
    """Another caller's copy of a handle leads nowhere, and the store never sees a handle."""
    digest = hashlib.sha256(json.dumps([handle, caller.principal]).encode())
    return f"mcp-{digest.hexdigest()[:32]}"


class Handles:
    def __init__(
        self,
        new_turns: Callable[[str, str | None], Turns],
        store: Store | None,
        per_caller: int,
        seconds: float,
    ) -> None:
        require_number("max_handles", per_caller)
        require_number("handle_seconds", seconds, whole=False)
        self._new_turns = new_turns
        self._store = store
        self._per_caller = per_caller
        self._seconds = seconds
        self._live: dict[str, Workspace] = {}
        self._displaced: dict[str, float] = {}  # which the store must not bring back

    def add(self, id: str, caller: Caller) -> Workspace:
        own = self._of(caller)
        if sum(bool(each.calls) for each in own) >= self._per_caller:
            raise BusyError(
                f"All your {self._per_caller} handles are running code. Wait for one, and pass it."
            )
        if len(self._live) >= MAX_IN_ALL and all(each.calls for each in own):
            raise BusyError("The server has no room for another handle. Try again later.")
        workspace = self._live[id] = Workspace(id, caller, self._new_turns(id, caller.identity))
        return workspace

    async def find(self, id: str, caller: Caller) -> Workspace:
        if id not in self._live and self._store and id not in self._displaced:
            # It may be from another process of this server, or from before a restart.
            info = await asyncio.to_thread(self._store.info, id)
            if info and time.time() - info.updated < self._seconds and id not in self._live:
                self.add(id, caller)
        if id not in self._live:
            raise NotFoundError(
                "That handle is unknown or has expired, so the code was not run. Leave handle out "
                "to start afresh, and define again the variables that you need."
            )
        if self._live[id].calls >= MAX_CALLS:
            raise BusyError(
                f"That handle already has {MAX_CALLS} calls running or waiting, so the code was "
                "not run. Wait for their results, and send it again."
            )
        return self._live[id]

    def drop(self, workspace: Workspace) -> None:
        del self._live[workspace.id]
        workspace.turns.close()

    def expire(self) -> None:
        oldest = time.monotonic() - self._seconds
        for workspace in [w for w in self._live.values() if w.used < oldest and not w.calls]:
            self.drop(workspace)
        while self._displaced and self._displaced[id := next(iter(self._displaced))] < oldest:
            del self._displaced[id]

    def make_room(self, newest: Workspace) -> None:
        """A caller with too many loses its stalest. No caller can push out another's."""
        own = self._of(newest.caller)
        surplus = max(len(own) - self._per_caller, len(self._live) - MAX_IN_ALL, 0)
        idle = [each for each in own if not each.calls and each is not newest]
        for workspace in sorted(idle, key=lambda each: each.used)[:surplus]:
            self.drop(workspace)
            if self._store:
                self._displaced[workspace.id] = time.monotonic()

    def close(self) -> None:
        for workspace in list(self._live.values()):
            self.drop(workspace)

    def _of(self, caller: Caller) -> list[Workspace]:
        return [each for each in self._live.values() if each.caller == caller]
