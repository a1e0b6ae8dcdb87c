"""What to write instead, for the mistakes that models make most."""

import ast
import datetime
import itertools
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import ModuleType, TracebackType
from typing import Any

from legionpy_sandbox.guest.language.file_hints import hint_for_file
from legionpy_sandbox.guest.language.importer import IMPORTER
from legionpy_sandbox.guest.language.names import is_harmless, is_variable
from legionpy_sandbox.modules import SAFE_MODULES
from legionpy_sandbox.spelling import near_miss

_UNKNOWN = object()
_MOST_LISTED = 20
_MOST_MEMBERS = 45  # they come in alphabetical order, and the useful ones may be late

_NO_EXIT = "Call final_answer(value) to finish."
# Told to define a name, a model fills it with data of its own.
_NEVER_SET = (
    "Never make up its data: get it from a tool, a file or the task. Variables from earlier steps "
    "remain, but not those after a failed line."
)
_NOT_TOOLS = ("help", "parallel", "final_answer")
_MISSING_NAMES = {
    "__file__": "A snippet is no file. Use paths relative to the working folder.",
    "input": "Nobody can type here. Take the value from the task, a variable or a tool.",
    "exit": _NO_EXIT,
    "quit": _NO_EXIT,
    "compile": "Pass the text straight to eval() or exec().",
    "breakpoint": "There is no debugger here. Use print().",
    "display": "Use print().",
    "true": "Python spells it True.",
    "false": "Python spells it False.",
    "null": "Python spells it None.",
}
_USUAL_ALIASES = {"np": "numpy", "pd": "pandas", "plt": "matplotlib.pyplot"}
_USUAL_IMPORTS = {
    "ET": "import xml.etree.ElementTree as ET",
    "Path": "from pathlib import Path",
    "ThreadPoolExecutor": "from concurrent.futures import ThreadPoolExecutor",
    "as_completed": "from concurrent.futures import as_completed",
}
_USUAL_SOURCES = """collections datetime math itertools functools typing dataclasses decimal
    fractions statistics enum operator heapq copy io zoneinfo pprint time"""

_BY_MESSAGE = {
    r"'return' outside function": "Call final_answer(value) to give the answer.",
    r"unterminated (f-)?string literal": "Close the quote. For several lines use \\n or '''.",
    r"^invalid character": "Use plain quotes and ASCII signs in code, and put prose after #.",
    r"was never closed": "Close the bracket.",
    r"can only concatenate str|for \+=?: '(int|float)' and 'str'": (
        'Build text with an f-string, f"total: {n}". To add, convert with int() or float().'
    ),
    r"between instances of ('str' and '(int|float)'|'(int|float)' and 'str')": (
        "One side is text. Convert it with int() or float() first."
    ),
    r"can't compare datetime|'(datetime\.)?date(time)?' and 'str'|'str' and '(datetime\.)?date": (
        "Make both sides the same type, for example with date.fromisoformat(text) or value.date()."
    ),
    r"'(decimal\.)?Decimal' and 'float'|'float' and '(decimal\.)?Decimal'": (
        "Convert the float, which keeps the sum exact: Decimal(str(value))."
    ),
    r"sequence item \d+: expected str": "Convert the items first: ', '.join(map(str, items)).",
    r"^(list|tuple) indices must be integers or slices, not str": (
        "This is a list, not one record. Loop over it, [row[key] for row in rows], or pick an "
        "item first, rows[0][key]."
    ),
    r"^string indices must be integers": (
        "This is a string, not a record. Looping over a dict gives its keys, so use .values() or "
        ".items(); parse JSON text with json.loads()."
    ),
    r"^'(generator|map|filter|zip|set|dict_\w+)' object is not subscriptable": (
        "Make it a list first: list(value)[0]."
    ),
    r"^object of type '(generator|map|filter|zip)' has no len": "Use len(list(value)).",
    r"'coroutine'": "Put `await` before the call to the async function.",
    r"'NoneType'": (
        "The value is None. A function without `return` gives None, as do list.sort() and "
        "list.append(), and .get() or re.search() when nothing is found."
    ),
    r"^unhashable type|\(unhashable type": "Use a string, number or tuple as the key.",
    r"index out of range": "There are fewer items than that. Check len() first.",
    r"arg is an empty sequence|iterable argument is empty": (
        "Nothing matched. Print a few items to check the filter's spelling and case."
    ),
    r"is not JSON serializable": "Pass default=str to json.dumps(), or use the value as it is.",
    r"^maximum recursion depth": "Check the base case, or use a loop.",
    r"^cannot access local variable": (
        "Assign it before this line, or declare it `global` (or `nonlocal`) in the function."
    ),
}


@dataclass
class Scene:
    """The innermost place in a snippet that the exception passed through."""

    entry: TracebackType | None
    source: str
    line: int
    provided: Mapping[str, object]

    def variables(self) -> dict[str, object]:
        if self.entry is None:
            return {}
        frame = self.entry.tb_frame
        visible = {**frame.f_builtins, **frame.f_globals, **frame.f_locals}
        return {name: value for name, value in visible.items() if is_variable(name)}

    def failed_node(self) -> ast.AST | None:
        if self.entry is None:
            return None
        positions = self.entry.tb_frame.f_code.co_positions()
        span = next(itertools.islice(positions, self.entry.tb_lasti // 2, None))
        for node in ast.walk(ast.parse(self.source)):
            if isinstance(node, ast.Subscript | ast.Call | ast.Attribute) and span == (
                (node.lineno, node.end_lineno, node.col_offset, node.end_col_offset)
            ):
                return node
        return None

    def value_of(self, node: ast.AST) -> Any:
        """Looks a name or a chain of keys up again, without calling anything."""
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Name):
            return self.variables().get(node.id, _UNKNOWN)
        if isinstance(node, ast.Attribute) and is_harmless(node.attr):
            return getattr(self.value_of(node.value), "__dict__", {}).get(node.attr, _UNKNOWN)
        if isinstance(node, ast.Subscript):
            container, key = self.value_of(node.value), self.value_of(node.slice)
            if isinstance(container, dict) and type(key) in (str, int):
                return dict.get(container, key, _UNKNOWN)
            if type(container) in (list, tuple) and type(key) is int:
                return container[key] if -len(container) <= key < len(container) else _UNKNOWN
        return _UNKNOWN


def hint_for(error: BaseException, message: str, scene: Scene) -> str:
    own = getattr(error, "_legionpy_hint", None)
    if isinstance(own, str):
        return own
    hint = ""
    if isinstance(error, NameError | AttributeError | TypeError) and (
        shadowed := _for_shadowed_tool(error, scene)
    ):
        hint = shadowed
    elif type(error) is NameError and error.name:
        hint = _for_name(error.name, scene)
    elif isinstance(error, KeyError):
        hint = _for_key(error, scene)
    elif isinstance(error, AttributeError) and error.name and "has no attribute" in message:
        hint = _for_attribute(error.obj, error.name, scene)
    elif isinstance(error, TypeError):
        hint = _for_type(message, scene)
    elif isinstance(error, OSError):
        hint = hint_for_file(error, scene.provided)
    elif isinstance(error, SystemExit):
        hint = _NO_EXIT
    elif isinstance(error, SyntaxError) and re.search(r"^\s*[!%]?pip ", scene.source, re.MULTILINE):
        hint = "Only Python runs here, and nothing can be installed."
    elif isinstance(error, SyntaxError) and re.search(r"^\s*>>> ", scene.source, re.MULTILINE):
        hint = "Write plain code, without >>> and without the output that you expect."
    return hint.strip() or next(
        (text for pattern, text in _BY_MESSAGE.items() if re.search(pattern, message)), ""
    )


def _public(obj: object) -> list[str]:
    return [name for name in dir(obj) if not name.startswith("_")]


def _listed(items: Iterable[object], most: int = _MOST_LISTED) -> str:
    shown = [repr(item)[:40] for item in itertools.islice(items, most + 1)]
    return ", ".join(shown[:most]) + (", ..." if len(shown) > most else "")


def _for_shadowed_tool(error: Exception, scene: Scene) -> str:
    """Small models paste a tool's source, or keep a result under the tool's own name."""
    if scene.entry is None:
        return ""
    frame = scene.entry.tb_frame
    if isinstance(error, NameError):
        name, function = error.name or "", frame.f_code.co_name
        if name.startswith("_") and (tool := _tool_called(function, scene)):
            return (
                f"{name} is private to the tool, so a copy of its source can't run. "
                f"Don't define {function}: call {tool}(...), which already exists."
            )
        if name.startswith("_") and scene.provided and not near_miss(name, scene.variables()):
            return f"A tool's private names can't be used; call its functions. {_NEVER_SET}"
        local = re.match(r"cannot access local variable '(\w+)'", str(error))
        if not local or local[1] not in scene.provided:
            return ""
        hidden = local[1]
    else:
        node = scene.failed_node()
        used = node.func if isinstance(node, ast.Call) else getattr(node, "value", None)
        if not isinstance(used, ast.Name) or used.id not in scene.provided:
            return ""
        hidden, original = used.id, scene.provided[used.id]
        if scene.value_of(used) is original:
            return ""
        if isinstance(node, ast.Subscript) or (
            isinstance(node, ast.Attribute) and node.attr not in _public(original)
        ):
            return ""  # it is the variable that was meant
    return (
        f"Your code redefined {hidden}, which already exists. Give yours another name; "
        f"the real {hidden} is back in the next step."
    )


def _tool_called(function: str, scene: Scene) -> str:
    if function in scene.provided:
        return function
    owners = (name for name, tool in scene.provided.items() if function in _public(tool))
    return next((f"{name}.{function}" for name in owners), "")


def _for_name(name: str, scene: Scene) -> str:
    for tool_name, tool in scene.provided.items():
        if name in _public(tool):
            return f"Use {tool_name}.{name}."
    if name in _MISSING_NAMES:
        return _MISSING_NAMES[name]
    if name in _USUAL_ALIASES and IMPORTER.allows(_USUAL_ALIASES[name]):
        return f"Add `import {_USUAL_ALIASES[name]} as {name}`."
    if name in _USUAL_ALIASES and re.search(rf"\b{name}\.", scene.source):
        return f"{_USUAL_ALIASES[name]} is not available here. Use the standard library."
    if name == "urllib":
        return "Add `import urllib.parse`."
    if name == "datetime" and not re.search(r"\bdatetime\.(date|time|UTC)", scene.source):
        return "Add `from datetime import datetime`."
    if IMPORTER.allows(name):
        return f"Add `import {name}`."
    if IMPORTER.is_everyday(name) and re.search(rf"\b{name}\.", scene.source):
        return near_miss(name, scene.provided) or f"Add `import {name}`."
    if name in _USUAL_IMPORTS:
        return f"Add `{_USUAL_IMPORTS[name]}`."
    for module in _USUAL_SOURCES.split():
        if len(name) > 2 and name in vars(IMPORTER.standard[module]):
            return near_miss(name, scene.provided) or f"Add `from {module} import {name}`."
    if name in sys.stdlib_module_names and re.search(rf"\b{name}\.", scene.source):
        return f"The module {name} is not available here. Do without it, or use a tool."
    return near_miss(name, scene.variables()) or _for_unknown_tool(name, scene) or _NEVER_SET


def _for_unknown_tool(name: str, scene: Scene) -> str:
    """Small models call the tools of the prompt's examples."""
    call = re.search(rf"\b{re.escape(name)}\.(\w+)\(", scene.source)
    tools = [known for known in scene.provided if known not in _NOT_TOOLS]
    if call is None or not tools:
        return ""
    if tool := _tool_called(call[1], scene):
        return f"There is no {name}. Use {tool}."
    return f"There is no {name}, so don't make one up. Use one of the tools: {_listed(tools)}."


def _for_key(error: KeyError, scene: Scene) -> str:
    node = scene.failed_node()
    if not isinstance(node, ast.Subscript):
        return ""
    container, name = scene.value_of(node.value), ast.unparse(node.value)
    if container is _UNKNOWN and any(isinstance(each, ast.Call) for each in ast.walk(node.value)):
        return f"Print {name} to see its keys, unless that repeats a call that changes something."
    if not hasattr(type(container), "keys"):
        return f"Print {name} to see its keys." if container is _UNKNOWN else ""
    keys = list(itertools.islice(container.keys(), 1000))
    key = error.args[0] if error.args else None
    advice = near_miss(key, keys) if isinstance(key, str) else ""
    if isinstance(node.ctx, ast.Store):
        advice = f" To add up, use {name}.get(key, 0) or collections.Counter."
    elif type(key) is int and keys and all(type(known) is str for known in keys):
        advice = " It is a dict, so it has no positions."
    return (f"{name} has the keys {_listed(keys)}." if keys else f"{name} is empty.") + advice


def _for_attribute(obj: Any, name: str, scene: Scene) -> str:
    node = scene.failed_node()
    if not isinstance(node, ast.Attribute) or obj is None:
        return ""  # it failed inside a library, on an object that the snippet never held
    text = ast.unparse(node.value)
    if _has_key(obj, name):
        return f"{text} is a dict: write {text}[{name!r}]."
    if type(obj) in (list, tuple) and obj and (hasattr(obj[0], name) or _has_key(obj[0], name)):
        return f"{text} is a list. Loop over it, or pick an item first: {text}[0]."
    if _is_function(obj):
        return f"{text} is a function. Call it first: {text}().{name}"
    if obj is datetime.datetime and name in _public(IMPORTER.standard["datetime"]):
        return f"{text} is the class here. Add `from datetime import {name}` and write {name}."
    if isinstance(obj, ModuleType):
        module = obj.__name__
        if hasattr(getattr(obj, module, None), name):
            return f"Write {text}.{module}.{name}."
        if module in SAFE_MODULES and hasattr(sys.modules[module], name):
            return f"{module}.{name} is not available in the sandbox."
    if type(obj) is dict:
        return near_miss(name, dir(obj)) or f"{text} is a dict with the keys {_listed(obj)}."
    public = _public(obj)
    return near_miss(name, public) or (
        f"It has: {_listed(public, _MOST_MEMBERS)}." if public else ""
    )


def _has_key(obj: object, name: str) -> bool:
    return isinstance(obj, dict) and name in obj


def _is_function(obj: object) -> bool:
    return callable(obj) and not isinstance(obj, type) and not _public(obj)


def _for_type(message: str, scene: Scene) -> str:
    node = scene.failed_node()
    if isinstance(node, ast.Call) and "is not callable" in message:
        return _for_uncallable(node.func, scene)
    if isinstance(node, ast.Subscript) and "is not subscriptable" in message:
        value, text = scene.value_of(node.value), ast.unparse(node.value)
        key = scene.value_of(node.slice)
        if value is not _UNKNOWN and isinstance(key, str) and key in _public(value):
            return f"{text} is an object: write {text}.{key}."
    kind = re.search(r"'(function|method|builtin_function_or_method|module)'", message)
    if kind is None:
        return ""
    if kind[1] == "module":
        return "That is a module. Call one of its functions; help(module) describes a tool's."
    name = _uncalled_function(scene) or "function"
    return f"A function is used without being called. Add the parentheses: {name}()."


def _for_uncallable(node: ast.expr, scene: Scene) -> str:
    value, text = scene.value_of(node), ast.unparse(node)
    if isinstance(value, ModuleType) or any(value is tool for tool in scene.provided.values()):
        functions = [name for name in _public(value) if callable(getattr(value, name, None))]
        if value.__name__ in functions:
            return f"{text} is the module. Write {text}.{value.__name__}(...)."
        return (
            f"{text} is a module. Call one of its functions: {_listed(functions, _MOST_MEMBERS)}."
        )
    if isinstance(node, ast.Name) and scene.entry and node.id in scene.entry.tb_frame.f_builtins:
        return f"A variable now hides the function {text}. Run `del {text}` and use another name."
    return f"{text} is a value, not a function. Leave out the parentheses, or index it with [ ]."


def _uncalled_function(scene: Scene) -> str:
    nodes = list(ast.walk(ast.parse(scene.source)))
    called = {id(node.func) for node in nodes if isinstance(node, ast.Call)}
    called |= {id(node.value) for node in nodes if isinstance(node, ast.keyword)}
    for node in nodes:
        is_candidate = isinstance(node, ast.Name | ast.Attribute) and node.lineno == scene.line
        if is_candidate and id(node) not in called and _is_function(scene.value_of(node)):
            return ast.unparse(node)
    return ""
