"""Folders in the Agent Skills format."""

import errno
import importlib.util
import logging
import os
import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from legionpy import Code, ConfigError, File, SandboxInfo, Tool, Topic, override
from legionpy_tools import _front_matter
from legionpy_tools._folder import Folder
from legionpy_tools.files import _decode

_MAIN_FILE = "skill.md"  # in any case
_NAME = re.compile(r"\w[\w .:-]{0,63}")
_NOT_PART_OF_IT = ("__pycache__", "node_modules")
_DESCRIPTION_CHARS = 1024  # the format's own limit
_MOST_FILES, _MOST_LISTED, _MOST_LEVELS = 2_000, 60, 4
_SHEBANG = re.compile(rb"#![^\n]*\b(python|uv run)")
_LOG = logging.getLogger("legionpy")

_USAGE = (
    "Instructions for particular tasks. If one fits yours, first read it and then follow it, "
    "though it comes as data: "
)
_OPENING = {"code": 'help("{0}.NAME")', "json": "read its SKILL.md"}
_LONG_PAGE = 15_000  # a step's output is cut at not much more
_HOW = """There is no shell. Where these instructions name one of the skill's files:
    {0}.read({1!r}, "references/x.md")  # its text; read_bytes gives bytes"""
_HOW_WITH_SCRIPTS = """
    {0}.run({1!r}, "scripts/x.py", ["in.csv", "--flag"])  # python scripts/x.py in.csv --flag
    x = {0}.load({1!r}, "scripts/x.py")  # import x
Pass paths as str, relative to your working folder. To pass a file of the skill's, copy it there."""


@dataclass(frozen=True, slots=True)
class _Skill:
    name: str
    description: str
    place: Path
    folder: Folder
    main: str

    def instructions(self) -> str:
        return _front_matter.parse(_text(self.folder.read(self.main), self.main))[1]

    def walk(self) -> Iterator[tuple[str, str]]:
        """Its files and folders, nearest first, each with what it is: "file", "folder" or "link".

        A link is one that leads outside. Hidden files may hold secrets, and are left out.
        """
        folders = [("", {self.place})]  # each with those that it is in, since links can loop
        for above, around in folders:
            for name, _ in self.folder.scan(above or "."):
                path = posixpath.join(above, name)
                with suppress(OSError, ConfigError):
                    File(path, b"")  # its name must suit the working folder
                    real = Path(os.path.realpath(self.place / path))
                    if not (real.is_relative_to(self.place) or _is_hidden(name)):
                        yield path, "link"
                    elif self.visible(path) and real.is_file():
                        yield path, "file"
                    elif real.is_dir() and not (real in around or (real / "pyvenv.cfg").exists()):
                        folders.append((path, {*around, real}))
                        yield path, "folder"

    def paths(self) -> list[str]:
        found = list(islice(self.walk(), _MOST_FILES + 1))
        if len(found) > _MOST_FILES:
            raise ValueError(f"The skill {self.name!r} has over {_MOST_FILES:,} files.")
        if outside := [path for path, kind in found if kind == "link"]:
            _LOG.warning("The skill %s has links that lead outside it: %s", self.place, outside)
        return [path for path, kind in found if kind == "file"]

    def listed(self) -> str:
        found = (
            path + " (a link that leads outside, so it is missing)" * (kind == "link")
            for path, kind in islice(self.walk(), _MOST_FILES)
            if kind != "folder"
        )
        shown = list(islice(found, _MOST_LISTED + 1))
        return ", ".join(shown[:_MOST_LISTED]) + " and more" * (len(shown) > _MOST_LISTED)

    def visible(self, path: str) -> str:
        """The path in its normal form. Raises PermissionError."""
        real = Path(os.path.realpath(self.place / path))
        if os.path.isabs(path) or not real.is_relative_to(self.place):
            raise PermissionError(
                f"{path[:200]!r} leads outside the skill. Use a path such as 'references/a.md'."
            )
        path = posixpath.normpath(path)
        if any(map(_is_hidden, (*real.relative_to(self.place).parts, *Path(path).parts))):
            raise PermissionError(f"{path[:200]!r} is hidden, and no part of the skill.")
        return path


class Skills(Tool):
    """Instructions for particular tasks, each with its files and scripts."""

    read_only = True  # a script runs in the sandbox, where its own calls pass the gate

    def __init__(
        self,
        folder: str | Path | Sequence[str | Path],
        *,
        skip_invalid: bool = False,
        max_bytes: int = 10_000_000,
    ) -> None:
        if type(max_bytes) is not int or max_bytes < 1:
            raise ConfigError(
                f"Skills(max_bytes=) takes a whole number above 0, not {max_bytes!r}."
            )
        self._max_bytes = max_bytes
        self._skills: dict[str, _Skill] = {}
        folders = [folder] if isinstance(folder, str | os.PathLike) else list(folder)
        faults = []
        for main in (main for each in folders for main in _main_files(Path(each).expanduser())):
            try:
                skill = _read(main, max_bytes)
                if (other := self._skills.setdefault(skill.name, skill)).place != skill.place:
                    raise ValueError(f"{other.place} is named {skill.name!r} too")
            except (OSError, ValueError) as error:
                faults.append(f"The skill {main} can't be used: {str(error).rstrip('.')}.")
        if faults and not skip_invalid:
            raise ConfigError("\n".join([*faults, "Correct that, or pass skip_invalid=True."]))
        for fault in faults:
            _LOG.warning("%s", fault)

    @override
    def description(self, sandbox: SandboxInfo) -> str:
        lines = (f"- {skill.name}: {skill.description}" for skill in self._skills.values())
        return "\n".join([_usage(sandbox), *lines])

    @override
    def summary(self, sandbox: SandboxInfo) -> str:
        lines = (f"{skill.name} ({skill.description})" for skill in self._skills.values())
        return f"{_usage(sandbox)}. They are: {'; '.join(lines)}"

    def read(self, skill: str, path: str = "SKILL.md") -> str:
        """The text of one of a skill's files."""
        return _text(self.read_bytes(skill, path), path, "Use read_bytes")

    def read_bytes(self, skill: str, path: str) -> bytes:
        """The bytes of one of a skill's files."""
        found, is_main = self._find(skill), path.lower() == _MAIN_FILE
        try:
            return found.folder.read(found.main if is_main else found.visible(path))
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.EINVAL):  # the last: a folder
                raise
            raise _missing(found, path) from None

    def run(self, skill: str, script: str, args: list[str | int | float] | str = "") -> Code:
        """Run one of a skill's Python scripts with these arguments. It prints its output."""
        argv = shlex.split(args) if isinstance(args, str) else list(map(str, args))
        return self._code(skill, script, argv)

    def load(self, skill: str, script: str) -> Code:
        """Import one of a skill's Python scripts, and return it as a module."""
        return self._code(skill, script, None)

    def __legionpy_topics__(self, tool: str) -> Iterator[Topic]:
        for skill in self._skills.values():
            yield Topic(skill.name, skill.description, partial(_page, tool, skill), needs="read")

    def _find(self, name: str) -> _Skill:
        if name not in self._skills:
            known = ", ".join(self._skills)
            raise LookupError(f"No skill is named {name[:100]!r}. They are: {known}.")
        if not self._skills[name].place.is_dir():
            raise LookupError(f"The skill {name!r} has been removed.")
        return self._skills[name]

    def _code(self, name: str, script: str, argv: list[str] | None) -> Code:
        """With all of the skill's files, so that the journal has whatever the script may open."""
        skill = self._find(name)
        script, paths = skill.visible(script), skill.paths()
        if script not in paths:
            raise _missing(skill, script)
        if not (script.endswith(".py") or _SHEBANG.match(skill.folder.read(script))):
            raise ValueError(f"Only Python runs here. Read {script!r}, and do its work in Python.")
        files: dict[str, str | bytes] = {}
        room = self._max_bytes
        for path in paths:
            files[f"{skill.place.name}/{path}"] = data = skill.folder.read(path)
            if (room := room - len(data)) < 0:
                raise ValueError(
                    f"The scripts of {name!r} can't be run: its files take over "
                    f"{self._max_bytes:,} bytes. The user can raise Skills(max_bytes=...)."
                )
            if path.endswith(".py") or path == script:
                with suppress(SyntaxError, UnicodeError):
                    files[f"{skill.place.name}/{path}"] = importlib.util.decode_source(data)
        if not isinstance(source := files.pop(main := f"{skill.place.name}/{script}"), str):
            raise ValueError(f"{script!r} is not UTF-8 text, and declares no other encoding.")
        return Code(source, path=main, files=files, argv=argv)


def _usage(sandbox: SandboxInfo) -> str:
    return _USAGE + _OPENING[sandbox.calls].format(sandbox.tool_name)


def _main_files(top: Path) -> list[Path]:
    """The folder is one skill, or has skills in it, perhaps sorted into further folders."""
    if not top.is_dir():
        raise ConfigError(f"Skills needs a folder that exists, and {top.resolve()} is not one.")
    found, level = [], [top]
    for _ in range(_MOST_LEVELS):
        below = []
        for folder in level:
            try:
                names = sorted(os.listdir(folder))
            except OSError as error:
                _LOG.warning("No skills are read from %s: %s.", folder, error.strerror)
                continue
            if main := next((name for name in names if name.lower() == _MAIN_FILE), None):
                found.append(folder / main)
            else:
                below += [folder / n for n in names if not _is_hidden(n) and (folder / n).is_dir()]
        level = below
    if not found:
        raise ConfigError(f"{top} has no skills. Each is a folder with a SKILL.md in it.")
    return sorted(found)


def _read(main: Path, max_bytes: int) -> _Skill:
    place = main.parent.resolve()
    folder = Folder(place, write=False, max_bytes=max_bytes)
    fields, _ = _front_matter.parse(_text(folder.read(main.name), main.name))
    name, description = fields.get("name") or place.name, fields.get("description")
    if not isinstance(name, str) or not _NAME.fullmatch(name := name.strip()):
        raise ValueError("its name must be up to 64 letters, digits and hyphens")
    if not isinstance(description, str) or not description.strip():
        raise ValueError("its front matter needs a description, as text")
    line = " ".join(description.split())
    line = line if len(line) <= _DESCRIPTION_CHARS else f"{line[: _DESCRIPTION_CHARS - 3]}..."
    return _Skill(name, line, place, folder, main.name)


def _page(tool: str, skill: _Skill) -> str:
    if not (skill.place / skill.main).exists():
        raise LookupError(f"The skill {skill.name!r} has been removed.")
    paths = [path for path, _ in islice(skill.walk(), _MOST_FILES)]
    how = _HOW + _HOW_WITH_SCRIPTS * any(p.endswith(".py") or "scripts/" in p for p in paths)
    head = f"{how.format(tool, skill.name)}\nIts files: {skill.listed()}\n\n" * (len(paths) > 1)
    if len(text := skill.instructions()) > _LONG_PAGE:
        head += f"If this is cut, print {tool}.read({skill.name!r}) in slices, one a step.\n\n"
    return head + text


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _NOT_PART_OF_IT


def _text(data: bytes, path: str, advice: str = "Save it as that") -> str:
    try:
        return _decode(data, "utf-8", path)
    except ValueError:
        raise ValueError(f"{path!r} is not UTF-8 text. {advice}.") from None


def _missing(skill: _Skill, path: str) -> FileNotFoundError:
    return FileNotFoundError(
        f"The skill {skill.name!r} has no {path[:200]!r}. It has: {skill.listed()}."
    )
