"""A runner's settings."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RunnerOptions:
    app: str
    queues: tuple[str, ...] = ()
    threads: int = 16
    processes: int = 1
    lease_s: float = 30

    @property
    def slots(self) -> int:
        return self.threads * self.processes
