"""What a worker reports about its own walls."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Isolation:
    """The walls that stand around one sandbox."""

    process: bool  # snippets run in a process of their own
    policy: bool  # the language policy checks them
    landlock: bool  # the kernel lets them read only Python and the allowed libraries
    seccomp: bool  # the kernel refuses writing, sockets, processes and signals
    memory_limit: bool
    missing: tuple[str, ...] = ()  # a sentence for each wall that doesn't stand, with the reason

    @property
    def full(self) -> bool:
        """Whether every wall stands."""
        return all((self.process, self.policy, self.landlock, self.seccomp, self.memory_limit))
