"""Runs that may not go yet are parked outside the index of timers, where they cost a node nothing.

A claim checks for itself whether a run may go, so parking is never needed for safety. What must
hold is that no parked run is forgotten:

- For a key, a run is parked only while the key's first run is locked. Whoever then changes any run
  of the key unparks the first that waits, which is parked again if its turn has not come.
- For a queue, the run's own node hears of it, and admits it in time (see `queues`).
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from dueline._ledger.connection import Ledger
from dueline._ledger.dispatch.eligibility import WAITS_FOR, first_for
from dueline._ledger.dispatch.ownership import HELD_SLOTS, held
from dueline._ledger.statements import array, as_json
from dueline._protocol.messages import Timer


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
            select serial, version from {{ns}}.schedules s
            where serial = any(%(serials)s::bigint[])
              and state || '' = 'scheduled' and parked is null and kind || '' <> 'series'
              {"" if epochs is None else f"and slot = any({HELD_SLOTS})"}
            for update of s skip locked
        ), waiting as materialized (
            -- Not a row that has changed since this statement began: the lines are as they were.
            select * from locked join (
                select serial, version, key, {WAITS_FOR} as place from {{ns}}.schedules s
                where serial = any(%(serials)s::bigint[])) seen using (serial, version)
        ), heads as materialized (
            select serial, version, key from {{ns}}.schedules where serial = any(array(
                select {first_for("keys.key")}
                from (select distinct key from waiting where place = 'key') keys))
        ), held as materialized (
            select serial, version from {{ns}}.schedules
            where serial = any(array(select serial from heads)) for share skip locked
        ), placed as materialized (
            select serial, place from waiting where place = 'queue'
               or place = 'key' and key in (select key from heads join held using (serial, version))
        )
        update {{ns}}.schedules s
        set parked = place, version = version + 1,
            wake_us = case when admitted = version then due_us else wake_us end
        from placed
        where s.serial = any(array(select serial from placed))
          and s.serial = placed.serial
        returning s.serial, case when place = 'queue' then queue end, wake_us
        """,
        serials=array(serials),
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
