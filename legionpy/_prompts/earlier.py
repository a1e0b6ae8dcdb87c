"""How a model is shown the messages that a conversation was started from."""

from legionpy._journal.entries import Said
from legionpy._prompts.marking import as_data

NO_RESULT = "(No result was recorded.)"
BEGINNING = "[The conversation begins.]"
LATEST = "The last messages before the first turn. They are part of turn=0:"
_SPEAKERS = {"user": "the user", "assistant": "you", "system": "the application", "tool": "a tool"}


def left_out(kind: str) -> str:
    return f"[Left out: {kind}]"


def speaker_of(said: Said) -> str:
    return _SPEAKERS[said.role]


def text_of(said: Said) -> str:
    return f"{said.call}\n{said.text}" if said.call else said.text


def shown(said: Said) -> str:
    """Calls are told of in text. Those tools may be gone, and a model copies the form it sees."""
    if said.role == "tool":
        what = "A tool call that was made then, and its result" if said.call else "Data given then"
        return f"[{what}:]\n{as_data(text_of(said))}"
    return (
        f"[The application's note at that time:]\n{said.text}"
        if said.role == "system"
        else said.text
    )
