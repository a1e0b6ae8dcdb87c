"""Where other frameworks' tools enter ours: alone, in a toolkit or in a module."""

import inspect
import typing
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from types import ModuleType
from typing import Any, TypeVar

from legionpy._base.errors import ConfigError
from legionpy._base.signatures import signature_of
from legionpy._tools.define import frameworks, records
from legionpy._tools.define.callee import Callee
from legionpy._tools.define.foreign import modules, recognition
from legionpy._tools.define.foreign.function import UNBOUND, Adapter, adapter_of
from legionpy._tools.define.foreign.tool import warn
from legionpy._tools.define.names import RESERVED_NAMES, is_legal
from legionpy._tools.define.provenance import Home, is_library, reachable
from legionpy._tools.define.surface import Surface
from legionpy_sandbox.modules import SAFE_MODULES

T = TypeVar("T")
_Choice = tuple[str, str | None]

ITSELF = "__call__"  # the path of the function that runs when an object's own name is called
# An object whose tool has a name that is taken is still offered, under that of its class.


class _Toolkit(ModuleType):
    """Holds the functions of a toolkit, so that options can name them."""


def adopted(target: Any) -> Any:
    """The function or the module that stands for a framework's tool or toolkit, or the target."""
    if not recognition.is_any_loaded():
        return target
    if (
        isinstance(target, type)
        and _is_foreign(target)
        and not frameworks.is_frameworks_own(target)
    ):
        target = _instance(target)
    if not recognition.reader(target) or _has_own_methods(target):
        return target
    functions = _functions(target)
    if not (recognition.of_kit(type(target)) or recognition.of_list(target)):
        return functions[0]
    name = "tools" if recognition.of_list(target) else type(target).__name__
    toolkit = _Toolkit(name, f"Functions: {', '.join(each.__name__ for each in functions)}.")
    vars(toolkit).update({each.__name__: each for each in functions})
    return toolkit


def _is_foreign(cls: type) -> bool:
    return bool(recognition.of_tool(cls) or recognition.of_kit(cls))


def _instance(cls: type) -> Any:
    try:
        return cls()
    except (TypeError, ValueError) as error:
        raise ConfigError(
            f"{cls.__name__} can't be made as it is ({str(error).splitlines()[0]}). "
            f"Pass an instance: tools=[{cls.__name__}(...)]."
        ) from None


def _has_own_methods(target: object) -> bool:
    """Whether it is also an object like any other, whose public methods are offered."""
    home = Home.of(type(target).__module__)
    return _is_foreign(type(target)) and any(
        is_legal(name) and name != "model_post_init" and inspect.isroutine(value)
        for base in type(target).__mro__[:-1]
        if not frameworks.is_framework(base.__module__)
        and (home.owns(base) or not is_library(base.__module__))
        for name, value in vars(base).items()
    )


def _functions(target: object) -> list[Any]:
    adapters = list(map(Adapter, recognition.read(target)))
    enabled = [each for each in adapters if not each.tool.is_disabled]
    if adapters and not enabled:
        raise ConfigError(f"{adapters[0].tool.name} is disabled. Enable it, or leave it out.")
    for name, count in Counter(each.name for each in enabled).items():
        if count > 1:
            raise ConfigError(f"Two of these tools are named {name!r}. Drop or rename one.")
    return [each.function for each in enabled]


def members(target: Any, found: dict[str, Any]) -> dict[str, Any]:
    """A module's or an object's members, with a function for each framework's tool in it."""
    if not recognition.is_any_loaded():
        return found
    if isinstance(target, _Toolkit):
        held = {name: each for name, each in vars(target).items() if adapter_of(each)}
        return {cls.__name__: cls for each in held.values() for cls in _own_types(each)} | held
    if isinstance(target, ModuleType):
        is_frameworks = frameworks.is_framework(target.__name__)
        return found if is_frameworks else modules.with_tools(target, found)
    if not _is_foreign(type(target)):
        return found
    try:
        functions = _functions(target)
    except ConfigError as error:
        warn("Only the methods of %s are offered: %s", type(target).__name__, error)
        return found
    if recognition.of_kit(type(target)):
        return found | {each.__name__: each for each in functions}
    return found | {ITSELF: functions[0]}


def _own_types(function: Any) -> list[type]:
    """The records and enums of its module that a function takes or returns, however deep."""
    home, signature = Home.of(function.__module__), signature_of(function)

    def within(hint: Any) -> Iterator[type]:
        if isinstance(hint, type) and home.owns(hint) and records.kind_of(hint) != "handle":
            yield hint
        for part in typing.get_args(hint):
            yield from within(part)

    def fields(cls: type) -> Iterator[type]:
        hints = records.field_hints(cls).values() if records.kind_of(cls) == "record" else ()
        return (found for hint in hints for found in within(hint))

    hints = [signature.return_annotation, *(p.annotation for p in signature.parameters.values())]
    return sorted(reachable((cls for hint in hints for cls in within(hint)), fields), key=repr)


def ruled(target: Any, surface: Surface) -> Surface:
    """A new surface, under the rules that its tools have from their frameworks."""
    _report_others(target, surface)
    adapters = {each.path: a for each in surface.functions if (a := adapter_of(each.function))}
    if not adapters:
        return surface
    callees = dict(surface.callees)
    for path, adapter in adapters.items():
        # A rule about the function beneath, or the class that it is a method of, is about it too.
        twins = {each.path for each in surface.callees.values() if _is_beneath(each, adapter)}
        names = {path, adapter.name}
        for twin in twins:
            callees[twin] = callees[twin].ruled(aliases=callees[twin].aliases | names)
        owners = {twin.partition(".")[0] for twin in twins}
        callee, tool = callees[path], adapter.tool
        callees[path] = callee.ruled(
            aliases=callee.aliases | names | twins | owners,
            bound=dict.fromkeys(adapter.hidden, UNBOUND),
            approval_rules=(adapter.needs_approval,) if tool.approval else (),
            read_only=tool.read_only,
            idempotent=tool.idempotent,
            plain_defaults=adapter.shown_defaults,
        )
    classes = surface.classes
    if isinstance(target, _Toolkit):  # each function is shown with the classes that it uses
        classes = {cls: replace(each, is_exported=False) for cls, each in classes.items()}
    return replace(surface, callees=callees, classes=classes)


def _is_beneath(callee: Callee, adapter: Adapter) -> bool:
    written = adapter.tool.written
    function = getattr(callee.function, "__func__", callee.function)
    if callee.kind == "constructor":
        return isinstance(getattr(written, "__self__", None), function)
    return function is getattr(written, "__func__", written)


def spread(definitions: Iterable[T]) -> list[T]:
    """The tools that these stand for in a set, each under its own name."""
    given: list[Any] = list({id(each): each for each in definitions}.values())
    if not recognition.is_any_loaded():
        return given
    taken = {*SAFE_MODULES, *RESERVED_NAMES, *(each.name for each in given)}
    found = [part for each in given for part in _parts(_runnable(each), taken)]
    # Two tools of one class can't both have its name, and each has one of its own.
    counts = Counter(each.name for each in found)
    lifted = {id(_instance_beneath(each)) for each in found if each.is_function}
    return [each for each in found if counts[each.name] == 1 or id(each.target) not in lifted]


def _runnable(definition: Any) -> Any:
    """Without the tools that lack an injected argument, now that all options are known."""
    surface, errors, is_sequential = definition.surface, {}, False
    for callee in surface.functions:
        if adapter := adapter_of(callee.function):
            is_sequential |= adapter.tool.is_sequential
            if error := adapter.unbound_error(callee.bound):
                errors[callee.path] = error
    if is_sequential and definition.threads:
        definition = replace(definition, threads=False)
    if not errors:
        return definition
    if isinstance(definition.target, _Toolkit) or len(errors) == len(surface.functions):
        raise next(iter(errors.values()))
    for error in errors.values():
        warn("Left out of %s: %s", definition.name, error)
    return _keeping(definition, lambda callee: callee.path not in errors)


def _keeping(definition: Any, is_kept: Any) -> Any:
    surface = definition.surface
    callees = {path: callee for path, callee in surface.callees.items() if is_kept(callee)}
    return definition.with_surface(replace(surface, callees=callees))


def _parts(definition: Any, taken: set[str]) -> Iterator[Any]:
    """A toolkit or an object stays whole only if the user gave it a name of their own."""
    target = definition.target
    is_toolkit = isinstance(target, _Toolkit)
    own_name = target.__name__ if is_toolkit else type(target).__name__
    is_named = definition.name != own_name or (is_toolkit and definition.written_description)
    if is_named or not (is_toolkit or _is_foreign(type(target))):
        yield definition
        return
    lifted = {
        callee.path: callee
        for callee in definition.surface.functions
        if adapter_of(callee.function) and (is_toolkit or callee.function.__name__ not in taken)
    }
    for callee in lifted.values():
        name = callee.function.__name__
        alone = _keeping(definition, lambda each: each.kind != "function").surface
        surface = replace(
            alone, callees={name: callee.ruled(path=name), **alone.callees}, constants={}
        )
        yield replace(definition, name=name, target=callee.function, surface=surface)
    rest = _keeping(definition, lambda callee: callee.path not in lifted) if lifted else definition
    if rest.surface.functions or not lifted:
        yield rest


def _instance_beneath(definition: Any) -> object:
    adapter = adapter_of(definition.target)
    return getattr(adapter.tool.written, "__self__", None) if adapter else None


def with_twins(definitions: Iterable[Any], choices: Iterable[_Choice]) -> list[_Choice]:
    """What a set is told to exclude, and the same tools under their other names."""
    tools, chosen = list(definitions), list(choices)
    for lifted in tools if recognition.is_any_loaded() else ():
        instance, adapter = _instance_beneath(lifted), adapter_of(lifted.target)
        for whole in (each for each in tools if each.target is instance and adapter):
            assert adapter is not None
            methods = [e.path for e in whole.surface.functions if _is_beneath(e, adapter)]
            if any(name == lifted.name for name, _ in chosen):
                chosen += [(whole.name, path) for path in methods]
            elif any((whole.name, path) in chosen for path in (None, *methods)):
                chosen.append((lifted.name, None))
    return chosen


def holders(definition: Any) -> set[str]:
    """The names in a tool's source that hold what is offered as a function in their place."""
    if not (recognition.is_any_loaded() and isinstance(definition.target, ModuleType)):
        return set()
    functions = definition.surface.functions
    replaced = {each.name for each in functions if adapter_of(each.function)}
    return replaced | modules.holder_names(definition.target)


def _report_others(target: Any, surface: Surface) -> None:
    """Says which tools of frameworks that we can't run were passed over: as an error, if all."""
    is_idle = all(callee.is_passive for callee in surface.callees.values())
    if is_idle and frameworks.framework_of(type(target)):
        raise frameworks.refusal(target)
    if not isinstance(target, ModuleType) or surface.home.is_library:
        return
    exported = vars(target).get("__all__")
    values = list(vars(target).items())
    adapters = filter(None, (adapter_of(each.function) for each in surface.functions))
    in_use = {type(getattr(each.tool.written, "__self__", None)) for each in adapters}
    in_use |= {type(value) for _, value in values}
    for name, value in values:
        is_class = issubclass(type(value), type)
        if exported is None:
            is_meant = is_legal(name) and (not is_class or surface.home.owns(value))
        else:
            is_meant = name in exported
        cls = value if is_class else type(value)
        if not is_meant or not frameworks.framework_of(cls):
            continue
        if _is_foreign(cls) and (not is_class or any(issubclass(each, cls) for each in in_use)):
            continue  # offered, or reported with its reason
        callee = surface.callees.get(name)
        error = frameworks.refusal(value, f"{target.__name__}.{name}")
        if is_class and _is_foreign(cls) and not frameworks.is_frameworks_own(cls):
            error = ConfigError(
                f"{target.__name__}.{name} is the class of a tool. Make an instance in the module."
            )
        if is_idle:
            raise error
        if callee is None or callee.is_passive:
            warn("Left out: %s", error)
