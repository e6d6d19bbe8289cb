"""Write down what a node made of the repeating schedules that fell due."""

from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from dueline._ledger.connection import Ledger, as_json, numbers
from dueline._ledger.dispatch.ownership import HELD_SLOTS, held
from dueline._ledger.prepared import Prepared
from dueline._model.series import Skip
from dueline._protocol.messages import Timer


class NewRun(msgspec.Struct, gc=False):
    serial: int  # of its series
    run_id: str
    due_us: int
    wake_us: int


class Advance(msgspec.Struct, gc=False):
    serial: int
    version: int  # as it was read
    repeat: str
    due_us: int | None  # None if no tick is left
    wake_us: int | None  # None if it has ended
    runs: list[NewRun]
    skips: list[Skip]


class _Series(msgspec.Struct, gc=False):
    """An advance without its lists, which the ledger reads much faster when they are flat."""

    serial: int
    version: int
    repeat: str
    due_us: int | None
    wake_us: int | None


@dataclass
class Ticked:
    timers: list[Timer]  # of the new runs, and of the series that go on
    advanced: set[int]


async def tick(ledger: Ledger, advances: list[Advance], epochs: Mapping[int, int]) -> Ticked:
    """Apply each advance whose series nobody has touched since it was read."""
    rows = await ledger.fetch(
        Prepared(
            f"""
        with held as materialized (
            select serial, version, id, slot, activity, queue, tags, options, payload, key,
                   expires_us
            from {{ns}}.schedules s
            where serial = any(%(serials)s::bigint[])
              and (slot in (select unnest({HELD_SLOTS}))) is true
            for update of s skip locked
        """
            + """
        ), given as materialized (
            select given.*, held.id, held.slot, held.activity, held.queue, held.tags, held.options,
                   held.payload, held.key, held.expires_us
            from json_to_recordset(%(rows)s) given (serial bigint, version bigint, repeat text,
                due_us bigint, wake_us bigint)
            join held using (serial, version)
        ), advanced as (
            update {ns}.schedules s
            set repeat = given.repeat, due_us = coalesce(given.due_us, s.due_us),
                wake_us = given.wake_us, version = s.version + 1
            from given
            where s.serial = any(%(serials)s::bigint[]) and s.serial = given.serial
              and given.wake_us is not null
            returning s.wake_us, s.serial, s.version
        ), gone as (
            delete from {ns}.schedules
            where serial = any(array(select serial from given where wake_us is null)) returning *
        ), ended as (
            insert into {ns}.history (serial, version, due_us, created_us, ended_us, dispatch,
                                      attempts, interruptions, slot, state, id, run_id, activity,
                                      queue, tags, options, payload, repeat, key)
            select serial, gone.version + 1, gone.due_us, created_us, {now}, 0, 0, 0, gone.slot,
                   'succeeded', gone.id, run_id, gone.activity, gone.queue, gone.tags, gone.options,
                   gone.payload, given.repeat, gone.key
            from gone join given using (serial)
        ), born as (
            insert into {ns}.schedules (serial, series, is_tick, holds_id, run_id, due_us, wake_us,
                                        created_us, id, slot, activity, queue, tags, options,
                                        payload, key, expires_us)
            select nextval('{ns}.serials'), serial, true, false, run.run_id, run.due_us,
                   run.wake_us, (select {now}), id, slot, activity, queue, tags, options, payload,
                   key, expires_us
            from given join json_to_recordset(%(runs)s)
                run (serial bigint, run_id text, due_us bigint, wake_us bigint) using (serial)
            on conflict do nothing
            returning wake_us, serial, version
        ), skipped as (
            insert into {ns}.skips (series, first_us, last_us, reason, ticks)
            select serial, first_us, last_us, reason, ticks
            from given join json_to_recordset(%(skips)s)
                skip (serial bigint, first_us bigint, last_us bigint, reason text, ticks bigint)
                using (serial)
            on conflict (series, first_us) do update
            set (last_us, reason, ticks) = (excluded.last_us, excluded.reason, excluded.ticks)
        )
        table advanced union all table born union all select null, serial, null from given
        """
        ),
        rows=as_json(
            [_Series(it.serial, it.version, it.repeat, it.due_us, it.wake_us) for it in advances]
        ),
        runs=as_json([run for it in advances for run in it.runs]),
        skips=as_json(
            [
                {"serial": it.serial} | msgspec.structs.asdict(skip)
                for it in advances
                for skip in it.skips
            ]
        ),
        serials=numbers(advance.serial for advance in advances),
        **held(epochs),
    )
    return Ticked(
        [row for row in rows if row[0] is not None], {row[1] for row in rows if row[0] is None}
    )
