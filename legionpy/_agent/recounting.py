"""For `respond`, which has no journal of what came before, but only the messages."""

import json
from collections.abc import Iterable
from typing import Any

from legionpy._engine.guard.checks import marks_on
from legionpy._engine.state import RunningTurn
from legionpy._journal.entries import CallFinished, CallMade, Marked
from legionpy._journal.records import CallRecord
from legionpy._models.protocol import Message, ToolRequest
from legionpy_sandbox import wire


def recount(turn: RunningTurn, messages: Iterable[Message]) -> None:
    """Puts them in the trail. What a message can't show to be trusted counts as untrusted."""
    trail, shared = turn.journal.trail, marks_on(turn.offering)
    if not (shared.has_guards or turn.caller):
        return
    requests: dict[str | None, ToolRequest] = {}
    for index, message in enumerate(messages):
        requests |= {each.id: each for each in message.tool_requests}
        if message.role == "user" and not turn.caller:
            trail.events.append(message.text)
        if message.role != "tool":
            continue
        request = requests.get(message.request_id) or ToolRequest("", "an unknown tool", "")
        operation = turn.offering.json_operations.get(request.name)
        name, arguments = operation.name if operation else request.name, _parsed(request.arguments)
        made = CallMade(index, name, b"", read_only=bool(operation and operation.read_only))
        made.arguments = wire.encode(arguments if type(arguments) is dict else {"": arguments})
        marks = operation and shared.of(operation.callee)
        # A tool that echoes, such as a sub-agent, may have read anything.
        if (marks and (marks.untrusted or marks.echoes)) or not (operation or message.is_error):
            trail.marked(Marked("untrusted", f"the result of {name}", name), turn.journal.turn, 0)
        call, value = CallRecord(made, "", 0), wire.encode(_parsed(message.text))
        finished = CallFinished(index, "raised" if message.is_error else "returned", value)
        trail.events += [call, (call, finished)]


def _parsed(text: str) -> Any:
    try:
        wire.encode(value := json.loads(text))
    except (ValueError, RecursionError):
        return text
    return value
