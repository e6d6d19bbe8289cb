"""The tally of each minute."""

from dataclasses import asdict

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from dueline._base.durations import MINUTE
from dueline._ledger.connection import Ledger
from dueline._ledger.statements import NOW, with_values
from dueline._ledger.tables import tallies
from dueline._views.tallies import Tally

_LATE = "array(select old + new from unnest(tallies.late, excluded.late) pairs (old, new))"


async def add(ledger: Ledger, tally: Tally) -> None:
    counts = asdict(tally)
    new = insert(tallies).values(minute_us=NOW // MINUTE * MINUTE, **counts)
    sums = {name: tallies.c[name] + new.excluded[name] for name in counts} | {
        "late": sa.text(_LATE)
    }
    text, values = with_values(new.on_conflict_do_update(index_elements=["minute_us"], set_=sums))
    await ledger.fetch(f"set local synchronous_commit = off; {text}", **values)
