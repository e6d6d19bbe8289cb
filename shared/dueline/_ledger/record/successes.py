"""Ends the runs that simply succeeded, which are most, at half the cost of settling them.

It writes exactly what `dueline._rules.outcomes.settle` would, and leaves all else to that.
"""

import contextlib
from collections import Counter

import msgspec

from dueline._ledger.connection import Conflict, Ledger, Refused, column
from dueline._ledger.prepared import Prepared
from dueline._protocol.messages import Kind, Outcome


class Succeeded(msgspec.Struct, gc=False):
    serial: int
    id: str
    late_us: int  # of a first attempt, and else 0


# It takes its locks in no order, so it gives way well before anyone is taken to be deadlocked.
_END = Prepared("""
    set local lock_timeout = '200ms';
    with gone as (
        delete from {ns}.schedules s
        using unnest(%(serials)s::bigint[], %(run_ids)s::text[], %(starts)s::bigint[])
            given (serial, run_id, started_us)
        where s.serial = any(%(serials)s::bigint[]) and s.serial = given.serial
          and s.run_id = given.run_id and state = 'dispatched' and epoch is not null
          and holds_id and series = 0 and num_nonnulls(key, role, repeat) = 0
        returning s.serial, version, due_us, created_us, given.started_us, dispatch, attempts,
                  slot, id, s.run_id, activity, queue, tags, options, payload)
    insert into {ns}.history (serial, version, due_us, created_us, started_us, ended_us, dispatch,
                              attempts, interruptions, slot, state, id, run_id, activity, queue,
                              tags, options, payload)
    select serial, version + 1, due_us, created_us, started_us, (select {now}), dispatch,
           attempts + 1, 0, slot, 'succeeded', id, run_id, activity, queue, tags, options, payload
    from gone
    returning serial, id, case when attempts = 1 and started_us > 0
                               then started_us - greatest(due_us, created_us) else 0 end
    """)


async def end_plain(
    ledger: Ledger, outcomes: list[Outcome]
) -> tuple[list[Succeeded], list[Outcome]]:
    """Return the runs that it ended, and the outcomes that are left. It commits by itself."""
    mentions = Counter([outcome.ticket.serial for outcome in outcomes])
    plain = [
        it
        for it in outcomes
        if it.kind is Kind.SUCCEEDED and not it.ticket.awaited and mentions[it.ticket.serial] == 1
    ]
    ended: list[Succeeded] = []
    if plain:
        with contextlib.suppress(Conflict, Refused):
            rows = await ledger.fetch(
                _END,
                serials=column([it.ticket.serial for it in plain]),
                run_ids=column([it.ticket.run_id for it in plain]),
                starts=column([it.started_us for it in plain]),
            )
            ended = [Succeeded(*row) for row in rows]
    serials = {run.serial for run in ended}
    return ended, [outcome for outcome in outcomes if outcome.ticket.serial not in serials]
