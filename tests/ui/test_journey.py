"""A team's day in a browser, on PostgreSQL: with turns run by the page, and by Temporal workers."""

import io
import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from PIL import Image

from legionpy import Agent
from legionpy._ui.desk import LocalDesk
from support.browser import missing
from support.temporal import ObedientModel, TemporalMissing, TemporalServer, Worker, script
from support.ui import served, until, words

pytestmark = pytest.mark.browser

DESK = """
import os, signal

def refund(amount: int, note: str = "") -> str:
    with open(__file__ + ".paid", "a") as ledger:
        print(amount, file=ledger)
    return f"paid by {os.getpid()}"

def notify(victim: int) -> None:
    if os.getpid() == victim:
        os.kill(victim, signal.SIGKILL)
"""
SETTINGS = """
[tools.{module}]
name = "desk"
needs_approval = ["refund"]
"""
DIES = """
import os, sys
from legionpy import Agent
task = sys.argv[1].replace("PID", str(os.getpid()))
Agent.from_config("legionpy.toml").conversation("killed").send(task, key="once")
"""
ANALYSIS = """
import csv
rows = list(csv.DictReader(open("ventes é.csv")))
open("report.html", "w").write("<body onload=localStorage.ran=1>")
open("chart.png", "wb").write(open("plot.png", "rb").read())
print("wide " * 100)
note = "**Up**\\n\\n|a|b|\\n|-|-|\\n|1|2|\\n\\n<b>x</b> [j](javascript:x) ![i](http://127.0.0.1:9/i)"
final_answer({"note": note, "rows": rows})
"""


class Team:
    def __init__(self, page, expect, visitor, ledger):
        self.page, self.expect, self.visitor, self._ledger = page, expect, visitor, ledger
        page.clock.install()
        page.goto(visitor.url)

    @property
    def paid(self):
        return sorted(map(int, self._ledger.read_text().split())) if self._ledger.exists() else []

    def go(self, address):
        self.page.goto(self.visitor.home + address)

    def press(self, name, within=None):
        """Skips the time that a button rests, and presses again if it moved just then."""
        button = (within or self.page).get_by_role("button", name=name, exact=True)
        for _ in range(5):
            button.scroll_into_view_if_needed()
            self.page.clock.run_for(1400)
            button.click()
            if not self.page.get_by_text("was ignored").count():
                return
        raise AssertionError(f"{name} was never taken")

    def sees(self, selector, text):
        self.expect(self.page.locator(selector).filter(has_text=text).first).to_be_visible()

    def download(self, link):
        with self.page.expect_download() as download:
            link.click()
        return download.value.suggested_filename, Path(download.value.path()).read_bytes()


def an_analyst_sends_files_and_reads_tables(team):
    page, expect = team.page, team.expect
    Image.new("RGB", (600, 900)).save(plot := io.BytesIO(), "PNG")
    files = {"ventes é.csv": "city,sales\nZürich,=1+1\n".encode(), "plot.png": plot.getvalue()}
    page.get_by_label("Attach files").set_input_files(
        [{"name": name, "mimeType": "text/html", "buffer": data} for name, data in files.items()]
    )
    page.get_by_label("Start a conversation").fill(script(ANALYSIS))
    page.keyboard.press("Control+Enter")
    answer = page.locator(".ending")
    expect(answer.locator("td")).to_have_text(["1", "2", "Zürich", "=1+1"])
    expect(answer.locator("strong")).to_have_text("Up")
    assert answer.locator(".markdown :is(b, a, img)").count() == 0
    assert page.locator(".wide pre").evaluate("pre => pre.scrollWidth > 2 * pre.clientWidth")
    expect(page.get_by_alt_text("Picture 1")).to_have_js_property("naturalHeight", 900)
    expect(page.get_by_label("Send a message")).to_be_in_viewport()

    table = team.download(answer.get_by_text("Download CSV"))
    assert table == ("answer.csv", "\ufeffcity,sales\r\nZürich,'=1+1\r\n".encode())
    assert team.download(page.get_by_role("link", name="ventes")) == next(iter(files.items()))
    report = answer.get_by_role("link", name="report.html")
    report.evaluate("link => link.removeAttribute('download')")  # as if its address were opened
    assert team.download(report) == ("report.html", b"<body onload=localStorage.ran=1>")
    assert page.evaluate("localStorage.ran") is None

    page.get_by_label("Send a message").fill(script("final_answer('返' + '金 in Genève')"))
    page.keyboard.press("Control+Enter")
    team.sees(".ending", "返金")


def a_lead_works_through_all_that_waits(team):
    page, expect, start = team.page, team.expect, team.visitor.start
    edited = start(script("final_answer(desk.refund(100, 'Broken'))"))
    start(script("final_answer(parallel(desk.refund, [1, 2]))"))
    start(script("final_answer(desk.refund(3))"))
    start(script("final_answer([desk.refund(n) for n in (10, 11, 12)])"))
    team.go("waiting")
    page.get_by_label("Deciding as").fill("Ana")
    expect(page.locator(".pending")).to_have_count(5)

    card = page.locator(".pending", has_text="amount=100")
    expect(card).to_contain_text("desk.refund")
    card.get_by_text("Edit the arguments").click()
    expect(card.get_by_role("button", name="Approve", exact=True)).to_be_hidden()
    card.get_by_label("amount").fill("40.5")
    team.press("Approve as edited", card)
    team.sees(".edit .problem", "still pending")
    card.get_by_label("amount").fill("40")
    team.press("Approve as edited", card)
    expect(page.locator(".pending")).to_have_count(4)

    card = page.locator(".pending").filter(has=page.get_by_text("amount=10", exact=True))
    page.get_by_label("Select all").check()
    card.get_by_label("Select").uncheck()
    team.press("Approve 3 selected")
    expect(page.locator(".pending")).to_have_count(1)
    card.get_by_text("Approve the rest too").click()
    team.press("Approve this and the rest")
    until(lambda: len(team.paid) == 7)
    assert team.paid == [1, 2, 3, 10, 11, 12, 40]

    team.go("decided")
    team.sees(".decisions li", "edited from (amount=100)")
    team.sees(".decisions li", "with the rest of its step by Ana")
    expect(page.locator(".decisions li", has_text="by Ana")).to_have_count(5)
    return edited


def a_stray_key_cancels_nothing_and_a_cancelled_step_says_what_stands(team):
    page, expect = team.page, team.expect
    id = team.visitor.start(script("desk.refund(20)\ndesk.refund(21)"))
    team.go(f"conversation?id={id}")
    team.press("Approve")
    team.sees(".pending", "amount=21")
    page.clock.run_for(1400)
    page.keyboard.press("Tab")
    focused = page.evaluate("document.activeElement.ariaLabel ?? document.activeElement.innerText")
    assert focused in ("Approve", "Send a message")  # by whether the next call had come yet
    page.get_by_role("button", name="Cancel the turn").focus()
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Keep it")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.get_by_role("alertdialog")).to_be_hidden()
    assert "Approve desk.refund?" in words(team.visitor.page(id))

    page.get_by_role("button", name="Cancel the turn").click()
    page.get_by_role("button", name="Yes, cancel it").click()
    expect(page.locator(".effects")).to_contain_text("their effects stand")
    expect(page.locator(".effects li")).to_have_text(["desk.refund(amount=20)"])
    assert 21 not in team.paid


def a_killed_turn_is_found_and_resumed(team, dying):
    page, expect = team.page, team.expect
    assert dying.wait() == -signal.SIGKILL
    team.go("?status=interrupted")
    expect(page.locator("tbody .status")).to_have_text(["interrupted"])
    page.locator("tbody a").click()
    expect(page.locator(".effects h4").first).to_contain_text("Outcome unknown")
    expect(page.locator(".effects li")).to_have_text(
        [f"desk.notify(victim={dying.pid})", "desk.notify(victim=0)"]
    )
    team.press("Resume")
    team.sees(".ending", "Checked")

    team.go("")
    page.get_by_label("Search").fill("geneve 返金 zürich")
    expect(page.locator("tbody tr")).to_have_count(1)


@pytest.fixture
def temporal(monkeypatch):
    for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
        monkeypatch.delenv(name)
    try:
        server = TemporalServer()
    except TemporalMissing as reason:
        missing(str(reason))
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("TEMPORAL_ADDRESS", server.address)
    with server:
        yield server


@pytest.mark.parametrize("runner", ["page", pytest.param("workers", marks=pytest.mark.cluster)])
def test_a_day_of_a_team(runner, page, expect, postgres_url, tmp_path, request):
    module = f"desk_of_{runner}"
    (tmp_path / f"{module}.py").write_text(DESK)
    with ExitStack() as stack:
        model = stack.enter_context(ObedientModel())
        settings = f'store = "{postgres_url}"\n{model.setting}{SETTINGS.format(module=module)}'
        (tmp_path / "legionpy.toml").write_text(settings)
        agents = {"agent": stack.enter_context(Agent.from_config(tmp_path / "legionpy.toml"))}
        task = script("desk.notify(0)\ndesk.notify(PID)", "final_answer('Checked')")
        command = [sys.executable, "-c", DIES, task]
        dying = stack.enter_context(subprocess.Popen(command, cwd=tmp_path))
        desk, worker = LocalDesk(agents), None
        if runner == "workers":
            from legionpy._ui.queue_desk import QueueDesk

            address = request.getfixturevalue("temporal").address
            desk = QueueDesk(agents, "legionpy")
        visitor = stack.enter_context(served(agents["agent"].store, desk=desk))
        team = Team(page, expect, visitor, tmp_path / f"{module}.py.paid")
        if runner == "workers":  # a page that was opened before any worker began it can decide
            team.go("conversation?id=" + visitor.start(script("desk.refund(99)")))
            team.sees(".queued", "Waiting for a worker")
            stack.callback((worker := Worker(tmp_path, address)).kill)
            team.press("Deny")
            team.sees(".call", "denied")
            team.go("")

        an_analyst_sends_files_and_reads_tables(team)
        edited = a_lead_works_through_all_that_waits(team)
        visitor.sees(edited, f"Answer paid by {worker.pid if worker else os.getpid()}")
        a_stray_key_cancels_nothing_and_a_cancelled_step_says_what_stands(team)
        a_killed_turn_is_found_and_resumed(team, dying)

        if worker:  # another would take this turn up, so nobody has to resume it
            id = visitor.start(script(f"desk.notify({worker.pid})"))
            assert worker.exit_code() == -signal.SIGKILL
            team.go(f"conversation?id={id}")
            team.sees(".working", "Waiting for a worker to go on")
            team.go(f"?q={id}")
            expect(page.locator("tbody .status")).to_have_text(["queued"])
