"""Reads everything that is live, as it was at one instant."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass

import sqlalchemy as sa

from dueline._base import limits
from dueline._commands.exports import Live
from dueline._ledger import tables
from dueline._ledger.connection import Ledger, Row
from dueline._ledger.dispatch.eligibility import COVERS
from dueline._ledger.read import ONE_INSTANT, records

_PAGE_ROWS = 2_000
_PAGE_BYTES = 8 * limits.MIB
# A row that an unfinished cancel covers is as good as ended.
_IS_SWEPT = f"""tags is not null and (
    select count(*) > 0 from (select it.*) s, {{ns}}.sweeps sweep where {COVERS})"""
_PAGE = f"""
    select {", ".join(Live.__struct_fields__)} from (
        select *, sum(octet_length(payload) + octet_length(options))
            over (order by serial rows between unbounded preceding and 1 preceding) as bytes_before
        from ({records.select(Live, tables.schedules)}
              where serial > %(after)s and not ({_IS_SWEPT}) order by serial limit %(rows)s) page
    ) measured where coalesce(bytes_before, 0) < %(bytes)s order by serial
"""


@dataclass(frozen=True)
class Export:
    ledger: Ledger
    rows: int

    async def queues(self) -> list[Row]:
        it = tables.queues.c
        return await self.ledger.fetch(sa.select(it.queue, it.paused, it.rate).order_by(it.queue))

    async def pages(self) -> AsyncIterator[list[Live]]:
        """In order of arrival. A page is cut short where payloads are large."""
        after = -1
        while rows := await self.ledger.fetch(
            _PAGE, after=after, rows=_PAGE_ROWS, bytes=_PAGE_BYTES
        ):
            page = [Live(*row) for row in rows]
            after = page[-1].serial
            yield page


@contextlib.asynccontextmanager
async def snapshot(ledger: Ledger) -> AsyncIterator[Export]:
    """One transaction. It locks no row but delays vacuum, so never wait on a pipe inside it."""
    first = ONE_INSTANT + "select count(*) from {ns}.schedules"
    async with ledger.transaction(first) as [(rows,)]:
        yield Export(ledger, rows)
