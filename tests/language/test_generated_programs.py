"""Seeded random programs give the same output in a sandbox as on CPython."""

import pytest

from legionpy import Limits, Sandbox
from support.generated_programs import Generator

SEEDS = [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 16))]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_generated_program_prints_what_it_prints_on_cpython(unjailed, seed):
    source = Generator(seed).functions(10)
    expected = unjailed.cpython(source)
    with Sandbox(limits=Limits(output_chars=1_000_000)) as box:
        step = box.run(source)
    assert (expected.error, step.error) == (None, None)
    assert step.stdout.splitlines() == expected.stdout.splitlines()
