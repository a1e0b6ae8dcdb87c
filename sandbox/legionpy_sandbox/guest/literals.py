"""The literals in a call that validation may refuse, which is better known before a run."""

import ast
from contextlib import suppress
from typing import Any, NamedTuple

from legionpy_sandbox.wire.manifest import FunctionSpec

_MOST_NODES = 200  # a larger literal is left to the call


class Doubt(NamedTuple):
    call: str
    literals: dict[str, Any]  # by parameter
    line: int


def doubt_about(spec: FunctionSpec, call: ast.Call) -> Doubt | None:
    parameters = spec.parameters or ()
    slots = (each for each in parameters if each.kind in ("positional", "either"))
    given = []
    for parameter, node in zip(slots, call.args, strict=False):
        if isinstance(node, ast.Starred):
            break
        given.append((parameter, node))
    named = {each.name: each for each in parameters if each.kind in ("either", "keyword")}
    given += [(named[each.arg], each.value) for each in call.keywords if each.arg in named]
    literals = {}
    for parameter, node in given:
        if parameter.fitting is not None and _is_literal(node):
            with suppress(ValueError, TypeError, OverflowError):
                value = ast.literal_eval(node)
                if {type(value).__name__, repr(value)}.isdisjoint(parameter.fitting):
                    literals[parameter.name] = value
    return Doubt(spec.call, literals, call.lineno) if literals else None


def _is_literal(node: ast.expr) -> bool:
    """No call counts, since a snippet may have its own `set`."""
    if isinstance(node, ast.Constant):
        return True
    if not isinstance(node, ast.List | ast.Tuple | ast.Set | ast.Dict | ast.UnaryOp):
        return False
    parts = list(ast.walk(node))
    return len(parts) <= _MOST_NODES and not any(isinstance(each, ast.Call) for each in parts)
