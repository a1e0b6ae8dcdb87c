"""The journal: appends entries, keeps the records current, and hands the entries to a store."""

import contextlib
import threading
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

import msgspec

from legionpy._base.errors import StoreError
from legionpy._base.text import one_line
from legionpy._journal import entries, large
from legionpy._journal.contents import Contents
from legionpy._journal.large import size_of
from legionpy._journal.lineage import Lineage
from legionpy._journal.records import CallRecord, History, StepRecord, TurnRecord
from legionpy._journal.replies import SpareReplies
from legionpy._journal.trail import Trail, Verdict
from legionpy._store.protocol import Progress, Writer

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(entries.Entry).decode
_FILE_BYTES = 300  # about what the record of a file takes


def decode_all(documents: Iterable[bytes]) -> list[entries.Entry]:
    try:
        return list(map(_decode, documents))
    except msgspec.MsgspecError as error:
        raise _unreadable("An entry", error) from None


def _unreadable(which: str, error: Exception) -> StoreError:
    return StoreError(
        f"{which} of this conversation can't be read ({error}). It is damaged or was written by "
        "a newer release; upgrade legionpy."
    )


class Journal:
    """Nothing changes a conversation but `stage` and `append`, so a replay sees what a run saw."""

    def __init__(self, contents: Contents | None = None, *, is_lazy: bool = False) -> None:
        """A lazy one reads a large value from the store only when that is wanted."""
        self._is_lazy = is_lazy
        self._lineage = Lineage()
        self.contents = contents or Contents()
        self.files: dict[str, entries.FileVersion] = {}  # the working folder, between steps
        self.said: tuple[entries.Said, ...] = ()  # before the first turn
        self.turns: list[TurnRecord] = []
        self.history: History | None = None
        self.compaction: entries.Compacted | None = None
        self.steps = 0
        self.sources: tuple[str, ...] = ()  # of a fork
        self.left_out: dict[int, list[CallRecord]] = {}  # by the number of turns before the fork
        self.log: list[entries.Entry] | None = None  # for forks, if there is no store to ask
        self.spare_replies = SpareReplies()
        self.trail = Trail()

        self.writer: Writer | None = None
        self.stored = 0  # how many entries the store is known to hold
        self.last_stored = b""
        self.failure: BaseException | None = None  # once set, the records are ahead of the store
        self._unsaved: list[entries.Entry] = []
        self._unsaved_tokens = self._unsaved_steps = 0  # of sub-agents
        self._unsaved_costs: list[float | None] = []
        self._lock = threading.Lock()
        self._step = StepRecord(0, "")
        self._latest_inputs: list[entries.TurnStarted] = []  # they outlast their turn's record

    @property
    def turn(self) -> TurnRecord:
        return self.turns[-1]

    @property
    def has_caller(self) -> bool:
        """Whether its snippets are written by a caller, as over MCP, and not by a model of ours."""
        return bool(self.turns) and self.turns[0].started.mode == "repl"

    def live_steps(self) -> list[StepRecord]:
        """Those of this turn, and the earlier ones that made today's variables."""
        items = [*(self.history.items if self.history else ()), *self.turn.steps]
        return list(dict.fromkeys(item for item in items if isinstance(item, StepRecord)))

    def lineage(self) -> Lineage:
        """Of all that came before the open step."""
        history, lineage = self.history, self._lineage
        for item in history.items[lineage.position - history.forgotten :] if history else ():
            if item is self._step and self._step.finished is None:
                break
            lineage.add(item)
        return lineage

    def files_after(self, last: TurnRecord) -> dict[str, entries.FileVersion]:
        """The working folder as this turn left it."""
        if not self.turns or last is self.turn:
            return self.files
        files: dict[str, entries.FileVersion | None] = {}
        for turn in self.turns:
            files.update((file.name, file) for file in turn.given)
            files.update(item for step in turn.steps for item in step.files.items())
            if turn is last:
                break
        return {name: version for name, version in files.items() if version}

    def sent_records(self) -> Iterator[tuple[bytes, bytes, bytes]]:
        """The origins of each message of records that a worker was sent, with its two parts."""
        turns = [item for turn in self.turns for item in (turn.started, *turn.steps)]
        for item in [
            *turns,
            *(self.history.items if self.history else ()),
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
                self._APPLY[type(entry)](self, entry)
            except (msgspec.MsgspecError, LookupError, AssertionError) as error:
                self.failure = _unreadable(f"Entry {self.stored}", error)
                raise self.failure from None
            self.stored += 1
            self.last_stored = document
        self._unsaved_tokens = self._unsaved_steps = 0
        self._unsaved_costs.clear()

    def stage(self, *new: entries.Entry) -> None:
        """Adds entries on which no effect hangs. The next `append` stores them, all or none."""
        with self._lock:
            for entry in new:
                self._APPLY[type(entry)](self, entry)
            if self.writer:
                self._unsaved += new
            elif self.log is not None:
                self.log += new

    def append(self, entry: entries.Entry) -> None:
        """Adds an entry, and returns once it and all before it are stored."""
        with self._lock:
            self._APPLY[type(entry)](self, entry)
            if self.writer:
                self._unsaved.append(entry)
                self._save(self.writer)
            elif self.log is not None:
                self.log.append(entry)

    def inherit(self, log: list[entries.Entry]) -> None:
        """Starts as a copy of another. What that one spent is not counted a second time."""
        self.stage(*log)
        if self.writer:
            first = self.turns[0].started.task if self.turns else ""
            progress = Progress(self.turn.status if self.turns else "done", one_line(first, 200))
            with self._lock:
                self._save(self.writer, progress)

    def flush(self) -> None:
        with self._lock:
            if self.writer and self._unsaved:
                self._save(self.writer)

    def _save(self, writer: Writer, progress: Progress | None = None) -> None:
        if self.failure:
            raise self.failure
        try:
            contents, unsaved = self.contents, self._unsaved
            if contents.takes_values:
                unsaved = [large.set_apart(entry, contents) for entry in unsaved]
            for piece in contents.save():
                writer.append([_encode(piece)])
                self.stored += 1
            documents = [_encode(entry) for entry in unsaved]
            writer.append(documents, progress or self._progress())
        except BaseException as error:
            self.failure = error
            raise
        for entry in unsaved:  # the history has a turn's inputs for as long as they are needed
            if (
                type(entry) is entries.Large
                and getattr(entry.entry, "id", "") == self.turn.started.id
            ):
                self.turn.started = large.whole(entry, contents, at_once=False)
        self.stored += len(documents)
        self.last_stored = documents[-1]
        self._unsaved.clear()
        self._unsaved_costs.clear()
        self._unsaved_tokens = self._unsaved_steps = 0
        with contextlib.suppress(StoreError):  # then they go with the conversation
            contents.release()

    def _progress(self) -> Progress | None:
        title, tokens, steps = None, self._unsaved_tokens, self._unsaved_steps
        costs = self._unsaved_costs.copy()
        status_may_change = bool(tokens or steps or costs)
        for entry in self._unsaved:
            match entry:
                case entries.TurnStarted():
                    title = one_line(entry.task, 200) or None
                    steps += entry.mode == "repl"
                case entries.HistoryGiven(messages=messages) if not self.turns:
                    words = next((each.text for each in messages if each.role == "user"), "")
                    return Progress("done", one_line(words, 200) or None)
                case entries.ModelReplied(reply=reply):
                    steps += 1
                    tokens += reply.usage.total_tokens if reply.usage else 0
                    costs += [reply.usage.cost] if reply.usage else []
                case entries.ModelAsked(is_reused=False):
                    tokens += entry.usage.total_tokens
                    costs.append(entry.usage.cost)
                case entries.CallMade() | entries.CallFinished() | entries.ClockRead():
                    continue
            status_may_change = True
        if not status_may_change:
            return None
        cost = None if None in costs else sum(filter(None, costs))
        return Progress(self.turn.status, title, tokens, steps, cost)

    def _open_step(self, replied: entries.ModelReplied | None) -> None:
        turn = self.turns[-1]
        self.steps += 1
        self.spare_replies.leave(self._step)
        self._step = StepRecord(
            self.steps, f"{turn.started.id}/{self.steps}", replied, self.compaction
        )
        turn.steps.append(self._step)

    def _history_given(self, entry: entries.HistoryGiven) -> None:
        self.said = entry.messages

    def _turn_started(self, entry: entries.TurnStarted) -> None:
        prior = self.turn if self.turns else TurnRecord(entry, "")
        turn = TurnRecord(entry, prior.system if entry.system is None else entry.system)
        turn.instructions = prior.instructions if entry.instructions is None else entry.instructions
        turn.history = () if self.turns else self.said
        self.turns.append(turn)
        if entry.mode == "repl":  # it can't be forked, and may have millions of turns
            self.log = None
        self.trail.turn_started(turn)
        if size := size_of(entry, "inputs"):
            for last in self._latest_inputs:
                if type(last) is type(entry) is entries.TurnStarted and last.inputs == entry.inputs:
                    entry.inputs = last.inputs  # so that they are in memory once
            self._latest_inputs = [entry]
        if size and self.history:
            self.history.items.append(entry)
            self.history.size += size

    def _files_given(self, entry: entries.FilesGiven) -> None:
        self.turn.given = entry.files
        self._add_files(entry)

    def _add_files(self, entry: entries.FilesGiven) -> None:
        self.files.update((file.name, file) for file in entry.files)
        if self.history:
            self.history.items.append(entry)
            self.history.size += _FILE_BYTES * len(entry.files)

    def _content_added(self, entry: entries.ContentAdded) -> None:
        self.contents.load(entry)

    def _change_files(self, files: Iterable[entries.FileVersion], removed: Iterable[str]) -> None:
        step = self._step
        step.contents = self.contents
        for name in removed:
            step.files[name] = None
            self.files.pop(name, None)
        for file in files:
            step.files[file.name] = self.files[file.name] = file
            step.size += _FILE_BYTES

    def _observed(self, entry: entries.Observed) -> None:
        self._step.observed = entry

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
        starts = [turn.started for turn in self.turns]
        items = [*(self.history.items if self.history else ()), *self._latest_inputs]
        let_go = {item.id: item for item in items if isinstance(item, entries.TurnStarted)}
        known = {each.id for each in starts}
        starts[:0] = [each for id, each in let_go.items() if id not in known]
        kept = starts[0 if entry.keeps_earlier_inputs else -1 :]
        given = [each for each in kept if size_of(each, "inputs")]
        self.history = History(entry, [*given], sum(size_of(turn, "inputs") for turn in given))
        self._lineage = Lineage()
        if self.files:  # they need no replay, and so outlast the variables
            self.history.items.insert(0, entries.FilesGiven(tuple(self.files.values())))

    def _tools_offered(self, entry: entries.ToolsOffered) -> None:
        assert self.history
        self.history.manifest = entry.manifest
        self.history.items.append(entry)

    def _snippet_started(self, entry: entries.SnippetStarted) -> None:
        assert self.history
        if self.has_caller:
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
        if entry.files or entry.removed:
            self._change_files(entry.files, entry.removed)
        self.history.variables = entry.variables
        step.weight = step.size + len(step.snippet.code) + len(entry.stdout) + 500
        step.weight += size_of(entry, "value") + sum(map(len, entry.images))
        self.history.size += step.weight

    def _checkpointed(self, entry: entries.Checkpointed) -> None:
        assert self.history
        size = sum(len(group.data) + 100 for group in entry.groups) + 20 * len(entry.reads)
        if entry.blobs:
            self.contents.note_blobs(blob.hash for blob in entry.blobs)
        if self._step.finished is None:
            self._step.checkpoints.append(entry)
            self._step.size += size + (len(entry.mark.stdout) if entry.mark else 0)
        else:
            self.history.items.append(entry)
            self.history.size += size

    def _waited(self, entry: entries.Waited) -> None:
        self._step.waited = entry

    def _large(self, entry: entries.Large) -> None:
        whole = large.whole(entry, self.contents, at_once=not self._is_lazy)
        self._APPLY[type(entry.entry)](self, whole)

    def _call_made(self, entry: entries.CallMade) -> None:
        step = self._step
        step.calls[entry.index] = CallRecord(entry, step.id, step.number)
        if entry.started:
            self.trail.call_started(step.calls[entry.index])
        if entry.files:
            step.calls[entry.index].contents = self.contents
        if step.decided_early:
            step.find_early_decision(step.calls[entry.index])
        step.size += len(entry.raw) + len(entry.arguments) + 300

    def _call_released(self, entry: entries.CallReleased) -> None:
        call = self._step.calls[entry.index]
        call.started, call.holds = True, ()
        self.trail.call_started(call)

    def _call_held(self, entry: entries.CallHeld) -> None:
        call = self._step.calls[entry.index]
        call.holds = entry.holds
        call.was_held |= bool(entry.holds)
        if call.finished is None:
            self._step.unfinished_held.add(entry.index)
        self._step.held.update((hold.id, (call, hold)) for hold in entry.holds)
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
        if spent.usage.total_tokens or spent.usage.cost:
            cost, earlier = spent.usage.cost, before.usage.cost if before else 0
            self._unsaved_costs.append(cost and cost - (earlier or 0))
        for made in spent.in_doubt:
            if not (before and made in before.in_doubt):
                self._step.in_doubt.append(CallRecord(made, self._step.id, self._step.number))
        known = {made.key for made in before.effects} if before else ()
        for made in spent.effects:
            if made.key not in known:
                effect = CallRecord(made, self._step.id, self._step.number)
                effect.finished = entries.CallFinished(made.index, "returned")
                self._step.delegated.append(effect)

    def _decided(self, entry: entries.Decided) -> None:
        self.turn.decisions[entry.id] = entry
        self._step.note_decision(entry)
        _, hold = self._step.held.get(entry.id, (None, None))
        self.trail.events.append(Verdict(entry, hold))

    def _marked(self, entry: entries.Marked) -> None:
        self.trail.marked(entry, self.turn, self._step.number)

    def _passed(self, entry: entries.Passed) -> None:
        self.trail.events.append(entry)

    def _forked(self, entry: entries.Forked) -> None:
        self.sources = entry.sources

    def _left_out(self, entry: entries.LeftOut) -> None:
        calls = self.left_out.setdefault(len(self.turns), [])
        for earlier in calls:  # more has happened since, so their results may no longer hold
            earlier.finished = None
        for made, finished in entry.calls:
            calls.append(CallRecord(made, "", self.steps))
            calls[-1].finished = finished

    def _child_started(self, entry: entries.ChildStarted) -> None:
        self._step.calls[entry.index].children += (entry.conversation_id,)

    def _model_asked(self, entry: entries.ModelAsked) -> None:
        self._step.asked.append(entry)
        self._step.size += len(entry.reply.text) if entry.reply else 0
        self.spare_replies.note(entry)
        self._marked(entries.Marked("echo", index=entry.index))  # a model had a say in the result

    def _call_finished(self, entry: entries.CallFinished) -> None:
        call = self._step.calls[entry.index]
        call.finished = entry
        if call.started:
            self.trail.events.append((call, entry))
        self._step.unfinished_held.discard(entry.index)
        self._step.size += size_of(entry, "value") + len(entry.changes) + len(entry.origins)
        if entry.files and self._step.snippet is None:  # else they last only if the snippet does
            self._change_files(entry.files, ())
            self._add_files(entries.FilesGiven(entry.files))
        if entry.spent:
            self._spend(call, entry.spent)
        if entry.how == "unknown" and not call.made.read_only:
            self._step.in_doubt.append(call)

    _APPLY: ClassVar[dict[type, Any]] = {
        entries.TurnStarted: _turn_started,
        entries.HistoryGiven: _history_given,
        entries.FilesGiven: _files_given,
        entries.ContentAdded: _content_added,
        entries.ModelReplied: _open_step,
        entries.Observed: _observed,
        entries.LastRequested: _last_requested,
        entries.Compacted: _compacted,
        entries.TurnEnded: _turn_ended,
        entries.TurnReopened: _turn_reopened,
        entries.VariablesReset: _variables_reset,
        entries.ToolsOffered: _tools_offered,
        entries.SnippetStarted: _snippet_started,
        entries.ClockRead: _clock_read,
        entries.SnippetFinished: _snippet_finished,
        entries.Checkpointed: _checkpointed,
        entries.Waited: _waited,
        entries.Large: _large,
        entries.CallMade: _call_made,
        entries.CallReleased: _call_released,
        entries.CallHeld: _call_held,
        entries.Decided: _decided,
        entries.Marked: _marked,
        entries.Passed: _passed,
        entries.ChildStarted: _child_started,
        entries.ModelAsked: _model_asked,
        entries.CallFinished: _call_finished,
        entries.Forked: _forked,
        entries.LeftOut: _left_out,
    }
