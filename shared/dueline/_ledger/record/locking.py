"""Reads the rows that a recorder is about to change, and locks them, against pruning too."""

from collections.abc import Collection, Iterable
from typing import Any

import sqlalchemy as sa

from dueline._ledger import rows
from dueline._ledger.connection import Ledger
from dueline._ledger.prepared import Prepared
from dueline._ledger.statements import Statement, among, array, sql, unindexed
from dueline._ledger.tables import history, schedules
from dueline._model.schedule import Schedule

_live, _ended = schedules.c, history.c


def _select(table: sa.Table) -> sa.Select[Any]:
    """Every field of `Schedule`. The error is left out, since it can be long."""
    blank = {"late_us": sa.literal_column("0"), "error": sa.null()}
    fields = Schedule.__struct_fields__
    return sa.select(*(blank.get(name, rows.column(table, name)) for name in fields))


def _lock(condition: Any) -> Prepared:
    # Always in the order of serials, so that two recorders seldom deadlock.
    found = _select(schedules).where(condition)
    return Prepared(sql(found.order_by(unindexed(_live.serial)).with_for_update()))


def _lock_ended(*conditions: Any) -> sa.Select[Any]:
    return _select(history).where(*conditions).with_for_update(read=True)


_BY_SERIAL, _BY_ID = _lock(among(_live.serial, "serials")), _lock(among(_live.id, "ids"))
_WITH_HOLDERS = _lock(
    sa.literal_column("""serial = any(%(serials)s::bigint[] || array(
        select serial from {ns}.schedules
        where holds_id and kind || '' in ('series', 'task') and id = any(array(
            select id from {ns}.schedules
            where serial = any(%(serials)s::bigint[]) and not holds_id))))""")
)
_LATEST_ENDED = sql(
    _lock_ended(
        sa.literal_column("""serial = any(array(
            select (select max(serial) from {ns}.history
                    where id = wanted and coalesce(parent, 0) = 0)
            from unnest(%(ids)s::text[]) wanted))""")
    )
)


async def lock_by_serial(ledger: Ledger, serials: Iterable[int]) -> list[Schedule]:
    return await _fetch(ledger, _BY_SERIAL, serials=array(serials))


async def lock_by_id(ledger: Ledger, ids: Collection[str]) -> list[Schedule]:
    found = await _fetch(ledger, _BY_ID, ids=array(ids)) if ids else []
    if any(row.has_runs for row in found):
        # While we waited for a series or a task, it may have gained a run that we could not see.
        found = await _fetch(ledger, _BY_ID, ids=array(ids))
    return found


async def lock_with_holders(ledger: Ledger, serials: Iterable[int]) -> list[Schedule]:
    """These runs, the series and tasks that hold their ids, and all runs of those tasks."""
    wanted = array(serials)
    found = await _fetch(ledger, _WITH_HOLDERS, serials=wanted)
    if any(row.stopped_by == "replace" for row in found):
        # We may have waited for the very transaction that replaced it, and missed the new holder.
        found = await _fetch(ledger, _WITH_HOLDERS, serials=wanted)
    if tasks := {row.id for row in found if row.kind == "task"}:
        # A task's runs can change until the task itself is locked.
        found = [row for row in found if row.id not in tasks]
        found += await _fetch(ledger, _BY_ID, ids=array(tasks))
    return found


async def serials_with_tag(ledger: Ledger, tag: str) -> list[int]:
    serials: list[int] = await ledger.fetch_value(
        """
        select array(select serial from {ns}.schedules
                     where tags is not null and tags @> array[%(tag)s] order by serial)
        """,
        tag=tag,
    )
    return serials


async def latest_ended(ledger: Ledger, ids: Collection[str]) -> list[Schedule]:
    """Call this after locking the live rows, which may have been ending at that moment."""
    return await _fetch(ledger, _LATEST_ENDED, ids=array(ids)) if ids else []


async def ended_run(ledger: Ledger, schedule_id: str, run_id: str) -> Schedule | None:
    found = _lock_ended(_ended.id == schedule_id, _ended.run_id == run_id)
    return await _last(ledger, found, unindexed(_ended.serial))


async def last_failed_run(ledger: Ledger, series: Schedule) -> Schedule | None:
    is_its_run = (_ended.id == series.id) & (series.serial == rows.PARENT_OR_0)
    found = _lock_ended(is_its_run, unindexed(_ended.state) == "failed")
    return await _last(ledger, found, _ended.serial)


async def _last(
    ledger: Ledger, found: sa.Select[Any], order: sa.ColumnElement[int]
) -> Schedule | None:
    return next(iter(await _fetch(ledger, found.order_by(order.desc()).limit(1))), None)


async def _fetch(ledger: Ledger, statement: Statement, **parameters: str) -> list[Schedule]:
    return [Schedule(*row) for row in await ledger.fetch(statement, **parameters)]
