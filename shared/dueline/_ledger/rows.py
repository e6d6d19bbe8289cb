"""The ways in which a row is read, is born from its parent, and moves to the history."""

from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql

from dueline._ledger.statements import insert_from, named
from dueline._ledger.tables import INHERITED, history, schedules


def column(table: sa.FromClause, name: str) -> sa.ColumnElement[Any]:
    """From either table. A column that only the other table has reads as null, false or 0."""
    if name in table.c:
        return table.c[name]
    other = schedules.c.get(name, history.c.ended_us)
    is_null = other.nullable or name not in schedules.c
    return sa.cast(sa.null() if is_null else sa.literal_column("0"), other.type).label(name)


def insert_runs(
    parents: sa.FromClause, runs: sa.FromClause, *where: Any, **more: Any
) -> postgresql.Insert:
    """Insert `runs`, each of which inherits from the one of `parents` that is its `parent`."""
    values = {name: parents.c[name] for name in INHERITED} | dict(runs.c.items()) | more
    return insert_from(
        schedules, values | {"holds_id": sa.false()}, parents.c.serial == runs.c.parent, *where
    )


def move(deleted: sa.FromClause, table: sa.Table, *where: Any, **changed: Any) -> postgresql.Insert:
    """Insert the rows that were deleted from the other table, with the columns in `changed`."""
    kept = {name: column for name, column in deleted.c.items() if name in table.c}
    return insert_from(table, kept | changed, *where)


def delete(table: sa.Table, *where: Any, also: Iterable[Any] = ()) -> sa.CTE:
    """Gives the rows for `move`."""
    shared = named(table, (it.name for it in history.c if it.name in schedules.c))
    return sa.delete(table).where(*where).returning(*shared, *also).cte("deleted")
