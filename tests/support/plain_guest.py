"""Workers with the language policy down, which run plain Python behind the kernel's walls alone.

Allowed as a library, this takes the guest's place. As a script it is a host that serves `Host`.
"""

import contextlib
import ctypes
import errno
import fcntl
import json
import mmap
import os
import subprocess
import sys
import threading
from pathlib import Path

LIBC = ctypes.CDLL(None, use_errno=True)


def c(name, *arguments):
    widened = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    if getattr(LIBC, name)(*widened) < 0:
        raise OSError(ctypes.get_errno(), name)


def _serve(channel, _):
    from legionpy_sandbox.wire.protocol import Done

    names = {"c": c, "Path": Path} | {m.__name__: m for m in (ctypes, fcntl, mmap, os, threading)}
    while True:
        code, names["result"] = channel.receive().code, "ok"
        try:
            exec(code, names)
        except Exception as error:
            names["result"] = errno.errorcode.get(getattr(error, "errno", 0), repr(error))
        channel.send(Done(json.dumps(names["result"])))


def _host(launcher, disk_mb, mounts):
    from legionpy_sandbox.launch import start_worker
    from legionpy_sandbox.launch.supervisor import Supervisor
    from legionpy_sandbox.wire.protocol import Run, Start

    workers = []
    for line in sys.stdin:
        number, code = json.loads(line)
        if number == len(workers):
            worker = start_worker(("plain_guest",), launcher, disk_mb=disk_mb, mounts=mounts)
            workers.append(Supervisor(worker, Start(bytes(32), 512, 9999, 2**20, 1), 60))
            print(json.dumps([str(worker.folder), vars(worker.isolation)]), flush=True)
        elif code is None:
            workers[number].close()
            print("null", flush=True)
        else:
            workers[number].outbox.append(Run(code, 1, False))
            print(workers[number].exchange(60).stdout, flush=True)


class Host(contextlib.AbstractContextManager):
    def __init__(self, python, *, launcher=None, disk_mb=4, mounts=None, **options):
        settings = json.dumps([launcher, disk_mb, mounts or {}], default=str)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen([*python, "-P", __file__, settings], **pipes, **options)
        self.folders = []
        self.start()

    def start(self):
        folder, self.isolation = self.run(None, len(self.folders))
        self.folders.append(Path(folder))

    def run(self, code, worker=0):
        """Gives "ok", the name of an errno, or what the code assigned to `result`."""
        print(json.dumps([worker, code]), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def __exit__(self, *_):
        self.process.communicate()


if __name__ == "__main__":
    sys.path.append(os.path.dirname(__file__))
    _host(*json.loads(sys.argv[1]))
elif guest := sys.modules.get("legionpy_sandbox.guest.main") if __name__ == "plain_guest" else None:
    guest.serve = _serve
    guest.language.prepare = guest.warm_up = guest._rehearse = lambda: None
