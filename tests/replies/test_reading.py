import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from legionpy._agent.replies.markdown import read_reply

LINES = (Path(__file__).parents[1] / "cases" / "replies.jsonl").read_text().splitlines()
CASES = [json.loads(line) for line in LINES]
seeded = settings(derandomize=True, max_examples=200, deadline=None, database=None)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_each_recorded_reply_gives_its_code_unless_it_was_cut_off(case):
    assert read_reply(case["reply"]).code == case["expect_code"]
    cut = read_reply(case["reply"], cut_off=True)
    assert (cut.code, cut.unfinished) == (None, True)


@pytest.mark.parametrize(
    "reply",
    [
        "~~~python\nf(1)\n~~~",
        "`````python\nf(1)\n`````",
        "````python\nf(1)\n```",
        "``` python3\nf(1)\n```",
        "```{python}\nf(1)\n```",
        '```python title="a.py"\nf(1)\n```',
        "```tool_code\nf(1)\n```",
        "```pycon\n>>> f(1)\n2\n```",
        "```\n>>> f(1)\n```",
        "```\nf(1)\n```",
        "To get the result:\n```\nf(1)\n```",
        "Let me see: ```python\nf(1)\n```",
        "```python f(1)```",
        "```python\nf(1)```",
        "```python\nf(1)\n``` and that is all",
        "```python\nf(1)",
        "```python\rf(1)\r```",
        "```python\n\n```\n```python\nf(1)\n```",
        '```json\n{"a": 1}\n```\n```python\nf(1)\n```',
        "```json\n{}```\n```python\nf(1)\n```",
        "Output:\n```\nx = 2\n```\n```python\nf(1)\n```",
        "<code>f(1)</code>",
        "Thought: go. <code>\nf(1)\n</code>",
        "I use <code>g()</code> later.\n```python\nf(1)\n```",
        "<code>g()</code> is wrong.\n```python\nf(1)\n```",
        "Tags like `<think>` and `<code>` are fine.\n```python\nf(1)\n```",
        "<think>a</think>```python\nf(1)\n```",
        "<THINKING>\n```python\ng()\n```\n</THINKING>\n```python\nf(1)\n```",
        "Maybe\n```python\ng()\n```\nNo.\n</think>\n```python\nf(1)\n```",
        "Maybe\n```python\ng()\n</think>\n```python\nf(1)\n```",
        "Maybe\n```sh\nls\n</think>\n```python\nf(1)\n```",
        '<think>\n```python\ng("</think>")\n```\n</think>\n```python\nf(1)\n```',
    ],
)
def test_every_way_of_marking_python_is_understood(reply):
    assert read_reply(reply).code == "f(1)"


@pytest.mark.parametrize(
    "code",
    [
        'end = "</think>"',
        "# it's ``` and </code> and </think>\nx = 1",
        "x = '''\n```\n   \n~~~\n</code>\n'''",
        'x = """a\\"""\n```\n"""',
        "x = 'a\\\n```'",
        "x = (\n~~~y\n)",
        'x = f"{d["k"]}"',
        "x = (1,",
        'x = """never closed',
        "if x:\n    y = 1\n# done",
    ],
)
@pytest.mark.parametrize("wrapper", ["```python\n{}\n```", "~~~py\n{}\n~~~", "<code>\n{}\n</code>"])
def test_code_arrives_unchanged_even_when_it_is_wrong(code, wrapper):
    assert read_reply(wrapper.format(code) + "\nThat's it.").code == code


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "Call <code>refund(1)</code> to undo it.",
        "<code>refund(1)</code> undoes it.",
        "Use ```refund(1)``` for that.",
        "<pre><code>\nrefund(1)\n</code></pre>",
        "The <think> tag starts reasoning.",
        "The </think> tag ends it.",
        "```\n42\n```",
        '```\n{"total": 3}\n```',
        "```\nls -la\n```",
        "```\ntotal = 412 euros\n```",
        "```\nname   total\nAda    3\n```",
        "```\nTotal: 412\n```",
        "It printed:\n```\nOrder(id=1)\n```",
        "````markdown\n```python\nrefund(1)\n```\n````",
        "```markdown\nUse:\n```python\nrefund(1)\n```\n```",
        "```xml\n<think>\nx\n</think>\n```",
    ],
)
def test_an_answer_is_left_whole_and_never_run(reply):
    reading = read_reply(reply)
    assert (reading.code, reading.text, reading.unfinished) == (None, reply, False)


@pytest.mark.parametrize(
    "reply",
    [
        "<think>\nhmm",
        "Right. <think>Maybe\n```python\ng()\n```",
        "```python\ng()\n```\n<think>\nwait",
        "```python\ng(1,",
        "```python\nfor x in y:",
        '<code>\nx = """abc',
    ],
)
def test_a_reply_that_stops_midway_is_unfinished(reply):
    reading = read_reply(reply)
    assert (reading.code, reading.unfinished) == (None, True)


@pytest.mark.parametrize(
    ("after", "dropped"),
    [
        ("", False),
        ("\nThis will count them.", False),
        ("\n```", False),
        ("\n```python\ng()\n```", True),
        ("\n```output\n3\n```", True),
        ("\n```\n3\n```", True),
        ("\n**Output:** 3", True),
        ("\nObservation: 3", True),
    ],
)
def test_the_history_ends_with_the_first_block(after, dropped):
    reading = read_reply(f"<think> why </think>\nCount.\n```python\nf()\n```{after}")
    assert reading.kept == "Count.\n```python\nf()\n```"
    assert (reading.reasoning, reading.dropped) == ("why", dropped)


@pytest.mark.parametrize(
    ("reply", "kept"),
    [
        ("~~~~py\nf()\n", "~~~~py\nf()\n~~~~"),
        ("<code>\nf()", "<code>\nf()\n</code>"),
        ("<code>\n```py\nf()\n```\n</code>\nDone", "<code>\n```py\nf()\n```\n</code>"),
    ],
)
def test_the_history_shows_a_closed_block(reply, kept):
    assert read_reply(reply).kept == kept


def test_reasoning_is_taken_out_of_an_answer():
    reading = read_reply("first</think>\nIt is <thought>second</thought>4.")
    assert (reading.text, reading.reasoning) == ("It is 4.", "first\n\nsecond")


MARKS = ["```", "```python\n", "~~~", "<code>", "</code>", "<think>", "</think>", '"""', "'''"]
MARKS += [
    "'",
    '"',
    "\\",
    "\n",
    "\n",
    "\r\n",
    " ",
    "#",
    "(",
    ")",
    "f()",
    ">>> ",
    "`",
    "\0",
    "\ud800",
]
noise = st.lists(st.sampled_from(MARKS), max_size=25).map("".join)


@seeded
@given(noise, st.booleans())
def test_any_text_is_read_and_nothing_unfinished_runs(text, cut_off):
    reading = read_reply(text, cut_off=cut_off)
    assert reading.code is None or (reading.code.strip() and not reading.unfinished)
    assert reading.unfinished or not cut_off


@seeded
@given(noise, st.sampled_from(["```", "~~~~"]), st.sampled_from(["", "  "]), st.booleans())
def test_no_string_can_end_the_block_that_holds_it(text, fence, margin, long):
    escaped = text.replace("\r", "").replace("\\", "\\\\").replace('"', '\\"')
    code = f'x = """{escaped}"""' if long else f"x = {text!r}"
    block = "\n".join(margin + line for line in f"{fence}python\n{code}\n{fence}".split("\n"))
    reading = read_reply(f"Here's how:\n{block}\nThen:\n```python\ng()\n```")
    assert (reading.code, reading.dropped) == (code, True)
    assert read_reply(reading.kept).code == code


@seeded
@given(noise.filter(lambda text: "</think>" not in text))
def test_nothing_inside_reasoning_runs(draft):
    assert read_reply(f"<think>{draft}").code is None
    assert read_reply(f"<think>{draft}</think>\n```python\nok()\n```").code == "ok()"


@pytest.mark.slow
@pytest.mark.parametrize("start", ["", "```python\n", "```\nf()\n", "```sh\n"])
def test_a_huge_repetitive_reply_does_not_stall_the_reader(start):
    # A quadratic reader would take far longer over these than the suite's timeout allows.
    units = ["`", " ", "(", "a", '"\\', "x <think>", "x</think>", "<code>\n", "```a``` ", "\n"]
    for unit in units:
        assert read_reply(start + unit * (200_000 // len(unit)), cut_off=True).unfinished
