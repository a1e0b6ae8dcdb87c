"""smolagents' CodeAgent with its default prompt, and tools named and documented in its style."""

import inspect
import re

import humanize
import shop
from smolagents import AgentGenerationError, CodeAgent, LogLevel, OpenAIModel, tool

from legionpy import Usage

from .attempt import Attempt, Setup
from .tasks import TOOLSETS, Task

OVERFLOW = re.compile(r"context.(size|length|window)|prompt is too long", re.IGNORECASE)


# smolagents refuses `orders = orders()`, so the shop's nouns become verbs.
def get_customers() -> list[dict]:
    """Every customer. Keys: id, name, country."""
    return shop.customers()


def get_products() -> list[dict]:
    """Every product. Keys: id, name, category, price."""
    return shop.products()


def get_orders(customer_id: int | None = None, status: str | None = None) -> list[dict]:
    """Every order, or only those of one customer or with one status.

    Keys: id, customer_id, product_id, quantity, total, date (YYYY-MM-DD) and
    status ("delivered", "shipped", "cancelled" or "refunded").

    Args:
        customer_id: Only this customer's orders.
        status: Only orders with this status.
    """
    return shop.orders(customer_id, status)


def refund_order(order_id: int, reason: str) -> dict:
    """Pay an order back and return it. Raises ValueError if it can't be refunded.

    Args:
        order_id: The order's id.
        reason: Why it is refunded.
    """
    return shop.refund(order_id, reason)


def naturalsize(value: float, binary: bool = False) -> str:
    """Format a number of bytes as a human-readable file size, such as '3.0 MB'.

    Args:
        value: The number of bytes.
        binary: Use binary suffixes (KiB, MiB) instead of decimal ones (kB, MB).
    """
    return humanize.naturalsize(value, binary)


def intword(value: int) -> str:
    """Convert a large integer to friendly text, such as '1.2 billion'.

    Args:
        value: The integer to convert.
    """
    return humanize.intword(value)


def metric(value: float, unit: str = "") -> str:
    """Write a value with a metric SI prefix and a unit, such as '1.50 kV'.

    Args:
        value: The number.
        unit: The base unit.
    """
    return humanize.metric(value, unit)


RESTYLED = {
    "shop": [get_customers, get_products, get_orders, refund_order],
    "humanize": [naturalsize, intword, metric],
}


def _tools(toolset: str) -> list:
    functions = RESTYLED.get(toolset) or [
        function
        for name, function in vars(TOOLSETS[toolset]).items()
        if inspect.isfunction(function) and not name.startswith("_")
    ]
    tools = [tool(function) for function in functions]
    if toolset == "freight":  # nouns too
        for each in tools:
            each.name = f"get_{each.name}"
    return tools


class _CountingModel(OpenAIModel):
    """Counts at the source, so that the request made at the step limit is included."""

    def __init__(self, setup: Setup, usages: list[Usage]) -> None:
        sampling = {} if setup.temperature is None else {"temperature": setup.temperature}
        super().__init__(
            setup.model,
            api_base=setup.base_url,
            api_key=setup.api_key,
            client_kwargs={"timeout": 4 * 3600},
            max_completion_tokens=setup.max_tokens,
            **sampling,
        )
        self.usages = usages

    def generate(self, *args, **kwargs):
        reply = super().generate(*args, **kwargs)
        usage = reply.raw.usage
        cached = getattr(usage.prompt_tokens_details, "cached_tokens", None) or 0
        self.usages.append(Usage(usage.prompt_tokens, usage.completion_tokens, cached))
        return reply


def attempt(task: Task, setup: Setup) -> Attempt:
    made = Attempt()
    model = _CountingModel(setup, made.usages)
    agent = CodeAgent(
        _tools(task.toolset), model, max_steps=setup.max_steps, verbosity_level=LogLevel.OFF
    )
    try:
        result = agent.run(task.question, return_full_result=True)
        made.answer, made.finished = result.output, result.state == "success"
    except AgentGenerationError as error:
        if not (setup.is_local or OVERFLOW.search(str(error))):
            raise
        made.error = " ".join(str(error).split())
    finally:
        model.client.close()
    made.transcript = [
        {"reply": step["model_output"], "seen": step["observations"], "error": step["error"]}
        for step in agent.memory.get_succinct_steps()
        if "model_output" in step
    ]
    return made
