"""The sandbox as a tool of a pydantic-ai agent, with a session for each user.

pip install "pydantic-ai-slim[openai]" pillow
OPENAI_API_KEY=... python inside_pydantic_ai.py openai:gpt-6-luna
"""

import asyncio
import sys

from pydantic_ai import Agent, BinaryContent, RunContext, ToolReturn
from pydantic_ai.messages import ModelMessage, ToolReturnPart

from legionpy import File, Sandbox, from_context, tool

SPENT = {"ann": [12.5, 30.0], "bob": [7.0]}


def my_purchases(user: str) -> list[float]:
    """The price of each thing that this user has bought."""
    return SPENT[user]


box = Sandbox([tool(my_purchases, bind={"user": from_context("user")})], allow=["PIL"])
agent = Agent(sys.argv[1], deps_type=str)


@agent.tool(description=box.description)
async def run_python(ctx: RunContext[str], code: str) -> ToolReturn:
    step = await box.arun(code, session=ctx.deps, context={"user": ctx.deps})
    figures = [BinaryContent(each.data, media_type=each.media_type) for each in step.images]
    files = {name: file.data for name, file in step.files.items()}
    return ToolReturn(step.observation, content=figures or None, metadata=files)


async def main() -> None:
    histories: dict[str, list[ModelMessage]] = {"ann": [], "bob": []}
    await box.arun("", session="ann", files=[File("limit.txt", b"40")])  # an upload
    for user, message in [
        ("ann", "Add up my purchases. Draw the total as a bar, and save it in total.txt."),
        ("bob", "What variables and files do you have, and what did I buy?"),
        ("ann", "How far is that total over the number in limit.txt?"),
    ]:
        result = await agent.run(message, deps=user, message_history=histories[user])
        histories[user] = result.all_messages()
        print(f"{user}: {result.output}")
        for part in (part for each in result.new_messages() for part in each.parts):
            if isinstance(part, ToolReturnPart) and part.metadata:
                print(f"{user} can download {part.metadata}")


with box:
    asyncio.run(main())
