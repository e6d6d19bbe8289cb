"""Applies commands in order."""

from collections.abc import Iterator, Sequence

import msgspec

from dueline._base import limits
from dueline._base.log import log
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
from dueline._rules.answers import Answer, answer, not_found
from dueline._rules.apply.loading import load
from dueline._rules.changes import Changes
from dueline._rules.commands.by_id import apply_command
from dueline._rules.commands.cancel import cancel_tagged
from dueline._rules.commands.declare import differences, is_outdated
from dueline._rules.commands.retry import retry_run, retry_task
from dueline._rules.store import Store
from dueline._rules.tasks import TaskMoves
from dueline.errors import Rejected

Result = Answer | Rejected

_GATHERED = Create | ById
_ROWS_AT_ONCE = 5_000
_BETWEEN_SIGNS_OF_LIFE = 20  # commands; cron can be slow to search
_ANSWER_BYTES = 8 * limits.MIB


class CommandApplier:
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
        changes = await self._load(live + ended, commands)
        for count, (command, results, position) in enumerate(gathered, 1):
            if not count % _BETWEEN_SIGNS_OF_LIFE:
                await self._store.keep_alive()
            try:
                results[position] = apply_command(changes, command)
            except Rejected as error:
                results[position] = error
        self._store.write(changes)

    async def _load(
        self, rows: list[Schedule], commands: Sequence[Create | ById] = (), moves: int = 0
    ) -> Changes:
        return await load(self._store, rows, self._now_us, self._tokens, commands, moves=moves)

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
            changes = await self._load(tagged + kin)
            for schedule in tagged:
                cancel_tagged(changes, schedule)
                count += not (schedule.may_have_run or schedule.parent)
                found, in_flight = True, in_flight or schedule.is_dispatched
            self._store.write(changes)
            in_flight |= any(each.is_dispatched and each.stopped_by is not None for each in kin)
        outcome = "cancelled" if count else "too_late" if found else "not_found"
        return {"id": None, "tag": tag, "outcome": outcome, "count": count, "in_flight": in_flight}

    async def _retry(self, command: RetryRun) -> Answer:
        rows = await self._store.live_by_id([command.id])
        in_flight = any(row.in_flight for row in rows)
        rows += await self._store.latest_ended([command.id])
        latest = max((row for row in rows if not row.parent), key=lambda r: r.serial, default=None)
        if latest is None:
            return not_found(command.id)
        changes = await self._load([latest])
        run = await self._run_to_retry(changes, latest, command.run_id)
        if run is None:
            return answer("not_found", latest, in_flight)
        if latest.kind == "task":
            retry_task(changes, latest, run)
        else:
            retry_run(changes, run, is_latest_use=run is latest)
        self._store.write(changes)
        return answer("retried", latest if latest.kind == "task" else run, in_flight)

    async def _run_to_retry(
        self, changes: Changes, latest: Schedule, run_id: str | None
    ) -> Schedule | None:
        run: Schedule | None = latest
        if latest.kind == "task":
            # Only the run at which the task failed: any other would do its work out of turn.
            failed_run = changes.workflows.tasks[latest.serial].failed_run
            if not (latest.is_failed_task and failed_run and run_id in (None, failed_run)):
                return None
            return await self._store.ended_run(latest.id, failed_run)
        if run_id and run_id != latest.run_id:
            run = await self._store.ended_run(latest.id, run_id)
        elif latest.kind == "series":
            run = await self._store.last_failed_run(latest)
        return run if run and run.state == "failed" and run.kind not in ("task", "edge") else None

    async def _register(self, graph: Graph) -> None:
        await self._store.register(graph, as_current=True)
        while serials := await self._store.awaiting_graph(graph.name, _ROWS_AT_ONCE):
            waiting = await self._store.live_by_serial(serials)
            changes = await self._load(waiting, moves=len(waiting))
            for task in waiting:
                TaskMoves(changes, task).begin()
            self._store.write(changes)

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
        commands: list[Create | ById] = [*install, *map(Cancel, gone)]
        unread: list[Result] = [{}]
        self._gathered += ((each, unread, 0) for each in commands)
        await self._flush()
        self._store.save_declared(command, gone)
        return {"id": None, "outcome": "declared", "count": len(commands)}

    async def _get(self, schedule_id: str) -> Result:
        if self._shown_bytes > _ANSWER_BYTES:
            return Rejected("too_large", "The answer to this message is full. Ask in another.")
        view = await self._store.describe(schedule_id)
        if view is None:
            return not_found(schedule_id)
        shown = msgspec.json.encode(view)
        self._shown_bytes += len(shown)
        return {
            "id": schedule_id,
            "outcome": "found",
            "state": view["state"],
            "in_flight": view["in_flight"],
            "schedule": msgspec.Raw(shown),
        }
