"""Tells the values that say what a call is about from those that change when it is written again.

A retry draws a new key, reads a later time and rewords its reason, but it names the same order.
A value names something by its shape, or because the model was given it. Nothing else counts.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import date
from decimal import Decimal
from itertools import groupby
from typing import Any
from uuid import UUID

from legionpy._journal.entries import CallMade
from legionpy._journal.log import Journal
from legionpy._journal.records import CallRecord
from legionpy_sandbox import wire
from legionpy_sandbox.folder import FILE, FILE_KEY

Path = tuple[str, ...]  # the items of a list share its path
Marks = dict[tuple[str, Path], set[Any]]  # what a call names, by why that counts and where it is

_KEYS = "{}"  # ends the path of a dict's keys
_PASSING_NAME = re.compile(
    r"idempot|nonce|dedup|attempt|retr[yi]|timestamp|timeout|(^|_)(at|ts|now|ttl)$"
    r"|(request|req|trace|correlation)_?(id|key)"
)
_INCIDENTAL_NAME = re.compile(
    r"(key|token|ref|reference|uuid|txn?|(txn?|transaction|operation|run)_?id|reason|cause|why"
    r"|note|memo|message|msg|comment|description|text|body|summary|detail|remark|content)s?$"
)
_NUMBER = re.compile(r"-?\d{1,9}(\.\d\d?)?")
_FRACTION = re.compile(r"-?\d+\.\d+")
_DAY = re.compile(r"\d{4}-\d\d-\d\d([t ]\d\d:\d\d(:00)?(z|[+-]\d\d:\d\d)?)?")
_ADDRESS = re.compile(r"(?a)[\w.+-]+@[\w.-]+|(\w+:/)?/[\w./-]+|[\w./-]+\.[a-z]\w{1,4}")
_CODE = re.compile(r"(?a)[a-z_#-]+\d[\w-]*")
_DRAWN = re.compile(r"\d{6}|\d[a-z]+\d")
_CHANCE = re.compile(
    r"(random|secrets)([.(]| import| as )|perf_counter|monotonic|hash\(|\.int\b|%S"
    r"|(uuid4|time|time_ns)\(\S* ?[\[%]"  # a part of a UUID or of the time
)
_CLOCK = re.compile(r"\b(now|utcnow|today|time\.\w+)\(")
_QUOTED = re.compile(r"""(["'])(.*?)\1""")
_WORD = re.compile(r"(?a)\w(?:[\w.@+-]*\w)?")


class Evidence:
    """What a turn and its parents were given. Each has its first interrupted step, or 0."""

    def __init__(self, sources: list[tuple[Journal, int]]) -> None:
        # A sub-agent's task may come from a retry, so the outermost interrupted turn's counts.
        journal, since = next((source for source in sources[::-1] if source[1]), sources[0])
        self._early = {step for step in journal.live_steps() if step.number <= since}
        self._steps = [step for each, _ in sources for step in each.live_steps()]
        code = "\n".join(step.code or "" for step in self._steps)
        self._draws, self._reads_clock = _CHANCE.search(code), _CLOCK.search(code)
        tasks = (turn.started.task for turn in journal.turns if turn.started.mode != "repl")
        quoted = (text for step in self._early for _, text in _QUOTED.findall(step.code or ""))
        self._said = "\n".join([*tasks, *quoted]).casefold()
        self._given = _ids(self._said)
        for inputs, _ in groupby(filter(None, (turn.started.inputs for turn in journal.turns))):
            self._given |= _contents(wire.decode(inputs))
        self._read: set[CallRecord] = set()
        self._makers: dict[wire.Handle, CallRecord | None] = {}  # None if it was one of several

    def _catch_up(self) -> None:
        for step in self._steps:
            for call in list(step.calls.values()):
                if call not in self._read and call.finished and call.finished.value:
                    self._read.add(call)
                    self._learn(call, wire.decode(call.finished.value), step in self._early)
        self._steps = [step for step in self._steps if step.is_open]

    def _learn(self, call: CallRecord, result: Any, is_early: bool) -> None:
        new = _contents(result) - _contents(wire.decode(call.made.arguments or call.made.raw))
        handles = {each for each in new if isinstance(each, wire.Handle)}
        for handle in handles:
            self._makers.setdefault(handle, call if isinstance(result, wire.Handle) else None)
        # A tool may hand a retry a fresh key or tell it the time, but not as a list.
        if is_early or _has_list(result):
            self._given |= new if is_early else new - handles

    def marks(self, made: CallMade, order: Sequence[str]) -> Marks:
        """`order` is that of the parameters. The first value is the call's subject."""
        self._catch_up()
        named: Any = wire.decode(made.arguments)
        columns = defaultdict(set)
        for name in sorted(named, key=[*order, *named].index):
            for path, value in _leaves(named[name], (name.casefold(),), self._essence):
                columns[path].add(value)
        first = next((path for path in columns if path[-1] != _KEYS), ())
        marks: Marks = {}
        for path, values in columns.items():
            if _PASSING_NAME.search(path[-1]):
                continue
            is_incidental = _INCIDENTAL_NAME.search(path[-1])
            is_subject = path in (first, (*first[:-1], _KEYS)) and not is_incidental
            # Each item of a list must count, since any other may be the one that is shared.
            if all(is_subject and self._is_said(value) for value in values - self._given):
                marks["subject" if is_subject else "given", path] = values
            if not is_incidental and all(shapes := {self._shape(v, is_subject) for v in values}):
                marks["shape", path] = {name for shape in shapes for name in shape}
        return marks

    def _is_said(self, value: Any) -> bool:
        """Only for a subject, since any reason may be found among the words of a task."""
        word = isinstance(value, str) and value in self._said and re.escape(value)
        return bool(word and re.search(rf"(?<![a-z0-9]){word}(?![a-z0-9])", self._said))

    def _shape(self, value: Any, is_subject: bool) -> tuple[str, ...]:
        if not isinstance(value, str) or len(value) > 200:
            return ()
        if _NUMBER.fullmatch(value):
            return () if self._draws and len(value) > 2 else (value,)
        if _DAY.fullmatch(value):
            return () if self._reads_clock else (value[:10],)
        if self._draws or _DRAWN.search(value):
            return ()
        if is_subject and _CODE.fullmatch(value):  # "tx-1" and "tx-1-again" are alike
            return tuple(re.findall(r"\d+", value))
        return (value,) if _ADDRESS.fullmatch(value) else ()

    def _essence(self, value: Any) -> Any:
        """What is fetched again has a new handle, or shows what the first call did to it."""
        if isinstance(value, wire.Handle):
            maker = self._makers.get(value)
            return maker and {maker.made.name: wire.decode(maker.made.arguments)}
        is_known = "id" in value and all(id in self._given for _, id in _leaves(value["id"]))
        return {"id": value["id"]} if is_known else value


class Earlier:
    """Calls of one function, by their marks. A set of them is an int, with a bit for each."""

    def __init__(self, calls: list[CallRecord], order: Sequence[str], evidence: Evidence) -> None:
        self._calls, self._order, self._evidence = calls, order, evidence
        self._having: dict[Any, int] = defaultdict(int)
        self._naming: dict[Any, int] = defaultdict(int)
        for number, call in enumerate(calls):
            for place, names in evidence.marks(call.made, order).items():
                self._having[place] |= 1 << number
                for name in names:
                    self._naming[place, name] |= 1 << number
        shared = {place for (place, _), calls in self._naming.items() if calls.bit_count() > 1}
        self._distinct = {p for p, calls in self._having.items() if calls.bit_count() > 1} - shared

    def like(self, made: CallMade) -> list[CallRecord]:
        """The calls that a new one may repeat."""
        differing = matching = about_another = 0
        for place, names in self._evidence.marks(made, self._order).items():
            sharing = 0
            for name in names:
                sharing |= self._naming.get((place, name), 0)
            others = self._having.get(place, 0) & ~sharing
            differing |= others
            if place in self._distinct:  # each call had a value of its own, which stands for it
                matching |= sharing
            about_another |= others if place[0] == "subject" else 0
        every = (1 << len(self._calls)) - 1
        alike = every & (~differing | matching) & ~about_another
        return [self._calls[n] for n in range(alike.bit_length()) if alike >> n & 1]


def _leaves(
    value: Any, path: Path = (), essence: Callable[[Any], Any] | None = None
) -> Iterator[tuple[Path, Any]]:
    """Each is text, which is the same for 7, 7.0 and "7", a handle, or None if of another type."""
    if type(value) is int:
        yield path, str(value)
    elif isinstance(value, (str, float, Decimal, UUID, date)):
        if text := str(value).strip().casefold():
            yield path, text.rstrip("0").rstrip(".") if _FRACTION.fullmatch(text) else text
    elif isinstance(value, (dict, wire.Record)):
        fields = value if isinstance(value, dict) else value.fields
        fields = essence(fields) if essence else fields
        yield from _leaves([*fields] if fields is value else None, (*path, _KEYS))
        for key, item in fields.items():
            yield from _leaves(item, (*path, str(key).casefold()), essence)
    elif isinstance(value, (list, tuple, set, frozenset, range)):
        for item in value:
            yield from _leaves(item, path, essence)
    elif isinstance(value, wire.Handle):
        yield path, value
        yield from _leaves(essence and essence(value), path, essence)
    elif isinstance(value, wire.Member) or hasattr(value, "ndim"):
        yield from _leaves(_unpacked(value), path, essence)
    elif value is not None and not isinstance(value, bool):
        yield path, None


def _unpacked(value: Any) -> Any:
    """An enum's member, or a numpy or pandas value. Columns of floats or times are left unread."""
    if isinstance(value, wire.Member):
        inner: Any = value.value  # a file counts by its name, since a retry may write other bytes
        return inner["name"] if (value.key, value.name) == (FILE_KEY, FILE) else inner
    if hasattr(type(value), "columns"):
        return dict(value.reset_index(drop=True).items())
    if hasattr(value, "items") and value.index.dtype.kind == "O":  # a row
        return value.to_dict()
    return object() if value.ndim and value.dtype.kind in "fmM" else value.tolist()


def _contents(value: Any) -> set[Any]:
    """The values, with the ids in their text and what that quotes, as JSON does."""
    values = {leaf for _, leaf in _leaves(value) if leaf}
    text = "\n".join(each for each in values if isinstance(each, str) and not each.isalnum())
    return values | _ids(text) | {quoted for _, quoted in _QUOTED.findall(text)}


def _ids(text: str) -> set[Any]:
    return {word for word in set(_WORD.findall(text)) if re.search(r"[\d@]", word)}


def _has_list(value: Any) -> bool:
    fields = value.fields if isinstance(value, wire.Record) else value
    items = fields.values() if isinstance(fields, dict) else [fields]
    return any(isinstance(item, list) or hasattr(item, "ndim") for item in items)
