"""Serves the support example on a socket that it is given, with a model that follows a script."""

import asyncio
import socket
import sys
from functools import partial
from pathlib import Path

import uvicorn

from legionpy import Agent
from legionpy.models import Reply
from legionpy.testing import ScriptedModel

TASKS = ("Refund", "Copy", "Slowly", "Hello")
REFUND = """I will ask for that.
```python
try:
    print(orders.refund({}, "broken").status)
except PermissionError as error:
    final_answer(str(error))
```"""
COPY = """```python
import matplotlib.pyplot as plt
plt.plot([1, 2])
open("out.csv", "w").write(open("in.csv").read().upper())
final_answer("Copied.")
```"""


async def reply(request):
    asked = [each.text for each in request.messages if each.role == "user"]
    task = next(text for text in reversed(asked) if text.startswith(TASKS))
    is_first = task is asked[-1]
    with open("requests", "a") as log:
        print(task, file=log)
    match task.split():
        case ["Refund", order]:
            return REFUND.format(order) if is_first else "It is refunded."
        case ["Copy", *_]:
            return COPY
        case ["Slowly"] if is_first:
            return "```python\nprint(len(orders.mine()))\n```"
        case ["Slowly"] if not Path("thinking").exists():
            request.on_delta("reasoning", "Two of")
            request.on_delta("text", "You have two ")
            Path("thinking").touch()
            await asyncio.Event().wait()
        case ["Slowly"]:
            return "You have 2 orders."
    return Reply("Hello to you.", reasoning="Greet them.")


if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[2] / "examples/support_app"))
    import app

    app.Agent = partial(Agent, allow=sys.argv[2:])
    config = uvicorn.Config(app.create_app(ScriptedModel(reply)), log_level="warning")
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
