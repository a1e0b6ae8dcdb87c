"""What an engine runs under: its limits and checks, and how its workers are started."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from legionpy._base.errors import ConfigError, SandboxError
from legionpy._base.limits import Budget, Limits
from legionpy._engine.distributions import libraries_named
from legionpy._engine.given_files import FileSource, Mounts, check_mounts, find_files
from legionpy._engine.hooks import Hook, check_hooks
from legionpy._journal.views import Pending
from legionpy._prompts import FolderInfo
from legionpy._store.protocol import RateLimit
from legionpy._tools import Offering, SandboxInfo
from legionpy_sandbox.isolation import Isolation as Isolation
from legionpy_sandbox.launch import Launcher as Launcher
from legionpy_sandbox.launch import LaunchError, Worker, check_walls, expect_worker, start_worker
from legionpy_sandbox.modules import SAFE_MODULES
from legionpy_sandbox.wire.manifest import Manifest


def names_in(option: str, names: Iterable[str]) -> tuple[str, ...]:
    listed = (names,) if isinstance(names, str) else tuple(names)
    for name in listed:
        if not isinstance(name, str):
            raise ConfigError(f'{option}= takes names, such as ["pandas"], not {name!r}.')
    return listed


Approver = Callable[[Pending], Any]


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    allow: tuple[str, ...]
    allow_unjailed: tuple[str, ...]
    require_jail: bool
    launcher: Launcher | None
    limits: Limits
    budget: Budget
    rate_limit: RateLimit | None
    mounts: Mounts
    hooks: tuple[Hook, ...]
    approver: Approver | None
    trace_content: bool
    keeps_earlier_inputs: bool  # when the variables are lost

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Settings":
        """From the arguments of `Agent` or `Sandbox`."""
        limits, launcher = options["limits"], options["launcher"]
        named = tuple(n for n in names_in("allow", options["allow"]) if n not in SAFE_MODULES)
        libraries = libraries_named("allow", named, must_exist=True)
        unjailed = names_in("allow_unjailed", options["allow_unjailed"])
        mounts = check_mounts(options["mounts"])
        if not isinstance(limits, Limits | None):
            raise ConfigError(f"limits= takes legionpy.Limits(...), not {limits!r}.")
        if isinstance(launcher, str):
            raise ConfigError('launcher= takes a command as a list, such as ["bwrap", ...].')
        return cls(
            allow=libraries,
            allow_unjailed=libraries_named("allow_unjailed", unjailed, must_exist=False),
            require_jail=options["require_jail"],
            launcher=launcher,
            limits=limits or Limits(),
            budget=options.get("budget") or Budget(),
            rate_limit=options.get("rate_limit"),
            mounts=mounts,
            hooks=check_hooks(options["hooks"]),
            approver=options["approver"],
            trace_content=options.get("trace_content", False),
            keeps_earlier_inputs=options.get("variables", "conversation") == "conversation",
        )

    @property
    def sees_results(self) -> bool:
        return any(type(hook).after_call is not Hook.after_call for hook in self.hooks)

    def info(self, *, json_calls: bool = False) -> SandboxInfo:
        if json_calls:
            return SandboxInfo(calls="json", limits=self.limits, budget=self.budget)
        modules = (*sorted(SAFE_MODULES), *self.allow)
        return SandboxInfo(allowed_modules=modules, limits=self.limits, budget=self.budget)

    @property
    def folder(self) -> FolderInfo:
        return FolderInfo(self.limits.disk_mb > 0, tuple(self.mounts))

    def check_files(self, files: Collection[FileSource]) -> None:
        find_files(files, {}, self.limits, self.mounts)

    def libraries(self, offering: Offering) -> tuple[str, ...]:
        named = dict.fromkeys((*self.allow, *offering.libraries))
        return tuple(name for name in named if name not in SAFE_MODULES)

    def manifest(self, offering: Offering) -> bytes:
        manifest = Manifest(offering.specs, self.libraries(offering), offering.libraries)
        return msgspec.msgpack.encode(manifest)

    def expect_worker(self, offering: Offering) -> None:
        libraries, disk_mb = self.libraries(offering), self.limits.disk_mb
        expect_worker(libraries, self.launcher, disk_mb=disk_mb, mounts=self.mounts)

    def start(self, libraries: Iterable[str], *, load_parts: bool = True) -> Worker:
        libraries = tuple(libraries)
        try:
            worker = start_worker(
                libraries,
                self.launcher,
                disk_mb=self.limits.disk_mb,
                mounts=self.mounts,
                load_parts=load_parts,
            )
            check_walls(
                worker,
                libraries,
                require_jail=self.require_jail,
                allow_unjailed=self.allow_unjailed,
            )
        except LaunchError as error:
            raise SandboxError(str(error)) from None
        return worker
