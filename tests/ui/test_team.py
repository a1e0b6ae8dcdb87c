"""Files, stopped steps, and the lists that reach across conversations."""

from contextlib import closing, contextmanager
from itertools import takewhile

import pytest

from legionpy import Agent, File, Hook, Limits, NeedsApproval, Usage, tool
from legionpy.models import Reply
from legionpy.stores import Progress, Store, open_store
from legionpy.testing import ScriptedModel
from legionpy_tools import Subagents
from support.stores import sql
from support.ui import HOSTILE, addresses, obedient, served, until, words


@pytest.fixture
def store(tmp_path):
    with closing(open_store(tmp_path / "runs.db")) as store:
        yield store


def effects(page):
    return words(page.partition('class="effects"')[2].partition("</article>")[0])


def upload(visitor, id, *files):
    return visitor.http.post(
        f"{visitor.home}act?verb=send&id={id}",
        data={"key": "k", "text": "Look"},
        files=[("files", file) for file in files],
        headers={"Origin": visitor.origin},
    )


def test_uploads_are_bounded_and_downloads_are_inert(store):
    small = Agent(obedient(), store=store, limits=Limits(disk_mb=1))
    with small, served(store, small) as visitor:
        small.conversation("c").send("Hello")
        small.conversation("other").send("Hello")
        for file, status, message in (
            (("big", b"x" * 4 * 2**20), 413, "over 1.0 MB"),
            (("big", b"x" * (2**20 + 1)), 400, "over its limit"),
            (("../up", b"x"), 400, "Rename it"),
        ):
            refused = upload(visitor, "c", file)
            assert (refused.status_code, message in refused.text) == (status, True)
        data = b"<svg onload='x'/>" * 20_000
        for _ in range(2):
            assert upload(visitor, "c", ("e\u0301.svg", data), ("b.png", data)).status_code == 303
        assert len(small.conversation("c").results()) == 2
        svg, png = (each for each in addresses(visitor.page("c")) if each.startswith("file?"))
        response = visitor.get(svg)
        assert response.content == data
        assert response.headers["content-type"] == "application/octet-stream"
        assert response.headers["content-disposition"] == "attachment; filename*=UTF-8''%C3%A9.svg"
        assert response.headers["content-security-policy"].startswith("sandbox;")
        assert visitor.get(png.replace("file?", "picture?")).status_code == 404
        assert visitor.get(svg.replace("id=c", "id=other")).status_code == 404
        sql(f"sqlite:///{store.database.name}", "DELETE FROM legionpy_pieces WHERE position = 1")
        assert "missing from the store" in visitor.get(svg).text


@pytest.mark.slow
def test_a_stopped_step_says_which_effects_stand(store):
    class Books:
        def look(self): ...
        def pay(self, amount): ...
        def bounce(self):
            raise ValueError

        @contextmanager
        def batch(self):
            yield

    books = tool(Books(), read_only=["look"])
    code = """do Books.look()
Subagents.run('clerk', 'do Books.look(); Books.pay(1)')
try: Books.bounce()
except ValueError: pass
for n in range(30): Books.pay(2)
with Books.batch():
    Books.pay(3)
    while True: pass"""
    with (
        Agent(obedient(), "clerk", [books]) as clerk,
        Agent(
            obedient(), tools=[books, Subagents([clerk])], store=store, limits=Limits(seconds=1)
        ) as agent,
        served(store) as visitor,
    ):
        agent.conversation("c").send(code)
        page = visitor.page("c")
        # As if its process had died just as the sub-agent finished.
        log = store.read("c")
        started = next(n for n, entry in enumerate(log) if b'"ChildStarted"' in entry)
        with closing(store.acquire("killed", agent="agent", identity=None)) as writer:
            writer.append(log[: started + 1], Progress("running"))
            assert "Working" in visitor.page("killed") and not effects(visitor.page("killed"))
        killed = visitor.page("killed")
    stands, failed, inside = effects(page).split("These calls ")[1:]
    assert "effects stand: Books.pay(amount=1) by a sub-agent Books.pay(amount=2)" in stands
    assert "11 more calls of Books.pay" in stands and "look" not in effects(page)
    assert "Books.bounce()" in failed and "Books.pay(amount=3)" in inside
    assert effects(killed).endswith("effects stand: Books.pay(amount=1) by a sub-agent")
    assert "This turn was interrupted" in killed


@pytest.mark.slow
def test_all_that_waits_is_in_one_list(store):
    class Careful(Hook):
        def before_call(self, call):
            if call.name == "send":
                raise NeedsApproval(f"Over the limit. {HOSTILE}")

    sent = []

    def send(to: str, attachment: File | None = None):
        sent.append(to)

    with (
        Agent(obedient(), "clerk", [send], hooks=[Careful()]) as clerk,
        Agent(obedient(), tools=[send, Subagents([clerk])], hooks=[Careful()], store=store) as boss,
        served(store, boss) as visitor,
    ):
        with closing(store.acquire("damaged", agent="agent", identity=None)) as writer:
            writer.append([b'{"type":"ModelReplied"}'], Progress("paused"))
        calls = {
            "a/b %41": "open('f.txt', 'w').write('Read me'); send('ann', 'f.txt')",
            "late": "send('bo')",
            "parent": "Subagents.run('clerk', 'do send(\"cy\")')",
        }
        held = {id: boss.conversation(id).send(f"do {c}").pending[0] for id, c in calls.items()}
        page = visitor.get("waiting").text
        assert words(page).count("Over the limit.") == 3 and "<script>doc" not in page
        assert "to='cy'" in words(page) and "From a sub-agent" in page and "be read" in page
        (attachment,) = (each for each in addresses(page) if each.startswith("file?"))
        assert visitor.get(attachment).text == "Read me"

        boss.conversation("late").deny(held["late"].id, "Not today", by="Di")
        ticked = [value for value in addresses(page, "value") if "/" in value]
        refused = words(visitor.press(page, "several", call=ticked, by="Ed").text)
        assert "Approved 2 of 3" in refused and "denied by Di" in refused
        until(lambda: len(sent) == 2)
        assert sorted(sent) == ["ann", "cy"]
        assert "No call is ticked" in visitor.press(page, "several").text

        visitor.sees("parent", "Answer")
        boss.conversation("parent").fork()
        decided = words(visitor.get("decided").text)
    assert decided.count("approved by Ed") == 2 and "“Not today”" in decided


def test_a_letter_is_read_by_its_lines_and_hides_no_edit(store):
    def mail(body: str, to: str): ...

    asking = Agent(obedient(), tools=[tool(mail, needs_approval=True)], store=store)
    with asking, served(store, asking) as visitor:
        asking.conversation("c").send("do mail('Hello,\\nto=bo\\n' + 'x' * 500, 'ann')")
        page = visitor.page("c")
        assert "body= │ Hello, │ to=bo │ xxx" in words(page) and "no approval rule" not in page
        with Agent(obedient(), tools=[mail], store=store) as lax, served(store, lax) as other:
            assert "no approval rule" in other.page("c")
            assert "no approval rule" in other.get("waiting").text
        visitor.press(page, "edit", **{"argument.to": "cy"})
        visitor.sees("c", "edited from (to='ann')")
        assert "xxx…, to='cy')" in words(visitor.get("decided").text)


def test_a_history_and_a_fork_are_listed_searched_and_shown(store):
    history = [
        {"role": "user", "content": "My kettle leaks"},
        {"role": "assistant", "content": "Try **descaling** it."},
    ]
    model = ScriptedModel(lambda _: Reply("Sorry.", usage=Usage(1, 1, cost=0.5)))
    with Agent(model, store=store) as agent, served(store, agent) as visitor:
        chat = agent.conversation("moved", history=history)
        page = visitor.page("moved")
        assert "<strong>descaling</strong>" in page and "verb=send" in page
        chat.send("Still dripping")
        fork = chat.fork()
        chat.send("Goodbye")
        listed = words(visitor.get(q="dripping descaling").text)
        assert fork.id in listed and "moved done 2 4 $1.00" in listed
        assert fork.id not in visitor.get(q="goodbye").text
        page = words(visitor.page(fork.id))
        assert "Forked from moved" in page and "kettle" in page and "Answer Sorry." in page


def test_a_store_with_only_the_protocol_serves_every_page(store, till):
    class Own:
        pass

    for name in ("acquire", "read", "info", "find", "delete", "close"):
        setattr(Own, name, staticmethod(getattr(store, name)))
    own = Own()
    assert isinstance(own, Store)
    offered = tool(till, only=["pay"], needs_approval=["pay"])
    with Agent(obedient(), tools=[offered], store=own) as agent, served(own, agent) as visitor:
        agent.conversation("c").send("Keep this", files=[File("a.txt", "kept")])
        agent.conversation("c").send("do final_answer(Till.pay(1))")
        visitor.press(visitor.get("waiting").text, "edit", by="Ana", **{"argument.amount": "2"})
        page = visitor.sees("c", "Answer paid")
        assert till.paid == [2] and "approved by Ana" in words(visitor.get("decided").text)
        assert visitor.get(next(a for a in addresses(page) if "file?" in a)).text == "kept"
        with closing(store.acquire("lost", agent="agent", identity=None)) as writer:
            log = takewhile(lambda entry: b'"ModelReplied"' not in entry, store.read("c"))
            writer.append([*log], Progress("running"))
        assert "Last heard of" in visitor.page("lost") and "verb=resume" in visitor.page("lost")
