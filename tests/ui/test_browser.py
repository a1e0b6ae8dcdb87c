from contextlib import closing
from itertools import product

import pytest

from legionpy import Agent
from legionpy.stores import Progress
from support.browser import opened
from support.ui import HOSTILE, obedient, served, until

pytestmark = pytest.mark.browser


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

    expect(page.get_by_role("button", name="Approve")).to_be_enabled()
    page.get_by_role("button", name="Approve").press("Enter")
    expect(page.locator(".pending")).to_contain_text("amount=6")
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


def test_the_page_follows_a_run_past_a_chart_until_the_reader_leaves(page, expect, visitor, agent):
    lines = "do print('line\\n' * 20)"
    with Agent(obedient(), "plotter", allow=["matplotlib"], store=agent.store) as plotter:
        chat = plotter.conversation()
        chat.send(lines)
        page.goto(f"{visitor.url}&id={chat.id}")
        page.keyboard.press("End")
        end, late = page.get_by_text("Read-only"), []
        expect(end).to_be_in_viewport()
        page.route("**/image?*", lambda route: late.append(route))
        chat.send("do import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()")
        expect(page.locator(".ending")).to_have_count(2)
        until(lambda: late or page.wait_for_timeout(10))
        late[0].continue_()
        expect(page.get_by_alt_text("Figure 1")).not_to_have_js_property("naturalWidth", 0)
        chat.send(lines)
        expect(page.locator(".ending")).to_have_count(3)
        expect(end).to_be_in_viewport()

        page.evaluate("scrollTo(0, 100)")
        chat.send(lines)
        expect(page.locator(".ending")).to_have_count(4)
        assert page.evaluate("scrollY") == 100


# Presses that were meant for another button

THREE = "do parallel(Till.pay, [1, 2, 3])"


class Hand:
    """Presses where it points, on a page whose time passes only when told, whatever the load."""

    def __init__(self, page, expect, visitor, agent):
        self.page, self.expect, self.visitor = page, expect, visitor
        self.chat = agent.conversation()
        page.set_viewport_size({"width": 1000, "height": 1300})
        self.wait = page.clock.run_for

    def open(self, task=THREE, rest=2000):
        pending = self.chat.send(task).pending
        self.page.goto(f"{self.visitor.url}&id={self.chat.id}")
        self.wait(rest)
        return pending

    @property
    def sent(self):
        return self.page.evaluate("sent")

    def button(self, name):
        return self.page.get_by_role("button", name=name).first

    def point_at(self, name):
        box = self.button(name).bounding_box()
        self.page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)

    def click(self, count=1):
        self.page.mouse.down(click_count=count)
        self.page.mouse.up(click_count=count)

    def sees(self, text):
        """Lets the page ask for news, and stops the time as soon as it has them."""
        main = self.page.locator("main")
        until(lambda: text in main.inner_text() or self.wait(100), pause=0.01)

    def was_ignored(self, sent):
        assert self.sent == sent
        self.expect(self.page.get_by_text("was ignored")).to_be_in_viewport()


@pytest.fixture(scope="module")
def still_page(browser):
    with opened(browser) as page:
        page.add_init_script("sent = 0; addEventListener('submit', () => sent++)")
        page.clock.install(time=0)
        page.clock.pause_at(3600)
        yield page


@pytest.fixture
def hand(still_page, expect, visitor, agent, till):
    return Hand(still_page, expect, visitor, agent)


def test_no_click_of_a_burst_lands_on_the_card_that_slides_in(hand, expect):
    hand.open("do parallel(Till.pay, range(7))")
    for sent, (gap, name) in enumerate(product((50, 350, 1000), ("Approve", "Deny")), 1):
        hand.point_at(name)
        hand.click()
        hand.sees(f"{7 - sent} waiting")
        for _ in range(2):
            hand.wait(gap)
            hand.point_at(name)
            hand.click()
            hand.was_ignored(sent)
        expect(hand.button(name)).to_be_disabled()
        hand.wait(1300)


def test_a_deliberate_click_works_after_an_ignored_one(hand, expect):
    hand.open(rest=0)  # the click before this one may have loaded the page
    hand.point_at("Approve")
    hand.click()
    hand.was_ignored(sent=0)
    hand.wait(1100)
    hand.page.mouse.down()  # on a button that wakes before it is let go
    hand.wait(500)
    hand.page.mouse.up()
    hand.was_ignored(sent=0)
    hand.wait(1300)
    hand.click(count=2)  # a double click, by a system that is set to allow slow ones
    hand.was_ignored(sent=0)
    hand.wait(1300)
    expect(hand.button("Approve")).to_be_enabled()
    hand.click()
    hand.sees("2 waiting")
    assert hand.sent == 1 and hand.page.get_by_text("was ignored").count() == 0


def test_a_card_that_moves_up_when_another_person_decides_takes_no_press(hand):
    first, *_ = hand.open()
    hand.chat.deny(first.id)
    hand.sees("2 waiting")
    hand.wait(800)
    hand.point_at("Approve")
    hand.click()
    hand.was_ignored(sent=0)
    hand.button("Approve").press("Enter")
    hand.was_ignored(sent=0)
    hand.page.get_by_label("Reason").first.fill("Typed for this very card")
    hand.page.keyboard.press("Enter")
    assert hand.sent == 1


def test_a_page_that_grows_takes_no_click_on_what_it_pushed_aside(hand):
    hand.open()
    hand.page.evaluate("document.querySelector('h1').style.height = '6rem'")  # as an image loads
    hand.point_at("Approve")
    hand.click()
    hand.was_ignored(sent=0)


def test_a_jump_is_waited_out_but_not_the_readers_own_scrolling(hand):
    hand.page.set_viewport_size({"width": 1000, "height": 400})
    hand.open()
    hand.page.get_by_text("3 waiting for you").click()
    hand.point_at("Approve")
    hand.click()
    hand.was_ignored(sent=0)
    hand.wait(1300)
    hand.page.evaluate("scrollBy(0, -50)")
    hand.point_at("Approve")
    hand.click()
    assert hand.sent == 1


def test_cancel_stays_usable_while_the_page_scrolls_itself(hand, visitor, till):
    id = visitor.start("do Till.wait()\nTill.pay(1)")
    visitor.sees(id, "Till.wait() running")
    hand.page.set_viewport_size({"width": 1000, "height": 450})
    hand.page.goto(f"{visitor.url}&id={id}")
    hand.page.evaluate("scrollTo(0, document.documentElement.scrollHeight)")
    hand.wait(2000)
    till.released.set()
    hand.sees("1 waiting")
    hand.point_at("Approve")
    hand.click()
    hand.was_ignored(sent=0)
    hand.button("Cancel the turn").click()
    hand.point_at("Yes, cancel it")
    hand.click()
    assert hand.sent == 1
    hand.sees("The turn was cancelled.")


def test_a_double_click_on_answer_does_not_decline_or_answer_the_next_question(hand):
    hand.open("do Human.ask('First?')\nHuman.ask('Sec' + 'ond?')")
    hand.page.get_by_label("Your answer").fill("One\nTwo\nThree\nFour")  # which moves the button
    hand.point_at("Answer")
    hand.click()
    hand.sees("The agent asks\n\nSecond?")
    hand.wait(1000)
    for name in ("Answer", "Decline"):
        hand.point_at(name)
        hand.click()
        hand.was_ignored(sent=1)


def test_enter_pressed_twice_or_held_acts_once(hand):
    hand.open()
    hand.button("Approve").focus()
    hand.page.keyboard.down("Enter")
    hand.sees("→ paid")
    hand.wait(2000)
    hand.button("Approve").focus()  # as Tab would, with Enter still down
    hand.page.keyboard.down("Enter")
    hand.was_ignored(sent=1)
    hand.page.keyboard.up("Enter")
    hand.wait(1300)
    hand.page.keyboard.press("Enter")
    hand.sees("1 waiting")
    hand.wait(1000)
    hand.page.keyboard.press("Enter")
    assert hand.sent == 2


def test_with_no_script_a_second_click_is_refused(browser, expect, visitor, agent, monkeypatch):
    chat = agent.conversation()
    chat.send(THREE)
    with opened(browser, java_script_enabled=False) as page:

        def approve():
            page.get_by_role("button", name="Approve").first.click()

        page.goto(f"{visitor.url}&id={chat.id}")
        monkeypatch.setattr("legionpy._ui.actions._REST", 0)
        approve()
        expect(page.locator(".pending")).to_have_count(2)
        with monkeypatch.context() as patch:  # however long a busy machine takes over the click
            patch.setattr("legionpy._ui.actions._REST", 600)
            approve()
            expect(page.locator("main")).to_contain_text("was ignored")
        assert page.get_by_role("button").count() == 0  # for a third click to land on
        page.go_back()
        expect(page.locator(".pending")).to_have_count(2)
        approve()
        expect(page.locator(".pending")).to_have_count(1)
