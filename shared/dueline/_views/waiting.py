"""The facts on which it depends when a run goes out."""

import msgspec


class WaitFacts(msgspec.Struct):
    """A live row: a schedule, or a run of a series or of a task."""

    run_id: str
    state: str
    due_us: int
    wake_us: int | None
    slot: int = 0
    holds_id: bool = True
    has_runs: bool = False
    activity: str | None = None
    queue: str | None = None
    key: str | None = None
    parked: str | None = None
    leased: bool = False
    attempts: int = 0
    interruptions: int = 0
    deferrals: int = 0
    error: str | None = None
    ahead: list[str] | None = None  # the id and run id of the run that is first for its key
