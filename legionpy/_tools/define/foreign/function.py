"""A framework's tool as one plain function."""

import copy
import inspect
import sys
import typing
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import Enum
from functools import cached_property
from inspect import Parameter, Signature
from typing import Annotated, Any

from legionpy._base.errors import ConfigError
from legionpy._tools.define import frameworks
from legionpy._tools.define.callee import EMPTY
from legionpy._tools.define.foreign.tool import (
    Arguments,
    ForeignTool,
    copied,
    is_async,
    settled,
    wait_for,
)
from legionpy._tools.define.masking import holds_secret, secret_attributes
from legionpy._tools.define.mcp_import import Imported
from legionpy._tools.define.names import python_names
from legionpy._tools.define.prose import without_parameters
from legionpy._tools.define.schema_reader import SchemaReader, as_mapping, documentation

UNBOUND = object()  # what a hidden parameter is bound to, until the user binds it


class Adapter:
    """Translates between a Python call and the framework's."""

    def __init__(self, tool: ForeignTool) -> None:
        self.tool = tool
        self.name = python_names([tool.name])[tool.name]
        self._schema = copy.deepcopy(dict(tool.schema))
        self._reader = SchemaReader(self._schema)
        self._properties, self._required = self._reader.properties(self._schema)
        hidden = [*tool.injected, *filter(None, [tool.context_parameter])]
        for key in hidden:
            self._properties.pop(key, None)
        self._names = python_names([*self._properties, *hidden])
        self._originals = {python: original for original, python in self._names.items()}
        self.hidden = [self._names[key] for key in hidden]
        self._defaults = {key: self._default(key) for key in self._properties}
        self.parameters = [self._names[key] for key in self._properties]

    def _default(self, key: str) -> Any:
        declared, schema = self.tool.declared.get(key), as_mapping(self._properties[key])
        if declared is not None and declared.default is not EMPTY:
            return declared.default
        if declared is None and key == self._variadic:
            return []
        if "default" in schema:
            return schema["default"]
        return EMPTY if key in self._required or declared is not None else ...

    @cached_property
    def _variadic(self) -> str | None:
        """The `*rest` of the function, which a schema has as a list."""
        code = getattr(self.tool.written, "__code__", None)
        return inspect.getargs(code).varargs if code and self.tool.declared else None

    @cached_property
    def shown_defaults(self) -> dict[str, Any]:
        """A default may have been read from the environment."""
        return {
            self._names[key]: value
            for key, value in self._defaults.items()
            if _is_literal(value) or isinstance(value, Enum)
            if not holds_secret(key, value)
        }

    @cached_property
    def function(self) -> Any:
        def run(**arguments: Any) -> Any:
            with self._noting_secrets():
                return self._call(arguments)

        async def run_async(**arguments: Any) -> Any:
            with self._noting_secrets():
                return await settled(self._call(arguments))

        tool = self.tool
        function: Any = run_async if is_async(tool.call) else run
        function.__name__ = function.__qualname__ = self.name
        # Its own classes are then shown and cross, as those of any function in that module do.
        home = getattr(getattr(tool.written, "func", tool.written), "__module__", None)
        function.__module__ = home if home and not frameworks.is_framework(home) else __name__
        function.__signature__ = Signature(list(self._parameters()), return_annotation=tool.returns)
        description = without_parameters(inspect.cleandoc(tool.description), self.hidden)
        definition = {"name": tool.name, "description": description}
        notes = {self._names[key]: _without(each, "default") for key, each in self._explained()}
        function.__doc__ = documentation(
            {**definition, "outputSchema": tool.output_schema}, self._reader, notes
        )
        function.__legionpy_imported__ = Imported(definition, self._exported(), self._names)
        function.__legionpy_adapter__ = self
        return function

    @contextmanager
    def _noting_secrets(self) -> Iterator[None]:
        """Errors are scrubbed of the credentials that a function holds, so ours gets these."""
        try:
            yield
        except Exception:
            from pydantic import SecretStr

            module = sys.modules.get(self.function.__module__)
            holders = (getattr(self.tool.written, "__self__", None), module)
            for at, secret in enumerate(s for each in holders for s in secret_attributes(each)):
                held = SecretStr(secret) if isinstance(secret, str) else secret
                setattr(self.function, f"_secret_{at}", held)
            raise

    def _explained(self) -> Iterator[tuple[str, Any]]:
        """The parameters that the description doesn't explain already."""
        for key, schema in self._properties.items():
            note = as_mapping(schema).get("description")
            if not note or f"{key}: {note}" not in self.tool.description:
                yield key, schema

    def _parameters(self) -> Iterator[Parameter]:
        kind: Any = Parameter.POSITIONAL_OR_KEYWORD
        follows_default = False
        for key, default in self._defaults.items():
            if default is EMPTY and follows_default:
                kind = Parameter.KEYWORD_ONLY
            follows_default |= default is not EMPTY
            declared = self.tool.declared.get(key)
            if declared is None or declared.annotation is EMPTY:
                hint = self._reader.hint(self._properties[key])
            else:
                hint = _validated_once(declared.annotation, self.tool.takes_json)
            # As for MCP's tools, None stands for an argument that the schema lets one leave out.
            default = None if default is ... and declared is None else default
            yield Parameter(self._names[key], kind, default=default, annotation=hint)
        for name in self.hidden:
            yield Parameter(name, Parameter.KEYWORD_ONLY, default=None)
        if self._reader.is_open(self._schema):
            extra = python_names([*self._originals, "**kwargs"])["**kwargs"]
            yield Parameter(extra, Parameter.VAR_KEYWORD)

    def _exported(self) -> dict[str, Any]:
        """The framework's schema, with our defaults and nothing that is hidden."""
        schema = _without(self._reader.resolved(self._schema), "title", "description", "required")
        if "properties" in schema:
            schema["properties"] = {
                key: self._with_default(key, each)
                for key, each in schema["properties"].items()
                if key in self._properties
            }
        if required := [key for key, default in self._defaults.items() if default is EMPTY]:
            schema["required"] = required
        return schema

    def _with_default(self, key: str, schema: Any) -> Any:
        if not isinstance(schema, Mapping):
            return schema
        default = self.shown_defaults.get(self._names[key], ...)
        if isinstance(default, str | int | float | None) and not isinstance(default, Enum):
            return {**schema, "default": default}  # smolagents and strict schemas leave these out
        is_secret = holds_secret(key, schema.get("default"))
        return _without(schema, "default") if is_secret else schema

    def _framework_arguments(self, arguments: Arguments) -> Arguments:
        given = {self._originals.get(k, k): v for k, v in arguments.items() if v is not UNBOUND}
        for key, default in self._defaults.items():
            if key in self.tool.declared or default is EMPTY:
                continue
            if given.get(key, ...) is None and not self._reader.is_nullable(self._properties[key]):
                del given[key]
            if key not in given and default is not ...:  # no Python default stands behind it
                given[key] = copy.deepcopy(default)
        return given

    def _call(self, arguments: Arguments) -> Any:
        if error := self.unbound_error(arguments):
            raise error
        given = self._framework_arguments(arguments)
        if self.tool.context_parameter in given:  # the user bound a context of their own
            return self.tool.written(**given)
        return self.tool.call(given)

    def unbound_error(self, bound: Mapping[str, Any]) -> ConfigError | None:
        for key, is_required in self.tool.injected.items():
            if is_required and bound.get(name := self._names[key], UNBOUND) is UNBOUND:
                return ConfigError(
                    f"{self.tool.name} has the injected argument {key!r}, which a model may not "
                    f"set. Give its value: tool(..., bind={{{name!r}: ...}})."
                )
        return None

    def needs_approval(self, arguments: Arguments) -> bool:
        """`arguments` has a value for all but the bound parameters."""
        rule = self.tool.approval
        if isinstance(rule, bool):
            return rule
        if any(self._names[key] not in arguments for key in self._defaults):
            return True  # the rule can't see what is bound, so a person decides
        given = {
            name: value
            for name, value in arguments.items()
            if value is not None or self._defaults.get(self._originals.get(name, name)) is not ...
        }
        return bool(wait_for(rule(self._framework_arguments(given))))


def adapter_of(function: object) -> Adapter | None:
    return vars(function).get("__legionpy_adapter__") if inspect.isfunction(function) else None


def _without(schema: Any, *keys: str) -> dict[str, Any]:
    return {key: value for key, value in as_mapping(schema).items() if key not in keys}


def _is_literal(value: Any) -> bool:
    if type(value) in (list, tuple, dict):
        return all(map(_is_literal, value.items() if type(value) is dict else value))
    return value is None or type(value) in (str, int, float, bool)


def _validated_once(hint: Any, as_json: bool) -> Any:
    """The gate checks a value and then the framework does. Only one of them may change it."""
    from pydantic import WrapValidator

    def check_only(value: Any, check: Any) -> Any:
        check(copied(value))
        return value

    return Annotated[hint, WrapValidator(check_only)] if _changes_again(hint, as_json) else hint


def _changes_again(hint: Any, as_json: bool) -> bool:
    if isinstance(hint, type):
        if as_json:  # an instance would be taken apart and built anew
            return (
                hint.__module__ != "builtins" and hint is not Any and not hasattr(hint, "_value_")
            )
        is_a_dict = issubclass(hint, dict | tuple) and hint.__module__ != "builtins"
        decorators = getattr(hint, "__pydantic_decorators__", None)
        config = getattr(hint, "model_config", {})
        is_checked_again = config.get("revalidate_instances", "never") != "never"
        return is_a_dict or is_checked_again or bool(getattr(decorators, "model_validators", None))
    if type(hint).__module__ == "pydantic.functional_validators":
        return hasattr(hint, "func")
    return any(_changes_again(each, as_json) for each in typing.get_args(hint))
