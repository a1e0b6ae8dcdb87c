"""What `import` gives a snippet: a stand-in, a tool or a view of a library, never a real module."""

import importlib
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from types import ModuleType, SimpleNamespace
from typing import Any

from legionpy_sandbox.guest.language.attributes import open_settings, read
from legionpy_sandbox.guest.language.names import exact, is_harmless
from legionpy_sandbox.guest.language.refusals import (
    all_choices,
    for_member,
    for_module,
    with_all_choices,
)
from legionpy_sandbox.guest.language.situation import NOW, jail_stands
from legionpy_sandbox.spelling import near_miss

# SQL can name files and addresses in memory, out of the policy's sight.
NEEDS_THE_JAIL = frozenset({"sqlite3"})
HOME = "<home>"  # among the globals of source that a tool gave: its module, which has neighbours


class Importer:
    def __init__(self) -> None:
        self.standard: Mapping[str, ModuleType] = {}
        self.provided: Mapping[str, object] = {}
        self.everyday: Mapping[str, Callable[[], ModuleType]] = {}  # what builds each
        self._built: dict[str, ModuleType] = {}
        self._libraries: frozenset[str] = frozenset()
        self._made: dict[str, ModuleType] = {}

    def provide(self, modules: Mapping[str, object], libraries: Collection[str]) -> None:
        self.provided = dict(modules)
        self._libraries = frozenset(libraries)
        NOW.libraries = frozenset(name.partition(".")[0] for name in libraries)
        self.forget()

    def forget(self) -> None:
        self._made = {}

    def hook(
        self,
        name: str,
        globals: object = None,
        locals: object = None,
        fromlist: Any = None,
        level: int = 0,
    ) -> object:
        """The `__import__` among the builtins, which snippets can't name."""
        if type(fromlist) is list:
            # No statement passes a list. This is C code, such as datetime.strptime, importing
            # through its caller's builtins. It ignores the result and looks in sys.modules.
            importlib.import_module(name)
            return None
        home = globals.get(HOME) if type(globals) is dict else None
        if home and (found := home.imported(name, fromlist, level)) is not None:
            return found
        return self.import_module(name, fromlist=fromlist, level=level, is_statement=True)

    def import_module(
        self,
        name: str,
        globals: object = None,
        locals: object = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
        *,
        is_statement: bool = False,
    ) -> object:
        name = exact(name)
        if level:
            raise ImportError(f"relative imports don't work here.{self._choices()}")
        module = self.find(name)
        if module is None:
            raise self._refusal(name)
        if fromlist:
            return self._members(name, module, fromlist) if is_statement else module
        # `import a.b as c` falls back on sys.modules if `a` lacks `b`, so it never may.
        root, *rest = name.split(".")
        top = package = self.find(root)
        for part in rest:
            if not is_harmless(part) or not hasattr(package, part):
                parent, _, last = name.rpartition(".")
                raise ImportError(f"write `from {parent} import {last}` instead")
            package = getattr(package, part)
        return top

    def find(self, path: str) -> object | None:
        if path in self.provided:
            return self.provided[path]
        if path in self.standard and not self._widens(path):
            return self.standard[path]
        if path not in self._made:
            if self._is_library(path):
                self._made[path] = self._view(path, importlib.import_module(path))
            elif self.is_everyday(path):
                self._made[path] = self._built.get(path) or self._build(path)
            elif any(known.startswith(f"{path}.") for known in self._known()):
                self._made[path] = self._package(path)
            else:
                return self._in_a_tool(path)
        return self._made.get(path)

    def _in_a_tool(self, path: str) -> object | None:
        """A tool's submodule. Raises ModuleNotFoundError if the tool has none such."""
        for known in sorted(self.provided, key=len, reverse=True):
            below = getattr(self.provided[known], "__dict__", {}).get("_below")
            if below and path.startswith(f"{known}."):
                return below(path[len(known) + 1 :])  # type: ignore[no-any-return]
        return None

    def allows(self, path: str) -> bool:
        return path in self.provided or path in self.standard or self._is_library(path)

    def is_everyday(self, path: str) -> bool:
        """Whether it is one of the standard modules that do more than compute, and is on offer."""
        if NOW.has_first_rules or path not in self.everyday or self._is_a_tools(path):
            return False
        return path not in NEEDS_THE_JAIL or jail_stands()

    def _is_a_tools(self, path: str) -> bool:
        root = path.partition(".")[0]
        return any(known.partition(".")[0] == root for known in self.provided)

    def _build(self, path: str) -> ModuleType:
        def child(name: str) -> object:
            name = exact(name)
            found = self.find(f"{path}.{name}") if is_harmless(name) else None
            if found is None:
                raise AttributeError(for_member(path, name))
            if found is self._built.get(f"{path}.{name}"):
                vars(module)[name] = found
            return found

        module = self._built[path] = self.everyday[path]()
        vars(module)["__getattr__"] = child
        if path == "os":
            vars(module)["__all__"] += ("path",)
        return module

    def _known(self) -> list[str]:
        return [*self.provided, *self._libraries, *self.standard]

    def _widens(self, path: str) -> bool:
        """Whether a tool or library adds submodules to a standard module."""
        prefix = f"{path}."
        return any(
            name.startswith(prefix) and name not in self.standard
            for name in (*self.provided, *self._libraries)
        )

    def _is_library(self, path: str) -> bool:
        for library in self._libraries:
            if path not in self.standard and f"{path}.".startswith(f"{library}."):
                return not any(part.startswith("_") for part in path[len(library) :].split("."))
        return False

    def _package(self, path: str) -> ModuleType:
        """A parent that holds nothing but what can be imported below it."""

        def child(name: str) -> object:
            found = self.find(f"{path}.{name}")
            if found is None:
                raise AttributeError(f"module {path!r} has no attribute {name!r} in the sandbox")
            return found

        package = ModuleType(path)
        vars(package).update(vars(self.standard.get(path, package)), __getattr__=child)
        return package

    def _view(self, path: str, module: ModuleType) -> ModuleType:
        view = ModuleType(path, module.__doc__)

        def member(name: str) -> object:
            if name.startswith("_") and name not in ("__version__", "__all__"):
                raise AttributeError(f"module {path!r} has no public attribute {name!r}")
            try:
                value = getattr(module, name)
            except AttributeError as error:
                raise AttributeError(str(error)) from None  # without the module as its `obj`
            if isinstance(value, ModuleType):
                value = self._module_within(path, name, value)
            elif self._is_borrowed(path, value):
                raise AttributeError(
                    f"{path}.{name} belongs to the module {value.__module__!r}, and is not "
                    "available through another"
                )
            if callable(value) or isinstance(value, ModuleType):
                vars(view)[name] = value  # data may be rebound by the library, so it isn't kept
            return value

        vars(view).update(
            __getattr__=member,
            __dir__=lambda: [name for name in dir(module) if not name.startswith("_")],
        )
        if path.partition(".")[0] not in sys.stdlib_module_names:
            open_settings(view, module)
        return view

    def _module_within(self, path: str, name: str, module: ModuleType) -> object:
        is_submodule = sys.modules.get(f"{path}.{name}") is module  # os.path is "posixpath"
        found = self.find(f"{path}.{name}" if is_submodule else module.__name__)
        if found is None:
            raise AttributeError(
                f"{path}.{name} is the module {module.__name__!r}, which is not available."
                f"{self._choices()}"
            )
        return found

    def _is_borrowed(self, path: str, value: Any) -> bool:
        """Whether a third-party module merely imported this from the standard library."""
        origin = getattr(value, "__module__", None) if callable(value) else None
        if not isinstance(origin, str) or path.partition(".")[0] in sys.stdlib_module_names:
            return False
        if origin.partition(".")[0] not in sys.stdlib_module_names or self._is_library(origin):
            return False
        if isinstance(value, type) and (origin == "builtins" or issubclass(value, BaseException)):
            return False
        if origin == "typing" and not isinstance(value, type | type(read)):
            return False  # an alias such as numpy.typing.ArrayLike
        return not any(
            value is offered
            for module in self.standard.values()
            for offered in vars(module).values()
        )

    def _members(self, path: str, module: object, names: Sequence[str]) -> SimpleNamespace:
        """The statement reads attributes unchecked, so it gets an object with no others."""
        if names[0] != "*":
            return SimpleNamespace(**{name: self._member(path, module, name) for name in names})
        members = {}
        for name in getattr(module, "__all__", None) or dir(module):
            try:
                if not name.startswith("_"):
                    members[name] = read(module, name)
            except AttributeError:
                continue
        return SimpleNamespace(**members)

    def _member(self, path: str, module: object, name: str) -> object:
        try:
            return read(module, name) if name != "obj" else getattr(module, name)
        except AttributeError as error:
            if "_below" in getattr(module, "__dict__", ()):  # the tool has said why
                raise ImportError(str(error)) from None
        try:
            found = self.find(f"{path}.{name}")
        except ModuleNotFoundError:
            found = None
        if found is not None:
            return found
        public = [member for member in dir(module) if not member.startswith("_")]
        if name in public or hasattr(sys.modules.get(path), name):
            raise ImportError(f"{path}.{name} is not available in the sandbox")
        raise ImportError(f"cannot import name {name!r} from {path!r}.{near_miss(name, public)}")

    def _refusal(self, name: str) -> ImportError:
        if NOW.has_first_rules:
            return ModuleNotFoundError(with_all_choices(name, self._extras()), name=name)
        if name in self.everyday and self._is_a_tools(name):
            root = name.partition(".")[0]
            message = f"{name!r} can't be imported, since {root} is a tool here. See help({root})."
        else:
            message = for_module(name, self._libraries, [*self._known(), *self.everyday])
        return ModuleNotFoundError(message, name=name)

    def _extras(self) -> set[str]:
        return {*self.provided, *self._libraries}

    def _choices(self) -> str:
        return f" {all_choices(self._extras())}" if NOW.has_first_rules else ""


IMPORTER = Importer()
