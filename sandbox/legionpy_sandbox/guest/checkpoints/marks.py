"""Cuts a snippet at its top-level statements, where a checkpoint can be taken within a step."""

import ast
import io
from collections.abc import Callable

from legionpy_sandbox.guest.bindings import name_bound_by
from legionpy_sandbox.guest.checkpoints.footprint import words_of
from legionpy_sandbox.guest.language import Program
from legionpy_sandbox.guest.language.compiler import compile_step

MOST_MARKS = 30


def lines_of(source: str) -> list[str]:
    return io.StringIO(source, newline=None).readlines()


def rest(program: Program, first: int) -> Program:
    """The source from this line on, for looking at. Its code is still that of the whole."""
    if not first:
        return program
    return Program("".join(lines_of(program.source)[first - 1 :]), program.code, None)


def cut(program: Program, first: int, end: int) -> Program:
    """From the line `first` up to the line `end`. Either is 0 for no bound."""
    if not (first or end):
        return program
    start, lines = max(first - 1, 0), lines_of(program.source)
    # The value of the last expression is the step's only at the step's own end.
    kept = [*lines[start : end - 1], "pass\n"] if end else lines[start:]
    return compile_step("\n" * start + "".join(kept), program.code.co_filename)


def places(program: Program, first: int, leads_to_a_tool: Callable[[set[str]], bool]) -> list[int]:
    """The lines, after `first`, at which a statement starts that may wait for a tool."""
    if program.is_async or "__future__" in program.source:
        return []
    lines, found = lines_of(program.source), []
    tainted: set[str] = set()  # words of earlier statements, any of which may now hold a tool
    has_run, previous_end = False, 0
    for statement in program.tree.body:
        line = min(n.lineno for n in (statement, *getattr(statement, "decorator_list", ())))
        end = statement.end_lineno or line
        words = words_of("".join(lines[line - 1 : end]))
        only_defines = isinstance(statement, ast.Import | ast.ImportFrom | ast.FunctionDef)
        if not tainted.isdisjoint(words) or leads_to_a_tool(words):
            nodes = (node for node in ast.walk(statement) if type(node) is not ast.arg)
            tainted.update(filter(None, map(name_bound_by, nodes)))
            starts_a_line = line > previous_end and not lines[line - 1][:1].isspace()
            starts_a_line &= not lines[line - 2].endswith("\\\n")
            if has_run and starts_a_line and not only_defines:
                found.append(line)
        has_run |= line >= first and not only_defines
        previous_end = end
    return [line for line in found if line > first][-MOST_MARKS:]
