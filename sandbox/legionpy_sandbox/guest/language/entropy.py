"""Derives all of the process's randomness from one seed, so that a replay draws the same."""

import hashlib
import operator
import os
import random
import sys
import uuid
from typing import Any

from legionpy_sandbox.guest.language.clock import CLOCK

_GREGORIAN_TO_UNIX = 0x01B21DD213814000  # in the 100 ns units of a version 1 UUID
_seed_generator = random.Random.seed


class Draws:
    count = 0


def install(seed: bytes) -> None:
    Draws.count = 0

    def stream(label: bytes, size: int) -> bytes:
        return hashlib.shake_256(b"%b:%b" % (label, seed)).digest(size)

    def urandom(size: int, /) -> bytes:
        if operator.index(size) < 0:
            raise ValueError("negative argument not allowed")
        Draws.count += 1
        return stream(b"%d" % (Draws.count - 1), size)

    # SystemRandom, secrets, uuid4 and numpy's default_rng() all draw from one of these two.
    os.urandom = vars(random)["_urandom"] = urandom
    random.seed(int.from_bytes(stream(b"random", 32)))
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed(memoryview(stream(b"numpy", 32)).cast("I").tolist())


def patch_random() -> None:
    """Without a seed, `Random` would ask the kernel directly."""

    def seed(self: random.Random, a: Any = None, version: int = 2) -> None:
        _seed_generator(self, int.from_bytes(os.urandom(32)) if a is None else a, version)

    random.Random.seed = seed  # type: ignore[method-assign]
    random.seed = vars(random)["_inst"].seed


def uuid1(node: int | None = None, clock_seq: int | None = None) -> uuid.UUID:
    """On the recorded clock, with a random node in place of the machine's address."""
    noise = int.from_bytes(os.urandom(8))
    node = noise >> 16 | 1 << 40 if node is None else node
    sequence = (noise if clock_seq is None else clock_seq) & 0x3FFF
    ticks = CLOCK.microseconds() * 10 + _GREGORIAN_TO_UNIX
    time_fields = (ticks & 0xFFFFFFFF, ticks >> 32 & 0xFFFF, ticks >> 48 & 0x0FFF)
    return uuid.UUID(fields=(*time_fields, sequence >> 8, sequence & 0xFF, node), version=1)
