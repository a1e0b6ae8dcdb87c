"""Steps as a person sees them. Everything from a model or a tool passes through `clean`."""

import reprlib
import sys
from collections import Counter
from collections.abc import Iterable
from functools import partial
from typing import TextIO

from rich.console import Console, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.rule import Rule
from rich.syntax import Syntax
from rich.text import Text

from legionpy._base.terminal import clean
from legionpy._base.text import clip
from legionpy._cli.terminal import one_line
from legionpy._engine import events
from legionpy._engine.results import Result, Step
from legionpy._journal import effects
from legionpy._journal.entries import Said
from legionpy._journal.views import ToolCall, arguments_of
from legionpy._models.prices import dollars
from legionpy._models.protocol import Usage
from legionpy._store.protocol import Store

_CALLS_SHOWN = 8  # in one step
_CHARACTERS_SHOWN = 3000  # of one step's output
_LINES_WHILE_WRITING = 8

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 100
_brief.maxlist, _brief.maxlevel = 3, 3


class Display:
    """Draws on stderr, or on `file`. With `full`, nothing is shortened."""

    def __init__(self, file: TextIO | None = None, *, quiet: bool = False, full: bool = False):
        self._console = Console(
            file=file or sys.__stderr__, quiet=quiet, markup=False, emoji=False, highlight=False
        )
        if not self._console.is_terminal:
            self._console.width = 100
        self._full = full
        self._live: Live | None = None
        self._draft = self._reply = ""
        self._calls = 0

    def event(self, event: events.Event) -> None:
        match event:
            case events.ModelStarted(step=number):
                self._heading(f"Step {number}")
            case events.TextDelta(text=text) | events.ReasoningDelta(text=text):
                self._writing(text)
            case events.ModelFinished(reply=reply):
                self.stop()
                self._reply = reply.text
            case events.SnippetStarted(code=code):
                self._code(self._reply, code)
            case events.CallStarted(call=call):
                self._call_started(call)
            case events.CallFinished(call=call):
                if call.outcome in ("refused", "reused", "unknown"):  # these never started
                    self._call_started(call)
                self._call_finished(call)
            case events.StepFinished(step=step):
                self._outcome(step)

    def stop(self) -> None:
        """Takes the reply that is being written off the screen."""
        if self._live:
            self._live.stop()
        self._live, self._draft = None, ""

    def abort(self) -> None:
        """For a step whose end will not be seen."""
        if self._calls:
            calls = counted(self._calls, "call")
            self._line(f"Stopping this step takes back nothing of its {calls}.", "yellow")

    def history(self, messages: Iterable[Said]) -> None:
        for said in messages:
            self._console.print(Text(f"{said.role.capitalize()}, from an earlier history", "bold"))
            self._block(self._shortened(said.text), "")

    def turn(self, result: Result, store: Store, *, is_abandoned: bool) -> None:
        """A stored turn, without its answer."""
        self._console.print(Text("Task", "bold"))
        self._block(result.task, "bold")
        for step in result.steps:
            self._heading(f"Step {step.number}")
            if step.code is not None:
                self._code(step.reply or "", step.code)
            for call in step.tool_calls:
                self._call_started(call)
                self._call_finished(call)
            self._outcome(step, store, is_abandoned=is_abandoned)

    def summary(self, result: Result, standing: str | None = None) -> None:
        steps = counted(len(result.steps), "step")
        self._heading(
            f"{(standing or result.status).capitalize()}: {steps}, {_tokens(result.usage)}"
        )

    def _heading(self, title: str) -> None:
        self._console.print(Rule(Text(title, "bold"), style="dim", align="left"))

    def _writing(self, text: str) -> None:
        if not self._console.is_terminal or self._console.quiet:
            return
        self._draft = (self._draft + text)[-2000:]
        if self._live is None:
            self._live = Live(
                console=self._console,
                get_renderable=self._draft_tail,
                transient=True,
                refresh_per_second=10,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start()

    def _draft_tail(self) -> RenderableType:
        lines = clean(self._draft).split("\n")[-_LINES_WHILE_WRITING:]
        return Text("\n".join(lines), "dim", no_wrap=True, overflow="ellipsis")

    def _code(self, reply: str, code: str) -> None:
        if "```" in reply:
            self._block(reply.partition("```")[0].strip(), "italic")
        if self._console.is_terminal:
            text = Syntax("", "python", theme="ansi_dark").highlight(clean(code))
            text.rstrip()
            self._indented(text)
        else:
            self._block(code, "")

    def _call_started(self, call: ToolCall) -> None:
        self._calls += 1
        if self._full or self._calls <= _CALLS_SHOWN:
            self._line(f"→ {self._call(call.name, call.arguments)}", "cyan")

    def _call(self, name: str, arguments: dict[str, object]) -> str:
        return f"{name}({', '.join(f'{k}={self._repr(v)}' for k, v in arguments.items())})"

    def _call_finished(self, call: ToolCall) -> None:
        if self._calls > _CALLS_SHOWN and not self._full:
            return
        for decision in call.decisions:
            whose = f"{decision.name}: " * (decision.name != call.name)
            self._line(one_line(f"{whose}{decision}", 500), "yellow")
            if decision.proposed is not None:
                self._line(f"  in place of {self._call(decision.name, decision.proposed)}", "dim")
        if call.outcome == "open":
            return
        if call.error:
            self._line(f"← {call.error}", "red")
        else:
            size = f"{len(call.result):,} items: " if _is_long_list(call.result) else ""
            self._line(f"← {size}{self._repr(call.result)}", "dim")
        for child in call.children:
            self._line(f"  in conversation {child}", "dim")

    def _outcome(
        self, step: Step, store: Store | None = None, *, is_abandoned: bool = False
    ) -> None:
        if self._calls > _CALLS_SHOWN and not self._full:
            self._line(f"… and {counted(self._calls - _CALLS_SHOWN, 'more call')}", "cyan")
        self._calls = 0
        self._block(self._shortened(step.stdout), "green")
        if not step.finished:
            self._block(self._shortened(step.text or ""), "green")
        if step.files:
            self._line(f"Files: {', '.join(step.files)}", "dim")
        if step.error:
            self._block(self._shortened(str(step.error)), "red")
        self._effects(step, store, is_abandoned)
        self._line(f"{_tokens(step.usage)}, {step.seconds:.1f} s", "dim")

    def _effects(self, step: Step, store: Store | None, is_abandoned: bool) -> None:
        record = step._record  # noqa: SLF001 (a caller isn't told which calls only read)
        if not effects.was_stopped(record, is_abandoned=is_abandoned):
            return
        most = sys.maxsize if self._full else _CALLS_SHOWN
        for kind, found in effects.effects_of(record, partial(effects.stored_turns, store)).items():
            self._line(f"{effects.HEADINGS[kind]}:", "yellow")
            for _, made, is_delegated in found[:most]:
                call = self._call(made.name, arguments_of(made))
                self._line(f"  {call}{', by a sub-agent' * is_delegated}", "yellow")
            for name, count in Counter(each.made.name for each in found[most:]).items():
                self._line(f"  … and {counted(count, 'more call')} of {name}", "yellow")
        if step.rolled_back:
            self._line(effects.DROPPED, "dim")

    def _repr(self, value: object) -> str:
        try:
            return repr(value) if self._full else _brief.repr(value)
        except ValueError:  # an integer of thousands of digits
            return f"<{type(value).__name__}>"

    def _shortened(self, text: str) -> str:
        return text if self._full else clip(text, _CHARACTERS_SHOWN)

    def _line(self, text: str, style: str) -> None:
        self._block(text if self._full else one_line(text, 2 * self._console.width - 24), style)

    def _block(self, text: str, style: str) -> None:
        if text.strip():
            self._indented(Text(clean(text.rstrip("\n")), style))

    def _indented(self, text: Text) -> None:
        # Only our own headings and questions start in the first column, so none can be forged.
        if self._console.is_terminal:
            self._console.print(Padding(text, (0, 0, 0, 2), expand=False))
        else:  # a log keeps its lines whole
            self._console.print("  " + text.plain.replace("\n", "\n  "), soft_wrap=True)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _tokens(usage: Usage) -> str:
    cost = "" if usage.cost is None else f", {'about ' * usage.estimated}{dollars(usage.cost)}"
    return f"{usage.prompt_tokens:,} tokens in, {usage.completion_tokens:,} out{cost}"


def _is_long_list(value: object) -> bool:
    return isinstance(value, list) and len(value) > _brief.maxlist
