import os

import pytest

from legionpy import Sandbox
from support.unjailed import Runner


@pytest.fixture(scope="session")
def unjailed():
    if not hasattr(os, "fork"):
        pytest.skip("the reference runner forks")
    runner = Runner()
    yield runner
    runner.close()


@pytest.fixture
def box():
    with Sandbox() as sandbox:
        yield sandbox
