"""How workers are started, and what they are offered."""

from collections.abc import Iterable
from dataclasses import dataclass

import msgspec

from legionpy._base.errors import ConfigError, SandboxError
from legionpy._base.limits import Limits
from legionpy._tools import Offering, SandboxInfo
from legionpy._tools.define.provenance import is_installed
from legionpy_sandbox.launch import Launcher, LaunchError, Worker, start_worker
from legionpy_sandbox.modules import SAFE_MODULES
from legionpy_sandbox.wire.manifest import Manifest


def names_in(option: str, names: Iterable[str]) -> tuple[str, ...]:
    listed = (names,) if isinstance(names, str) else tuple(names)
    for name in listed:
        if not isinstance(name, str):
            raise ConfigError(f'{option}= takes names, such as ["pandas"], not {name!r}.')
    return listed


@dataclass(frozen=True, slots=True)
class Settings:
    allow: tuple[str, ...]
    allow_unjailed: tuple[str, ...]
    require_jail: bool
    launcher: Launcher | None
    limits: Limits

    @classmethod
    def checked(
        cls,
        allow: Iterable[str],
        allow_unjailed: Iterable[str],
        require_jail: bool,
        launcher: Launcher | None,
        limits: Limits | None,
    ) -> "Settings":
        unjailed = names_in("allow_unjailed", allow_unjailed)
        libraries = tuple(n for n in names_in("allow", allow) if n not in SAFE_MODULES)
        for name in libraries:
            if not is_installed(name):
                raise ConfigError(
                    f"allow= names {name!r}, which is not installed here. Install it, or check "
                    "the spelling: use the name that you import."
                )
        if not isinstance(limits, Limits | None):
            raise ConfigError(f"limits= takes legionpy.Limits(...), not {limits!r}.")
        if isinstance(launcher, str):
            raise ConfigError('launcher= takes a command as a list, such as ["bwrap", ...].')
        return cls(libraries, unjailed, require_jail, launcher, limits or Limits())

    def info(self, *, json_calls: bool = False) -> SandboxInfo:
        if json_calls:
            return SandboxInfo(allowed_modules=(), calls="json")
        return SandboxInfo(allowed_modules=(*sorted(SAFE_MODULES), *self.allow), calls="code")

    def libraries(self, offering: Offering) -> tuple[str, ...]:
        named = dict.fromkeys((*self.allow, *offering.libraries))
        return tuple(name for name in named if name not in SAFE_MODULES)

    def manifest(self, offering: Offering) -> bytes:
        manifest = Manifest(offering.specs, self.libraries(offering), offering.libraries)
        return msgspec.msgpack.encode(manifest)

    def start(self, libraries: Iterable[str]) -> Worker:
        libraries = tuple(libraries)
        try:
            worker = start_worker(libraries, self.launcher)
        except LaunchError as error:
            raise SandboxError(str(error)) from None
        exposed = [name for name in libraries if name not in self.allow_unjailed]
        if worker.isolation.full or not (exposed or self.require_jail):
            return worker
        worker.close()
        missing = " ".join(worker.isolation.missing)
        if self.require_jail:
            raise SandboxError(f"require_jail is set, and the kernel jail is not whole. {missing}")
        raise SandboxError(
            f"{', '.join(exposed)} could read your files and reach the network here, because the "
            f"kernel jail is not whole. {missing} To accept that, pass allow_unjailed={exposed}."
        )
