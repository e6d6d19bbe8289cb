"""Runs that may not go yet are parked outside the index of timers, where they cost a node nothing.

A claim checks for itself whether a run may go, so parking is never needed for safety. What must
hold is that no parked run is forgotten:

- For a key, a run is parked only while its key's head is locked. Whoever then changes that head, or
  any other run of the key, unparks the first that waits. If it is not its turn, it is parked again.
- For a queue, the run's own node hears of it, and lets it through the queue's gate (see `queues`).
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from dueline._ledger.connection import Ledger, as_json, numbers
from dueline._ledger.dispatch.ownership import HELD_SLOTS, held
from dueline._protocol.messages import Timer

# The run that has the turn of the key `{key}`, or else the first in line.
HEAD = """coalesce(
    (select serial from {ns}.schedules turn where turn.key = {key} and has_turn),
    (select serial from {ns}.schedules line
     where line.key = {key} and repeat is null and state || '' <> 'paused'
     order by due_us, serial limit 1))"""
# Whether the queue of the row `s` holds it back. A time that the gate gave out is void once it is
# long past: that run would go together with later ones.
GATED = """(
    s.queue = any(array(select queue from {ns}.queues where paused))
    or s.queue = any(array(select queue from {ns}.queues where gap_us > 0))
       and (s.admitted is distinct from s.version or s.wake_us < (select {now}) - 1000000))"""


@dataclass
class Parked:
    serials: set[int] = field(default_factory=set)
    first_us: dict[str, int] = field(default_factory=dict)  # the earliest run of each queue


async def park(
    ledger: Ledger, serials: Collection[int], epochs: Mapping[int, int] | None = None
) -> Parked:
    """Park those of `serials` that must wait, unless they are locked. A node gives its `epochs`."""
    parameters: dict[str, Any] = {} if epochs is None else held(epochs)
    rows = await ledger.fetch(
        f"""
        with locked as materialized (
            select serial, version, key, key is not null and not has_turn as in_line,
                   {GATED} as gated
            from {{ns}}.schedules s
            where serial = any(%(serials)s::bigint[])
              and state || '' = 'scheduled' and parked is null and repeat || '' is null
              {"" if epochs is None else f"and slot = any({HELD_SLOTS})"}
            for update of s skip locked
        ), given as materialized (
            -- Not one that has changed since this statement began: the heads are as they were then.
            select * from locked join (
                select serial, version from {{ns}}.schedules
                where serial = any(%(serials)s::bigint[])) seen using (serial, version)
        ), heads as materialized (
            select serial, version, key from {{ns}}.schedules where serial = any(array(
                select {HEAD.replace("{key}", "keys.key")}
                from (select distinct key from given where in_line) keys))
        ), held as materialized (
            select serial, version from {{ns}}.schedules
            where serial = any(array(select serial from heads)) for share skip locked
        ), placed as materialized (
            select serial, case
                when in_line and serial not in (select serial from heads) then case
                    when key in (select key from heads join held using (serial, version))
                    then 'key' end
                when gated then 'queue' end as place
            from given
        )
        update {{ns}}.schedules s
        set parked = place, version = version + 1,
            wake_us = case when admitted = version then due_us else wake_us end
        from placed
        where s.serial = any(array(select serial from placed where place is not null))
          and s.serial = placed.serial
        returning s.serial, case when place = 'queue' then queue end, wake_us
        """,
        serials=numbers(serials),
        **parameters,
    )
    parked = Parked()
    for serial, queue, wake_us in rows:
        parked.serials.add(serial)
        if queue is not None:
            parked.first_us[queue] = min(int(wake_us), parked.first_us.get(queue, int(wake_us)))
    return parked


async def pass_turns(ledger: Ledger, keys: Collection[str]) -> list[tuple[int, Timer]]:
    """Unpark the first run that waits for each key. Return the slot and the timer of each."""
    if not keys:
        return []
    rows = await ledger.fetch(
        """
        with chosen as materialized (
            select serial from {ns}.schedules where serial = any(array(
                select (select serial from {ns}.schedules where key = wanted and parked = 'key'
                        order by due_us, serial limit 1)
                from json_array_elements_text(%(keys)s) wanted))
            order by serial + 0 for update
        )
        update {ns}.schedules set parked = null, version = version + 1
        where serial = any(array(table chosen)) and parked || '' = 'key'
        returning slot, wake_us, serial, version
        """,
        keys=as_json(keys),
    )
    return [(row[0], row[1:]) for row in rows]
