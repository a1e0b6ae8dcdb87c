"""The journal: appends entries, keeps the records current, and hands the entries to a store."""

import threading
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from legionpy._base.errors import StoreError
from legionpy._base.text import one_line
from legionpy._journal import entries
from legionpy._journal.records import CallRecord, History, StepRecord, TurnRecord
from legionpy._store.protocol import Progress, Writer
from legionpy_sandbox import wire

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(entries.Entry).decode


class Journal:
    """Nothing changes a conversation but `stage` and `append`, so a replay sees what a run saw."""

    def __init__(self, *, keeps_turns: bool = True) -> None:
        self.turns: list[TurnRecord] = []
        self.history: History | None = None
        self.compaction: entries.Compacted | None = None
        self.steps = 0
        # Calls that a retry must not double: done in a step that was cut short, or in doubt.
        self.salvaged: list[CallRecord] = []
        self.in_doubt: list[CallRecord] = []
        self.suspect: list[CallRecord] = []  # these too, but their records can't answer a retry

        self.writer: Writer | None = None
        self.stored = 0  # how many entries the store is known to hold
        self.last_stored = b""
        self.failure: BaseException | None = None  # once set, the records are ahead of the store
        self.keeps_turns = keeps_turns
        self._unsaved: list[entries.Entry] = []
        self._unsaved_tokens = self._unsaved_steps = 0  # of sub-agents
        self._lock = threading.Lock()
        self._step = StepRecord(0, "")

    @property
    def turn(self) -> TurnRecord:
        return self.turns[-1]

    def sent_records(self) -> Iterator[tuple[bytes, bytes, bytes]]:
        """The origins of each message of records that a worker was sent, with its two parts."""
        turns = [item for turn in self.turns for item in (turn.started, *turn.steps)]
        for item in [
            *turns,
            *(self.history.items if self.history and not self.keeps_turns else ()),
        ]:
            if isinstance(item, entries.TurnStarted) and item.origins:
                yield item.origins, item.inputs, b""
            for call in list(item.calls.values()) if isinstance(item, StepRecord) else ():
                if call.finished and call.finished.origins:
                    yield call.finished.origins, call.finished.value, call.finished.changes

    def load(self, documents: Iterable[bytes]) -> None:
        for document in documents:
            try:
                entry = _decode(document)
                _APPLY[type(entry)](self, entry)
            except (msgspec.MsgspecError, LookupError, AssertionError) as error:
                self.failure = StoreError(
                    f"Entry {self.stored} of this conversation can't be read ({error}). It is "
                    "damaged or was written by a newer release; upgrade legionpy."
                )
                raise self.failure from None
            self.stored += 1
            self.last_stored = document
        self._unsaved_tokens = self._unsaved_steps = 0

    def stage(self, *new: entries.Entry) -> None:
        """Adds entries on which no effect hangs. The next `append` stores them, all or none."""
        with self._lock:
            for entry in new:
                _APPLY[type(entry)](self, entry)
            if self.writer:
                self._unsaved += new

    def append(self, entry: entries.Entry) -> None:
        """Adds an entry, and returns once it and all before it are stored."""
        with self._lock:
            _APPLY[type(entry)](self, entry)
            if self.writer:
                self._unsaved.append(entry)
                self._save(self.writer)

    def flush(self) -> None:
        with self._lock:
            if self.writer and self._unsaved:
                self._save(self.writer)

    def _save(self, writer: Writer) -> None:
        if self.failure:
            raise self.failure
        try:
            documents = [_encode(entry) for entry in self._unsaved]
            writer.append(documents, self._progress())
        except BaseException as error:
            self.failure = error
            raise
        self.stored += len(documents)
        self.last_stored = documents[-1]
        self._unsaved.clear()
        self._unsaved_tokens = self._unsaved_steps = 0

    def _progress(self) -> Progress | None:
        title, tokens, steps = None, self._unsaved_tokens, self._unsaved_steps
        status_may_change = bool(tokens or steps)
        for entry in self._unsaved:
            match entry:
                case entries.TurnStarted():
                    title = one_line(entry.task, 200) or None
                    steps += entry.mode == "repl"
                case entries.ModelReplied(reply=reply):
                    steps += 1
                    tokens += reply.usage.total_tokens if reply.usage else 0
                case entries.CallMade() | entries.CallFinished() | entries.ClockRead():
                    continue
            status_may_change = True
        return Progress(self.turn.status, title, tokens, steps) if status_may_change else None

    def _open_step(self, replied: entries.ModelReplied | None) -> None:
        turn = self.turns[-1]
        self.steps += 1
        self._step = StepRecord(
            self.steps, f"{turn.started.id}/{self.steps}", replied, self.compaction
        )
        if not self.keeps_turns:
            turn.steps.clear()
        turn.steps.append(self._step)

    def _turn_started(self, entry: entries.TurnStarted) -> None:
        system = self.turn.system if self.turns else ""
        was_cut_short = bool(self.turns) and self.turn.status != "done"
        if not self.keeps_turns:
            self.turns.clear()
        self.turns.append(TurnRecord(entry, system if entry.system is None else entry.system))
        if entry.mode != "repl":
            # "Try again" may follow, and only a person knows if that is meant to repeat anything.
            left = [*self.salvaged, *self.in_doubt, *self.suspect] if was_cut_short else []
            self.salvaged, self.in_doubt, self.suspect = [], [], left
        if entry.inputs and self.history:
            self.history.items.append(entry)
            self.history.size += len(entry.inputs)

    def _observed(self, entry: entries.Observed) -> None:
        self._step.observed = entry
        if self._step.snippet is None:
            self._salvage(rolled_back=False, failed=entry.failed)

    def _last_requested(self, entry: entries.LastRequested) -> None:
        self.turn.last_request = entry
        self.turn.steps_before_last_request = len(self.turn.steps)

    def _compacted(self, entry: entries.Compacted) -> None:
        self.compaction = entry

    def _turn_ended(self, entry: entries.TurnEnded) -> None:
        self.turn.ended = entry

    def _turn_reopened(self, _: entries.TurnReopened) -> None:
        self.turn.ended = None

    def _variables_reset(self, entry: entries.VariablesReset) -> None:
        turns = self.turns if entry.keeps_earlier_inputs else self.turns[-1:]
        given = [turn.started for turn in turns if turn.started.inputs]
        self.history = History(entry, [*given], sum(len(turn.inputs) for turn in given))

    def _tools_offered(self, entry: entries.ToolsOffered) -> None:
        assert self.history
        self.history.manifest = entry.manifest
        self.history.items.append(entry)

    def _snippet_started(self, entry: entries.SnippetStarted) -> None:
        assert self.history
        if self.turns[-1].started.mode == "repl":
            self._open_step(None)
        self._step.snippet = entry
        self.history.items.append(self._step)

    def _clock_read(self, entry: entries.ClockRead) -> None:
        self._step.readings.append(entry.readings)
        self._step.size += len(entry.readings)

    def _snippet_finished(self, entry: entries.SnippetFinished) -> None:
        step = self._step
        assert self.history and step.snippet
        step.finished = entry
        self.history.variables = entry.variables
        self.history.size += step.size + len(step.snippet.code) + len(entry.stdout) + 500
        self.history.size += len(entry.value) + sum(map(len, entry.images))
        if entry.rolled_back and entry.problem and entry.problem.type == "VariablesLost":
            # To get its variables back, the model may write any step of this turn again.
            self._keep_effects(self.turn.steps)
        elif step.calls:
            self._salvage(rolled_back=entry.rolled_back, failed=entry.problem is not None)

    def _salvage(self, *, rolled_back: bool, failed: bool) -> None:
        step = self._step
        protected = [*self.salvaged, *self.in_doubt, *self.suspect]
        if not (rolled_back or protected):
            return
        calls = step.calls.values()
        # The model is likely to write a step again after an unknown outcome, or a failed retry.
        was_interrupted = any(call.finished and call.finished.how == "unknown" for call in calls)
        names = {call.made.name for call in protected}
        if step.replied is None:
            names = {call.made.name for call in protected if call.step_number >= step.number - 10}
        is_retry = any(call.made.key or call.made.name in names for call in calls)
        if rolled_back or was_interrupted or (failed and is_retry):
            self._keep_effects([step])
        elif step.replied is None and not failed and is_retry:
            # A REPL has no end of turn, so a record is spent once a good step has used it.
            used = {call.made.key for call in calls}
            self.salvaged = [call for call in self.salvaged if call.key not in used]

    def _keep_effects(self, steps: list[StepRecord]) -> None:
        salvaged, suspect = dict.fromkeys(self.salvaged), dict.fromkeys(self.suspect)
        for step in steps:
            calls, depth = list(step.calls.values()), 0
            entered = [call.made.raw for call in calls if call.made.name.endswith(".__enter__")]
            for call in calls:
                if call.made.name.endswith((".__enter__", ".__exit__")):
                    depth += call.had_effect * (1 if call.made.name.endswith("r__") else -1)
                elif call.had_effect and not (entered and _gave_one_of(call, entered)):
                    # A `with` may have undone it, so it is neither done nor new.
                    (suspect if depth > 0 else salvaged)[call] = None
        self.salvaged, self.suspect = list(salvaged), list(suspect)

    def _call_made(self, entry: entries.CallMade) -> None:
        step = self._step
        step.calls[entry.index] = CallRecord(entry, step.id, step.number)
        step.size += len(entry.raw) + len(entry.arguments) + 300

    def _call_released(self, entry: entries.CallReleased) -> None:
        call = self._step.calls[entry.index]
        call.started, call.holds = True, ()

    def _call_held(self, entry: entries.CallHeld) -> None:
        call = self._step.calls[entry.index]
        call.holds = entry.holds
        call.was_held |= bool(entry.holds)
        if entry.spent:
            self._spend(call, entry.spent)

    def _spend(self, call: CallRecord, spent: entries.Spent) -> None:
        """Counted as it grows, since a call that waits or is cancelled may never return."""
        before, call.spent = call.spent, spent
        self._unsaved_tokens += spent.usage.total_tokens
        self._unsaved_steps += spent.steps
        if before:
            self._unsaved_tokens -= before.usage.total_tokens
            self._unsaved_steps -= before.steps
        for made in spent.in_doubt:
            if not (before and made in before.in_doubt):
                self.in_doubt.append(CallRecord(made, self._step.id, self._step.number))

    def _decided(self, entry: entries.Decided) -> None:
        self.turn.decisions[entry.id] = entry

    def _child_started(self, entry: entries.ChildStarted) -> None:
        self._step.calls[entry.index].children += (entry.conversation_id,)

    def _call_finished(self, entry: entries.CallFinished) -> None:
        call = self._step.calls[entry.index]
        call.finished = entry
        self._step.size += len(entry.value) + len(entry.changes) + len(entry.origins)
        if entry.spent:
            self._spend(call, entry.spent)
        if entry.how == "unknown" and not call.made.read_only:
            self.in_doubt.append(call)


def _gave_one_of(call: CallRecord, entries: list[bytes]) -> bool:
    """Whether it only made the object of a `with`, which a retry needs a new one of."""
    result = wire.decode(call.finished.value) if call.finished and call.finished.value else None
    return isinstance(result, wire.Handle) and any(result.id.encode() in raw for raw in entries)


_APPLY: dict[type, Any] = {
    entries.TurnStarted: Journal._turn_started,
    entries.ModelReplied: Journal._open_step,
    entries.Observed: Journal._observed,
    entries.LastRequested: Journal._last_requested,
    entries.Compacted: Journal._compacted,
    entries.TurnEnded: Journal._turn_ended,
    entries.TurnReopened: Journal._turn_reopened,
    entries.VariablesReset: Journal._variables_reset,
    entries.ToolsOffered: Journal._tools_offered,
    entries.SnippetStarted: Journal._snippet_started,
    entries.ClockRead: Journal._clock_read,
    entries.SnippetFinished: Journal._snippet_finished,
    entries.CallMade: Journal._call_made,
    entries.CallReleased: Journal._call_released,
    entries.CallHeld: Journal._call_held,
    entries.Decided: Journal._decided,
    entries.ChildStarted: Journal._child_started,
    entries.CallFinished: Journal._call_finished,
}
