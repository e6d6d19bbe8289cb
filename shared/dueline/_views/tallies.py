"""How many runs ended, and how late they began. Only charts use it, so a crash may lose some."""

import bisect
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import accumulate

from dueline._base.durations import MILLISECOND

# The ledger stores a count for each bound, so they can never change. One more counts later runs.
LATE_BOUNDS_US = tuple(
    ms * MILLISECOND
    for ms in (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10_000, 60_000, 600_000)
)


@dataclass
class Tally:
    succeeded: int = 0
    failed: int = 0
    missed: int = 0
    late: list[int] = field(default_factory=lambda: [0] * (len(LATE_BOUNDS_US) + 1))

    def add(self, states: list[str], lates_us: Iterable[int]) -> None:
        self.succeeded += states.count("succeeded")
        self.failed += states.count("failed")
        self.missed += states.count("missed")
        for late_us in lates_us:
            self.late[bisect.bisect_left(LATE_BOUNDS_US, late_us)] += 1

    def late_us(self, share: float) -> int | None:
        """The lowest bound within which this share of the runs began, or else the highest bound."""
        totals = list(accumulate(self.late))
        if not totals[-1]:
            return None
        index = bisect.bisect_left(totals, share * totals[-1])
        return LATE_BOUNDS_US[min(index, len(LATE_BOUNDS_US) - 1)]
