"""What the page's forms do."""

import hashlib
import time
from collections import defaultdict
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response

from legionpy._agent.decisions import Decision
from legionpy._base.errors import BusyError, ConfigError, NotFoundError, RateLimitError, StoreError
from legionpy._base.files import content_of
from legionpy._base.text import one_line
from legionpy._journal.views import pending_of
from legionpy._ui import editing
from legionpy._ui.desk import Desk, Recipient, describe
from legionpy._ui.forms import Form, read_form
from legionpy._ui.rendering import from_script, link, refusal
from legionpy._ui.shelf import Shelf

_NAME_CHARS = 100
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
        typed = ""
        try:
            form = await read_form(request, self._desk.most_file_bytes)
            typed = _typed(form.fields)
            if not from_script(request) and _is_too_soon(form.fields):
                raise BusyError(
                    "That press was ignored: the page had only just loaded, so it may have been "
                    "meant for the one before. Go back, check the button, and press it again."
                )
            id = await run_in_threadpool(self._act, form)
        except Exception as error:
            return failure(request, error, typed)
        is_from_list = form.fields.get("back") == "waiting"
        page = "waiting" if is_from_list else link("conversation", id=id) + "#end"
        return PlainTextResponse(page) if from_script(request) else RedirectResponse(page, 303)

    def _act(self, form: Form) -> str:
        fields = form.fields
        verb, text = fields.get("verb"), fields.get("text", "").replace("\r\n", "\n")
        by, call = one_line(fields.get("by", ""), _NAME_CHARS), fields.get("pending", "")
        if verb == "several":
            self._approve_several(form.calls, by)
            return fields.get("id", "")
        # The same form sent twice runs once, but not if it was changed in between.
        sent = [f"{fields.get('key')}/{text}"]
        sent += [f"{file.name}/{content_of(file).hash}" for file in form.files]
        key = hashlib.sha256("\0".join(sent).encode()).hexdigest()[:32]
        to = self._address(fields, new_id=key)
        match verb:
            case "start" | "send":
                if not text.strip():
                    raise ConfigError("The message is empty. Say what the agent should do.")
                if not fields.get("key"):
                    raise ConfigError("The form has no key. Load the page again.")
                self._desk.send(to, text, key, form.files)
            case "answer" if not text.strip():
                raise ConfigError("The answer is empty. Write one, or decline.")
            case "deny" | "answer":
                self._desk.resume(to, Decision.of(verb, call, text, by=by))
            case "approve" | "rest":
                self._desk.resume(to, Decision.of("approve", call, by=by, rest=verb == "rest"))
            case "edit":
                changes = editing.changes(self._arguments(to.id, call), fields) or None
                self._desk.resume(to, Decision.of("approve", call, by=by, arguments=changes))
            case "resume":
                self._desk.resume(to, None)
            case "cancel":
                self._desk.cancel(to)
            case _:
                raise ConfigError("The form names no action. Load the page again.")
        return to.id

    def _approve_several(self, ticked: list[str], by: str) -> None:
        """Those of one conversation are approved all or none. A refusal doesn't stop the others."""
        if not ticked:
            raise ConfigError("No call is ticked. Tick those that you want to approve.")
        calls = defaultdict(list)
        for each in ticked:
            call, _, id = each.partition("/")
            calls[unquote(id)].append(call)
        refusals, approved = [], 0
        for id, ids in calls.items():
            try:
                self._desk.resume(self._address({"id": id}), Decision.of("approve", ids, by=by))
                approved += len(ids)
            except Exception as error:
                refusals.append(f"In {id[:200]}: {describe(error)}")
        if refusals:
            raise BusyError("\n".join([f"Approved {approved} of {len(ticked)}.", *refusals]))

    def _arguments(self, id: str, call: str) -> dict[str, Any]:
        """Also of a call that has been decided, so that the desk can say by whom."""
        with self._shelf.open(self._shelf.info(id)) as reading:
            for step in (step for turn in reading.journal.turns[-1:] for step in turn.steps):
                if call in step.held:
                    return pending_of(step.held[call][1], reading.journal.contents).arguments
        raise NotFoundError("That call no longer waits. Look again.")

    def _address(self, fields: Mapping[str, str], new_id: str = "") -> Recipient:
        if (to := self._recipient(fields, new_id)).agent not in self._desk.agents:
            raise ConfigError(
                f"This page doesn't have the agent {to.agent!r}. "
                "Start `legionpy ui` with the settings or options that make it."
            )
        return to

    def _recipient(self, fields: Mapping[str, str], new_id: str) -> Recipient:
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


def _typed(fields: Mapping[str, str]) -> str:
    edits = [text for name, text in fields.items() if name.startswith(editing.PREFIX)]
    return "\n\n".join(edits) or fields.get("text", "")
