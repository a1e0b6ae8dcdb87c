"""The smallest real model, through the real engine."""

import asyncio
import subprocess
import sys
import threading

import httpx2
import pytest

from legionpy import Image, ModelError
from legionpy._models.local.weights import gguf_path
from legionpy.models import ContextOverflow, Message, Request, ToolSchema, model

pytestmark = pytest.mark.model
SMALLEST = "HuggingFaceTB/SmolLM2-135M-Instruct"
FRANCE = "What is the capital of France?"


@pytest.fixture(scope="module")
def local():
    # One thread, because several crawl on a machine that is busy with other tests.
    return model(f"local:{SMALLEST}", context_window=1024, threads=1)


def request(text, max_tokens=12, **fields):
    return Request("", [Message("user", text)], max_tokens=max_tokens, **fields)


def ask(local, text, **fields):
    return asyncio.run(local.complete(request(text, **fields)))


def test_it_answers_streams_counts_and_repeats_itself(local):
    pieces = []
    reply = ask(local, FRANCE, on_delta=lambda kind, text: pieces.append(text))
    assert "Paris" in reply.text and reply.finish == "stop"
    assert len(pieces) > 1 and "".join(pieces) == reply.text
    assert reply.usage.prompt_tokens > 10 and reply.usage.completion_tokens > 1
    again = ask(local, FRANCE)
    assert again.text == reply.text and again.usage.cached_tokens > 0


def test_a_reply_at_the_cap_says_so(local):
    assert ask(local, FRANCE, max_tokens=2).finish == "length"


def test_a_prompt_past_the_window_is_an_overflow(local):
    with pytest.raises(ContextOverflow):
        ask(local, "word " * 2000)


def test_cancelling_stops_the_engine_partway_through_a_prompt(local):
    long = "Count: " + "word " * 900

    async def cancel():
        await local.complete(request(FRANCE))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(local.complete(request(long)), 0.1)

    asyncio.run(cancel())
    for thread in threading.enumerate():
        if thread.name == "legionpy-local":
            thread.join()
    assert ask(local, long[:1000], max_tokens=1).usage.cached_tokens < 190  # of 200 words


def test_tools_reach_the_model_and_its_call_comes_back_parsed():
    forced = model(f"local:{SMALLEST}", context_window=1024, threads=1, tool_choice="required")
    city = {"type": "object", "properties": {"city": {"enum": ["Paris"]}}, "required": ["city"]}
    weather = ToolSchema("weather", "The weather in a city.", city)
    reply = ask(forced, "Call the function weather for Paris.", tools=[weather], max_tokens=60)
    assert reply.tool_requests[0].name == "weather"
    assert "Paris" in reply.tool_requests[0].arguments


def test_a_template_that_would_drop_tools_is_refused():
    template = "{% for message in messages %}{{ message.content }}{% endfor %}"
    plain = model(f"local:{gguf_path(SMALLEST)}", context_window=256, chat_template=template)
    with pytest.raises(ModelError, match="would drop the tools"):
        ask(plain, FRANCE, tools=[ToolSchema("f", "", {"type": "object"})])


def test_images_and_broken_files_get_clear_errors(local, tmp_path):
    with pytest.raises(ModelError, match="text only"):
        asyncio.run(local.complete(Request("", [Message("user", "?", (Image(b"x"),))])))
    (tmp_path / "cut.gguf").write_bytes(b"GGUF")
    with pytest.raises(ModelError, match="could not load"):
        ask(model(f"local:{tmp_path / 'cut.gguf'}"), FRANCE)


def test_the_port_wants_the_key_and_serves_no_page(local):
    url, key = local.endpoint()
    body = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
    with httpx2.Client(trust_env=False, timeout=60) as client:
        assert client.post(f"{url}/chat/completions", json=body).status_code == 401
        assert client.get(url.removesuffix("v1")).status_code != 200
        signed = {"Authorization": f"Bearer {key}"}
        assert client.post(f"{url}/chat/completions", json=body, headers=signed).status_code == 200


def test_a_program_prints_nothing_and_exits_cleanly_in_the_middle_of_a_reply():
    program = f"""
import asyncio, sys
from legionpy.models import Message, Request, model
local = model("local:{gguf_path(SMALLEST)}", context_window=1024, threads=1)
story = Request("", [Message("user", "Tell a long story.")], on_delta=lambda *_: sys.exit(7))
asyncio.run(local.complete(story))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (7, "", "")


def test_progress_is_shown_and_the_next_process_need_not_read_the_prompt_again(tmp_path):
    program = f"""
import asyncio
from legionpy._models.local import reading
from legionpy.models import Message, Request, model
reading._UNNOTICED_SECONDS = 0
local = model("local:{SMALLEST}", context_window=1024, threads=1, prompt_cache={str(tmp_path)!r})
asked = Request("Be brief. " * 60, [Message("user", {FRANCE!r})], max_tokens=12)
reply = asyncio.run(local.complete(asked))
print(reply.usage.cached_tokens, reply.text)
"""

    def run():
        done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
        cached, _, text = done.stdout.partition(" ")
        assert "Paris" in text, done.stderr
        return int(cached), done.stderr

    cached, shown = run()
    assert cached == 0 and "Reading the prompt: 100%" in shown
    assert run()[0] > 180
    [kept] = tmp_path.iterdir()
    kept.write_bytes(kept.read_bytes()[:5000])
    assert run()[0] == 0
    [replaced] = tmp_path.iterdir()
    assert replaced.stat().st_size > 5000


def test_a_forked_child_is_told_that_it_cannot_use_the_engine_and_exits():
    program = f"""
import asyncio, os, signal, sys
from legionpy import ModelError
from legionpy.models import Message, Request, model
local = model("local:{gguf_path(SMALLEST)}", context_window=256, threads=1)
hello = Request("", [Message("user", "Hi")], max_tokens=2)
asyncio.run(local.complete(hello))
if os.fork() == 0:
    signal.alarm(30)
    try:
        asyncio.run(local.complete(hello))
    except ModelError as error:
        sys.exit(7 if "before the fork" in str(error) else 1)
    sys.exit(2)
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 7
