"""Read the schedules that a recorder is about to change, and lock them, against pruning too."""

from collections.abc import Collection, Iterable

from dueline._ledger.connection import Ledger, as_json, numbers
from dueline._ledger.prepared import Prepared
from dueline._model.schedule import Schedule

_FIELDS = [name for name in Schedule.__struct_fields__ if name not in ("late_us", "error")]
_NOT_IN_HISTORY = {
    "wake_us": "null",
    "epoch": "null",
    "holds_id": "false",
    "stopped_by": "null",
    "leased": "false",
    "is_tick": "false",
    "has_turn": "false",
    "attempts_forgiven": "0",
    "deferrals": "0",
}
_LIVE = ", ".join(_FIELDS)
_ENDED = ", ".join(_NOT_IN_HISTORY.get(name, name) for name in _FIELDS)
_IDS = "array(select json_array_elements_text(%(ids)s))"


async def lock_by_serial(ledger: Ledger, serials: Iterable[int]) -> list[Schedule]:
    return await _lock(ledger, "serial = any(%(serials)s::bigint[])", serials=numbers(serials))


async def lock_with_holders(ledger: Ledger, serials: Iterable[int]) -> list[Schedule]:
    """These runs, and each series or task that has the id of one, and may await it."""
    wanted = numbers(serials)
    condition = """serial = any(%(serials)s::bigint[] || array(
        select serial from {ns}.schedules
        where holds_id and (repeat || '' is not null or role = 'task') and id = any(array(
            select id from {ns}.schedules
            where serial = any(%(serials)s::bigint[]) and not holds_id))))"""
    rows = await _lock(ledger, condition, serials=wanted)
    if any(row.stopped_by == "replace" for row in rows):
        # We may have waited for the very transaction that replaced it, and so not seen by what.
        rows = await _lock(ledger, condition, serials=wanted)
    if tasks := {row.id for row in rows if row.role == "task"}:
        # Only now that the task is ours can its runs no longer change.
        rows = [row for row in rows if row.id not in tasks]
        rows += await _lock(ledger, f"id = any({_IDS})", ids=as_json(tasks))
    return rows


async def lock_by_id(ledger: Ledger, ids: Collection[str]) -> list[Schedule]:
    if not ids:
        return []
    rows = await _lock(ledger, f"id = any({_IDS})", ids=as_json(ids))
    if any(row.has_runs for row in rows):
        # While we waited for a series or a task, it may have gained a run that we could not see.
        rows = await _lock(ledger, f"id = any({_IDS})", ids=as_json(ids))
    return rows


async def serials_with_tag(ledger: Ledger, tag: str) -> list[int]:
    rows = await ledger.fetch(
        """
        select array(select serial from {ns}.schedules
                     where tags is not null and tags @> array[%(tag)s] order by serial)
        """,
        tag=tag,
    )
    serials: list[int] = rows[0][0]
    return serials


async def _lock(ledger: Ledger, condition: str, **parameters: str) -> list[Schedule]:
    # Always in the order of serials, so that two recorders seldom deadlock. The `+ 0` keeps the
    # planner from walking the whole primary key to get that order.
    rows = await ledger.fetch(
        Prepared(
            f"select {_LIVE} from {{ns}}.schedules where {condition} order by serial + 0 for update"
        ),
        **parameters,
    )
    return [Schedule(*row) for row in rows]


async def latest_ended(ledger: Ledger, ids: Collection[str]) -> list[Schedule]:
    """Call this after locking the live ones, which may have been ending at that moment."""
    if not ids:
        return []
    rows = await ledger.fetch(
        f"""
        select {_ENDED} from {{ns}}.history where serial = any(array(
            select (select max(serial) from {{ns}}.history where id = wanted and series = 0)
            from unnest({_IDS}) wanted))
        for share
        """,
        ids=as_json(ids),
    )
    return [Schedule(*row) for row in rows]


async def ended_run(ledger: Ledger, schedule_id: str, run_id: str) -> Schedule | None:
    rows = await ledger.fetch(
        f"""
        select {_ENDED} from {{ns}}.history where id = %(id)s and run_id = %(run_id)s
        order by serial + 0 desc limit 1 for share
        """,
        id=schedule_id,
        run_id=run_id,
    )
    return Schedule(*rows[0]) if rows else None


async def last_failed_run(ledger: Ledger, series: Schedule) -> Schedule | None:
    rows = await ledger.fetch(
        f"""
        select {_ENDED} from {{ns}}.history
        where id = %(id)s and series = %(series)s and state || '' = 'failed'
        order by serial desc limit 1 for share
        """,
        id=series.id,
        series=series.serial,
    )
    return Schedule(*rows[0]) if rows else None
