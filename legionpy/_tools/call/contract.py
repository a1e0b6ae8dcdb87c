"""What a call must be like: its name, its parameters, their checks and its need of approval."""

import inspect
import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property, partial
from inspect import Parameter
from typing import Annotated, Any

from legionpy._tools.call.iteration import Rest
from legionpy._tools.call.validation import EXACT, Mismatch, checker
from legionpy._tools.define.adoption import ITSELF
from legionpy._tools.define.binding import bound_in
from legionpy._tools.define.callee import EMPTY, VARIADIC, Callee, is_field, is_required
from legionpy._tools.define.definition import DefinedTool
from legionpy._tools.define.provenance import is_library
from legionpy_sandbox.spelling import nearest
from legionpy_sandbox.wire.special import EXITS, OPERATORS

SELF = "self"  # the argument that holds a method's instance


class _Shape:
    """The parameters that the model may set, laid out so that a call is quick to match."""

    def __init__(self, contract: "Contract", validators: bool, from_python: bool = True) -> None:
        parameters = contract.parameters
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
                self.check_extra = contract.checker(each, validators, from_python)
            else:
                self.checks[each.name] = contract.checker(each, validators, from_python)
        if contract.takes_instance:
            self.positional.insert(0, SELF)
            self.required |= {SELF}
            self.checks[SELF] = contract.check_instance
        self.as_they_are = _valid_as_they_are(contract)
        callee = contract.callee
        everything = callee.signature.parameters.values()
        self.fields = {p.name: p.default for p in everything if is_field(p.default)}
        # A decorator may look for its arguments by position, whatever the signature says.
        function = getattr(callee.function, "__func__", callee.function)
        self.by_keyword = (
            inspect.isfunction(function)
            and function is callee.inner
            and not any(p.kind in (p.POSITIONAL_ONLY, p.VAR_POSITIONAL) for p in everything)
        )
        has_more = callee.bound or self.fields or contract.takes_instance or callee.refind
        self.is_direct = self.by_keyword and not has_more


def _valid_as_they_are(contract: "Contract") -> set[tuple[type, ...]]:
    """The types of the positional calls that are complete and need no coercion."""
    parameters = contract.parameters
    types: list[type] = []
    for each in parameters:
        hint = contract.hint(each)
        if each.kind > Parameter.POSITIONAL_OR_KEYWORD or not any(hint is kind for kind in EXACT):
            break
        types.append(hint)
    least = max((at for at, each in enumerate(parameters, 1) if is_required(each)), default=0)
    counts = () if contract.takes_instance else range(least, len(types) + 1)
    return {tuple(types[:count]) for count in counts}


class Contract:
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

    @cached_property
    def _is_librarys(self) -> bool:
        owner = self.callee.owner
        return is_library(str(owner.__module__)) if owner else self.tool.surface.home.is_library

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


def _as_given_unless_valid(check: Callable[[Any], Any], value: Any) -> Any:
    """Python hands an operator any operand, and it may answer NotImplemented."""
    try:
        return check(value) if type(value) is dict else value
    except Mismatch:
        return value
