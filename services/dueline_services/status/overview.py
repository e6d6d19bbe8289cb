"""The counts and charts of the overview."""

from dueline._base.durations import HOUR, MINUTE
from dueline._base.times import format_time
from dueline._ledger import Ledger
from dueline._ledger.dispatch import claims
from dueline._ledger.read import ONE_INSTANT, search, stats
from dueline._views.cluster import MOST, Bucket, Figures, Minute
from dueline._views.filters import STATES
from dueline._views.tallies import Tally
from dueline_services.status import forecast

NO_FIGURES = Figures(now=None, counts=None, minutes=[], next_hour=[], next_day=[])


async def read(ledger: Ledger, minutes: int) -> Figures:
    now_us = await claims.clock(ledger)
    first_us = (now_us // MINUTE - minutes + 1) * MINUTE
    tallied = await stats.tallies_since(ledger, first_us)
    return {
        "now": format_time(now_us),
        "counts": {it: await search.count_state(ledger, it, MOST) for it in STATES},
        "minutes": [
            _minute(at_us, tallied.get(at_us, Tally()))
            for at_us in range(first_us, now_us + 1, MINUTE)
        ],
        "next_hour": await _buckets(ledger, range(now_us, now_us + HOUR + 1, 5 * MINUTE)),
        "next_day": await _buckets(ledger, range(now_us, now_us + 24 * HOUR + 1, HOUR)),
    }


def _minute(at_us: int, tally: Tally) -> Minute:
    p50, p99 = tally.late_ms(0.5), tally.late_ms(0.99)
    return Minute(format_time(at_us), tally.succeeded, tally.failed, tally.missed, p50, p99)


async def _buckets(ledger: Ledger, edges_us: range) -> list[Bucket]:
    async with ledger.transaction(ONE_INSTANT):
        rows = await stats.falling_due(ledger, edges_us, MOST + 1)
        series = await stats.series_due(ledger, edges_us[-1], MOST + 1)
    return forecast.buckets(edges_us, rows, series)
