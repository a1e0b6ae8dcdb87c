import shutil
import threading
from contextlib import closing

import pytest

from legionpy import Agent, Tool, tool
from legionpy_tools import Human, Subagents
from support.browser import missing, opened
from support.ui import obedient, served


class Till(Tool):
    """Pays."""

    def __init__(self):
        self.paid, self.entered, self.released = [], threading.Event(), threading.Event()

    def pay(self, amount: int, note: str = "") -> str:
        self.paid.append(amount)
        return "paid"

    def echo(self, value):
        return value

    def fail(self, message: str):
        raise ValueError(message)

    def wait(self) -> str:
        self.entered.set()
        assert self.released.wait(90)
        return "released"


@pytest.fixture(scope="package")
def shared_till():
    return Till()


@pytest.fixture
def till(shared_till):
    shared_till.paid.clear()
    shared_till.entered.clear()
    shared_till.released.clear()
    yield shared_till
    shared_till.released.set()


@pytest.fixture(scope="package")
def agent(shared_till, tmp_path_factory):
    guarded = tool(shared_till, only=["pay", "echo", "fail", "wait"], needs_approval=["pay"])
    store = tmp_path_factory.mktemp("ui") / "runs.db"
    with (
        Agent(obedient(), "clerk", [guarded]) as clerk,
        Agent(obedient(), tools=[guarded, Human(), Subagents([clerk])], store=store) as agent,
    ):
        yield agent


@pytest.fixture(scope="package")
def visitor(agent):
    with served(agent.store, agent) as visitor:
        yield visitor


QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
]


@pytest.fixture(scope="package")
def expect():
    try:
        from playwright.sync_api import expect
    except ImportError:
        missing("Playwright is not installed.")
    expect.set_options(timeout=25_000)
    return expect


@pytest.fixture(scope="package")
def browser(expect):
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        missing("There is no chromium on PATH: run scripts/services.")
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=chromium, args=QUIET)) as browser,
    ):
        yield browser


@pytest.fixture
def page(browser):
    with opened(browser) as page:
        yield page
