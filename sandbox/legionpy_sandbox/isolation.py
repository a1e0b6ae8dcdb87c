"""What a worker reports about its own walls."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Isolation:
    """The walls that stand around one sandbox."""

    process: bool  # snippets run in a process of their own
    policy: bool  # the language policy checks them
    landlock: bool  # the kernel lets them use only Python, libraries, their folder and mounts
    seccomp: bool  # the kernel refuses sockets, processes and signals
    memory_limit: bool
    # An entry for each wall that doesn't stand, with the reason. It also says if the working
    # folder can't be written or bounded, which alone lowers no wall.
    missing: tuple[str, ...] = ()

    @property
    def full(self) -> bool:
        """Whether every wall stands."""
        return all((self.process, self.policy, self.landlock, self.seccomp, self.memory_limit))
