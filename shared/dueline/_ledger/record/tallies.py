"""The tally of each minute."""

from dataclasses import fields

import sqlalchemy as sa

from dueline._base.durations import MINUTE
from dueline._ledger.connection import Ledger
from dueline._ledger.statements import NOW, as_json, insert_records, sql
from dueline._ledger.tables import tallies
from dueline._views.tallies import Tally

_COUNTS = [field.name for field in fields(Tally)]
_new = insert_records(tallies, _COUNTS, minute_us=NOW // MINUTE * MINUTE)
_sums = {name: tallies.c[name] + _new.excluded[name] for name in _COUNTS} | {
    "late": sa.text("""tallies.late || (
        select coalesce(jsonb_object_agg(
            key, value::bigint + coalesce((tallies.late -> key)::bigint, 0)), jsonb_build_object())
        from jsonb_each(excluded.late))""")
}
_ADD = "set local synchronous_commit = off;" + sql(
    _new.on_conflict_do_update(index_elements=["minute_us"], set_=_sums)
)


async def add(ledger: Ledger, tally: Tally) -> None:
    await ledger.fetch(_ADD, rows=as_json([tally]))
