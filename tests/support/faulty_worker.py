"""Stands in for a worker: it greets the host, then writes the bytes of a file and waits.

Usage: faulty_worker.py FILE
"""

import sys

with open(sys.argv[1], "rb") as script:
    sys.stdout.buffer.write(script.read())
sys.stdout.buffer.flush()
sys.stdin.buffer.read()
