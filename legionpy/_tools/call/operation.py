"""One thing that can be called at the gate: how its arguments are checked, and how it runs."""

import builtins
import inspect
import logging
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from copy import copy
from functools import cached_property, partial
from inspect import Parameter
from typing import Annotated, Any, NamedTuple

from legionpy._base.errors import ConfigError
from legionpy._tools.call.iteration import Rest, is_plain_iterator
from legionpy._tools.call.metering import construct
from legionpy._tools.call.validation import EXACT, Mismatch, checker
from legionpy._tools.define.adoption import ITSELF
from legionpy._tools.define.binding import bound_in
from legionpy._tools.define.callee import EMPTY, VARIADIC, Callee, innermost, is_field, is_required
from legionpy._tools.define.definition import DefinedTool
from legionpy._tools.define.masking import (
    MASKED,
    is_secret_name,
    is_surely_secret_name,
    mask_fields,
)
from legionpy._tools.define.names import is_legal
from legionpy._tools.define.provenance import is_library
from legionpy._tools.define.reach import takes_anything
from legionpy._tools.define.routes import is_routine
from legionpy_sandbox import wire
from legionpy_sandbox.spelling import nearest
from legionpy_sandbox.wire.protocol import Failure
from legionpy_sandbox.wire.special import (
    ERROR_ARGS,
    ERROR_IS_FALSE,
    EXITS,
    METHOD,
    OPERATORS,
    SPECIAL,
)

SELF = "self"  # the argument that holds a method's instance
_DATA = frozenset({type(None), bool, int, float, str, bytes, list, dict, tuple})
_ITERATING = ("__iter__", "__aiter__", "__reversed__")
_OS_DETAILS = ("errno", "strerror", "filename")
_PRINTING = ("__str__", "__repr__", "__format__")


class Invocation(NamedTuple):
    """How one call was made."""

    context: Mapping[str, Any] | None = None
    positional: int = -1  # how many arguments came by position; less than none for a JSON call
    in_batches: bool = False  # whether an iterator may give the rest of its items later


class _Shape:
    """The parameters that the model may set, laid out so that a call is quick to match."""

    def __init__(self, operation: "Operation", validators: bool, from_python: bool = True) -> None:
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
                self.check_extra = operation.checker(each, validators, from_python)
            else:
                self.checks[each.name] = operation.checker(each, validators, from_python)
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
        has_more = callee.bound or self.fields or operation.takes_instance or callee.refind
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
        self.name = tool.name if is_bare else f"{tool.name}.{callee.route or callee.path}"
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
        self.reads_attribute = (
            self.kind in ("property", "attribute") or self.member == "__getitem__"
        )
        self.is_of_a_mapping = bool(callee.owner and issubclass(callee.owner, Mapping))
        self.imported = callee.imported
        self._renamed = self.imported.parameters if self.imported else {}

    def __repr__(self) -> str:
        return f"<operation {self.name}>"

    @cached_property
    def _is_librarys(self) -> bool:
        owner = self.callee.owner
        return is_library(str(owner.__module__)) if owner else self.tool.surface.home.is_library

    @cached_property
    def reading(self) -> "Operation":
        """The same, as far as what it gives is an attribute of something."""
        other = copy(self)
        other.reads_attribute = True
        return other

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
        return _Shape(self, self._runs_validators)

    @cached_property
    def _json_shape(self) -> _Shape:
        return _Shape(self, self._runs_validators, from_python=False)

    @property
    def _runs_validators(self) -> bool:
        """A function under pydantic's validate_call runs them itself."""
        return not hasattr(self.callee.function, "raw_function")

    @cached_property
    def _second_shape(self) -> _Shape:
        """For arguments that have been validated, and that no validator may change again."""
        return _Shape(self, validators=False)

    def hint(self, parameter: Parameter) -> Any:
        hint = self.callee.hint(parameter.annotation)
        if is_field(parameter.default):
            return Annotated[hint, parameter.default]
        return list[hint] if parameter.kind is Parameter.VAR_POSITIONAL else hint  # type: ignore[valid-type]

    def checker(
        self, parameter: Parameter, validators: bool, from_python: bool
    ) -> Callable[[Any], Any]:
        callee = self.callee
        is_pydantic = hasattr(callee.owner, "__pydantic_validator__")
        checks_itself = self.kind == "constructor" and is_pydantic
        # Anything may be compared, whatever the annotation says, and any error may end a block.
        takes_any = callee.name in ("__eq__", "__ne__", *EXITS)
        is_special = self._is_librarys and callee.name.startswith("__")
        if (checks_itself and callee.is_passive) or takes_any or is_special:
            return checker(Any)
        check = checker(
            self.hint(parameter),
            self.tool.reach.never_from_data,
            is_librarys=self.tool.surface.home.is_library,
            validators=validators and not checks_itself,
            from_python=from_python,
        )
        if callee.name in OPERATORS or callee.name == "__contains__":
            return partial(_as_given_unless_valid, check)  # sum() begins with 0 + Money(...)
        if parameter.default is None:  # `limit: int = None` is common, and means what it says
            return lambda value: None if value is None else check(value)
        return check

    def check_instance(self, instance: Any) -> Any:
        reach, owner = self.tool.reach, self.callee.owner
        assert owner is not None
        if owner in (Rest, object):  # it was found by its instance
            return instance
        makers = (each for each in self.tool.surface.members(owner) if each.kind == "constructor")
        if type(instance) is dict and any(each.is_passive for each in makers):
            instance = checker(owner)(instance)
        # Not isinstance: a subclass may have had this very method excluded.
        offered = reach.offered(type(instance))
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
        return self._check(named, self._second_shape if again else self._json_shape)

    def check_some(self, arguments: Mapping[str, Any]) -> None:
        """Raises TypeError as `validate` would, without running any of the user's validators."""
        shape = self._second_shape
        self._check({n: v for n, v in arguments.items() if n in shape.checks}, shape, is_all=False)

    def places(
        self, positional: int, arguments: Mapping[str, Any], without: Collection[str]
    ) -> dict[int | str, Any]:
        """The arguments by position or keyword, as the snippet gave them."""
        shape, named = self._shape, {k: v for k, v in arguments.items() if k not in without}
        by_position = list(enumerate(shape.positional[:positional]))
        places: dict[Any, Any] = {at: named.pop(name) for at, name in by_position if name in named}
        return places | dict(enumerate(named.pop(shape.rest or "", ()), len(by_position))) | named

    def _check(
        self, arguments: dict[str, Any], shape: _Shape, is_all: bool = True
    ) -> dict[str, Any]:
        for name, value in arguments.items():
            try:
                arguments[name] = (shape.checks.get(name) or self._extra_check(name, shape))(value)
            except Mismatch as mismatch:
                reasons = (f"{name}{path}: {reason}" for path, reason in mismatch.problems)
                raise self._wrong("; ".join(reasons)) from None
        if is_all and not arguments.keys() >= shape.required:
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

    def require_context(self, context: Mapping[str, Any] | None) -> None:
        bound_in(self.callee, context)

    def identity(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The same for calls that differ only in their order, or in spelling out a default."""
        return dict(sorted({**self._plain_defaults, **arguments}.items(), key=lambda pair: pair[0]))

    @cached_property
    def _plain_defaults(self) -> dict[str, Any]:
        defaults = self.callee.plain_defaults
        return {name: defaults[name] for name in defaults if name not in self.callee.bound}

    def needs_approval(self, arguments: Mapping[str, Any], wait: Callable[[Any], Any]) -> bool:
        """`wait` gives the result of an async rule."""
        if not self.callee.approval_rules:
            return False
        # A rule sees the values that the function will, so leaving one out can't get past it.
        defaults = {p.name: p.default for p in self.parameters if p.default is not EMPTY}
        try:
            complete = self._with_field_defaults({**arguments})
            complete = {name: None if v is ... else v for name, v in defaults.items()} | complete
            verdicts = (rule(complete) for rule in self.callee.approval_rules)
            return any(wait(each) if inspect.isawaitable(each) else each for each in verdicts)
        except Exception:  # a rule that can't decide leaves it to a person
            logging.getLogger("legionpy").exception("The approval rule for %s failed", self.name)
            return True

    def _with_field_defaults(self, arguments: dict[str, Any]) -> dict[str, Any]:
        for name, field in self._shape.fields.items():
            if name not in arguments and name not in self.callee.bound:
                arguments[name] = field.get_default(call_default_factory=True)
        return arguments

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
        bound: Mapping[str, Any] = {}
        with suppress(ConfigError):
            bound = bound_in(self.callee, context)
        # A number from the context, such as a user's id, would be masked wherever it stood.
        values = [value for value in bound.values() if not isinstance(value, int | float)]
        scrub = self.tool.error_scrubber(self.callee.function, values=values)
        ancestry = ((base, self.tool.reach.offered(base)) for base in type(error).__mro__[:-1])
        bases = tuple(
            self.tool.key(offered) if offered else base.__name__
            for base, offered in ancestry
            if (offered and offered.kind == "exception")
            or getattr(builtins, base.__name__, None) is base
        )
        try:
            message = str(error)
        except Exception:
            message = ""
        data = {
            name: value
            for name, value in self._details(error).items()
            if not (is_secret_name(name) or name in self.callee.reserved)
            if _is_clean(value, scrub)
        }
        if isinstance(error, TypeError) and not self.callee.has_signature:
            message += f"\nSee help({self.name})."
        message = scrub(message[:20_000])[:10_000]
        return Failure(type(error).__name__, message, bases, wire.encode(data) if data else b"")

    def _details(self, error: BaseException) -> dict[str, Any]:
        """What code that catches it may read."""
        names = [*vars(error), *(_OS_DETAILS if isinstance(error, OSError) else ())]
        for base in type(error).__mro__:
            names += [name for name, value in vars(base).items() if type(value) is property]
        details: dict[str, Any] = {}
        for name in filter(is_legal, names):
            with suppress(Exception):  # a property may be for some errors only
                details[name] = getattr(error, name)
        with suppress(Exception):
            details |= {} if error else {ERROR_IS_FALSE: True}
            details |= {} if error.args in ((), (str(error),)) else {ERROR_ARGS: error.args}
        return details


def _without_credentials(method: str, mapping: Any, args: list[Any], result: Any) -> Any:
    """A library's mapping, such as a session's headers, hides what its copy would."""
    if type(result) is str and result and args and type(args[0]) is str:
        return MASKED if is_surely_secret_name(args[0]) else result
    if method == "values":
        return [_without_credentials("", mapping, [k], v) for k, v in mapping.items()]
    return result


def _as_given_unless_valid(check: Callable[[Any], Any], value: Any) -> Any:
    """Python hands an operator any operand, and it may answer NotImplemented."""
    try:
        return check(value) if type(value) is dict else value
    except Mismatch:
        return value


def _is_clean(value: object, scrub: Callable[[str], str]) -> bool:
    """Whether a value is a modest amount of plain data, with nothing in it to hide."""
    try:
        return len(wire.encode(value)) < 100_000 and scrub(repr(value)) == repr(value)
    except ValueError:
        return False
