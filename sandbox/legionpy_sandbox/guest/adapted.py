"""Steps as libraries and the quota need them: adapted libraries, shown charts, a full folder."""

from typing import NoReturn

from msgspec.structs import replace

from legionpy_sandbox import wire
from legionpy_sandbox.guest import libraries, quota
from legionpy_sandbox.guest.repl import Repl
from legionpy_sandbox.wire.channel import WorkerChannel
from legionpy_sandbox.wire.manifest import Manifest
from legionpy_sandbox.wire.protocol import Done, Run, Start


class AdaptedRepl(Repl):
    def __init__(self, channel: WorkerChannel, start: Start) -> None:
        super().__init__(channel, start)
        self._is_adapted = True
        self._manifest: Manifest | None = None
        wire.tables.precedence = "first"
        libraries.size_duckdb(start.memory_mb)

    def run(self, run: Run) -> Done:
        if self._is_adapted != (run.rules > 1):
            self._switch(run.rules > 1)
        quota.take_refusals()  # those of bringing variables back are no step's
        done = super().run(run)
        quota.explain_refusals(done)
        return done

    def _switch(self, on: bool) -> None:
        """Off for the steps of stored format 1, which all come before the first new one."""
        self._is_adapted, self._gallery.has_first_rules = on, not on
        wire.tables.precedence = "first" if on else "never"
        libraries.ADAPTER.switch(on)
        if self._manifest and libraries.COMPANIONS.keys() & self._manifest.libraries:
            self._offer(self._manifest)

    def _offer(self, manifest: Manifest) -> None:
        self._manifest = manifest
        if self._is_adapted:
            more = (c for name in manifest.libraries for c in libraries.COMPANIONS.get(name, ()))
            manifest = replace(manifest, libraries=(*manifest.libraries, *more))
        super()._offer(manifest)

    def _finish(self, value: object) -> NoReturn:
        if (note := self._gallery.show(value)) is not None:
            where = note.strip("[]") or "the image is attached to this step"
            raise TypeError(
                f"a picture can't be an answer: {where}. Answer with text, or a file's name"
            )
        super()._finish(value)

    def _show(self, value: object, wants_value: bool) -> None:
        if note := self._gallery.show(value):
            self._done.text = note
        else:
            super()._show(value, wants_value)
