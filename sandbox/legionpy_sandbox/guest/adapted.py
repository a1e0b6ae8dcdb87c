"""Steps as libraries and the quota need them: adapted libraries, shown charts, a full folder."""

import signal
import sys

from msgspec.structs import replace

from legionpy_sandbox import folder, wire
from legionpy_sandbox.guest import libraries
from legionpy_sandbox.guest.repl import Repl
from legionpy_sandbox.wire.channel import WorkerChannel
from legionpy_sandbox.wire.manifest import Manifest
from legionpy_sandbox.wire.protocol import Done, Run, Start


class AdaptedRepl(Repl):
    def __init__(self, channel: WorkerChannel, start: Start) -> None:
        super().__init__(channel, start)
        self._is_adapted = self._was_refused = False
        self._manifest: Manifest | None = None
        wire.tables.precedence = "never"
        if folder.writable and sys.platform != "win32":
            # Sent with each refusal. It waits until the step is over, so it interrupts nothing.
            signal.signal(signal.SIGXFSZ, self._note_refusal)
            signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGXFSZ,))

    def run(self, run: Run) -> Done:
        if run.rules > 1 and not self._is_adapted:  # older steps all come before the first new one
            self._adapt()
        done = super().run(run)
        if folder.writable and sys.platform != "win32":
            signal.pthread_sigmask(signal.SIG_UNBLOCK, (signal.SIGXFSZ,))
            signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGXFSZ,))
            if self._was_refused:
                self._was_refused = False
                _explain_quota(done)
        return done

    def _adapt(self) -> None:
        self._is_adapted = True
        wire.tables.precedence = "first"
        libraries.Adapter(self._limits.memory_mb, self._gallery.adaptations()).start()
        if self._manifest and libraries.COMPANIONS.keys() & self._manifest.libraries:
            self._offer(self._manifest)

    def _offer(self, manifest: Manifest) -> None:
        self._manifest = manifest
        if self._is_adapted:
            more = (c for name in manifest.libraries for c in libraries.COMPANIONS.get(name, ()))
            manifest = replace(manifest, libraries=(*manifest.libraries, *more))
        super()._offer(manifest)

    def _show(self, value: object, wants_value: bool) -> None:
        if note := self._gallery.show(value):
            self._done.text = note
        else:
            super()._show(value, wants_value)

    def _note_refusal(self, *_: object) -> None:
        self._was_refused = True


def _explain_quota(done: Done) -> None:
    """Libraries word it as they like ("disk I/O error"), and some don't report it at all."""
    words = (
        f"A write was refused: the folder may hold {folder.disk_mb:,} MB in "
        f"{folder.most_files(folder.disk_mb):,} files, temporary ones included. Delete files or "
        "write less. More takes a higher Limits(disk_mb)."
    )
    if done.problem:
        done.problem.hint = words
    else:
        done.stdout += f"[{words}]\n"
