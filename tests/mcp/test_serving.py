import asyncio
import base64
import re
import sys
import threading
from types import ModuleType

import pytest

import legionpy.mcp
from legionpy import Agent, Budget, ConfigError, Denied, Hook, Limits, RateLimit, current_call, tool
from support.mcp_clients import TOKENS, handle_of, http_client, repl, serving, text
from support.processes import eventually

pytestmark = pytest.mark.anyio


@pytest.fixture
def serve():
    agents = []

    def serve(tools=(), app=None, **settings):
        agents.append(Agent(tools=tools, **settings))
        serve.agent = agents[-1]
        return legionpy.mcp.app(agents[-1], auth=TOKENS, require_jail=False, **app or {})

    yield serve
    for agent in agents:
        agent.close()


def double(n: int) -> int:
    """Twice a number."""
    return 2 * n


def whoami() -> str:
    return current_call().context("identity")


@pytest.mark.parametrize(("mode", "era"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
async def test_a_handle_keeps_variables_for_its_caller_alone(serve, mode, era):
    with serving(serve([double, whoami], instructions="You do sums.")) as url:
        async with http_client(url, "ann", mode) as ann, http_client(url, "bob", mode) as bob:
            assert ann.protocol_version == era
            assert ann.instructions.startswith("You do sums.")
            assert "- double: Twice a number." in ann.instructions
            assert [each.name for each in (await ann.list_tools()).tools] == ["repl", "help"]
            assert "def double" in text(await ann.call_tool("help", {"topic": "double"}))

            first = await repl(ann, "x = double(21)")
            handle = handle_of(first)
            assert f'handle="{handle}"' in text(first)
            stolen = await repl(bob, "x = 0", handle)
            assert stolen.is_error and "handle is unknown" in text(stolen)
            assert text(stolen) == text(await repl(bob, "x = 0", "made-up"))
            assert "(42, 'ann')" in text(await repl(ann, "x, whoami()", handle))
            assert "'bob'" in text(await repl(bob, "whoami()"))
            assert "NameError" in text(await repl(ann, "x"))


async def test_failures_are_tool_errors_that_say_what_to_change(serve):
    async with http_client(serve([double], limits=Limits(snippet_chars=100)), "ann") as client:
        handle = handle_of(await repl(client, "kept = 1"))
        for arguments, message in [
            ({"code": "print('so far')\n1 / 0"}, "so far.*line 2.*ZeroDivisionError"),
            ({"code": "double('a')"}, "integer"),
            ({"code": "import socket"}, "ImportError|ModuleNotFoundError"),
            ({"code": "#" * 101}, "over the limit of 100"),
            ({}, "needs code"),
            ({"code": 5}, "must be a string"),
            ({"code": "1", "approved": "yes"}, "takes code and handle, not 'approved'"),
        ]:
            result = await client.call_tool("repl", {"handle": handle, **arguments})
            assert result.is_error
            assert re.search(f"(?s){message}", text(result))
        assert not (await repl(client, "kept", handle)).is_error


async def test_calls_on_one_handle_run_in_order_and_others_do_not_wait(serve):
    entered, release = threading.Event(), threading.Event()

    def block() -> None:
        entered.set()
        assert release.wait(60)

    async with http_client(serve([block]), "ann") as client:
        handle = handle_of(await repl(client, "seen = []"))
        calls = [asyncio.create_task(repl(client, "block(); seen.append(0)", handle))]
        assert await asyncio.to_thread(entered.wait, 60)
        for n in (1, 2):
            calls.append(asyncio.create_task(repl(client, f"seen.append({n})", handle)))
            assert not (await repl(client, "1")).is_error
        release.set()
        await asyncio.gather(*calls)
        assert "[0, 1, 2]" in text(await repl(client, "seen", handle))


async def test_a_call_past_a_handles_queue_is_refused_and_not_run(serve):
    entered, release = threading.Event(), threading.Event()

    def block() -> None:
        entered.set()
        assert release.wait(60)

    async with http_client(serve([block]), "ann") as client:
        handle = handle_of(await repl(client, "n = 0"))
        blocking = asyncio.create_task(repl(client, "block()", handle))
        assert await asyncio.to_thread(entered.wait, 60)
        calls = [asyncio.create_task(repl(client, "n += 1", handle)) for _ in range(32)]
        [refused], _ = await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
        release.set()
        await asyncio.gather(blocking, *calls)
        assert refused.result().is_error and "already has 32 calls" in text(refused.result())
        assert "Value: 31" in text(await repl(client, "n", handle))


@pytest.mark.parametrize("stored", [False, True])
async def test_one_handle_too_many_displaces_only_that_callers_stalest(serve, tmp_path, stored):
    app = serve(app={"max_handles": 2}, store=tmp_path / "runs.db" if stored else None)
    async with http_client(app, "ann") as ann, http_client(app, "bob") as bob:
        bobs = handle_of(await repl(bob, "x = 1"))
        first, second = [handle_of(await repl(ann, "x = 1")) for _ in range(2)]
        await repl(ann, "x", first)
        await repl(ann, "x = 1")
        assert "unknown or has expired" in text(await repl(ann, "x", second))
        assert not (await repl(ann, "x", first)).is_error
        assert not (await repl(bob, "x", bobs)).is_error


@pytest.mark.parametrize("stored", [False, True])
async def test_a_handle_expires(serve, tmp_path, stored):
    app = serve(app={"handle_seconds": 0.05}, store=tmp_path / "runs.db" if stored else None)
    async with http_client(app, "ann") as client:
        handle = handle_of(await repl(client, "x = 1"))
        await asyncio.sleep(0.1)
        assert "has expired" in text(await repl(client, "x", handle))


async def test_with_a_store_another_server_rebuilds_a_handle_and_repeats_nothing(serve, tmp_path):
    paid = []

    def pay(amount: int) -> int:
        paid.append(amount)
        return len(paid)

    one, other = (serve([pay], store=tmp_path / "runs.db") for _ in range(2))
    async with http_client(one, "ann") as here, http_client(other, "ann") as there:
        handle = handle_of(await repl(here, "receipt = pay(5)"))
        assert "Value: 2" in text(await repl(there, "receipt += 1\nreceipt", handle))
        assert "Value: 2" in text(await repl(here, "receipt", handle))
    async with http_client(other, "bob") as bob:
        assert "handle is unknown" in text(await repl(bob, "receipt", handle))
    assert paid == [5]
    [stored] = serve.agent.store.find()
    assert (stored.identity, stored.steps, stored.status) == ("ann", 3, "done")
    assert handle not in stored.id
    with pytest.raises(ConfigError, match="MCP client's"):
        await serve.agent.conversation(stored.id, identity="ann").asend("Go on.")


async def test_rate_limits_count_each_caller_and_cost_no_handle(serve, tmp_path):
    app = serve(store=tmp_path / "runs.db", rate_limit=RateLimit(steps=1), app={"max_handles": 1})
    async with http_client(app, "ann") as ann, http_client(app, "bob") as bob:
        handle = handle_of(await repl(ann, "1"))
        for refused in (await repl(ann, "2"), await repl(ann, "2", handle)):
            assert refused.is_error and "'ann' has used its" in text(refused)
        assert not (await repl(bob, "1")).is_error


async def test_hooks_and_budgets_apply(serve):
    class Odd(Hook):
        def before_call(self, call):
            if call.arguments["n"] % 2:
                raise Denied("No odd numbers.")

    app = serve([double], hooks=[Odd()], budget=Budget(tool_calls=1))
    async with http_client(app, "ann") as client:
        assert "No odd numbers." in text(await repl(client, "double(1)"))
        assert "used all its tool calls" in text(await repl(client, "double(2), double(4)"))
    async with http_client(serve(budget=Budget(seconds=0.2)), "ann") as client:
        result = await repl(client, "import time\ntime.sleep(20)")
        assert result.is_error and "0.2 seconds is used up" in text(result)


async def test_only_the_servers_approver_can_approve(serve, tmp_path):
    refunded = []

    def refund(amount: int) -> None:
        refunded.append(amount)

    guarded = [tool(refund, needs_approval=True)]
    async with http_client(serve(guarded, store=tmp_path / "runs.db"), "ann") as client:
        denied = await repl(client, "refund(1)")
        assert denied.is_error and "needs approval" in text(denied)
        assert "needs approval" in text(await repl(client, "refund(1)", handle_of(denied)))
    app = serve(guarded, approver=lambda pending: pending.arguments["amount"] < 10)
    async with http_client(app, "ann") as client:
        assert "was denied" in text(await repl(client, "refund(2)\nrefund(20)"))
    assert refunded == [2]


async def test_the_context_is_built_for_each_call_and_its_errors_stay_in_the_log(serve, caplog):
    plans = iter(["free", "paid"])

    def context_for(identity):
        for name in plans:
            return {"plan": f"{identity}/{name}"}
        raise OSError("password=hunter2")

    def plan() -> str:
        return current_call().context("plan")

    async with http_client(serve([plan], context_for=context_for), "ann") as client:
        first = await repl(client, "plan()")
        assert "ann/free" in text(first)
        assert "ann/paid" in text(await repl(client, "plan()", handle_of(first)))
        failed = await repl(client, "plan()", handle_of(first))
    assert failed.is_error and "hunter2" not in text(failed)
    assert "hunter2" in caplog.text


async def test_a_context_that_is_cancelled_while_it_is_built_ends_only_that_call(serve):
    async def context_for(identity):
        raise asyncio.CancelledError

    async with http_client(serve(context_for=context_for), "ann") as client:
        assert "The code was not run" in text(await repl(client, "1"))


@pytest.mark.parametrize("error", [SystemExit, KeyboardInterrupt, asyncio.CancelledError])
async def test_a_tool_that_exits_does_not_end_the_server(serve, error):
    def leave() -> None:
        raise error

    async with http_client(serve([leave]), "ann") as client:
        handle = handle_of(await repl(client, "x = 1"))
        assert "The server failed" in text(await repl(client, "leave()", handle))
        assert "Value: 1" in text(await repl(client, "x", handle))


async def test_tools_that_are_not_for_mcp_are_absent_with_their_modules(serve, monkeypatch):
    modules = {}
    for name in ("payroll", "salaries", "units"):
        modules[name] = ModuleType(name, f"About {name}.")
        exec("def read():\n    return 7", vars(modules[name]))
        monkeypatch.setitem(sys.modules, name, modules[name])
    payroll, salaries, units = modules.values()
    tools = [
        tool(payroll, mcp=False, extra_allowed_modules=[salaries, units, "msgspec"]),
        tool(double, extra_allowed_modules=[units, payroll]),
    ]
    async with http_client(serve(tools), "ann") as client:
        told = [client.instructions, *(t.description for t in (await client.list_tools()).tools)]
        for arguments in ({}, {"topic": "read"}, {"topic": "double"}):
            told.append(text(await client.call_tool("help", arguments)))
        told.append(text(listed := await repl(client, "help()\nunits.read()")))
        assert "Value: 7" in told[-1]
        for name in ("payroll", "salaries", "msgspec"):
            assert name not in "\n".join(told)
            for code in (name, f"import {name}"):
                refused = text(await repl(client, code, handle_of(listed)))
                assert re.search(f"(Name|Import|ModuleNotFound)Error: .*{name}", refused)


@pytest.mark.parametrize("role", ["Be brief.", "Be thorough. 🙂" * 400 + "THE END"], ids=len)
async def test_long_lists_are_cut_to_fit_and_point_to_help(serve, role):
    tools = [tool(double, name=f"tool_{n}", summary="Does a thing 🙂 " * 4) for n in range(60)]
    async with http_client(serve(tools, instructions=role), "ann") as client:
        described = {each.name: each.description for each in (await client.list_tools()).tools}
        for told in (client.instructions, *described.values()):
            assert len(told.encode("utf-16-le")) <= 2 * 2048
        for told in (client.instructions, described["repl"]):
            more = 60 - told.count("\n- tool_")
            assert 0 < more < 60
            assert told.endswith(f"and {more} more. To list or search them all, call `help`.")
        assert client.instructions.startswith(role[:500])
        everything = text(await client.call_tool("help", {}))
        assert role in everything and "tool_59" in everything


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_caller_that_leaves_stops_its_snippet_and_keeps_its_variables(serve, mode):
    started = threading.Event()

    def start() -> None:
        started.set()

    with serving(serve([start], limits=Limits(seconds=600))) as url:
        async with http_client(url, "ann", mode) as client:
            handle = handle_of(await repl(client, "import time\nx = 1"))
            call = asyncio.create_task(repl(client, "x = 2; start(); time.sleep(500)", handle))
            assert await asyncio.to_thread(eventually, started.is_set)
            call.cancel()
            await asyncio.wait([call])
        async with http_client(url, "ann", mode) as client:
            assert "Value: 1" in text(await repl(client, "x", handle))


@pytest.mark.slow
async def test_figures_come_back_as_images(serve):
    async with http_client(serve(allow=["matplotlib"]), "ann") as client:
        result = await repl(client, "import matplotlib.pyplot as plt\nplt.plot([1, 2])")
    [image] = result.content[1:]
    assert image.mime_type == "image/png"
    assert base64.b64decode(image.data).startswith(b"\x89PNG")


async def test_a_result_carries_the_files_that_its_step_saved(serve):
    code = "for n, size in [('a b.csv', 2), ('c.pdf', 9), ('big', 5_000_000)]:\n"
    async with http_client(serve(), "ann") as client:
        result = await repl(client, code + "    open(n, 'w').write('x' * size)")
    _, table, document, note = result.content
    assert (str(table.resource.uri), table.resource.text) == ("legionpy:///a%20b.csv", "xx")
    assert base64.b64decode(document.resource.blob) == b"x" * 9
    assert document.resource.mime_type == "application/pdf"
    assert "not attached" in note.text
