"""The queue in memory: the earliest timers of a node's shards, up to a cap.

A timer here may be out of date, since the claim checks it. But none may be missing: every timer up
to the horizon is in the queue, or has been popped. Later timers are read from the ledger in pages.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from sortedcontainers import SortedList

from dueline._protocol.messages import NEVER, Timer

Position = tuple[float, int]

_START: Position = (-1, 0)
_END: Position = (math.inf, 0)
_PAGE = 5_000
# In a large ledger each timer may be a read from the disk, and the first runs wait for their page.
_FIRST_PAGE = 250


@dataclass
class PageRequest:
    after: tuple[int, int]
    limit: int


class DueQueue:
    def __init__(self, cap: int) -> None:
        self._cap = cap
        self._timers: SortedList[Timer] = SortedList()
        self._by_serial: dict[int, Timer] = {}
        # While a page is being read there is no horizon, so every change is kept: the page may be
        # older than a change that arrives meanwhile.
        self._horizon = _START
        self._reading: PageRequest | None = None

    def __len__(self) -> int:
        return len(self._timers)

    @property
    def next_wake_us(self) -> int | None:
        return self._timers[0][0] if self._timers else None

    @property
    def wants_page(self) -> bool:
        low = min(_PAGE, (self._cap + 1) // 2)
        return self._reading is None and self._horizon != _END and len(self._timers) < low

    def offer(self, timers: Iterable[Timer]) -> None:
        """Keep the newest version of each timer. Versions may come in any order."""
        for timer in timers:
            wake_us, serial, version = timer
            if known := self._by_serial.get(serial):
                if known[2] >= version:
                    continue
                self._timers.remove(self._by_serial.pop(serial))
            if wake_us == NEVER or not version or (wake_us, serial) > self._horizon:
                continue
            self._timers.add(timer)
            self._by_serial[serial] = timer
            if len(self._timers) > self._cap:
                wake_us, serial, _ = self._drop_last()
                self._horizon = (wake_us, serial - 1)

    def count_due(self, until_us: int) -> int:
        return self._timers.bisect_left((until_us + 1, 0, 0))

    def pop_due(self, until_us: int, limit: int) -> list[int]:
        """Remove and return the serials of the earliest timers, up to that time."""
        count = min(self.count_due(until_us), limit)
        serials = [serial for _, serial, _ in self._timers[:count]]
        del self._timers[:count]
        for serial in serials:
            del self._by_serial[serial]
        return serials

    def begin_page(self) -> PageRequest:
        after = int(self._horizon[0]), self._horizon[1]
        size = _FIRST_PAGE if self._horizon == _START else _PAGE
        self._reading = PageRequest(after, min(size, self._cap - len(self._timers)))
        self._horizon = _END
        return self._reading

    def finish_page(self, request: PageRequest, timers: list[Timer]) -> None:
        if request is not self._reading:
            return  # it was read before a rewind
        self._reading = None
        if len(timers) == request.limit:
            self._horizon = min(self._horizon, timers[-1][:2])
        while self._timers and self._timers[-1][:2] > self._horizon:
            self._drop_last()
        self.offer(timers)

    def rewind(self) -> None:
        """Forget everything, because the shards have changed or changes may have been missed."""
        self._timers.clear()
        self._by_serial.clear()
        self._horizon, self._reading = _START, None

    def _drop_last(self) -> Timer:
        timer = self._timers.pop()
        del self._by_serial[timer[1]]
        return timer
