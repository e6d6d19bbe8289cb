"""The delayed exchanges, and the allow-list."""

from collections.abc import Collection

from dueline._commands.exchanges import DelayedExchange, Exchanges
from dueline._ledger.connection import Ledger, numbers


async def read(ledger: Ledger) -> Exchanges:
    [(delayed, allowed)] = await ledger.fetch(
        """
        set local enable_seqscan = on;
        select array(select json_build_array(name, destination, destination_type, removed)
                     from {ns}.delayed_exchanges order by name),
               array(select name from {ns}.allowed_exchanges)
        """
    )
    return Exchanges({row[0]: DelayedExchange(*row) for row in delayed}, frozenset(allowed))


async def save_delayed(ledger: Ledger, exchange: DelayedExchange) -> None:
    await ledger.fetch(
        """
        insert into {ns}.delayed_exchanges (name, destination, destination_type, removed)
        values (%(name)s, %(destination)s, %(destination_type)s, %(removed)s)
        on conflict (name) do update
        set (destination, destination_type, removed)
          = (excluded.destination, excluded.destination_type, excluded.removed)
        """,
        name=exchange.name,
        destination=exchange.destination,
        destination_type=exchange.destination_type,
        removed=exchange.removed,
    )


async def ids_of_messages(ledger: Ledger, serials: Collection[int]) -> set[str]:
    """Of those live schedules, the ones that publish a message and run no activity."""
    if not serials:
        return set()
    rows = await ledger.fetch(
        """
        select id from {ns}.schedules
        where serial = any(%(serials)s::bigint[]) and activity is null
        """,
        serials=numbers(serials),
    )
    return {schedule_id for (schedule_id,) in rows}


async def allow(ledger: Ledger, names: Collection[str]) -> None:
    await ledger.fetch(
        """
        insert into {ns}.allowed_exchanges select unnest(%(names)s::text[])
        on conflict do nothing
        """,
        names=list(names),
    )


async def disallow(ledger: Ledger, names: Collection[str]) -> None:
    await ledger.fetch(
        "delete from {ns}.allowed_exchanges where name = any(%(names)s::text[])", names=list(names)
    )
