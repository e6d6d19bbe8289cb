"""Load timers, claim them a little ahead, send them on the instant, and mark them as sent."""

import asyncio
from collections.abc import Collection, Mapping
from typing import NoReturn

from dueline._base import limits
from dueline._base.durations import MILLISECOND, SECOND
from dueline._ledger.dispatch.claims import Claim, DueSeries
from dueline._ledger.dispatch.ticks import Advance
from dueline._protocol.messages import Timer
from dueline_services.lifecycle import race, wait_for
from dueline_services.monitoring import metrics
from dueline_services.node import ticker
from dueline_services.node.clock import LedgerClock
from dueline_services.node.due_queue import DueQueue
from dueline_services.node.open_claims import OpenClaims
from dueline_services.node.ports import NodeLedger, RunSender
from dueline_services.node.queue_wakeups import QueueWakeups

# A claim is made when the head is this near, and takes all up to the second figure. The gap
# between them is what lets steady traffic share statements.
_WAKE_AHEAD_US = 25 * MILLISECOND
_CLAIM_AHEAD_US = 48 * MILLISECOND
_CLAIM_RUNS = 1_000
_CLAIM_BYTES = 4 * limits.MIB
_LOCKED_PAUSE_S = 0.01
_MARK_PAUSE_S = 0.05
# With this many due in the next moments, a message for each would cost more than a core.
_DENSE_RUNS = 32
_DENSE_PAUSE_S = 0.01
_CLOCK_AGE_S = 0.5


class Dispatcher:
    def __init__(self, ledger: NodeLedger, sender: RunSender, memory_cap: int) -> None:
        self._ledger = ledger
        self._sender = sender
        self._loop = asyncio.get_running_loop()
        self._clock = LedgerClock()
        self._clock_read_at = 0.0
        self._queue = DueQueue(memory_cap)
        self.epochs: Mapping[int, int] = {}
        self.slots: Collection[int] = ()
        self.wakeups = QueueWakeups()
        self._planned: asyncio.Queue[tuple[list[DueSeries], list[Advance]]] = asyncio.Queue(1)
        self._open_claims = OpenClaims()
        self._claiming = asyncio.Lock()
        self._may_load, self._may_claim, self._may_send, self._may_mark, self._marked = (
            asyncio.Event() for _ in range(5)
        )
        self._progress_at = 0.0
        self._leaving: set[int] = set()
        self.last_dispatch_us: dict[int, int] = {}

    @property
    def stalled_s(self) -> float:
        """How long the ledger, or the broker, has kept it from getting on."""
        waiting_s = self._loop.time() - self._progress_at if self._open_claims else 0
        return max(waiting_s, self._ledger.busy_s)

    @property
    def now_us(self) -> int:
        """The ledger's clock is no earlier than this."""
        return self._clock.at_least_us(self._loop.time())

    async def run(self) -> None:
        await self.read_clock()
        with (
            metrics.TIMERS.reading(lambda: len(self._queue)),
            metrics.STALLED.reading(lambda: self.stalled_s),
        ):
            await race(self._load(), self._claim(), self._tick(), self._send(), self._mark())

    def serve(self, epochs: Mapping[int, int], slots: Collection[int]) -> None:
        """Work on these shards from now on, loading them afresh. Bind to their changes first."""
        self.epochs, self.slots = epochs, slots
        self._queue.rewind()
        self.wakeups.rewind()
        self._may_load.set()

    async def finish(self, shards: Collection[int], patience_s: float) -> list[int]:
        """Stop claiming in these shards. Return those whose claims are all marked in time."""
        self.epochs = {n: epoch for n, epoch in self.epochs.items() if n not in shards}
        async with self._claiming:
            deadline = self._loop.time() + patience_s
        self._leaving = set(shards)
        while self._open_claims.busy_shards(shards) and self._loop.time() < deadline:
            self._marked.clear()
            await wait_for(self._marked, deadline - self._loop.time() + 0.001)
        self._leaving = set()
        return [shard for shard in shards if shard not in self._open_claims.busy_shards(shards)]

    def hear(self, timers: list[Timer]) -> None:
        head_us = self._queue.next_wake_us
        self._queue.offer(timers)
        self._queue_changed(head_us)

    def has_unclaimed(self, until_us: int) -> bool:
        head_us = self._queue.next_wake_us
        return head_us is not None and head_us <= until_us

    async def read_clock(self) -> None:
        sent = self._clock_read_at = self._loop.time()
        ledger_us = await self._ledger.clock()
        self._clock.observe(sent, self._loop.time(), ledger_us)
        self._may_claim.set()

    def _queue_changed(self, old_head_us: int | None = -1) -> None:
        if self._queue.next_wake_us != old_head_us:
            self._may_claim.set()
        if self._queue.wants_page:
            self._may_load.set()

    async def _load(self) -> NoReturn:
        while True:
            self._may_load.clear()
            if not (self.slots and self._queue.wants_page):
                await self._may_load.wait()
                continue
            request = self._queue.begin_page()
            timers = await self._ledger.page(self.slots, request.after, request.limit)
            self._queue.finish_page(request, timers)
            self._queue_changed()

    async def _claim(self) -> NoReturn:
        while True:
            self._may_claim.clear()
            head_us, now_us = self._queue.next_wake_us, self._clock.perhaps_us(self._loop.time())
            if head_us is None or self._open_claims.is_full:
                await self._may_claim.wait()
            elif head_us > now_us + (ahead_us := self._wake_ahead_us(head_us)):
                # In steps, because the kernel may stretch a sleep by a thousandth of its length.
                sleep_s = min((head_us - ahead_us - now_us) / SECOND, 1)
                await wait_for(self._may_claim, sleep_s)
            else:
                serials = self._queue.pop_due(now_us + _CLAIM_AHEAD_US, _CLAIM_RUNS)
                self._queue_changed()
                async with self._claiming:
                    await self._claim_these(serials)

    def _wake_ahead_us(self, head_us: int) -> int:
        """A burst takes many claims, so it needs all the lead that it can get."""
        is_burst = self._queue.count_due(head_us) >= _CLAIM_RUNS
        return _CLAIM_AHEAD_US if is_burst else _WAKE_AHEAD_US

    async def _claim_these(self, serials: list[int]) -> None:
        sent = self._loop.time()
        claimed = await self._ledger.claim(serials, self.epochs, _CLAIM_BYTES)
        self._clock.observe(sent, self._loop.time(), claimed.now_us)
        if not self._open_claims:
            self._progress_at = self._loop.time()
        self._open_claims.hold(claimed.claims)
        self._may_send.set()
        self.put_back(claimed.waiting)
        if claimed.locked:
            self._loop.call_later(_LOCKED_PAUSE_S, self.put_back, claimed.locked)
        if claimed.series:
            advances = await ticker.plan(claimed.series, claimed.now_us)
            await self._planned.put((claimed.series, advances))
        if claimed.to_park:
            await self._park(claimed.to_park)

    async def _park(self, timers: list[Timer]) -> None:
        parked = await self._ledger.park([serial for _, serial, _ in timers], self.epochs)
        self.wakeups.hear(parked.first_us)
        if left := [timer for timer in timers if timer[1] not in parked.serials]:
            self._loop.call_later(_LOCKED_PAUSE_S, self.put_back, left)

    async def _tick(self) -> NoReturn:
        """Apart from the claims, so that the next series are planned while these are written."""
        while True:
            due, advances = await self._planned.get()
            ticked = await self._ledger.tick(advances, self.epochs)
            self.put_back(ticked.timers)
            left = [
                (s.wake_us, s.serial, s.version) for s in due if s.serial not in ticked.advanced
            ]
            if left:
                self._loop.call_later(_LOCKED_PAUSE_S, self.put_back, left)

    def put_back(self, timers: list[Timer]) -> None:
        self._queue.offer(timers)
        self._queue_changed()

    async def _send(self) -> NoReturn:
        while True:
            self._may_send.clear()
            now_us, held = self.now_us, self._open_claims.held
            if due := self._open_claims.take_due(now_us):
                self.last_dispatch_us |= dict.fromkeys({claim.shard for claim in due}, now_us)
                await self._sender.send(due, now_us, self._on_confirmed)
                if len(held) >= _DENSE_RUNS and held[0].wake_us > now_us:
                    await asyncio.sleep(_DENSE_PAUSE_S)
                metrics.DISPATCHES.add(count=len(due))
            else:
                sleep_s = (held[0].wake_us - now_us + 20) / SECOND if held else None
                await wait_for(self._may_send, sleep_s)

    def _on_confirmed(self, claims: list[Claim]) -> None:
        was_full = self._open_claims.is_full
        self._progress_at = self._loop.time()
        self._open_claims.confirm(claims, self._progress_at)
        self._may_mark.set()
        if was_full:
            self._may_claim.set()

    async def _mark(self) -> NoReturn:
        while True:
            while not self._open_claims.confirmed:
                self._may_mark.clear()
                await self._may_mark.wait()
            is_urgent = self._leaving or self._open_claims.is_full
            await asyncio.sleep(_MARK_PAUSE_S / 5 if is_urgent else _MARK_PAUSE_S)
            if self._open_claims.confirmed == len(
                self._open_claims
            ):  # then only this pause holds them
                self._progress_at = self._loop.time()
            leaving = self._open_claims.take_of_shards(self._leaving) if self._leaving else []
            if claims := leaving or self._open_claims.take_to_mark(self._loop.time()):
                await self._mark_these(claims)

    async def _mark_these(self, claims: list[Claim]) -> None:
        # A run may have been sent twice by now; only its last claim can still stand.
        claims.sort(key=lambda claim: claim.version)
        locked = await self._ledger.mark_sent({each.serial: each.version for each in claims})
        self._open_claims.release([claim for claim in claims if claim.serial not in locked])
        if locked:
            self._on_confirmed([claim for claim in claims if claim.serial in locked])
        self._progress_at = self._loop.time()
        self._marked.set()
        self._may_claim.set()
        # A claim's reading of the clock is loose by the length of its commit.
        if self._loop.time() > self._clock_read_at + _CLOCK_AGE_S:
            await self.read_clock()
