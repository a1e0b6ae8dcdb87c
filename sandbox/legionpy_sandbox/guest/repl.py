"""One sandbox's state in the worker, and the running of a step."""

import gc
import mmap
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextvars import copy_context
from functools import partial
from pathlib import PurePath
from types import FrameType, TracebackType
from typing import Any, NoReturn

from msgspec.msgpack import Decoder

from legionpy_sandbox import wire
from legionpy_sandbox.guest import asyncio, provided, queues, state, tasks, threads
from legionpy_sandbox.guest.branches import ENVELOPE_BYTES, Scheduler
from legionpy_sandbox.guest.convert import Outgoing, Refusal, drain
from legionpy_sandbox.guest.figures import Gallery
from legionpy_sandbox.guest.handover import Handovers
from legionpy_sandbox.guest.language import (
    Halt,
    Interpreter,
    Program,
    add_modules,
    loading,
)
from legionpy_sandbox.guest.mirror import Mirror
from legionpy_sandbox.guest.namespace import hinted
from legionpy_sandbox.guest.outgoing_paths import (
    current_folder,
    hide_folder_in,
    marked,
    mentions_folder,
)
from legionpy_sandbox.guest.output import OutputBuffer, hide_folder
from legionpy_sandbox.guest.output_types import call_typed
from legionpy_sandbox.guest.precheck import Precheck
from legionpy_sandbox.guest.sources import source_of
from legionpy_sandbox.guest.standins import StandIns
from legionpy_sandbox.guest.text import describe
from legionpy_sandbox.wire.channel import WorkerChannel
from legionpy_sandbox.wire.manifest import FunctionSpec, Manifest
from legionpy_sandbox.wire.protocol import (
    CHECK,
    HELP,
    LOOKUP,
    RULES,
    SOURCES,
    Assign,
    Call,
    Calls,
    Done,
    HostMessage,
    Offer,
    Outcome,
    Problem,
    Recall,
    Run,
    Start,
)
from legionpy_sandbox.wire.special import EXITS

_read_manifest = Decoder(Manifest).decode
_WORD = re.compile(r"\w+")
_RESERVE_BYTES = 2**21  # address space to give back when memory runs out; it is never touched
_LONGEST_SLEEP = 1e8

add_modules({"concurrent": {}, "concurrent.futures": threads.MEMBERS, "queue": queues.MEMBERS})


class Repl:
    def __init__(self, channel: WorkerChannel, start: Start) -> None:
        self.output = OutputBuffer(start.output_chars)
        self.is_running = False
        self.lacks_an_input = False  # one didn't fit in memory, which the next step reports
        self._channel = channel
        self._limits = start
        self._interpreter = Interpreter(seed=start.seed, write=self.output.write, sleep=self._pause)
        self._scheduler = Scheduler(self._exchange, self._sleep, start)
        tasks.Shared.scheduler = self._scheduler
        self._stand_ins = StandIns(self._call)
        self._mirror = Mirror(self._stand_ins.decode)
        self._rules = RULES
        self._exit_error: Exception | None = None  # from a block that ended after the answer
        self._precheck = Precheck(self._interpreter.namespace, self._call)
        self._handovers = Handovers()
        self._gallery = Gallery()
        self._context = copy_context()  # holds such state as the decimal precision across steps
        self._deferred: list[Offer | Assign | Recall] = []
        self._is_offered = self._is_replaying = self._is_collecting = False
        self._done = Done()
        self._reserve: object = mmap.mmap(-1, _RESERVE_BYTES, access=mmap.ACCESS_COPY)
        gc.callbacks.append(self._on_collection)

    def close(self) -> None:
        gc.callbacks.remove(self._on_collection)
        self._reserve = None

    def defer(self, message: Offer | Assign | Recall) -> None:
        """Keeps it for the next step, which can report a failure and may run finalisers."""
        self._deferred.append(message)

    def run(self, run: Run) -> Done:
        done = self._done = Done()
        self._is_replaying, self._rules = run.replaying, run.rules
        self.output.shortens_binary = run.rules > 1
        self._stand_ins.begin_step(run.rules)
        self._interpreter.clock.begin(run.readings)
        words = set(_WORD.findall(run.code))
        self.is_running = True
        try:
            self._attempt(run, words)
            self._sum_up(done, words)
        except MemoryError as error:
            self._reserve = None
            done = self._fatal(error, f"the step passed its limit of {self._limits.memory_mb} MB")
        self.is_running = False
        self._done = Done()
        return done

    def interrupted(self, frame: FrameType | None) -> Done:
        """The last words of a step that has run out of time, wherever it is."""
        gc.disable()
        self.is_running = False
        if self._scheduler.running_thread != self._scheduler.main_thread:
            frame = sys._current_frames().get(self._scheduler.running_thread, frame)
        traceback = None
        while frame is not None:
            traceback = TracebackType(traceback, frame, frame.f_lasti, frame.f_lineno or 1)
            frame = frame.f_back
        sys.setrecursionlimit(sys.getrecursionlimit() + 100)
        return self._fatal(TimeoutError().with_traceback(traceback), "the step ran out of time")

    def give_up(self, error: MemoryError, what: str) -> NoReturn:
        """Ends the worker, since a message from the host doesn't fit in memory."""
        self._reserve = None
        self._channel.skip_message()
        message = f"{what} passed the limit of {self._limits.memory_mb} MB"
        self._channel.send(self._fatal(error, message))
        os._exit(0)

    def _fatal(self, error: BaseException, message: str) -> Done:
        problem = self._explain(error)
        problem.type = "MemoryError" if isinstance(error, MemoryError) else "TimeoutError"
        problem.message = message
        readings = self._interpreter.clock.take()
        return Done(self.output.take(), problem=problem, fatal=True, readings=readings)

    def _explain(self, error: BaseException) -> Problem:
        problem = self._interpreter.explain(error)
        problem.message, problem.hint = hide_folder(problem.message), hide_folder(problem.hint)
        return problem

    def _attempt(self, run: Run, words: set[str]) -> None:
        """Runs all snippet code. What is dropped at its end is finalised within the step."""
        done = self._done
        try:
            if self._deferred or not self._is_offered:
                self._apply_deferred()
            self._interpreter.follow(run.rules)
            if self.lacks_an_input:
                done.problem, self.lacks_an_input = self._input_problem(), False
            else:
                program = self._compile(run, words)
                done.problem = self._prepare(program, run, words)
                if done.problem is None:
                    value = self._execute(program, run)
                    threads.finish_jobs()
                    self._mirror.require_no_edits()
                    self._show(value, run.wants_value)
                    del value
        except MemoryError:
            raise
        except BaseException as error:
            if not (done.finished or self._is_a_clean_exit(error)):
                done.problem = self._explain(error)
                if edit := self._mirror.take_edit():
                    done.problem.hint = f"{done.problem.hint} {edit}".lstrip()
        if self._exit_error:
            done.finished, done.value, done.text = False, b"", None
            done.problem, self._exit_error = self._explain(self._exit_error), None
        for chore in (threads.finish_jobs, self._interpreter.tidy_up, self._gather_leftovers):
            try:
                chore()
            except MemoryError:
                raise
            except BaseException as error:
                if not (done.finished or done.problem):
                    done.problem = self._explain(error)

    def _prepare(self, program: Program, run: Run, words: set[str]) -> Problem | None:
        self._handovers.learn(program, words, self._interpreter.variable)
        return None if run.first_line else self._precheck.check(program, words)

    def _gather_leftovers(self) -> None:
        self._interpreter.namespace.pop(provided.FINISHER, None)
        asyncio.discard_unstarted()
        self._done.images = self._gallery.collect()

    def _is_a_clean_exit(self, error: BaseException) -> bool:
        """`sys.exit(main())` ends a step as it ends a script."""
        if self._rules == 1 or type(error) is not SystemExit:
            return False
        return error.code is None or (type(error.code) in (int, bool) and not error.code)

    def _compile(self, run: Run, words: set[str]) -> Program:
        program = self._interpreter.compile(run.code, run.number)
        may_define_it = "final_answer" in words and "def" in words
        if may_define_it and (code := provided.redirect_own_final_answer(run.code, program.tree)):
            self._interpreter.namespace[provided.FINISHER] = provided.make_finisher(self._finish)
            program = self._interpreter.compile(code, run.number)
        return program

    def _input_problem(self) -> Problem:
        """Not fatal: inputs outlast a rollback, so every later step would fail as well."""
        return Problem(
            "MemoryError",
            f"the inputs don't fit in the limit of {self._limits.memory_mb} MB",
            hint="They were not loaded, and nothing has run. It takes a higher Limits(memory_mb).",
        )

    def _execute(self, program: Program, run: Run) -> object:
        if program.is_async:
            return tasks.run_in(self._context, self._interpreter.execute(program))
        return self._context.run(self._interpreter.execute, program)

    def _show(self, value: object, wants_value: bool) -> None:
        if value is None:
            return
        self._done.text = describe(value, self._limits.output_chars, self._rules > 1)
        if wants_value:
            try:
                self._done.value = self._encode(value, Outgoing(self._rules).data)
            except Exception:  # MemoryError too: the step itself went well
                return

    def _encode(
        self,
        value: object,
        convert: Callable[[Any], object],
        path: Callable[[str], object] = hide_folder,
    ) -> bytes:
        """A Path leaves as `path` makes it, and no path names the working folder's real place."""
        if self._rules == 1:
            return wire.encode(value, convert)
        converted: dict[int, tuple[object, object]] = {}  # an iterator can be converted only once

        def once(item: object) -> object:
            if id(item) not in converted:
                converted[id(item)] = (
                    item,
                    path(str(item)) if isinstance(item, PurePath) else convert(item),
                )
            return converted[id(item)][1]

        def anew(item: object) -> object:
            converted.pop(id(item), None)
            return once(item)

        data = wire.encode(value, anew)
        if mentions_folder(data):
            hidden = hide_folder_in(value, path)
            return wire.encode(hidden, lambda item: hide_folder_in(once(item), path))
        return data

    def _sum_up(self, done: Done, words: set[str]) -> None:
        done.variables = state.summarise(self._interpreter.variables(state.MOST_SUMMARIES))
        done.readings = self._interpreter.clock.take()
        done.stdout = self.output.take()
        texts = done.stdout, done.text or "", done.problem.type if done.problem else ""
        done.digest = self._digest(texts, words)
        if done.value or done.images:
            self._make_fit(done)

    def _digest(self, texts: tuple[str, ...], words: set[str]) -> bytes:
        every = self._interpreter.variables().items()
        return state.digest(texts, {n: v for n, v in every if state.is_data(v)}, words)

    def _make_fit(self, done: Done) -> None:
        room = self._limits.message_bytes - self._overhead()
        if len(done.value) > room and not done.finished:
            done.value = b""
        while done.images and len(done.value) + sum(map(len, done.images)) > room:
            done.images = done.images[:-1]
            done.stdout += "[a figure was left out: it is too large]\n"

    def _overhead(self) -> int:
        """What to set aside in a Done for its texts and summaries."""
        return min(8 * self._limits.output_chars + 2**16, self._limits.message_bytes // 4)

    def _apply_deferred(self) -> None:
        messages, self._deferred = self._deferred, []
        if not self._is_offered and not (messages and isinstance(messages[0], Offer)):
            self._offer(Manifest())
        failure = None
        for message in messages:
            try:
                self._apply(message)
            except wire.WireError as error:
                failure = hinted(error, "An input could not be loaded, so nothing has run.")
        if failure is not None:
            raise failure

    def _apply(self, message: Offer | Assign | Recall) -> None:
        if isinstance(message, Offer):
            self._offer(_read_manifest(message.manifest))
        elif isinstance(message, Assign):
            self._assign(message)

    def _assign(self, message: Assign) -> None:
        try:
            variables: Any = self._stand_ins.decode(message.variables)
        except MemoryError:
            self.lacks_an_input = True
        else:
            self._set(variables)

    def _set(self, variables: dict[str, Any]) -> None:
        self._interpreter.assign(variables)

    def _offer(self, manifest: Manifest) -> None:
        tools, modules, classes = self._stand_ins.offer(manifest)
        self._precheck.offer(tools, modules)
        self._is_offered = True
        help = provided.make_help(lambda *topic: self._call(HELP, topic, {}), tools)
        names = {
            "help": provided.with_history(help, self._call),
            "parallel": provided.make_parallel(self._scheduler),
            **tools,
            "final_answer": provided.make_final_answer(self._finish),
        }
        modules = modules | {"asyncio": asyncio.MODULE}
        self._interpreter.provide(names, modules, manifest.libraries, manifest.bound_libraries)
        self._interpreter.provide_if_free(classes)

    def _finish(self, value: object) -> NoReturn:
        done = self._done
        self._require_step("final_answer")
        if isinstance(value, Iterator):
            value = drain(value)
        threads.finish_jobs()
        self._interpreter.flush_files()
        self._mirror.require_no_edits()
        data = self._encode(value, Outgoing(self._rules).answer)
        if len(data) > self._limits.message_bytes - self._overhead():
            raise self._too_large("the answer", len(data))
        text = describe(value, self._limits.output_chars)
        if not done.finished:  # converting may have run snippet code that answered first
            done.finished, done.value, done.text = True, data, text
        self._scheduler.stop_background(Halt())
        self._interpreter.halt()

    def _call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
        # One frame up is the tool's stand-in.
        if self._handovers.sites and self._handovers.covers(sys._getframe(2), name):
            return asyncio.to_thread(self._call, name, args, kwargs)
        if name in (LOOKUP, CHECK):  # also while a result is read, after the answer
            return self._send(name, args, kwargs, is_exit=True)
        if self._rules > 1 and name.rpartition(".")[2] in EXITS and len(args) == 4:
            return self._exit(name, args[0], args[2])
        self._mirror.require_no_edits(of_records=False)
        if spec := self._stand_ins.typed.get(name):
            return call_typed(spec, partial(self._send, name), args, kwargs)
        if name in self._stand_ins.with_code:
            return self._call_with_code(self._stand_ins.with_code[name], list(args), dict(kwargs))
        return self._send(name, args, kwargs)

    def _call_with_code(self, spec: FunctionSpec, args: Any, kwargs: Any) -> object:
        loading.Listener.hear = self._learn_of_loaded
        for position, name in spec.takes_code:
            if name in kwargs:
                kwargs[name] = self._source_of(kwargs[name])
            elif 0 <= position < len(args):
                args[position] = self._source_of(args[position])
        result = self._send(spec.call, tuple(args), kwargs)
        if not spec.gives_code:
            return result
        if type(result) is not dict or "source" not in result:
            raise TypeError(f"{spec.call} ran, but it didn't give the Code that it declares")
        return self._load(result)

    def _source_of(self, function: object) -> object:
        code, constants = source_of(function, lambda *asked: self._send(SOURCES, asked, {}))
        if constants:
            self.output.write(f"[{code['name']} takes along: {', '.join(constants)}]\n")
        return code

    def _load(self, code: dict[str, Any]) -> object:
        return loading.load(**code)

    def _learn_of_loaded(self, program: Program) -> None:
        if "asyncio" in program.source:
            self._handovers.learn(program, {"asyncio"}, lambda _: None)

    def _exit(self, name: str, manager: object, error: Any) -> object:
        """An answer leaves a block as `return` would, so the block may still fail the step."""
        is_answered = self._done.finished
        if type(error) is Halt:
            error = self._exit_error
        elif error is None:
            try:
                self._mirror.require_no_edits(of_records=False)
            except RuntimeError as lost:  # the block must not commit without the edit
                self._exit(name, manager, lost)
                raise
        told = self._stand_ins.account_of(error) if isinstance(error, BaseException) else None
        try:
            return self._send(name, (manager, None, told, None), {}, is_exit=True)
        except Exception as failure:
            if is_answered:
                self._exit_error = failure
            raise

    def _send(
        self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], is_exit: bool = False
    ) -> object:
        outgoing = Outgoing(self._rules)
        try:
            arguments = self._encode([list(args), kwargs], outgoing.argument, marked)
        except Refusal as refusal:
            if refusal.is_code and self._rules > 1:
                refusal.about_code(name, self._stand_ins.libraries.get(name.partition(".")[0]))
            raise
        self._require_step(name, even_if_answered=is_exit)
        if len(arguments) + ENVELOPE_BYTES > self._limits.message_bytes:
            raise self._too_large(f"the call of {name}", len(arguments))
        outcome = self._scheduler.call(Call(name, arguments))
        if outcome.changes:
            places = dict(enumerate(args)) | kwargs
            result = self._mirror.receive(outcome, name, places, outgoing.records)
        if self._done.finished and not is_exit:  # another branch answered meanwhile
            raise Halt
        if outcome.failure is not None:
            raise self._stand_ins.error(outcome.failure)
        return result if outcome.changes else self._stand_ins.decode(outcome.value)

    def _require_step(self, name: str, even_if_answered: bool = False) -> None:
        if self._done.finished and not even_if_answered:
            self._interpreter.halt()
        if self._is_collecting or not self.is_running:
            # The collector runs at moments that a replay would not repeat.
            raise RuntimeError(f"{name}() can't be called from a finaliser")

    def _on_collection(self, phase: str, _: object) -> None:
        self._is_collecting = phase == "start"

    def _too_large(self, what: str, size: int) -> ValueError:
        limit = self._limits.message_bytes
        error = ValueError(
            f"{what} is too large: {size:,} bytes, in a message of at most {limit:,}"
        )
        return hinted(error, "Send less at once: filter it, sum it up or split it into batches.")

    def _exchange(self, calls: list[Call]) -> Outcome:
        try:
            self._channel.send(Calls(calls, self._interpreter.clock.take(), current_folder()))
            outcome = self._wait()
        except MemoryError as error:
            # Part of a message may have been read, so there is no going on.
            self.give_up(error, "a tool's result")
        except (EOFError, OSError):
            os._exit(0)  # the host has gone, and no snippet may catch that and carry on
        assert type(outcome) is Outcome
        if outcome.live:
            self._is_replaying = False
        return outcome

    def _wait(self) -> HostMessage:
        return self._channel.receive()

    def _pause(self, seconds: float) -> None:
        """A snippet's `time.sleep`, during which a pool's jobs go on."""
        if self._scheduler.has_background():
            self._scheduler.wait_until(bool, min(seconds, _LONGEST_SLEEP))
        else:
            self._sleep(seconds)

    def _sleep(self, seconds: float) -> None:
        if seconds > 0 and not self._is_replaying:
            time.sleep(min(seconds, _LONGEST_SLEEP))
