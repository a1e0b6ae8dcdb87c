"""Runs snippets with the kernel wall down: under the policy alone, or on plain CPython.

As a script this is the server, which forks a child for each request.
"""

import ast
import contextlib
import importlib
import io
import json
import os
import subprocess
import sys
import time
from types import SimpleNamespace


class Runner:
    def __init__(self):
        self._process = subprocess.Popen(
            [sys.executable, __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, "OPENBLAS_NUM_THREADS": "1", "PYTHONSAFEPATH": "1"},
        )

    def policy(self, *steps, libraries=(), seed="seed", readings=""):
        """The last step's .text, .stdout, .error (None or a dict) and .readings."""
        return self._ask(steps=steps, libraries=libraries, seed=seed, readings=readings)

    def cpython(self, *steps):
        return self._ask(steps=steps)

    def close(self):
        self._process.communicate()

    def _ask(self, **request):
        self._process.stdin.write(json.dumps(request) + "\n")
        self._process.stdin.flush()
        return SimpleNamespace(**ast.literal_eval(self._process.stdout.readline()))


def _under_policy(output, steps, libraries, seed, readings):
    from msgspec.structs import asdict

    from legionpy_sandbox.language import Interpreter

    interpreter = Interpreter(seed=seed.encode(), write=output.write, sleep=time.sleep)
    interpreter.provide({"halt": lambda: interpreter.halt()}, {}, libraries, ())
    for number, source in enumerate(steps, 1):
        interpreter.clock.begin(bytes.fromhex(readings))
        try:
            reply = {"text": repr(interpreter.execute(interpreter.compile(source, number)))}
        except BaseException as error:
            reply = {"error": asdict(interpreter.explain(error))}
    return {**reply, "readings": interpreter.clock.take().hex()}


def _on_cpython(steps):
    main = sys.modules["__main__"] = type(sys)("__main__")
    for source in steps:
        try:
            tree = ast.parse(source)
            last = tree.body.pop().value if isinstance(tree.body[-1], ast.Expr) else None
            exec(compile(tree, "<cpython>", "exec"), vars(main))
            value = last and eval(compile(ast.Expression(last), "<cpython>", "eval"), vars(main))
            reply = {"text": repr(value)}
        except BaseException as error:
            reply = {"error": {"type": type(error).__name__, "message": str(error)}}
    return reply


def _answer(request):
    output = io.StringIO()
    with contextlib.redirect_stdout(output):
        reply = _under_policy(output, **request) if "seed" in request else _on_cpython(**request)
    return ascii({"text": None, "error": None, **reply, "stdout": output.getvalue()})


def _serve():
    # Only the policy's children are prepared, so that the reference is an unpatched CPython.
    from legionpy_sandbox.language import prepare

    for line in sys.stdin:
        request = json.loads(line)
        for library in request.get("libraries", ()):
            importlib.import_module(library)
        if pid := os.fork():
            if os.waitpid(pid, 0)[1]:
                print({"crashed": True}, flush=True)
            continue
        if "seed" in request:
            prepare(request["libraries"])
        os.write(1, f"{_answer(request)}\n".encode())
        os._exit(0)


if __name__ == "__main__":
    from legionpy_sandbox.language import SAFE_MODULES

    for name in SAFE_MODULES:
        importlib.import_module(name)
    _serve()
