"""A tab that notices its page's faults."""

import os
from contextlib import closing, contextmanager

import pytest


def missing(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


@contextmanager
def opened(browser, **options):
    """Fails a test in which the script threw, or the page broke its own policy."""
    faults = []

    def threw(error):
        faults.append(error)

    def logged(message):
        if "Content Security Policy" in message.text:
            faults.append(message.text)

    with closing(browser.new_page(viewport={"width": 1000, "height": 700}, **options)) as tab:
        tab.set_default_timeout(25_000)
        tab.on("pageerror", threw)
        tab.on("console", logged)
        yield tab
    assert faults == []
