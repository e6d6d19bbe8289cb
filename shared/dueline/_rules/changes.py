"""What the rules have made of some rows, gathered for the store to write."""

from collections.abc import Iterator
from typing import NamedTuple

from dueline._commands import Create
from dueline._model.options import RunOptions
from dueline._model.schedule import Schedule, Stop, slot_of
from dueline._model.task import Step, Task, Workflows


class Armed(NamedTuple):
    """The run of an edge. Its payload and its tags are those of its task."""

    run: Schedule
    activity: str
    queue: str
    options: RunOptions


class Changes:
    """`serials` rises, and `tokens` yields random text that never repeats."""

    def __init__(
        self,
        now_us: int,
        serials: Iterator[int],
        tokens: Iterator[str],
        workflows: Workflows | None = None,
    ) -> None:
        self.now_us = now_us
        self.workflows = workflows or Workflows()
        self._serials = serials
        self._tokens = tokens
        self.created: dict[int, tuple[Schedule, Create]] = {}
        self.triggered: list[Schedule] = []  # new runs, which copy the options of their series
        self.armed: dict[int, Armed] = {}
        self.changed: dict[int, Schedule] = {}
        self.discarded: list[Schedule] = []
        self.tasks: dict[int, tuple[Schedule, Task]] = {}  # each with its row
        self.payloads: dict[int, bytes] = {}  # that tasks have been given
        self.given_up: list[int] = []  # failed tasks, which are in the history, now cancelled
        self.steps: list[Step] = []

    def new_row(self, schedule_id: str, due_us: int, key: str | None = None) -> Schedule:
        serial, run_id, slot = next(self._serials), next(self._tokens), slot_of(key or schedule_id)
        return Schedule(serial, schedule_id, slot, run_id, due_us, due_us, key=key)

    def note(self, row: Schedule) -> None:
        if row.role == "task":
            self.tasks[row.serial] = row, self.workflows.tasks[row.serial]
        if row.serial not in self.created and row.serial not in self.armed:
            self.changed[row.serial] = row

    def stop(self, row: Schedule, by: Stop = "cancel") -> None:
        """End it, or make the attempt that is out its last."""
        if row.is_dispatched:
            row.stopped_by = "success" if row.stopped_by == "success" else by
        elif row.live:
            row.end("cancelled")
        else:
            return
        self.note(row)
        if row.role == "edge" and not row.dispatch:
            self.discard(row)

    def discard(self, row: Schedule) -> None:
        """Keep no history of a row that never fell due."""
        if not (self.created.pop(row.serial, None) or self.armed.pop(row.serial, None)):
            self.discarded.append(self.changed.pop(row.serial))
