"""Finding settings files, and reading them however an editor saved them."""

import json
import os
import re
import stat
import tomllib
from functools import partial
from pathlib import Path
from typing import Any

from legionpy._base.errors import ConfigError, missing_extra
from legionpy._config.kinds import Place

_MAX_BYTES = 1_000_000
_MAX_COMMENTED_CHARS = 100_000
_COMMENT_OR_STRING = re.compile(
    r"""//[^\n]*|/\*.*?(?:\*/|\Z)|("(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?)""", re.DOTALL
)
_ESCAPE = re.compile(r"""\\(?:["'\\/bfnrt]|u[0-9A-Fa-f]{4})""")
_SECTION = re.compile(r"""^\s*(\[+\s*)?tool\s*\.\s*["']?legionpy\b""", re.MULTILINE)
_HINTS = [
    ("[“”‘’„]", 'Use straight quotes ("), not curly ones.'),  # noqa: RUF001
    ("[\u00a0\u2000-\u200f\u202f\u3000\ufeff]", "The line has an invisible character: retype it."),
    (r'"[^"]*\\[^"]*"', "In \"double quotes\" a backslash is an escape. Use / or 'single quotes'."),
    (r"=\s*(True|False|TRUE|FALSE)\b", "Write true and false in lower case."),
    (r"=\s*\[?\s*(?!true\b|false\b)[A-Za-z$./]", "Text needs quotes around it."),
    (r"^\s*[\w-]+\s*:", "Write key = value."),
]


def find_config() -> Path | None:
    """The nearest settings file, from the current folder up."""
    here = Path.cwd()
    for folder in (here, *here.parents):
        if found := _config_in(folder):
            _refuse_if_planted(found)
            return found
    return None


def require_config(path: str | os.PathLike[str] | None) -> Path:
    """The file at this path, or else the nearest."""
    found = find_config() if path is None else Path(path)
    if found is None:
        raise ConfigError(
            f"No legionpy.toml, nor a pyproject.toml with [tool.legionpy], in {Path.cwd()} or "
            "the folders above it. Create one, or give its path."
        )
    return found


def read_settings(path: Path) -> tuple[dict[str, Any], Place]:
    path = path.expanduser().absolute()
    if path.is_dir():
        path = _config_in(path) or path / "legionpy.toml"
    text = _read_text(path)
    try:
        data = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(
            f"{path} is not valid TOML: {error}. {_hint(text, error)}".strip()
        ) from None
    except RecursionError:
        raise ConfigError(f"{path} is nested too deeply.") from None
    tool = data.get("tool")
    section = tool.get("legionpy") if isinstance(tool, dict) else None
    if path.name == "pyproject.toml" and section is None:
        raise ConfigError(f"{path} has no [tool.legionpy] table.")
    if section is None:
        return data, Place(path)
    if path.name == "legionpy.toml" and len(data) > 1:
        raise ConfigError(f"{path} has settings both in and outside [tool.legionpy]. Keep one.")
    return section, Place(path, "tool.legionpy")


def read_json(path: Path) -> Any:
    """Editors allow comments and trailing commas in their JSON files, and so does this."""
    text, once = _read_text(path), partial(_once, path=path)
    try:
        try:
            return json.loads(text, object_pairs_hook=once)  # hundreds of times faster
        except json.JSONDecodeError as error:
            if len(text) > _MAX_COMMENTED_CHARS:
                raise ConfigError(
                    f"{path} is not valid JSON: {error}. A file with comments or trailing commas "
                    f"may have at most {_MAX_COMMENTED_CHARS:,} characters."
                ) from None
            return _read_commented(text, path)
    except RecursionError:
        raise ConfigError(f"{path} is nested too deeply.") from None


def _read_commented(text: str, path: Path) -> Any:
    try:
        import json5
    except ImportError:
        raise missing_extra("mcp", "A file of MCP servers") from None

    for token in _COMMENT_OR_STRING.finditer(text):
        # JSON5 would read "C:\Users" as "C:Users".
        if token[1] and "\\" in _ESCAPE.sub("", token[1]):
            line = text.count("\n", 0, token.start()) + 1
            raise ConfigError(
                f"{path} is not valid JSON: line {line} has a lone backslash. Write / or \\\\."
            )
    objects: list[Any] = []  # checked afterwards, since json5 rewords an error from a hook

    def noted(pairs: Any) -> dict[str, Any]:
        objects.append(pairs)
        return dict(pairs)

    try:
        data = json5.loads(text, object_pairs_hook=noted)
    except ValueError as error:
        found = re.search(r":(\d+) .* column (\d+)$", str(error), re.DOTALL)
        where = f"line {found[1]}, column {found[2]}" if found else "it is empty"
        lines = text.split("\n")[int(found[1]) - 1 :] if found else []
        hints = (hint for pattern, hint in _HINTS[:2] if re.search(pattern, "".join(lines[:1])))
        fix = next(hints, "Check the commas, quotes and brackets.")
        fix = "Remove the ``` lines around it." if text.lstrip().startswith("```") else fix
        raise ConfigError(f"{path} is not valid JSON: {where}. {fix}") from None
    for pairs in objects:
        _once(pairs, path)
    return json.loads(json.dumps(data))  # which joins the halves of an escaped emoji


def _once(pairs: list[tuple[str, Any]], path: Path) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise ConfigError(f"{path} has the key {key!r} twice in one object. Keep one.")
        table[key] = value
    return table


def _config_in(folder: Path) -> Path | None:
    if os.path.isfile(own := folder / "legionpy.toml"):
        return own
    if os.path.isfile(project := folder / "pyproject.toml"):
        # Searched, not parsed: a fault in a file that isn't about legionpy is none of ours.
        try:
            data = project.read_bytes()
        except OSError:
            return None
        if _SECTION.search(decode(data, errors="replace").replace("\r", "\n")):
            return project
    return None


def _refuse_if_planted(path: Path) -> None:
    # Settings import code, and anybody can leave a file in a folder like /tmp.
    if not hasattr(os, "geteuid") or path.lstat().st_uid in (0, os.geteuid()):
        return
    if path.parent.stat().st_mode & stat.S_IWOTH:
        raise ConfigError(
            f"{path} belongs to another user, in a folder that anybody can write to. "
            "Give its path if you trust it (--config), or use --no-config."
        )


def read_at_most(path: Path, size: int) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(size)
    except OSError as error:
        raise ConfigError(f"Can't read {path}: {error.strerror}.") from None


def _read_text(path: Path) -> str:
    data = read_at_most(path, _MAX_BYTES + 1)
    if len(data) > _MAX_BYTES:
        raise ConfigError(f"{path} is over {_MAX_BYTES:,} bytes, too large for a settings file.")
    try:
        text = decode(data)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(
            f"{path} is not UTF-8 text (byte 0x{error.object[error.start]:02x} on line {line}). "
            "Save it again with the encoding UTF-8."
        ) from None
    return normalised(text)


def decode(data: bytes, errors: str = "strict") -> str:
    """UTF-8, UTF-16 or UTF-32, told apart as `json.loads` does it: by rule, never by a guess."""
    return data.decode(json.detect_encoding(data), errors)


def normalised(text: str) -> str:
    # Ctrl-Z is what old Windows tools end a file with.
    return re.sub(r"\r+\n|\r", "\n", text).lstrip("\ufeff").removesuffix("\x1a")


def _hint(text: str, error: Exception) -> str:
    # The line itself is never quoted: it may hold a key.
    if re.search("overwrite|twice", str(error)):
        return "A key or table may be given once. Use either tools = [...] or [tools.NAME] tables."
    found = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(found[1]) - 1 if found else -1]
    return next((hint for pattern, hint in _HINTS if re.search(pattern, line)), "")
