"""The hint for a name that a model read in a tool's source, but that only the tool can use."""

import ast
import re
from collections.abc import Iterator

from msgspec.structs import replace

from legionpy._prompts import notice
from legionpy._tools import Offering, Operation, ToolDefinition
from legionpy_sandbox.wire.protocol import Problem

# By the error's type. A message is the snippet's to choose, so it only picks among known names.
_MISSING = {
    "NameError": re.compile(r"name '(?P<name>\w+)' is not defined"),
    "AttributeError": re.compile(r"(?:(?P<tool>\w+) has no attribute |(?='_))'(?P<name>\w+)'"),
    "ImportError": re.compile(
        r"(?:cannot import name|(?P<tool>\w+) has no attribute) '(?P<name>\w+)'"
    ),
    "ModuleNotFoundError": re.compile(r".*?'(?P<name>\w+)[\w.]*'"),
}
_HAS_A_WAY = ("Add `", "Use ")  # the worker's hints for what can be imported, or is on offer
_OPEN_DATA = ("sqlite3",)  # a snippet that copies the tool's use of it gets an empty database
_MOST_FUNCTIONS = 6

_Function = ast.FunctionDef | ast.AsyncFunctionDef


def with_inside_hint(problem: Problem | None, offering: Offering) -> Problem | None:
    """It goes by the source that the model can read, so it gives away nothing else."""
    pattern = problem and _MISSING.get(problem.type)
    found = problem and pattern and pattern.match(problem.message)
    if not (problem and found):
        return problem
    parts = found.groupdict()
    name = parts["name"]
    has_a_way = problem.hint.startswith((*_HAS_A_WAY, f"{name} is private to the tool"))
    if has_a_way and name not in _OPEN_DATA:
        return problem
    for tool in offering.tools:
        if parts.get("tool") in (None, tool.name) and (users := _users(name, tool, offering)):
            calls = (f"- {e.name}{e.signature.removeprefix(e.short_name)}" for e in users)
            advice = "tools_own_data" if has_a_way else "inside_tool"
            hint = notice(advice, name=name, tool=tool.name, calls="\n".join(calls))
            hint = f"{notice('private_name')} {hint}" if name.startswith("_") else hint
            unrun = problem.hint.partition("Nothing in this snippet has run")[1:]
            message = problem.message.partition(" Did you mean")[0]
            return replace(problem, message=message, hint=f"{hint}\n{''.join(unrun)}".strip())
    return problem


def _users(name: str, tool: ToolDefinition, offering: Offering) -> list[Operation]:
    """The functions on offer that use `name`, themselves or through others."""
    if tool.surface.home.is_library:
        return []
    shown = tool.description(offering.info)
    source = shown if tool.written_description is None else tool.source_within(shown)
    try:
        nodes = [*ast.walk(ast.parse(source if name in source else ""))]
    except (SyntaxError, ValueError):  # a map of a large tool
        return []
    uses = [(node.name, {*_names_used(node)}) for node in nodes if isinstance(node, _Function)]
    offered = [each for each in tool.operations.values() if each.kind == "function"]
    if any(each.short_name == name for each in offered):
        return []
    reached = [name, *_imported_from(name, nodes)]
    for used in reached:  # the nearest users come first
        reached += [user for user, names in uses if used in names and user not in reached]
    users = [each for user in reached for each in offered if each.short_name == user]
    # One that returns nothing has no data to give, and a model that tried it might do harm.
    giving = [each for each in users if not each.signature.endswith("-> None")] or users
    return sorted(giving, key=lambda each: not each.read_only)[:_MOST_FUNCTIONS]


def _imported_from(module: str, nodes: list[ast.AST]) -> Iterator[str]:
    for node in nodes:
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            if (getattr(node, "module", None) or alias.name).partition(".")[0] == module:
                yield alias.asname or alias.name


def _names_used(function: _Function) -> Iterator[str]:
    """Those from outside it, and its object's attributes. Annotations are for the reader."""
    nodes = [node for statement in function.body for node in ast.walk(statement)]
    names = [node for node in nodes if isinstance(node, ast.Name)]
    own = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    own |= {node.arg for node in ast.walk(function) if isinstance(node, ast.arg)} - {"self"}
    own -= {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
    yield from (node.id for node in names if node.id not in own)
    for node in nodes:
        match node:
            case ast.Attribute(ast.Name("self" | "cls"), attribute):
                yield attribute
