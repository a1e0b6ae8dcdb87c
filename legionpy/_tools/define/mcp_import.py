"""MCP tool definitions as a Python module."""

import copy
import inspect
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from inspect import Parameter, Signature
from textwrap import indent
from types import ModuleType
from typing import Any, Literal

from legionpy._base.errors import ConfigError
from legionpy._tools.define.callee import type_text
from legionpy._tools.define.names import python_names

Call = Callable[[str, dict[str, Any]], Any]

_HINTS = {"read_only": "readOnlyHint", "idempotent": "idempotentHint"}
_TYPES: dict[str, Any] = {
    "string": str,
    "integer": int,
    "number": int | float,  # a plain float would turn 5 into 5.0, which some servers refuse
    "boolean": bool,
    "null": None,
    "object": dict,
}
_LIMITS = ("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems", "format")
_DEPTH = 5  # of nested schemas that are spelt out; definitions may refer to themselves


@dataclass(frozen=True)
class Imported:
    """Where a generated function came from."""

    definition: dict[str, Any]
    schema: dict[str, Any]
    parameters: dict[str, str]  # from each original name to the Python one

    @property
    def title(self) -> str:
        hints = _mapping(self.definition.get("annotations"))
        return str(self.definition.get("title") or hints.get("title") or "")


def import_definitions(
    definitions: Iterable[Any], name: str, call: Call | None, description: str
) -> tuple[ModuleType, dict[str, list[str]]]:
    """The module, and the options that its functions' hints amount to."""
    if isinstance(definitions, Mapping):  # a whole tools/list result
        definitions = definitions.get("tools", [definitions])
    checked = [_checked(each, at) for at, each in enumerate(definitions)]
    names = python_names(each["name"] for each in checked)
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
            if _mapping(definition.get("annotations")).get(hint) is True:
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
    name = _mapping(definition).get("name")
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
    reader = _SchemaReader(schema)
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
    function.__doc__ = _docstring(
        definition,
        reader,
        {p.name: properties[originals[p.name]] for p in parameters if p.name in originals},
    )
    function.__legionpy_imported__ = Imported(definition, schema, names)
    return function


def _docstring(definition: dict[str, Any], reader: "_SchemaReader", schemas: dict[str, Any]) -> str:
    parts = [str(definition.get("description") or definition.get("title") or "").strip()]
    notes = {name: reader.explain(schema) for name, schema in schemas.items()}
    if lines := [f"{name}: {note}" for name, note in notes.items() if note]:
        parts.append("Args:\n" + indent("\n".join(lines), "    "))
    output = _mapping(definition.get("outputSchema"))
    if note := _SchemaReader(output).explain(output):
        parts.append(f"Returns: {note}")
    return "\n" + "\n\n".join(filter(None, parts))  # the first line has the others' margin


def _mapping(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}


def _sequence(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


class _SchemaReader:
    """Reads JSON Schema leniently: what it doesn't understand accepts anything."""

    def __init__(self, root: Mapping[str, Any]) -> None:
        self.root = root
        self.budget = 5_000  # references can make a small schema spell out a huge one

    def resolved(self, schema: object) -> Mapping[str, Any]:
        found = dict(_mapping(schema))
        self.budget -= 1
        for _ in range(_DEPTH if self.budget > 0 else 0):
            if len(_sequence(found.get("allOf"))) == 1:
                found = {**_mapping(found.pop("allOf")[0]), **found}
            elif isinstance(found.get("$ref"), str):
                found = {**self._target(found.pop("$ref")), **found}
        return found

    def _target(self, reference: str) -> Mapping[str, Any]:
        target: Any = self.root if reference.startswith("#") else {}  # nothing is fetched
        for step in reference.split("/")[1:]:
            key = step.replace("~1", "/").replace("~0", "~")
            target = (
                dict(enumerate(target)).get(int(key))
                if isinstance(target, list) and key.isdecimal()
                else _mapping(target).get(key)
            )
        return _mapping(target)

    def _choices(self, schema: Mapping[str, Any]) -> list[Any]:
        return _sequence(schema.get("anyOf")) + _sequence(schema.get("oneOf"))

    def properties(self, schema: object, depth: int = _DEPTH) -> tuple[dict[str, Any], list[str]]:
        """An object's properties, and the names of those that it requires."""
        schema = self.resolved(schema)
        found = dict(_mapping(schema.get("properties")))
        required = [name for name in _sequence(schema.get("required")) if isinstance(name, str)]
        for part in _sequence(schema.get("allOf")) if depth else ():
            theirs, needed = self.properties(part, depth - 1)
            found, required = theirs | found, required + needed
        own = set(found)
        for choice in self._choices(schema) if depth else ():
            for name, each in self.properties(choice, depth - 1)[0].items():
                if name not in own:
                    found[name] = {"anyOf": [found[name], each]} if name in found else each
        return {name: {} for name in required} | found, list(dict.fromkeys(required))

    def is_open(self, schema: object) -> bool:
        """Whether it takes names that it doesn't list. One that lists some is taken at its word."""
        schema = self.resolved(schema)
        if "additionalProperties" in schema and not schema.get("patternProperties"):
            return schema["additionalProperties"] is not False
        is_silent = "properties" not in schema and not self.properties(schema)[0]
        return is_silent or "patternProperties" in schema

    def is_nullable(self, schema: object) -> bool:
        return "None" in type_text(self.hint(schema)).split(" | ")

    def hint(self, schema: object, depth: int = _DEPTH) -> Any:
        if not depth:
            return Any
        schema = self.resolved(schema)
        values = [schema["const"]] if "const" in schema else _sequence(schema.get("enum"))
        if values and all(isinstance(each, str | int | None) for each in values):
            named = tuple(each for each in values if each is not None)
            hints: list[Any] = [Literal[named]] * bool(named) + [None] * (None in values)
        elif "type" in schema or not self._choices(schema):
            kinds = schema.get("type") or ("object" if "properties" in schema else "")
            hints = [self._typed(kind, schema, depth) for kind in _sequence(kinds) or [kinds]]
        else:
            hints = [self.hint(choice, depth - 1) for choice in self._choices(schema)]
        hints += [None] * (schema.get("nullable") is True)
        hints = [type(None) if each is None else each for each in hints]
        return Any if Any in hints else reduce(operator.or_, hints)

    def _typed(self, kind: object, schema: Mapping[str, Any], depth: int) -> Any:
        if kind == "array":
            item = self.hint(schema.get("items"), depth - 1)
            return list if item is Any or "prefixItems" in schema else list[item]  # type: ignore[valid-type]
        return _TYPES.get(kind, Any) if isinstance(kind, str) else Any

    def explain(self, schema: object, depth: int = 3) -> str:
        """What a signature can't say: the description, the limits and the keys of an object."""
        schema = self.resolved(schema)
        text = str(schema.get("description") or "").strip()
        limits = [
            f"{key} {schema[key]!r}" for key in ("default", *_LIMITS) if schema.get(key) is not None
        ]
        lines = (
            f"{text} ({', '.join(limits)})".strip().splitlines() if limits else text.splitlines()
        )
        for shape in (schema, *self._choices(schema)) if depth else ():
            shape = self.resolved(shape)
            if shape is not schema and "items" in shape:
                shape = self.resolved(shape["items"])
            properties, required = self.properties(shape)
            for name, each in properties.items():
                optional = "" if name in required else ", optional"
                about = self.explain(each, depth - 1)
                line = f"- {name!r} ({type_text(self.hint(each))}{optional}) {about}".rstrip()
                lines = lines or ["with the keys"]
                lines += [line] * (line not in lines)
        return indent("\n".join(filter(str.strip, lines)), "    ").lstrip()
