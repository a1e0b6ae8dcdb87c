"""The routes that read one conversation. They block, so Starlette runs them on threads."""

from collections.abc import Iterable
from typing import Any

from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response

from legionpy._agent.standing import UNHELD, standings
from legionpy._base.errors import NotFoundError
from legionpy._base.terminal import clean
from legionpy._journal.log import Journal
from legionpy._models.protocol import Usage
from legionpy._store.protocol import ConversationInfo
from legionpy._store.sql_store import SqlStore
from legionpy._ui import parts
from legionpy._ui.desk import Desk
from legionpy._ui.rendering import link, live, number_in, render, unchanged, version_of
from legionpy._ui.shelf import LoadedJournal, Shelf
from legionpy._ui.timeline import Timeline, calls_of
from legionpy._ui.values import excerpt
from legionpy._ui.waiting import tray_of, waiting

_PAGE = 50  # calls or messages
_MESSAGE_CHARS = 20_000


class Pages:
    def __init__(self, shelf: Shelf, desk: Desk) -> None:
        self._shelf = shelf
        self._desk = desk

    def conversation(self, request: Request) -> Response:
        id, store = request.query_params.get("id", ""), self._shelf.store
        info = store.info(id)
        state = self._desk.state(id, info.entries if info else 0)
        if info is None and state.queued:  # no worker has begun it yet
            version = version_of(state)
            return unchanged(request, version) or live("queued.html", version, id=id, state=state)
        info = info or self._shelf.info(id)
        standing, tray = standings(store, [info])[id], tray_of(store, info, state)
        version = version_of(info, state, standing, tray)
        if response := unchanged(request, version):
            return response
        end, call_key = number_in(request, "end"), request.query_params.get("call", "")
        with self._shelf.open(info) as reading:
            journal = reading.journal
            turns, is_unheld = journal.turns, standing in UNHELD
            timeline = Timeline(self._shelf, id, reading, is_unheld=is_unheld)
            window = timeline.window(number_in(request, "start"), end, call_key)
            if call_key:
                return live("nested.html", version, info=info, window=window, standing=standing)
            last = turns[-1] if turns else None
            if is_unheld and last and last.started.key in [item.key for item in state.queued]:
                standing = "queued"  # it was resumed from here, which left no trace in the store
            agent = self._desk.agents.get(info.agent)
            calls = waiting(id, last.holds if last else [], journal.contents, tray, agent)
            taken = {turn.started.key for turn in turns}
            is_told = last and last.ended and state.error in last.ended.reason
            return live(
                "conversation.html",
                version,
                info=info,
                window=window,
                source=link("conversation", id=id, start=window.start, end=end),
                standing=standing,
                status=last.status if last else None,
                turn=len(turns),
                usage=sum((step.usage for turn in turns for step in turn.steps), Usage()),
                origin=journal.sources[-1] if journal.sources else None,
                waiting=calls,
                can_act=agent is not None and not (info.parent or journal.has_caller),
                is_over_mcp=journal.has_caller,
                # A store of the user's own can't say whether another process is running it.
                is_running=state.is_running or (isinstance(store, SqlStore) and not is_unheld),
                error="" if is_told else state.error,
                queued=[*calls.queued, *(item for item in state.queued if item.key not in taken)],
                most_bytes=self._desk.most_file_bytes,
            )

    def calls(self, request: Request) -> Response:
        info, page = self._info(request), number_in(request, "page") or 1
        with self._shelf.open(info) as reading:
            turn, step = parts.find_step(reading.journal, number_in(request, "step") or 0)
            timeline, calls = self._timeline(info, reading), calls_of(step)
            shown = [timeline.call(turn, step, call) for call in _page_of(calls, page)]
        paging = {"page": page, "has_more": len(calls) > page * _PAGE, "total": len(calls)}
        return HTMLResponse(
            render("calls.html", info=info, step=step.number, calls=shown, **paging)
        )

    def prompt(self, request: Request) -> Response:
        info, page = self._info(request), number_in(request, "page") or 1
        step = number_in(request, "step") or 0
        with self._shelf.open(info) as reading:
            timeline, prompt = self._timeline(info, reading), parts.prompt_of(reading.journal, step)
            turn, record = parts.find_step(reading.journal, step)
        whole = link("text", id=info.id, step=step, part="prompt")
        messages = [
            (
                role,
                excerpt([text], _MESSAGE_CHARS, whole),
                [timeline.image(image.data) for image in (message.images if message else ())],
            )
            for role, text, message in _page_of(prompt, page)
        ]
        html = render(
            "prompt.html",
            info=info,
            step=step,
            messages=messages,
            whole=whole,
            was_compacted=record.compaction is not None,
            had_schemas=turn.started.mode == "tools",
            page=page,
            has_more=len(prompt) > page * _PAGE,
            total=len(prompt),
        )
        return HTMLResponse(html)

    def text(self, request: Request) -> Response:
        with self._shelf.open(self._info(request)) as reading:
            pieces = _text_of(reading.journal, request)
        return PlainTextResponse(clean("".join(pieces)))

    def _timeline(self, info: ConversationInfo, reading: LoadedJournal) -> Timeline:
        is_unheld = standings(self._shelf.store, [info])[info.id] in UNHELD
        return Timeline(self._shelf, info.id, reading, is_unheld=is_unheld)

    def _info(self, request: Request) -> ConversationInfo:
        return self._shelf.info(request.query_params.get("id", ""))


def _text_of(journal: Journal, request: Request) -> Iterable[str]:
    part, pending = request.query_params.get("part", ""), request.query_params.get("pending")
    turn, step, call = (number_in(request, name) for name in ("turn", "step", "call"))
    if (said := number_in(request, "said")) is not None and said < len(journal.said):
        return [journal.said[said].text]
    if step is not None:
        if part == "prompt":
            return (f"[{role}]\n{text}\n\n" for role, text, _ in parts.prompt_of(journal, step))
        _, record = parts.find_step(journal, step)
        if call is None:
            return parts.of_step(record, part)
        if call in record.calls:
            return parts.of_call(record.calls[call], part)
    elif turn is not None and turn < len(journal.turns):
        return parts.of_turn(journal.turns[turn], part)
    for hold in journal.turn.holds if journal.turns else ():
        if hold.id == pending:
            return parts.of_hold(hold, part)
    raise NotFoundError("This conversation has no such turn, call or pending call.")


def _page_of(items: list[Any], page: int) -> list[Any]:
    return items[(page - 1) * _PAGE : page * _PAGE]
