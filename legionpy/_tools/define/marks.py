"""`untrusted=`, `echoes=` and `guard=`: what the guard against injected instructions is told."""

from collections.abc import Iterable, Iterator, Mapping
from inspect import Parameter
from typing import Any, get_args, is_typeddict

from legionpy._base.errors import ConfigError
from legionpy._tools.define import records
from legionpy._tools.define.callee import EVERY_ARGUMENT, Callee, Marks
from legionpy._tools.define.surface import Surface
from legionpy_sandbox.spelling import suggestion

_FORM = '`guard` takes names of arguments, as in guard={"send": ["to", "message.cc"]}.'


def targets_in(written: object, label: str) -> frozenset[str]:
    """The arguments that one entry of `guard=` names."""
    if written is True:
        return frozenset({EVERY_ARGUMENT})
    names = [written] if isinstance(written, str) else written
    is_list = isinstance(names, list | tuple | set | frozenset)
    found: list[Any] = [*names] if is_list else []  # type: ignore[misc]
    if not found or not all(isinstance(name, str) and all(name.split(".")) for name in found):
        raise ConfigError(f"{label}: {_FORM}")
    return frozenset(found)


def spelled(callee: Callee, target: str) -> str:
    """With the parameter's Python name, where an MCP server's has another."""
    head, dot, rest = target.partition(".")
    renamed = callee.imported.parameters if callee.imported else {}
    return f"{renamed.get(head, head)}{dot}{rest}"


def declares(callee: Callee, target: str) -> bool:
    head = spelled(callee, target).partition(".")[0]
    is_instance = head == "self" and callee.takes_instance
    return is_instance or head == EVERY_ARGUMENT or head in callee.signature.parameters


def takes(callee: Callee, target: str) -> bool:
    kinds = (each.kind for each in callee.signature.parameters.values())
    return declares(callee, target) or Parameter.VAR_KEYWORD in kinds


def check_target(callees: list[Callee], target: str, name: str, label: str) -> None:
    """A slip in a name would leave an argument unguarded, and nobody would know."""
    takers = [each for each in callees if takes(each, target)]
    if not takers:
        known = sorted({key for each in callees for key in each.signature.parameters})
        raise ConfigError(
            f"{label}: `guard` names the argument {target!r}, which {name} doesn't take. "
            + suggestion(target.partition(".")[0], known)
        )
    faults = [_fault_in_fields(each, spelled(each, target)) for each in takers]
    if all(faults):
        raise ConfigError(f"{label}: `guard` names {target!r} of {name}, but {faults[0]}")


def _fault_in_fields(callee: Callee, target: str) -> str:
    head, *fields = target.split(".")
    if not fields or head not in callee.signature.parameters:
        return ""
    hints = [callee.hint(callee.signature.parameters[head].annotation)]
    for field in fields:
        kinds = [kind for hint in hints for kind in _kinds(hint)]
        shapes = [records.field_hints(kind) for kind in kinds if _has_fields(kind)]
        if any(not _has_fields(kind) and kind not in _FIELDLESS for kind in kinds):
            return ""  # it may have any
        if not (hints := [shape[field] for shape in shapes if field in shape]):
            known = [name for shape in shapes for name in shape]
            return f"there is no field {field!r}. {suggestion(field, known) if known else ''}"
    return ""


_FIELDLESS = (str, bytes, int, float, bool, type(None), ...)


def _has_fields(kind: Any) -> bool:
    return isinstance(kind, type) and (is_typeddict(kind) or records.kind_of(kind) == "record")


def _kinds(hint: Any) -> Iterator[Any]:
    """The types that a hint allows, seen through unions and lists."""
    origin, parts = getattr(hint, "__origin__", None), get_args(hint)
    if hasattr(hint, "__metadata__"):
        yield from _kinds(origin)
    elif not parts or (isinstance(origin, type) and issubclass(origin, Mapping)):
        yield hint
    else:
        yield from (kind for part in parts for kind in _kinds(part))


def field_names(callee: Callee, argument: str) -> set[str]:
    """The keys that an argument's declared type gives it, which therefore name no target."""
    names: set[str] = set()
    parameter = callee.signature.parameters.get(argument)
    hints = [callee.hint(parameter.annotation)] if parameter else []
    for hint in hints:
        for kind in filter(_has_fields, _kinds(hint)):
            new = {k: v for k, v in records.field_hints(kind).items() if k not in names}
            names.update(new)
            hints += new.values()
    return names


class SharedMarks:
    """The marks of all the tools on offer. Each follows its function wherever that is offered."""

    def __init__(self, surfaces: Iterable[Surface]) -> None:
        marked = [callee for each in surfaces for callee in each.known if callee.marks]
        self.has_guards = any(callee.marks and callee.marks.guarded for callee in marked)
        self.is_empty = not marked
        self._by_code: dict[int, list[Callee]] = {}
        for callee in marked:
            self._by_code.setdefault(id(callee.inner), []).append(callee)

    def of(self, callee: Callee, instance: object = None) -> Marks | None:
        marks = callee.marks
        for twin in self._by_code.get(id(callee.inner), ()) if self._by_code else ():
            if twin is not callee and twin.marks and _is_same_job(twin, callee, instance):
                marks = twin.marks.joined(marks)
        return marks


def _is_same_job(marked: Callee, other: Callee, instance: object) -> bool:
    """Two clients of one class share their code, and may well reach different places."""
    if marked.kind in ("attribute", "property") or marked.kind == other.kind == "method":
        return marked.defined_as == other.defined_as and marked.owner is other.owner is not None
    mine, theirs = (getattr(each.function, "__self__", None) for each in (marked, other))
    if marked.defined_as != other.defined_as and (marked.holders or marked.owner):
        return False  # generated members, and the stand-in for dynamic ones, share code too
    return mine is None or mine is (instance if theirs is None else theirs)
