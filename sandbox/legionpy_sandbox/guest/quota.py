"""Tells a step that the folder was full. Libraries word it as they like, or say nothing."""

import signal
import sys

from legionpy_sandbox import folder
from legionpy_sandbox.wire.protocol import Done

_refusals: list[object] = []


def listen() -> None:
    """SIGXFSZ comes with each refusal. It waits for the step's end, so it interrupts nothing."""
    if sys.platform != "win32":
        signal.signal(signal.SIGXFSZ, lambda number, _: _refusals.append(number))
        signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGXFSZ,))


def take_refusals() -> bool:
    """Whether there was one since this was last asked."""
    if sys.platform == "win32" or not folder.writable:
        return False
    signal.pthread_sigmask(signal.SIG_UNBLOCK, (signal.SIGXFSZ,))
    signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGXFSZ,))
    count = len(_refusals)
    _refusals.clear()
    return count > 0


def explain_refusals(done: Done) -> None:
    if not take_refusals():
        return
    words = (
        f"A write was refused: the folder may hold {folder.disk_mb:,} MB in "
        f"{folder.most_files(folder.disk_mb):,} files, temporary ones included. Delete files or "
        "write less. More takes a higher Limits(disk_mb)."
    )
    if done.problem:
        done.problem.hint = words
    else:
        done.stdout += f"[{words}]\n"
