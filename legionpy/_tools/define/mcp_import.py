"""MCP tool definitions as a Python module."""

import copy
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from inspect import Parameter, Signature
from types import ModuleType
from typing import Any

from legionpy._base.errors import ConfigError
from legionpy._tools.define.names import python_names
from legionpy._tools.define.schema_reader import SchemaReader, as_mapping, documentation

Call = Callable[[str, dict[str, Any]], Any]

_HINTS = {"read_only": "readOnlyHint", "idempotent": "idempotentHint"}


@dataclass(frozen=True)
class Imported:
    """Where a generated function came from."""

    definition: dict[str, Any]
    schema: dict[str, Any]
    parameters: dict[str, str]  # from each original name to the Python one

    @property
    def title(self) -> str:
        hints = as_mapping(self.definition.get("annotations"))
        return str(self.definition.get("title") or hints.get("title") or "")


def import_definitions(
    definitions: Iterable[Any],
    name: str,
    call: Call | None,
    description: str,
    names: Mapping[str, str] | None = None,
) -> tuple[ModuleType, dict[str, list[str]]]:
    """The module, and the options that its functions' hints amount to.

    `names` gives each function its Python name, where that is settled already.
    """
    if isinstance(definitions, Mapping):  # a whole tools/list result
        definitions = definitions.get("tools", [definitions])
    checked = [_checked(each, at) for at, each in enumerate(definitions)]
    names = names or python_names(each["name"] for each in checked)
    if len(names) < len(checked):
        given = [each["name"] for each in checked]
        repeated = next(each for each in given if given.count(each) > 1)
        raise ConfigError(f"Two MCP definitions are named {repeated!r}. Drop or rename one.")
    if not checked:
        raise ConfigError(f"There are no MCP definitions to make {name!r} from.")
    module = ModuleType(f"mcp:{name}", description or _overview(list(names.values())))
    marks: dict[str, list[str]] = {option: [] for option in _HINTS}
    for definition in checked:
        function = _function(definition, call)
        function.__name__ = function.__qualname__ = names[definition["name"]]
        function.__module__ = module.__name__
        setattr(module, function.__name__, function)
        for option, hint in _HINTS.items():
            if as_mapping(definition.get("annotations")).get(hint) is True:
                marks[option].append(function.__name__)
    return module, marks


def _overview(names: list[str]) -> str:
    """A sentence that gives an idea of the whole, by examples from all over the list."""
    if len(names) <= 6:
        return f"Functions: {', '.join(names)}."
    examples = [names[at * len(names) // 6] for at in range(6)]
    return f"{len(names)} functions, such as {', '.join(examples)}."


def _checked(definition: Any, position: int) -> dict[str, Any]:
    if hasattr(definition, "model_dump"):  # the SDK's own type
        definition = definition.model_dump(mode="json", by_alias=True, exclude_none=True)
    name = as_mapping(definition).get("name")
    if not isinstance(name, str) or not name:
        raise ConfigError(
            f"MCP definition {position + 1} has no name. Each must be a dict like "
            '{"name": ..., "description": ..., "inputSchema": ...}.'
        )
    if not isinstance(definition.get("inputSchema") or {}, Mapping):
        raise ConfigError(f"The inputSchema of the MCP definition {name!r} must be an object.")
    return copy.deepcopy(dict(definition))


def _function(definition: dict[str, Any], call: Call | None) -> Any:
    schema = dict(definition.get("inputSchema") or {})
    reader = SchemaReader(schema)
    properties, required = reader.properties(schema)
    names = python_names(properties)
    originals = {python: original for original, python in names.items()}
    # Python code says None for "not given", which a server that wants a string would refuse.
    droppable = {
        names[key]
        for key in properties
        if key not in required and not reader.is_nullable(properties[key])
    }

    def run(**arguments: Any) -> Any:
        if call is None:
            raise NotImplementedError(
                f"{definition['name']} was imported without call=, so it can't be run."
            )
        given = {k: v for k, v in arguments.items() if v is not None or k not in droppable}
        return call(definition["name"], {originals.get(k, k): v for k, v in given.items()})

    async def run_async(**arguments: Any) -> Any:
        return await run(**arguments)

    is_async = any(map(inspect.iscoroutinefunction, (call, type(call).__call__)))
    function: Any = run_async if is_async else run
    parameters = [
        Parameter(
            names[key],
            Parameter.POSITIONAL_OR_KEYWORD,
            default=Parameter.empty if key in required else None,
            annotation=reader.hint(properties[key]),
        )
        for key in sorted(
            properties, key=lambda key: required.index(key) if key in required else len(required)
        )
    ]
    if reader.is_open(schema):
        extra = python_names([*originals, "**kwargs"])["**kwargs"]
        parameters.append(Parameter(extra, Parameter.VAR_KEYWORD))
    function.__signature__ = Signature(parameters)
    function.__doc__ = documentation(
        definition,
        reader,
        {p.name: properties[originals[p.name]] for p in parameters if p.name in originals},
    )
    function.__legionpy_imported__ = Imported(definition, schema, names)
    return function
