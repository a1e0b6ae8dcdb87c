"""The routes that read across conversations: all of them, all that waits, and all decisions."""

from dataclasses import dataclass, field
from typing import Any, get_args

from starlette.requests import Request
from starlette.responses import Response

from legionpy._agent.standing import find_listed, standings
from legionpy._base.errors import StoreError
from legionpy._store.protocol import ConversationInfo, Status
from legionpy._store.sql_store import SqlStore
from legionpy._ui.desk import Desk
from legionpy._ui.rendering import ago, live, number_in, unchanged, version_of
from legionpy._ui.shelf import Shelf
from legionpy._ui.timeline import decisions_in
from legionpy._ui.waiting import Waiting, holds_in, tray_of, waiting
from legionpy_sandbox.wire import WireError

_ROWS = 50
_GROUPS = 25
_MOST_PAUSED = 10_000
_MOST_COUNTED = 99
_UNREADABLE = (StoreError, WireError, ImportError)  # one conversation must not hide the others


@dataclass(slots=True)
class Group:
    info: ConversationInfo
    error: str = ""
    waiting: Waiting = field(default_factory=lambda: Waiting([], 0, []))
    decisions: list[dict[str, Any]] = field(default_factory=list)


class Lists:
    def __init__(self, shelf: Shelf, desk: Desk) -> None:
        self._shelf = shelf
        self._store = shelf.store
        self._desk = desk

    def conversations(self, request: Request) -> Response:
        search = request.query_params.get("q", "").strip()
        status = request.query_params.get("status") or None
        page = number_in(request, "page") or 1
        found = find_listed(self._store, status, _ROWS + 1, (page - 1) * _ROWS, search=search)
        known, paused = standings(self._store, found), self._paused()
        ages = [ago(info.updated) for info in found]
        version = version_of(search, status, page, found, known, paused, ages)
        running, *others = get_args(Status)
        return unchanged(request, version) or live(
            "list.html",
            version,
            found=found[:_ROWS],
            standings=known,
            has_more=len(found) > _ROWS,
            page=page,
            search=search,
            status=status,
            statuses=(running, "interrupted", *others),
            paused=paused,
            agents=self._desk.agents,
            most_bytes=self._desk.most_file_bytes,
        )

    def waiting(self, request: Request) -> Response:
        """Longest waiting first, so that a new call never pushes another under the pointer."""
        page = number_in(request, "page") or 1
        every = self._store.find(status="paused", limit=_MOST_PAUSED)[::-1]
        page = min(page, (len(every) - 1) // _GROUPS + 1) or 1  # deciding empties the last one
        found = every[(page - 1) * _GROUPS : page * _GROUPS]
        states = [self._desk.state(info.id, info.entries) for info in found]
        trays = [tray_of(self._store, *each) for each in zip(found, states, strict=True)]
        version = version_of(
            page, len(every), found, states, trays, [ago(i.updated) for i in found]
        )
        if response := unchanged(request, version):
            return response
        groups = [Group(info, state.error) for info, state in zip(found, states, strict=True)]
        for group, tray in zip(groups, trays, strict=True):
            try:
                info, agent = group.info, self._desk.agents.get(group.info.agent)
                group.waiting = waiting(info.id, *holds_in(self._store, info), tray, agent)
            except _UNREADABLE as error:
                group.error = str(error)
        ours = [group for group in groups if group.info.agent in self._desk.agents]
        return live(
            "waiting.html",
            version,
            groups=groups,
            can_tick=sum(group.waiting.approvals for group in ours) > 1,
            page=page,
            has_more=len(every) > page * _GROUPS,
            paused=_count(len(every)),
            agents=self._desk.agents,
        )

    def decided(self, request: Request) -> Response:
        page, store = number_in(request, "page") or 1, self._store
        find = store.find_decided if isinstance(store, SqlStore) else store.find
        found, paused = find(limit=_GROUPS + 1, offset=(page - 1) * _GROUPS), self._paused()
        version = version_of(page, found, paused)
        if response := unchanged(request, version):
            return response
        groups = [Group(info) for info in found[:_GROUPS]]
        for group in groups:
            try:
                with self._shelf.open(group.info) as reading:
                    group.decisions = decisions_in(reading.journal, group.info.created)
            except _UNREADABLE as error:
                group.error = str(error)
        return live(
            "decided.html",
            version,
            groups=[group for group in groups if group.decisions or group.error],
            page=page,
            has_more=len(found) > _GROUPS,
            paused=paused,
            agents=self._desk.agents,
        )

    def _paused(self) -> str:
        return _count(len(self._store.find(status="paused", limit=_MOST_COUNTED + 1)))


def _count(paused: int) -> str:
    return f"{_MOST_COUNTED}+" if paused > _MOST_COUNTED else str(paused or "")
