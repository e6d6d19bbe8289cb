"""The metrics in Prometheus's text format."""

from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from dueline._base.durations import SECOND
from dueline_services.monitoring import metrics
from dueline_services.monitoring.instruments import Counter, Gauge, Histogram

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_PROCESS = ProcessCollector(registry=None)


class Scrape:
    def __init__(self) -> None:
        """Copy every value. Call this on the event loop, and `text` on any thread."""
        every = metrics.ALL
        self._counters = [(it, dict(it.counts)) for it in every if isinstance(it, Counter)]
        self._gauges = [(it, it.read()) for it in every if isinstance(it, Gauge)]
        self._histograms = [
            (it, {labels: row.copy() for labels, row in it.rows.items()})
            for it in every
            if isinstance(it, Histogram)
        ]

    def text(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        yield from (family for family in self._families() if family.samples)
        yield from _PROCESS.collect()

    def _families(self) -> Iterator[Metric]:
        for instrument, values in (*self._counters, *self._gauges):
            kind = CounterMetricFamily if isinstance(instrument, Counter) else GaugeMetricFamily
            family = kind(instrument.name, instrument.help, labels=instrument.labels)
            for labels, value in values.items():
                family.add_metric(labels, value)
            yield family
        for histogram, rows in self._histograms:
            buckets = HistogramMetricFamily(histogram.name, histogram.help, labels=histogram.labels)
            bounds = [*(str(bound / SECOND) for bound in histogram.bounds_us), "+Inf"]
            for labels, (*counts, sum_us) in rows.items():
                totals = list(zip(bounds, accumulate(counts), strict=True))
                buckets.add_metric(labels, totals, sum_us / SECOND)
            yield buckets
