"""Everything that the console and `dueline status` know about a cluster."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from typing import Self

from dueline._base.settings import Settings
from dueline._ledger import Ledger
from dueline._ledger.read import census, reading, searching, targets
from dueline._ledger.record import rejections
from dueline._views import workflows as flows
from dueline._views.filters import Filter, check_sought
from dueline._views.schedules import View
from dueline.errors import SetupError, Unavailable
from dueline_services.status import bulk, charts, gathering, one_schedule, warnings
from dueline_services.status.broker_link import BrokerLink
from dueline_services.status.ledger_link import LedgerLink
from dueline_services.status.snapshot import MOST, Snapshot

__all__ = ["MOST", "Filter", "StatusReader"]

_SEARCHING_S = 0.1
_COUNTING_S = 0.05
_LOOK_AGAIN_S = 0.2


class StatusReader:
    """`async with StatusReader(settings) as reader:`, for as long as you like. Calls may overlap.

    Each method returns a view that `msgspec.json` can encode (a payload is a `msgspec.Raw`).
    Every view has `down`: the reason, by "PostgreSQL" or "RabbitMQ", for each that is down. What
    only that server knows is then None or empty. Only bad input raises, as `WrongCall`.
    Times are RFC 3339. A *count* is `{count, more}`, where `more` means "at least that many".
    A plain number above `MOST` means the same, unless it comes from RabbitMQ.
    """

    def __init__(
        self, settings: Settings, application: str = "dueline console", patience_s: float = 2
    ) -> None:
        self._names = settings.names
        self._ledger = LedgerLink(settings, application, patience_s)
        self._broker = BrokerLink(settings, application, patience_s)

    async def __aenter__(self) -> Self:
        self._listening = asyncio.create_task(self._broker.run())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._listening.cancel()
        await asyncio.wait([self._listening])
        await self._ledger.close()

    @property
    def down(self) -> dict[str, str]:
        """As last known. It asks neither server."""
        return gathering.down(self._ledger, self._broker)

    async def overview(self, minutes: int = 60) -> View:
        """All of `cluster`, and:

        now
        counts: {state: count}, or None
        minutes: [{at, succeeded, failed, missed, late_p50_ms, late_p99_ms}], oldest first; the
            lateness is an upper bound, and None in a minute with no runs
        next_hour (12 buckets), next_day (24): [{from, until, count, more}]
        """
        empty: View = {"now": None, "counts": None, "minutes": [], "next_hour": [], "next_day": []}
        figures, cluster = await asyncio.gather(
            self._view(lambda ledger: charts.read(ledger, minutes), empty), self.cluster()
        )
        return figures | cluster | {"down": self.down}

    async def cluster(self) -> View:
        """namespace
        warnings: [{code, message}], the gravest first
        nodes: [{id, host, pid, state, shards: [number], last_dispatch_at}]
        shards: [{shard, owner, slots, retired, unserved}]
        runners: [{id, host, pid, app, queues, activities, threads}]
        recorders: how many are connected; recorder_list: [{id, busy}]
        queues: [{name, messages, runners, paused, rate, parked, delay_s}]
        commands_waiting, outcomes_waiting, outbox: numbers
        """
        return self._cluster(await self._snapshot())

    async def status(self) -> View:
        """`cluster` once all who are there have been heard, with exact `counts`: {state: number}.

        It is for a reader that has only just connected, and takes up to a few seconds.
        """
        snapshot = await self._snapshot()
        for link in (self._ledger, self._broker):
            if isinstance(link.problem, SetupError):
                raise link.problem
        snapshot = await self._settled(snapshot)
        counts = None
        with contextlib.suppress(Unavailable):
            counts = await self._ledger.ask(reading.counts)
        return self._cluster(snapshot) | {"counts": counts}

    async def search(self, wanted: Filter, after: str | None = None, limit: int = 50) -> View:
        """schedules: [{id, state, due_at, activity, queue, tags, workflow, stage, key, waits_for,
            attempts, created_at, ended_at, repeat, run_id, run_of, error}]
        next: the `after` of the next page, or None at the end
        partial: time ran out before the page was full, even with none found; `next` looks further

        Runs that are out or held back come first, then the rest by due time, tasks, paused
        schedules, and those that have ended, the latest first. A prefix sorts by id instead.
        """
        place = searching.from_cursor(after)

        async def page(ledger: Ledger) -> View:
            found = await searching.find(ledger, wanted, limit, _SEARCHING_S, place)
            rest, is_full = found.rest, len(found.serials) == limit
            if is_full:
                beyond = await searching.find(ledger, wanted, 1, 0, rest)
                rest = rest if beyond.rest else None
            return {
                "schedules": await reading.summaries(ledger, found.serials),
                "next": searching.to_cursor(rest),
                "partial": rest is not None and not is_full,
            }

        return await self._view(page, {"schedules": [], "next": None, "partial": False})

    async def count(self, wanted: Filter) -> View:
        """count, more: of the rows that `search` would list."""
        unknown = {"count": 0, "more": True}
        return await self._view(lambda it: charts.count(it, wanted, _COUNTING_S), unknown)

    async def count_targets(self, wanted: Filter, op: str) -> View:
        """For a confirmation, so it takes the seconds that it may need to be sure.

        count, more: of the commands that `targets` would yield
        mark: give it to `targets`, to spare whatever is created from now on
        """
        view: View = {"count": 0, "more": True, "mark": 0}
        with contextlib.suppress(Unavailable):
            mark, count = await self._ledger.ask(targets.newest), 0
            async for batch in self.targets(wanted, op, mark):
                count += len(batch)
            view = {"count": count, "more": False, "mark": mark}
        return view | {"down": self.down}

    def targets(
        self, wanted: Filter, op: str, mark: int | None = None
    ) -> AsyncIterator[list[View]]:
        """Batches of commands, `{op, id}` and for a retry `run_id`. Send each before the next.

        `op` is cancel, retry, pause, resume, trigger or reschedule (add its `at` or `delay`).
        A match is left out if the op does not suit it, or would hit another use of its id.
        Unlike the other methods, it raises `Unavailable` if PostgreSQL is down.
        """
        return bulk.commands(self._ledger, wanted, op, mark)

    async def schedule(self, schedule_id: str, *, settle: bool = False) -> View:
        """schedule: as `dueline show --json` has it, or None; each of its `runs` and
            `earlier_runs` has `failures`: [{attempt, started_at, ended_at, error}]
        why: {code, message}, or None if it has ended
        graph: for a task, its own version as `workflow` gives it, without counts; else None
        rejections: of commands that named the id, if it is not found; as in `rejected`

        With `settle` it waits for heartbeats as `status` does, if they matter.
        """
        check_sought(schedule_id, "id")
        dossier, snapshot = one_schedule.Dossier(), Snapshot()
        with contextlib.suppress(Unavailable):
            dossier = await self._ledger.ask(lambda it: one_schedule.read(it, schedule_id))
        if dossier.rows:
            snapshot = await self._snapshot(dossier.queues)
            if settle and dossier.is_due:
                snapshot = await self._settled(snapshot, dossier.queues)
        return dossier.view(snapshot) | {"down": self.down}

    async def workflows(self) -> View:
        """workflows: [{name, version, live, succeeded, failed, cancelled}]"""

        async def read(ledger: Ledger) -> View:
            tasks = await census.take(ledger, MOST + 1)
            return {"workflows": flows.summaries(tasks.versions, tasks.counts)}

        return await self._view(read, {"workflows": []})

    async def workflow(self, name: str, version: int | None = None) -> View:
        """workflow: None if it is not registered, else {name, version, start,
        stages: [{name, final, live, succeeded, failed, cancelled}],
        edges: [{source, activity, when, targets, on_failure, queue}],
        versions: [{version, current, registered_at, live, succeeded, failed, cancelled}]}
        """

        async def read(ledger: Ledger) -> View:
            tasks = await census.take(ledger, MOST + 1)
            return {"workflow": flows.detail(name, version, tasks.versions, tasks.counts)}

        return await self._view(read, {"workflow": None})

    async def rejected(self, before: int | None = None, limit: int = 50) -> View:
        """rejections: [{number, rejected_at, id, message_id, position, code, message, size, cut,
            body or body_base64}], newest first, with long bodies `cut`
        next: the `before` of the next page, or None
        """

        async def read(ledger: Ledger) -> View:
            found = await rejections.latest(
                ledger, limit + 1, before=before, most_bytes=one_schedule.BODY_IN_A_LIST
            )
            has_more = len(found) > limit
            return {"rejections": found[:limit], "next": found[-2]["number"] if has_more else None}

        return await self._view(read, {"rejections": [], "next": None})

    async def rejection(self, number: int) -> View:
        """rejection: as in `rejected` but with its whole body, or None"""

        async def read(ledger: Ledger) -> View:
            found = await rejections.latest(ledger, 1, before=number + 1)
            return {"rejection": next((it for it in found if it["number"] == number), None)}

        return await self._view(read, {"rejection": None})

    async def _view(self, read: Callable[[Ledger], Awaitable[View]], otherwise: View) -> View:
        try:
            view = await self._ledger.ask(read)
        except Unavailable:
            view = otherwise
        return view | {"down": self.down}

    async def _snapshot(self, queues: Collection[str] = ()) -> Snapshot:
        return await gathering.gather(self._ledger, self._broker, self._names, queues)

    async def _settled(self, snapshot: Snapshot, queues: Collection[str] = ()) -> Snapshot:
        while not snapshot.is_settled:
            await asyncio.sleep(_LOOK_AGAIN_S)
            snapshot = await self._snapshot(queues)
        return snapshot

    def _cluster(self, snapshot: Snapshot) -> View:
        return {
            "namespace": self._names.namespace,
            "warnings": warnings.of(snapshot),
        } | snapshot.view()
