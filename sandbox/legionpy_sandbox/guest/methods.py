"""The members of a stand-in class: each makes a call, and Python's protocols want more of some."""

from collections.abc import Callable
from itertools import starmap
from typing import Any

from legionpy_sandbox.guest.convert import Refusal
from legionpy_sandbox.guest.namespace import no_member
from legionpy_sandbox.guest.records import Fields, Remote, Row, set_pending
from legionpy_sandbox.wire import Member
from legionpy_sandbox.wire.manifest import ClassSpec, FunctionSpec
from legionpy_sandbox.wire.special import CALLING, OPERATORS, SAME, SPECIAL

Caller = Callable[[str, tuple[Any, ...], dict[str, Any]], Any]
A_METHOD = object()  # what reading an attribute gives, if only the host can call it
_CONTAINERS = (list, dict, set, tuple, bytearray)
_MOST_REPRS = 300  # in a step, so that printing a long list leaves it some calls


class Methods:
    def __init__(self, call: Caller) -> None:
        self._call = call
        self._failure: list[AttributeError] = []
        self.reprs = 0
        self.typed: dict[str, FunctionSpec] = {}  # the calls that name their result's type
        self.with_code: dict[str, FunctionSpec] = {}  # those that take or give source
        self.has_first_rules = False

    def function(self, spec: FunctionSpec) -> Any:
        call, name = self._call, spec.call
        if spec.typed_by or name in self.typed:
            self.typed[name] = spec
        if spec.takes_code or spec.gives_code:
            self.with_code[name] = spec
        elif self.with_code:
            self.with_code.pop(name, None)

        def function(*args: Any, **kwargs: Any) -> Any:
            if len(args) + len(kwargs) > 1 and not self.has_first_rules:
                args, kwargs = _without_repeats(args, kwargs)
            return call(name, args, kwargs)

        function.__name__ = function.__qualname__ = spec.name
        function.__doc__ = spec.doc
        vars(function)["_spec"] = spec
        return function

    def of(self, spec: ClassSpec) -> dict[str, Any]:
        members = {each.name: self.function(each) for each in spec.methods}
        members |= {each.name: staticmethod(self.function(each)) for each in spec.static_methods}
        members |= {each.name: property(self._reader(each)) for each in spec.properties}
        if items := members.get("__iter__"):
            members["__iter__"] = lambda instance: iter(items(instance))  # it may arrive as a list
        if spec.identities:  # else it is from stored format 1
            self._follow_protocols(members)
        if spec.dynamic:
            members["_read"] = staticmethod(self._dynamic_reader(spec.dynamic))
        return members

    def _follow_protocols(self, members: dict[str, Any]) -> None:
        for name in members.keys() & OPERATORS:
            members[name] = _operator(members[name])
        for name in members.keys() & {"__aenter__", "__aexit__", "__anext__"}:
            members[name] = _awaited(members[name])
        if "__repr__" in members:
            members["__repr__"] = self._printer(members["__repr__"])
        if "__iter__" in members and "__next__" in members:
            members["__iter__"], members["__next__"] = _iteration(
                members["__iter__"], members["__next__"]
            )

    def _reader(self, spec: FunctionSpec) -> Any:
        read = self.function(spec)

        def reader(instance: Any) -> Any:
            try:
                value = read(instance)
            except AttributeError as error:
                self._failure[:] = [error] if type(instance)._read else []
                raise
            return self._bound(instance, spec.call) if value is A_METHOD else value

        vars(reader).update(vars(read))
        return reader

    def _dynamic_reader(self, prefix: str) -> Callable[[Any, str], Any]:
        def read(instance: Any, name: str) -> Any:
            kind = type(instance)
            if self._failure and isinstance(vars(kind).get(name), property):
                raise self._failure.pop()  # Python comes here after a property has raised it
            try:
                value = self._call(f"{prefix}.{name}", (instance,), {})
            except AttributeError as error:
                if not str(error).endswith(f"has no attribute {name!r}."):
                    raise
                raise no_member(kind.__name__, name, dir(instance)) from None
            return self._bound(instance, f"{prefix}.{name}") if value is A_METHOD else value

        return read

    def _bound(self, instance: Any, name: str) -> Any:
        call = self._call

        def method(*args: Any, **kwargs: Any) -> Any:
            return call(name, (instance, *args), {**kwargs, CALLING: True})

        method.__name__ = method.__qualname__ = name.rpartition(".")[2]
        vars(method)["_help"] = name
        return method

    def _printer(self, ask: Any) -> Any:
        def plainly(instance: Any) -> Any:
            shapes = (each for each in (Fields, Row) if isinstance(instance, each))
            return next(shapes, Remote).__repr__(instance)

        def __repr__(instance: Any) -> Any:
            self.reprs += 1
            try:
                return ask(instance) if self.reprs <= _MOST_REPRS else plainly(instance)
            except (LookupError, PermissionError, RuntimeError, NameError):  # it is gone, say
                return plainly(instance)

        return __repr__


def _without_repeats(args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """A container that is passed twice has to arrive as one."""
    for value in (*args, *kwargs.values()):
        if isinstance(value, _CONTAINERS):
            break
    else:
        return args, kwargs
    first: dict[int, int | str] = {}

    def marked(place: int | str, value: Any) -> Any:
        is_copied = isinstance(value, _CONTAINERS) and not isinstance(value, Fields)
        earlier = first.setdefault(id(value), place) if is_copied else place
        return value if earlier == place else Member(SPECIAL, SAME, earlier)

    return tuple(starmap(marked, enumerate(args))), {k: marked(k, v) for k, v in kwargs.items()}


def _operator(method: Any) -> Any:
    def operator(instance: Any, *operands: Any) -> Any:
        try:
            return method(instance, *operands)
        except Refusal:  # an object of the snippet's, which may know the operation itself
            return NotImplemented

    return operator


def _awaited(method: Any) -> Any:
    async def awaited(*args: Any) -> Any:
        return method(*args)

    return awaited


def _iteration(start: Any, advance: Any) -> tuple[Any, Any]:
    """An iterator's items come in batches, and `next` must not skip those that have come."""

    def __iter__(instance: Any) -> Any:
        pending = getattr(instance, "_pending", None)
        if not (pending is not None and pending._ready):
            pending = start(instance)
            if isinstance(instance, Remote) and hasattr(pending, "_ready") and not pending._ready:
                set_pending(instance, pending)  # only a tool's own iterator starts with none
        return pending

    def __next__(instance: Any) -> Any:
        pending = getattr(instance, "_pending", None)
        return next(pending) if pending is not None and pending._ready else advance(instance)

    return __iter__, __next__
