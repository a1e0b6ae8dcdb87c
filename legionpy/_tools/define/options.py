"""The options of `tool()`, and how those that narrow a tool apply to what it offers."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from legionpy._base.errors import ConfigError
from legionpy._tools.define import rules
from legionpy._tools.define.callee import VARIADIC, ApprovalRule, Callee
from legionpy._tools.define.masking import Scrubber
from legionpy._tools.define.provenance import is_library
from legionpy._tools.define.surface import Surface
from legionpy_sandbox.spelling import suggestion

_NAMES = (str, list, tuple, set, frozenset)
# Each option's types, and how to say them.
OPTIONS: dict[str, tuple[tuple[Any, ...], str]] = {
    "name": ((str,), "text"),
    "description": ((str, Callable), "text or a function"),
    "summary": ((str, Callable), "text or a function"),
    "only": (_NAMES, "a list of names"),
    "exclude": (_NAMES, "a list of names"),
    "bind": ((Mapping,), "a dict of parameter names and values"),
    "needs_approval": ((*_NAMES, bool, Mapping, Callable), "names, True or a predicate"),
    "read_only": ((*_NAMES, bool), "a list of names, or True"),
    "idempotent": ((*_NAMES, bool), "a list of names, or True"),
    "extra_allowed_modules": (_NAMES, "a list of modules or their names"),
    "mcp": ((bool,), "True or False"),
    "threads": ((bool,), "True or False"),
    "handles": (_NAMES[1:], "a list of classes"),
    "show": ((str,), '"source" or "signatures"'),
}


def checked(options: Mapping[str, Any], label: str) -> dict[str, Any]:
    """The options that were set, each of the right type."""
    given = {key: value for key, value in options.items() if value is not None}
    for key, value in given.items():
        kinds, expected = OPTIONS[key]
        if not isinstance(value, kinds) and isinstance(value, Iterable) and list in kinds:
            value = given[key] = list(value)
        is_valid = isinstance(value, kinds)
        if is_valid and key == "show":
            is_valid = value in ("source", "signatures")
        elif is_valid and key == "handles":
            is_valid = all(isinstance(each, type) for each in value)
        if not is_valid:
            raise ConfigError(
                f"{label}: `{key}` is an option of tools, and must be {expected}. "
                "If it is an attribute that means something else, rename it."
            )
    return given


def listed(value: Any) -> list[Any]:
    if isinstance(value, str):
        return [value]
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    return list(value) if isinstance(value, (*_NAMES, Mapping)) else []


def paths_of(surface: Surface) -> dict[str, str]:
    """Every name that an option may use, and the path that it stands for."""
    paths = [*surface.callees, *(each.name for each in surface.classes.values())]
    originals = {e.imported.definition["name"]: e.path for e in surface.functions if e.imported}
    return originals | {path: path for path in (*paths, *surface.constants)}


def narrow(surface: Surface, options: Mapping[str, Any], label: str) -> Surface:
    """Applies the options that filter, bind or mark. None of them can add to a surface."""
    given = _Options(surface, options, label)
    excluded = given.names["exclude"]
    gone = {cls for cls, offered in surface.classes.items() if offered.name in excluded}
    marked = replace(
        surface,
        callees={path: given.mark(callee) for path, callee in surface.callees.items()},
        classes={cls: offered for cls, offered in surface.classes.items() if cls not in gone},
        constants={name: each for name, each in surface.constants.items() if name not in excluded},
        is_filtered=surface.is_filtered or "only" in options,
        excluded=surface.excluded | excluded,
        is_guarded=surface.is_guarded or "only" in options or bool(excluded or given.approval),
        excluded_classes=surface.excluded_classes | gone,
    )
    narrowed = rules.keeping(marked, given.keeps)
    if excluded or given.approval:
        narrowed = rules.within(narrowed)
    return _bind(narrowed, surface, options["bind"], label) if options.get("bind") else narrowed


class _Options:
    """One set of options, read for what it says about each callee."""

    def __init__(self, surface: Surface, options: Mapping[str, Any], label: str) -> None:
        self.surface = surface
        self.options = options
        self.paths = paths_of(surface)
        self.names = {
            key: {self._path(name, key, label) for name in listed(options.get(key))}
            for key in ("only", "exclude", "needs_approval", "read_only", "idempotent")
        }
        self.approval = options.get("needs_approval", False)
        if isinstance(self.approval, Mapping):
            self.approval = {self.paths[name]: rule for name, rule in self.approval.items()}
            if not all(isinstance(r, bool) or callable(r) for r in self.approval.values()):
                raise ConfigError(
                    f"{label}: `needs_approval` must map each name to True or to a function "
                    "of the call's arguments."
                )

    def _path(self, name: object, option: str, label: str) -> str:
        if not isinstance(name, str):
            raise ConfigError(
                f"{label}: `{option}` takes names as text, not {type(name).__name__}s."
            )
        if name not in self.paths and any(callee.path == name for callee in self.surface.cut):
            raise ConfigError(
                f"{label}: `{option}` names {name!r}, which the tool doesn't offer: an earlier "
                "rule left it out. Name it where that rule is set, or not at all."
            )
        if name not in self.paths:
            raise ConfigError(
                f"{label}: `{option}` names {name!r}, which the tool doesn't offer. "
                + suggestion(name, self.paths)
            )
        return self.paths[name]

    def _names(self, option: str, callee: Callee) -> bool:
        """Whether an option names this callee, or its class without singling out any member."""
        names, owner = self.names[option], callee.path.partition(".")[0]
        if callee.path in names:
            return True
        return owner in names and not any(name.startswith(f"{owner}.") for name in names)

    def _restricts(self, option: str, callee: Callee) -> set[str]:
        """The names by which an option reaches this callee: also those of what it inherits."""
        paths = {callee.path, *callee.aliases}
        is_apart = callee.is_passive or callee.owner is None
        owners = {path.partition(".")[0] for path in ([callee.path] if is_apart else paths)}
        return self.names[option] & (paths | owners)

    def _lists(self, callee: Callee) -> bool:
        paths = {callee.path, *callee.aliases, callee.path.partition(".")[0]}
        is_listed = any(self._names(key, callee) for key in ("only", "read_only", "idempotent"))
        return is_listed or bool(paths & self.names["needs_approval"]) or self._singles_out(callee)

    def _singles_out(self, callee: Callee) -> bool:
        keys = ("only", "read_only", "idempotent", "needs_approval")
        paths = (callee.path, callee.partner) if callee.owner else ()
        return any(path in self.names[key] for key in keys for path in paths)

    def _demands_listing(self, callee: Callee) -> bool:
        if self.approval and self.approval is not True:  # True leaves nothing to get round
            return True
        excluded, cls = self.names["exclude"], callee.owner
        if not excluded or cls is None:
            return False
        # exclude=["Cart.clear"] alone means the rest of Cart. Not so for a library's class in
        # `handles`, where excluding delete() would leave adelete() and update().
        prefix = f"{callee.path.partition('.')[0]}."
        is_trimmed = any(name.startswith(prefix) for name in excluded | self.surface.excluded)
        is_known = self.surface.home.owns(cls) or not is_library(cls.__module__)
        return not (is_trimmed and is_known and all("." in name for name in excluded))

    def keeps(self, callee: Callee) -> bool:
        if "only" in self.options and not callee.is_passive:
            is_chosen = self._names("only", callee) or callee.partner in self.names["only"]
            return is_chosen and not callee.is_excluded
        is_open = callee.kind == "function" or callee.is_passive or callee.is_listed
        return not callee.is_excluded and (is_open or not self._demands_listing(callee))

    def mark(self, callee: Callee) -> Callee:
        callee = callee.ruled(
            approval_rules=(*callee.approval_rules, *self._approval_rules(callee)),
            namesake_rules=(*callee.namesake_rules, *self._namesake_rules(callee)),
            read_only=callee.read_only or self._names("read_only", callee),
            idempotent=callee.idempotent or self._names("idempotent", callee),
            is_listed=callee.is_listed or self._lists(callee),
            is_named=callee.is_named or self._singles_out(callee),
            is_excluded=bool(self._restricts("exclude", callee)),
        )
        # True is about functions, and the methods that were listed with nothing else said of them.
        is_plain = callee.is_listed and not (callee.idempotent or callee.approval_rules)
        if callee.kind != "function" and not is_plain:
            return callee
        return callee.ruled(
            read_only=callee.read_only or self.options.get("read_only") is True,
            idempotent=callee.idempotent or self.options.get("idempotent") is True,
        )

    def _approval_rules(self, callee: Callee) -> list[ApprovalRule]:
        names = self._restricts("needs_approval", callee)
        if callee.is_passive and (callee.path not in names):
            return []
        if isinstance(self.approval, Mapping):
            return [_on_arguments(self.approval[name]) for name in sorted(names)]
        if callable(self.approval):
            predicate, paths = self.approval, sorted({callee.path, *callee.aliases})
            return [lambda arguments: any(predicate(path, arguments) for path in paths)]
        return [_always] if names or self.approval is True else []

    def _namesake_rules(self, callee: Callee) -> list[ApprovalRule]:
        if not isinstance(self.approval, Mapping):
            return self._approval_rules(callee)
        # A test of the function's arguments can't judge a method's, so a person does.
        names = self._restricts("needs_approval", callee)
        return [_always] if any(self.approval[name] for name in names) else []


def _always(arguments: Mapping[str, Any]) -> bool:
    return True


def _on_arguments(rule: Any) -> ApprovalRule:
    return rule if callable(rule) else lambda arguments: rule


def _bind(surface: Surface, before: Surface, values: Mapping[str, Any], label: str) -> Surface:
    active = [callee for callee in surface.callees.values() if not callee.is_passive]
    added: dict[str, dict[str, Any]] = {}
    for name, value in values.items():
        if any(name in callee.reserved for callee in active):
            raise ConfigError(f"{label}: {name!r} is bound already, and can't be bound again.")
        takers = [callee for callee in active if _declares(callee, name)]
        # Through **kwargs only where every function takes it, or a misspelt name would pass.
        functions = surface.functions
        if all(_declares(callee, name) or _takes_any(callee) for callee in functions):
            takers += functions
        if not takers and not any(_declares(callee, name) for callee in before.functions):
            known = (key for callee in active for key in callee.signature.parameters)
            raise ConfigError(
                f"{label}: `bind` names {name!r}, which no function takes. "
                + suggestion(str(name), known)
            )
        for callee in takers:
            added.setdefault(callee.path, {})[name] = value
    callees = {
        path: callee.ruled(
            bound={**callee.bound, **added.get(path, {})},
            reserved=callee.reserved if callee.is_passive else callee.reserved.union(values),
        )
        for path, callee in surface.callees.items()
        # An object often keeps what it was made with under the same name.
        if not (callee.kind == "property" and callee.name in values)
    }
    scrub = Scrubber(values.values(), numbers=False)

    def readable(constants: Mapping[str, Any]) -> dict[str, Any]:
        """Without those that the shown source has masked."""
        return {name: each for name, each in constants.items() if scrub(repr(each)) == repr(each)}

    classes = {
        cls: each if each.kind == "enum" else replace(each, constants=readable(each.constants))
        for cls, each in surface.classes.items()
    }
    return replace(surface, callees=callees, classes=classes, constants=readable(surface.constants))


def _declares(callee: Callee, name: str) -> bool:
    parameter = callee.signature.parameters.get(name)
    return parameter is not None and parameter.kind not in VARIADIC


def _takes_any(callee: Callee) -> bool:
    return any(each.kind is each.VAR_KEYWORD for each in callee.signature.parameters.values())
