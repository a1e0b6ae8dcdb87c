"""What a front end is sent of a turn."""

import asyncio
import json

import pytest
from pydantic import BaseModel

from legionpy import Denied, Hook, ModelError, RateLimit
from legionpy._agui import snapshots, streaming
from legionpy._agui.prose import sure_prose
from legionpy._agui.values import as_markdown
from legionpy.models import Reply
from legionpy.testing import ScriptedModel
from support.agui import until
from support.scripts import py


def in_two_parts(first, second, go_on):
    async def reply(request):
        request.on_delta("text", first)
        await go_on.wait()
        request.on_delta("text", second)
        return Reply(first + second)

    class Model:
        name, requests, complete = "parts", (), staticmethod(reply)

    return Model()


async def test_prose_arrives_while_the_model_writes_it(serve, monkeypatch):
    monkeypatch.setattr(streaming, "KEEP_ALIVE_SECONDS", 0.01)
    chat = serve(in_two_parts("Your order is ", "on its way.", go_on := asyncio.Event()))
    exchange = chat.start("Where is it?")
    await until(lambda: exchange.events.text == "Your order is" and b"\n: keep" in exchange.body)
    go_on.set()
    events = await chat.finish(exchange)
    assert events.text == events[-1]["result"] == "Your order is on its way."
    assert chat.words == ["Where is it?", "Your order is on its way."]


async def test_code_is_a_tool_call_and_never_text(serve, pay):
    code = "print(pay(5))"
    first = Reply(f"I will pay.\n{py(code)}\nOutput: made up", reasoning="Five, then.")
    chat = serve([first, py("final_answer('Paid.')")], tools=[pay])
    events = await chat.say("Pay 5.")
    assert events.text == "I will pay.Paid."
    calls = [(e["toolCallName"]) for e in events.of("TOOL_CALL_START")]
    assert calls == ["python", "pay", "python"]
    assert json.loads(events.of("TOOL_CALL_ARGS")[0]["delta"]) == {"code": code}
    assert [e["content"] for e in events.of("TOOL_CALL_RESULT")] == ["paid 5", "paid 5", ""]
    assert [e["stepName"] for e in events.of("STEP_FINISHED")] == ["step 1", "step 2"]
    assert "".join(e["delta"] for e in events.of("REASONING_MESSAGE_CONTENT")) == "Five, then."


@pytest.mark.parametrize(
    "acting",
    [
        "```python\nsecret()\n```",
        "```\nsecret()\n```",
        "~~~py\nsecret()\n~~~",
        "<code>\nsecret()\n</code>",
        '<tool_call>{"name": "secret"}</tool_call>',
        '{"name": "secret", "arguments": {}}',
        '[TOOL_CALLS]secret{"a": 1}',
        "[secret(a=1)]",
        "secret(1)",
        "secret = 1",
        'final_answer("secret")',
        "Action: secret",
    ],
)
def test_no_way_of_acting_passes_for_prose_at_any_point(acting):
    reply = f"Let me see.\n{acting}\nDone."
    for end in range(len(reply) + 1):
        assert "Let me see.".startswith(sure_prose(reply[:end])), reply[:end]


@pytest.mark.parametrize(
    "prose",
    ["Use `x` if a < b, [see](http://x) {it}.", "Try:\n```sql\nSELECT 1\n```\nIt works.", "你好"],
)
def test_prose_is_passed_on_in_order(prose):
    assert sure_prose(prose) == prose
    assert all(prose.startswith(sure_prose(prose[:end])) for end in range(len(prose)))


async def test_json_tool_calls_and_their_errors(serve, pay):
    calls = ScriptedModel.calls(("pay", {"amount": 5}), ("pay", {"amount": "x"}), text="Paying.")
    chat = serve([calls, "Here:\n```python\npay(5)\n```"], tools=[pay], mode="tools")
    await chat.say("Pay.")
    good, bad = (each for each in chat.messages if each["role"] == "tool")
    assert good["content"] == "paid 5" and bad["error"].startswith("TypeError")
    assert chat.words == ["Pay.", "Paying.", "Here:\n```python\npay(5)\n```"]


async def test_steps_can_be_kept_from_the_client(serve, pay):
    replies = [Reply(py("print(pay(512))"), reasoning="Hush."), "Done."]
    chat = serve(replies, {"show_steps": False}, tools=[pay])
    exchange = chat.start("Go.")
    assert (await chat.finish(exchange)).text == "Done."
    assert not any(word in exchange.body for word in (b"pay(", b"paid", b"Hush", b"TOOL_CALL"))


async def test_an_answer_that_a_hook_refuses_is_never_sent(serve):
    class NoCodes(Hook):
        async def before_answer(self, answer):
            await asyncio.sleep(0.05)
            if "PIN" in answer:
                raise Denied("Leave it out.")

    chat = serve(["The PIN is 1.", "I can't say."], hooks=[NoCodes()])
    exchange = chat.start("Tell me.")
    assert (await chat.finish(exchange)).text == "I can't say."
    assert b"PIN" not in exchange.body


async def test_a_row_in_an_answer_has_the_fields_that_the_model_was_given(serve):
    from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

    class Base(DeclarativeBase): ...

    class Account(Base):
        __tablename__ = "accounts"
        name: Mapped[str] = mapped_column(primary_key=True)
        api_token: Mapped[str]

    def account() -> Account:
        return Account(name="Ann", api_token="canary-1234")

    events = await serve([py("final_answer([account()])")], tools=[account]).say("Mine?")
    assert [each["name"] for each in events[-1]["result"]] == ["Ann"]
    assert "canary" not in str(events)


async def test_a_typed_answer_is_the_result_as_validated(serve):
    class Report(BaseModel):
        id: int
        state: str = "open"

    chat = serve(["No JSON.", '{"id": 9007199254740993, "extra": 1}'], output=Report)
    events = await chat.say("Report.")
    assert events[-1]["result"] == {"id": "9007199254740993", "state": "open"}
    assert json.loads(events.text.strip("`json")) == events[-1]["result"]


@pytest.mark.parametrize("error", [ModelError("key sk-1 at db.internal"), OSError("db.internal")])
async def test_a_failure_tells_the_log_and_not_the_client_and_can_be_retried(serve, caplog, error):
    chat = serve([error, "Hello."])
    exchange = chat.start("Hi.")
    assert (await chat.finish(exchange)).outcome == "failed"
    assert b"internal" not in exchange.body and "db.internal" in caplog.text
    assert (await chat.run("/connect")).outcome == "failed"
    assert (await chat.run()).text == "Hello."


async def test_limits_are_errors_with_their_own_codes(serve):
    chat = serve([py("1"), "About 2."], max_steps=1, rate_limit=RateLimit(steps=1))
    events = await chat.say("Count.")
    assert (events.outcome, events.text) == ("limit", "About 2.")
    assert (await chat.say("More.")).outcome == "rate_limit"


@pytest.mark.slow
async def test_a_client_that_reads_nothing_holds_up_no_turn_and_misses_nothing(serve, pay, paid):
    go_on = asyncio.Event()

    async def reply(_):
        await go_on.wait()
        return py("for n in range(150): pay(n)\nprint('x' * 9000)\nfinal_answer('All paid.')")

    chat = serve([reply], tools=[pay])
    exchange = chat.start("Pay.")
    await until(lambda: chat.requests)
    exchange.is_reading.clear()
    go_on.set()
    await until(lambda: len(paid) == 150)
    exchange.is_reading.set()
    events = await chat.finish(exchange)
    assert events.text == "All paid." and len(events.of("TOOL_CALL_START")) == 101
    assert max(len(event["content"]) for event in events.of("TOOL_CALL_RESULT")) < 4200


async def test_a_hook_that_refuses_a_request_gives_its_reason(serve):
    class Closed(Hook):
        def before_request(self, request):
            raise Denied("We open at nine.")

    events = await serve([], hooks=[Closed()]).say("Hi.")
    assert events.outcome == "denied" and events[-1]["message"].endswith("We open at nine.")


@pytest.mark.slow
def test_of_a_long_table_only_the_rows_that_are_shown_are_read():
    class Unread:
        def __str__(self):
            pytest.fail("This row isn't shown.")

    frame = pytest.importorskip("pandas").DataFrame({"a|b": ["<i>"] * 200 + [Unread()] * 1000})
    lines = as_markdown(frame).splitlines()
    assert lines[:3] == [r"| a\|b |", "| --- |", r"| \<i\> |"]
    assert lines[202:] == ["", "And 1,000 more rows."]
    assert as_markdown(frame[:0]) == "| a\\|b |\n| --- |"
    assert as_markdown(type(frame)()) == "```json\n[]\n```"


async def test_a_large_answer_is_not_read_again_for_each_later_message(serve):
    reads = []

    class Report(BaseModel):
        text: str

        def model_post_init(self, _):
            reads.append(len(self.text))

    replies = [json.dumps({"text": text}) for text in ("x" * 100_000, "y")]
    chat = serve(replies, output=Report, store=None)
    await chat.say("A long one.")
    reads.clear()
    await chat.say("A short one.")
    assert set(reads) == {1} and "x" * 100_000 in chat.words[1]


async def test_a_snapshot_leaves_out_old_steps_and_then_old_turns(serve, pay, monkeypatch):
    monkeypatch.setattr(snapshots, "_DETAIL_CHARS", 2000)
    monkeypatch.setattr(snapshots, "_MOST_CHARS", 3000)
    replies = [ScriptedModel.call("pay", amount=5), "x" * 1000] * 4
    chat = serve(replies, tools=[pay], mode="tools", store=None)
    for number in "1234":
        await chat.say(number)
    assert [each["role"][0] for each in chat.messages] == [*"ua", *"uata"]
    assert chat.words[::2] == ["3", "4"] and len(chat.requests[-1].messages) == 15
