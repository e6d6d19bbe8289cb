"""A runner's metrics. Unknown activities share one label, since a client can send any name."""

import itertools
from collections.abc import Iterable
from operator import attrgetter

from dueline._protocol.messages import Kind, Outcome, Pace
from dueline_services.monitoring import metrics

_UNKNOWN = "(unknown)"


def expect(activities: Iterable[str]) -> None:
    metrics.WORKERS_LOST.expect()
    metrics.ACTIVITY_OUTCOMES.expect(_UNKNOWN, Kind.DEFERRED.value)
    for activity in activities:
        for kind in (Kind.SUCCEEDED, Kind.FAILED):
            metrics.ACTIVITY_OUTCOMES.expect(activity, kind.value)


def count(activity: str | None, outcomes: list[Outcome], pace: Pace | None) -> None:
    """Count outcomes. A pack is timed as a whole, so each of its runs gets the mean duration."""
    label, counts = activity or _UNKNOWN, metrics.ACTIVITY_OUTCOMES.counts
    for kind, alike in itertools.groupby(outcomes, attrgetter("kind")):
        counts[label, kind.value] += len(list(alike))
    if pace:
        mean_us = pace.total_us // pace.attempts
        metrics.ACTIVITY_DURATION.observe([mean_us], label, times=pace.attempts)
