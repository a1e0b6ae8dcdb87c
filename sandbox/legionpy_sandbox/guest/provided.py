"""The functions that every snippet has, besides its tools."""

import ast
import inspect
from collections.abc import Callable, Container, Iterable
from contextvars import copy_context
from functools import partial
from types import CoroutineType, FunctionType, MethodType
from typing import Any

from legionpy_sandbox.guest import tasks
from legionpy_sandbox.guest.branches import Scheduler, Workload
from legionpy_sandbox.guest.namespace import Namespace
from legionpy_sandbox.guest.output import shorten
from legionpy_sandbox.guest.records import Placed
from legionpy_sandbox.guest.standins import spec_of
from legionpy_sandbox.wire.protocol import HISTORY

FINISHER = "_ending_the_turn"
_NOTHING: Any = object()


def make_final_answer(finish: Callable[[object], None]) -> Callable[..., None]:
    def final_answer(value: object = _NOTHING, /, **named: object) -> None:
        """Ends the turn with `value` as the answer."""
        if value is _NOTHING and len(named) == 1 and named.keys() <= {"value", "answer"}:
            value = named.popitem()[1]
        if value is _NOTHING or named:
            raise TypeError("final_answer() takes one value: final_answer(value)")
        finish(value)

    final_answer.__qualname__ = "final_answer"
    return final_answer


def make_parallel(scheduler: Scheduler) -> Callable[..., list[Any]]:
    def parallel(fn: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        """Like [fn(item) for item in items], but the tool calls overlap.

        Where fn raises, the list holds the exception, and the other items still finish.
        """
        if not callable(fn):
            raise TypeError("parallel(fn, items) takes a function first, as in parallel(f, ids)")
        results = list(items)
        failures: list[int] = []

        def attempt(position: int) -> None:
            try:
                result = fn(results[position])
                results[position] = tasks.run(result) if type(result) is CoroutineType else result
            except MemoryError:
                raise
            except Exception as error:
                results[position] = error
                failures.append(position)

        work, context = Workload(), copy_context()
        work.jobs += [partial(context.copy().run, attempt, n) for n in range(len(results))]
        scheduler.run(work, lambda: not work.jobs and not work.helpers)
        if failures:
            _report(sorted(failures), results)
        return results

    parallel.__qualname__ = "parallel"
    return parallel


def _report(failures: list[int], results: list[Any]) -> None:
    print(f"[parallel: {len(failures)} of {len(results)} failed; their results are the exceptions]")
    for position in failures[:3]:
        error = results[position]
        print(f"  item {position}: {type(error).__name__}: {shorten(str(error), 300)}")


def make_help(ask: Callable[..., object], tools: Container[str]) -> Callable[..., None]:
    def help(topic: object = None) -> None:
        """Prints the documentation of a tool or function. A string searches the tools."""
        if topic is None:
            print(ask())
        elif isinstance(topic, str):
            print(ask(topic))
        elif name := _tool_topic(topic, tools):
            print(ask(name))
        else:
            print(_local_help(topic))

    help.__qualname__ = "help"
    return help


def with_history(help: Any, call: Callable[..., object]) -> Any:
    """It hangs on `help`, since any name of its own may be a tool's or a variable's."""

    def history(words: str = "", *, turn: int | None = None, step: int | None = None) -> object:
        """Searches this conversation, or returns what was said in one turn or step."""
        if type(words) is not str or not {type(turn), type(step)} <= {int, type(None)}:
            raise TypeError("Write help.history('some words'), or give turn= or step= a number.")
        return call(HISTORY, (words, turn, step), {})

    history.__qualname__ = "help.history"
    help.history = history
    return help


def _tool_topic(topic: Any, tools: Container[str]) -> str | None:
    if isinstance(topic, Placed):
        topic = topic._members
    if isinstance(topic, Namespace | FunctionType) and "_help" in vars(topic):
        return str(vars(topic)["_help"])
    if isinstance(topic, Namespace):
        return topic.__name__ if topic.__name__ in tools else None
    if spec := spec_of(topic.__func__ if type(topic) is MethodType else topic):
        return spec.call
    key = getattr(topic if isinstance(topic, type) else type(topic), "_legionpy_key", None)
    is_a_tools = isinstance(key, str) and key.partition(".")[0] in tools and ".?" not in key
    return key if is_a_tools else None


def _local_help(topic: Any) -> str:
    if not isinstance(getattr(topic, "__name__", None), str):
        topic = type(topic)
    try:
        parameters = _signature(topic).parameters.values()
        signature = f"({', '.join(map(_parameter_text, parameters))})"
    except (TypeError, ValueError):
        signature = ""
    lines = [f"{topic.__name__}{signature}"]
    if isinstance(doc := getattr(topic, "__doc__", None), str):
        doc = inspect.cleandoc(doc)
        lines.append(doc if len(doc) <= 1200 else doc[:1200] + " [...]")
    if isinstance(topic, type) or not callable(topic):
        members = [name for name in dir(topic) if not name.startswith("_")]
        lines.append(shorten("Members: " + ", ".join(members), 1200))
    return "\n".join(lines)


def _signature(topic: Any) -> inspect.Signature:
    """`inspect` would evaluate the defaults in a docstring, with every module in scope."""
    scope = vars(inspect)
    scope["eval"] = lambda *_: "..."
    try:
        return inspect.signature(topic)
    finally:
        scope.pop("eval", None)


def _parameter_text(parameter: inspect.Parameter) -> str:
    """Shows only simple defaults: the repr of any other could tell of the worker's insides."""
    stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")  # type: ignore[call-overload]
    default = parameter.default
    if default is parameter.empty:
        return f"{stars}{parameter.name}"
    is_simple = type(default) in (str, int, float, bool, type(None)) and default != "..."
    return f"{parameter.name}={repr(default) if is_simple else '...'}"


def redirect_own_final_answer(source: str, tree: Any) -> str | None:
    """Weak models define `final_answer` themselves, call it, and would never finish.

    If the snippet does so, and that call is the last thing it does, this returns the source with
    the call wrapped in FINISHER. Everything up to there runs as it was written.
    """
    if not any(isinstance(n, ast.FunctionDef) and n.name == "final_answer" for n in tree.body):
        return None
    last = tree.body[-1]
    while isinstance(last, ast.If) and not last.orelse:
        last = last.body[-1]
    match last:
        case ast.Expr(ast.Call(ast.Name("print"), [ast.Call(ast.Name("final_answer") as name)])):
            pass
        case ast.Expr(ast.Call(ast.Name("final_answer") as name)):
            pass
        case _:
            return None
    lines = source.encode("utf-8", "surrogatepass").splitlines(keepends=True)
    line = lines[name.lineno - 1]
    before, after = line[: name.col_offset], line[name.end_col_offset :]
    lines[name.lineno - 1] = before + f"{FINISHER}(final_answer)".encode() + after
    return b"".join(lines).decode("utf-8", "surrogatepass")


def make_finisher(finish: Callable[[object], None]) -> Callable[..., Any]:
    def wrap(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> None:
            result, given = function(*args, **kwargs), [*args, *kwargs.values()]
            if result is not None or len(given) == 1:
                finish(given[0] if result is None else result)

        return call

    return wrap
