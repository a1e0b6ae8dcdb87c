"""The sandbox as a tool of a LangChain agent, with a session for each user's thread.

pip install langchain langchain-openai pillow
OPENAI_API_KEY=... python inside_langchain.py openai:gpt-6-luna
"""

import asyncio
import sys
from typing import Any

from langchain.agents import create_agent
from langchain_core import tools
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver

from legionpy import File, Sandbox, from_context, tool

SPENT = {"ann": [12.5, 30.0], "bob": [7.0]}


def my_purchases(user: str) -> list[float]:
    """The price of each thing that this user has bought."""
    return SPENT[user]


box = Sandbox([tool(my_purchases, bind={"user": from_context("user")})], allow=["PIL"])


@tools.tool(description=box.description, response_format="content_and_artifact")
async def run_python(code: str, config: RunnableConfig) -> tuple[str, dict[str, Any]]:
    user, thread = config["configurable"]["user"], config["configurable"]["thread_id"]
    step = await box.arun(code, session=(user, thread), context={"user": user})
    # The artifact is for your application. As bytes, a checkpointer can store it.
    files = {name: file.data for name, file in step.files.items()}
    return step.observation, {"figures": [each.data for each in step.images], "files": files}


agent = create_agent(sys.argv[1], [run_python], checkpointer=InMemorySaver())


async def main() -> None:
    await box.arun("", session=("ann", "ann-1"), files=[File("limit.txt", b"40")])  # an upload
    for user, message in [
        ("ann", "Add up my purchases. Draw the total as a bar, and save it in total.txt."),
        ("bob", "What variables and files do you have, and what did I buy?"),
        ("ann", "How far is that total over the number in limit.txt?"),
    ]:
        config: RunnableConfig = {"configurable": {"user": user, "thread_id": f"{user}-1"}}
        state = await agent.ainvoke({"messages": [("user", message)]}, config)
        *_, last_call, answer = state["messages"]
        print(f"{user}: {answer.text}")
        if (made := getattr(last_call, "artifact", None)) and made["files"]:
            print(f"{user} can download {made['files']} and {len(made['figures'])} figure")


with box:
    asyncio.run(main())
