"""The tally of each minute."""

from dueline._base.durations import MINUTE
from dueline._ledger.connection import Ledger, numbers
from dueline._views.tallies import Tally


async def add(ledger: Ledger, tally: Tally) -> None:
    await ledger.fetch(
        """
        set local synchronous_commit = off;
        insert into {ns}.tallies as t
        values ({now} / %(minute)s * %(minute)s, %(succeeded)s, %(failed)s, %(missed)s, %(late)s)
        on conflict (minute_us) do update
        set succeeded = t.succeeded + excluded.succeeded, failed = t.failed + excluded.failed,
            missed = t.missed + excluded.missed,
            late = array(select old + new from unnest(t.late, excluded.late) pairs (old, new))
        """,
        minute=MINUTE,
        succeeded=tally.succeeded,
        failed=tally.failed,
        missed=tally.missed,
        late=numbers(tally.late),
    )


async def since(ledger: Ledger, since_us: int) -> dict[int, Tally]:
    """By the start of each minute in which a run ended."""
    rows = await ledger.fetch(
        """
        select minute_us, succeeded, failed, missed, late from {ns}.tallies
        where minute_us >= %(since_us)s order by minute_us
        """,
        since_us=since_us,
    )
    return {row[0]: Tally(*row[1:]) for row in rows}
