"""The ledger as the clerk's store, for one transaction. It notes what the nodes must hear of."""

import time
from collections.abc import Collection, Iterable

from dueline._commands import ControlQueue, Declare
from dueline._ledger.dispatch import parking, queues
from dueline._ledger.read import reading
from dueline._ledger.record import declarations, locking, schedules, tasks
from dueline._ledger.record.recording import Recording
from dueline._model.graph import Graph
from dueline._model.schedule import Schedule
from dueline._model.task import Workflows
from dueline._protocol.messages import Outcome, Timer, timer_of
from dueline._rules.commands import Book
from dueline._rules.declarations import Declared
from dueline._rules.outcomes import Failure
from dueline._views.schedules import View

_LONGEST_SILENCE_S = 0.05
# To keep memory bounded. A timer that a node should have dropped costs only an empty claim.
_MOST_TIMERS_TO_DROP = 10_000


class LedgerStore:
    def __init__(self, recording: Recording) -> None:
        self._ledger = recording.ledger
        self._now_us = recording.now_us
        self._controlled = set(recording.controlled_queues)
        self._spoke_at = time.monotonic()
        self._keys_left: set[str] = set()
        self._to_place: set[int] = set()
        self.timers: dict[int, tuple[int, Timer]] = {}
        """By serial: a row's slot, and its timer as it now stands."""
        self.parked: dict[str, int] = {}
        """By queue: the earliest of the runs that were parked for it."""
        self.reload_revision = 0

    async def finish(self) -> None:
        """Call this last: it settles who is next for each key."""
        for slot, timer in await parking.pass_turns(self._ledger, self._keys_left):
            self.timers[timer[1]] = slot, timer
        if self._to_place:
            parked = await parking.park(self._ledger, self._to_place)
            for serial in parked.serials:
                self.timers.pop(serial, None)
            for queue, wake_us in parked.first_us.items():
                self._note_parked(queue, wake_us)

    async def live_by_id(self, ids: Collection[str]) -> list[Schedule]:
        return await locking.lock_by_id(self._ledger, ids)

    async def live_by_serial(self, serials: Collection[int]) -> list[Schedule]:
        return await locking.lock_by_serial(self._ledger, serials)

    async def live_with_holders(self, serials: Collection[int]) -> list[Schedule]:
        return await locking.lock_with_holders(self._ledger, serials)

    async def serials_with_tag(self, tag: str) -> list[int]:
        return await locking.serials_with_tag(self._ledger, tag)

    async def latest_ended(self, ids: Collection[str]) -> list[Schedule]:
        return await locking.latest_ended(self._ledger, ids)

    async def ended_run(self, schedule_id: str, run_id: str) -> Schedule | None:
        return await locking.ended_run(self._ledger, schedule_id, run_id)

    async def last_failed_run(self, series: Schedule) -> Schedule | None:
        return await locking.last_failed_run(self._ledger, series)

    async def describe(self, schedule_id: str) -> View | None:
        return await reading.describe(self._ledger, schedule_id)

    async def reserve_serials(self, count: int) -> list[int]:
        self._spoke_at = time.monotonic()
        return await schedules.reserve_serials(self._ledger, count)

    async def keep_alive(self) -> None:
        if time.monotonic() > self._spoke_at + _LONGEST_SILENCE_S:
            await self._ledger.keep_alive()
            self._spoke_at = time.monotonic()

    def write_book(self, book: Book) -> None:
        parked = set()
        for new, command in book.created.values() if self._controlled else ():
            if (
                command.queue in self._controlled
                and new.version == 1
                and not (new.key or new.repeat)
            ):
                parked.add(new.serial)
                self._note_parked(command.queue, new.due_us)
        tasks.write_payloads(self._ledger, book)
        schedules.write_book(self._ledger, book, self._now_us, parked)
        tasks.write(self._ledger, book, self._now_us)
        self._note_changed([*book.changed.values(), *book.discarded])
        self._note(new for new, _ in book.created.values() if new.serial not in parked)
        self._note([*book.triggered, *(armed.run for armed in book.armed.values())])
        self._to_place.update(
            n for n, armed in book.armed.items() if armed.queue in self._controlled
        )

    def save(self, changed: Collection[Schedule]) -> None:
        schedules.save(self._ledger, changed, self._now_us)
        self._note_changed(changed)

    def restore(self, schedule: Schedule) -> None:
        schedules.restore(self._ledger, schedule)
        self._note([schedule])

    def add_failures(self, failures: list[Failure]) -> None:
        schedules.add_failures(self._ledger, failures, self._now_us)

    def correct_missed(self, successes: list[Outcome]) -> None:
        schedules.correct_missed(self._ledger, successes)

    async def highest_version(self, app: str | None) -> str | None:
        return await declarations.highest_version(self._ledger, app)

    async def declared(self, command: Declare) -> dict[str, Declared]:
        return await declarations.known(self._ledger, command)

    def save_declared(self, command: Declare, gone: list[str]) -> None:
        declarations.save(self._ledger, command, gone)

    async def control_queue(self, command: ControlQueue) -> None:
        self.reload_revision = await queues.control(self._ledger, command)
        self._controlled.add(
            command.queue
        )  # if it is open now, its gate lets them straight through

    async def workflows(self, serials: Collection[int], names: Collection[str]) -> Workflows:
        return await tasks.load(self._ledger, serials, names)

    async def register(self, graph: Graph, *, as_current: bool) -> int:
        return await tasks.register(self._ledger, graph, as_current=as_current)

    async def awaiting_graph(self, workflow: str, limit: int) -> list[int]:
        return await tasks.awaiting_graph(self._ledger, workflow, limit)

    def _note_changed(self, rows: Collection[Schedule]) -> None:
        self._keys_left.update(row.key for row in rows if row.key and not row.has_turn)
        self._note(rows)

    def _note(self, rows: Iterable[Schedule]) -> None:
        for row in rows:
            if row.key and row.live and not row.has_turn:
                self._to_place.add(row.serial)
            if row.epoch is not None or row.role == "task":  # no node has a timer for it
                continue
            if row.wake_us is not None or len(self.timers) < _MOST_TIMERS_TO_DROP:
                self.timers[row.serial] = row.slot, timer_of(row)

    def _note_parked(self, queue: str, wake_us: int) -> None:
        self.parked[queue] = min(wake_us, self.parked.get(queue, wake_us))
