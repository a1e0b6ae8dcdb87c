"""One thing that can be called at the gate: how it runs, once its arguments are checked."""

import inspect
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sized
from copy import copy
from functools import cached_property, partial
from inspect import Parameter
from typing import Any, NamedTuple

from legionpy._tools.call.contract import SELF, Contract
from legionpy._tools.call.failures import failure_of
from legionpy._tools.call.iteration import Rest, is_plain_iterator
from legionpy._tools.call.metering import construct
from legionpy._tools.define.binding import bound_in
from legionpy._tools.define.callee import innermost, is_required
from legionpy._tools.define.masking import (
    MASKED,
    is_secret_name,
    is_surely_secret_name,
    mask_fields,
)
from legionpy._tools.define.names import is_legal
from legionpy._tools.define.reach import takes_anything
from legionpy._tools.define.routes import is_routine
from legionpy_sandbox import wire
from legionpy_sandbox.wire.protocol import Failure
from legionpy_sandbox.wire.special import EXITS, METHOD, SPECIAL

_DATA = frozenset({type(None), bool, int, float, str, bytes, list, dict, tuple})
_ITERATING = ("__iter__", "__aiter__", "__reversed__")
_PRINTING = ("__str__", "__repr__", "__format__")


class Invocation(NamedTuple):
    """How one call was made."""

    context: Mapping[str, Any] | None = None
    positional: int = -1  # how many arguments came by position; less than none for a JSON call
    in_batches: bool = False  # whether an iterator may give the rest of its items later


class Operation(Contract):
    def __repr__(self) -> str:
        return f"<operation {self.name}>"

    @cached_property
    def reading(self) -> "Operation":
        """The same, as far as what it gives is an attribute of something."""
        other = copy(self)
        other.reads_attribute = True
        return other

    def invoke(self, arguments: Mapping[str, Any], how: Invocation) -> Any:
        """Runs it with the bound values. What it returns may have to be awaited."""
        if self.is_async:
            return self._awaited(partial(self._call, arguments, how), how)
        result = self._call(arguments, how)
        if type(result) in _DATA:
            return result
        if inspect.isawaitable(result) or isinstance(result, AsyncIterator):
            return self._awaited(lambda: result, how)
        rest = self._iterating(result, arguments.get(SELF), how)
        return rest.take() if rest else result

    async def _awaited(self, call: Callable[[], Any], how: Invocation) -> Any:
        import asyncio

        try:
            result = call()
            if inspect.isawaitable(result):
                result = await result
            if rest := self._iterating(result, None, how):
                return await rest.take_async() if isinstance(result, AsyncIterator) else rest.take()
            return result
        except asyncio.CancelledError:
            task = asyncio.current_task()
            if task is None or task.cancelling():
                raise
            # Passed on, it would read as a request to cancel the whole turn.
            raise RuntimeError("Something that the tool waited for was cancelled.") from None

    def _iterating(self, result: Any, instance: Any, how: Invocation) -> Rest | None:
        is_iteration = self.member in _ITERATING and isinstance(result, Iterator | AsyncIterator)
        is_stream = isinstance(result, AsyncIterator) and not self.tool.reach.offered(type(result))
        if not (is_iteration or is_stream or is_plain_iterator(result)):
            return None
        if not how.in_batches:
            return Rest(result, "all")
        if result is instance:
            return Rest(result, "close")
        may_fetch = self.tool.surface.home.is_library and not isinstance(instance, Sized)
        return Rest(result, "timed" if may_fetch and not self.callee.approval_rules else "ahead")

    def _call(self, arguments: Mapping[str, Any], how: Invocation) -> Any:
        callee, shape = self.callee, self._shape
        if shape.is_direct:
            return callee.function(**arguments)
        kwargs = {**arguments, **bound_in(callee, how.context)}
        if shape.fields:
            self._with_field_defaults(kwargs)
        if self.takes_instance:
            return self._call_member(kwargs.pop(SELF), kwargs, how.positional - 1)
        function = callee.refind() if callee.refind else callee.function
        if self.kind == "attribute":
            return self._read(function)
        if shape.by_keyword:
            return function(**kwargs)
        args = self._take_positional(kwargs, how.positional)
        if callee.kind == "constructor":
            return construct(function, *args, **kwargs)
        return function(*args, **kwargs)

    def _call_member(self, instance: Any, kwargs: dict[str, Any], positional: int) -> Any:
        name = self.member
        if name == "__setattr__":
            return self._assign(instance, **kwargs)
        # Python looks for these on the class, which matters where the instance is a class too.
        is_special = name.startswith("__") and not isinstance(instance, type)
        member = instance if name == "__call__" and not is_special else getattr(instance, name)
        if self.kind == "property":
            return self._read(member, instance)
        if self.callee.function is takes_anything and not self._may_call(instance, member):
            raise AttributeError(f"{self.name} is not a method that the tool offers")
        if name in EXITS:
            error = kwargs["error"]
            return member(None if error is None else type(error), error, None)
        args = self._take_positional(kwargs, positional)
        result = member(*args, **kwargs)
        if self.is_of_a_mapping and self.tool.surface.home.is_library:
            result = _without_credentials(name, instance, [*args, *kwargs.values()], result)
        if name in _PRINTING:  # an object may print what it was made with, credentials included
            return mask_fields(self.tool.error_scrubber(instance, numbers=False)(result))
        return result

    def _may_call(self, instance: Any, member: Any) -> bool:
        reach, callee = self.tool.reach, self.callee
        if not (is_routine(member, self.member) and reach.may_call(instance, self.member, member)):
            return False
        # Under another name, a marked function would be without its marks.
        twins = self.tool.surface.by_code.get(id(innermost(member, self.member)), ())
        if not callee.marks and any(each.marks for each in twins):
            return False
        is_judged = self.kind == "property" or callee.approval_rules or callee.is_named
        return bool(is_judged) or not reach.is_ruled_code(self.member, member)

    def _read(self, value: Any, instance: Any = None) -> Any:
        if instance is not None and is_routine(value, self.member):
            if self._may_call(instance, value):
                return wire.Member(SPECIAL, METHOD, f"<method {self.name}>")
            raise AttributeError(f"{self.name} is a function that the tool doesn't offer")
        if self.callee.is_probe or (instance is not None and is_secret_name(self.member)):
            why = "needs approval" if self.callee.is_probe else "is named like a credential"
            raise AttributeError(f"{self.name} {why}, so it can't be read")
        return value

    def _assign(self, instance: Any, name: Any, value: Any) -> None:
        if type(name) is not str or not is_legal(name) or name in self.callee.reserved:
            raise AttributeError(f"{str(name)[:80]!r} can't be set")
        self.tool.reach.require_settable(instance, name)
        setattr(instance, name, value)

    def _take_positional(self, kwargs: dict[str, Any], given: int) -> list[Any]:
        """By position go those that have to, and those that the snippet gave so."""
        shape = self._shape
        rest = kwargs.pop(shape.rest, []) if shape.rest else []
        by_position = shape.positional[self.takes_instance :][: max(given, 0)]
        parameters = self.callee.signature.parameters.values()
        leading = [each for each in parameters if each.kind <= Parameter.POSITIONAL_OR_KEYWORD]
        needed = [
            at
            for at, each in enumerate(leading, 1)
            if rest
            or (is_required(each) and (given < 0 or each.name in self.callee.bound))
            or (
                each.name in kwargs
                and (each.kind is each.POSITIONAL_ONLY or each.name in by_position)
            )
        ]
        taken = leading[: max(needed, default=0)]
        return [*(kwargs.pop(each.name, each.default) for each in taken), *rest]

    def failure(self, error: BaseException, context: Mapping[str, Any] | None = None) -> Failure:
        """What the snippet is told of an exception."""
        return failure_of(self, error, context)


def _without_credentials(method: str, mapping: Any, args: list[Any], result: Any) -> Any:
    """A library's mapping, such as a session's headers, hides what its copy would."""
    if type(result) is str and result and args and type(args[0]) is str:
        return MASKED if is_surely_secret_name(args[0]) else result
    if method == "values":
        return [_without_credentials("", mapping, [k], v) for k, v in mapping.items()]
    return result
