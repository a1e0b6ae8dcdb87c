"""The routes that read. They block, so Starlette runs them on threads."""

import hashlib
import secrets
from collections.abc import Iterable
from typing import Any, cast, get_args

from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response

from legionpy._base.errors import ConfigError, NotFoundError
from legionpy._base.terminal import clean
from legionpy._journal.log import Journal
from legionpy._models.protocol import Usage
from legionpy._store.protocol import ConversationInfo, Status
from legionpy._ui import parts
from legionpy._ui.desk import Desk
from legionpy._ui.rendering import ago, link, render
from legionpy._ui.shelf import Shelf
from legionpy._ui.timeline import Timeline, calls_of
from legionpy._ui.values import excerpt

_PAGE = 50  # conversations, calls or messages
_MESSAGE_CHARS = 20_000


class Pages:
    def __init__(self, shelf: Shelf, desk: Desk) -> None:
        self._shelf = shelf
        self._desk = desk

    def conversations(self, request: Request) -> Response:
        search = request.query_params.get("q", "").strip()
        status = cast(Status | None, request.query_params.get("status") or None)
        page = _number(request, "page") or 1
        found = self._shelf.store.find(
            search=search, status=status, limit=_PAGE + 1, offset=(page - 1) * _PAGE
        )
        version = _version(search, status, page, found, [ago(info.updated) for info in found])
        return _unchanged(request, version) or _live(
            "list.html",
            version,
            found=found[:_PAGE],
            has_more=len(found) > _PAGE,
            page=page,
            search=search,
            status=status,
            statuses=get_args(Status),
            agents=list(self._desk.agents),
        )

    def conversation(self, request: Request) -> Response:
        id = request.query_params.get("id", "")
        info = self._shelf.store.info(id)
        state = self._desk.state(id, info.entries if info else 0)
        version = _version(info, state)
        if info is None and state.queued:  # no worker has begun it yet
            return _unchanged(request, version) or _live("queued.html", version, id=id, state=state)
        info = info or self._shelf.info(id)
        if unchanged := _unchanged(request, version):
            return unchanged
        end, call_key = _number(request, "end"), request.query_params.get("call", "")
        with self._shelf.open(info) as reading:
            timeline, turns = Timeline(info.id, reading), reading.journal.turns
            window = timeline.window(_number(request, "start"), end, call_key)
            if call_key:
                return _live("nested.html", version, info=info, window=window)
            last = turns[-1] if turns else None
            taken = {key for turn in turns for key in (turn.started.key, *turn.decisions)}
            queued = [item for item in state.queued if item.key not in taken]
            is_told = last and last.ended and state.error in last.ended.reason
            return _live(
                "conversation.html",
                version,
                info=info,
                window=window,
                source=link("conversation", id=info.id, start=window.start, end=end),
                status=last.status if last else None,
                turn=len(turns),
                usage=sum((step.usage for turn in turns for step in turn.steps), Usage()),
                pending=timeline.pending(),
                waiting=len(last.holds) if last else 0,
                can_act=info.agent in self._desk.agents
                and not (info.parent or reading.journal.has_caller),
                is_over_mcp=reading.journal.has_caller,
                is_running=state.is_running,
                error="" if is_told else state.error,
                queued=queued,
                decided=[item.key for item in queued if not item.error],
            )

    def calls(self, request: Request) -> Response:
        info, page = self._info(request), _number(request, "page") or 1
        with self._shelf.open(info) as reading:
            turn, step = parts.find_step(reading.journal, _number(request, "step") or 0)
            timeline, calls = Timeline(info.id, reading), calls_of(step)
            shown = [timeline.call(turn, step, call) for call in _page_of(calls, page)]
        paging = {"page": page, "has_more": len(calls) > page * _PAGE, "total": len(calls)}
        return HTMLResponse(
            render("calls.html", info=info, step=step.number, calls=shown, **paging)
        )

    def prompt(self, request: Request) -> Response:
        info, page = self._info(request), _number(request, "page") or 1
        step = _number(request, "step") or 0
        with self._shelf.open(info) as reading:
            timeline, prompt = Timeline(info.id, reading), parts.prompt_of(reading.journal, step)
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

    def image(self, request: Request) -> Response:
        with self._shelf.open(self._info(request)) as reading:
            data, kind = parts.find_image(reading.journal, request.query_params.get("name", ""))
        return Response(data, media_type=kind)

    def _info(self, request: Request) -> ConversationInfo:
        return self._shelf.info(request.query_params.get("id", ""))


def _text_of(journal: Journal, request: Request) -> Iterable[str]:
    part, pending = request.query_params.get("part", ""), request.query_params.get("pending")
    turn, step, call = (_number(request, name) for name in ("turn", "step", "call"))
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


def _number(request: Request, name: str) -> int | None:
    given = request.query_params.get(name)
    if given and not (given.isascii() and given.isdigit() and len(given) < 10):
        raise ConfigError(f"'{name}' in the address must be a whole number of up to 9 digits.")
    return int(given) if given else None


def _page_of(items: list[Any], page: int) -> list[Any]:
    return items[(page - 1) * _PAGE : page * _PAGE]


def _version(*state: object) -> str:
    return f'"{hashlib.sha256(ascii(state).encode()).hexdigest()[:20]}"'


def _unchanged(request: Request, version: str) -> Response | None:
    return Response(status_code=304) if request.headers.get("if-none-match") == version else None


def _live(template: str, version: str, **values: Any) -> Response:
    html = render(template, version=version, form_key=secrets.token_hex(16), **values)
    return HTMLResponse(html, headers={"ETag": version})
