"""The counts and charts of the overview."""

from dueline._base.durations import HOUR, MILLISECOND, MINUTE
from dueline._base.times import format_time
from dueline._ledger import Ledger
from dueline._ledger.dispatch import claims
from dueline._ledger.read import gauges, searching
from dueline._ledger.record import tallies
from dueline._views.filters import STATES, Filter
from dueline._views.schedules import View
from dueline._views.tallies import Tally
from dueline_services.status.snapshot import MOST

# Each state and each bucket is counted to here, and the rows may lie on as many pages.
_MOST_OF_EACH = 5_000


async def count(ledger: Ledger, wanted: Filter, seconds: float) -> View:
    found = await searching.find(ledger, wanted, MOST + 1, seconds)
    return {"count": min(len(found.serials), MOST), "more": found.rest is not None}


async def read(ledger: Ledger, minutes: int) -> View:
    now_us = await claims.clock(ledger)
    first_us = (now_us // MINUTE - minutes + 1) * MINUTE
    tallied = await tallies.since(ledger, first_us)
    return {
        "now": format_time(now_us),
        "counts": {it: await _count_state(ledger, it) for it in STATES},
        "minutes": [
            _minute(at_us, tallied.get(at_us, Tally()))
            for at_us in range(first_us, now_us + 1, MINUTE)
        ],
        "next_hour": await _buckets(ledger, range(now_us, now_us + HOUR + 1, 5 * MINUTE)),
        "next_day": await _buckets(ledger, range(now_us, now_us + 24 * HOUR + 1, HOUR)),
    }


async def _count_state(ledger: Ledger, state: str) -> View:
    number, more = await searching.count_state(ledger, state, _MOST_OF_EACH)
    return {"count": number, "more": more}


def _minute(at_us: int, tally: Tally) -> View:
    late = {"late_p50_ms": tally.late_us(0.5), "late_p99_ms": tally.late_us(0.99)}
    return {
        "at": format_time(at_us),
        "succeeded": tally.succeeded,
        "failed": tally.failed,
        "missed": tally.missed,
    } | {name: late_us and late_us // MILLISECOND for name, late_us in late.items()}


async def _buckets(ledger: Ledger, edges_us: range) -> list[View]:
    counts = await gauges.falling_due(ledger, edges_us, _MOST_OF_EACH + 1)
    return [
        {
            "from": format_time(from_us),
            "until": format_time(from_us + edges_us.step),
            "count": min(due, _MOST_OF_EACH),
            "more": due > _MOST_OF_EACH,
        }
        for from_us, due in zip(edges_us, counts, strict=False)
    ]
