"""A tool's operations: those that it has from the start, and those that are found on demand."""

import inspect
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from legionpy._tools.call.instances import FLAT, BadRecord
from legionpy._tools.call.iteration import Rest
from legionpy._tools.call.operation import Operation
from legionpy._tools.define.callee import Callee
from legionpy._tools.define.definition import DefinedTool
from legionpy._tools.define.routes import Absent
from legionpy._tools.define.surface import Surface


class CallableTool(DefinedTool):
    @cached_property
    def operations(self) -> dict[str, Operation]:
        """Of its surface, by their names at the gate."""
        operations = map(self.operation_for, self.surface.callees.values())
        return {operation.name: operation for operation in operations}

    def operations_of(self, owner: type | None, part: Surface | None = None) -> list[Operation]:
        """The members of a class, or for None the tool's functions."""
        return list(map(self.operation_for, (part or self.surface).members(owner)))

    @cached_property
    def by_path(self) -> dict[str, Operation]:
        return {each.callee.path: each for each in self.operations.values()}

    def operation_for(self, callee: Callee) -> Operation:
        if callee not in self._made:
            if len(self._made) > 50_000:  # snippets choose the names of dynamic members
                self._made.clear()
            self._made[callee] = Operation(self, callee)
        return self._made[callee]

    @cached_property
    def _made(self) -> dict[Callee, Operation]:
        return {}

    def operation_at(self, path: str, args: Sequence[Any], *, is_call: bool) -> Operation:
        """What a name at the gate means. For a method, the instance decides. Raises `Absent`."""
        scope, _, member = path.rpartition(".")
        has_object = scope and args and type(args[0]) not in FLAT
        if has_object and (found := self._on_instance(args, scope, member, is_call=is_call)):
            return found
        known = self.operations.get(f"{self.name}.{path}".rstrip("."))
        if known and not (known.takes_instance and self.surface.home.is_library):
            return known
        return self.operation_for(self._without_instance(path, scope, member))

    def _on_instance(
        self, args: Sequence[Any], scope: str, member: str, *, is_call: bool
    ) -> Operation | None:
        instance = args[0]
        if type(instance) is Rest:
            return self.continuation(instance)
        if f"{scope}.{member}" == self.calling.callee.path and self.may_hand_out(instance):
            return self.calling
        part, offered = self.reach.part(type(instance)), self.reach.offered(type(instance))
        if part is None or offered is None or offered.name != scope:
            return None
        callee = part.callees.get(f"{scope}.{member}")
        is_read = callee is None and len(args) == 1 and not member.startswith("_")
        if is_read or (is_call and (callee is None or callee.kind == "property")):
            return self.operation_for(self.reach.member(instance, member, is_call=is_call))
        return self.operation_for(callee) if callee and callee.takes_instance else None

    def _without_instance(self, path: str, scope: str, member: str) -> Callee:
        reach = self.reach
        if ":" in path:  # the constructor of a record that has no path
            cls = reach.class_at(path)
            return _constructor(reach.part(cls) if cls else None, cls)
        if scope and (holder := reach.find(scope)).part:
            offered = holder.part.classes[holder.place.value]
            if callee := holder.part.callees.get(f"{offered.name}.{member}"):
                return self._as_static(callee) if offered.is_exported else callee
        found = reach.find(path)
        if found.part:
            return _constructor(found.part, found.place.value)
        if found.callee is None:
            raise Absent
        return found.callee

    def _as_static(self, callee: Callee) -> Callee:
        """A library's descriptor may give one function to the class and another to instances."""
        defined = inspect.getattr_static(callee.owner, callee.name, None)
        if callee.kind != "method" or type(defined).__module__ == "builtins":
            return callee
        return self._statics.setdefault(callee, replace(callee, kind="static"))

    @cached_property
    def _statics(self) -> dict[Callee, Callee]:
        return {}

    def continuation(self, rest: Rest) -> Operation:
        """What gives an iterator's next batch. The call that began it has passed the rules."""
        return self._continuations[isinstance(rest.items, AsyncIterator)]

    @cached_property
    def _continuations(self) -> list[Operation]:
        return [
            Operation(
                self,
                Callee(
                    f"iterator.{take.__name__}",
                    "method",
                    take,
                    Rest,
                    is_passive=True,
                    read_only=True,
                ),
            )
            for take in (Rest.take, Rest.take_async)
        ]

    @cached_property
    def calling(self) -> Operation:
        """What calls a function that the tool has returned."""
        return Operation(self, Callee("function.__call__", "method", _call, object))

    def passable(self, kind: str, path: str) -> Any:
        """A function or a class as an argument. The tool may call it, where no gate can look."""
        reach, name = self.reach, f"{self.name}.{path}"
        try:
            if kind == "object":
                if (place := reach.find(path).place).kind != "object":
                    raise Absent
                return place.value
            cls = reach.class_at(path) if kind == "class" else None
            part = reach.part(cls) if cls else None
            callee: Callee | None
            if cls is None or part is None:
                callee = self.operation_at(path, (), is_call=False).callee
            else:
                known = (e for e in part.known if e.owner is cls and e.kind == "constructor")
                if (callee := next(known, None)) is None:
                    return cls
                if part.callees.get(callee.path) is not callee:
                    raise Absent
        except Absent:
            raise BadRecord(f"{name[:100]} can't be an argument: the rules leave it out.") from None
        if callee.approval_rules or callee.bound or callee.kind in ("property", "attribute"):
            why = "needs approval" if callee.approval_rules else "has to be called by name"
            raise BadRecord(f"{name} can't be an argument, because it {why}. Call it yourself.")
        # A method would run on instances whose classes have other rules.
        if callee.kind == "method" and self.surface.is_guarded:
            raise BadRecord(f"{name} can't be an argument under this tool's rules.")
        return callee.refind() if callee.refind else callee.function

    def require_passable(self, item: Any, path: str) -> None:
        """An object that can be called is a function too. `path` is its own, if it has one."""
        part, offered = self.reach.part(type(item)), self.reach.offered(type(item))
        known = part.known if part and offered else ()
        callees = [e for e in known if offered and e.path == f"{offered.name}.__call__"]
        with suppress(Absent):
            callees += filter(None, [self.reach.find(path).callee] if path else ())
        for callee in callees:
            is_singled_out = callee.approval_rules and (callee.is_named or not callee.owner)
            if is_singled_out or callee.is_excluded:
                why = "is left out" if callee.is_excluded else "needs approval"
                raise BadRecord(f"{self.name}.{callee.path} {why}, so it can't be an argument.")


def _constructor(part: Surface | None, cls: type | None) -> Callee:
    for callee in part.members(cls) if part and cls else ():
        if callee.kind == "constructor":
            return callee
    raise Absent


def _call(self: Any, /, *args: Any, **kwargs: Any) -> Any: ...
