"""Applies commands in order."""

import logging
from collections.abc import Iterator, Sequence

import msgspec

from dueline._base import limits
from dueline._commands import (
    ById,
    Cancel,
    CancelTag,
    Command,
    ControlQueue,
    Create,
    Declare,
    Get,
    RetryRun,
)
from dueline._model.graph import Graph
from dueline._model.schedule import Schedule
from dueline._rules.apply.books import open_book
from dueline._rules.apply.store import Store
from dueline._rules.commands import Answer, Book, answer, revive
from dueline._rules.declarations import differences, is_outdated
from dueline.errors import Rejected

log = logging.getLogger("dueline")

Result = Answer | Rejected

_GATHERED = Create | ById
_ROWS_AT_ONCE = 5_000
_BETWEEN_SIGNS_OF_LIFE = 20  # commands; cron can be slow to search
_ANSWER_BYTES = 8 * limits.MIB


def rejected(schedule_id: str | None, code: str, message: str) -> Answer:
    return {"id": schedule_id, "outcome": "rejected", "code": code, "message": message}


class Clerk:
    """Commands that name an id are gathered and applied together, with one read and one write.

    Any other command first flushes those, so that it sees all that came before it.
    `tokens` yields random text that never repeats.
    """

    def __init__(self, store: Store, now_us: int, tokens: Iterator[str]) -> None:
        self._store = store
        self._now_us = now_us
        self._tokens = tokens
        self._gathered: list[tuple[Create | ById, list[Result], int]] = []
        self._shown_bytes = 0

    async def apply(self, messages: Sequence[Sequence[Command]]) -> list[list[Result]]:
        """For each message, the result of each of its commands."""
        all_results: list[list[Result]] = []
        for commands in messages:
            results: list[Result] = []
            all_results.append(results)
            self._shown_bytes = 0
            for position, command in enumerate(commands):
                if isinstance(command, _GATHERED):
                    self._gathered.append((command, results, position))
                    results.append({})
                else:
                    await self._flush()
                    results.append(await self._apply_alone(command))
        await self._flush()
        return all_results

    async def _flush(self) -> None:
        if not self._gathered:
            return
        gathered, self._gathered = self._gathered, []
        commands = [command for command, _, _ in gathered]
        live = await self._store.live_by_id({c.id for c in commands if c.id})
        ended = await self._store.latest_ended(
            {c.id for c in commands if c.id and (not isinstance(c, Create) or c.workflow)}
            - {schedule.id for schedule in live if schedule.holds_id},
        )
        book = await self._book(live + ended, commands)
        for count, (command, results, position) in enumerate(gathered, 1):
            if not count % _BETWEEN_SIGNS_OF_LIFE:
                await self._store.keep_alive()
            try:
                results[position] = book.apply(command)
            except Rejected as error:
                results[position] = error
        self._store.write_book(book)

    async def _book(
        self, rows: list[Schedule], commands: Sequence[Create | ById] = (), moves: int = 0
    ) -> Book:
        return await open_book(self._store, rows, self._now_us, self._tokens, commands, moves=moves)

    async def _apply_alone(
        self, command: CancelTag | RetryRun | Get | Declare | ControlQueue
    ) -> Result:
        match command:
            case CancelTag():
                return await self._cancel_tag(command.tag)
            case RetryRun():
                return await self._retry(command)
            case Declare():
                return await self._declare(command)
            case Get():
                return await self._get(command.id)
            case ControlQueue():
                await self._store.control_queue(command)
                return {"id": None, "queue": command.queue, "outcome": command.outcome}

    async def _cancel_tag(self, tag: str) -> Answer:
        serials = await self._store.serials_with_tag(tag)
        count, found, in_flight = 0, False, False
        for start in range(0, len(serials), _ROWS_AT_ONCE):
            tagged = await self._store.live_by_serial(serials[start : start + _ROWS_AT_ONCE])
            tagged_serials = {schedule.serial for schedule in tagged}
            kin = await self._store.live_by_id(
                {each.id for each in tagged if each.has_runs or not each.holds_id}
            )
            kin = [schedule for schedule in kin if schedule.serial not in tagged_serials]
            book = await self._book(tagged + kin)
            for schedule in tagged:
                book.cancel(schedule)
                count += not (schedule.may_have_run or schedule.series)
                found, in_flight = True, in_flight or schedule.is_dispatched
            self._store.write_book(book)
            in_flight |= any(each.is_dispatched and each.stopped_by is not None for each in kin)
        outcome = "cancelled" if count else "too_late" if found else "not_found"
        return {"id": None, "tag": tag, "outcome": outcome, "count": count, "in_flight": in_flight}

    async def _retry(self, command: RetryRun) -> Answer:
        rows = await self._store.live_by_id([command.id])
        in_flight = any(row.in_flight for row in rows)
        rows += await self._store.latest_ended([command.id])
        latest = max((row for row in rows if not row.series), key=lambda r: r.serial, default=None)
        if latest is None:
            return {"id": command.id, "outcome": "not_found"}
        if latest.role == "task":
            return await self._retry_task(latest, command.run_id, in_flight)
        failed: Schedule | None = latest
        if command.run_id and command.run_id != latest.run_id:
            failed = await self._store.ended_run(command.id, command.run_id)
        elif latest.repeat:
            failed = await self._store.last_failed_run(latest)
        if failed is None or failed.state != "failed" or failed.role:
            return answer("not_found", latest, in_flight)
        revive(failed, self._now_us, is_latest=failed is latest)
        self._store.restore(failed)
        return answer("retried", failed, in_flight)

    async def _retry_task(self, row: Schedule, run_id: str | None, in_flight: bool) -> Answer:
        """Only the run at which it failed: any other would do its work out of turn."""
        book = await self._book([row])
        failed_run = book.workflows.tasks[row.serial].failed_run
        run = await self._store.ended_run(row.id, failed_run) if failed_run else None
        if not row.is_failed_task or run is None or run_id not in (None, failed_run):
            return answer("not_found", row, in_flight)
        row.state, row.holds_id = "scheduled", True
        revive(run, self._now_us, is_latest=False)
        self._store.restore(row)
        self._store.restore(run)
        book.journey(row).retry()
        self._store.write_book(book)
        return answer("retried", row, in_flight)

    async def _register(self, graph: Graph) -> None:
        await self._store.register(graph, as_current=True)
        while serials := await self._store.awaiting_graph(graph.name, _ROWS_AT_ONCE):
            waiting = await self._store.live_by_serial(serials)
            book = await self._book(waiting, moves=len(waiting))
            for task in waiting:
                book.journey(task).begin()
            self._store.write_book(book)

    async def _declare(self, command: Declare) -> Answer:
        if is_outdated(command, await self._store.highest_version(command.app)):
            log.warning(
                "ignoring the schedules of app %r at version %r: a higher one has declared",
                command.app,
                command.version,
            )
            return {"id": None, "outcome": "outdated"}
        for graph in command.workflows:
            await self._register(graph)
        install, gone = differences(command, await self._store.declared(command))
        changes: list[Create | ById] = [*install, *map(Cancel, gone)]
        unread: list[Result] = [{}]
        self._gathered += ((change, unread, 0) for change in changes)
        await self._flush()
        self._store.save_declared(command, gone)
        return {"id": None, "outcome": "declared", "count": len(changes)}

    async def _get(self, schedule_id: str) -> Result:
        if self._shown_bytes > _ANSWER_BYTES:
            return Rejected("too_large", "The answer to this message is full. Ask in another.")
        view = await self._store.describe(schedule_id)
        if view is None:
            return {"id": schedule_id, "outcome": "not_found"}
        shown = msgspec.json.encode(view)
        self._shown_bytes += len(shown)
        return {
            "id": schedule_id,
            "outcome": "found",
            "state": view["state"],
            "in_flight": view["in_flight"],
            "schedule": msgspec.Raw(shown),
        }
