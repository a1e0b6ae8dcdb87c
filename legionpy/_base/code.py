"""Python source on its way between a tool and the sandbox. The host never runs it."""

from collections.abc import Mapping, Sequence
from typing import Any

from legionpy._base.errors import ConfigError
from legionpy._base.files import fault_in

_FIELDS = ("source", "name", "path", "files", "argv")


class Code:
    """Python source for the sandbox.

    A tool's function with the return annotation `Code` has it run there as a module, under the
    rules for snippets. A parameter with that annotation takes a function or a class that a
    snippet wrote, and gets its source together with all that it needs.

    Args:
        source: The module.
        name: The member of it that the snippet gets. Without one, it gets the module.
        path: Its place among the `files`. With one, they can all be opened, from `__file__`.
        files: Further files, by path. The source can import those that end in ".py".
        argv: Runs it as a script with these arguments. The snippet gets None.
    """

    __slots__ = _FIELDS

    def __init__(
        self,
        source: str,
        name: str = "",
        *,
        path: str = "",
        files: Mapping[str, str | bytes] | None = None,
        argv: Sequence[str] | None = None,
    ) -> None:
        self.source, self.name, self.path = source, name, path
        self.files = dict(files or {})
        self.argv = None if argv is None else list(argv)
        texts = (source, name, path, *self.files, *(self.argv or ()))
        if isinstance(argv, str) or not all(isinstance(each, str) for each in texts):
            raise ConfigError("A Code's source, name and paths are text, and argv is a list of it.")
        if not all(isinstance(each, str | bytes) for each in self.files.values()):
            raise ConfigError("A Code's files hold text or bytes.")
        for each in (*self.files, *[path] * bool(path)):
            if fault := fault_in(each):
                raise ConfigError(f"A Code can't have a file named {each[:200]!r}: {fault}.")

    def __repr__(self) -> str:
        return f"<Code {self.name or self.path!r}, {len(self.source):,} characters>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Code) and as_data(self) == as_data(other)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> Any:
        from pydantic_core import core_schema

        dump = core_schema.plain_serializer_function_ser_schema(as_data, when_used="json")
        return core_schema.no_info_plain_validator_function(_code_from, serialization=dump)

    @classmethod
    def __get_pydantic_json_schema__(cls, *_: object) -> dict[str, Any]:
        texts = {"source": {"type": "string"}, "name": {"type": "string"}}
        about = "A Python module's source, and the name of a function in it."
        return {"type": "object", "description": about, "properties": texts, "required": [*texts]}


def as_data(code: Code) -> dict[str, Any]:
    """As it crosses, and as the journal has it."""
    fields = {name: getattr(code, name) for name in _FIELDS}
    return {name: v for name, v in fields.items() if v or name == "source" or v == []}


def _code_from(value: Any) -> Code:
    if isinstance(value, Code):
        return value
    if type(value) is not dict or "source" not in value or not value.keys() <= {*_FIELDS}:
        raise ValueError("pass a function of your own, without calling it")
    try:
        return Code(**value)
    except (ConfigError, TypeError) as error:
        raise ValueError(str(error)) from None
