"""Counters, histograms and gauges as plain numbers, with no lock: they are on every run's path."""

import contextlib
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

Labels = tuple[str, ...]
Values = Mapping[Labels, float]


@dataclass
class Instrument:
    name: str
    help: str
    labels: Labels = ()
    is_served: ClassVar[bool] = False  # whether this process has a metrics port


@dataclass
class Counter(Instrument):
    counts: defaultdict[Labels, int] = field(default_factory=lambda: defaultdict(int))

    def add(self, *labels: str, count: int = 1) -> None:
        self.counts[labels] += count

    def expect(self, *labels: str) -> None:
        """Start a series at zero. Prometheus sees no increase in a series that starts at one."""
        self.add(*labels, count=0)


@dataclass
class Histogram(Instrument):
    bounds_us: Sequence[int] = ()
    # A count for each bound, one for all above, and last the sum.
    rows: dict[Labels, list[int]] = field(default_factory=dict)

    def observe(self, values_us: Iterable[int], *labels: str, times: int = 1) -> None:
        bounds = self.bounds_us
        row = self.rows.get(labels) or self.rows.setdefault(labels, [0] * (len(bounds) + 2))
        for value in values_us:
            row[bisect_left(bounds, value)] += times
            if value > 0:  # two machines' clocks can make it negative
                row[-1] += value * times

    def expect(self, *labels: str) -> None:
        self.observe((), *labels)


@dataclass
class Gauge(Instrument):
    """Reads its sources only when scraped, and has no value while it has no source."""

    sources: list[Callable[[], Values | float]] = field(default_factory=list)

    @contextlib.contextmanager
    def reading(self, source: Callable[[], Values | float]) -> Iterator[None]:
        self.sources.append(source)
        try:
            yield
        finally:
            self.sources.remove(source)

    def read(self) -> Values:
        values: dict[Labels, float] = {}
        for source in self.sources:
            value = source()
            values |= value if isinstance(value, Mapping) else {(): value}
        return values
