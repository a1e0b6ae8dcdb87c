"""Reading a JSON Schema as Python's types, and as the text of a docstring."""

import operator
from collections.abc import Mapping
from functools import reduce
from textwrap import indent
from typing import Any, Literal

from legionpy._tools.define.callee import type_text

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


def documentation(
    definition: dict[str, Any], reader: "SchemaReader", schemas: dict[str, Any]
) -> str:
    parts = [str(definition.get("description") or definition.get("title") or "").strip()]
    notes = {name: reader.explain(schema) for name, schema in schemas.items()}
    if lines := [f"{name}: {note}" for name, note in notes.items() if note]:
        section = "Args:\n" + indent("\n".join(lines), "    ")
        before, heading, after = parts[0].partition("\nArgs:\n")
        parts = [f"{before}\n{section}\n{after}"] if heading else [*parts, section]
    output = as_mapping(definition.get("outputSchema"))
    if note := SchemaReader(output).explain(output):
        parts.append(f"Returns: {note}")
    return "\n" + "\n\n".join(filter(None, parts))  # the first line has the others' margin


def as_mapping(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}


def _sequence(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


class SchemaReader:
    """Reads JSON Schema leniently: what it doesn't understand accepts anything."""

    def __init__(self, root: Mapping[str, Any]) -> None:
        self.root = root
        self.budget = 5_000  # references can make a small schema spell out a huge one

    def resolved(self, schema: object) -> Mapping[str, Any]:
        found = dict(as_mapping(schema))
        self.budget -= 1
        for _ in range(_DEPTH if self.budget > 0 else 0):
            if len(_sequence(found.get("allOf"))) == 1:
                found = {**as_mapping(found.pop("allOf")[0]), **found}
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
                else as_mapping(target).get(key)
            )
        return as_mapping(target)

    def _choices(self, schema: Mapping[str, Any]) -> list[Any]:
        return _sequence(schema.get("anyOf")) + _sequence(schema.get("oneOf"))

    def properties(self, schema: object, depth: int = _DEPTH) -> tuple[dict[str, Any], list[str]]:
        """An object's properties, and the names of those that it requires."""
        schema = self.resolved(schema)
        found = dict(as_mapping(schema.get("properties")))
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
