"""Turns the repeating schedules that have fallen due into runs, which are then claimed as usual."""

import asyncio
import time

from dueline._base.log import log
from dueline._ledger.dispatch.claims import MAX_AHEAD_US, DueSeries
from dueline._ledger.dispatch.ticks import Advance, NewRun
from dueline._model.schedule import run_id_within
from dueline._model.series import decode_series
from dueline._rules.ticks import advance

_MOST_RUNS = 2_000
_BETWEEN_PAUSES_S = 0.005
_MOST_WORK_S = 0.2
_AFTER_A_BUG_US = 60_000_000


async def plan(due: list[DueSeries], now_us: int) -> list[Advance]:
    """Advance as many series as fit one statement. The rest can be claimed again at once."""
    advances, runs = [], 0
    began, pause_at = time.process_time(), time.monotonic() + _BETWEEN_PAUSES_S
    for each in due:
        advances.append(_advance(each, now_us))
        runs += len(advances[-1].runs)
        if runs >= _MOST_RUNS:
            break
        if time.monotonic() > pause_at:
            if time.process_time() > began + _MOST_WORK_S:
                break
            await asyncio.sleep(0)  # claimed runs may be due for sending
            pause_at = time.monotonic() + _BETWEEN_PAUSES_S
    return advances


def _advance(due: DueSeries, now_us: int) -> Advance:
    try:
        series = decode_series(due.repeat)
        step = advance(series, due.id, due.wake_us, now_us, now_us + MAX_AHEAD_US, busy=due.busy)
    except Exception:  # such as a missing time zone. One series must not stop the others.
        log.exception("the ticks of %r cannot be worked out; trying again in a minute", due.id)
        return Advance(due.serial, due.version, due.repeat, None, now_us + _AFTER_A_BUG_US, [], [])
    runs = [
        NewRun(due.serial, run_id_within(due.run_id, tick), tick, out_us)
        for tick, out_us in step.runs
    ]
    return Advance(
        due.serial, due.version, series.encode(), series.upcoming_us, step.wake_us, runs, step.skips
    )
