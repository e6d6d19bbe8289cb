"""Figures for an overview. Each reads a bounded number of rows, however many there are."""

from collections.abc import Sequence
from typing import NamedTuple

from dueline._ledger.connection import Ledger
from dueline._ledger.read.sections import PUT_OFF, SENT, TIMERS
from dueline._ledger.statements import array, as_json

MOST_QUEUES = 100
_SAMPLE = 2_000


class Waits(NamedTuple):
    """Since when the oldest runs of a queue have been due."""

    sent_us: int | None = None
    parked_us: int | None = None
    parked: int = 0


async def falling_due(ledger: Ledger, edges_us: Sequence[int], most: int) -> list[int]:
    """How many runs fall due between each edge and the next, unless they wait for their key."""
    rows = await ledger.fetch(
        f"""
        set local enable_bitmapscan = off;
        select (select count(*) from (
            select from {{ns}}.schedules
            where {TIMERS} and wake_us >= from_us and wake_us < until_us
            union all
            select from {{ns}}.schedules
            where parked = 'queue' and wake_us >= from_us and wake_us < until_us
              and queue = any(array(select queue from {{ns}}.queues where queue >= ''))
            limit %(most)s) due)
        from unnest(%(starts)s::bigint[], %(ends)s::bigint[]) buckets (from_us, until_us)
        """,
        starts=array(edges_us[:-1]),
        ends=array(edges_us[1:]),
        most=most,
    )
    return [count for (count,) in rows]


async def queue_names(ledger: Ledger) -> list[str]:
    """The queues of the runs that are out, and of those that come next."""
    rows = await ledger.fetch(
        f"""
        set local enable_bitmapscan = off;
        with recursive sent (name) as (
            select '' union all
            select (select min(coalesce(queue, '')) from {{ns}}.schedules
                    where {SENT} and coalesce(queue, '') > name)
            from sent where name is not null)
        (select name from sent limit %(most)s)
        union
        (select queue from {{ns}}.schedules where {TIMERS} order by wake_us limit %(sample)s)
        """,
        most=MOST_QUEUES,
        sample=_SAMPLE,
    )
    return [name for (name,) in rows if name]


async def waits(ledger: Ledger, queues: Sequence[str], most: int) -> dict[str, Waits]:
    """A run that is sent again has not waited since it was due, so it counts from its last try."""
    rows = await ledger.fetch(
        f"""
        set local enable_bitmapscan = off;
        select name, (
            select min(since_us) from (
                select case when attempts = 0 then greatest(due_us, created_us) else (
                    select max(ended_us) from {{ns}}.failures where serial = s.serial) end
                from {{ns}}.schedules s where {SENT} and coalesce(queue, '') = name
                order by due_us limit 100) oldest (since_us)
        ), (
            select greatest(wake_us, created_us) from {{ns}}.schedules
            where parked = 'queue' and queue = name order by wake_us limit 1
        ), (
            select count(*) from (
                select from {{ns}}.schedules
                where parked = 'queue' and queue = name and wake_us <= (select {{now}})
                limit %(most)s) parked)
        from json_array_elements_text(%(queues)s) given (name)
        """,
        queues=as_json(queues),
        most=most,
    )
    return {row[0]: Waits(*row[1:]) for row in rows}


async def deferred(ledger: Ledger) -> list[tuple[str, str]]:
    """The activities, with their queues, of runs that a runner has handed back."""
    return await ledger.fetch(
        f"""
        select distinct activity, queue from (
            select activity, queue, deferrals, kind from {{ns}}.schedules where {PUT_OFF}
            order by due_us limit %(sample)s) oldest
        where deferrals > 0 and activity is not null and kind <> 'edge' order by 1, 2 limit 20
        """,
        sample=_SAMPLE,
    )


async def outbox(ledger: Ledger, most: int) -> int:
    [(count,)] = await ledger.fetch(
        "select count(*) from (select from {ns}.outbox order by number limit %(most)s) waiting",
        most=most,
    )
    return int(count)
