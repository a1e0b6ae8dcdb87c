"""`bind=`: parameters that the model neither sees nor sets."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from legionpy._base.errors import ConfigError
from legionpy._tools.define.callee import VARIADIC, Callee
from legionpy._tools.define.masking import Scrubber
from legionpy._tools.define.surface import Narrowing, Surface
from legionpy_sandbox.spelling import suggestion


@dataclass(frozen=True, repr=False)
class FromContext:
    key: str

    def __repr__(self) -> str:
        return f"from_context({self.key!r})"


def from_context(key: str) -> Any:
    """For `bind=`: fills a parameter from this key of each run's `context=`.

    `tool(shop, bind={"user": from_context("user")})` gives every function that has a parameter
    `user` the signed-in one. The model can't see or set it, and it is never stored.
    """
    if not isinstance(key, str) or not key:
        raise ConfigError(f'from_context takes a key of the context, such as "user", not {key!r}.')
    return FromContext(key)


def bound_in(callee: Callee, context: Mapping[str, Any] | None) -> Mapping[str, Any]:
    """Its bound values in one run. Raises ConfigError if the context lacks one."""
    values = dict(callee.bound)
    for name, value in values.items():
        if type(value) is FromContext:
            if value.key not in (context or {}):
                raise ConfigError(
                    f"{callee.path} takes {name!r} from the run's context, which has no "
                    f"{value.key!r}. Pass context={{{value.key!r}: ...}}."
                )
            values[name] = (context or {})[value.key]
    return values


def binding(surface: Surface, before: Surface, values: Mapping[str, Any], label: str) -> Narrowing:
    """`before` is the surface as it was before the filters that were set together with these."""
    active = [callee for callee in surface.callees.values() if not callee.is_passive]
    # Through **kwargs only where every function takes it, or a misspelt name would pass.
    for_all = {
        name
        for name in values
        if surface.functions
        and all(declares(callee, name) or _takes_any(callee) for callee in surface.functions)
    }
    for name in values:
        if name in surface.reserved:
            raise ConfigError(f"{label}: {name!r} is bound already, and can't be bound again.")
        if name not in for_all and not any(declares(e, name) for e in (*active, *before.functions)):
            known = (key for callee in active for key in callee.signature.parameters)
            raise ConfigError(
                f"{label}: `bind` names {name!r}, which no function takes. "
                + suggestion(str(name), known)
            )
    fixed = [value for value in values.values() if type(value) is not FromContext]
    scrub = Scrubber(fixed, numbers=False)

    def bind(callee: Callee) -> Callee:
        if callee.is_passive:
            return callee
        is_open = callee.kind == "function" and _takes_any(callee)
        added = {
            n: v for n, v in values.items() if declares(callee, n) or (is_open and n in for_all)
        }
        return callee.ruled(bound={**callee.bound, **added}, reserved=callee.reserved.union(values))

    def readable(constants: Mapping[str, Any]) -> dict[str, Any]:
        """Without those that the shown source has masked."""
        return {name: each for name, each in constants.items() if scrub(repr(each)) == repr(each)}

    def narrow(part: Surface) -> Surface:
        return replace(
            part,
            callees={
                path: bind(callee)
                for path, callee in part.callees.items()
                # An object often keeps what it was made with under the same name.
                if not (callee.kind in ("property", "attribute") and callee.name in values)
            },
            classes={
                cls: e if e.kind == "enum" else replace(e, constants=readable(e.constants))
                for cls, e in part.classes.items()
            },
            constants=readable(part.constants),
            reserved=part.reserved.union(values),
            bound_values=(*part.bound_values, *fixed),
        )

    return narrow


def declares(callee: Callee, name: str) -> bool:
    parameter = callee.signature.parameters.get(name)
    return parameter is not None and parameter.kind not in VARIADIC


def _takes_any(callee: Callee) -> bool:
    return any(each.kind is each.VAR_KEYWORD for each in callee.signature.parameters.values())
