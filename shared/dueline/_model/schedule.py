"""A schedule's state, as the rules see it and the ledger keeps it."""

import hashlib
import zlib
from typing import Literal

import msgspec

SLOTS = 1024

State = Literal["scheduled", "paused", "dispatched", "succeeded", "failed", "cancelled", "missed"]
Stop = Literal["cancel", "replace", "success"]
LIVE_STATES: tuple[State, ...] = ("scheduled", "paused", "dispatched")
ENDED_STATES: tuple[State, ...] = ("succeeded", "failed", "cancelled", "missed")


def slot_of(name: str) -> int:
    """Stored with each row, so it can never change."""
    return zlib.crc32(name.encode()) % SLOTS


def run_id_within(holder_run_id: str, *place: int) -> str:
    """For the run of a series or a task. A ledger restored from a backup gives it the same id."""
    return hashlib.sha256(f"{holder_run_id}{place}".encode()).hexdigest()[:32]


class Schedule(msgspec.Struct, gc=False):
    """One use of an id with its run, or one run of a series. Its payload is kept apart."""

    serial: int  # names this use of the id, and orders it among the others
    id: str
    slot: int
    run_id: str
    due_us: int
    wake_us: int | None  # when a node must next act; None once the broker has the run
    state: State = "scheduled"
    version: int = 1  # rises whenever the timer is set or claimed
    holds_id: bool = True  # false for the run of a series, and once replaced
    stopped_by: Stop | None = None  # then the attempt that is out is the last
    dispatch: int = 0  # how often the run has been claimed
    epoch: int | None = None  # of the shard, when the timer was claimed; None until then
    leased: bool = False  # a runner holds the run, and `wake_us` is the end of its lease
    attempts: int = 0  # that have ended
    attempts_forgiven: int = 0  # those before the last `retry` command
    interruptions: int = 0  # of the present attempt
    deferrals: int = 0  # times in a row that nobody could take the run
    started_us: int | None = None  # of the last attempt that ended
    created_us: int = 0
    repeat: str | None = None  # a Series as JSON. Such a row has no run: its ticks become rows.
    series: int = 0  # the serial of the row whose run this is, if any
    is_tick: bool = False  # as opposed to a run that a command triggered
    key: str | None = None
    has_turn: bool = False  # of its key: from its first claim until it ends
    role: Literal["task", "edge"] | None = None  # a task has no run: each edge of it is a row
    late_us: int = 0  # of the first attempt, if it has only just ended; it is not stored
    error: str | None = None  # None also stands for "unchanged": the rules never read it

    @property
    def live(self) -> bool:
        return self.state in LIVE_STATES

    @property
    def has_runs(self) -> bool:
        """Whether its runs are rows of their own."""
        return self.repeat is not None or self.role == "task"

    @property
    def is_failed_task(self) -> bool:
        """It has ended, but waits for a `retry` or a `cancel`."""
        return self.role == "task" and self.state == "failed"

    @property
    def is_dispatched(self) -> bool:
        return self.state == "dispatched"

    @property
    def may_have_run(self) -> bool:
        return self.is_dispatched or self.attempts > 0 or self.interruptions > 0

    @property
    def in_flight(self) -> bool:
        """From its claim until it ends, the waits between attempts included."""
        return self.may_have_run and self.live

    @property
    def awaits_resend(self) -> bool:
        """It is in flight, but no copy is known to be with the broker or a runner."""
        return self.epoch is None and not self.leased

    def wake_at(self, wake_us: int, *, leased: bool = False) -> None:
        """Set the timer. Whatever claim a node made on the old one is void."""
        self.wake_us, self.leased, self.epoch = wake_us, leased, None
        self.version += 1

    def pause(self) -> None:
        self.state, self.wake_us, self.has_turn = "paused", None, False
        self.version += 1

    def end(self, state: State) -> None:
        self.state, self.wake_us, self.leased, self.has_turn = state, None, False, False
        self.version += 1
