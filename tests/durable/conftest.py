import contextlib

import pytest

from legionpy import Agent
from legionpy.stores import open_store
from support.bank import Bank


@pytest.fixture
def store():
    with contextlib.closing(open_store("sqlite:///:memory:")) as store:
        yield store


@pytest.fixture
def start(store):
    """Makes agents that share a store and nothing else, as two processes would."""
    with contextlib.ExitStack() as stack:

        def start(model, *tools, **options):
            agent = Agent(model, tools=tools, **{"store": store, **options})
            return stack.enter_context(agent)

        yield start


@pytest.fixture
def bank():
    return Bank()
