"""How much of the host's memory a worker's values may take, and the refusal of those past it."""

from contextlib import AbstractContextManager, nullcontext
from hashlib import blake2b

from legionpy._base.limits import MEGABYTE, Limits
from legionpy._tools import LIGHT, Meter
from legionpy_sandbox import wire
from legionpy_sandbox.wire.protocol import Done, Problem

ADVICE = "Send less at once: filter it, sum it up or split it into batches."
_PER_MESSAGE_BYTE = 32  # more than rows of ordinary data take
_STEP_SHARES = 4
_TINY = 256


def allowance(limits: Limits) -> int:
    """For one value, and for the arguments of all the calls in progress."""
    return min(limits.memory_mb, _PER_MESSAGE_BYTE * limits.message_mb) * MEGABYTE


def is_tiny(data: bytes) -> bool:
    """Whether it isn't worth weighing: short, and with no tag that could stand for more."""
    return len(data) <= _TINY and data[:1] != b"\xc1"


def weight_of(data: bytes, what: str, limits: Limits, earlier: int = 0) -> int:
    """Raises WireError, worded for the model, if the host must not decode it.

    `earlier` is the weight of the step's other calls, which `Step.tool_calls` holds all at once.
    """
    most = allowance(limits)
    weight = wire.weigh(data, most)
    if weight > most:
        raise wire.WireError(
            f"{what} is too large: it would take over the limit of {most // MEGABYTE} MB of memory "
            "outside the sandbox, where each repeat of an object is a copy and a range is a list."
        )
    if earlier + weight > _STEP_SHARES * limits.memory_mb * MEGABYTE:
        raise wire.WireError(
            f"{what} was not made: together, the arguments of one step's calls may take "
            f"{_STEP_SHARES * limits.memory_mb:,} MB of memory. Go on in the next step."
        )
    return weight


def drop_heavy_value(done: Done, limits: Limits) -> None:
    """One that the host has no room for goes before it is stored or decoded."""
    try:
        if not is_tiny(done.value):
            weight_of(done.value, "the answer", limits)
    except wire.WireError as error:
        done.value = b""
        if done.finished:
            done.finished, done.text = False, None
            done.problem = Problem("ValueError", str(error), hint=ADVICE)


def withheld(data: bytes, reason: str = "") -> bytes:
    """What is recorded in place of refused arguments, so that no later reader decodes them."""
    return wire.refusal(blake2b(data, digest_size=16).digest(), reason)


def stands_for(recorded: bytes, data: bytes) -> bool:
    return recorded == data or recorded.startswith(withheld(data)[:-1])


def metered(weight: int, limits: Limits, passes: int = 1) -> AbstractContextManager[None]:
    """For decoding and validating a value of this weight."""
    return Meter(passes * allowance(limits)).running() if weight > LIGHT else nullcontext()


def metered_answer(data: bytes, limits: Limits) -> AbstractContextManager[None]:
    return metered(0 if is_tiny(data) else wire.weigh(data, LIGHT), limits)
