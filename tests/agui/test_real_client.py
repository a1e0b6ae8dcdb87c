"""`@ag-ui/client` from npm, against uvicorn on loopback."""

import contextlib
import json
import os
import socket
import sqlite3
import subprocess
import sys

import httpx
import pytest

from legionpy import Runs
from support.agui import ROOT, real_client
from support.processes import eventually

pytestmark = pytest.mark.slow
SERVER = ROOT / "tests/agui/support_server.py"
TOKENS = {"ann": "7", "bob": "8", "firm": "9", "sam": "staff"}


@pytest.fixture(scope="module")
def node():
    with real_client() as run:
        yield run


@contextlib.contextmanager
def support_app(folder, *allow):
    """The example, in a process of its own."""
    env = os.environ | {"SUPPORT_TOKENS": json.dumps(TOKENS)}
    with socket.create_server(("127.0.0.1", 0)) as port:
        command = [sys.executable, SERVER, str(port.fileno()), *allow]
        with subprocess.Popen(command, cwd=folder, env=env, pass_fds=[port.fileno()]) as server:
            server.url, server.folder = f"http://127.0.0.1:{port.getsockname()[1]}", folder
            try:
                yield server
            finally:
                server.kill()


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with support_app(tmp_path_factory.mktemp("shop"), "matplotlib") as server:
        yield server


def refunds(shop, order):
    with contextlib.closing(sqlite3.connect(shop.folder / "shop.db")) as database:
        rows = database.execute("SELECT amount FROM refunds WHERE order_id = ?", [order])
        return [amount for (amount,) in rows]


def request(shop, user, path, body=None):
    method, headers = "POST" if body else "GET", {"Authorization": f"Bearer {user}"}
    return httpx.request(method, shop.url + path, json=body, headers=headers, trust_env=False)


def words(run):
    spoken = (each for each in run["messages"] if each["role"] in ("user", "assistant"))
    return [each["content"] for each in spoken if each.get("content")]


def outline(messages):
    return [(m["id"], m.get("content") or "", m.get("toolCalls") or []) for m in messages]


def test_a_business_edits_its_refund_within_the_limit_of_its_role(node, shop):
    asked, too_much, done = node(
        """
        const chat = new Chat(url, "firm", "refund");
        const edit = (amount) => {
          const { arguments: shown } = chat.pendingInterrupts[0].metadata.legionpy;
          return chat.respond({ approved: true, editedArgs: { ...shown, amount } });
        };
        return [structuredClone(await chat.say("Refund 5")), await edit(900), await edit(120.5)];
        """,
        url=f"{shop.url}/chat/",
    )
    assert outline(asked["streamed"]) == outline(asked["messages"])
    [interrupt], [_, assistant] = asked["interrupts"], asked["messages"]
    code, call = assistant["toolCalls"]
    assert (code["function"]["name"], call["function"]["name"]) == ("python", "orders.refund")
    assert interrupt["toolCallId"] == call["id"]
    assert "business account can be refunded at most 500" in too_much["events"][-1]["message"]
    assert words(done) == ["Refund 5", "I will ask for that.", "It is refunded."]
    assert done["interrupts"] == [] and refunds(shop, 5) == [120.5]
    with Runs(shop.folder / "support.db") as runs:
        [result] = runs.read(runs.find(identity="9")[0].id)
    [decision] = result.steps[0].tool_calls[0].decisions
    assert (decision.by, float(decision.arguments["amount"])) == ("9", 120.5)


def test_a_personal_account_has_a_lower_limit_and_waits_for_staff(node, shop):
    url = f"{shop.url}/chat"  # without the slash, which FastAPI redirects
    over, asked, own = node(
        """
        const chat = (kept.bob = new Chat(url, "bob", "refund"));
        const over = structuredClone(await chat.say("Refund 4"));
        return [over, await chat.say("Refund 3"), await chat.respond({ approved: true })];
        """,
        url=url,
    )
    assert "personal account can be refunded at most 100" in over["result"]
    assert outline(over["streamed"]) == outline(over["messages"])
    assert own["events"][-1]["code"] == "forbidden" and refunds(shop, 3) == refunds(shop, 4) == []

    [waiting] = request(shop, "sam", "/approvals").json()
    assert waiting["id"] == asked["interrupts"][0]["id"]
    edit = {"approve": True, "arguments": {"amount": 10}}
    assert request(shop, "sam", f"/approvals/8/{waiting['id']}", edit).status_code == 200
    assert words(node("return kept.bob.respond(undefined)"))[-1] == "It is refunded."
    assert refunds(shop, 3) == [10]

    stranger = "return new Chat(url, token, 'refund').go().catch((error) => error.status)"
    assert node(stranger, url=url, token="ann")["messages"] == []
    with pytest.raises(AssertionError, match="HTTP 401"):
        node(stranger, url=url, token="eve")


def test_an_upload_a_figure_a_download_and_an_edit(node, shop):
    made, edited, reloaded = node(
        """
        const chat = new Chat(url, "ann", "files");
        const source = { type: "data", value: btoa("a,b"), mimeType: "text/csv" };
        const file = { type: "document", source, metadata: { filename: "in.csv" } };
        const made = structuredClone(await chat.say([{ type: "text", text: "Copy" }, file]));
        const before = [...chat.messages];
        await chat.say("Hello");
        chat.setMessages(before);
        return [made, await chat.say("Hello again"), await new Chat(url, "ann", "files").go()];
        """,
        url=f"{shop.url}/chat/",
    )
    assert outline(made["streamed"]) == outline(made["messages"])
    [activity] = (each for each in made["messages"] if each["role"] == "activity")
    figure, copy = (file["url"] for file in activity["content"]["files"])
    assert request(shop, "ann", figure).headers["content-type"] == "image/png"
    assert request(shop, "ann", copy).text == "A,B"
    assert request(shop, "bob", copy).status_code == 404
    assert words(edited)[-2:] == ["Hello again", "Hello to you."] and "Hello" not in words(edited)
    assert [each["role"] for each in edited["messages"][-2:]] == ["reasoning", "assistant"]
    assert outline(reloaded["messages"])[1:] == outline(edited["messages"])[1:]


def test_a_client_drops_its_server_is_killed_and_another_finishes_the_turn(node, shop):
    with support_app(shop.folder) as doomed:
        dropped = node(
            """
            kept.ann = new Chat(url, "ann", "slow");
            return kept.ann.say("Slowly", (event) => event.type === "TEXT_MESSAGE_CONTENT");
            """,
            url=f"{doomed.url}/chat/",
        )
        assert "RUN_FINISHED" not in [event["type"] for event in dropped["events"]]
        assert eventually((shop.folder / "thinking").exists)
    done = node("kept.ann.url = url; return kept.ann.go()", url=f"{shop.url}/chat/")
    assert words(done) == ["Slowly", "You have 2 orders."]
    assert outline(done["streamed"]) == outline(done["messages"])
    assert (shop.folder / "requests").read_text().count("Slowly") == 3
