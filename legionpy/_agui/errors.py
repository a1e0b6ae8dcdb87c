"""What a client is told when something goes wrong. It is a stranger, and not the operator."""

from legionpy._base.errors import BusyError, ConfigError, RateLimitError
from legionpy._engine.tracing import logger

FAILED = "The assistant could not answer. Try again later."


class Refusal(Exception):
    """Ends a run with `RUN_ERROR`. Its message is written for the person in the chat."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def shutting_down() -> Refusal:
    return Refusal("unavailable", "The server is shutting down. Try again in a moment.")


def refusal_for(error: BaseException) -> Refusal:
    """Any error that isn't the client's own doing may name a host, a path or a key."""
    match error:
        case Refusal():
            return error
        case BusyError():
            return Refusal("busy", "The conversation is busy. Try again in a moment.")
        case RateLimitError(retry_after=seconds):
            when = f"in {seconds:,.0f} seconds" if seconds else "later"
            return Refusal("rate_limit", f"You have used up your allowance. Try again {when}.")
    logger.error("An AG-UI run met an error.", exc_info=error)
    return Refusal("failed", FAILED)


def as_invalid(error: ConfigError) -> Refusal:
    """For an error about what the client has sent."""
    return Refusal("invalid", str(error))
