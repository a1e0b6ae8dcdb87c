"""What a snippet can make the host spend. Each case runs in a process of its own.

python benchmarks/host_cost.py                 every case
python benchmarks/host_cost.py answer rows     those whose names hold one of these words
"""

import importlib
import resource
import subprocess
import sys
import time
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from legionpy import Agent, Limits, Sandbox, tool
from legionpy.testing import ScriptedModel


class Order(BaseModel, extra="forbid"):
    ids: list[int] = []
    note: str = ""


class Sum(BaseModel):
    of: "Sum | Product | int"


class Product(BaseModel):
    of: "Sum | Product | int"


def ids(xs: list[int]) -> int:
    return len(xs)


def totals(xs: dict[str, int]) -> int:
    return len(xs)


def orders(xs: list[Order]) -> int:
    return len(xs)


def formula(tree: Sum) -> None:
    pass


def take(value: Any) -> int:
    return len(value)


@dataclass
class Case:
    code: str
    limits: Limits
    output: Any = None  # with one, an agent runs the code


DEFAULT, SMALL = Limits(), Limits(memory_mb=64)
WRONG = "['a'] * 2_000_000"
ROWS = "[{'id': n, 'city': f'c{n % 50}', 'amount': n * 0.37} for n in range(500_000)]"
CASES = {
    "wrong items": Case(f"ids({WRONG})", SMALL),
    "wrong values": Case("totals(dict.fromkeys(map(str, range(10**6)), 'a'))", DEFAULT),
    "wrong items in a model": Case(f"orders([{{'ids': {WRONG}}}])", SMALL),
    "wrong items in a constructor": Case(f"host.Order(ids={WRONG})", SMALL),
    "wrong items in an answer": Case(f"final_answer({WRONG})", SMALL, list[int]),
    "unknown keys": Case("orders([dict.fromkeys(map(str, range(10**6)))])", DEFAULT),
    "nested unions": Case("x = 'a'\nfor _ in range(18): x = {'of': x}\nformula(x)", SMALL),
    "models from empty dicts": Case("orders([{}] * 800_000)", SMALL),
    "empty dicts as an answer": Case("final_answer([{}] * 10**7)", DEFAULT, Any),
    "empty sets": Case("take([set()] * 400_000)", SMALL),
    "many calls": Case("for _ in range(30): take([{}] * 500_000)", SMALL),
    "parallel calls": Case("parallel(take, [[{}] * 800_000] * 8)", SMALL),
    "range": Case("ids(range(10**7))", Limits(message_mb=1)),
    "array as a list": Case("import numpy\nids(numpy.ones(10**7, 'i1'))", SMALL),
    "ordinary rows": Case(f"take({ROWS})", DEFAULT),
    "ordinary models": Case("orders([{'ids': [n]} for n in range(300_000)])", DEFAULT),
    "ordinary frame": Case(
        "import numpy, pandas\ntake(pandas.DataFrame(numpy.ones((6_500_000, 2))))", DEFAULT
    ),
}


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(name: str) -> str:
    case = CASES[name]
    allow = [library for library in ("numpy", "pandas") if library in case.code]
    for library in allow:
        importlib.import_module(library)
    tools = [
        ids,
        totals,
        orders,
        formula,
        take,
        tool(sys.modules[__name__], name="host", only=["Order"]),
    ]
    before, started = peak_mb(), time.process_time()
    if case.output:
        model = ScriptedModel([f"```python\n{case.code}\n```", "```python\nfinal_answer([])\n```"])
        step = Agent(model, output=case.output, limits=case.limits).run("Go.").steps[0]
    else:
        with Sandbox(tools, allow=allow, limits=case.limits) as box:
            step = box.run(case.code)
    seconds, grown = time.process_time() - started, peak_mb() - before
    step.tool_calls, step.value  # noqa: B018
    outcome = step.error.type if step.error else "crosses"
    return f"| {name} | {grown:,.0f} | {peak_mb() - before:,.0f} | {seconds:.2f} | {outcome} |"


def main() -> None:
    if sys.argv[1:2] == ["--one"]:
        print(measure(sys.argv[2]))
        return
    print("| Case | Host MB | With the step read | Host CPU seconds | Outcome |")
    print("|---|---|---|---|---|", flush=True)
    for name in CASES:
        if any(word in name for word in sys.argv[1:] or [""]):
            subprocess.run([sys.executable, __file__, "--one", name], check=True)


if __name__ == "__main__":
    main()
