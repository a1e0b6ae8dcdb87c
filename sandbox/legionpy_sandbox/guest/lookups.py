"""The members of a tool that the manifest doesn't list, which the host is asked for."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

from msgspec.msgpack import Decoder

from legionpy_sandbox import wire
from legionpy_sandbox.guest.namespace import Namespace
from legionpy_sandbox.wire.manifest import Answer, ClassSpec, FunctionSpec, Manifest, ToolSpec
from legionpy_sandbox.wire.protocol import LOOKUP

_read_answer = Decoder(Answer).decode
_PACKAGE = "^"  # opens a path in a client's package


class Builder(Protocol):
    def function(self, spec: FunctionSpec) -> Any: ...
    def learn(self, spec: ClassSpec) -> Any: ...
    def placed(self, handle: wire.Handle, members: Namespace, call: Any) -> Any: ...
    def decode(self, data: bytes) -> Any: ...


class WithNamesake(Namespace):
    """A module such as `slugify`, which also stands for its function or class of that name.

    Each step begins with a tool's name meaning the tool, also after `from slugify import slugify`.
    """

    __slots__ = ()

    def __call__(self, /, *args: object, **kwargs: object) -> object:
        return getattr(self, self.__name__)(*args, **kwargs)

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, getattr(self, self.__name__))


class CallableClient(Namespace):
    __slots__ = ()

    def __call__(self, /, *args: object, **kwargs: object) -> object:
        return vars(self)["__call__"](*args, **kwargs)


class Lookups:
    """Each is a recorded call, so a replay finds the same without the tool."""

    def __init__(self, call: Callable[..., Any], builder: Builder) -> None:
        self._call, self._builder = call, builder
        self._tools: dict[str, ToolSpec] = {}
        self._found: dict[tuple[str, str, str], tuple[str, Any]] = {}
        self._namespaces: dict[tuple[str, str], Namespace] = {}

    def offer(self, manifest: Manifest) -> None:
        self._tools = {tool.name: tool for tool in manifest.tools if tool.rules}
        self._found.clear()

    def can_ask(self, key: str) -> bool:
        return key.partition(".")[0] in self._tools and ".?" not in key

    def _ask(self, tool: str, path: str, how: str) -> Answer:
        if tool not in self._tools:
            return Answer(message="The tool is not on offer now.")
        return _read_answer(self._call(LOOKUP, (tool, path, how), {}))

    def class_spec(self, key: str) -> ClassSpec | None:
        tool, _, path = key.partition(".")
        return self._ask(tool, path, "class").spec if self.can_ask(key) else None

    def member(self, tool: str, scope: str, name: str, *, only_at_rest: bool = False) -> Any:
        """With `only_at_rest`, None for a value, since reading one is a call."""
        path = f"{scope}.{name}".lstrip(".")
        if (tool, path, "member") not in self._found:
            answer = self._ask(tool, path, "member")
            if not (answer.kind or scope or name == tool) and self._has_namesake(tool):
                with suppress(AttributeError):
                    return getattr(self.member(tool, "", tool), name)
            if not answer.kind:
                title = f"{tool}.{scope}".rstrip(".").replace(f"{tool}.^", self._library(tool))
                raise AttributeError(f"{title} has no attribute {name!r}. {answer.message}".strip())
            self._found[tool, path, "member"] = answer.kind, self._built(tool, path, answer)
        kind, found = self._found[tool, path, "member"]
        return found if kind != "value" else None if only_at_rest else found()

    def _has_namesake(self, tool: str) -> bool:
        return tool in self._tools and self._tools[tool].has_namesake

    def _library(self, tool: str) -> str:
        return self._tools[tool].library if tool in self._tools else tool

    def _built(self, tool: str, path: str, answer: Answer) -> Any:
        builder = self._builder
        if answer.kind == "module":
            return self.namespace(tool, answer.path or path)
        if answer.spec:
            return builder.learn(answer.spec)
        if answer.kind == "constant":
            return builder.decode(answer.value)
        function = answer.function and builder.function(answer.function)
        if answer.kind != "object":
            return function
        handle: Any = wire.decode(answer.value)
        return builder.placed(handle, self.namespace(tool, path), function)

    def namespace(self, tool: str, path: str) -> Namespace:
        if (tool, path) not in self._namespaces:
            title = f"{tool}.{path}".rstrip(".").replace(f"{tool}.^", self._library(tool))
            self._namespaces[tool, path] = Namespace(title, {})
            self.make_lazy(self._namespaces[tool, path], tool, path)
        return self._namespaces[tool, path]

    def make_lazy(self, namespace: Namespace, tool: str, path: str = "") -> None:
        contents = vars(namespace)
        del contents["__all__"]
        contents.update(
            _find=partial(self.member, tool, path),
            _list=partial(self._names, tool, path),
            _below=partial(self._module, tool, path),
            _help=f"{tool}.{path}".rstrip("."),
        )

    def package(self, tool: str) -> Namespace:
        return self.namespace(tool, _PACKAGE)

    def _names(self, tool: str, scope: str, *, to_import: bool) -> list[str]:
        members = self._ask(tool, scope, "all" if to_import else "names").members
        for name, answer in members.items() if to_import else ():
            path = f"{scope}.{name}".lstrip(".")
            if (tool, path, "member") not in self._found:
                self._found[tool, path, "member"] = answer.kind, self._built(tool, path, answer)
        return list(members)

    def _module(self, tool: str, scope: str, rest: str) -> Namespace:
        """For `import`, which takes a submodule though a function may have its name."""
        spec = self._tools.get(tool)
        if spec and spec.is_client and spec.library == tool and not scope:
            scope = _PACKAGE
        path = f"{scope}.{rest}".lstrip(".")
        if (tool, path, "module") not in self._found:
            answer = self._ask(tool, path, "module")
            if answer.kind != "module":
                name = f"{self._library(tool) or tool}.{path.removeprefix('^.')}"
                raise ModuleNotFoundError(f"No module named {name!r}. {answer.message}", name=name)
            self._found[tool, path, "module"] = "module", self.namespace(tool, path)
        return self._found[tool, path, "module"][1]  # type: ignore[no-any-return]
