"""Users' own SDK clients, and the life of connections."""

import asyncio
import os
import socket
import subprocess
import sys
import threading

import pytest

from legionpy import ModelError
from legionpy.models import model
from support.asking import ask, request
from support.provider import HANG, KEY, Fail

CLIENTS = {
    "OpenAI": ("openai", "openai"),
    "AzureOpenAI": ("openai", "azure.ai.openai"),
    "Anthropic": ("anthropic", "anthropic"),
    "AnthropicFoundry": ("anthropic", "azure.ai.inference"),
}


def own_model(provider, kind, **options):
    sdk = CLIENTS[kind.removeprefix("Async")][0]
    if "Azure" in kind:
        options |= {"azure_endpoint": provider.root, "api_version": "2026-01-01"}
    else:
        options |= {"base_url": provider.root}
    client = getattr(__import__(sdk), kind)(api_key=KEY, **options)
    return model(f"{sdk}:name", client=client)


@pytest.mark.parametrize("kind", [prefix + name for name in CLIENTS for prefix in ("", "Async")])
def test_a_users_client_is_used_from_one_loop_after_another(provider, kind, streamed):
    provider.replies = [Fail(500), "one", "two"]
    chosen = own_model(provider, kind, default_headers={"X-Team": "a"})
    assert [ask(chosen, streamed=streamed).text for _ in range(2)] == ["one", "two"]
    assert chosen.provider == CLIENTS[kind.removeprefix("Async")][1]
    sent = provider.requests[-1]
    assert sent.headers["x-team"] == "a" and KEY in str(sent.headers)
    if not streamed:  # a stream may be closed at its last event, before its body has ended
        assert sent.port == provider.requests[-2].port
    assert ("Azure" in kind) == sent.path.startswith("/openai/deployments/name/chat/completions")


@pytest.mark.parametrize("kind", ["AnthropicBedrock", "AsyncAnthropicBedrock"])
def test_a_bedrock_client_addresses_the_request_in_its_own_way(provider, kind):
    import anthropic

    provider.replies = ["ok"]
    client = getattr(anthropic, kind)(api_key=KEY, aws_region="us-east-1", base_url=provider.root)
    chosen = model("anthropic:name", client=client)
    assert (ask(chosen).text, chosen.provider) == ("ok", "aws.bedrock")
    assert provider.requests[0].path == "/model/name/invoke"


def test_a_users_http_client_is_left_in_place(provider, streamed):
    import httpx2

    provider.replies, seen = ["ok"], []
    with httpx2.Client(event_hooks={"request": [seen.append]}) as http_client:
        chosen = own_model(provider, "OpenAI", http_client=http_client)
        assert ask(chosen, streamed=streamed).text == "ok"
    assert len(seen) == 1


def test_a_users_client_keeps_its_number_of_retries_and_its_key_secret(provider):
    provider.replies = [Fail(500, f"Saw {KEY}"), "ok"]
    with pytest.raises(ModelError, match=r"Saw \[key\]"):
        ask(own_model(provider, "Anthropic", max_retries=0))


def test_cancelling_closes_a_sync_clients_request(provider, streamed):
    provider.replies = [HANG]
    chosen = own_model(provider, "OpenAI")

    async def cancel():
        task = asyncio.create_task(chosen.complete(request(streamed=streamed)))
        assert await asyncio.to_thread(provider.hanging.wait, 60)
        task.cancel()

    asyncio.run(cancel())
    assert provider.hung_up.wait(30)


def test_a_server_that_is_down_is_named_without_its_password():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{reserved.getsockname()[1]}"
        chosen = model("openai:name", base_url=f"http://me:hunter2@{place}/v1", max_retries=0)
        with pytest.raises(
            ModelError, match=f"at http://{place}/v1 .* server is running"
        ) as caught:
            ask(chosen)
    assert "hunter2" not in str(caught.value)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["chat", "responses", "anthropic", "sync client"])
def test_200_requests_are_in_flight_together_and_each_gets_its_own_reply(provider, kind):
    everyone = threading.Barrier(200, timeout=120)

    def echo(sent):
        everyone.wait()
        return sent.text

    provider.replies = echo
    chosen = own_model(provider, "OpenAI") if kind == "sync client" else provider.model(kind)

    async def ask_all():
        requests = [request(f"number {n}", streamed=n % 2) for n in range(200)]
        return await asyncio.gather(*map(chosen.complete, requests))

    assert [reply.text for reply in asyncio.run(ask_all())] == [f"number {n}" for n in range(200)]


FORKING = """
import asyncio, os, sys, threading, warnings
from legionpy.models import Message, Request, model

class Watcher:
    def find_spec(self, name, *_):
        if name.partition(".")[0] in ("openai", "httpx2"):
            assert threading.current_thread() is not threading.main_thread(), name

sys.meta_path.insert(0, Watcher())
warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
chosen = model("openai:name")

def say(text):
    print(asyncio.run(chosen.complete(Request("", [Message("user", text)]))).text, flush=True)

say("before")
if os.fork() == 0:
    say("child")
    sys.exit()
os.wait()
say("after")
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_process_imports_off_its_loop_forks_and_exits_with_no_warning(provider):
    provider.replies = lambda sent: sent.text
    command = [sys.executable, "-W", "error", "-c", FORKING]
    done = subprocess.run(command, env=os.environ | provider.env, capture_output=True, text=True)
    assert (done.stdout.split(), done.stderr) == (["before", "child", "after"], "")
    before, child, after = (sent.port for sent in provider.requests)
    assert before == after != child
