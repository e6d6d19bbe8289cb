"""What each command does to the schedules that it names, and how it is answered."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from dueline import repeating
from dueline.commands import ById, Cancel, Create, Pause, Reschedule, Resume, Trigger
from dueline.errors import Rejected
from dueline.rows import Rows
from dueline.schedule import Schedule, Stop, slot_of

Answer = dict[str, Any]

_MOST_TRIGGERS = 100


class Book:
    """The schedules that some commands name. It applies them in order and notes what changed.

    It must be given every live row of those ids, and the latest ended use where a command is not
    a `Create`. `serials` rises, and `tokens` yields random text that never repeats.
    """

    def __init__(
        self, known: Iterable[Schedule], now_us: int, serials: Iterator[int], tokens: Iterator[str]
    ) -> None:
        self._now_us = now_us
        self._serials = serials
        self._tokens = tokens
        self._rows: dict[str, Rows] = {}
        for schedule in sorted(known, key=lambda schedule: schedule.serial):
            self._rows.setdefault(schedule.id, Rows()).add(schedule)
        self.created: dict[int, tuple[Schedule, Create]] = {}
        self.triggered: list[Schedule] = []  # new runs, which copy the terms of their series
        self.changed: dict[int, Schedule] = {}
        self.discarded: list[Schedule] = []
        self._triggers: Counter[int] = Counter()

    def apply(self, command: Create | ById) -> Answer:
        if isinstance(command, Create):
            schedule_id = command.id or next(self._tokens)
            rows = self._rows.setdefault(schedule_id, Rows())
            outcome = self._create(schedule_id, command, rows)
        else:
            rows = self._rows.get(command.id) or Rows()
            if rows.latest is None:
                return {"id": command.id, "outcome": "not_found"}
            outcome = self._change(command, rows.latest, rows)
        assert rows.latest
        return answer(outcome, rows.latest, rows.any_out)

    def cancel(self, schedule: Schedule) -> None:
        """Cancel one row, and the runs of a series with it."""
        rows = self._rows[schedule.id]
        self._stop(schedule)
        for run in rows.runs_of(schedule):
            self._stop(run)
        if (series := rows.holder) and series.repeat and not schedule.live:
            repeating.run_ended(series, schedule, self._now_us, self._now_us)
            self._note(series)

    def _change(self, command: ById, latest: Schedule, rows: Rows) -> str:
        match command:
            case Cancel():
                for row in [latest, *rows.others]:
                    self._stop(row)
                rows.forget_stopped()
                never_ran = latest.state == "cancelled" and not latest.may_have_run
                return "cancelled" if never_ran else "too_late"
            case Trigger():
                return self._trigger(latest, rows) if latest.live else "not_found"
            case _ if not latest.live or latest.may_have_run:
                return "too_late"
            case Reschedule():
                self._reschedule(latest, command.due.resolve(self._now_us), rows)
                return "rescheduled"
            case Pause():
                self._withdraw_ticks(latest, rows)
                latest.pause()
                self._note(latest)
                return "paused"
            case Resume():
                if latest.state == "paused":
                    self._resume(latest)
                return "resumed"

    def _create(self, schedule_id: str, command: Create, rows: Rows) -> str:
        holder = rows.holder
        if holder and not command.replace:
            return "exists"
        stays_paused = command.declared and holder is not None and holder.state == "paused"
        if holder:
            self._withdraw_ticks(holder, rows)
        at_us = command.due.resolve(self._now_us) if command.due else None
        new = self._new_row(schedule_id, self._now_us if at_us is None else at_us, command.key)
        if command.repeat:
            repeating.start(new, command, at_us, self._now_us, holder)
        if holder:
            self._displace(holder, rows)
        if stays_paused:
            new.pause()
        rows.add(new)
        self.created[new.serial] = new, command
        return "replaced" if holder else "scheduled"

    def _displace(self, holder: Schedule, rows: Rows) -> None:
        for row in [holder, *rows.runs_of(holder)]:
            row.holds_id = False
            # Whoever replaced the schedule did not ask to forget its failure.
            if not row.in_flight and row.attempts > row.attempts_forgiven:
                row.end("failed")
            self._stop(row, "replace")
            self._note(row)
        # It never fell due, so it has no history; a debounced id would otherwise leave thousands.
        if not (holder.dispatch or holder.repeat or self.created.pop(holder.serial, None)):
            self.discarded.append(self.changed.pop(holder.serial))
        rows.forget_stopped()

    def _reschedule(self, schedule: Schedule, at_us: int, rows: Rows) -> None:
        was_paused = schedule.state == "paused"
        if schedule.repeat:
            self._withdraw_ticks(schedule, rows)
            repeating.restart(schedule, at_us, self._now_us)
        else:
            schedule.due_us, schedule.has_turn = at_us, False
            schedule.wake_at(at_us)
        if was_paused:
            schedule.pause()
        self._note(schedule)

    def _resume(self, schedule: Schedule) -> None:
        schedule.state = "scheduled"
        if schedule.repeat:
            repeating.resume(schedule, self._now_us)
        else:
            schedule.wake_at(schedule.due_us)
        self._note(schedule)

    def _trigger(self, schedule: Schedule, rows: Rows) -> str:
        if schedule.repeat:
            self._triggers[schedule.serial] += 1
            if self._triggers[schedule.serial] > _MOST_TRIGGERS:  # each copies the payload
                raise Rejected(
                    "too_large",
                    f"The schedule was triggered over {_MOST_TRIGGERS} times at once. Send fewer.",
                )
            run = self._new_row(schedule.id, self._now_us, schedule.key)
            run.series, run.holds_id = schedule.serial, False
            rows.add(run)
            self.triggered.append(run)
        elif not schedule.in_flight:
            if not schedule.may_have_run:
                schedule.due_us = self._now_us
            schedule.state = "scheduled"
            schedule.wake_at(self._now_us)
            self._note(schedule)
        return "triggered"

    def _withdraw_ticks(self, series: Schedule, rows: Rows) -> None:
        """A tick becomes a row just before it is claimed. Until then it is not out."""
        ticks, rows.ticks = [run for run in rows.ticks if run.series == series.serial], []
        last_claimed_us = max((run.due_us for run in ticks if run.dispatch), default=-1)
        for run in ticks:
            if run.live and not run.may_have_run:
                self._stop(run)
                # Going back behind a tick that has been out would run that one again.
                repeating.withdraw(series, run, go_back=run.due_us > last_claimed_us)

    def _stop(self, schedule: Schedule, by: Stop = "cancel") -> None:
        if schedule.in_flight:
            schedule.stopped_by = "success" if schedule.stopped_by == "success" else by
        elif schedule.live:
            schedule.end("cancelled")
        else:
            return
        self._note(schedule)

    def _new_row(self, schedule_id: str, due_us: int, key: str | None) -> Schedule:
        serial, run_id = next(self._serials), next(self._tokens)
        return Schedule(
            serial, schedule_id, slot_of(key or schedule_id), run_id, due_us, due_us, key=key
        )

    def _note(self, schedule: Schedule) -> None:
        if schedule.serial not in self.created:
            self.changed[schedule.serial] = schedule


def answer(outcome: str, schedule: Schedule, in_flight: bool) -> Answer:
    return {"id": schedule.id, "outcome": outcome, "state": schedule.state, "in_flight": in_flight}


def revive(failed: Schedule, now_us: int, *, is_latest: bool) -> None:
    """Give a failed run its attempts afresh. Their numbers go on from where they stopped."""
    failed.state, failed.stopped_by, failed.holds_id = "scheduled", None, is_latest
    # An attempt that was interrupted to the end counts as made, so that `expires` is over with.
    failed.attempts_forgiven = failed.attempts = max(failed.attempts, 1)
    failed.interruptions = failed.deferrals = 0
    failed.wake_at(now_us)
