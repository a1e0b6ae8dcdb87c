"""What a process that the host started says on stderr."""

import threading
from typing import IO


class Stderr:
    """Drains a process's stderr, so that it never blocks, and keeps the end for an error."""

    def __init__(self, pipe: IO[bytes] | None) -> None:
        assert pipe is not None
        self._tail = b""
        self._thread = threading.Thread(
            target=self._drain, args=(pipe,), name="legionpy-stderr", daemon=True
        )
        self._thread.start()

    def _drain(self, pipe: IO[bytes]) -> None:
        with pipe:
            while chunk := pipe.read(4096):
                self._tail = (self._tail + chunk)[-2000:]

    def finish(self) -> str:
        """Waits briefly for the end, and returns a passage to append to a message."""
        if self._thread is not threading.current_thread():
            self._thread.join(1)
        text = self._tail.decode(errors="replace").strip()
        text = "".join(c if c.isprintable() or c == "\n" else " " for c in text)
        return f" Its stderr:\n{text}" if text else ""
