"""Recognises a call that repeats one whose effect has, or may have, already happened."""

from collections import Counter
from typing import Any

from legionpy._gate.scope import Scope
from legionpy._journal.entries import CallMade
from legionpy._journal.records import CallRecord, StepRecord
from legionpy._tools import Operation
from legionpy_sandbox import wire


def canonical(value: Any) -> Any:
    """A hashable form in which the order of a dict or a set doesn't count."""
    if isinstance(value, wire.Record):
        value = value.fields
    if isinstance(value, dict):
        return "dict", frozenset((canonical(k), canonical(v)) for k, v in value.items())
    if isinstance(value, set | frozenset):
        return "set", frozenset(map(canonical, value))
    if isinstance(value, list | tuple):
        return "list", *map(canonical, value)
    if type(value) is float and value.is_integer():
        value = int(value)
    return wire.encode(value)


class Retries:
    """For one step. A call matches by what the snippet sent, or by what the tool would get."""

    def __init__(self, scope: Scope, step: StepRecord) -> None:
        self._scope = scope
        self._forms: dict[CallRecord, Any] = {}
        # Three identical calls on record answer three of this step's; a fourth is new work.
        self._used = Counter(
            call.key for call in step.calls.values() if call.finished and not call.started
        )

    def salvaged(self, operation: Operation, made: CallMade) -> CallRecord | None:
        unused = [call for call in self._scope.journal.salvaged if not self._used[call.key]]
        match = self._find(unused, operation, made)
        if match:
            self._used[match.key] += 1
        return match

    def in_doubt(self, operation: Operation, made: CallMade) -> CallRecord | None:
        return self._find(self._scope.journal.in_doubt, operation, made)

    def _find(
        self, calls: list[CallRecord], operation: Operation, made: CallMade
    ) -> CallRecord | None:
        form = None
        for call in calls:
            if call.made.name != made.name:
                continue
            if call.made.raw == made.raw:
                return call
            form = form or self._form(operation, made)
            if call not in self._forms:
                self._forms[call] = self._form(operation, call.made)
            if self._forms[call] == form:
                return call
        return None

    def _form(self, operation: Operation, made: CallMade) -> Any:
        arguments: Any = wire.decode(made.arguments)
        scope = self._scope
        with_defaults = scope.crossing.encode(operation.identity(arguments), scope.offering)
        return canonical(wire.decode(with_defaults))
