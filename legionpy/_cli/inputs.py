"""Files named on the command line, as the values that snippets get."""

import csv
import io
import json
import keyword
import re
import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from legionpy._base.errors import ConfigError
from legionpy._cli.terminal import note
from legionpy._config.files import decode, normalised, read_at_most
from legionpy._config.sources import identifier

_MAX_BYTES = 128 * 1024 * 1024
_DELIMITERS = "\t;,|"  # on a tie, the one least likely to be part of a value


def read_inputs(given: Iterable[str]) -> dict[str, Any]:
    """Each item is FILE or NAME=FILE."""
    inputs: dict[str, Any] = {}
    for item in given:
        name, named, file = item.partition("=")
        if not named or Path(item).is_file():
            name, file = identifier(Path(item).stem), item
        if not name.isidentifier() or keyword.iskeyword(name):
            raise ConfigError(f"{name!r} can't name a variable. Write --input rows=FILE.")
        if name in inputs:
            raise ConfigError(f"Two inputs are called {name!r}. Name them: --input NAME=FILE.")
        inputs[name] = _value(Path(file).expanduser())
    return inputs


def read_stdin() -> str:
    return _text(sys.stdin.buffer.read(), "The standard input")


def _value(path: Path) -> Any:
    data, kind = read_at_most(path, _MAX_BYTES + 1), path.suffix.lower()
    if len(data) > _MAX_BYTES:
        raise ConfigError(f"{path} is over 128 MB. Offer it through a tool that reads parts of it.")
    if kind not in (".csv", ".tsv", ".json", ".jsonl", ".ndjson"):
        try:
            # Only a mark shows UTF-16 here: binary files often start with a zero byte too.
            text = data.decode() if b"\0" in data[:2] else decode(data)
        except UnicodeDecodeError:
            return _text(data, path) if kind in (".txt", ".md") else data
        return data if "\0" in text else text.replace("\r\n", "\n")
    text = _text(data, path)
    if kind == ".json":
        return _json(text, path, 0)
    if kind in (".csv", ".tsv"):
        return _rows(text, path)
    return [_json(line, path, n) for n, line in enumerate(text.split("\n")) if line.strip()]


def _text(data: bytes, source: object) -> str:
    try:
        text = decode(data)
    except UnicodeDecodeError:
        note(f"{source} is not UTF-8, so it is read as Windows-1252.")
        text = data.decode("cp1252", errors="replace")
    return normalised(text)


def _json(text: str, path: Path, lines_before: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = lines_before + error.lineno
        raise ConfigError(f"{path}, line {line}, is not valid JSON: {error.msg}.") from None
    except (RecursionError, ValueError) as error:
        raise ConfigError(f"{path} can't be read as JSON: {error}.") from None


def _rows(text: str, path: Path) -> list[dict[str, str]]:
    """Cells stay text: only the reader of the task can tell what 01/02 or 1.234 means."""
    declared = re.match(r'"?sep=(.)"?\n', text)  # as Excel writes it
    text = text[declared.end() - 1 :] if declared else text
    csv.field_size_limit(_MAX_BYTES)
    delimiter = declared[1] if declared else max(_DELIMITERS, key=lambda d: _fit(text, d))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        lines = [(reader.line_num, row) for row in reader if any(cell.strip() for cell in row)]
    except csv.Error as error:
        raise ConfigError(f"{path}, line {reader.line_num}: {error}. Check its quotes.") from None
    if not lines:
        raise ConfigError(f"{path} is empty. It needs at least a line of column names.")
    (first, header), *body = lines
    columns = {i: name.strip() for i, name in enumerate(header) if name.strip()}
    if repeated := [name for name, times in Counter(columns.values()).items() if times > 1]:
        raise ConfigError(f"{path} has two columns called {repeated[0]!r}. Rename one.")
    for number, row in body:
        if unnamed := [i for i, cell in enumerate(row) if i not in columns and cell.strip()]:
            raise ConfigError(
                f"{path}, line {number}: column {unnamed[0] + 1} has a value, but no name on line "
                f"{first}. The file must start with its column names: remove any title above them."
            )
    return [{n: row[i] if i < len(row) else "" for i, n in columns.items()} for _, row in body]


def _fit(text: str, delimiter: str) -> tuple[int, int]:
    """How many of the first lines this delimiter splits alike, and into how many cells."""
    sample = csv.reader(io.StringIO(text[:20_000]), delimiter=delimiter, skipinitialspace=True)
    widths = Counter(len(row) for row in sample if len(row) > 1)
    return max(((lines, width) for width, lines in widths.items()), default=(0, 0))
