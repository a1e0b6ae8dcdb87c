"""Asking the person at the terminal for approvals, answers and lines of input."""

import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from legionpy._base.terminal import clean
from legionpy._cli.terminal import is_interactive, say
from legionpy._journal.views import Pending

Approver = Callable[[Pending], bool | str | None]

_one_at_a_time = threading.Lock()  # parallel calls may each need a person


def approver(*, can_pause: bool) -> Approver | None:
    """Asks on a terminal. Elsewhere a call waits in the store, or is denied if there is none."""
    if is_interactive():
        return partial(_ask, can_pause=can_pause)
    return None if can_pause else _deny


def describe(pending: Pending) -> str:
    """The call in full: a person can't approve what has been shortened."""
    if pending.kind == "question":
        return f"The agent asks:\n{_indented(pending.question)}"
    lines = [f"{pending.name}("]
    lines += [f"    {_label(name)}={value!r}," for name, value in pending.arguments.items()]
    call = "\n".join([*lines, ")"]) if pending.arguments else f"{pending.name}()"
    warning = f"\n{_indented(pending.question)}" if pending.question else ""
    return f"This call needs approval:\n{_indented(call)}{warning}"


def read_line(prompt: str) -> str:
    """With editing and history on a terminal. Raises EOFError at the end of the input."""
    if not is_interactive():
        if not (line := sys.stdin.readline()):
            raise EOFError
        return line.rstrip("\r\n")
    with suppress(ImportError):
        import readline  # noqa: F401  (importing it is what turns it on)
    try:
        return input(prompt)
    except (EOFError, KeyboardInterrupt):
        say("")
        raise


def _deny(pending: Pending) -> bool:
    say(f"{describe(pending)}\nDenied: there is no terminal to ask at, and no --store to wait in.")
    return False


def _ask(pending: Pending, *, can_pause: bool) -> bool | str | None:
    with _one_at_a_time:
        say(describe(pending), "yellow")
        _discard_typeahead()
        try:
            if pending.kind == "question":
                return _answer(can_pause)
            return _decision(can_pause)
        except EOFError:
            return None if can_pause else False


def _answer(can_pause: bool) -> str:
    prompt = f"Answer (Ctrl-D {'for later' if can_pause else 'to decline'}): "
    while not (answer := read_line(prompt).strip()):
        pass
    return answer


def _decision(can_pause: bool) -> bool | str | None:
    while True:
        match read_line(f"Run it? [y]es, [n]o{', [l]ater' * can_pause}: ").strip().lower():
            case "y" | "yes":
                return True
            case "n" | "no":
                with suppress(EOFError):
                    return read_line("Reason for the agent (optional): ").strip() or False
                return False
            case "l" | "later" if can_pause:
                return None


def _discard_typeahead() -> None:
    """A "y" typed before the call was shown must not approve it."""
    if sys.platform != "win32":
        import termios

        with suppress(termios.error):
            termios.tcflush(sys.stdin, termios.TCIFLUSH)


def _label(name: str) -> str:
    return name if name.isidentifier() else repr(name)


def _indented(text: str) -> str:
    return "  " + clean(text).replace("\n", "\n  ")
