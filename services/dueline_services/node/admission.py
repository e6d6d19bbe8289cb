"""Unparks the runs of paused and rate-limited queues, as their controls allow."""

import asyncio
import random
from typing import NoReturn

from dueline._base.durations import MILLISECOND, SECOND
from dueline._ledger import Ledger
from dueline._ledger.dispatch import parking, queues
from dueline_services.lifecycle import race, wait_for
from dueline_services.node.dispatcher import Dispatcher

# A run is unparked this long before its time, so that the dispatcher can claim it ahead.
_AHEAD_US = 40 * MILLISECOND
_PAUSE_S = 0.005


class Admission:
    """Shares its connection with the shard balancer, and so never overlaps a hand-over."""

    def __init__(self, ledger: Ledger, dispatcher: Dispatcher) -> None:
        self._ledger = ledger
        self._dispatcher = dispatcher
        self._wakeups = dispatcher.wakeups
        self._to_sweep: tuple[frozenset[str], frozenset[int]] = frozenset(), frozenset()
        self._may_sweep = asyncio.Event()

    async def run(self) -> None:
        await race(self._admit_when_due(), self._sweep())

    async def _admit_when_due(self) -> NoReturn:
        while True:
            self._wakeups.changed.clear()
            if self._wakeups.is_stale:
                await self._read_controls()
            wakes_us, now_us = self._wakeups.wakes_us, self._dispatcher.now_us
            queue = min(wakes_us, key=wakes_us.__getitem__, default=None)
            if queue is None:
                await self._wakeups.changed.wait()
            elif (early_us := wakes_us[queue] - _AHEAD_US - now_us) > 0:
                await wait_for(self._wakeups.changed, min(early_us / SECOND + 0.001, 1))
            elif self._dispatcher.has_unclaimed(min(wakes_us[queue], now_us)):
                await asyncio.sleep(_PAUSE_S)  # else a backlog would pile up before other queues
            else:
                await self._admit(queue)

    async def _read_controls(self) -> None:
        self._wakeups.is_stale = False
        controls = await queues.controls(self._ledger) if self._dispatcher.epochs else {}
        if controls:
            self._wakeups.hear(await queues.first_parked(self._ledger))
        controlled = frozenset(name for name, its in controls.items() if its != queues.OPEN)
        before = self._to_sweep
        self._to_sweep = controlled, frozenset(self._dispatcher.slots)
        if controlled and not (controlled <= before[0] and self._to_sweep[1] <= before[1]):
            self._may_sweep.set()

    async def _admit(self, queue: str) -> None:
        del self._wakeups.wakes_us[queue]  # first, so that a wake-up heard meanwhile is kept
        if not self._dispatcher.epochs:
            return
        admitted = await queues.admit(self._ledger, queue, self._dispatcher.epochs)
        self._dispatcher.hear(admitted.timers)
        if admitted.first_left_us is None:
            return
        if admitted.timers:
            again_us = max(admitted.timers)[0]
        else:  # the rate is used up, or the queue is locked. Jitter lets the nodes take turns.
            again_us = max(admitted.free_us - queues.BOOK_AHEAD_US, self._dispatcher.now_us)
            again_us += _AHEAD_US + random.randrange(MILLISECOND, 20 * MILLISECOND)
            if admitted.first_left_us > self._dispatcher.now_us + _AHEAD_US:
                again_us = 0
        self._wakeups.hear({queue: max(again_us, admitted.first_left_us)})

    async def _sweep(self) -> NoReturn:
        """Park a newly controlled queue's runs now, or they would delay other queues' claims."""
        while True:
            await self._may_sweep.wait()
            self._may_sweep.clear()
            after: tuple[int, int] | None = (-1, 0)
            while after and self._to_sweep[0] and not self._may_sweep.is_set():
                serials, after = await queues.unparked(self._ledger, self._to_sweep[0], after)
                if serials:
                    parked = await parking.park(self._ledger, serials, self._dispatcher.epochs)
                    self._wakeups.hear(parked.first_us)
