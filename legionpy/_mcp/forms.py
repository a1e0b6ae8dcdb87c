"""A server's form as one question in plain text, and a person's answer as the form's content."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

import json5
from pydantic import Field, TypeAdapter, ValidationError

from legionpy._base.text import clip, one_line

_TYPES = {"string": str, "integer": int, "number": float, "boolean": bool}
_KINDS = {"integer": "a whole number", "number": "a number", "boolean": "yes or no"}
_BOUNDS = {"minimum": "ge", "maximum": "le"}
_BOUNDS |= {"minLength": "min_length", "maxLength": "max_length"}
_BOUNDS |= {"minItems": "min_length", "maxItems": "max_length"}
_MOST_CHARS = 20_000  # of an answer with several fields; json5 reads slowly


class Form:
    """From the parameters of an elicitation, in either of its modes."""

    def __init__(self, params: Mapping[str, Any]) -> None:
        self._message, self._url = str(params.get("message", "")), params.get("url")
        schema = _table(params.get("requestedSchema"))
        self._fields = {n: _table(each) for n, each in _table(schema.get("properties")).items()}
        self._required = [name for name in _items(schema.get("required")) if name in self._fields]
        lone = self._required if len(self._required) == 1 else list(self._fields)
        self._lone = lone[0] if len(lone) == 1 else None  # the field that a bare answer is for

    def question(self) -> str:
        lines = [clip(self._message, 4000)]
        if self._url:
            lines += [f"Open {self._url} if you trust it.", "Answer yes when you are done, or no."]
        elif not self._fields:
            lines.append("Answer yes or no.")
        lines += (self._line(name, field) for name, field in self._fields.items())
        if len(self._fields) > 1:
            alone = f", or with {self._lone} alone" if self._lone else ""
            lines.append(f'Answer with "name: value" for each, between semicolons{alone}.')
        return "\n".join(lines)

    def content(self, answer: str) -> dict[str, Any] | None:
        """None if the answer is a no. Raises ValueError, for the person, if it doesn't fit."""
        if not self._fields:
            return {} if is_yes(answer) else None
        given = self._given(answer.strip())
        content = {}
        for name, field in self._fields.items():
            if given.get(name) not in (None, ""):
                content[name] = _value(name, field, given[name])
            elif field.get("default") is not None:
                content[name] = field["default"]
            elif name in self._required:
                raise ValueError(f"{name} is required.")
        return content

    def _given(self, answer: str) -> dict[str, Any]:
        names = "|".join(map(re.escape, self._fields))
        if re.match(rf"\{{\s*[\"']?({names})[\"']?\s*:", answer) and len(answer) <= _MOST_CHARS:
            pairs = list(json5.loads(answer, allow_duplicate_keys=False).items())
        elif re.match(rf"({names})\s*[:=](?!//)", answer):
            # A misspelt name must not end up in the value before it.
            parts = re.split(rf"(?:[;\n]|,(?=\s*(?:{names})\s*[:=]))\s*", answer)
            found = [re.fullmatch(r"(.+?)\s*[:=]\s*(.*?)\s*", part) for part in parts if part]
            if not all(found):
                raise ValueError('Write each as "name: value", or all as a JSON object.')
            pairs = [(each[1], each[2]) for each in found if each]
        elif self._lone or not answer:
            pairs = [(self._lone, answer)] if self._lone else []
        else:
            raise ValueError('Write each as "name: value", or all as a JSON object.')
        for name, _ in pairs:
            if name not in self._fields:
                raise ValueError(f"There is no field {one_line(name, 60)!r}.")
        if len(dict(pairs)) < len(pairs):
            raise ValueError("A field is given twice.")
        return dict(pairs)

    def _line(self, name: str, field: dict[str, Any]) -> str:
        choices = (k if k == title else f"{k} ({title})" for k, title in _choices(field).items())
        kind = field.get("format") or _KINDS.get(str(field.get("type")), "text")
        if listed := ", ".join(choices):
            kind = f"{'any' if field.get('type') == 'array' else 'one'} of {listed}"
        notes = [kind, *(f"{key} {field[key]}" for key in (*_BOUNDS, "default") if key in field)]
        notes += [] if name in self._required else ["optional"]
        about = field.get("description") or field.get("title") or ""
        about = "" if str(about).lower() == name.lower().replace("_", " ") else f": {about}"
        return one_line(f"- {name} ({'; '.join(map(str, notes))}){about}".rstrip(": "), 1000)


def is_yes(answer: str) -> bool:
    """Raises ValueError for what is neither."""
    return bool(_value("The answer", {"type": "boolean"}, answer.strip().rstrip(".!")))


def _value(name: str, field: dict[str, Any], given: Any) -> Any:
    kind: Any = _TYPES.get(str(field.get("type")), str)
    if field.get("type") == "array":
        items = re.split(r"\s*,\s*", given) if isinstance(given, str) else _items(given) or [given]
        kind, given = list[str], [_chosen(name, field, item) for item in items]
    else:
        given = _chosen(name, field, given)
    bounds = {
        _BOUNDS[key]: bound
        for key, bound in field.items()
        if key in _BOUNDS and type(bound) in (int, float)
        if (key in ("minimum", "maximum")) == (kind in (int, float)) and kind is not bool
    }
    finite: dict[str, Any] = {"allow_inf_nan": False} if kind is float else {}
    try:
        return TypeAdapter(Annotated[kind, Field(**bounds, **finite)]).validate_python(given)
    except ValidationError as error:
        reason = "Write yes or no" if kind is bool else error.errors()[0]["msg"]
        raise ValueError(f"{name}: {reason}.") from None


def _chosen(name: str, field: dict[str, Any], given: Any) -> Any:
    choices, word = _choices(field), str(given)
    if not choices or word in choices:
        return given
    alike = [k for k, title in choices.items() if word.lower() in (k.lower(), title.lower())]
    if len(alike) != 1:
        raise ValueError(f"{name}: Choose from {one_line(', '.join(choices), 1000)}.")
    return alike[0]


def _choices(field: dict[str, Any]) -> dict[str, str]:
    """Titles by value, from any of the protocol's four ways to list them."""
    field = _table(field.get("items")) or field
    values = [str(value) for value in _items(field.get("enum"))]
    titles = dict(zip(values, map(str, _items(field.get("enumNames"))), strict=False))
    options = map(_table, _items(field.get("oneOf") or field.get("anyOf")))
    titled = {str(e["const"]): str(e.get("title", e["const"])) for e in options if "const" in e}
    return {value: titles.get(value, value) for value in values} | titled


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _items(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
