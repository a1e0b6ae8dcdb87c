"""Turning whatever a user passes as a tool into a DefinedTool."""

import inspect
from collections.abc import Iterable, Mapping
from dataclasses import replace
from types import ModuleType
from typing import Any, TypeVar

from legionpy._base.errors import ConfigError
from legionpy._base.signatures import signature_of
from legionpy._tools.define import adoption, frameworks, orms
from legionpy._tools.define.binding import declares
from legionpy._tools.define.definition import DefinedTool
from legionpy._tools.define.discovery import Asked, discover, is_function
from legionpy._tools.define.hooks import HOOKS, ComponentBase, ToolBase, is_built_in, is_method
from legionpy._tools.define.meanings import merged, with_named
from legionpy._tools.define.names import is_legal
from legionpy._tools.define.options import MARKING, OPTIONS, checked, listed, names_in, narrow
from legionpy._tools.define.provenance import is_shell_like
from legionpy._tools.define.syntax import locate

T = TypeVar("T", bound=DefinedTool)
_WIDENING = ("handles", "extra_allowed_modules", "submodules", "convert")
_ACCEPTED = "a module, a function, a Tool subclass or an object with methods"


def wrap(kind: type[T], target: Any, options: Mapping[str, Any]) -> T:
    own, hidden = _own_options(target)
    default_name = _default_name(target)
    own = checked(own, default_name)
    options = checked(options, f"tool({default_name})")
    name = options.get("name", own.get("name", default_name))
    if not is_function(target):
        holder = target.__name__ if isinstance(target, ModuleType) else type(target).__module__
        refuse_shell(holder, options)
    if isinstance(target, ModuleType):
        _refuse_decorated(target)
    handles = (*own.get("handles", ()), *options.get("handles", ()))
    for cls in filter(frameworks.is_frameworks_own, handles):
        raise frameworks.refusal(cls)
    both = (own, options)
    submodules = options.get("submodules", own.get("submodules", ()))
    asked = Asked(
        handles,
        submodules if isinstance(submodules, bool) else listed(submodules),
        {name for each in both for name in names_in(each)},
        {name for each in both for name in names_in(each, ("exclude", "needs_approval", *MARKING))},
    )
    surface = adoption.ruled(target, discover(target, name, asked, hidden))
    if not (surface.callees or surface.classes or surface.constants or surface.home.is_library):
        raise ConfigError(
            f"{default_name} offers nothing. A tool offers the public functions or methods that "
            "are defined in it; to offer one that a module imports, list it in its __all__."
        )
    conversions = {**own.get("convert", {}), **options.get("convert", {})}
    definition = kind(
        name,
        target,
        surface,
        hidden=frozenset(hidden),
        conversions=conversions,
        threads=not _shares_a_session(target, both),
    )
    definition = _refine(_refine(definition, own | {"name": name}), options)
    _require_something_to_read(definition, insists=(own | options).get("show") == "source")
    return definition


def rewrap(wrapped: T, options: Mapping[str, Any]) -> T:
    """A narrower form of a tool."""
    options = checked(options, f"tool({wrapped.name})")
    widening = [key for key in _WIDENING if options.get(key)]
    widening += [key for key in ("mcp", "threads") if options.get(key, 0) > getattr(wrapped, key)]
    if options.get("show") == "source" and wrapped.show != "source":
        widening.append("show")
    if wrapped.timeout and options.get("timeout", 0) > wrapped.timeout:
        widening.append("timeout")
    if widening:
        raise ConfigError(
            f"tool({wrapped.name}): `{widening[0]}` would widen a tool that is already wrapped. "
            "Set it where the tool is first wrapped."
        )
    return _refine(wrapped, options)


def has_methods(component: ComponentBase) -> bool:
    """A component may be there for its prompt alone."""
    _, hidden = _own_options(component)
    return bool(discover(component, type(component).__name__, Asked(), hidden).callees)


def instance_of(target: Any) -> Any:
    if isinstance(target, str):
        raise ConfigError(
            f"A tool is {_ACCEPTED}, not text. Import the module and pass it: tools=[shop]."
        )
    target = adoption.adopted(target)
    if not isinstance(target, type):
        if type(target).__module__ == "builtins" and not (
            callable(target) or isinstance(target, ModuleType)
        ):
            raise ConfigError(f"A tool is {_ACCEPTED}, not a {type(target).__name__}.")
        if frameworks.is_ready_made(target) and not is_function(target):
            raise frameworks.refusal(target)
        return target
    if frameworks.framework_of(target):
        raise frameworks.refusal(target)
    advice = f"Pass an instance: tools=[{target.__name__}(...)]."
    if not issubclass(target, ToolBase):
        raise ConfigError(f"{target.__name__} is a class, but not a subclass of Tool. {advice}")
    try:
        signature_of(target).bind()
    except TypeError as error:
        raise ConfigError(f"{target.__name__} can't be made as it is ({error}). {advice}") from None
    return target()


def _shares_a_session(target: Any, options: Iterable[Mapping[str, Any]]) -> bool:
    """One of SQLAlchemy's sessions must not be used by two threads at once."""
    held = [*getattr(target, "__globals__", getattr(target, "__dict__", {})).values()]
    held += (value for each in options for value in each.get("bind", {}).values())
    return any(issubclass(type(each), orms.loaded("sqlalchemy.orm", "Session")) for each in held)


def _own_options(target: Any) -> tuple[dict[str, Any], set[str]]:
    """The options that a Tool sets on itself, and the attributes that are thereby taken."""
    hidden = {"prompt", "tools"} if isinstance(target, ComponentBase) else set()
    defaults = [vars(base) for base in type(target).__mro__ if is_built_in(base)]
    options = {}
    for key in OPTIONS if isinstance(target, ToolBase) else ():
        attribute = inspect.getattr_static(target, key, None)
        if attribute is None or any(attribute is each.get(key) for each in defaults):
            continue
        if key in ("submodules", "convert", "timeout", *MARKING) and not _is_option(key, attribute):
            continue  # the name was free for a tool's own use before it was an option
        if is_method(attribute) and key not in HOOKS:
            continue  # a method such as show() is the tool's own
        hidden.add(key)
        value = getattr(target, key)
        is_called_now = is_method(attribute) and key in ("mcp", "extra_allowed_modules")
        options[key] = value() if is_called_now else value
    return options, hidden


def _is_option(key: str, value: Any) -> bool:
    if key in MARKING:
        return isinstance(value, OPTIONS[key][0])
    is_table = isinstance(value, Mapping) and value and all(isinstance(k, type) for k in value)
    return key == "convert" and bool(is_table)


def _require_something_to_read(definition: DefinedTool, *, insists: bool) -> None:
    """Without source there are signatures and docstrings, but those can be missing too."""
    if definition.written_description is not None:
        return
    name, callees = definition.name, definition.surface.functions
    fix = f'tool({name}, description="...")'
    if insists and callees and not any(locate(each.inner) for each in callees):
        raise ConfigError(
            f'{name} has no source to show. Leave out show="source" to show its signatures and '
            f"docstrings, or describe it: {fix}."
        )
    if callees and not any(each.has_signature or each.doc for each in callees):
        raise ConfigError(
            f"{name} has no source, signature or docstring, so a model could not know how to "
            f"call it. Describe it: {fix}."
        )


def _refuse_decorated(module: ModuleType) -> None:
    for name, value in list(vars(module).items()):
        is_wrapped = issubclass(type(value), DefinedTool) and value.is_function
        is_own = is_wrapped and getattr(value.target, "__globals__", None) is vars(module)
        if is_own and value.target.__name__ == name:
            raise ConfigError(
                f"{module.__name__}.{name} is wrapped in @tool, so its module can't offer it. A "
                "module's functions need no decorator: remove it, and give any options to "
                f"tool({_default_name(module)}, ...)."
            )


def _default_name(target: Any) -> str:
    if isinstance(target, ModuleType):
        return target.__name__.rpartition(".")[2]
    if is_function(target):
        function = getattr(target, "func", target)  # a partial has no name of its own
        return str(getattr(function, "__name__", type(function).__name__))
    return type(target).__name__


def refuse_shell(module_name: str, options: Mapping[str, Any]) -> None:
    if is_shell_like(module_name) and "only" not in options:
        raise ConfigError(
            f"{module_name} as a whole amounts to a shell: a tool runs outside the sandbox, with "
            'this process\'s rights. Name the functions that it may offer: only=["..."].'
        )


def _refine(definition: T, options: Mapping[str, Any]) -> T:
    name = options.get("name", definition.name)
    if not is_legal(name):
        raise ConfigError(
            f"{name!r} can't be a tool's name: snippets need a Python name that is no keyword "
            'and doesn\'t start with "_". Give it another with tool(..., name="...").'
        )
    extras = listed(options.get("extra_allowed_modules"))
    modules = [each if isinstance(each, ModuleType) else str(each) for each in extras]
    surface = with_named(definition.reach, names_in(options))
    if any(
        not any(declares(each, key) for each in surface.functions)
        for key in options.get("bind", ())
    ):
        surface = merged(surface, definition.reach.top_classes())  # a constructor may take it
    return replace(
        definition,
        name=name,
        surface=narrow(surface, options, f"tool({name})"),
        written_description=options.get("description", definition.written_description),
        written_summary=options.get("summary", definition.written_summary),
        extra_modules=(*definition.extra_modules, *modules),
        mcp=options.get("mcp", definition.mcp),
        threads=options.get("threads", definition.threads),
        timeout=options.get("timeout", definition.timeout),
        show=options.get("show", definition.show),
    )
