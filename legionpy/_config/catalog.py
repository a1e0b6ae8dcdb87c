"""The tools and MCP servers that a file declares, built when first asked for."""

import re
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any, get_args

from legionpy._base.errors import ConfigError
from legionpy._base.signatures import signature_of
from legionpy._config import schema
from legionpy._config.kinds import Place, nearest, table, word
from legionpy._config.servers import read_servers
from legionpy._config.sources import (
    NoSuchModule,
    database_url,
    describe,
    identifier,
    load,
    locate,
    make_importable,
    module_name,
    reference,
    split_command,
)
from legionpy._models.protocol import Model
from legionpy._tools import Tool, from_context, tool
from legionpy_sandbox import spelling

_BUILT_IN = {kind.__name__: kind for kind in (str, int, float, list, dict, repr, vars)}


class Catalog:
    def __init__(self, settings: Mapping[str, Any], place: Place) -> None:
        self._settings, self._place = settings, place
        self._built: dict[str, Any] = {}
        tools = settings.get("tools", [])
        self._tables: Mapping[str, Any] = tools if isinstance(tools, dict) else {}
        self._listed: list[str] = [] if isinstance(tools, dict) else tools

    def everything(self) -> list[Any]:
        return [self.get(name, self._place) for name in self._declared]

    def get(self, entry: str, place: Place) -> Any:
        """The tool declared under this name, or else the source that it names."""
        name = entry if entry in self._declared else self._table_for(entry, place)
        if name is None:
            return self._from_source(entry, place)
        if name not in self._built:
            make_importable(self._place.folder)  # for extra_allowed_modules
            self._built[name] = self._declared[name]()
        return self._built[name]

    @cached_property
    def _declared(self) -> dict[str, Callable[[], Any]]:
        declared: dict[str, Callable[[], Any]] = {}
        extra = self._settings.get("extra_source_modules", [])
        for key, sources in (("tools", self._listed), ("extra_source_modules", extra)):
            for source in (word(written, self._place / key) for written in sources):
                declared[source] = partial(self._from_source, source, self._place / key)
        for name, options in self._tables.items():
            # Registering a module that also has a table mustn't offer it again, unfiltered.
            declared.pop(options.get("source", name), None)
        declared |= {name: partial(self._from_table, name) for name in self._tables}
        for name in {**self._shared_servers, **self._settings.get("mcp", {})}:
            if name in declared:
                raise (self._place / "mcp" / name).error("a tool has this name too. Rename one.")
            declared[name] = partial(self._from_server, name)
        return declared

    def _table_for(self, source: str, place: Place) -> str | None:
        """`-t shop.py` is `[tools.shop]`: naming the file mustn't drop its approval rules."""
        last = module_name(source) or source.rpartition(":")[2]
        for name, options in self._tables.items():
            theirs = options.get("source", name)
            if last == (module_name(theirs) or theirs.rpartition(":")[2]):
                at = self._place / "tools" / name
                if self._load(source, place) is self._load(word(theirs, at), at):
                    return name
        return None

    def _load(self, source: str, place: Place) -> Any:
        with place.blamed():
            try:
                return load(source, place.folder)
            except NoSuchModule as error:
                known = {*self._declared, *(file.stem for file in place.folder.glob("*.py"))}
                near = spelling.nearest(source, known - {source})
                fix = f"Did you mean {near!r}?" if near else "Install it, or name a .py file."
                raise ConfigError(f"{error} {fix}") from None

    def _from_source(self, source: str, place: Place) -> Any:
        target = self._load(source, place)
        if _is_tool_class(target):
            target = _construct(target, {}, place)
        with place.blamed():
            return tool(target, name=module_name(source))

    def _from_table(self, name: str) -> Any:
        place = self._place / "tools" / name
        options = table(schema.TOOL)(self._tables[name], place)
        target = self._load(options.pop("source", name), place)
        if "arguments" in options or _is_tool_class(target):
            target = _construct(target, options.pop("arguments", {}), place / "arguments")
        return _wrap(target, name, options, place)

    def _from_server(self, name: str) -> Any:
        place = self._place / "mcp" / name
        options = table(schema.SERVER)(self._settings.get("mcp", {}).get(name, {}), place)
        connection = {key: options.pop(key) for key in schema.CONNECTION if key in options}
        if isinstance(connection.get("command"), str) and "args" not in connection:
            connection["command"] = split_command(connection["command"], place / "command")
        if "cwd" in connection:
            connection["cwd"] = str(locate(connection["cwd"], place.folder))
        origin = place
        if name in self._shared_servers and not connection.keys() & {"command", "url"}:
            written, origin = self._shared_servers[name]
            connection = table(schema.CONNECTION)(written, origin) | connection
        arguments = _connection(connection, origin)
        with origin.blamed():
            from legionpy._mcp.connection import connect  # names the extra, if it is missing

            server = connect(identifier(name), **arguments)
        return _wrap(server, name, options, place)

    @cached_property
    def _shared_servers(self) -> dict[str, tuple[dict[str, Any], Place]]:
        """The servers in the JSON file that other MCP clients read too."""
        if "mcp_servers" not in self._settings:
            return {}
        at = self._place / "mcp_servers"
        return read_servers(locate(word(self._settings["mcp_servers"], at), at.folder), at)


def _connection(written: dict[str, Any], place: Place) -> dict[str, Any]:
    if bool(written.get("command")) == ("url" in written):
        raise place.error("give either command (a program to start) or url.")
    kind = "url" if "url" in written else "command"
    unfit = {"args", "env", "cwd"} if kind == "url" else {"headers", "auth", "transport"}
    if stray := sorted(key for key in unfit if written.get(key)):
        raise (place / stray[0]).error(f"doesn't go with {kind}.")
    arguments = {key: value for key, value in written.items() if key not in unfit}
    if kind == "command":
        command = arguments["command"]
        program = [command] if isinstance(command, str) else command
        arguments["command"] = [*program, *arguments.pop("args", [])]
        arguments["cwd"] = str(locate(arguments.get("cwd", "."), place.folder))
    return arguments


def _wrap(target: Any, name: str, options: dict[str, Any], place: Place) -> Any:
    approval = options.get("needs_approval")
    at = place / "needs_approval"
    if isinstance(approval, dict):
        options["needs_approval"] = {
            key: rule if isinstance(rule, bool) else reference(rule, at / key)
            for key, rule in approval.items()
        }
    elif isinstance(approval, list) and len(approval) == 1 and ":" in approval[0]:
        options["needs_approval"] = reference(approval[0], at)
    if "handles" in options:
        options["handles"] = [reference(each, place / "handles") for each in options["handles"]]
    if "convert" in options:
        options["convert"] = {
            reference(cls, place / "convert"): _BUILT_IN.get(how)
            or reference(how, place / "convert" / cls)
            for cls, how in options["convert"].items()
        }
    with place.blamed():
        for key, value in options.get("bind", {}).items():
            if isinstance(value, dict) and value.keys() == {"from_context"}:
                options["bind"] = {**options["bind"], key: from_context(value["from_context"])}
        return tool(target, **{"name": identifier(name), **options})


def _is_tool_class(target: Any) -> bool:
    return isinstance(target, type) and issubclass(target, Tool)


def _construct(factory: Any, arguments: dict[str, Any], place: Place) -> Any:
    if not callable(factory):
        raise place.error('arguments are for a class, as in source = "module:Class".')
    parameters = signature_of(factory).parameters
    named = {n: p for n, p in parameters.items() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    for key, value in arguments.items():
        if key in named:
            annotation = named[key].annotation
            takes_model = Model in (annotation, *get_args(annotation))
            arguments[key] = (
                schema.MODEL(value, place / key)
                if takes_model
                else _argument(value, annotation, place / key)
            )
        elif not takes_any:
            raise (place / key).error(f"unknown key. {nearest(key, named)}")
    label = getattr(factory, "__name__", "The class")
    if missing := [n for n, p in named.items() if p.default is p.empty and n not in arguments]:
        raise place.error(
            f"{label} needs {missing[0]!r}. "
            f"In its [tools.NAME] table, write arguments = {{ {missing[0]} = ... }}."
        )
    with place.blamed():
        try:
            return factory(**arguments)
        except ConfigError:
            raise
        except Exception as error:
            raise ConfigError(f"{label} could not be created: {describe(error)}") from error


def _argument(value: Any, annotation: Any, place: Place) -> Any:
    """Fitted to its annotation, so that "false" from a variable can't switch writing on."""
    from pydantic import PydanticUserError, TypeAdapter, ValidationError

    if re.search(r"\b(Path|PathLike)\b", str(annotation)):
        if isinstance(value, str):
            value = database_url(value, place.folder)
        elif isinstance(value, list):
            value = [database_url(v, place.folder) if isinstance(v, str) else v for v in value]
    if isinstance(annotation, str):  # postponed by `from __future__ import annotations`
        annotation = _postponed(annotation)
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(annotation)
        try:
            return adapter.validate_python(value)
        except ValidationError as error:
            wants_list = error.errors()[0]["type"] in ("list_type", "sequence_str")
            if wants_list and isinstance(value, str):
                return adapter.validate_python([value])
            raise
    except ValidationError as error:
        raise place.error(f"{error.errors()[0]['msg']}.") from None
    except PydanticUserError:  # no annotation, or none that pydantic knows
        return value


def _postponed(annotation: str) -> Any:
    """The few types that text must be converted to, also where they are optional."""
    name = re.sub(r"^(?:\w+\.)?Optional\[(.*)\]$|^None \| | \| None$", r"\1", annotation)
    kind = {"bool": bool, "int": int, "float": float, "Path": Path}.get(name)
    if kind is None:
        return Any
    return kind if name == annotation else kind | None
