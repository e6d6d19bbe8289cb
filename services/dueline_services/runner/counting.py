"""A runner's metrics. Only the app's own activities get a label: producers can name any."""

from collections.abc import Iterable

from dueline.formats import Kind, Outcome, Pace
from dueline_services.monitoring import metrics

_UNKNOWN = "(unknown)"


def begin(activities: Iterable[str]) -> None:
    metrics.WORKERS_LOST.expect()
    metrics.ACTIVITY_OUTCOMES.expect(_UNKNOWN, Kind.DEFERRED.value)
    for activity in activities:
        for kind in (Kind.SUCCEEDED, Kind.FAILED):
            metrics.ACTIVITY_OUTCOMES.expect(activity, kind.value)


def settled(activity: str | None, outcomes: list[Outcome], pace: Pace | None) -> None:
    """The runs of a pack are timed together, so each counts as their mean."""
    label, counts = activity or _UNKNOWN, metrics.ACTIVITY_OUTCOMES.counts
    for outcome in outcomes:
        counts[label, outcome.kind.value] += 1
    if pace:
        mean_us = pace.total_us // pace.attempts
        metrics.ACTIVITY_DURATION.observe([mean_us], label, times=pace.attempts)
