"""How many runs ended, and how late they began. Only charts use it, so a crash may lose some."""

import bisect
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import accumulate

from dueline._base.durations import MILLISECOND

_DIGITS = 2  # of a lateness, which keeps a tally to 90 counts for each power of ten


@dataclass
class Tally:
    succeeded: int = 0
    failed: int = 0
    missed: int = 0
    late: dict[int, int] = field(default_factory=dict)  # how many runs, by lateness in ms

    def add(self, states: list[str], lates_us: Iterable[int]) -> None:
        self.succeeded += states.count("succeeded")
        self.failed += states.count("failed")
        self.missed += states.count("missed")
        for exact_ms, runs in Counter(late_us // MILLISECOND for late_us in lates_us).items():
            late_ms = round(exact_ms, _DIGITS - len(str(exact_ms))) if exact_ms > 0 else 1
            self.late[late_ms] = self.late.get(late_ms, 0) + runs

    def late_ms(self, share: float) -> int | None:
        """The lateness within which this share of the runs began."""
        if not self.late:
            return None
        lates_ms = sorted(self.late)
        totals = list(accumulate(self.late[late_ms] for late_ms in lates_ms))
        return lates_ms[bisect.bisect_left(totals, share * totals[-1])]
