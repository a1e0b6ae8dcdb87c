"""Follows every permitted attribute from the builtins and stand-ins, and reports what is unsafe.

A script, since an Interpreter takes over its process. It works in the current folder, which
must be empty, and prints how many objects it saw.
"""

import builtins
import collections
import operator
import os
import string
import sys
import tempfile
import types

from legionpy_sandbox import folder
from legionpy_sandbox.guest import repl  # noqa: F401  it adds the modules that the worker writes
from legionpy_sandbox.guest.language import Interpreter, importer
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
import xml.etree.ElementTree as ET
logging.basicConfig(filename="log")
with warnings.catch_warnings(record=True) as warned: warnings.warn("w")
archive = tarfile.open("a.tgz", "w:gz"); archive.add("log")
zipped = zipfile.ZipFile("a.zip", "w"); zipped.write("log")
settings = configparser.ConfigParser(); settings["a"] = {}
message = email.message_from_string("To: a@example.com\\n\\nhi", policy=email.policy.default)
pool = concurrent.futures.ThreadPoolExecutor()
made = [
    open("log"), pathlib.Path("log"), pathlib.Path().glob("*"), os.scandir(), next(os.scandir()),
    os.stat("log"), os.walk("."), tempfile.NamedTemporaryFile(), tempfile.TemporaryDirectory(),
    tempfile.SpooledTemporaryFile(), gzip.open("a.gz", "w"), bz2.open("a.bz", "w"), archive,
    lzma.open("a.xz", "w"), archive.getmembers()[0], zipped, zipped.open("log"), settings,
    settings["a"], codecs.open("log", encoding="utf-8"), codecs.lookup("utf-16"), message,
    message["to"], logging.getLogger("a"), logging.root.handlers[0], logging.makeLogRecord({}),
    logging.root.handlers[0].formatter, warned[0], warnings.catch_warnings(), ast.parse("a"),
    traceback.TracebackException.from_exception(error), traceback.extract_tb(error.__traceback__),
    inspect.signature(Data), inspect.signature(json.dumps).parameters["cls"], ET.XML("<a/>"),
    ET.XMLParser(), ET.iterparse("log"), hmac.new(b"", b"", "md5"), ipaddress.ip_network("::/0"),
    shlex.shlex(""), zlib.compressobj(), sys.stdout, pool, concurrent.futures.Future(),
    logging.handlers.MemoryHandler(1, target=logging.handlers.TimedRotatingFileHandler("log")),
    queue.Queue(), sqlite3.connect(":memory:").execute("select 1"),
]
globals().update({f"made{n}": each for n, each in enumerate(made)})
"""
UNSAFE_NAMES = "eval exec compile open getattr setattr delattr vars globals locals __import__"
UNSAFE = [
    *(getattr(builtins, name) for name in UNSAFE_NAMES.split()),
    *(operator.attrgetter, operator.methodcaller, string.Formatter, str.format),
    *(object.__getattribute__, object.__setattr__, type.__subclasses__, vars(builtins)),
    *sys.modules.values(),
    # What tells of a file and raises no audit event, and what has nothing to do with files.
    *(os.stat, os.lstat, os.access, os.readlink, os.open, os.read, os.write, os.close, os.fstat),
    *(os.mkfifo, os.mknod, os.system, os.fork, os.kill, os.environ, sys._getframe, sys.modules),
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
    importer.NEEDS_THE_JAIL = frozenset()
    modules = [*SAFE_MODULES, *importer.IMPORTER.everyday]
    imports = "".join(f"import {name}\n" for name in modules)
    imports += "".join(f"import {name} as module{n}\n" for n, name in enumerate(modules))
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
    folder.path, folder.writable = os.getcwd(), True
    os.mkdir(folder.TEMP)
    tempfile.tempdir = os.path.abspath(folder.TEMP)
    sys.exit(crawl())
