"""What each command does to the schedules that it names, and how it is answered."""

from collections.abc import Iterable, Iterator
from typing import Any

from dueline.commands import Cancel, Create, Reschedule
from dueline.schedule import Schedule, slot_of

Answer = dict[str, Any]


class Book:
    """The schedules that some commands name. It applies them in order and notes what changed.

    It must be given every live use of those ids, and the latest ended use where a command is not
    a `Create`. `serials` rises, and `tokens` yields random text that never repeats.
    """

    def __init__(
        self, known: Iterable[Schedule], now_us: int, serials: Iterator[int], tokens: Iterator[str]
    ) -> None:
        self._now_us = now_us
        self._serials = serials
        self._tokens = tokens
        self._uses: dict[str, list[Schedule]] = {}
        for schedule in sorted(known, key=lambda schedule: schedule.serial):
            self._uses.setdefault(schedule.id, []).append(schedule)
        self.created: dict[int, tuple[Schedule, Create]] = {}
        self.changed: dict[int, Schedule] = {}
        self.discarded: list[Schedule] = []

    def apply(self, command: Create | Cancel | Reschedule) -> tuple[Answer, list[Schedule]]:
        """The answer, and the schedules that the nodes should hear about."""
        if isinstance(command, Create):
            return self._create(command)
        uses = self._uses.get(command.id)
        if not uses:
            return {"id": command.id, "outcome": "not_found"}, []
        latest = uses[-1]
        if isinstance(command, Cancel):
            for use in uses:
                self.cancel(use)
            never_ran = latest.state == "cancelled" and not latest.may_have_run
            outcome = "cancelled" if never_ran else "too_late"
        elif latest.live and not latest.may_have_run:
            latest.due_us = command.due.resolve(self._now_us)
            latest.wake_at(latest.due_us)
            self._note(latest)
            outcome = "rescheduled"
        else:
            outcome = "too_late"
        return answer(outcome, latest, uses), list(uses)

    def cancel(self, schedule: Schedule) -> None:
        if schedule.in_flight:
            schedule.stopped = True
        elif schedule.live:
            schedule.end("cancelled")
        else:
            return
        self._note(schedule)

    def _create(self, command: Create) -> tuple[Answer, list[Schedule]]:
        schedule_id = command.id or next(self._tokens)
        uses = self._uses.setdefault(schedule_id, [])
        holder = next((use for use in uses if use.live and use.holds_id), None) if uses else None
        if holder and not command.replace:
            return answer("exists", holder, uses), [holder]
        if holder:
            self._displace(holder, uses)
        due_us = command.due.resolve(self._now_us)
        new = Schedule(
            next(self._serials),
            schedule_id,
            slot_of(schedule_id),
            next(self._tokens),
            due_us,
            due_us,
        )
        # Ended uses no longer matter, and one array may use an id thousands of times.
        uses[:] = [*(use for use in uses if use.live), new] if uses else [new]
        self.created[new.serial] = new, command
        if holder:
            return answer("replaced", new, uses), [holder, new]
        return answer("scheduled", new, uses), [new]

    def _displace(self, holder: Schedule, uses: list[Schedule]) -> None:
        holder.holds_id = False
        if holder.in_flight:
            holder.stopped = True
        else:
            holder.end("failed" if holder.attempts > holder.attempts_forgiven else "cancelled")
        if holder.dispatch:
            self._note(holder)
            return
        # It never fell due, so it has no history; a debounced id would otherwise leave thousands.
        if not self.created.pop(holder.serial, None):
            self.changed.pop(holder.serial, None)
            self.discarded.append(holder)

    def _note(self, schedule: Schedule) -> None:
        if schedule.serial not in self.created:
            self.changed[schedule.serial] = schedule


def answer(outcome: str, schedule: Schedule, uses: Iterable[Schedule]) -> Answer:
    return {
        "id": schedule.id,
        "outcome": outcome,
        "state": schedule.state,
        "in_flight": any(use.state == "dispatched" for use in uses),
    }


def revive(failed: Schedule, now_us: int, *, is_latest: bool) -> None:
    """Give a failed run its attempts afresh. Their numbers go on from where they stopped."""
    failed.state, failed.stopped, failed.holds_id = "scheduled", False, is_latest
    # An attempt that was interrupted to the end counts as made, so that `expires` is over with.
    failed.attempts_forgiven = failed.attempts = max(failed.attempts, 1)
    failed.interruptions = failed.deferrals = 0
    failed.wake_at(now_us)
