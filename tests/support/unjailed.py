"""Runs snippets with the kernel wall down: under the policy alone, or on plain CPython.

As a script this is a server for one of the two, which forks a child for each request.
"""

import ast
import contextlib
import gc
import importlib
import io
import json
import os
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

_SECONDS = 120


class Runner:
    def __init__(self):
        # Two servers, since preparing for the policy patches the standard library.
        self._servers = {
            kind: subprocess.Popen(
                [sys.executable, __file__, kind],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                env={**os.environ, "OPENBLAS_NUM_THREADS": "1", "PYTHONSAFEPATH": "1"},
            )
            for kind in ("policy", "cpython")
        }

    def policy(self, *steps, libraries=(), seed="seed", readings=""):
        """The last step's .text, .error (None or a dict) and .readings, and all steps' .stdout.

        `.late` is what was printed between steps or after the last.
        """
        return self._ask("policy", steps=steps, libraries=libraries, seed=seed, readings=readings)

    def cpython(self, *steps, libraries=()):
        return self._ask("cpython", steps=steps, libraries=libraries)

    def close(self):
        for server in self._servers.values():
            server.communicate()

    def _ask(self, kind, **request):
        server = self._servers[kind]
        server.stdin.write(json.dumps(request) + "\n")
        server.stdin.flush()
        reply = ast.literal_eval(server.stdout.readline())
        assert reply is not None, f"the {kind} child crashed"
        return SimpleNamespace(**reply)


def _under_policy(output, steps, libraries, seed, readings):
    from msgspec.structs import asdict

    from legionpy_sandbox.guest.language import Interpreter

    interpreter = Interpreter(seed=seed.encode(), write=output.write, sleep=time.sleep)
    interpreter.provide({"halt": lambda: interpreter.halt()}, {}, libraries, ())
    late = ""
    for number, source in enumerate(steps, 1):
        interpreter.clock.begin(bytes.fromhex(readings))
        try:
            reply = {"text": repr(interpreter.execute(interpreter.compile(source, number)))}
        except BaseException as error:
            reply = {"error": asdict(interpreter.explain(error))}
        end = output.tell()
        _ = [[] for _ in range(5000)]  # enough to start a collection, if the collector is on
        late += output.getvalue()[end:]
    return {**reply, "late": late, "readings": interpreter.clock.take().hex()}


def _on_cpython(output, steps, libraries):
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


def _serve(run):
    for line in sys.stdin:
        request = json.loads(line)
        for library in request.get("libraries", ()):
            importlib.import_module(library)
        gc.freeze()
        if pid := os.fork():
            if os.waitpid(pid, 0)[1]:
                print(None, flush=True)
            continue
        signal.alarm(_SECONDS)
        with contextlib.redirect_stdout(io.StringIO()) as output:
            reply = {"text": None, "error": None, **run(output, **request)}
        os.write(1, f"{ {**reply, 'stdout': output.getvalue()}!a}\n".encode())
        os._exit(0)


if __name__ == "__main__":
    if sys.argv[1] == "policy":
        from legionpy_sandbox.guest.language import prepare

        prepare()
        _serve(_under_policy)
    else:
        from legionpy_sandbox.modules import SAFE_MODULES

        for name in SAFE_MODULES:
            importlib.import_module(name)
        _serve(_on_cpython)
