"""The delayed exchanges, and the allow-list."""

from collections.abc import Collection

import msgspec
import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from dueline._commands.exchanges import DelayedExchange, Exchanges
from dueline._ledger.connection import Ledger
from dueline._ledger.statements import among, array, named, or_update, sql
from dueline._ledger.tables import allowed_exchanges, delayed_exchanges, schedules

_delayed = sa.func.json_build_array(*named(delayed_exchanges, DelayedExchange.__struct_fields__))
_READ = "set local enable_seqscan = on;" + sql(
    sa.select(
        sa.func.array(sa.select(_delayed).order_by(delayed_exchanges.c.name).scalar_subquery()),
        sa.func.array(sa.select(allowed_exchanges.c.name).scalar_subquery()),
    )
)
_MESSAGES = sql(
    sa.select(schedules.c.id).where(among(schedules.c.serial, "serials")).filter_by(activity=None)
)


async def read(ledger: Ledger) -> Exchanges:
    [(delayed, allowed)] = await ledger.fetch(_READ)
    return Exchanges({row[0]: DelayedExchange(*row) for row in delayed}, frozenset(allowed))


async def save_delayed(ledger: Ledger, exchange: DelayedExchange) -> None:
    await ledger.fetch(or_update(insert(delayed_exchanges).values(msgspec.to_builtins(exchange))))


async def ids_of_messages(ledger: Ledger, serials: Collection[int]) -> set[str]:
    """Of those live schedules, the ones that publish a message and run no activity."""
    found = await ledger.fetch(_MESSAGES, serials=array(serials)) if serials else []
    return {schedule_id for (schedule_id,) in found}


async def allow(ledger: Ledger, names: Collection[str]) -> None:
    new = insert(allowed_exchanges).values([(name,) for name in names])
    await ledger.fetch(new.on_conflict_do_nothing())


async def disallow(ledger: Ledger, names: Collection[str]) -> None:
    await ledger.fetch(sa.delete(allowed_exchanges).where(allowed_exchanges.c.name.in_(names)))
