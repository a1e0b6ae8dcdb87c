"""The snippets' globals and builtins."""

import builtins
import io
import linecache
import sys
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from types import FrameType, ModuleType
from typing import Any

from legionpy_sandbox.guest.language import attributes
from legionpy_sandbox.guest.language.compiler import compile_text
from legionpy_sandbox.guest.language.importer import IMPORTER
from legionpy_sandbox.guest.language.names import exact, is_variable, words
from legionpy_sandbox.guest.language.ownership import EVALUATED, LOADED_PREFIX, MAIN, STEP_PREFIX

_UNCHANGED = words("""
    abs aiter all anext any ascii bin bool bytearray bytes callable chr classmethod complex dict
    divmod enumerate filter float format frozendict frozenset hash hex id int isinstance issubclass
    iter len list map max memoryview min next object oct ord pow property range repr reversed round
    sentinel set slice sorted staticmethod str sum super tuple type zip Ellipsis NotImplemented
    __build_class__
""")

BUILTINS: dict[str, Any] = {}

# dataclasses, enum and typing look a class's module up in sys.modules, so the globals are one.
MAIN_MODULE = ModuleType(MAIN)
NAMESPACE: dict[str, Any] = vars(MAIN_MODULE)
SOURCES: dict[str, str] = {}  # of the steps and of what tools gave, by file name
_WRITTEN = (STEP_PREFIX, LOADED_PREFIX, EVALUATED)


def remember_source(filename: str, source: str) -> None:
    """Also where `traceback` looks for it."""
    lines = io.StringIO(source, newline=None).readlines()
    SOURCES[filename], linecache.cache[filename] = source, (len(source), None, lines, filename)


class _PrintTarget:
    """Where `print` writes."""

    def __init__(self) -> None:
        self.write: Callable[[str], object] = sys.stdout.write
        self.redirected: Any = None
        self.errors: Any = None  # what stands for sys.stderr, if that is redirected

    def flush(self) -> None:
        pass


OUTPUT = _PrintTarget()


class Globals(MutableMapping[str, Any]):
    """What `globals()` gives: the variables, without the builtins that the real dict holds."""

    _variables: dict[str, Any]

    def __init__(self) -> None:
        # eval() trusts what one of these holds, so no snippet may choose it.
        raise TypeError("call globals(), or use a dict")

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self.copy(),)

    def __getitem__(self, name: str) -> Any:
        if not is_variable(name):
            raise KeyError(name)
        return self._variables[name]

    def __setitem__(self, name: str, value: object) -> None:
        if not is_variable(name):
            raise KeyError(f"{name!r} can't be the name of a variable")
        self._variables[name] = value

    def __delitem__(self, name: str) -> None:
        if not is_variable(name):
            raise KeyError(name)
        del self._variables[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.copy())

    def __len__(self) -> int:
        return len(self.copy())

    def __repr__(self) -> str:
        return repr(self.copy())

    def copy(self) -> dict[str, Any]:
        return _variables_of(self._variables)


def _variables_of(scope: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in scope.items() if is_variable(name)}


def calling_snippet() -> FrameType | None:
    """The nearest frame of a snippet. A library that calls `eval` back doesn't lend its own."""
    frame: FrameType | None = sys._getframe(1)
    while frame and not frame.f_code.co_filename.startswith(_WRITTEN):
        frame = frame.f_back
    return frame


def _globals() -> Globals:
    frame = calling_snippet()
    view = object.__new__(Globals)
    view._variables = frame.f_globals if frame else NAMESPACE
    return view


def _locals() -> MutableMapping[str, Any]:
    frame = calling_snippet()
    if frame is None or frame.f_locals is frame.f_globals:
        return _globals()
    return _variables_of(frame.f_locals)


def _vars(*obj: object) -> Any:
    if not obj:
        return _locals()
    if len(obj) > 1:
        raise TypeError(f"vars expected at most 1 argument, got {len(obj)}")
    try:
        return attributes.read(obj[0], "__dict__")
    except AttributeError:
        raise TypeError("vars() argument must have __dict__ attribute") from None


def _dir(*obj: object) -> list[str]:
    return dir(*obj) if obj else sorted(_locals())


def _print(*values: object, file: Any = None, **options: Any) -> None:
    if file is None:
        file = OUTPUT if OUTPUT.redirected is None else OUTPUT.redirected
    print(*values, file=file, **options)


def evaluate(source: Any, /, globals: Any = None, locals: Any = None) -> Any:
    return _run(source, "eval", globals, locals)


def _execute(source: Any, /, globals: Any = None, locals: Any = None) -> None:
    _run(source, "exec", globals, locals)


def _run(source: Any, mode: str, globals: Any, locals: Any) -> Any:
    if isinstance(source, bytes | bytearray):
        source = source.decode()
    if not isinstance(source, str):
        raise TypeError(f"{mode}() arg 1 must be a string or bytes")
    text = exact(source)
    code = compile_text(text.lstrip(" \t") if mode == "eval" else text, EVALUATED, mode)
    if globals is None:
        globals, locals = _globals(), _locals() if locals is None else locals
    # The code runs on copies: in a dict that the snippet holds it could replace the builtins.
    outer = _private_scope(globals)
    outer["__builtins__"] = BUILTINS
    outer.setdefault("__name__", MAIN)
    inner = outer if locals is None or locals is globals else _private_scope(locals)
    try:
        return eval(code, outer, inner)
    finally:
        _copy_back(outer, globals)
        if inner is not outer:
            _copy_back(inner, locals)


def _private_scope(scope: Any) -> dict[str, Any]:
    if type(scope) is Globals:
        variables = scope._variables
        # Some standard helper may yet be tricked into writing to a view, but not these builtins.
        if type(variables) is not dict or variables.get("__builtins__") is not BUILTINS:
            raise TypeError("call globals(), or use a dict")
        return variables
    if not isinstance(scope, Mapping):
        raise TypeError(f"globals and locals must be dicts, not {type(scope).__name__!r}")
    return _variables_of(scope)


def _copy_back(used: dict[str, Any], scope: Any) -> None:
    if type(scope) is not Globals:
        for name, value in _variables_of(used).items():
            if name != "__name__" and (name not in scope or scope[name] is not value):
                scope[name] = value


def base_builtins() -> dict[str, object]:
    guarded: dict[str, Any] = {
        "print": _print,
        "eval": evaluate,
        "exec": _execute,
        "globals": _globals,
        "locals": _locals,
        "vars": _vars,
        "dir": _dir,
        "getattr": attributes.get_attribute,
        "hasattr": attributes.has_attribute,
        "setattr": attributes.set_attribute,
        "delattr": attributes.delete_attribute,
    }
    for name, function in guarded.items():
        function.__name__ = function.__qualname__ = name  # as error messages show it
    unchanged = {
        name: value
        for name, value in vars(builtins).items()
        if name in _UNCHANGED
        or (isinstance(value, type) and issubclass(value, BaseException) and name[0] != "_")
    }
    return {**unchanged, **guarded, "__import__": IMPORTER.hook}
