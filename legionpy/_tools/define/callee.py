"""One function of a tool: its rules, and its signature, types and documentation."""

import ast
import builtins
import copy
import functools
import inspect
import os
import re
import sys
import typing
from collections import ChainMap
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from inspect import Parameter, Signature
from typing import Any, Literal, NamedTuple

from legionpy._base.signatures import signature_of
from legionpy._tools.define import syntax
from legionpy._tools.define.decorators import as_decorated
from legionpy._tools.define.masking import holds_secret, mask_credentials
from legionpy._tools.define.provenance import is_library
from legionpy_sandbox.wire.special import ENTERS, EXITS

ApprovalRule = Callable[[dict[str, Any]], object]

EVERY_ARGUMENT = "*"
EMPTY: Any = Parameter.empty
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
_PARTNERS = dict(zip((*ENTERS, *EXITS), (*EXITS, *ENTERS), strict=True))
_ANYTHING = Signature(
    [Parameter("args", Parameter.VAR_POSITIONAL), Parameter("kwargs", Parameter.VAR_KEYWORD)]
)


def innermost(function: Any, name: str) -> Any:
    """The function that was written under `name`, beneath its decorators."""
    for _ in range(20):
        if inspect.ismethod(function):
            function = function.__func__
        elif isinstance(function, functools.partial):
            function = function.func
        elif isinstance(function, type):
            break
        elif method := _partial_method(function):
            function = method.func
        elif inner := getattr(function, "__wrapped__", None) or _enclosed(function, name):
            function = inner
        else:
            break
    return function


def _partial_method(function: Any) -> Any:
    notes = getattr(function, "__dict__", {})
    return notes.get("__partialmethod__") or notes.get("_partialmethod")  # before Python 3.13


def closure(function: Any) -> dict[str, Any]:
    """The variables that a function took from the ones around it."""
    found = {}
    for at, cell in enumerate(getattr(function, "__closure__", None) or ()):
        with suppress(ValueError):  # an empty cell
            found[function.__code__.co_freevars[at]] = cell.cell_contents
    return found


def _enclosed(wrapper: Any, name: str, depth: int = 3) -> Any:
    """Looks through a decorator that didn't use functools.wraps."""
    if not depth or (inspect.isfunction(wrapper) and wrapper.__code__.co_name == name):
        return None
    held = [*getattr(wrapper, "__dict__", {}).values(), *closure(wrapper).values()]
    for function in filter(inspect.isfunction, held):
        if function.__name__ == name:
            return function
        if inner := _enclosed(function, name, depth - 1):
            return inner
    return None


class Marks(NamedTuple):
    """What the options `untrusted`, `echoes` and `guard` say of a function."""

    untrusted: bool = False
    echoes: bool = False
    guarded: frozenset[str] = frozenset()

    def joined(self, other: "Marks | None") -> "Marks":
        return Marks(*(a | b for a, b in zip(self, other, strict=True))) if other else self  # type: ignore[operator]


@dataclass(frozen=True, eq=False, repr=False)
class Callee:
    """Something that runs in the host when a snippet asks, with the rules that hold for it.

    Inspection is put off until it is needed, since a package may offer thousands.
    """

    path: str  # "orders", "Cart", "Cart.add" or "chat.completions.create"
    # An attribute is a value of a module or a client, and a property one of an instance.
    kind: Literal["function", "attribute", "constructor", "method", "static", "property"]
    function: Any
    owner: type | None = None
    written_as: str = ""  # the name to look for beneath its decorators, if not its own
    # Other paths to the same code. A rule on any of them holds for this one too.
    aliases: frozenset[str] = frozenset()
    synonyms: frozenset[str] = frozenset()  # other names for this very member, which list it too
    route: str = ""  # what snippets call it, if not its path
    holders: tuple[Any, ...] = ()  # the modules and objects along its path, when it was found
    # Finds it again for each call, since a client may have replaced one of those.
    refind: Callable[[], Any] | None = None
    bound: Mapping[str, Any] = field(default_factory=dict)
    reserved: frozenset[str] = frozenset()  # bound somewhere in the tool, so never the model's
    approval_rules: tuple[ApprovalRule, ...] = ()
    namesake_rules: tuple[ApprovalRule, ...] = ()  # for a method that has this function's name
    marks: Marks | None = None
    read_only: bool = False
    idempotent: bool = False
    is_passive: bool = False  # it only builds or reads data, so no filter needs to list it
    is_listed: bool = False  # an option names it, or its class
    is_named: bool = False  # an option names this very member
    needs_listing: bool = False  # a function that a rule treats as it does a method
    is_probe: bool = False  # a read that may tell of a method, and of nothing else
    is_excluded: bool = False

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]

    @property
    def names(self) -> set[str]:
        return {self.path, *self.synonyms}

    @property
    def defined_as(self) -> str:
        return "__init__" if self.kind == "constructor" else self.name

    @property
    def partner(self) -> str | None:
        """The path of the other half of a `with`."""
        owner, _, name = self.path.rpartition(".")
        return f"{owner}.{_PARTNERS[name]}" if name in _PARTNERS else None

    @property
    def takes_instance(self) -> bool:
        return self.kind in ("method", "property")

    @property
    def imported(self) -> Any:
        """The MCP definition that it was made from, if any."""
        return getattr(self.function, "__legionpy_imported__", None)

    def ruled(self, **rules: Any) -> "Callee":
        """A copy with other rules. Unlike `replace`, it keeps what inspection has found."""
        changed = copy.copy(self)
        vars(changed).update(rules)
        return changed

    @cached_property
    def inner(self) -> Any:
        return innermost(self.function, self.written_as or self.name)

    @cached_property
    def written(self) -> Any:
        """The function whose annotations and defaults the signature has."""
        if isinstance(self.inner, type):
            return innermost(self.inner.__init__, "__init__")  # type: ignore[misc]
        if not inspect.isroutine(self.inner) and inspect.isfunction(type(self.inner).__call__):
            return type(self.inner).__call__
        return self.inner

    @cached_property
    def signature(self) -> Signature:
        """Without the instance. Where none can be had, it takes anything."""
        try:
            signature = as_decorated(self.function, signature_of(self.function))
            has_self = self.takes_instance
            kinds = [each.kind for each in signature.parameters.values()][has_self:]
            if kinds and set(kinds) <= set(VARIADIC) and inspect.isfunction(self.inner):
                signature = signature_of(self.inner)
                has_self = has_self or inspect.ismethod(self.function)
        except (TypeError, ValueError):
            return _ANYTHING
        parameters = list(signature.parameters.values())
        if has_self and parameters and parameters[0].kind not in VARIADIC:
            del parameters[0]
        return signature.replace(parameters=parameters)

    @property
    def has_signature(self) -> bool:
        return self.signature is not _ANYTHING

    @cached_property
    def is_async(self) -> bool:
        def is_async_def(function: object) -> bool:
            return inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)

        if is_async_def(self.function):
            return True
        # A plain decorator hands the coroutine on, unless it is there to run it.
        used = getattr(getattr(self.function, "__code__", None), "co_names", ())
        return is_async_def(self.written) and {"run", "run_until_complete"}.isdisjoint(used)

    @cached_property
    def doc(self) -> str:
        return docstring(self.inner) or (
            docstring(self.function) if inspect.isroutine(self.function) else ""
        )

    def hint(self, annotation: Any) -> Any:
        """An annotation with its strings evaluated. What can't be found means anything."""
        if annotation is EMPTY:
            return Any
        if type(annotation) is not str:
            return annotation if type(annotation) is type else resolve(annotation, self._scope)
        if annotation not in self._hints:
            self._hints[annotation] = resolve(annotation, self._scope)
        return self._hints[annotation]

    @cached_property
    def _hints(self) -> dict[str, Any]:
        return {}

    @cached_property
    def _scope(self) -> Mapping[str, Any]:
        """The names that its annotations may use."""
        home = sys.modules.get(getattr(self.inner, "__module__", None) or "")
        near = closure(self.written) if inspect.isfunction(self.written) else {}
        scope = ChainMap(
            near, getattr(self.written, "__globals__", {}), getattr(home, "__dict__", {})
        )
        owner = self.inner if isinstance(self.inner, type) else self._enclosing_class(scope)
        if owner is not None:
            near.update({key: item for key, item in vars(owner).items() if isinstance(item, type)})
            near[owner.__name__] = owner
        return scope

    def _enclosing_class(self, scope: Mapping[str, Any]) -> type | None:
        if inspect.ismethod(self.function):
            instance = self.function.__self__
            return instance if isinstance(instance, type) else type(instance)
        owner = scope.get(getattr(self.inner, "__qualname__", "").partition(".")[0])
        return owner if isinstance(owner, type) else None

    @cached_property
    def plain_defaults(self) -> dict[str, Any]:
        """The defaults that may be shown: written as literals, and not secret."""
        return {
            name: value
            for name, each in self.signature.parameters.items()
            if (value := each.default) is not EMPTY
            if value is None
            or isinstance(value, bool | Enum)
            or (self._is_literal(name, value) and not holds_secret(name, value))
        }

    def _is_literal(self, name: str, value: object) -> bool:
        if is_library(getattr(self.inner, "__module__", None) or "__main__"):
            return is_plain_constant(value)  # to parse a large package would take seconds
        if self._written_defaults is None:
            # With no source, text may have come from the environment, unless this is C.
            is_fixed = not inspect.isfunction(self.written) or hasattr(self.inner, "__signature__")
            return type(value) in ((int, float, str) if is_fixed else (int, float))
        return name in self._written_defaults and syntax.is_same(
            self._written_defaults[name], value
        )

    @cached_property
    def _written_defaults(self) -> Mapping[str, Any] | None:
        place = syntax.locate(self.inner) if isinstance(self.inner, type) else None
        in_class = syntax.literal_assignments(place[1]) if place else None
        place = syntax.locate(self.written)
        if place is None or isinstance(place[1], ast.ClassDef):
            return in_class
        values = dict(in_class or {})
        for argument, node in written_defaults(place[1].args):
            if isinstance(node, ast.Name):
                constants = syntax.literal_assignments(place[0].tree)
                if node.id in constants and not holds_secret(node.id, constants[node.id]):
                    values[argument.arg] = constants[node.id]
            elif node is not None:
                with suppress(ValueError):
                    values[argument.arg] = syntax.literal(node)
        return values

    def render(self, *, with_self: bool = False) -> str:
        """The signature as valid Python, from its opening bracket on, without what is bound."""
        parameters = [
            each.replace(
                default=self._default_text(each),
                annotation=EMPTY if each.annotation is EMPTY else type_text(each.annotation),
            )
            for name, each in self.signature.parameters.items()
            if name not in self.bound and not (with_self and name == "self")
        ]
        if with_self:
            kind = min([Parameter.POSITIONAL_OR_KEYWORD, *(each.kind for each in parameters)])
            parameters.insert(0, Parameter("self", kind))
        returns = EMPTY if isinstance(self.inner, type) else self.signature.return_annotation
        # Unchecked, since a required Field(...) may follow a default.
        shown = Signature(parameters, __validate_parameters__=False)
        return str(shown) if returns is EMPTY else f"{shown} -> {type_text(returns)}"

    def _default_text(self, parameter: Parameter) -> Any:
        if is_required(parameter) or parameter.kind in VARIADIC:
            return EMPTY
        value = self.plain_defaults.get(parameter.name, ...)
        if isinstance(value, Enum):
            return _Text(f"{type(value).__name__}.{value.name}" if value.name else "...")
        is_long = not isinstance(value, set) and len(repr(value)) > 80
        return _Text("..." if value is ... or is_long else syntax.literal_text(value))


def is_plain_constant(value: object, depth: int = 3) -> bool:
    """Whether a library's value could be a literal, and hasn't come from the environment."""
    if type(value) is str:
        return len(value) < 6 or value not in os.environ.values()
    if isinstance(value, list | tuple | set | frozenset | dict):
        items = [*value, *value.values()] if isinstance(value, dict) else value
        is_small = type(value).__module__ == "builtins" and len(value) <= 200 and depth > 0
        return is_small and all(is_plain_constant(item, depth - 1) for item in items)
    return value is None or type(value) in (bool, int, float, bytes)


def is_field(default: object) -> bool:
    """Whether a default is pydantic's `Field(...)`."""
    return type(default).__name__ == "FieldInfo" and hasattr(default, "is_required")


def is_required(parameter: Parameter) -> bool:
    if is_field(parameter.default):
        return bool(parameter.default.is_required())
    return parameter.default is EMPTY and parameter.kind not in VARIADIC


def written_defaults(arguments: ast.arguments) -> list[tuple[ast.arg, ast.expr | None]]:
    positional = [*arguments.posonlyargs, *arguments.args]
    padding: list[ast.expr | None] = [None] * (len(positional) - len(arguments.defaults))
    defaults = [*padding, *arguments.defaults, *arguments.kw_defaults]
    return list(zip([*positional, *arguments.kwonlyargs], defaults, strict=True))


def docstring(thing: object) -> str:
    """Its own docstring, or for a method an inherited one. Never one that was generated."""
    if isinstance(thing, type):
        doc = vars(thing).get("__doc__")
        if isinstance(doc, str) and doc.startswith((f"{thing.__name__}(", "An enumeration.")):
            doc = None
    else:
        doc = inspect.getdoc(thing)
    return mask_credentials(inspect.cleandoc(doc)) if isinstance(doc, str) else ""


class _Text(str):
    """Appears in a signature as it is, without quotes."""

    def __repr__(self) -> str:
        return self[:]


def type_text(annotation: Any) -> str:
    """An annotation as it would be written, without module paths or `Annotated` extras."""
    text = _type_text(annotation)
    try:
        ast.parse(f"def f(x: {text}): ...")
    except (SyntaxError, ValueError):
        text = "Any"
    return _Text(mask_credentials(text))


def _type_text(annotation: Any) -> str:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if isinstance(annotation, str | typing.ForwardRef):
        text = str(getattr(annotation, "__forward_arg__", annotation)).strip()
        return " ".join((text[1:-1] if text.startswith(("'", '"')) else text).split())
    if annotation is None or annotation is type(None) or annotation is ...:
        return "..." if annotation is ... else "None"
    if isinstance(annotation, list):
        return f"[{', '.join(map(_type_text, annotation))}]"
    if origin is typing.Annotated:
        return _type_text(arguments[0])
    if origin is typing.Literal:
        values = (repr(each.value if isinstance(each, Enum) else each) for each in arguments)
        return f"Literal[{', '.join(values)}]"
    if is_union(annotation):
        return " | ".join(dict.fromkeys(map(_type_text, arguments)))
    name = getattr(origin or annotation, "__name__", "Any")
    name = re.sub(r"\W.*", "", name) if isinstance(name, str) else "Any"
    return f"{name}[{', '.join(map(_type_text, arguments))}]" if arguments else name


def is_union(annotation: Any) -> bool:
    return typing.get_origin(annotation) in (typing.Union, type(int | str))


def resolve(annotation: Any, scope: Mapping[str, Any]) -> Any:
    """Evaluates the strings in an annotation, reading each unknown name as Any."""
    holder = type("Holder", (), {"__annotations__": {"value": annotation}})
    unknown: dict[str, Any] = {}
    names = ChainMap(unknown, scope)  # type: ignore[arg-type]
    for _ in range(10):
        try:
            return typing.get_type_hints(holder, {}, names, include_extras=True)["value"]
        except NameError as error:
            name = error.name or ""
            unknown[name] = getattr(typing, name, None) or getattr(builtins, name, Any)
        except Exception:  # an annotation is any expression, and may fail in any way
            break
    return Any
