"""Checks a model's reply against a JSON Schema that a snippet chose, and so can't be trusted."""

import json
import math
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from functools import lru_cache, partial
from time import thread_time
from typing import Any
from uuid import UUID

import jsonschema
from pydantic import PydanticUserError, TypeAdapter
from pydantic_core import SchemaError, SchemaValidator, core_schema
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

_STANDARD = jsonschema.Draft202012Validator
_MOST_CHARS = 30_000  # of a schema
_CHECK_SECONDS = 2
_MOST_MARKS = 8
_SAYS_SOMETHING = {"type", "enum", "const", "properties", "items"}
_SAYS_SOMETHING |= {"anyOf", "oneOf", "allOf", "$ref", "$class"}
# The first is matched by `re`, which a pattern can hang. The others change how a schema is read.
_UNSUPPORTED = ("patternProperties", "$schema", "$id", "$dynamicRef")
# No string of JSON holds a line's start or end, so a fence there is not part of the data.
_FENCED = re.compile(r"```\w{0,10}[ \t]*+\r?\n(.*?)(?:^ {0,8}```|```\r?$|\Z)", re.S | re.M)
_WORDS = {"true": True, "yes": True, "false": False, "no": False, "none": None, "null": None}
_FORMATS: dict[str, Callable[[str], object]] = {
    "date": date.fromisoformat,
    "date-time": datetime.fromisoformat,
    "time": time.fromisoformat,
    "decimal": TypeAdapter(Decimal).validate_python,  # it refuses NaN
    "uuid": UUID,
}


class Misfit(Exception):
    """Its message is the reason, written for the model that replied."""


class JsonSchema:
    def __init__(self, output: object) -> None:
        """Raises TypeError if it is neither a list of choices nor a schema that can be used."""
        given = {"enum": output} if isinstance(output, list) else output
        if not isinstance(given, dict) or (given and _SAYS_SOMETHING.isdisjoint(given)):
            raise TypeError(
                'output takes a type, a list of choices or a JSON Schema such as {"type": '
                f'"integer"}}, not {repr(output)[:100]}.'
            )
        definitions: dict[str, Any] = {}
        bare = {key: given[key] for key in given if key not in ("$schema", "$id")}
        schema = _with_classes(bare, definitions)
        if definitions:
            schema["$defs"] = definitions | schema.get("$defs", {})
        self.schema, self._text = schema, json.dumps(schema, ensure_ascii=False)
        _require_usable(self._text)

    @property
    def instruction(self) -> str:
        choices = self.schema.get("enum", ())
        if self.schema.keys() == {"enum"} and all(isinstance(each, str) for each in choices):
            listed = ", ".join(json.dumps(each, ensure_ascii=False) for each in choices)
            return f"Reply with exactly one of these, and nothing else: {listed}"
        return f"Reply with JSON alone: one value that fits this JSON Schema: {self._text}"

    def read(self, text: str) -> Any:
        """The data in a reply. Raises `Misfit`."""
        deadline = thread_time() + _CHECK_SECONDS
        keywords = _STANDARD.VALIDATORS | {"pattern": _match, "format": _parse}
        timed = {name: partial(_before, deadline, check) for name, check in keywords.items()}
        types = _STANDARD.TYPE_CHECKER.redefine("integer", _is_whole)
        # With no registry of its own, it would fetch a reference's URL.
        validator = jsonschema.validators.extend(_STANDARD, timed, type_checker=types)(
            self.schema, registry=Registry()
        )
        reason = ""
        for data in self._readings(text.strip()):
            try:
                error = jsonschema.exceptions.best_match(validator.iter_errors(data))
            except RecursionError:
                raise ValueError("The JSON Schema refers to itself without end.") from None
            if error is None:
                return data
            reason = reason or f"{error.json_path}: {_shortened(error.message)}"
        raise Misfit(reason or "it is not valid JSON")

    def _readings(self, text: str) -> Iterator[Any]:
        """Only those that leave no doubt. A number is never picked out of a sentence."""
        blocks, is_text = _FENCED.findall(text), _takes_any_text(self.schema)
        is_fenced = len(blocks) == 1 and (not is_text or text[:3] == text[-3:] == "```")
        body = blocks[0].strip() if is_fenced else text
        try:
            yield _loads(body)
        except (ValueError, RecursionError):
            if start := re.search(r"[\[{]", body):
                with suppress(ValueError, RecursionError):
                    end = max(body.rfind("]"), body.rfind("}")) + 1
                    # "As [1] says" holds a list, and is none.
                    if body[: start.start()].rstrip().endswith(":") or start[0] == "{":
                        yield _loads(body[start.start() : end])
        choices = _choices_in(self.schema)
        for word in _peeled(body):  # the fullest first, since "A*" and "A" may both be choices
            same = [word] if word in choices else [c for c in choices if _is_alike(c, word)]
            yield from same if len(same) == 1 else ()
        if not body or body[0] in "[{":
            return
        if word.lower() in _WORDS and not is_text:
            yield _WORDS[word.lower()]
        if word.lower() in ("none", "null"):
            yield None
        with suppress(ValueError, RecursionError):
            yield _loads(word)
        yield text
        yield word


def _peeled(text: str) -> Iterator[str]:
    """The text, and then with ever less of its full stop, quotes and emphasis."""
    for _ in range(_MOST_MARKS):
        yield text
        if text.endswith(".") and not text.endswith(".."):
            text = text[:-1]
        elif len(text) > 2 and text[0] == text[-1] and text[0] in "*`'\"":
            text = text[1:-1]
        else:
            return


def _is_alike(choice: str, word: str) -> bool:
    return choice.casefold() == word.casefold()


def _is_whole(_: Any, data: object) -> bool:
    """A float as large as 1e23 no longer has the digits that were written."""
    return type(data) is int or (type(data) is float and data.is_integer() and abs(data) < 2**53)


def schema_of(kind: Any) -> dict[str, Any]:
    try:
        return TypeAdapter(kind).json_schema()
    except PydanticUserError:
        raise TypeError(f"JSON has no form for {getattr(kind, '__name__', kind)}.") from None


def _with_classes(node: Any, definitions: dict[str, Any], is_ours: bool = False) -> Any:
    """A tool's class stands in a snippet's schema as {"$class": cls}."""
    if isinstance(node, list):
        return [_with_classes(each, definitions, is_ours) for each in node]
    if not isinstance(node, dict):
        return node
    if isinstance(cls := node.get("$class"), type):
        schema: dict[str, Any] = _with_classes(schema_of(cls), definitions, is_ours=True)
        definitions |= schema.pop("$defs", {})
        closed = {"additionalProperties": False} if "properties" in schema else {}
        return schema | closed | {key: node[key] for key in node if key != "$class"}
    if is_ours and isinstance(node.get("pattern"), str) and not _compiled(node["pattern"]):
        node = {key: node[key] for key in node if key != "pattern"}  # its constructor checks it
    return {key: _with_classes(each, definitions, is_ours) for key, each in node.items()}


@lru_cache(64)
def _require_usable(text: str) -> None:
    """So that no request is paid for whose reply can't be checked."""
    if len(text) > _MOST_CHARS:
        raise ValueError(
            f"The type's JSON Schema has over {_MOST_CHARS:,} characters. Ask for less."
        )
    schema = json.loads(text)
    try:
        _STANDARD.check_schema(schema, format_checker=None)
    except jsonschema.SchemaError as error:
        reason = f"{error.json_path}: {_shortened(error.message)}"
        raise TypeError(f"output is not a valid JSON Schema. {reason}") from None
    resolver = Registry().resolver_with_root(DRAFT202012.create_resource(schema))
    for node in _nodes(schema):
        if name := next((name for name in _UNSUPPORTED if name in node), None):
            raise TypeError(f"The JSON Schema can't have {name}. Leave it out.")
        if node.get("enum") == []:
            raise TypeError("A list of choices needs at least one.")
        if isinstance(pattern := node.get("pattern"), str) and not _compiled(pattern):
            raise TypeError(f"The pattern {pattern[:80]!r} is invalid, or looks ahead or back.")
        if isinstance(reference := node.get("$ref"), str):
            try:
                resolver.lookup(reference)
            except Unresolvable:
                raise TypeError(
                    f"The $ref {reference[:80]!r} is not in this JSON Schema."
                ) from None


def _nodes(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict):
        yield node
    for each in node.values() if isinstance(node, dict) else node if type(node) is list else ():
        yield from _nodes(each)


def _choices_in(schema: dict[str, Any]) -> list[str]:
    options = [each for each in (schema, *schema.get("anyOf", ())) if isinstance(each, dict)]
    return [word for each in options for word in each.get("enum", ()) if isinstance(word, str)]


def _takes_any_text(schema: dict[str, Any]) -> bool:
    options = [each for each in (schema, *schema.get("anyOf", ())) if isinstance(each, dict)]
    return any("string" in each.get("type", ()) and "format" not in each for each in options)


def _loads(text: str) -> Any:
    def finite(number: str) -> float:
        if not math.isfinite(value := float(number)):
            raise ValueError(number)
        return value

    return json.loads(text, parse_float=finite, parse_constant=finite)


def _before(deadline: float, check: Any, *arguments: Any) -> Any:
    """A short schema whose choices refer to each other can take years to check."""
    if thread_time() > deadline:
        raise ValueError("The reply took too long to check. Use a simpler type.")
    return check(*arguments)


@lru_cache(64)
def _compiled(pattern: str) -> SchemaValidator | None:
    """pydantic's engine takes linear time, whatever the pattern."""
    with suppress(SchemaError):
        return SchemaValidator(core_schema.str_schema(pattern=pattern))
    return None


def _match(_: Any, pattern: str, data: Any, __: Any) -> Iterator[Exception]:
    compiled = _compiled(pattern)
    if isinstance(data, str) and not (compiled and compiled.isinstance_python(data)):
        yield jsonschema.ValidationError(f"{data!r} does not match {pattern!r}")


def _parse(_: Any, format: str, data: Any, __: Any) -> Iterator[Exception]:
    if isinstance(data, str) and format in _FORMATS:
        try:
            _FORMATS[format](data)
        except ValueError:
            yield jsonschema.ValidationError(f"{data!r} is not in the format {format!r}")


def _shortened(text: str) -> str:
    return text if len(text) <= 300 else f"{text[:100]} ... {text[-200:]}"
