"""The outcomes queue, which all recorders share. An outcome is harmless twice, or out of order."""

import logging
import random
import time

from dueline.broker import Delivery
from dueline.durations import SECOND
from dueline.formats import REPORT, Kind, Outcome, Report, Unreadable
from dueline.ledger import Conflict, Ledger, Refused, locking, rejections, schedules
from dueline.ledger.recording import Recording
from dueline.ledger.rejections import Rejection
from dueline.outcomes import settle
from dueline.repeating import run_ended
from dueline.schedule import Schedule
from dueline.text import storable
from dueline_services.alerts import Alerter, Topic
from dueline_services.recorder.announcer import Announcer, Timers, note
from dueline_services.recorder.inbox import Inbox
from dueline_services.recorder.poison import bugs_as_refusals

log = logging.getLogger("dueline")

_BATCH_BYTES = 256 * 1024
# Nobody waits on an outcome, so a trickle shares transactions, which leaves the cores to the runs.
_BETWEEN_BATCHES_S = 0.04
_CROWD = 16


class OutcomeIntake:
    def __init__(
        self, inbox: Inbox, ledger: Ledger, announcer: Announcer, alerter: Alerter
    ) -> None:
        self._inbox = inbox
        self._ledger = ledger
        self._recording = Recording(ledger)
        self._announcer = announcer
        self._alerter = alerter

    async def run(self) -> None:
        while await self._inbox.wait():
            began = time.monotonic()
            batch, size = [], 0
            while self._inbox.waiting and size < _BATCH_BYTES:
                batch.append(self._inbox.waiting.popleft())
                size += len(batch[-1].body)
            await self._record(batch)
            self._inbox.channel.ack(batch[-1].tag, multiple=True)
            await self._inbox.wait_for_crowd(_CROWD, began + _BETWEEN_BATCHES_S - time.monotonic())

    async def _record(self, batch: list[Delivery]) -> None:
        reports: list[Report] = []
        refused: list[Rejection] = []
        for delivery in batch:
            try:
                reports.append(REPORT.decode(delivery.body))
            except Unreadable as error:
                refused.append(_refusal(delivery, error))
        self._announcer.pass_on_paces(pace for report in reports for pace in report.paces)
        try:
            await self._commit([outcome for each in reports for outcome in each.outcomes], refused)
        except Refused as error:
            if len(batch) == 1:
                await self._commit([], [_refusal(batch[0], error)])
            else:
                for delivery in batch:
                    await self._record([delivery])

    async def _commit(self, outcomes: list[Outcome], refused: list[Rejection]) -> None:
        while True:
            try:
                async with self._recording.batch():
                    with bugs_as_refusals():
                        timers, changed = await self._settle(outcomes, self._recording.now_us)
                    rejections.add(self._ledger, refused, self._recording.now_us)
            except Conflict:
                continue
            self._raise_alerts(changed)
            await self._announcer.announce(timers, self._recording)
            return

    async def _settle(self, outcomes: list[Outcome], now_us: int) -> tuple[Timers, list[Schedule]]:
        locked = await locking.lock_with_series(
            self._ledger, {outcome.ticket.serial for outcome in outcomes}
        )
        by_serial = {schedule.serial: schedule for schedule in locked}
        series_by_id = {schedule.id: schedule for schedule in locked if schedule.repeat}
        versions = {schedule.serial: schedule.version for schedule in locked}
        had_timer = {schedule.serial for schedule in locked if schedule.epoch is None}
        failures, too_late = [], []
        for outcome in outcomes:
            schedule = by_serial.get(outcome.ticket.serial)
            if schedule is None or not schedule.live or schedule.repeat:
                too_late += [outcome] if outcome.kind is Kind.SUCCEEDED else []
                continue
            if failure := settle(schedule, outcome, now_us, random.random()):
                failures.append(failure)
            if not schedule.live and (series := series_by_id.get(schedule.id)):
                # By the runner's clock, which knows better than a recorder that was away.
                run_ended(series, schedule, min(outcome.ended_us or now_us, now_us), now_us)
        changed = [each for each in locked if each.version != versions[each.serial]]
        schedules.save(self._ledger, changed, now_us)
        schedules.correct_missed(self._ledger, too_late)
        schedules.add_failures(self._ledger, failures, now_us)
        # Unchanged timers too: this may be a second copy, whose first was never announced.
        timers: Timers = {}
        note(timers, (s for s in locked if s.serial in had_timer or (s.live and s.epoch is None)))
        return timers, changed

    def _raise_alerts(self, changed: list[Schedule]) -> None:
        for schedule in changed:
            if schedule.state == "failed":
                cause = (schedule.error or "").strip().rpartition("\n")[2]
                self._alerter.alert(Topic.FAILED, f"{schedule.id!r} ({cause})")
            elif schedule.state == "missed":
                self._alerter.alert(Topic.MISSED, repr(schedule.id))
            if (late_s := schedule.late_us / SECOND) > self._alerter.options.late_s:
                self._alerter.alert(Topic.LATE, f"{schedule.id!r} by {late_s:,.1f} s")


def _refusal(delivery: Delivery, error: Exception) -> Rejection:
    message = storable(
        f"A message on a work queue or the outcomes queue cannot be used: {error}. "
        "Only Dueline may publish there, and recorders and runners must be upgraded before nodes."
    )
    log.warning("%s", message)
    return Rejection("unreadable", message, delivery.body)
