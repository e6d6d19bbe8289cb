"""Commands that applications have committed, and that wait to be relayed."""

import contextlib
from collections.abc import AsyncIterator, Collection
from typing import NamedTuple

from dueline._base import limits
from dueline._ledger.connection import Ledger
from dueline._ledger.record import rejections
from dueline._ledger.statements import array

_BATCH_ROWS = 500
_BATCH_BYTES = 4 * limits.MIB


class Entry(NamedTuple):
    number: int
    message_id: str
    body: bytes


def channel(ledger: Ledger) -> str:
    """What `submit` notifies."""
    return f"{ledger.names.namespace}.outbox"


async def notify(ledger: Ledger) -> None:
    await ledger.fetch("select pg_notify(%(channel)s, '')", channel=channel(ledger))


async def last_number(ledger: Ledger) -> int:
    """The last that was given out, committed or not. It is 0 if the outbox was never used."""
    [(number,)] = await ledger.fetch(
        "select case when is_called then last_value else 0 end from {ns}.outbox_number_seq"
    )
    return int(number)


@contextlib.asynccontextmanager
async def turn(ledger: Ledger, most: int | None = None) -> AsyncIterator[list[Entry]]:
    """Yield the oldest entries, in a transaction that other relays wait for.

    There is no cursor, since a lower number may yet be committed.
    """
    async with ledger.transaction(
        """
        select pg_advisory_xact_lock(hashtext('dueline outbox'), hashtext('{ns}'));
        select number, message_id::text, convert_to(body, 'UTF8')
        from (
            select *, sum(octet_length(body)) over (order by number) - octet_length(body) as before
            from (select * from {ns}.outbox order by number limit %(rows)s) oldest
        ) sized
        where before < %(bytes)s order by number
        """,
        rows=most or _BATCH_ROWS,
        bytes=_BATCH_BYTES,
    ) as rows:
        yield [Entry(*row) for row in rows]


async def remove(ledger: Ledger, entries: Collection[Entry]) -> None:
    if entries:
        await ledger.fetch(
            "delete from {ns}.outbox where number = any(%(numbers)s::bigint[])",
            numbers=array(entry.number for entry in entries),
        )


async def reject(ledger: Ledger, entry: Entry, code: str, message: str) -> None:
    """Move it to the rejections, unless another relay has done so."""
    async with ledger.transaction(
        "delete from {ns}.outbox where number = %(number)s returning {now}", number=entry.number
    ) as removed:
        for (now_us,) in removed:
            rejection = rejections.Rejection(code, message, entry.body, message_id=entry.message_id)
            rejections.add(ledger, [rejection], now_us)
