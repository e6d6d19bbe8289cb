"""Read everything that is live, as it was at one instant."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass

from dueline._base import limits
from dueline._commands.exports import Live
from dueline._ledger.connection import Ledger, Row

_FIELDS = [name for name in Live.__struct_fields__ if name != "late_us"]
_PAGE_ROWS = 2_000
_PAGE_BYTES = 8 * limits.MIB


@dataclass(frozen=True)
class Snapshot:
    ledger: Ledger
    rows: int

    async def queues(self) -> list[Row]:
        """Each one's name, whether it is paused, and its rate."""
        return await self.ledger.fetch("select queue, paused, rate from {ns}.queues order by queue")

    async def pages(self) -> AsyncIterator[list[Live]]:
        """In order of arrival. A page is cut short where payloads are large."""
        after = -1
        while rows := await self.ledger.fetch(
            f"""
            select {", ".join(_FIELDS)} from (
                select *, sum(size) over (order by serial) - size as bytes_before from (
                    select *, octet_length(payload) + octet_length(options) as size,
                           case when kind = 'task' then (
                               select task from {{ns}}.tasks where tasks.serial = s.serial
                           ) end as task,
                           case when kind = 'task' then (
                               select (select graph from {{ns}}.workflows
                                       where name = workflow and workflows.version = tasks.version)
                               from {{ns}}.tasks where tasks.serial = s.serial) end as graph
                    from {{ns}}.schedules s where serial > %(after)s order by serial limit %(rows)s
                ) page
            ) measured where bytes_before < %(bytes)s order by serial
            """,
            after=after,
            rows=_PAGE_ROWS,
            bytes=_PAGE_BYTES,
        ):
            page = [Live(**dict(zip(_FIELDS, row, strict=True))) for row in rows]
            after = page[-1].serial
            yield page


@contextlib.asynccontextmanager
async def snapshot(ledger: Ledger) -> AsyncIterator[Snapshot]:
    """One transaction. It locks no row but holds back vacuum, so never wait on a pipe inside it."""
    first = """
        set transaction isolation level repeatable read, read only;
        set local idle_in_transaction_session_timeout = '60s';
        select count(*) from {ns}.schedules
    """
    async with ledger.transaction(first) as [(rows,)]:
        yield Snapshot(ledger, rows)
