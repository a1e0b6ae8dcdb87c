"""What a model is told when a new worker couldn't take up where the last one stood."""

from legionpy._base.text import one_line
from legionpy_sandbox.spelling import first_few
from legionpy_sandbox.wire.checkpoint import is_variable

Told = tuple[str, None, str, str]  # the parts of a `Problem` after its type


def cannot_go_on(reason: str) -> Told:
    message = f"The sandbox was restarted, and this step can't be continued because {reason}."
    return message, None, "", "Write a new step for the work that is left."


def some_are_gone(names: list[str], reason: str) -> Told:
    shown = [n if is_variable(n) else f"what was set in {n[1:-1]}" for n in names]
    message = (
        f"The sandbox was restarted, and could not bring these back because {reason}. "
        f"Gone: {first_few([one_line(name, 80) for name in shown], 40)}."
    )
    hint = "The step was stopped. The other variables and the files are kept. Make these again."
    return message, None, "", hint
