"""Recognises a call that repeats one whose effect has, or may have, already happened."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from legionpy._gate.scope import Scope
from legionpy._journal.entries import CallMade
from legionpy._journal.records import CallRecord, StepRecord
from legionpy._tools import Operation
from legionpy._tools.canonical import canonical
from legionpy_sandbox import wire


class _Forms:
    """The ways in which a call can match: by what the snippet sent, or what the tool would get."""

    def __init__(self, scope: Scope, operation: Operation, made: CallMade) -> None:
        given: Any = wire.decode(made.arguments)
        arguments = wire.decode(scope.crossing.encode(operation.identity(given), scope.offering))
        self.handles: list[str] = []
        self.loose = "loose", canonical(arguments, self.handles)
        self.exact = made.raw, canonical(arguments) if self.handles else self.loose[1]


class _Index:
    """Earlier calls of one operation, each with its key, by form."""

    def __init__(self, scope: Scope, operation: Operation, calls: Iterable[CallRecord]) -> None:
        self._calls: defaultdict[Any, list[tuple[str, CallRecord]]] = defaultdict(list)
        for call in calls:
            if call.made.name == operation.name:
                forms, keyed = _Forms(scope, operation, call.made), (call.key, call)
                for form in (*forms.exact, forms.loose):
                    self._calls[form].append(keyed)

    def find(self, *forms: Any) -> list[tuple[str, CallRecord]]:
        return [keyed for form in forms for keyed in self._calls.get(form, ())]


class Retries:
    """For one step."""

    def __init__(self, scope: Scope, step: StepRecord) -> None:
        self._scope = scope
        self._step = step
        self._salvaged: dict[str, _Index] = {}
        # Three identical calls on record answer three of this step's; a fourth is new work.
        self._used = {call.made.key for call in step.calls.values()}

    def salvaged(self, operation: Operation, made: CallMade) -> CallRecord | None:
        forms = _Forms(self._scope, operation, made)
        return self._take(self._finished(operation).find(*forms.exact))

    def in_doubt(self, operation: Operation, made: CallMade) -> CallRecord | None:
        forms = _Forms(self._scope, operation, made)
        matches = self._doubtful(operation).find(*forms.exact)
        if not matches or operation.idempotent:
            # Further calls under the same key would be dropped as its repeats.
            return self._take(matches)
        return self._take(matches) or matches[0][1]

    def may_repeat_by_handle(self, operation: Operation, made: CallMade) -> bool:
        """An object that was fetched again has a new handle, so nothing says if it is the same."""
        forms = _Forms(self._scope, operation, made)
        if not forms.handles:
            return False
        alike = [c for k, c in self._finished(operation).find(forms.loose) if k not in self._used]
        alike += [call for _, call in self._doubtful(operation).find(forms.loose)]
        if not alike:
            return False
        since = min(call.step_number for call in alike)
        history = self._scope.journal.history
        steps = [s for s in (history.items if history else ()) if isinstance(s, StepRecord)]
        return any(
            handle.encode() in call.finished.value
            for step in {*steps, self._step}
            if step.number > since
            for call in list(step.calls.values())
            if call.finished and call.finished.how == "returned"
            for handle in forms.handles
        )

    def _finished(self, operation: Operation) -> _Index:
        if operation.name not in self._salvaged:
            index = _Index(self._scope, operation, self._scope.journal.salvaged)
            self._salvaged[operation.name] = index
        return self._salvaged[operation.name]

    def _doubtful(self, operation: Operation) -> _Index:
        return _Index(self._scope, operation, self._scope.in_doubt())  # few, and they grow

    def _take(self, matches: list[tuple[str, CallRecord]]) -> CallRecord | None:
        for key, call in matches:
            if key not in self._used:
                self._used.add(key)
                return call
        return None
