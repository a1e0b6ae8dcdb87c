"""`legionpy repl`."""

import ast
import codeop
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import click

from legionpy._base.terminal import clean, reserved_stdout
from legionpy._cli.errors import Exit, report
from legionpy._cli.options import (
    Invocation,
    config_options,
    figures_option,
    file_option,
    input_option,
    out_option,
    tool_options,
)
from legionpy._cli.terminal import is_interactive, note, say

if TYPE_CHECKING:
    from legionpy._engine.results import Step

_SETTINGS = (
    "tools",
    "allow",
    "allow_unjailed",
    "require_jail",
    "launcher",
    "limits",
    "mounts",
    "hooks",
)
_LEAVE = ("exit", "exit()", "quit", "quit()", "/exit", "/quit")


@click.command()
@config_options
@tool_options
@input_option
@file_option
@out_option
@figures_option
def command(
    setup: Invocation,
    inputs: tuple[str, ...],
    files: tuple[str, ...],
    out: Path | None,
    figures: Path | None,
) -> None:
    """Type snippets into the sandbox yourself, as a model would. Needs no model.

    From a pipe, the statements run one by one, and the exit code is 1 if any of them failed.
    """
    from legionpy._cli import prompting
    from legionpy._cli.inputs import read_inputs, read_stdin
    from legionpy._cli.out_folder import OutFolder
    from legionpy._cli.turns import Figures
    from legionpy._engine.sandbox import Sandbox

    values, saver, failed = read_inputs(inputs), Figures(figures), False
    folder = OutFolder(out)
    with reserved_stdout() as stdout:
        arguments = setup.arguments(*_SETTINGS, "approver")
        with Sandbox(**{"approver": prompting.approver(can_pause=False), **arguments}) as sandbox:
            if values or files:
                _show(sandbox.run("pass", inputs=values, files=files), stdout)
            if is_interactive():
                note("Python in the sandbox. help() lists the tools. Ctrl-D leaves.")
            for code in _typed(prompting.read_line) if is_interactive() else _piped(read_stdin()):
                if code.strip() in _LEAVE:
                    break
                try:
                    step = sandbox.run(code)
                except KeyboardInterrupt as error:
                    if not is_interactive():
                        raise
                    report(error)
                    continue
                _show(step, stdout)
                saver.save(step)
                failed |= not folder.save(step.files) or step.error is not None
    sys.exit(Exit.FAILED if failed and not is_interactive() else Exit.DONE)


def _show(step: "Step", stdout: TextIO) -> None:
    for text in (step.stdout, step.text):
        if text:
            print(clean(text).removesuffix("\n"), file=stdout)
    if step.error:
        say(str(step.error), "red")


def _typed(read_line: Callable[[str], str]) -> Iterator[str]:
    lines: list[str] = []
    while True:
        try:
            lines.append(read_line("... " if lines else ">>> "))
        except KeyboardInterrupt:
            lines = []
            continue
        except EOFError:
            break
        if _is_complete(code := "\n".join(lines)):
            lines = []
            if code.strip():
                yield code
    if lines:
        yield "\n".join(lines)


def _piped(script: str) -> Iterator[str]:
    lines = script.split("\n")
    try:
        with warnings.catch_warnings(action="ignore"):
            ends = sorted({statement.end_lineno or 0 for statement in ast.parse(script).body})
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        yield script  # the sandbox says what is wrong, and runs none of it
        return
    for start, end in zip([0, *ends], ends, strict=False):
        yield "\n".join(lines[start:end]).lstrip("\n")


def _is_complete(code: str) -> bool:
    compiler = codeop.CommandCompiler()
    compiler.compiler.flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    try:
        with warnings.catch_warnings(action="ignore"):
            return compiler(code) is not None
    except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError):
        return True  # the sandbox reports it
