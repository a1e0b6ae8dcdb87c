"""Steps whose state is kept: what they need is loaded before them, and saved in and after them."""

import contextlib
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from legionpy_sandbox import wire
from legionpy_sandbox.guest import provided, state
from legionpy_sandbox.guest.adapted import AdaptedRepl
from legionpy_sandbox.guest.checkpoints import ambient, footprint, marks, tool_objects
from legionpy_sandbox.guest.checkpoints.keeper import Keeper
from legionpy_sandbox.guest.checkpoints.ledger import Ledger
from legionpy_sandbox.guest.checkpoints.references import ATOMS
from legionpy_sandbox.guest.language import (
    Program,
    clock,
    is_module,
)
from legionpy_sandbox.guest.language.control import STOP
from legionpy_sandbox.guest.language.importer import IMPORTER
from legionpy_sandbox.guest.language.library_clock import LIBRARY_CLOCK
from legionpy_sandbox.guest.language.scope import OUTPUT
from legionpy_sandbox.guest.mirror import _edit_of
from legionpy_sandbox.wire.channel import WorkerChannel
from legionpy_sandbox.wire.protocol import (
    Assign,
    Done,
    HostMessage,
    Mark,
    Missing,
    Offer,
    Outcome,
    Problem,
    Proceed,
    Recall,
    Run,
    Start,
)

_INPUT_BYTES_PER_SECOND = 200e6  # in a replay


class KeptRepl(AdaptedRepl):
    def __init__(self, channel: WorkerChannel, start: Start) -> None:
        super().__init__(channel, start)
        self._recalled: dict[tuple[Any, ...], object] = {}  # lookups that need no call just now
        self._ledger = Ledger()
        self._watched: set[str] = set()  # the variables that the digest looks at
        LIBRARY_CLOCK.recorded_thread = self._recorded_thread

    def _recorded_thread(self) -> int | None:
        return self._scheduler.running_thread if self.is_running and self._rules > 1 else None

    @cached_property
    def _keeper(self) -> Keeper:
        """Made on first use, which spares a sandbox of light steps the memory."""

        def read() -> tuple[Any, ...]:
            precheck = self._precheck
            return dict(self._handovers.sites), sorted(precheck.shared), precheck._sees_all_names

        def write(state: tuple[Any, ...]) -> None:
            self._handovers.sites, shared, self._precheck._sees_all_names = state
            self._precheck.shared = set(shared)

        tool_objects.Tools.stand_ins, tool_objects.Tools.mirror = self._stand_ins, self._mirror
        kinds = ambient.kinds(about_code=ambient.Kind(read, write))
        return Keeper(self._channel, self._ledger, self._limits.saved_bytes, kinds)

    def save(self) -> None:
        """After a step whose `Done` said so."""
        with self._aside():
            self._context.run(self._keeper.save)

    def answer(self, message: HostMessage) -> None:
        """Between steps, a message about checkpoints."""
        with self._aside():
            self._apply_deferred()
            self._context.run(self._keeper.answer, message)

    @contextlib.contextmanager
    def _aside(self) -> Iterator[None]:
        """For work of which no step may notice anything, and which can call no tool."""
        was_running, self.is_running, self.output.is_muted = self.is_running, False, True
        try:
            yield
        finally:
            self.is_running, self.output.is_muted = was_running, False
            self._interpreter.clock.take()

    def _wait(self) -> HostMessage:
        """Within a step, for the message that lets it go on."""
        while type(message := self._channel.receive()) not in (Outcome, Proceed):
            with self._aside():
                self._keeper.answer(message)
        if type(message) is Outcome and message.changes:
            self._ledger.note_changes_by_a_tool()
        return message

    def run(self, run: Run) -> Done:
        clock.set_zone(run.zone, IMPORTER.standard["time"])
        self.output.write(run.stdout)
        self._watched = set()
        done, ledger = super().run(run), self._ledger
        if not done.fatal:
            ledger.leave()
            if ledger.summaries:
                done.variables = (*ledger.absent(), *done.variables)
            ends_a_turn = done.finished and run.keeping == "mark"
            is_due = ledger.wants_saving or ends_a_turn
            done.saves = is_due and run.keeping in ("save", "mark")
        return done

    def _apply(self, message: Offer | Assign | Recall) -> None:
        super()._apply(message)
        if isinstance(message, Recall):
            self._recall(message)
        elif isinstance(message, Assign):
            self._ledger.span.seconds += len(message.variables) / _INPUT_BYTES_PER_SECOND

    def _set(self, variables: dict[str, Any]) -> None:
        super()._set(variables)
        self._ledger.rebound(variables, are_inputs=True)

    def _recall(self, message: Recall) -> None:
        lookups: Any = [
            (wire.decode(asked), wire.decode(found)) for asked, found in message.lookups
        ]
        self._recalled = {tuple(asked[0]): found for asked, found in lookups}
        with self._aside():
            for asked in self._recalled:
                with contextlib.suppress(AttributeError, ImportError, RuntimeError):
                    tool_objects.recall(*asked)
        self._recalled = {}

    def _send(
        self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], is_exit: bool = False
    ) -> object:
        if self._recalled and args in self._recalled:
            return self._recalled[args]
        return super()._send(name, args, kwargs, is_exit)

    def _source_of(self, function: object) -> object:
        tool_objects.Tools.stand_ins = self._stand_ins  # by which it tells what is a tool's
        return super()._source_of(function)

    def _load(self, code: dict[str, Any]) -> object:
        files = code.get("files", {})
        texts = [code["source"], *(files[path] for path in files if path.endswith(".py"))]
        self._ledger.note_loaded_source(footprint.words_of(" ".join(map(str, texts))))
        return super()._load(code)

    def _prepare(self, program: Program, run: Run, words: set[str]) -> Problem | None:
        self._enter(program, run, run.first_line, words)
        return super()._prepare(program, run, words)

    def _enter(self, program: Program, run: Run, line: int, words: set[str]) -> None:
        """Has the host send what the code from this line on needs, and this worker lacks."""
        rest = marks.rest(program, line)
        if line or not program.source.isascii():
            words = footprint.words_of(rest.source)
        self._watched = footprint.named_by(rest.source, program.code)
        if run.keeping != "off" and (missing := self._ledger.enter(rest, words)):
            self._channel.send(Missing(missing))
            self._wait()
        self._ledger.used_now |= self._watched

    def _execute(self, program: Program, run: Run) -> object:
        may_mark = run.keeping == "mark" and not self._ledger.span.is_repeatable
        may_mark = may_mark and self._leads_to_a_tool(self._ledger.used_now)
        if may_mark and (lines := marks.places(program, run.first_line, self._leads_to_a_tool)):
            value = self._context.run(self._execute_with_marks, program, run, lines)
        else:
            value = super()._execute(marks.cut(program, run.first_line, run.end_line), run)
        self._ledger.span.has_result |= value is not None
        return value

    def _leads_to_a_tool(self, words: set[str]) -> bool:
        precheck, used = self._precheck, set(words)
        self._ledger.reach(used)
        if footprint.TOOLS in used or not (used.isdisjoint(precheck.tools)):
            return True
        unsaved = (self._interpreter.variable(word) for word in words - self._ledger.held.keys())
        return not used.isdisjoint(precheck._roots - {"asyncio"}) or any(map(_may_call, unsaved))

    def _execute_with_marks(self, program: Program, run: Run, lines: list[int]) -> object:
        interpreter, first = self._interpreter, run.first_line
        STOP.reason = None
        try:
            interpreter._enter()
            for line in lines:
                eval(marks.cut(program, first, line).code, interpreter.namespace)
                first = line
                if self._can_be_marked():
                    self._mark(line)
                    self._enter(program, run, line, set())
            last = marks.cut(program, first, 0)
            return interpreter._result(eval(last.code, interpreter.namespace))
        finally:
            interpreter._leave()

    def _can_be_marked(self) -> bool:
        """Whether the variables and the files are all that the step has under way."""
        interpreter = self._interpreter
        shadows = {*interpreter._provided, provided.FINISHER} & interpreter.namespace.keys()
        is_under_way = (
            self._is_replaying
            or interpreter.clock.is_on_record
            or self._scheduler.has_waiters()
            or self._gallery._images
            or self._gallery._charts
            or (self._gallery._pyplot and self._gallery._pyplot.get_fignums())
            or not (OUTPUT.redirected is OUTPUT.errors is STOP.reason is None)
            or any(map(_edit_of, self._mirror._watched.values()))
        )
        return not (shadows or is_under_way or self._ledger.span.is_repeatable)

    def _mark(self, line: int) -> None:
        self._interpreter.flush_files()
        self._ledger.leave()
        self.output.write(stdout := self.output.take())
        digest = self._digest((stdout, "", ""), set())
        readings, seconds = self._interpreter.clock.take(), self._ledger.span.seconds
        self._channel.send(Mark(line, stdout, digest, readings, seconds))
        with self._aside():
            self._keeper.save()
        self._wait()

    def _digest(self, texts: tuple[str, ...], words: set[str]) -> bytes:
        """Only of what the code names, since a replay may be without the other variables."""
        if self._rules == 1:
            return super()._digest(texts, words)
        namespace = self._interpreter.namespace
        return state.digest(texts, {n: namespace[n] for n in self._watched if n in namespace})


def _may_call(value: object) -> bool:
    """Of a variable that no checkpoint has looked into."""
    return type(value) not in ATOMS and not is_module(value)
