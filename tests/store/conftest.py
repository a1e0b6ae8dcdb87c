import contextlib

import pytest

from legionpy.stores import open_store
from support.stores import Child


@pytest.fixture
def opened():
    """Like `open_store`, and closes the stores after the test."""
    with contextlib.ExitStack() as stack:
        yield lambda url, **options: stack.enter_context(
            contextlib.closing(open_store(url, **options))
        )


@pytest.fixture
def store(opened, store_url):
    # No test waits for this lease, so whatever is freed was freed for another reason.
    return opened(store_url, lease_seconds=3600)


@pytest.fixture
def spawn():
    with contextlib.ExitStack() as stack:
        yield lambda code, url: stack.enter_context(contextlib.closing(Child(code, url)))
