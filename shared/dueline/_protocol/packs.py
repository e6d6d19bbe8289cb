"""How many runs of an activity may share a work message."""

from collections.abc import Iterable

from dueline._base.durations import MILLISECOND
from dueline._protocol.messages import Pace

_WORK_US = 10 * MILLISECOND
_MOST_RUNS = 256


def pack_sizes(paces: Iterable[Pace]) -> dict[str, int]:
    """A few milliseconds of work. Sizes are powers of two, so that noise seldom changes them."""
    totals: dict[str, tuple[int, int]] = {}
    for pace in paces:
        attempts, total_us = totals.get(pace.activity, (0, 0))
        totals[pace.activity] = attempts + pace.attempts, total_us + pace.total_us
    return {
        activity: min(
            1 << max((_WORK_US * attempts // (total_us + 1)).bit_length() - 1, 0), _MOST_RUNS
        )
        for activity, (attempts, total_us) in totals.items()
    }
