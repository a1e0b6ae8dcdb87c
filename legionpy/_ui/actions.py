"""What the page's forms do."""

import hashlib
import time
from collections.abc import Mapping
from urllib.parse import parse_qsl

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response

from legionpy._agent.decisions import Decision
from legionpy._base.errors import BusyError, ConfigError, NotFoundError, RateLimitError, StoreError
from legionpy._ui.desk import Desk, Recipient, describe
from legionpy._ui.rendering import from_script, link, refusal
from legionpy._ui.shelf import Shelf

_LARGEST_FORM = 2 * 2**20
_REST = 1.2  # seconds, as in settle.js and page.css
_STATUSES = (
    (NotFoundError, 404),
    (ConfigError, 400),
    (BusyError, 409),
    (RateLimitError, 429),
    (StoreError, 503),
)


class Actions:
    def __init__(self, shelf: Shelf, desk: Desk) -> None:
        self._shelf = shelf
        self._desk = desk

    async def post(self, request: Request) -> Response:
        fields = {**await _form(request), **request.query_params}
        try:
            if not from_script(request) and _is_too_soon(fields):
                raise BusyError(
                    "That press was ignored: the page had only just loaded, so it may have been "
                    "meant for the one before. Go back, check the button, and press it again."
                )
            id = await run_in_threadpool(self._act, fields)
        except Exception as error:
            return failure(request, error, typed=fields.get("text", ""))
        page = link("conversation", id=id) + "#end"
        return PlainTextResponse(page) if from_script(request) else RedirectResponse(page, 303)

    def _act(self, fields: Mapping[str, str]) -> str:
        verb, text = fields.get("verb"), fields.get("text", "").replace("\r\n", "\n")
        # The same form sent twice runs once, but not if its text was changed in between.
        key = hashlib.sha256(f"{fields.get('key')}/{text}".encode()).hexdigest()[:32]
        to = self._address(fields, new_id=key)
        if to.agent not in self._desk.agents:
            raise ConfigError(
                f"This page doesn't have the agent {to.agent!r}. "
                "Start `legionpy ui` with the settings or options that make it."
            )
        match verb:
            case "start" | "send":
                if not text.strip():
                    raise ConfigError("The message is empty. Say what the agent should do.")
                if not fields.get("key"):
                    raise ConfigError("The form has no key. Load the page again.")
                self._desk.send(to, text, key)
            case "answer" if not text.strip():
                raise ConfigError("The answer is empty. Write one, or decline.")
            case "approve" | "deny" | "answer":
                said = "" if verb == "approve" else text
                self._desk.resume(to, Decision.of(verb, fields.get("pending", ""), said))
            case "resume":
                self._desk.resume(to, None)
            case "cancel":
                self._desk.cancel(to)
            case _:
                raise ConfigError("The form names no action. Load the page again.")
        return to.id

    def _address(self, fields: Mapping[str, str], new_id: str) -> Recipient:
        if fields.get("verb") == "start":
            identity = fields.get("identity", "").strip() or None
            return Recipient(new_id, fields.get("agent", ""), identity)
        info = self._shelf.info(fields.get("id", ""))
        if info.parent:
            raise ConfigError("This is a sub-agent's conversation. Continue its parent.")
        with self._shelf.open(info) as reading:
            if reading.journal.has_caller:
                raise ConfigError("This is an MCP client's conversation. Start another.")
            if fields.get("turn") not in (None, str(len(reading.journal.turns))):
                raise BusyError("That was for an earlier turn, so nothing was done. Look again.")
        return Recipient(info.id, info.agent, info.identity)


def failure(request: Request, error: Exception, typed: str = "") -> Response:
    if isinstance(error, HTTPException):
        return refusal(request, error.status_code, error.detail)
    status = next((status for kind, status in _STATUSES if isinstance(error, kind)), 500)
    return refusal(request, status, describe(error), typed)


def _is_too_soon(fields: Mapping[str, str]) -> bool:
    """With no script, the second click of a double click lands on the page that the first loads."""
    try:
        return not fields.get("text") and time.monotonic() - float(fields["shown"]) < _REST
    except (KeyError, ValueError):
        return False


async def _form(request: Request) -> dict[str, str]:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > _LARGEST_FORM:
            raise HTTPException(413, "That is over 2 MB, the most that a form can send.")
    return dict(parse_qsl(body.decode(errors="replace")))
