"""What each command does to the schedules that it names, and how it is answered."""

import copy
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from dueline._commands import ById, Cancel, Create, Pause, Reschedule, Resume, SendSignal, Trigger
from dueline._model.schedule import Schedule
from dueline._model.task import Task, Workflows
from dueline._rules import repeating
from dueline._rules.changes import Changes
from dueline._rules.rows import Rows
from dueline._rules.tasks import Journey
from dueline.errors import Rejected

Answer = dict[str, Any]

_MOST_TRIGGERS = 100


class Book(Changes):
    """The schedules that some commands name. It applies them in order and notes what changed.

    It must be given every live row of those ids, and the latest ended use where a command is not
    a plain `Create`, and the `workflows` of those that are tasks.
    """

    def __init__(
        self,
        known: Iterable[Schedule],
        now_us: int,
        serials: Iterator[int],
        tokens: Iterator[str],
        workflows: Workflows | None = None,
    ) -> None:
        super().__init__(now_us, serials, tokens, workflows)
        self._rows: dict[str, Rows] = {}
        for schedule in sorted(known, key=lambda schedule: schedule.serial):
            self._rows.setdefault(schedule.id, Rows()).add(schedule)
        self._triggers: Counter[int] = Counter()

    def journey(self, task: Schedule) -> Journey:
        return Journey(task, self._rows[task.id], self)

    def apply(self, command: Create | ById) -> Answer:
        if isinstance(command, Create):
            schedule_id = command.id or next(self._tokens)
            rows = self._rows.setdefault(schedule_id, Rows())
            outcome = self._create(schedule_id, command, rows)
        else:
            rows = self._rows.get(command.id) or Rows()
            is_for_a_task = isinstance(command, SendSignal)
            if rows.latest is None or (is_for_a_task and rows.latest.role != "task"):
                return {"id": command.id, "outcome": "not_found"}
            outcome = self._change(command, rows.latest, rows)
        assert rows.latest
        return answer(outcome, rows.latest, rows.in_flight)

    def cancel(self, schedule: Schedule) -> None:
        """Cancel one row, and the runs of a series with it."""
        rows = self._rows[schedule.id]
        self.stop(schedule)
        for run in rows.runs_of(schedule):
            self.stop(run)
        if (series := rows.holder) and series.repeat and not schedule.live:
            repeating.run_ended(series, schedule, self.now_us, self.now_us)
            self.note(series)

    def _change(self, command: ById, latest: Schedule, rows: Rows) -> str:
        match command:
            case Cancel() if latest.is_failed_task:
                latest.end("cancelled")
                self.note(latest)
                self.given_up.append(latest.serial)
                return "cancelled"
            case Cancel():
                for row in [latest, *rows.others]:
                    self.stop(row)
                rows.forget_stopped()
                never_ran = latest.state == "cancelled" and not latest.may_have_run
                return "cancelled" if never_ran else "too_late"
            case _ if latest.role == "task" or isinstance(command, SendSignal):
                return self._change_task(command, latest)
            case Trigger():
                return self._trigger(latest, rows) if latest.live else "not_found"
            case _ if not latest.live or latest.may_have_run:
                return "too_late"
            case Reschedule():
                self._reschedule(latest, command.due.resolve(self.now_us), rows)
                return "rescheduled"
            case Pause():
                self._withdraw_ticks(latest, rows)
                latest.pause()
                self.note(latest)
                return "paused"
            case Resume():
                if latest.state == "paused":
                    self._resume(latest)
                return "resumed"
        raise AssertionError(f"no rule for {type(command)}")

    def _change_task(self, command: ById, task: Schedule) -> str:
        journey = self.journey(task)
        match command:
            # One that has failed may yet be retried, and must not have missed its signals.
            case SendSignal() if task.live or task.is_failed_task:
                return journey.signal(command.signal)
            case Trigger():
                return "triggered" if task.live and journey.trigger() else "not_found"
            case Reschedule() if task.live and journey.reschedule(command.due.resolve(self.now_us)):
                return "rescheduled"
            case Pause() if task.live:
                journey.pause()
                return "paused"
            case Resume() if task.live:
                journey.resume()
                return "resumed"
        return "too_late"

    def _create(self, schedule_id: str, command: Create, rows: Rows) -> str:
        holder = rows.holder
        # Starting a task that has failed all over again would repeat the steps that it had made.
        awaits_retry = command.workflow and rows.latest and rows.latest.is_failed_task
        if (holder or awaits_retry) and not command.replace:
            return "exists"
        stays_paused = command.declared and holder is not None and holder.state == "paused"
        if holder:
            self._withdraw_ticks(holder, rows)
        at_us = command.due.resolve(self.now_us) if command.due else None
        new = self.new_row(schedule_id, self.now_us if at_us is None else at_us, command.key)
        if command.repeat:
            repeating.start(new, command, at_us, self.now_us, holder)
        if holder:
            self._displace(holder, rows)
        if stays_paused:
            new.pause()
        rows.add(new)
        self.created[new.serial] = new, command
        if command.workflow:
            self._start(new, command.workflow, command)
        return "replaced" if holder else "scheduled"

    def _start(self, row: Schedule, workflow: str, command: Create) -> None:
        row.role, row.wake_us, headers = "task", None, command.options.headers
        if position := command.position:
            version = next(
                n for (_, n), it in self.workflows.graphs.items() if it == position.graph
            )
            task = msgspec.structs.replace(position.task, version=version, headers=headers)
            self.workflows.tasks[row.serial] = copy.deepcopy(task)
            self.journey(row).go_on()
        else:
            self.workflows.tasks[row.serial] = Task(workflow, row.due_us, headers=headers)
            self.journey(row).begin()

    def _displace(self, holder: Schedule, rows: Rows) -> None:
        for row in [holder, *(run for run in rows.runs_of(holder) if run.live)]:
            row.holds_id = False
            # Whoever replaced the schedule did not ask to forget its failure.
            if not row.is_dispatched and row.attempts > row.attempts_forgiven:
                row.end("failed")
            self.note(row)
            self.stop(row, "replace")
        if not (holder.dispatch or holder.has_runs):  # a debounced id would leave thousands
            self.discard(holder)
        rows.forget_stopped()

    def _reschedule(self, schedule: Schedule, at_us: int, rows: Rows) -> None:
        was_paused = schedule.state == "paused"
        if schedule.repeat:
            self._withdraw_ticks(schedule, rows)
            repeating.restart(schedule, at_us, self.now_us)
        else:
            schedule.due_us, schedule.has_turn = at_us, False
            schedule.wake_at(at_us)
        if was_paused:
            schedule.pause()
        self.note(schedule)

    def _resume(self, schedule: Schedule) -> None:
        schedule.state = "scheduled"
        if schedule.repeat:
            repeating.resume(schedule, self.now_us)
        else:
            schedule.wake_at(schedule.due_us)
        self.note(schedule)

    def _trigger(self, schedule: Schedule, rows: Rows) -> str:
        if schedule.repeat:
            self._triggers[schedule.serial] += 1
            if self._triggers[schedule.serial] > _MOST_TRIGGERS:  # each copies the payload
                raise Rejected(
                    "too_large",
                    f"The schedule was triggered over {_MOST_TRIGGERS} times at once. Send fewer.",
                )
            run = self.new_row(schedule.id, self.now_us, schedule.key)
            run.series, run.holds_id = schedule.serial, False
            rows.add(run)
            self.triggered.append(run)
        elif not schedule.is_dispatched:
            if not schedule.may_have_run:
                schedule.due_us = self.now_us
            schedule.state = "scheduled"
            schedule.wake_at(self.now_us)
            self.note(schedule)
        return "triggered"

    def _withdraw_ticks(self, series: Schedule, rows: Rows) -> None:
        """A tick becomes a row just before it is claimed. Until then it is not out."""
        ticks, rows.ticks = [run for run in rows.ticks if run.series == series.serial], []
        last_claimed_us = max((run.due_us for run in ticks if run.dispatch), default=-1)
        for run in ticks:
            if run.live and not run.may_have_run:
                self.stop(run)
                # Going back behind a tick that has been out would run that one again.
                repeating.withdraw(series, run, go_back=run.due_us > last_claimed_us)


def answer(outcome: str, schedule: Schedule, in_flight: bool) -> Answer:
    return {"id": schedule.id, "outcome": outcome, "state": schedule.state, "in_flight": in_flight}


def revive(failed: Schedule, now_us: int, *, is_latest: bool) -> None:
    """Give a failed run its attempts afresh. Their numbers go on from where they stopped."""
    failed.state, failed.stopped_by, failed.holds_id = "scheduled", None, is_latest
    # An attempt that was interrupted to the end counts as made, so that `expires` is over with.
    failed.attempts_forgiven = failed.attempts = max(failed.attempts, 1)
    failed.interruptions = failed.deferrals = 0
    failed.wake_at(now_us)
