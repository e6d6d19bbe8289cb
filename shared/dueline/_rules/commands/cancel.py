"""`cancel`. A run that waits ends at once, and one that was dispatched gets no further attempt."""

from dueline._model.schedule import Schedule
from dueline._rules import series
from dueline._rules.changes import Changes


def cancel(changes: Changes, latest: Schedule) -> str:
    """Cancel all that is live under an id, given the id's latest use."""
    if latest.is_failed_task:
        latest.end("cancelled")
        changes.note(latest)
        changes.given_up.append(latest.serial)
        return "cancelled"
    rows = changes.rows[latest.id]
    for row in [latest, *rows.others]:
        changes.stop(row)
    rows.forget_stopped()
    return "cancelled" if latest.state == "cancelled" and not latest.may_have_run else "too_late"


def cancel_tagged(changes: Changes, row: Schedule) -> None:
    """Cancel one row and its own runs. Other uses of its id may not carry the tag."""
    rows = changes.rows[row.id]
    for each in [row, *rows.runs_of(row)]:
        changes.stop(each)
    if (holder := rows.holder) and holder.kind == "series" and not row.live:
        series.run_ended(holder, row, changes.now_us, changes.now_us)
        changes.note(holder)
