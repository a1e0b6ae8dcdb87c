"""Finds the tool calls whose results a snippet only hands to asyncio.

A tool call gives its result at once, with or without `await`. In `gather(fetch(1), fetch(2))`
that would run the calls in turn, and raise past `return_exceptions=True`. At these places, and
only there, a call gives a coroutine instead.
"""

import ast
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from types import FrameType

from legionpy_sandbox.guest.asyncio import MODULE
from legionpy_sandbox.guest.bindings import name_bound_by
from legionpy_sandbox.guest.language import Program

_TAKE_EACH = ("gather", "create_task", "ensure_future")
_TAKE_A_LIST = ("wait", "as_completed")
_NAMES_BY_ID = {id(MODULE): "asyncio"} | {
    id(vars(MODULE)[name]): name for name in (*_TAKE_EACH, *_TAKE_A_LIST, "TaskGroup")
}


class Handovers:
    def __init__(self) -> None:
        # By file and the place of the call's closing bracket: the name of what is called.
        self.sites: dict[tuple[str, int | None, int | None], str] = {}

    def learn(self, program: Program, words: set[str], variable: Callable[[str], object]) -> None:
        # Earlier steps may have imported it, under any name.
        known = {word: name for word in words if (name := _NAMES_BY_ID.get(id(variable(word))))}
        if not known and "asyncio" not in words:
            return
        for call in _CallFinder(program.tree, known).calls():
            place = program.code.co_filename, call.end_lineno, call.end_col_offset
            self.sites[place] = getattr(call.func, "attr", None) or getattr(call.func, "id", "")

    def covers(self, caller: FrameType, name: str) -> bool:
        """Whether `caller` is at such a place, and calls the tool `name` itself."""
        positions = islice(caller.f_code.co_positions(), caller.f_lasti // 2, None)
        _, line, _, column = next(positions)
        return self.sites.get((caller.f_code.co_filename, line, column)) == name.rpartition(".")[2]


class _CallFinder:
    def __init__(self, tree: ast.AST, known: Mapping[str, str]) -> None:
        self.nodes = list(ast.walk(tree))
        rebound = set(map(name_bound_by, self.nodes))
        self.imported = {word: name for word, name in known.items() if word not in rebound}
        # The module's names, and those of task groups.
        self.owners = {"asyncio"} | {w for w, name in self.imported.items() if name == "asyncio"}
        for node in self.nodes:
            match node:
                case ast.alias("asyncio", str(name)):
                    self.owners.add(name)
                case ast.ImportFrom("asyncio", aliases):
                    self.imported |= {each.asname or each.name: each.name for each in aliases}
                case ast.withitem(ast.Call(opener), ast.Name(name)):
                    if self.member(opener) == "TaskGroup":
                        self.owners.add(name)

    def member(self, function: ast.expr) -> str | None:
        match function:
            case ast.Attribute(ast.Name(owner), name) if owner in self.owners:
                return name
            case ast.Name(name):
                return self.imported.get(name)
        return None

    def calls(self) -> Iterator[ast.Call]:
        single: list[ast.expr] = []
        lists: list[ast.expr] = []
        for node in self.nodes:
            if isinstance(node, ast.Call) and (member := self.member(node.func)):
                if member in _TAKE_EACH:
                    single += node.args
                    lists += [each.value for each in node.args if isinstance(each, ast.Starred)]
                elif member in _TAKE_A_LIST:
                    lists += node.args[:1]
        handed = Counter(each.id for each in lists if isinstance(each, ast.Name))
        for name, count in handed.items():
            lists += self.sources_of(name, count)
        for each in lists:
            match each:
                case ast.List(items) | ast.Tuple(items):
                    single += items
                case ast.ListComp(item) | ast.GeneratorExp(item):
                    single.append(item)
        return (each for each in single if isinstance(each, ast.Call))

    def sources_of(self, variable: str, times_handed: int) -> list[ast.expr]:
        """What fills a list such as `tasks`, provided that nothing else looks inside it."""
        sources: list[ast.expr] = []
        other_uses = -times_handed
        for node in self.nodes:
            match node:
                case ast.Name(name) if name == variable:
                    other_uses += 1
                case ast.Assign([ast.Name(name)], value) if name == variable:
                    sources.append(value)
                case ast.Call(ast.Attribute(ast.Name(name), "append"), items) if name == variable:
                    sources.append(ast.List(items))
                case ast.Call(ast.Name("len"), [ast.Name(name)]) if name == variable:
                    other_uses -= 1
        return sources if other_uses == len(sources) else []
