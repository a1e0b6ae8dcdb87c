"""The signature that callers see, where a decorator's differs from the function's beneath it.

`functools.wraps` passes the inner signature on, also when the wrapper supplies a connection or a
user itself, or takes an option of its own. What it really does is read from its source.
"""

import ast
import inspect
from inspect import Parameter, Signature
from typing import Any

from legionpy._base.signatures import signature_of
from legionpy._tools.define import syntax
from legionpy._tools.define.provenance import is_library

_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def as_decorated(function: Any, signature: Signature) -> Signature:
    """`signature` is the one that `inspect` gives for `function`."""
    is_bound = inspect.ismethod(function)
    layers: list[Any] = []
    layer = function.__func__ if is_bound else function
    while inspect.isfunction(layer) and "__wrapped__" in vars(layer) and len(layers) < 20:
        if "__signature__" in vars(layer):  # the decorator has said so itself
            return signature
        layers.append(layer)
        layer = vars(layer)["__wrapped__"]
    changed = signature
    try:
        for layer in reversed(layers):
            changed = _through(layer, changed, is_bound)
    except ValueError:  # no signature can say it
        return signature
    return changed


def _through(wrapper: Any, inner: Signature, is_bound: bool) -> Signature:
    parameters = list(inner.parameters.values())
    if "dispatch" in vars(wrapper) and wrapper.__globals__.get("__name__") == "functools":
        first = [each.replace(annotation=Parameter.empty) for each in parameters[:1]]
        return inner.replace(parameters=[*first, *parameters[1:]])  # it takes each registered type
    is_readable = not is_library(str(wrapper.__globals__.get("__name__")))
    place = syntax.locate(wrapper) if is_readable else None
    calls = _calls_of_wrapped(wrapper, place[1]) if place else []
    if place is None or not calls:
        return inner
    own = list(signature_of(wrapper, follow_wrapped=False).parameters.values())
    named = [each for each in own if each.kind not in _VARIADIC][is_bound:]
    if not any(each.kind in _VARIADIC for each in own):
        # It spells out what it takes. The inner function knows the types.
        hints = {each.name: each.annotation for each in parameters}
        taken = [each.replace(annotation=hints.get(each.name, each.annotation)) for each in named]
        return inner.replace(parameters=taken)
    shapes = {_supplied(call, {each.name for each in own}) for call in calls}
    if len(shapes) > 1:
        return inner
    ((positions, keywords),) = shapes
    slots = (each.name for each in parameters if each.kind <= Parameter.POSITIONAL_OR_KEYWORD)
    supplied = {name for at, name in enumerate(slots, is_bound) if at in positions} | keywords
    # A wrapper that looks into its arguments may be passing on what it took out of them.
    is_sure = not _looks_into(place[1], own)
    filled = _keys_set(place[1], own) | (set() if is_sure else keywords)
    kept = _with_defaults([e for e in parameters if not (is_sure and e.name in supplied)], filled)
    added = (each for each in named if each.kind is each.KEYWORD_ONLY)
    kept += [each for each in added if all(each.name != other.name for other in kept)]
    return inner.replace(parameters=sorted(kept, key=lambda each: each.kind))


def _calls_of_wrapped(wrapper: Any, node: ast.AST) -> list[ast.Call]:
    held = inspect.getclosurevars(wrapper).nonlocals
    names = {name for name, value in held.items() if value is wrapper.__wrapped__}
    calls = (each for each in ast.walk(node) if isinstance(each, ast.Call))
    return [each for each in calls if isinstance(each.func, ast.Name) and each.func.id in names]


def _supplied(call: ast.Call, own: set[str]) -> tuple[frozenset[int], frozenset[str]]:
    """The positions and keywords of the arguments that don't come from the wrapper's caller."""
    before = next((at for at, each in enumerate(call.args) if isinstance(each, ast.Starred)), 0)
    names = [{n.id for n in ast.walk(each) if isinstance(n, ast.Name)} for each in call.args]
    passed = {each.id for each in call.args if isinstance(each, ast.Name)}
    positions = (at for at in range(before) if names[at].isdisjoint(own - passed))
    is_passed = [isinstance(each, ast.Name) and each.id in own for each in call.args]
    keywords = (
        each.arg
        for each in call.keywords
        if each.arg and not any(getattr(n, "id", None) in own for n in ast.walk(each.value))
    )
    return frozenset(at for at in positions if not is_passed[at]), frozenset(keywords)


def _keys_set(node: ast.AST, own: list[Parameter]) -> set[object]:
    """Those of `kwargs["user"] = ...` and `kwargs.setdefault("user", ...)`."""
    rest = next((each.name for each in own if each.kind is each.VAR_KEYWORD), None)
    keys: set[object] = set()
    for each in ast.walk(node):
        match each:
            case ast.Subscript(ast.Name(name), ast.Constant(key), ast.Store()) | ast.Call(
                ast.Attribute(ast.Name(name), "setdefault"), [ast.Constant(key), _]
            ) if name == rest:
                keys.add(key)
    return keys


def _looks_into(node: ast.AST, own: list[Parameter]) -> bool:
    """Whether it does more with `*args` and `**kwargs` than to unpack them in a call."""
    variadic = {each.name for each in own if each.kind in _VARIADIC}
    nodes = list(ast.walk(node))
    unpacked = [each.value for each in nodes if isinstance(each, ast.Starred)]
    unpacked += (each.value for each in nodes if isinstance(each, ast.keyword) and not each.arg)
    printed = (each.value for each in nodes if isinstance(each, ast.FormattedValue))
    harmless = {*unpacked, *printed}
    return any(isinstance(e, ast.Name) and e.id in variadic and e not in harmless for e in nodes)


def _with_defaults(parameters: list[Parameter], names: set[object]) -> list[Parameter]:
    """Makes these optional, where no required one follows by position."""
    result: list[Parameter] = []
    is_last = True
    for each in reversed(parameters):
        is_required = each.default is each.empty and each.kind not in _VARIADIC
        if is_required and each.name in names and (is_last or each.kind is each.KEYWORD_ONLY):
            each = each.replace(default=...)
        elif is_required and each.kind is not each.KEYWORD_ONLY:
            is_last = False
        result.insert(0, each)
    return result
