"""Reasoning that a model writes into its text is not streamed as the answer."""

import pytest

from legionpy import Agent, events
from legionpy.models import Reply
from support.provider import Raw

HARMONY = (
    "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Hello."
)


class Pieces:
    name = "pieces"

    def __init__(self, size, *replies):
        self.size, self.replies = size, list(replies)

    async def complete(self, request):
        text = self.replies.pop(0) if self.replies else ""
        for start in range(0, len(text), self.size):
            request.on_delta("text", text[start : start + self.size])
        return Reply(text)


def first_step(stream):
    """What was streamed as text and as reasoning."""
    seen = list(stream)
    end = next(i for i, event in enumerate(seen) if isinstance(event, events.ModelFinished))
    kinds = (events.TextDelta, events.ReasoningDelta)
    return tuple("".join(e.text for e in seen[:end] if isinstance(e, kind)) for kind in kinds)


def test_a_tag_may_be_split_across_a_servers_chunks(provider):
    pieces = ["<", "think", ">A private", " musing.</", "think>", "Good ", "morning."]
    chunks = [{"choices": [{"delta": {"content": piece}}]} for piece in pieces]
    provider.replies = [Raw([*chunks, {"choices": [{"delta": {}, "finish_reason": "stop"}]}])]
    with Agent(provider.model()) as agent:
        seen = list(agent.stream("Greet me."))
    assert first_step(seen) == (seen[-1].result.output, "A private musing.")
    assert [e.text for e in seen if isinstance(e, events.TextDelta)] == ["Good ", "morning."]


@pytest.mark.parametrize("size", [1, 3, 1000])
@pytest.mark.parametrize(
    ("reply", "text", "reasoning"),
    [
        ("<think>Hm.</think>\n\nHello.", "Hello.", "Hm."),
        ("<THINKING>a < b</THINKING>Hello.", "Hello.", "a < b"),
        ("Well. <thought>Hm.</thought>Hello.", "Well. Hello.", "Hm."),
        ("<think>Hm, and <", "", "Hm, and <"),
        (HARMONY, "Hello.", "Hm."),
        ("A <think> tag opens it.", None, ""),
        ("A </think> tag ends it.", None, ""),
        ("Write `<think>` and `</think>`.", None, ""),
        ("So:\n```html\n<think>Hm.</think>\n```\nLike that.", None, ""),
        ("İ <b>a</b> < b, <thin", None, ""),
    ],
)
def test_a_stream_agrees_with_the_reading_of_the_whole_reply(size, reply, text, reasoning):
    with Agent(Pieces(size, reply, "Again."), mode="tools") as agent:
        seen = list(agent.stream("Go."))
    assert first_step(seen) == (reply if text is None else text, reasoning)
    assert seen[-1].result.steps[0].reasoning == reasoning


def test_a_template_that_opens_the_tag_itself_is_known_after_one_reply():
    with Agent(Pieces(2, *["Hm.</think>Hello."] * 2, "Plain."), mode="tools") as agent:
        chat = agent.conversation()
        streams = [first_step(chat.stream("Go.")) for _ in range(3)]
    assert streams == [("Hm.Hello.", ""), ("Hello.", "Hm."), ("Plain.", "")]
