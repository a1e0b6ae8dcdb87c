"""Search and tool calls on code that we didn't write: BFCL's multi-turn sets (Apache-2.0).

uv pip install --no-deps --target /tmp/bfcl bfcl-eval==2026.3.23
python benchmarks/bfcl.py /tmp/bfcl
"""

import argparse
import ast
import copy
import importlib
import inspect
import json
import re
import sys
import typing
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Any

from legionpy import Sandbox

SETS = ("base", "long_context", "miss_func", "miss_param")
KINDS = ILL_TYPED, EQUAL, FAULT = (
    "Ill-typed calls",
    "Equal, with a standard number for another library's",
    "Faults",
)


@dataclass
class Conversation:
    id: str
    classes: list[type]
    state: dict[str, Any]  # by the name of the class
    turns: list[tuple[str, list[str]]]  # each request, and the calls that answer it

    def instances(self) -> dict[str, Any]:
        made = {cls.__name__: cls() for cls in self.classes}
        for name, instance in made.items():
            if hasattr(instance, "_load_scenario"):
                state = copy.deepcopy(self.state.get(name, {}))
                instance._load_scenario(state, long_context="long_context" in self.id)
        return made

    def calls(self) -> Iterator[str]:
        for _, calls in self.turns:
            for call in calls:
                owner = next(cls for cls in self.classes if hasattr(cls, function_of(call)))
                yield f"{owner.__name__}.{call}"


def function_of(call: str) -> str:
    return call.partition("(")[0].strip()


def conversations(folder: Path, name: str) -> Iterator[Conversation]:
    config = importlib.import_module("bfcl_eval.constants.executable_backend_config")
    questions, answers = (
        map(json.loads, (place / f"BFCL_v4_multi_turn_{name}.json").read_bytes().splitlines())
        for place in (folder / "bfcl_eval/data", folder / "bfcl_eval/data/possible_answer")
    )
    for question, answer in zip(questions, answers, strict=True):
        requests = [" ".join(each["content"] for each in turn) for turn in question["question"]]
        yield Conversation(
            id=question["id"],
            classes=[
                getattr(importlib.import_module(config.CLASS_FILE_PATH_MAPPING[each]), each)
                for each in question["involved_classes"]
            ],
            state=question["initial_config"],
            turns=list(zip(requests, answer["ground_truth"], strict=True)),
        )


def report_search(base: list[Conversation]) -> None:
    """Every request is searched for among the functions of all the classes."""
    found: dict[str, list[bool]] = {"tuning": [], "held-out": []}
    classes = dict.fromkeys(cls for each in base for cls in each.classes)
    with Sandbox([cls() for cls in classes]) as box:
        for at, conversation in enumerate(base):
            for request, calls in conversation.turns:
                if calls:
                    shown = box.run(f"help({request!r})").stdout
                    best = re.findall(r"(?m)^\w+\.(\w+)\(", shown)[:5]
                    is_right = any(function_of(call) in best for call in calls)
                    found["held-out" if at % 4 else "tuning"].append(is_right)
    print("A right function in the top five:")
    for label, results in {"all": found["tuning"] + found["held-out"], **found}.items():
        print(f"  {label}: {sum(results)} of {len(results)}, {sum(results) / len(results):.1%}")


@dataclass(frozen=True)
class Difference:
    cause: str
    kind: str  # one of KINDS


def difference(conversation: Conversation) -> Difference | None:
    """The first thing that a sandbox gives or does otherwise than direct calls."""
    direct, hosted = conversation.instances(), conversation.instances()
    found = None
    with Sandbox(list(hosted.values())) as box:
        for call in conversation.calls():
            try:
                value = eval(call, dict(direct))
                expected = repr(value)
            except Exception as error:
                value, expected = None, f"raised {type(error).__name__}"
            step = box.run(f"result = {call}\nrepr(result)")
            got = f"raised {step.error.type}" if step.error else step.value
            if got != expected and "mpf(" in expected and box.run("result").value == value:
                found, got = Difference(function_of(call), EQUAL), expected
            if got != expected:
                what = step.error.message if step.error else f"{got:.80}, not {expected:.80}"
            elif repr(state := state_of(hosted)) != repr(right := state_of(direct)):
                what = "an equal state, but 1.0 for 1 or such" if state == right else "wrong state"
            else:
                continue
            if wrong := ill_typed(call, direct):
                verdict = "refused" if step.error else "coerced"
                return Difference(f"{function_of(call)}: {wrong}; {verdict}", ILL_TYPED)
            return Difference(f"{function_of(call)}: {what}", FAULT)
    return found


def state_of(value: Any, above: tuple[int, ...] = ()) -> Any:
    """As plain data. Unlike BFCL's own check, it has private attributes too."""
    if id(value) in above:
        return above.index(id(value))
    above = (*above, id(value))
    if isinstance(value, dict):
        return [(key, state_of(each, above)) for key, each in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [state_of(each, above) for each in value]
    if hasattr(value, "getstate"):  # a random generator
        return value.getstate()
    if type(value).__module__.startswith("bfcl_eval"):
        # A file notes the clock when it is written, and no function reads that.
        kept = {name: each for name, each in vars(value).items() if name != "_last_modified"}
        return type(value), state_of(kept, above)
    return value


def ill_typed(call: str, instances: dict[str, Any]) -> str:
    """How a call breaks its function's annotations, judged without legionpy's validation."""
    node = ast.parse(call, mode="eval").body
    owner, name = function_of(call).split(".")
    function = getattr(instances[owner], name)
    given = inspect.signature(function).bind(
        *map(ast.literal_eval, node.args),
        **{each.arg: ast.literal_eval(each.value) for each in node.keywords},
    )
    hints = typing.get_type_hints(function)
    return ", ".join(
        f"{type(value).__name__} for `{name}: {inspect.formatannotation(hints[name])}`"
        for name, value in given.arguments.items()
        if name in hints and not fits(value, hints[name])
    )


def fits(value: Any, hint: Any) -> bool:
    """As a type checker sees it, so an int is a float."""
    origin, inner = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin in (typing.Union, UnionType):
        return any(fits(value, each) for each in inner)
    if not isinstance(value, {float: int | float, Any: object, None: NoneType}.get(origin, origin)):
        return False
    if origin is dict and inner:
        return all(fits(key, inner[0]) and fits(each, inner[1]) for key, each in value.items())
    return not (origin is list and inner) or all(fits(each, inner[0]) for each in value)


def report_calls(everything: list[Conversation]) -> None:
    differing = {each.id: found for each in everything if (found := difference(each))}
    same = len(everything) - len(differing)
    print(f"The same results and state as direct calls: {same} of {len(everything)} sequences")
    for label in KINDS:
        causes = Counter(each for each in differing.values() if each.kind == label)
        print(f"{label}: {causes.total()}")
        for found, times in causes.most_common():
            ids = [id.removeprefix("multi_turn_") for id in differing if differing[id] == found]
            print(f"  {times} x {found.cause}\n      {' '.join(ids)}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Search and tool calls on BFCL's multi-turn sets.")
    parser.add_argument("folder", type=Path, help="the folder that holds bfcl_eval")
    parser.add_argument("--only", choices=["search", "calls"])
    options = parser.parse_args()
    folder = options.folder.resolve()
    folder = folder.parent if folder.name == "bfcl_eval" else folder
    if not (folder / "bfcl_eval/data/BFCL_v4_multi_turn_base.json").is_file():
        parser.error(f"{folder} doesn't hold BFCL v4. Install it as {__file__} says at its top.")
    sys.path.append(str(folder))
    if options.only != "calls":
        report_search(list(conversations(folder, "base")))
    if options.only != "search":
        report_calls([each for name in SETS for each in conversations(folder, name)])


if __name__ == "__main__":
    main()
