"""One thing that can be called at the gate: how its arguments are checked, and how it runs."""

import builtins
import contextvars
import inspect
import logging
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property
from inspect import Parameter
from itertools import islice
from typing import Annotated, Any

from legionpy._tools.call.metering import construct
from legionpy._tools.call.validation import EXACT, Mismatch, checker
from legionpy._tools.define.adoption import ITSELF
from legionpy._tools.define.callee import EMPTY, VARIADIC, Callee, is_field, is_required
from legionpy._tools.define.definition import DefinedTool
from legionpy._tools.define.masking import is_secret_name
from legionpy._tools.define.surface import OPERATORS
from legionpy_sandbox import wire
from legionpy_sandbox.spelling import nearest
from legionpy_sandbox.wire.protocol import Failure

MAX_YIELDED = 1_000_000
SELF = "self"  # the argument that holds a method's instance
_DATA = frozenset({type(None), bool, int, float, str, bytes, list, dict, tuple})


class _Shape:
    """The parameters that the model may set, laid out so that a call is quick to match."""

    def __init__(self, operation: "Operation", validators: bool) -> None:
        parameters = operation.parameters
        self.positional = [p.name for p in parameters if p.kind <= Parameter.POSITIONAL_OR_KEYWORD]
        self.required = frozenset(p.name for p in parameters if is_required(p))
        self.rest = next((p.name for p in parameters if p.kind is Parameter.VAR_POSITIONAL), None)
        self.keywords = frozenset(
            p.name for p in parameters if p.kind not in (*VARIADIC, Parameter.POSITIONAL_ONLY)
        )
        self.checks: dict[str, Callable[[Any], Any]] = {}
        self.check_extra: Callable[[Any], Any] | None = None
        for each in parameters:
            if each.kind is Parameter.VAR_KEYWORD:
                self.check_extra = operation.checker(each, validators)
            else:
                self.checks[each.name] = operation.checker(each, validators)
        if operation.takes_instance:
            self.positional.insert(0, SELF)
            self.required |= {SELF}
            self.checks[SELF] = operation.check_instance
        self.as_they_are = _valid_as_they_are(operation)
        callee = operation.callee
        everything = callee.signature.parameters.values()
        self.fields = {p.name: p.default for p in everything if is_field(p.default)}
        # A decorator may look for its arguments by position, whatever the signature says.
        function = getattr(callee.function, "__func__", callee.function)
        self.by_keyword = (
            inspect.isfunction(function)
            and function is callee.inner
            and not any(p.kind in (p.POSITIONAL_ONLY, p.VAR_POSITIONAL) for p in everything)
        )
        has_more = callee.bound or self.fields or operation.takes_instance
        self.is_direct = self.by_keyword and not has_more


def _valid_as_they_are(operation: "Operation") -> set[tuple[type, ...]]:
    """The types of the positional calls that are complete and need no coercion."""
    parameters = operation.parameters
    types: list[type] = []
    for each in parameters:
        hint = operation.hint(each)
        if each.kind > Parameter.POSITIONAL_OR_KEYWORD or not any(hint is kind for kind in EXACT):
            break
        types.append(hint)
    least = max((at for at, each in enumerate(parameters, 1) if is_required(each)), default=0)
    counts = () if operation.takes_instance else range(least, len(types) + 1)
    return {tuple(types[:count]) for count in counts}


class Operation:
    def __init__(self, tool: DefinedTool, callee: Callee) -> None:
        self.tool = tool
        self.callee = callee
        is_bare = callee.kind == "function" and (tool.is_function or callee.path == ITSELF)
        self.name = tool.name if is_bare else f"{tool.name}.{callee.path}"
        self.short_name = tool.name if is_bare else callee.name
        self.member = callee.name
        self.kind = callee.kind
        self.is_passive = callee.is_passive
        self.is_block_edge = bool(callee.partner)
        self.read_only = callee.read_only
        self.idempotent = callee.idempotent or callee.read_only
        self.pooled = tool.threads
        self.is_async = callee.is_async
        self.takes_instance = callee.takes_instance
        self.reads_attribute = callee.kind == "property" or callee.name == "__getitem__"
        self.imported = callee.imported
        self._renamed = self.imported.parameters if self.imported else {}

    def __repr__(self) -> str:
        return f"<operation {self.name}>"

    @cached_property
    def parameters(self) -> list[Parameter]:
        """Those that the model may set, without the instance."""
        parameters = self.callee.signature.parameters
        return [each for name, each in parameters.items() if name not in self.callee.bound]

    @cached_property
    def signature(self) -> str:
        return self.short_name + self.callee.render()

    @cached_property
    def doc(self) -> str:
        return self.tool.doc_of(self.callee)

    @cached_property
    def _shape(self) -> _Shape:
        # A function under pydantic's validate_call runs its validators itself.
        return _Shape(self, validators=not hasattr(self.callee.function, "raw_function"))

    @cached_property
    def _second_shape(self) -> _Shape:
        """For arguments that have been validated, and that no validator may change again."""
        return _Shape(self, validators=False)

    def hint(self, parameter: Parameter) -> Any:
        hint = self.callee.hint(parameter.annotation)
        if is_field(parameter.default):
            return Annotated[hint, parameter.default]
        return list[hint] if parameter.kind is Parameter.VAR_POSITIONAL else hint  # type: ignore[valid-type]

    def checker(self, parameter: Parameter, validators: bool) -> Callable[[Any], Any]:
        callee = self.callee
        is_pydantic = hasattr(callee.owner, "__pydantic_validator__")
        checks_itself = self.kind == "constructor" and is_pydantic
        # Anything may be compared, whatever the annotation says, and any error may end a block.
        if (checks_itself and callee.is_passive) or callee.name in ("__eq__", "__exit__"):
            return checker(Any)
        surface = self.tool.surface
        check = checker(
            self.hint(parameter),
            surface.never_from_data,
            keep_ints=surface.home.is_library,
            validators=validators and not checks_itself,
        )
        if parameter.default is None:  # `limit: int = None` is common, and means what it says
            return lambda value: None if value is None else check(value)
        return check

    def check_instance(self, instance: Any) -> Any:
        surface, owner = self.tool.surface, self.callee.owner
        assert owner is not None
        makers = (each for each in surface.members(owner) if each.kind == "constructor")
        if isinstance(instance, dict) and any(each.is_passive for each in makers):
            instance = checker(owner)(instance)
        # Not isinstance: a subclass may have had this very method excluded.
        offered = surface.nearest(type(instance))
        if offered is None or offered.cls is not owner:
            raise Mismatch([("", f"it isn't offered for a {type(instance).__name__}")])
        return instance

    def validate(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments by name, coerced. Raises TypeError with the right signature."""
        shape = self._shape
        arguments = dict(zip(shape.positional, args))  # noqa: B905 (a keyword doubles its cost)
        if not kwargs and tuple(map(type, args)) in shape.as_they_are:
            return arguments
        if len(args) > len(shape.positional):
            if shape.rest is None:
                most = len(shape.positional) - self.takes_instance
                given = len(args) - self.takes_instance
                raise self._wrong(f"it takes {most} positional argument(s), but got {given}")
            arguments[shape.rest] = list(args[len(shape.positional) :])
        for name, value in kwargs.items():
            if name in arguments:
                raise self._wrong(f"it got two values for {name!r}")
            if name not in shape.keywords and name in shape.checks:
                raise self._wrong(f"{name!r} can only be given by position")
            arguments[name] = value
        return self._check(arguments, shape)

    def validate_named(
        self, arguments: Mapping[str, Any], *, again: bool = False
    ) -> dict[str, Any]:
        """As `validate`, for arguments by name. With `again`, they have passed it before."""
        if not isinstance(arguments, Mapping):
            raise self._wrong("its arguments must be an object of names and values")
        named = {self._renamed.get(name, name): arguments[name] for name in arguments}
        return self._check(named, self._second_shape if again else self._shape)

    def places(
        self, positional: int, arguments: Mapping[str, Any], without: Collection[str]
    ) -> dict[int | str, Any]:
        """The arguments by position or keyword, as the snippet gave them."""
        shape, named = self._shape, {k: v for k, v in arguments.items() if k not in without}
        by_position = list(enumerate(shape.positional[:positional]))
        places: dict[Any, Any] = {at: named.pop(name) for at, name in by_position if name in named}
        return places | dict(enumerate(named.pop(shape.rest or "", ()), len(by_position))) | named

    def _check(self, arguments: dict[str, Any], shape: _Shape) -> dict[str, Any]:
        for name, value in arguments.items():
            try:
                arguments[name] = (shape.checks.get(name) or self._extra_check(name, shape))(value)
            except Mismatch as mismatch:
                reasons = (f"{name}{path}: {reason}" for path, reason in mismatch.problems)
                raise self._wrong("; ".join(reasons)) from None
        if not arguments.keys() >= shape.required:
            missing = [name for name in shape.checks if name in shape.required - arguments.keys()]
            raise self._wrong(f"it is missing {', '.join(map(repr, missing))}")
        return arguments

    def _extra_check(self, name: object, shape: _Shape) -> Callable[[Any], Any]:
        is_taken = name in self.callee.reserved or name in self._renamed or name == SELF
        if shape.check_extra and isinstance(name, str) and not is_taken:
            return shape.check_extra
        hint = f" Did you mean {near!r}?" if (near := nearest(str(name), shape.keywords)) else ""
        raise self._wrong(f"it has no parameter {str(name)[:80]!r}.{hint}")

    def _wrong(self, reason: str) -> TypeError:
        reason = self.tool.scrub(reason) + ("" if reason.endswith((".", "?")) else ".")
        return TypeError(f"Wrong call of {self.name}: {reason} Its signature is {self.signature}")

    def identity(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The same for calls that differ only in their order, or in spelling out a default."""
        return dict(sorted({**self._plain_defaults, **arguments}.items(), key=lambda pair: pair[0]))

    @cached_property
    def _plain_defaults(self) -> dict[str, Any]:
        defaults = self.callee.plain_defaults
        return {name: defaults[name] for name in defaults if name not in self.callee.bound}

    def needs_approval(self, arguments: Mapping[str, Any]) -> bool:
        if not self.callee.approval_rules:
            return False
        # A rule sees the values that the function will, so leaving one out can't get past it.
        defaults = {p.name: p.default for p in self.parameters if p.default is not EMPTY}
        try:
            complete = self._with_field_defaults({**arguments})
            complete = {name: None if v is ... else v for name, v in defaults.items()} | complete
            return any(rule(complete) for rule in self.callee.approval_rules)
        except Exception:  # a rule that can't decide leaves it to a person
            logging.getLogger("legionpy").exception("The approval rule for %s failed", self.name)
            return True

    def _with_field_defaults(self, arguments: dict[str, Any]) -> dict[str, Any]:
        for name, field in self._shape.fields.items():
            if name not in arguments and name not in self.callee.bound:
                arguments[name] = field.get_default(call_default_factory=True)
        return arguments

    def invoke(self, arguments: Mapping[str, Any]) -> Any:
        """Runs it with the bound values. Returns a coroutine if `is_async`."""
        if self.is_async:
            return self._invoke_async(arguments)
        result = self._call(arguments)
        if type(result) in _DATA:
            return result
        if inspect.iscoroutine(result) or inspect.isasyncgen(result):
            return _finish_elsewhere(self._awaited(result))
        return self._drained(result)

    async def _invoke_async(self, arguments: Mapping[str, Any]) -> Any:
        import asyncio

        try:
            return await self._awaited(self._call(arguments))
        except asyncio.CancelledError:
            task = asyncio.current_task()
            if task is None or task.cancelling():
                raise
            # Passed on, it would read as a request to cancel the whole turn.
            raise RuntimeError("Something that the tool waited for was cancelled.") from None

    async def _awaited(self, result: Any) -> Any:
        if inspect.isawaitable(result):
            result = await result
        if not isinstance(result, AsyncIterator) or self.tool.surface.nearest(type(result)):
            return self._drained(result)
        items = []
        async for item in result:
            items.append(item)
            if len(items) > MAX_YIELDED:
                raise _endless()
        return items

    def _drained(self, result: Any) -> Any:
        is_iteration = self.member == "__iter__" and isinstance(result, Iterator)
        return drain(result) if is_iteration or is_plain_iterator(result) else result

    def _call(self, arguments: Mapping[str, Any]) -> Any:
        callee, shape = self.callee, self._shape
        if shape.is_direct:
            return callee.function(**arguments)
        kwargs = {**arguments, **callee.bound}
        if shape.fields:
            self._with_field_defaults(kwargs)
        function = callee.function
        if self.takes_instance:
            return self._call_member(kwargs.pop(SELF), kwargs)
        if shape.by_keyword:
            return function(**kwargs)
        if callee.kind == "constructor":
            return construct(function, *self._take_positional(kwargs), **kwargs)
        return function(*self._take_positional(kwargs), **kwargs)

    def _call_member(self, instance: Any, kwargs: dict[str, Any]) -> Any:
        name = self.member
        member = getattr(instance, name)
        if self.kind == "property":
            return member
        if name == "__exit__":
            error = kwargs["error"]
            return member(None if error is None else type(error), error, None)
        result = member(*self._take_positional(kwargs), **kwargs)
        if name == "__str__":  # an object may print what it was made with, credentials included
            return self.tool.error_scrubber(instance, numbers=False)(result)
        if result is NotImplemented and name in OPERATORS:
            if name == "__eq__":
                return False
            raise TypeError(f"{type(instance).__name__}.{name} doesn't support that operand")
        return result

    def _take_positional(self, kwargs: dict[str, Any]) -> list[Any]:
        rest = kwargs.pop(self._shape.rest, []) if self._shape.rest else []
        parameters = self.callee.signature.parameters.values()
        leading = [each for each in parameters if each.kind <= Parameter.POSITIONAL_OR_KEYWORD]
        needed = [
            at
            for at, each in enumerate(leading, 1)
            if rest
            or is_required(each)
            or (each.kind is each.POSITIONAL_ONLY and each.name in kwargs)
        ]
        taken = leading[: max(needed, default=0)]
        return [*(kwargs.pop(each.name, each.default) for each in taken), *rest]

    def failure(self, error: BaseException) -> Failure:
        """What the snippet is told of an exception."""
        scrub = self.tool.error_scrubber(self.callee.function)
        classes = self.tool.surface.classes
        bases = tuple(
            self.tool.key(classes[base]) if base in classes else base.__name__
            for base in type(error).__mro__[:-1]
            if base in classes or getattr(builtins, base.__name__, None) is base
        )
        try:
            message = str(error)
        except Exception:
            message = ""
        data = {}
        for name, value in vars(error).items():
            is_hidden = name.startswith("_") or is_secret_name(name) or name in self.callee.reserved
            if not is_hidden and _is_clean(value, scrub):
                data[name] = value
        if isinstance(error, TypeError) and not self.callee.has_signature:
            message += f"\nSee help({self.name})."
        message = scrub(message[:20_000])[:10_000]
        return Failure(type(error).__name__, message, bases, wire.encode(data) if data else b"")


class CallableTool(DefinedTool):
    @cached_property
    def operations(self) -> dict[str, Operation]:
        """By their names at the gate."""
        operations = (Operation(self, callee) for callee in self.surface.callees.values())
        return {operation.name: operation for operation in operations}

    def operations_of(self, owner: type | None) -> list[Operation]:
        """The members of a class, or for None the tool's functions."""
        return [self.by_path[callee.path] for callee in self.surface.members(owner)]

    @cached_property
    def by_path(self) -> dict[str, Operation]:
        return {each.callee.path: each for each in self.operations.values()}


def _is_clean(value: object, scrub: Callable[[str], str]) -> bool:
    """Whether a value is a modest amount of plain data, with nothing in it to hide."""
    try:
        return len(wire.encode(value)) < 100_000 and scrub(repr(value)) == repr(value)
    except ValueError:
        return False


def is_plain_iterator(value: object) -> bool:
    """A generator, a map or the like. A file or a cursor is an iterator too, but more than one."""
    return isinstance(value, Iterator) and type(value).__module__ in ("builtins", "itertools")


def drain(iterator: Iterator[Any]) -> list[Any]:
    items = list(islice(iterator, MAX_YIELDED + 1))
    if len(items) > MAX_YIELDED:
        raise _endless()
    return items


def _endless() -> ValueError:
    return ValueError(f"it yields more than {MAX_YIELDED:,} items; ask for fewer")


def _finish_elsewhere(coroutine: Any) -> Any:
    """Finishes what a plain function turned out to return. This thread may have a loop running."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(contextvars.copy_context().run, asyncio.run, coroutine).result()
