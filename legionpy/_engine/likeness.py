"""Tells the values that say what a call is about from those that change when it is written again.

A retry draws a new key, reads a later time and rewords its reason, but it names the same order.
Where a value could be either, it is not counted: that holds a call for a person, and never pays.
"""

import re
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from datetime import time as time_of_day
from decimal import Decimal
from functools import cached_property
from typing import Any
from uuid import UUID

from legionpy._journal.log import Journal
from legionpy._journal.records import CallRecord, StepRecord
from legionpy._journal.values import canonical
from legionpy_sandbox import wire

Path = tuple[str, ...]
Marks = dict[Path, frozenset[Any]]  # the items of a list share its path

_FREE_NAME = re.compile(
    r"(?:^|_)(?:reason|note|memo|message|msg|comment|description|text|body|subject|title|label|why"
    r"|summary|detail|remark|explanation|justification|content)s?$"
)
_PASSING_NAME = re.compile(
    r"idempot|nonce|dedup|attempt|retr[yi]|timestamp|timeout|(?:^|_)(?:at|ts|now)$"
    r"|(?:request|req|trace|correlation|operation|run|batch)_?(?:id|key)"
)
_KEY_NAME = re.compile(r"(?:^|_)(?:key|token|ref|reference|uuid|uid)$")
_DRAWN = re.compile(
    r"\d\d:\d\d|\d{8}|(?<![a-z])(?=[a-f]*\d)[0-9a-f]{6}|(?=[a-z]{0,7}\d+[a-z]+\d)[a-z0-9]{8}"
    r"|[a-z0-9_-]{20}"
)
_CHANCE = re.compile(r"\b(?:random|secrets|urandom|monotonic|perf_counter|hash)\b|\)\.int\b")
_YEAR = 365 * 86_400


class Evidence:
    """What a conversation has been told, up to and since an interruption."""

    def __init__(self, journal: Journal, step: StepRecord, since: int) -> None:
        earlier = journal.history.items if journal.history else ()
        steps = {*(s for s in earlier if isinstance(s, StepRecord)), *journal.turn.steps, step}
        self._steps = sorted(steps, key=lambda each: each.number)
        self._since = since
        self._tasks = [turn.started for turn in journal.turns]
        self._old_code = "\n".join(s.code or "" for s in self._steps if s.number <= since)
        self._draws = any(_CHANCE.search(each.code or "") for each in self._steps)
        self._seen: set[CallRecord] = set()
        self._known: set[Any] = set()
        self._makers: dict[str, CallRecord | None] = {}  # by handle; None if one of several
        self._late_handles: set[str] = set()

    @cached_property
    def _said(self) -> str:
        for turn in self._tasks:
            self._known.update(_leaves(wire.decode(turn.inputs)) if turn.inputs else ())
        return "\n".join(turn.task for turn in self._tasks if turn.mode != "repl").casefold()

    def catch_up(self) -> None:
        for step in self._steps if not self._seen else self._steps[-1:]:
            for call in list(step.calls.values()):
                if call not in self._seen and call.finished and call.finished.value:
                    self._seen.add(call)
                    self._learn(call, wire.decode(call.finished.value))

    def _learn(self, call: CallRecord, result: Any) -> None:
        is_late, leaves = call.step_number > self._since, set(_leaves(result))
        for handle in (leaf for leaf in leaves if isinstance(leaf, wire.Handle)):
            if handle.id not in self._makers:
                self._makers[handle.id] = call if handle == result else None
                self._late_handles.update([handle.id] * is_late)
        # A tool may hand out fresh keys or tell the time, but not as a list.
        if not is_late or _has_list(result):
            self._known |= leaves - {*_leaves(wire.decode(call.made.arguments or b"\xc0"))}

    def marks(self, call_arguments: bytes, names: Sequence[str] = ()) -> Marks:
        """What a call is about. `names` puts its arguments in the order of the signature."""
        given: Any = wire.decode(call_arguments)
        found: defaultdict[Path, set[Any]] = defaultdict(set)
        self._collect({n: given[n] for n in (*names, *given) if n in given}, (), found)
        return {path: frozenset(values) for path, values in found.items()}

    def _collect(self, value: Any, path: Path, found: defaultdict[Path, set[Any]]) -> None:
        if isinstance(value, wire.Record):
            value = value.fields
        if isinstance(value, dict):
            # A row that is fetched again may show what the first call did to it.
            if path and "id" in value and self._identifies(value["id"], "id", is_first=True):
                value = {"id": value["id"]}
            for key, item in value.items():
                if isinstance(key, str):
                    self._collect(item, (*path, key), found)
                else:
                    self._collect(key, path, found)
        elif isinstance(value, list | tuple | set | frozenset):
            for item in value:
                self._collect(item, path, found)
        elif isinstance(value, wire.Handle):
            # An object that was fetched again has a new handle, so only its fetching tells.
            if value.id not in self._late_handles:
                found[path].add(value.id)
            if (maker := self._makers.get(value.id)) and maker.made.arguments:
                self._collect(wire.decode(maker.made.arguments), (*path, maker.made.name), found)
        elif self._identifies(value, path[-1].casefold(), not found or [*found] == [path]):
            found[path].add(_leaf(value))

    def _identifies(self, value: Any, name: str, is_first: bool) -> bool:
        if value is None or isinstance(value, bool) or _PASSING_NAME.search(name):
            return False
        leaf, said = _leaf(value), self._said
        if _FREE_NAME.search(name):
            return leaf in self._known
        if isinstance(value, int | float | Decimal):
            now, number = time.time(), float(Decimal(value))  # a huge int becomes inf this way
            if any(abs(number / 1000**n - now) < _YEAR for n in range(4)):
                return False
            is_modest = isinstance(value, int) and abs(value) < 10_000
            if not self._draws or (is_first and is_modest):
                return True
        elif not isinstance(value, str | bytes | UUID | datetime | time_of_day):
            return True
        if not isinstance(leaf, str):
            return leaf in self._known
        word = re.escape(leaf[:200])
        if re.search(rf"(?<!\w){word}(?!\w)", said) or (is_first and leaf in self._known):
            return True
        if _KEY_NAME.search(name) and not is_first:
            return False
        if leaf in self._known or re.search(rf"(?i)([\"']){word}\1", self._old_code):
            return True
        if not isinstance(value, str) or len(leaf) > 200 or " " in leaf:
            return False
        if "@" not in leaf and (_DRAWN.search(leaf) or (self._draws and re.search(r"\d{3}", leaf))):
            return False
        return is_first or not leaf.replace("_", "").replace("-", "").isalpha()


def differ(one: Marks, other: Marks) -> bool:
    """Whether two calls of one function are plainly about different things."""
    return any(values.isdisjoint(other[path]) for path, values in one.items() if path in other)


def _leaf(value: Any) -> Any:
    """The same for 7, 7.0 and "7", and for text in another case."""
    if isinstance(value, wire.Member):
        value = value.value
    if isinstance(value, float | Decimal) and abs(float(value)) < 1e30 and value == int(value):
        value = int(value)
    if isinstance(value, str | float | Decimal | UUID) or (
        type(value) is int and abs(value) < 1e30
    ):
        return str(value).strip().casefold()
    return value if isinstance(value, wire.Handle) else canonical(value)


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, wire.Record):
        value = value.fields
    if isinstance(value, dict):
        value = [*value, *value.values()]
    elif hasattr(value, "to_numpy") and hasattr(value, "ndim"):
        value = value.to_numpy(object).ravel().tolist()
    if isinstance(value, list | tuple | set | frozenset):
        for item in value:
            yield from _leaves(item)
    else:
        yield _leaf(value)


def _has_list(value: Any) -> bool:
    fields = value.fields if isinstance(value, wire.Record) else value
    items = fields.values() if isinstance(fields, dict) else [fields]
    return any(isinstance(item, list) or hasattr(item, "ndim") for item in items)
