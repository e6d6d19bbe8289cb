"""Read every live row as it was at one instant."""

from collections.abc import AsyncIterator

from dueline import limits
from dueline.exports import Live
from dueline.ledger.connection import Ledger

_PAGE_ROWS = 2_000
_PAGE_BYTES = 8 * limits.MIB


async def snapshot(ledger: Ledger) -> AsyncIterator[tuple[int, list[Live]]]:
    """Pages in order of arrival, each with the number of rows in all.

    It is one transaction, which locks no row. The caller must not dawdle between pages.
    """
    first = """
        set transaction isolation level repeatable read, read only;
        set local idle_in_transaction_session_timeout = '60s';
        select count(*) from {ns}.schedules
    """
    async with ledger.transaction(first) as [(total,)]:
        after = -1
        while rows := await ledger.fetch(
            f"""
            select {", ".join(Live.__struct_fields__)} from (
                select *, sum(size) over (order by serial) - size as bytes_before from (
                    select *, octet_length(payload) + octet_length(terms) as size
                    from {{ns}}.schedules where serial > %(after)s order by serial limit %(rows)s
                ) page
            ) measured where bytes_before < %(bytes)s order by serial
            """,
            after=after,
            rows=_PAGE_ROWS,
            bytes=_PAGE_BYTES,
        ):
            page = [Live(*row) for row in rows]
            after = page[-1].serial
            yield total, page
