"""A program that stands between us and a stdio server, so that no process of its is left behind.

The SDK ends a server's process group only when the server won't exit. That leaves the children
of one that crashed, and everything if the host is killed. Run as a file: it imports no legionpy.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time

ENVIRONMENT = "LEGIONPY_MCP_ENVIRONMENT"  # as JSON, because Python adds to its own
_GRACE_SECONDS = 2


def _end_group(grace: float) -> None:
    os.killpg(0, signal.SIGTERM)
    time.sleep(grace)
    os.killpg(0, signal.SIGKILL)


def _outlive(host: int) -> None:
    while os.getppid() == host:
        time.sleep(0.5)
    time.sleep(_GRACE_SECONDS)  # its input has ended, so a good server exits by itself
    _end_group(_GRACE_SECONDS)


def main(host: int, command: list[str]) -> None:
    if os.getpgrp() != os.getpid():
        sys.exit("The keeper must lead its own process group, since it ends that group.")
    signal.signal(signal.SIGTERM, lambda *_: None)  # unlike SIG_IGN, the server won't inherit it
    try:
        server = subprocess.Popen(command, env=json.loads(os.environ[ENVIRONMENT]))
    except OSError as error:
        sys.exit(f"Can't run {command[0]}: {error.strerror}. Install it, or correct the command.")
    os.close(0)
    os.close(1)
    threading.Thread(target=_outlive, args=(host,), daemon=True).start()
    status = server.wait()
    try:
        how = f"exited with status {status}" if status >= 0 else f"was ended by signal {-status}"
        print(f"(It {how}.)", file=sys.stderr, flush=True)
    finally:
        _end_group(0.05)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
