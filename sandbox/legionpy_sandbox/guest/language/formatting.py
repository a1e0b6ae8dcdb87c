"""Format strings look attributes up by name, so `"{0.__globals__}".format(f)` needs the policy."""

import _string  # type: ignore[import-not-found]
import string
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from types import BuiltinMethodType
from typing import Any

from legionpy_sandbox.guest.language.names import exact, is_harmless

Read = Callable[[Any, str], Any]


@lru_cache(maxsize=256)
def is_harmless_template(template: str) -> bool:
    try:
        for _, field, spec, _ in _string.formatter_parser(template):
            if field and "." in field:
                _, path = _string.formatter_field_name_split(field)
                if any(is_attribute and not is_harmless(key) for is_attribute, key in path):
                    return False
            if spec and "{" in spec and not is_harmless_template(spec):
                return False
    except ValueError:
        pass  # str.format stops at the same place, with the message that the snippet should see
    return True


def guarded(method: Any, read: Read) -> Any:
    """A checked version of `str.format` or `str.format_map`. Any other callable stays as it is."""
    if type(method) is BuiltinMethodType and issubclass(type(method.__self__), str):
        template = exact(method.__self__)
        if "." not in template or is_harmless_template(template):
            return method
        formatter = formatter_class(read)()
        if method.__name__ == "format_map":
            return lambda mapping, /: formatter.vformat(template, (), mapping)
        return lambda *args, **kwargs: formatter.vformat(template, args, kwargs)
    if method is str.format or method is str.format_map:
        return lambda template, /, *args, **kwargs: guarded(method.__get__(template), read)(
            *args, **kwargs
        )
    return method


@lru_cache(maxsize=1)
def formatter_class(read: Read) -> Any:
    """A twin of `string.Formatter`. A subclass would offer the original as its base."""

    def get_field(
        self: string.Formatter, field: str, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Any, Any]:
        first, path = _string.formatter_field_name_split(field)
        value = self.get_value(first, args, kwargs)
        for is_attribute, key in path:
            value = read(value, key) if is_attribute else value[key]
        return value, first

    methods = {name: member for name, member in vars(string.Formatter).items() if callable(member)}
    return type("Formatter", (), {**methods, "get_field": get_field, "__module__": "string"})
