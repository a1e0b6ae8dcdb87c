"""The options of `tool()`, and how those that narrow a tool apply to what it offers."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from legionpy._base.errors import ConfigError
from legionpy._tools.define import marks, rules
from legionpy._tools.define.binding import binding
from legionpy._tools.define.callee import ApprovalRule, Callee, Marks
from legionpy._tools.define.links import scopes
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
    "submodules": ((*_NAMES, bool), "a list of names, or True"),
    "convert": ((Mapping,), "a dict from classes to functions"),
    "timeout": ((int, float), "a number of seconds, above 0"),
    "untrusted": ((*_NAMES, bool), "a list of names, or True"),
    "echoes": ((*_NAMES, bool), "a list of names, or True"),
    "guard": ((*_NAMES, bool, Mapping), "a dict from names to lists of arguments"),
}
_RULES = ("only", "exclude", "needs_approval", "read_only", "idempotent")
MARKING = ("untrusted", "echoes", "guard")
_NAMING = (*_RULES, *MARKING)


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
        elif is_valid and key == "timeout":
            is_valid = 0 < value < math.inf and value is not True
        elif is_valid and key == "handles":
            is_valid = all(isinstance(each, type) for each in value)
        elif is_valid and key == "convert":
            is_valid = all(isinstance(k, type) and callable(v) for k, v in value.items())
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


def names_in(options: Mapping[str, Any], keys: Iterable[str] = _NAMING) -> list[str]:
    return [name for key in keys for name in _named(options, key) if isinstance(name, str)]


def _named(options: Mapping[str, Any], key: str) -> list[Any]:
    """The functions that an option names. A list for `guard` names arguments instead."""
    value = options.get(key)
    return [] if key == "guard" and not isinstance(value, Mapping) else listed(value)


def paths_of(surface: Surface) -> dict[str, str]:
    """Every name that an option may use, and the path that it stands for."""
    paths = [*surface.callees, *(each.name for each in surface.classes.values())]
    originals = {e.imported.definition["name"]: e.path for e in surface.functions if e.imported}
    paths += (*surface.constants, *surface.objects)
    paths += (scope for path in surface.submodules for scope in scopes(path))
    gone = {callee.path for callee in surface.cut} | surface.excluded
    others = {name: path for name, path in surface.names.items() if path not in gone}
    return originals | {path: path for path in paths} | others


def narrow(surface: Surface, options: Mapping[str, Any], label: str) -> Surface:
    """Applies the options that filter, bind or mark. None of them can add to a surface."""
    before = surface
    if any(key in options for key in _NAMING):
        given = _Options(surface, options, label)
        surface = surface.narrowed(given.apply)
        if given.names["exclude"] or given.approval:
            surface = surface.narrowed(rules.within(surface))
    if options.get("bind"):
        surface = surface.narrowed(binding(surface, before, options["bind"], label))
    return surface


class _Options:
    """One set of options, read for what it says about each callee."""

    def __init__(self, surface: Surface, options: Mapping[str, Any], label: str) -> None:
        self.surface = surface
        self.options = options
        self.paths = paths_of(surface)
        self.names = {
            key: {self._path(name, key, label) for name in _named(options, key)} for key in _NAMING
        }
        self.approval = options.get("needs_approval", False)
        if isinstance(self.approval, Mapping):
            self.approval = {self.paths[name]: rule for name, rule in self.approval.items()}
            if not all(isinstance(r, bool) or callable(r) for r in self.approval.values()):
                raise ConfigError(
                    f"{label}: `needs_approval` must map each name to True or to a function "
                    "of the call's arguments."
                )
        self.guards = self._read_guards(label) if options.get("guard") else {}

    def _read_guards(self, label: str) -> dict[str, frozenset[str]]:
        """The guarded arguments by path. Those under "" are for any function that has them."""
        written, guards = self.options["guard"], dict[str, frozenset[str]]()
        for name, entry in written.items() if isinstance(written, Mapping) else [("", written)]:
            path, targets = name and self.paths[name], marks.targets_in(entry, label)
            guards[path] = guards.get(path, frozenset()) | targets
            callees = [
                each
                for each in self.surface.known
                if not path or any(path in scopes(other) for other in each.names | each.aliases)
            ]
            itself = [each for each in callees if path in each.names and each.kind != "constructor"]
            for target in sorted(targets) if callees else ():  # an MCP server may list it later
                marks.check_target(itself or callees, target, name or "the tool", label)
        return guards

    def apply(self, part: Surface) -> Surface:
        excluded, has_only = self.names["exclude"], "only" in self.options

        def is_gone(*paths: str) -> bool:
            return any(not excluded.isdisjoint(scopes(path)) for path in paths)

        gone = {cls for cls, each in part.classes.items() if is_gone(each.name, each.route)}
        marked = replace(
            part,
            callees={path: self.mark(callee) for path, callee in part.callees.items()},
            classes={cls: offered for cls, offered in part.classes.items() if cls not in gone},
            constants={name: each for name, each in part.constants.items() if not is_gone(name)},
            is_filtered=part.is_filtered or has_only,
            is_closed=part.is_closed or has_only,
            excluded=part.excluded | excluded,
            is_guarded=part.is_guarded or has_only or bool(excluded or self.approval),
            excluded_classes=part.excluded_classes | gone,
        )
        return rules.keeping(marked, self.keeps)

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
        names = self.names[option]
        if not names.isdisjoint(callee.names):
            return True
        owners = names.intersection(scope for path in callee.names for scope in scopes(path))
        return any(not any(name.startswith(f"{owner}.") for name in names) for owner in owners)

    def _restricts(self, option: str, callee: Callee) -> set[str]:
        """The names by which an option reaches this callee: also those of what it inherits."""
        paths = callee.names | callee.aliases
        # To exclude a class isn't to exclude a function that is one of its objects' methods.
        is_apart = callee.is_passive and callee.kind != "attribute"
        is_apart = is_apart or not (callee.owner or self.surface.home.is_library or callee.holders)
        owners = (scope for path in (callee.names if is_apart else paths) for scope in scopes(path))
        return self.names[option] & paths.union(owners)

    def _lists(self, callee: Callee) -> bool:
        paths = callee.aliases.union(*map(scopes, callee.names))
        is_listed = any(self._names(key, callee) for key in ("only", "read_only", "idempotent"))
        return is_listed or bool(paths & self.names["needs_approval"]) or self._singles_out(callee)

    def _singles_out(self, callee: Callee) -> bool:
        keys = ("only", "read_only", "idempotent", "needs_approval")
        paths = {*callee.names, *_partners(callee)} if callee.owner else ()
        return any(path in self.names[key] for key in keys for path in paths)

    def _demands_listing(self, callee: Callee) -> bool:
        if self.approval and self.approval is not True:  # True leaves nothing to get round
            return True
        excluded, cls = self.names["exclude"], callee.owner
        if not excluded or cls is None:
            return bool(excluded)
        # exclude=["Cart.clear"] alone means the rest of Cart. Not so for a library's class in
        # `handles`, where excluding delete() would leave adelete() and update().
        prefixes = tuple(f"{path.rpartition('.')[0] or path}." for path in callee.names)
        if callee.kind == "constructor":
            prefixes = tuple(f"{path}." for path in callee.names)
        is_trimmed = any(name.startswith(prefixes) for name in excluded | self.surface.excluded)
        is_known = self.surface.home.owns(cls) or not is_library(cls.__module__)
        return not (is_trimmed and is_known and self._excludes_only_members)

    @cached_property
    def _excludes_only_members(self) -> bool:
        members = (each for each in self.surface.known if each.owner and each.kind != "constructor")
        named = {name for each in members for name in each.names}
        functions = {*self.surface.callees, *self.surface.submodules, *self.surface.objects}
        return all(
            name in named or ("." in name and name not in functions)
            for name in self.names["exclude"]
        )

    def keeps(self, callee: Callee) -> bool:
        if "only" in self.options and not callee.is_passive:
            is_chosen = self._names("only", callee) or not self.names["only"].isdisjoint(
                _partners(callee)
            )
            return is_chosen and not callee.is_excluded
        # Options that name a path through a sub-client were written with sub-clients in mind.
        is_function = not callee.owner and not (callee.needs_listing and not self.surface.objects)
        is_open = is_function or callee.is_passive or callee.is_listed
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
            marks=self._marks(callee),
        )
        # True is about functions, and the methods that were listed with nothing else said of them.
        is_plain = callee.is_listed and not (callee.idempotent or callee.approval_rules)
        if callee.kind != "function" and not is_plain:
            return callee
        return callee.ruled(
            read_only=callee.read_only or self.options.get("read_only") is True,
            idempotent=callee.idempotent or self.options.get("idempotent") is True,
        )

    def _marks(self, callee: Callee) -> Marks | None:
        def has(option: str) -> bool:
            is_said = self.options.get(option) is True or bool(self._restricts(option, callee))
            return is_said and not (callee.is_passive and callee.kind == "constructor")

        if not any(key in self.options for key in MARKING):
            return callee.marks
        new = Marks(has("untrusted"), has("echoes"), frozenset(self._guarded(callee)))
        return new.joined(callee.marks) if any(new) else callee.marks

    def _guarded(self, callee: Callee) -> Iterator[str]:
        if callee.is_passive:
            return
        reaching, own = self._restricts("guard", callee), callee.names | callee.aliases
        for path, targets in self.guards.items():
            if path in own and callee.kind != "constructor":
                yield from targets
            elif not path or path in reaching:
                yield from (each for each in targets if marks.takes(callee, each))
            elif callee.owner and path == callee.name:  # message.send() would get round send()
                yield from (each for each in targets if marks.declares(callee, each))

    def _approval_rules(self, callee: Callee) -> list[ApprovalRule]:
        names = self._restricts("needs_approval", callee)
        if (callee.is_passive or callee.kind == "attribute") and names.isdisjoint(callee.names):
            return []
        if isinstance(self.approval, Mapping):
            return [_on_arguments(self.approval[name]) for name in sorted(names)]
        if callable(self.approval):
            predicate, paths = self.approval, sorted({callee.path, *callee.aliases})
            return [partial(predicate, path) for path in paths]
        return [_always] if names or self.approval is True else []

    def _namesake_rules(self, callee: Callee) -> list[ApprovalRule]:
        if not isinstance(self.approval, Mapping):
            return self._approval_rules(callee)
        # A test of the function's arguments can't judge a method's, so a person does.
        names = self._restricts("needs_approval", callee)
        return [_always] if any(self.approval[name] for name in names) else []


def _partners(callee: Callee) -> set[str]:
    """The names of the other half of a `with`."""
    half = callee.partner and callee.partner.rpartition(".")[2]
    return {f"{path.rpartition('.')[0]}.{half}" for path in callee.names if half}


def _always(arguments: Mapping[str, Any]) -> bool:
    return True


def _on_arguments(rule: Any) -> ApprovalRule:
    return rule if callable(rule) else lambda arguments: rule
