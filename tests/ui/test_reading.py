import re
from contextlib import closing

import pytest

from legionpy import Agent, Image, Usage
from legionpy.models import Reply
from legionpy.stores import Progress
from legionpy.testing import ScriptedModel
from support.scripts import py
from support.ui import HOSTILE, addresses, served, words


def link_to(page, part):
    return next(address for address in addresses(page) if part in address)


def test_the_list_is_paged_searched_and_filtered(visitor, agent):
    for number in range(52):
        with closing(agent.store.acquire(f"listed-{number}", agent="a", identity=None)) as writer:
            status = "paused" if number == 7 else "done"
            writer.append([b"{}"], Progress(status, f"Ünique {number}%", tokens=1234))
    first = visitor.get(q="üNIQUE").text
    second = visitor.get(link_to(first, "page=2")).text
    titles = re.findall(r"Ünique \d+", first), re.findall(r"Ünique \d+", second)
    assert [len(page) for page in titles] == [50, 2]
    assert len({*titles[0], *titles[1]}) == 52
    paused = words(visitor.get(link_to(first, "status=paused")).text)
    assert re.findall(r"Ünique \d+", paused) == ["Ünique 7"]
    assert "paused 0 1,234" in paused
    assert "No conversation matches" in visitor.get(q="Ünique _").text
    assert "can&#39;t be read" in visitor.get("conversation", id="listed-7").text


def test_a_step_shows_its_code_calls_output_and_error(visitor, agent):
    code = "print(Till.echo({'a': [1, (2,)]}))\nTill.fail('no luck')"
    page = visitor.page(agent.run(f"do {code}").conversation_id)
    assert '<span class="name">print</span>' in page
    assert re.search(r'line faulty">Till\.fail', page)
    text = words(page)
    assert re.search(r"Till.echo\(value={'a': \[1, \(2,\)\]}\) → {'a': \[1, \(2,\)\]} <?\d", text)
    assert "Output {'a': [1, (2,)]}" in text
    assert "→ ValueError: no luck raised" in text
    assert "Answer Finished." in text


def test_a_step_with_large_values_is_shown(visitor, agent):
    page = visitor.page(agent.run("do print(len(Till.echo('ab' * 50_000)))").conversation_id)
    assert re.search(r"Till.echo\(value=.*abab.* → .*abab.* Output 100000", words(page))


def test_a_cost_is_shown_only_where_it_is_known(visitor, agent):
    replies = [Reply("Yes.", usage=Usage(1, 1, cost=cost)) for cost in (0.0123, 2.0, None)]
    with Agent(ScriptedModel(replies), "priced", store=agent.store) as priced:
        chat = priced.conversation()
        chat.send("One."), chat.send("Two.")
        assert re.findall(r"\$[\d.]+", words(visitor.page(chat.id))) == [
            "$2.01",
            "$0.0123",
            "$2.00",
        ]
        chat.send("Three.")
        assert re.findall(r"\$[\d.]+", words(visitor.page(chat.id))) == ["$0.0123", "$2.00"]


def test_the_prompt_of_every_step_is_what_the_model_was_sent(visitor, agent):
    steps = [py(f"print('{letter}' * 3000)") for letter in "abcdef"]
    model = ScriptedModel([*steps, "One.", "Two."])
    with Agent(model, "brief", store=agent.store, context_window=1100) as brief:
        chat = brief.conversation()
        chat.send("First")
        chat.send("Second")
    for number, request in enumerate(model.requests, 1):
        sent = [("system", request.system), *((m.role, m.text) for m in request.messages)]
        shown = visitor.get("text", id=chat.id, step=number, part="prompt").text
        assert shown == "".join(f"[{role}]\n{text}\n\n" for role, text in sent)
    last = words(visitor.get(link_to(visitor.page(chat.id), "step=8")).text)
    assert "compacted" in last and last.endswith("user Second")


def test_json_calls_and_images_are_shown(visitor, agent, till):
    model = ScriptedModel([ScriptedModel.call("echo", value=41), "Done."])
    pictures = [Image(b"\x89PNG picture"), Image(b"<svg onload='x'/>", "image/svg+xml")]

    def echo(value: int) -> int:
        return value + 1

    with Agent(model, "json", [echo], mode="tools", store=agent.store) as caller:
        page = visitor.page(caller.run("Look", images=pictures).conversation_id)
    assert "echo(value=41) → 42" in words(page)
    assert words(page).count("Done.") == 1
    png, svg = (visitor.get(src) for src in addresses(page, "src") if src.startswith("image"))
    assert (png.content, png.headers["content-type"]) == (pictures[0].data, "image/png")
    assert svg.status_code == 404


def test_huge_values_and_many_calls_make_a_small_page_that_links_to_the_rest(visitor, agent):
    code = "Till.echo('x' * 1_100_000)\nTill.echo(2**20000)\nfor n in range(60): Till.echo(n)"
    page = visitor.page(agent.run(f"do {code}").conversation_id)
    assert len(page) < 40_000
    assert "1.1 MB of data" in page and "52 more calls" in page
    assert visitor.get(link_to(page, "call=0&part=result")).text == "x" * 1_100_000
    assert int(visitor.get(link_to(page, "call=1&part=result")).text, 16) == 2**20000
    calls = visitor.get(link_to(page, "calls?")).text
    assert "value=47" in calls and "value=48" in visitor.get(link_to(calls, "page=2")).text


def test_every_turn_of_a_long_conversation_can_be_reached(visitor, agent):
    chat = agent.conversation()
    for number in range(30):
        chat.send(f"message {number}.")
    page, seen = visitor.page(chat.id), []
    assert "message 29." in page and "message 10." not in page
    while True:
        seen += re.findall(r"\nmessage (\d+)\.", page)
        if "Earlier steps" not in page:
            break
        page = visitor.get(link_to(page[page.index('data-key="earlier"') :], "end=")).text
    assert set(map(int, seen)) == set(range(30))


def test_a_page_is_sent_again_only_when_it_changed_even_under_a_reused_id(visitor, agent):
    id = "../odd id?&#é"
    agent.conversation(id).send("Before")
    known = {"If-None-Match": visitor.get("conversation", id=id).headers["etag"]}
    assert visitor.get("conversation", known, id=id).status_code == 304
    agent.store.delete(id)
    assert visitor.get("conversation", known, id=id).status_code == 404
    agent.conversation(id).send("After")
    page = visitor.get(link_to(visitor.get(q="odd id").text, "conversation?"), known).text
    assert "After" in page and "Before" not in page


def test_hostile_text_is_escaped_on_every_page(visitor, agent):
    chat = agent.conversation(HOSTILE, identity=HOSTILE)
    chat.send(HOSTILE)
    chat.send(f"do text = {HOSTILE!r}\nprint(Till.echo(text))\nTill.fail(text)")
    chat.send(f"do Till.pay(1, {HOSTILE!r})")
    for response in (
        visitor.get(q=HOSTILE),
        visitor.get(status=HOSTILE),
        visitor.get("conversation", id=HOSTILE),
        visitor.get("conversation", id=HOSTILE + "?"),
        visitor.get("calls", id=HOSTILE, step=2),
        visitor.get("prompt", id=HOSTILE, step=3),
    ):
        assert "&lt;script&gt;" in response.text
        assert not re.search("<script>|<img|<a href=j|\u202e|\x1b", response.text)


@pytest.mark.parametrize(
    ("page", "query", "status", "message"),
    [
        ("", {"page": "-1"}, 400, "whole number"),
        ("", {"page": "9" * 5000}, 400, "whole number"),
        ("", {"status": "odd"}, 400, "Unknown status"),
        ("", {"q": "\0"}, 200, "No conversation matches"),
        ("conversation", {"id": "\0"}, 404, "no conversation"),
        ("conversation", {"start": 99, "end": 0}, 200, "Latest"),
        ("prompt", {"step": 99}, 404, "no step 99"),
        ("text", {"step": 1, "part": "_record"}, 404, "no text"),
        ("text", {"step": 1, "call": 5}, 404, "no such"),
        ("text", {"turn": 5}, 404, "no such"),
    ],
)
def test_a_wrong_address_is_explained(visitor, agent, page, query, status, message):
    agent.conversation("addressed").send("Hello", key="once")
    response = visitor.get(page, **{"id": "addressed", **query})
    assert (response.status_code, message in response.text) == (status, True)


def test_with_only_a_store_it_reads_and_refuses_to_act(visitor, agent, till):
    id = agent.run("do Till.pay(3)").conversation_id
    with served(agent.store) as reader:
        page = reader.page(id)
        assert "amount=3" in page and "Read-only" in page and "<form" not in page
        refused = reader.press(visitor.page(id), "approve")
    assert "doesn't have the agent 'agent'" in words(refused.text)
    assert till.paid == []


def test_a_waiting_calls_arguments_and_an_answer_can_be_read_in_full(visitor, agent):
    chat = agent.conversation()
    chat.send("do final_answer('a' * 9000)")
    (held,) = chat.send("do Till.pay(1, 'n' * 9000)").pending
    assert "a" * 9000 in visitor.get("text", id=chat.id, turn=0, part="answer").text
    assert "n" * 9000 in visitor.get("text", id=chat.id, pending=held.id, part="arguments").text
    assert visitor.get("text", id=chat.id, pending=held.id, part="other").status_code == 404
