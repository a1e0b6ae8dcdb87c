import os
import shutil
from contextlib import closing

import pytest

from legionpy import Agent
from legionpy.stores import Progress
from support.ui import HOSTILE, obedient, served

pytestmark = pytest.mark.browser

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
]


def missing(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


@pytest.fixture(scope="module")
def expect():
    try:
        from playwright.sync_api import expect
    except ImportError:
        missing("Playwright is not installed.")
    expect.set_options(timeout=60_000)
    return expect


@pytest.fixture(scope="module")
def tab(expect):
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        missing("There is no chromium on PATH: run scripts/services.")
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=chromium, args=QUIET)) as browser,
    ):
        tab = browser.new_page()
        tab.set_default_timeout(60_000)
        yield tab


@pytest.fixture
def page(tab):
    """Fails a test in which the script threw, or the page broke its own policy."""
    faults = []

    def threw(error):
        faults.append(error)

    def logged(message):
        if "Content Security Policy" in message.text:
            faults.append(message.text)

    tab.on("pageerror", threw)
    tab.on("console", logged)
    tab.set_viewport_size({"width": 1000, "height": 700})
    yield tab
    tab.remove_listener("pageerror", threw)
    tab.remove_listener("console", logged)
    assert faults == []


def test_a_run_is_started_watched_and_approved_by_keyboard(page, expect, visitor, till):
    page.goto(visitor.url)
    page.get_by_label("Start a conversation").fill(
        "do Till.echo('first')\nTill.wait()\nTill.pay(5)\nfinal_answer(Till.pay(6))"
    )
    page.keyboard.press("Control+Enter")
    expect(page.locator(".call", has_text="Till.wait")).to_contain_text("running")

    first = page.locator(".call").first
    first.locator("summary").press("Enter")
    box = page.get_by_label("Send a message")
    box.fill("Half a tho")
    till.released.set()
    expect(page.locator(".pending")).to_contain_text("amount=5")
    expect(first).to_have_attribute("open", "")
    page.keyboard.type("ught")
    expect(box).to_have_value("Half a thought")
    assert page.title().startswith("(1)") and till.paid == []

    expect(page.locator(".pending[inert]")).to_have_count(0)
    page.get_by_role("button", name="Approve").press("Enter")
    expect(page.locator(".pending:not([inert])")).to_contain_text("amount=6")
    page.get_by_label("Reason").fill("Once is enough")
    page.keyboard.press("Enter")
    expect(page.locator(".ending")).to_contain_text("Finished.")
    expect(page.locator(".labelled.failure").last).to_contain_text("Once is enough")
    expect(page.locator(".pending")).to_have_count(0)
    assert till.paid == [5]

    page.reload()
    expect(box).to_have_value("Half a thought")
    page.get_by_role("button", name="Send").click()
    expect(page.locator(".task").last).to_contain_text("Half a thought")
    expect(box).to_have_value("")


def test_a_sub_agent_is_watched_inside_its_parent(page, expect, visitor, agent, till):
    task = "do final_answer(Subagents.run('clerk', 'do final_answer(Till.pay(9))'))"
    page.goto(f"{visitor.url}&id={agent.run(task).conversation_id}")
    expect(page.locator(".child .call")).to_contain_text("waiting")
    page.get_by_role("button", name="Approve").click()
    expect(page.locator(".child .ending")).to_contain_text("paid")
    assert till.paid == [9]


def test_nothing_typed_is_lost_to_another_writer_or_a_stopped_server(page, expect, agent):
    chat = agent.conversation()
    asked = chat.send("do Human.ask('Which?')")
    with (
        Agent(obedient(), tools=agent.tools, store=agent.store) as own,
        served(agent.store, own) as visitor,
    ):
        page.goto(f"{visitor.url}&id={chat.id}")
        page.get_by_label("Your answer").fill("A careful answer")
        chat.answer(asked.pending[0].id, "A quick one")
        expect(page.locator(".ending")).to_contain_text("Finished.")
        expect(page.locator(".pending")).to_contain_text("no longer waiting")
        expect(page.get_by_label("Your answer")).to_have_value("A careful answer")
    expect(page.locator("#connection")).to_contain_text("Can't reach")
    page.get_by_label("Send a message").fill("Still here")
    page.keyboard.press("Control+Enter")
    expect(page.locator(".composer .problem")).to_contain_text("Can't reach")
    expect(page.get_by_label("Send a message")).to_have_value("Still here")


def test_hostile_text_stays_text_and_fits_a_phone(page, expect, visitor, agent):
    chat = agent.conversation(identity=HOSTILE)
    chat.send(HOSTILE)
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(f"{visitor.url}&id={chat.id}")
    chat.send(f"do text = {HOSTILE!r} + 'w' * 300\nprint(Till.echo(text))\nfinal_answer(text)")
    chat.send("do Till.pay(1, text)")

    def check(shown):
        expect(page.locator(shown).last).to_contain_text('<script>document.title="run"</script>')
        assert page.locator("body :is(script, img, [onerror], [href^=javascript])").count() == 0
        assert "\u202e" not in page.content()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

    check(".pending")  # patched in
    check(".ending")
    page.get_by_label("Prompt of step 3").click()
    check(".message:nth-of-type(2)")
    page.goto(visitor.home + f"?q={chat.id}")
    check("tbody tr")


def test_the_list_is_live_and_searched_as_you_type(page, expect, visitor, agent):
    page.goto(visitor.url)
    page.keyboard.press("/")
    page.keyboard.type("needle")
    expect(page.get_by_text("No conversation matches.")).to_be_visible()
    with closing(agent.store.acquire("from-elsewhere", agent="other", identity=None)) as writer:
        writer.append([b"{}"], Progress("running", "A needle"))
        expect(page.locator("tbody tr")).to_contain_text(["running"])
        writer.append([b"{}"], Progress("done", tokens=1500))
        expect(page.locator("tbody tr")).to_contain_text(["1,500"])
    expect(page.get_by_label("Search")).to_be_focused()

    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(background) != light


def test_a_figure_is_drawn(page, expect, visitor, agent):
    with Agent(obedient(), "plotter", allow=["matplotlib"], store=agent.store) as plotter:
        result = plotter.run("do import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()")
    page.goto(f"{visitor.url}&id={result.conversation_id}")
    figure = page.get_by_alt_text("Figure 1")
    figure.scroll_into_view_if_needed()
    expect(figure).not_to_have_js_property("naturalWidth", 0)
