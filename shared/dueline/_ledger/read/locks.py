"""Finds out who has locked one of the ledger's tables. Only a migration has a reason to."""

import contextlib
from collections.abc import AsyncIterator

from dueline._base.text import quoted
from dueline._ledger.connection import Conflict, Ledger
from dueline.errors import Unavailable

# A request that waits holds up everyone behind it, so the process that it waits for is to blame.
# Other users' sessions show no start, unless the reader has `pg_read_all_stats`.
_OLDEST = """
    select relname, culprit.pid, culprit.usename, culprit.application_name,
           extract(epoch from clock_timestamp() - culprit.xact_start)::bigint
    from pg_locks it
    join pg_class on pg_class.oid = it.relation
    join pg_stat_activity asker on asker.pid = it.pid
    join pg_stat_activity culprit on culprit.pid
        = case when granted then it.pid else coalesce((pg_blocking_pids(it.pid))[1], it.pid) end
    where it.database = (select oid from pg_database where datname = current_database())
      and relnamespace = to_regnamespace('{ns}') and relkind = 'r' and asker.usename is not null
      and mode in ('ShareLock', 'ShareRowExclusiveLock', 'ExclusiveLock', 'AccessExclusiveLock')
      and coalesce(asker.xact_start < clock_timestamp() - interval '0.9 s', true)
    order by granted desc, asker.xact_start, relname <> 'schedules' limit 1
"""


class Locked(Unavailable):
    """PostgreSQL answers, but a table is locked even against reading."""


async def describe(ledger: Ledger) -> str | None:
    """The oldest lock that stops writes to a table, unless the lock is only a moment old."""
    for table, pid, user, application, age_s in await ledger.fetch(_OLDEST):
        program = f", program {quoted(application)}" if application else ""
        age = "" if age_s is None else f", whose transaction began {age_s:,} s ago"
        return (
            f"The table `{table}` is locked by PostgreSQL's process {pid} "
            f"(user {quoted(user or '')}{program}){age}. Let that transaction finish, or end it "
            f"with `select pg_terminate_backend({pid})`."
        )
    return None


@contextlib.asynccontextmanager
async def naming_locks(ledger: Ledger, patience_s: float) -> AsyncIterator[None]:
    """A statement that waits this long for a lock raises `Locked`, which names the lock."""
    ledger.limit_lock_waits(patience_s)
    try:
        yield
    except Conflict as error:
        if lock := await describe(ledger):
            raise Locked(lock) from error
        raise
