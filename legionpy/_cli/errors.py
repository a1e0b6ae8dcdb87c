"""Exit codes, and the one place where an error becomes a message."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import click

from legionpy._base.errors import (
    BusyError,
    ConfigError,
    LegionError,
    ModelError,
    NotFoundError,
    RateLimitError,
)
from legionpy._cli.terminal import say


class Exit(IntEnum):
    DONE = 0
    FAILED = 1
    BAD_INPUT = 2  # also what click gives a wrong command line
    LIMIT = 3
    PAUSED = 4
    MODEL = 5
    TRY_LATER = 6
    INTERRUPTED = 130


def exit_code(error: BaseException) -> Exit:
    match error:
        case KeyboardInterrupt() | click.Abort():
            return Exit.INTERRUPTED
        case ConfigError() | NotFoundError():
            return Exit.BAD_INPUT
        case ModelError():
            return Exit.MODEL
        case BusyError() | RateLimitError():
            return Exit.TRY_LATER
    return Exit.FAILED


def report(error: BaseException) -> None:
    if exit_code(error) is Exit.INTERRUPTED:
        message = "Interrupted."
    elif isinstance(error, LegionError | OSError):
        message = f"Error: {error}"
    else:
        message = f"Error: {type(error).__name__}: {error}\n`legionpy --debug ...` shows where."
    say(message)


@contextmanager
def reported(*, debug: bool) -> Iterator[None]:
    """Ends the process with one message and the fitting exit code if the block raises."""
    try:
        yield
    except (click.ClickException, click.exceptions.Exit, BrokenPipeError):
        raise  # click deals with these
    except (Exception, KeyboardInterrupt) as error:
        if debug:
            say(traceback.format_exc())
        report(error)
        sys.exit(exit_code(error))
