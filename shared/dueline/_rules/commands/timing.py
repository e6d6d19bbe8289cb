"""`reschedule`, `pause`, `resume` and `trigger`, on a one-off or a series."""

from dueline._model.schedule import Schedule
from dueline._rules import series
from dueline._rules.changes import Changes
from dueline.errors import Rejected

_MOST_TRIGGERS = 100  # in one batch, because each copies the payload


def reschedule(changes: Changes, schedule: Schedule, at_us: int) -> None:
    was_paused = schedule.state == "paused"
    if schedule.kind == "series":
        series.withdraw_ticks(changes, schedule)
        series.restart(schedule, at_us, changes.now_us)
    else:
        schedule.due_us, schedule.has_turn = at_us, False
        schedule.wake_at(at_us)
    if was_paused:
        schedule.pause()
    changes.note(schedule)


def pause(changes: Changes, schedule: Schedule) -> None:
    series.withdraw_ticks(changes, schedule)
    schedule.pause()
    changes.note(schedule)


def resume(changes: Changes, schedule: Schedule) -> None:
    if schedule.state != "paused":
        return
    schedule.state = "scheduled"
    if schedule.kind == "series":
        series.resume(schedule, changes.now_us)
    else:
        schedule.wake_at(schedule.due_us)
    changes.note(schedule)


def trigger(changes: Changes, schedule: Schedule) -> None:
    """A series gains a run. A one-off stops waiting, for its time or for its retry."""
    if schedule.kind == "series":
        runs = changes.triggered.setdefault(schedule.serial, [])
        if len(runs) == _MOST_TRIGGERS:
            raise Rejected(
                "too_large",
                f"The schedule was triggered over {_MOST_TRIGGERS} times at once. Send fewer.",
            )
        runs.append(changes.new_run(schedule, changes.now_us))
    elif not (schedule.is_dispatched or _is_overdue(schedule, changes.now_us)):
        if not schedule.may_have_run:
            schedule.due_us = changes.now_us
        schedule.state = "scheduled"
        schedule.wake_at(changes.now_us)
        changes.note(schedule)


def _is_overdue(run: Schedule, now_us: int) -> bool:
    """Such a run waits for something other than its time, and must keep its place in line."""
    since_us = (run.wake_us or 0) if run.has_started or run.deferrals else run.due_us
    return run.state == "scheduled" and since_us <= now_us
