"""Pending calls as AG-UI's interrupts, and the client's responses as decisions."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any

from ag_ui import core

from legionpy._agent.decisions import Decision
from legionpy._agui.errors import Refusal
from legionpy._agui.messages import call_id
from legionpy._agui.values import for_browser, shown_arguments
from legionpy._base.text import one_line
from legionpy._journal.entries import Decided, Hold
from legionpy._journal.records import TurnRecord
from legionpy._journal.values import plain
from legionpy._journal.views import Pending
from legionpy._tools import Offering

_APPROVAL = {
    "type": "object",
    "properties": {
        "approved": {"type": "boolean"},
        "editedArgs": {"type": "object", "description": "All of the call's arguments."},
        "reason": {"type": "string", "description": "Why it is denied."},
    },
    "required": ["approved"],
}
_ANSWER = {"type": "object", "properties": {"answer": {"type": "string"}}, "required": ["answer"]}


def interrupt_for(
    call: Pending, turn: TurnRecord, *, may_decide: bool, show_steps: bool
) -> core.Interrupt:
    record, _ = next(step.held[call.id] for step in reversed(turn.steps) if call.id in step.held)
    shown = shown_arguments(call.arguments)
    if not may_decide:
        message = "This is waiting for someone else's decision."
        interrupt = core.Interrupt(id=call.id, reason="legionpy:waiting", message=message)
    elif call.kind == "question":
        interrupt = core.Interrupt(
            id=call.id, reason="input_required", message=call.question, response_schema=_ANSWER
        )
    else:
        # A sub-agent's call is not the one that the client was shown, so the message has it all.
        is_shown = show_steps and not record.started
        arguments = ", ".join(f"{k}={v!r}" for k, v in shown.items())
        interrupt = core.Interrupt(
            id=call.id,
            reason="tool_call" if is_shown else "confirmation",
            message=f"Approve {call.name}({arguments})? {call.question}".strip(),
            response_schema=_APPROVAL,
        )
    if show_steps and (call.kind == "question" or not record.started):
        interrupt.tool_call_id = call_id(turn, record)
    if may_decide or show_steps:
        about = {"name": call.name, "arguments": shown}
        interrupt.metadata = {"legionpy": about}
    return interrupt


@dataclass(slots=True)
class Responses:
    # Each with the call as it is, and as an edit would make it.
    decisions: list[tuple[Decision, list[Pending]]] = field(default_factory=list)
    given_up: list[Pending] = field(default_factory=list)


def read_responses(
    entries: Sequence[core.ResumeEntry],
    turns: Sequence[TurnRecord],
    pending: Sequence[Pending],
    offering: Offering,
    by: str,
) -> Responses:
    """Refuses them all if any is wrong. One that is sent again is passed over."""
    waiting, responses = {call.id: call for call in pending}, Responses()
    if len({entry.interrupt_id for entry in entries}) < len(entries):
        raise Refusal("invalid", "The same interrupt is answered twice. Answer each one once.")
    for entry in entries:
        if (call := waiting.get(entry.interrupt_id)) is None:
            check_settled([entry], turns)
        elif entry.status == "cancelled":
            responses.given_up.append(call)
        elif _decides(entry):
            decision = _decision(entry, call.kind, call.arguments, by)
            edited = [_edited(call, decision, offering)] if decision.arguments else []
            responses.decisions.append((decision, [call, *edited]))
    return responses


def _decision(entry: core.ResumeEntry, kind: str, arguments: dict[str, Any], by: str) -> Decision:
    id, payload = entry.interrupt_id, entry.payload
    if kind == "question":
        match payload:
            case str(text) | {"answer": str(text)}:
                return Decision.of("answer", id, text, by=by)
        raise Refusal("invalid", 'A question takes the payload {"answer": "..."}.')
    payload = {"approved": payload} if isinstance(payload, bool) else payload
    fields = payload if isinstance(payload, dict) else {}
    # An unknown key may be an edit under another name, and the call would run without it.
    if fields.keys() <= {"approved", "editedArgs", "reason"}:
        match fields.get("approved"), fields.get("editedArgs"), fields.get("reason"):
            case False, _, str() | None as reason:
                return Decision.of("deny", id, reason or "", by=by)
            case True, None, _:
                return Decision.of("approve", id, by=by)
            case True, dict(edited), _:
                return Decision.of("approve", id, arguments=_changes(arguments, edited), by=by)
    raise Refusal(
        "invalid",
        'An approval takes the payload {"approved": true} or {"approved": false}, and may have '
        '"editedArgs" (an object) and "reason" (text).',
    )


def _changes(arguments: dict[str, Any], edited: dict[str, Any]) -> dict[str, Any] | None:
    """What comes back as it was shown stays the value that it was, whatever JSON made of it."""
    shown = shown_arguments(arguments)
    if missing := shown.keys() - edited.keys():
        raise Refusal(
            "invalid",
            f"editedArgs replaces all of the arguments, and lacks {', '.join(sorted(missing))}.",
        )
    return {n: v for n, v in edited.items() if n not in shown or not _is_same(v, shown[n])} or None


def _is_same(given: Any, shown: Any) -> bool:
    match given, shown:
        case list(), list():
            return len(given) == len(shown) and all(map(_is_same, given, shown))
        case dict(), dict():
            return given.keys() == shown.keys() and all(_is_same(given[k], shown[k]) for k in given)
    return bool(given == shown) and isinstance(given, bool) == isinstance(shown, bool)


def _edited(call: Pending, decision: Decision, offering: Offering) -> Pending:
    """With the types that the tool would get, where they can be had outside the turn."""
    changes = dict(decision.arguments or {})
    with suppress(Exception):
        given = copy.deepcopy(call.arguments | changes)
        valid = offering.operation(call.name).validate_named(given)
        changes = {name: valid[name] for name in changes}
    return replace(call, arguments=call.arguments | changes)


def _decides(entry: core.ResumeEntry) -> bool:
    """Without a payload, the client only asks for news."""
    return entry.status == "resolved" and entry.payload is not None


def check_settled(entries: Sequence[core.ResumeEntry], turns: Sequence[TurnRecord]) -> None:
    """Refuses a decision that differs from the one on record, or is about no call at all.

    A client must respond to each interrupt that it knows of, so giving one up is always allowed.
    """
    for entry in filter(_decides, entries):
        id = entry.interrupt_id
        held = ((t, step.held[id][1]) for t in turns for step in list(t.steps) if id in step.held)
        if (found := next(held, None)) is None:
            raise Refusal("invalid", f"This conversation has no interrupt {one_line(id, 100)!r}.")
        turn, hold = found
        if first := turn.decisions.get(id):
            decision = _decision(entry, hold.kind, plain(hold.arguments), first.by)
            if not _agrees(decision, first, hold):
                raise Refusal("decided", f"{hold.name} has already been decided, in another way.")


def _agrees(decision: Decision, first: Decided, hold: Hold) -> bool:
    if decision.verb == "deny" or not first.approved:
        return decision.verb == "deny" and not first.approved
    if decision.verb == "answer":
        return decision.text == first.text
    wanted = for_browser(plain(hold.arguments)) | dict(decision.arguments or {})
    ran = for_browser(plain(first.arguments or hold.arguments))
    return all(_is_same(v, ran.get(n)) or _is_same_number(v, ran.get(n)) for n, v in wanted.items())


def _is_same_number(given: Any, ran: Any) -> bool:
    """Validation may have made a `Decimal` of a number, or a number of text."""
    with suppress(ArithmeticError):
        return Decimal(str(given)) == Decimal(str(ran))
    return False
