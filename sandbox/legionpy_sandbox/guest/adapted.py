"""Steps as libraries and the quota need them: adapted libraries, shown charts, a full folder."""

from msgspec.structs import replace

from legionpy_sandbox import wire
from legionpy_sandbox.guest import libraries, quota
from legionpy_sandbox.guest.repl import Repl
from legionpy_sandbox.wire.channel import WorkerChannel
from legionpy_sandbox.wire.manifest import Manifest
from legionpy_sandbox.wire.protocol import Done, Run, Start


class AdaptedRepl(Repl):
    def __init__(self, channel: WorkerChannel, start: Start, *, has_libraries: bool) -> None:
        super().__init__(channel, start)
        self._is_to_adapt, self._is_adapted = has_libraries, False
        self._manifest: Manifest | None = None
        wire.tables.precedence = "never"

    def run(self, run: Run) -> Done:
        if run.rules > 1 and self._is_to_adapt:  # older steps all come before the first new one
            self._adapt()
        done = super().run(run)
        quota.explain_refusals(done)
        return done

    def _adapt(self) -> None:
        self._is_to_adapt, self._is_adapted = False, True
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
