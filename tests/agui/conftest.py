import asyncio
import contextlib
import inspect

import pytest

from legionpy import Agent, agui
from legionpy.testing import ScriptedModel
from support.agui import Chat, user_of


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if not inspect.iscoroutinefunction(test := pyfuncitem.obj):
        return None
    names = inspect.signature(test).parameters
    asyncio.run(test(**{name: pyfuncitem.funcargs[name] for name in names}))
    return True


@pytest.fixture
def serve(tmp_path):
    """Gives a chat with a new agent and app. All of them share one store, as servers do."""
    with contextlib.ExitStack() as agents:

        def serve(replies, app=None, **options):
            model = replies if hasattr(replies, "complete") else ScriptedModel(replies)
            agent = agents.enter_context(Agent(model, **{"store": tmp_path / "runs.db"} | options))
            chat = Chat(agui.app(agent, **{"auth": user_of} | (app or {})))
            chat.agent, chat.requests = agent, model.requests
            return chat

        yield serve


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    def pay(amount: int, to: str = "ann") -> str:
        paid.append(amount)
        return f"paid {amount}"

    return pay
