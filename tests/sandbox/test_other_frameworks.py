"""The sandbox inside another framework's agent."""

import asyncio
import contextvars
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from legionpy import Sandbox, from_context, tool
from support.provider import Provider, Say

EXAMPLES = Path(__file__).parents[2] / "examples"
OFFLINE = {
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "OTEL_SDK_DISABLED": "true",
}
ADD_UP = """from PIL import Image
total = sum(my_purchases())
with open("total.txt", "w") as file:
    file.write(str(total))
Image.new("RGB", (int(total), 5))"""
LOOK = """import os
def attempt(action):
    try:
        return action()
    except Exception as error:
        return type(error).__name__
attempt(lambda: total), os.listdir(), my_purchases(), attempt(lambda: my_purchases(user="ann"))"""
COMPARE = "total - int(open('limit.txt').read())"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "model"),
    [("inside_pydantic_ai.py", "openai-chat:test"), ("inside_langchain.py", "openai:test")],
)
def test_two_users_of_one_agent_have_their_own_variables_files_and_context(
    program, model, tmp_path
):
    def repeat(request):
        return request.text

    def call(code):
        return Say(calls=[("run_python", {"code": code})])

    with Provider([call(ADD_UP), "Done.", call(LOOK), repeat, call(COMPARE), repeat]) as provider:
        ran = subprocess.run(
            [sys.executable, EXAMPLES / program, model],
            cwd=tmp_path,
            env=os.environ | provider.env | OFFLINE | {"OPENAI_API_BASE": provider.url},
            capture_output=True,
            text=True,
        )
    assert ran.returncode == 0, ran.stderr
    assert "ann can download {'total.txt': b'42.5'}" in ran.stdout
    assert "bob: Value: ('NameError', [], [7.0], 'TypeError')" in ran.stdout
    assert "ann: Value: 2.5" in ran.stdout
    assert "1 figure" in ran.stdout or "image/png" in json.dumps(provider.requests[1].body)
    (offered,) = (each["function"] for each in provider.requests[0].body["tools"])
    assert [*offered["parameters"]["properties"]] == ["code"]
    assert "def my_purchases()" in offered["description"]


def who(user: str) -> str:
    """Whose turn it is.

    Args:
        user: A section such as this must not be taken for one of run_python's.
    """
    return user


@pytest.mark.slow
@pytest.mark.parametrize("form", ["as_tool", "as_async_tool"])
def test_pydantic_ai_takes_the_function_as_it_is_and_keeps_its_users_apart(form, monkeypatch):
    def reply(request):
        is_task = request.messages[-1]["role"] == "user"
        return Say(calls=[("run_python", {"code": request.text})]) if is_task else request.text

    async def visit(name):
        user.set(name)
        await agent.run("me = who()")
        return (await agent.run("print(me)")).output

    async def main():
        async with agent:
            return await asyncio.gather(visit("ann"), visit("bob"))

    user = contextvars.ContextVar("user")
    with (
        Provider(reply) as provider,
        Sandbox([tool(who, bind={"user": from_context("user")})]) as box,
    ):
        for name, value in (provider.env | OFFLINE).items():
            monkeypatch.setenv(name, value)
        from pydantic_ai import Agent

        run_python = getattr(box, form)(session=user.get, context=lambda: {"user": user.get()})
        agent = Agent("openai-chat:test", tools=[run_python])
        assert [each.splitlines()[1] for each in asyncio.run(main())] == ["ann", "bob"]
    (offered,) = provider.requests[0].body["tools"]
    assert offered["function"]["description"] == run_python.__doc__
