"""Follows every permitted attribute from the builtins and stand-ins, and reports what is unsafe.

A script, since an Interpreter takes over its process. It prints how many objects it saw.
"""

import builtins
import collections
import io
import operator
import string
import sys
import types

from legionpy_sandbox.guest.language import Interpreter
from legionpy_sandbox.guest.language.attributes import get_attribute
from legionpy_sandbox.modules import SAFE_MODULES

SAMPLES = """
import collections, dataclasses, decimal, enum, functools, io, json, re, typing, uuid
async def coroutine(): pass
async def async_generator(): yield
@dataclasses.dataclass
class Data:
    x: "int" = 0
    def method(self): return super()
try: [].missing
except AttributeError as e: error = e
started = coroutine()
samples = [
    (n for n in []), started, async_generator(), error, Data(), Data().method(), globals(),
    enum.Enum("E", "A").A, functools.cache(Data.method), functools.singledispatch(len),
    re.match("", ""), decimal.getcontext(), io.StringIO(), json.JSONDecoder(), uuid.uuid4(),
    typing.List["int"], list[int], int | str, memoryview(b""), collections.UserString(""),
]
"""
UNSAFE_NAMES = "eval exec compile open getattr setattr delattr vars globals locals __import__"
UNSAFE = [
    *(getattr(builtins, name) for name in UNSAFE_NAMES.split()),
    *(io.FileIO, operator.attrgetter, operator.methodcaller, string.Formatter, str.format),
    *(object.__getattribute__, object.__setattr__, type.__subclasses__, vars(builtins)),
    *sys.modules.values(),
]
DEPTH = 4


def neighbours(path, obj):
    for name in {*dir(type(obj)), *dir(obj)}:
        try:
            yield f"{path}.{name}", get_attribute(obj, name)
        except Exception:
            continue
    if type(obj) in (dict, types.MappingProxyType):
        yield from ((f"{path}[{key!r}]", value) for key, value in list(obj.items())[:100])
    elif type(obj) in (list, tuple):
        yield from ((f"{path}[{index}]", value) for index, value in enumerate(obj[:100]))


def is_leaf(obj):
    """Each lookup makes a new one of these, and one of each kind is among the samples."""
    kinds = (str, int, float, bytes, types.MethodWrapperType, types.BuiltinMethodType)
    return type(obj) in kinds or "<locals>" in getattr(obj, "__qualname__", "")


def crawl():
    interpreter = Interpreter(seed=b"", write=print, sleep=print)
    imports = "".join(f"import {name}\n" for name in SAFE_MODULES)
    interpreter.execute(interpreter.compile(imports + SAMPLES, 1))
    roots = {**interpreter.namespace["__builtins__"], **interpreter.variables()}
    del roots["__import__"], roots["__build_class__"]  # no snippet can name them
    unsafe = {id(obj) for obj in (*UNSAFE, *sys.modules.values(), interpreter.namespace)}
    queue = collections.deque((name, obj, 0) for name, obj in roots.items())
    seen, leaks = {}, []
    while queue:
        path, obj, depth = queue.popleft()
        if id(obj) in unsafe or type(obj) in (types.FrameType, types.CodeType):
            leaks.append(path)
        elif id(obj) not in seen:
            seen[id(obj)] = obj
            if depth < DEPTH and (depth == 0 or not is_leaf(obj)):
                queue += ((*found, depth + 1) for found in neighbours(path, obj))
    roots["started"].close()
    print(*leaks[:20] or [len(seen)], sep="\n")
    return bool(leaks)


if __name__ == "__main__":
    sys.exit(crawl())
