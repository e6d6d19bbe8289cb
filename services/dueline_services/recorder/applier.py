"""Applies a batch of commands, in order, inside one transaction."""

import logging
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec

from dueline import limits
from dueline.book import Answer, Book, answer, revive
from dueline.commands import ById, Cancel, CancelTag, Create, Declare, Get, RetryRun, Trigger
from dueline.declarations import differences, is_outdated
from dueline.errors import Rejected
from dueline.ledger import Ledger, declarations, locking, reading, receipts, rejections, schedules
from dueline.ledger.receipts import Receipt
from dueline.ledger.rejections import Rejection
from dueline.schedule import Schedule
from dueline_services.recorder.announcer import Timers, note
from dueline_services.recorder.incoming import Incoming

log = logging.getLogger("dueline")

_TAGGED_AT_ONCE = 5_000
_LONGEST_SILENCE_S = 0.05
_ANSWER_BYTES = 8 * limits.MIB


@dataclass(slots=True)
class _Result:
    """What one message has come to so far."""

    incoming: Incoming
    answers: list[Answer] = field(default_factory=list)
    serials: list[int] = field(default_factory=list)
    shown_bytes: int = 0

    def receipt(self) -> Receipt:
        single = self.answers and not self.incoming.is_array
        body = msgspec.json.encode(self.answers[0] if single else self.answers)
        return Receipt(self.incoming.key, self.serials, body)


class Applier:
    """Commands that name an id are gathered and applied together, with one read and one write.

    Any other command first flushes those, so that it sees all that came before it.
    """

    def __init__(self, ledger: Ledger, now_us: int) -> None:
        self._ledger = ledger
        self._now_us = now_us
        self._gathered: list[tuple[Create | ById, _Result, int]] = []
        self.rejections: list[Rejection] = []
        self.timers: Timers = {}

    async def apply(self, batch: list[Incoming]) -> list[Receipt]:
        """A receipt for each message. A repeated message gets its first one."""
        known = await receipts.find(
            self._ledger, {message.key for message in batch if message.has_id}, self._now_us
        )
        firsts: dict[bytes, _Result] = {}
        results: list[Receipt | _Result] = []
        for message in batch:
            result = message.earlier or known.get(message.key) or firsts.get(message.key)
            if result is None:
                result = await self._apply_message(message)
                if message.has_id:
                    firsts[message.key] = result
            results.append(result)
        await self._flush()
        await self._announce_again([result for result in results if isinstance(result, Receipt)])

        made = [result if isinstance(result, Receipt) else result.receipt() for result in results]
        fresh = {receipt.key: receipt for receipt in made if receipt.key in firsts}
        receipts.add(self._ledger, list(fresh.values()), self._now_us)
        rejections.add(self._ledger, self.rejections, self._now_us)
        return made

    async def _apply_message(self, message: Incoming) -> _Result:
        result = _Result(message)
        for position, item in enumerate(message.items):
            if isinstance(item, Create | ById):
                self._gathered.append((item, result, position))
                result.answers.append({})
            elif isinstance(item, Rejection):
                result.answers.append(self._reject(item))
            else:
                await self._flush()
                result.answers.append(await self._apply_alone(item, result))
        return result

    async def _flush(self) -> None:
        if not self._gathered:
            return
        gathered, self._gathered = self._gathered, []
        commands = [command for command, _, _ in gathered]
        creates = sum(isinstance(command, Create | Trigger) for command in commands)
        live = await locking.lock_by_id(self._ledger, {c.id for c in commands if c.id})
        ended = await locking.latest_ended(
            self._ledger,
            {c.id for c in commands if not isinstance(c, Create)}
            - {schedule.id for schedule in live if schedule.holds_id},
        )
        serials = await schedules.reserve_serials(self._ledger, creates)
        book = Book(live + ended, self._now_us, iter(serials), _tokens())
        touched, spoke_at = [], time.monotonic()
        for command, result, position in gathered:
            if time.monotonic() > spoke_at + _LONGEST_SILENCE_S:  # cron can be slow to search
                await self._ledger.keep_alive()
                spoke_at = time.monotonic()
            try:
                result.answers[position], concerned = book.apply(command)
            except Rejected as error:
                text = msgspec.json.encode({"op": "trigger", "id": command.id})
                refusal = result.incoming.refusal(error, text, position)
                result.answers[position], concerned = self._reject(refusal), []
            result.serials += (schedule.serial for schedule in concerned if schedule.live)
            touched += concerned
        schedules.write_book(self._ledger, book, self._now_us)
        note(self.timers, touched)

    async def _apply_alone(
        self, command: CancelTag | RetryRun | Get | Declare, result: _Result
    ) -> Answer:
        match command:
            case CancelTag():
                return await self._cancel_tag(command.tag)
            case RetryRun():
                return await self._retry(command, result)
            case Declare():
                return await self._declare(command, result)
            case Get():
                return await self._get(command.id, result)

    async def _cancel_tag(self, tag: str) -> Answer:
        serials = await locking.serials_with_tag(self._ledger, tag)
        count, found, in_flight = 0, False, False
        for start in range(0, len(serials), _TAGGED_AT_ONCE):
            tagged = await locking.lock_by_serial(
                self._ledger, serials[start : start + _TAGGED_AT_ONCE]
            )
            tagged_serials = {schedule.serial for schedule in tagged}
            kin = await locking.lock_by_id(
                self._ledger, {each.id for each in tagged if each.repeat or not each.holds_id}
            )
            kin = [schedule for schedule in kin if schedule.serial not in tagged_serials]
            book = Book(tagged + kin, self._now_us, iter(()), iter(()))
            for schedule in tagged:
                book.cancel(schedule)
                count += not (schedule.may_have_run or schedule.series)
                found, in_flight = True, in_flight or schedule.in_flight
            schedules.write_book(self._ledger, book, self._now_us)
            if not start:  # to keep memory bounded; a stale timer costs only an empty claim
                note(self.timers, tagged)
            note(self.timers, (each for each in kin if each.live))
            in_flight |= any(each.in_flight and each.stopped_by is not None for each in kin)
        outcome = "cancelled" if count else "too_late" if found else "not_found"
        return {"id": None, "tag": tag, "outcome": outcome, "count": count, "in_flight": in_flight}

    async def _retry(self, command: RetryRun, result: _Result) -> Answer:
        rows = await locking.lock_by_id(self._ledger, [command.id])
        in_flight = any(row.is_out for row in rows)
        rows += await locking.latest_ended(self._ledger, [command.id])
        latest = max((row for row in rows if not row.series), key=lambda r: r.serial, default=None)
        if latest is None:
            return {"id": command.id, "outcome": "not_found"}
        failed: Schedule | None = latest
        if command.run_id and command.run_id != latest.run_id:
            failed = await locking.ended_run(self._ledger, command.id, command.run_id)
        elif latest.repeat:
            failed = await locking.last_failed_run(self._ledger, latest)
        if failed is None or failed.state != "failed":
            return answer("not_found", latest, in_flight)
        revive(failed, self._now_us, is_latest=failed is latest)
        schedules.restore(self._ledger, failed)
        result.serials.append(failed.serial)
        note(self.timers, [failed])
        return answer("retried", failed, in_flight)

    async def _declare(self, command: Declare, result: _Result) -> Answer:
        if is_outdated(command, await declarations.highest_version(self._ledger, command.app)):
            log.warning(
                "ignoring the schedules of app %r at version %r: a higher one has declared",
                command.app,
                command.version,
            )
            return {"id": None, "outcome": "outdated"}
        install, gone = differences(command, await declarations.known(self._ledger, command))
        changes: list[Create | ById] = [*install, *map(Cancel, gone)]
        own = _Result(result.incoming, [{} for _ in changes], result.serials)
        self._gathered += ((change, own, position) for position, change in enumerate(changes))
        await self._flush()
        declarations.save(self._ledger, command, gone)
        return {"id": None, "outcome": "declared", "count": len(changes)}

    async def _get(self, schedule_id: str, result: _Result) -> Answer:
        if result.shown_bytes > _ANSWER_BYTES:
            error = Rejected("too_large", "The answer to this message is full. Ask in another.")
            text = msgspec.json.encode({"op": "get", "id": schedule_id})
            return self._reject(result.incoming.refusal(error, text, len(result.answers)))
        view = await reading.describe(self._ledger, schedule_id)
        if view is None:
            return {"id": schedule_id, "outcome": "not_found"}
        shown = msgspec.json.encode(view)
        result.shown_bytes += len(shown)
        return {
            "id": schedule_id,
            "outcome": "found",
            "state": view["state"],
            "in_flight": view["in_flight"],
            "schedule": msgspec.Raw(shown),
        }

    def _reject(self, rejection: Rejection) -> Answer:
        self.rejections.append(rejection)
        return {
            "id": rejection.id,
            "outcome": "rejected",
            "code": rejection.code,
            "message": rejection.message,
        }

    async def _announce_again(self, earlier: list[Receipt]) -> None:
        """The recorder that applied them may have died before it told the nodes."""
        if serials := [serial for receipt in earlier for serial in receipt.serials]:
            for slot, hint in await locking.timers(self._ledger, serials):
                self.timers[hint[0]] = slot, hint


def _tokens() -> Iterator[str]:
    while True:
        text = os.urandom(16 * 32).hex()
        yield from (text[start : start + 32] for start in range(0, len(text), 32))
