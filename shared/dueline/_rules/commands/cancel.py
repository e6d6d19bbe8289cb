"""`cancel`. A run that waits ends at once, and one that was dispatched gets no further attempt."""

from collections.abc import Iterable
from dataclasses import dataclass

from dueline._model.schedule import Schedule
from dueline._rules import series
from dueline._rules.answers import Answer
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


@dataclass
class Cancelled:
    """What a cancel by tag has done."""

    count: int = 0  # of the schedules that it stopped before they could run
    found: bool = False
    in_flight: bool = False

    def answer(self, tag: str) -> Answer:
        outcome = "cancelled" if self.count else "too_late" if self.found else "not_found"
        counts = {"count": self.count, "in_flight": self.in_flight}
        return {"id": None, "tag": tag, "outcome": outcome} | counts


def cancel_tagged(changes: Changes, tagged: Iterable[Schedule]) -> Cancelled:
    """Cancel these rows and their own runs. Other uses of their ids may not carry the tag."""
    done = Cancelled()
    live = [row for row in tagged if row.live]
    for row in live:
        rows = changes.rows[row.id]
        for each in [row, *rows.runs_of(row)]:
            changes.stop(each, "tag")
            done.in_flight |= each.is_dispatched
        if (holder := rows.holder) and holder.kind == "series" and not row.live:
            series.run_ended(holder, row, changes.now_us, changes.now_us)
            changes.note(holder)
        done.count += not (row.may_have_run or row.parent)
        done.found = True
    for schedule_id in {row.id for row in live}:
        changes.rows[schedule_id].forget_stopped()
    return done
