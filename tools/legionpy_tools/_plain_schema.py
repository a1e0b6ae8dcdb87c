"""A type in plain words, for a small model, which answers a JSON Schema with that schema."""

import json
from collections.abc import Iterator
from typing import Any

from legionpy_tools._json_schema import JsonSchema

_TYPES = {
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
}


class PlainSchema(JsonSchema):
    """Asked for a bare number, such a model often makes one up. In an object it copies it."""

    def __init__(self, output: object) -> None:
        super().__init__(output)
        self._words = _in_words(self.schema)
        self._is_boxed = bool(self._words) and self.schema.get("type") != "object"

    @property
    def instruction(self) -> str:
        words = _object_of({"answer": self._words}) if self._is_boxed else self._words
        return f"Reply with only {words}, and no other words." if words else super().instruction

    def _readings(self, text: str) -> Iterator[Any]:
        for data in super()._readings(text):
            is_box = self._is_boxed and isinstance(data, dict) and data.keys() == {"answer"}
            yield data["answer"] if is_box else data


def _in_words(schema: Any) -> str:
    """Empty if words would leave out something that the schema says."""
    if not isinstance(schema, dict):
        return ""
    keys, kind = schema.keys() - {"title", "additionalProperties"}, schema.get("type")
    if "enum" in keys and keys <= {"enum", "type"}:
        return " or ".join(map(_quoted, schema["enum"]))
    if keys == {"type"} and isinstance(kind, str):
        return _TYPES.get(kind, "")
    if keys == {"type", "items"} and kind == "array" and (item := _in_words(schema["items"])):
        return f"a list in which each item is {item}"
    if keys == {"type", "properties", "required"} and kind == "object":
        fields = {name: _in_words(each) for name, each in schema["properties"].items()}
        if fields and all(fields.values()) and fields.keys() == set(schema["required"]):
            return _object_of(fields)
    return ""


def _object_of(fields: dict[str, str]) -> str:
    told = ", ".join(f"{_quoted(name)} ({words})" for name, words in fields.items())
    return f"a JSON object with the keys {told}"


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
