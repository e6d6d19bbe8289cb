"""The records of sweeps, and the replies that wait for them. See `dueline._rules.apply.sweeps`."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from dueline._ledger.connection import Ledger
from dueline._ledger.dispatch import ownership
from dueline._ledger.dispatch.eligibility import COVERS
from dueline._ledger.record.locking import has_tag
from dueline._ledger.statements import NOW, array
from dueline._ledger.tables import held_replies, sweeps
from dueline._rules.commands.cancel import Cancelled
from dueline._rules.store import Covered

# Steps and batches of commands take turns on this lock, in the order in which they asked.
TAKE_TURN = "select pg_advisory_xact_lock(hashtext('dueline sweeps'), hashtext('{ns}'))"

_ROWS_A_STEP = 2_000
_ROWS_LOOKED_AT = 20_000
_TAGS_AT_ONCE = 100
_FEW_ROWS = 5  # so many for each command are work in proportion to the message's size
_TAKE_OVER_US = 2_000_000

_COUNT = f"""
    select tag, (select count(*) from (
        select from {{ns}}.schedules where {has_tag("tag")} limit %(most)s) tagged) as size
    from unnest(%(tags)s::text[]) tag"""
_BEGIN = f"""
    insert into {{ns}}.sweeps (number, tag, is_huge)
    select nextval('{{ns}}.serials'), tag, size = %(most)s from ({_COUNT}) counted
    returning number"""


class LedgerSweeps:
    """For one transaction."""

    def __init__(self, ledger: Ledger, *, any_unfinished: bool) -> None:
        self._ledger = ledger
        self._any_unfinished = any_unfinished
        self.reload_revision = 0

    async def too_large(self, tags: Sequence[str], most_rows: int) -> set[str]:
        """The tags that must be swept, so that the others have about this many rows in all."""
        distinct, large = list(dict.fromkeys(tags)), set()
        left = most_rows + _FEW_ROWS * len(distinct)
        for start in range(0, len(distinct), _TAGS_AT_ONCE):
            some = array(distinct[start : start + _TAGS_AT_ONCE])
            for tag, count in await self._ledger.fetch(_COUNT, tags=some, most=left + 1):
                if count > left:
                    large.add(tag)
                else:
                    left -= count
        return large

    async def begin(self, tag: str) -> int:
        """Return the sweep's number. It covers the rows up to that serial, and their runs."""
        self._any_unfinished = True
        # So that nodes drop the timers that it covers, and every recorder hears of it.
        self.reload_revision = self.reload_revision or await ownership.ask_for_reload(self._ledger)
        return int(await self._ledger.fetch_value(_BEGIN, tags=array([tag]), most=_ROWS_LOOKED_AT))

    async def covering(self, ids: Collection[str]) -> list[Covered]:
        if not (self._any_unfinished and ids):
            return []
        found = await self._ledger.fetch(
            f"""
            {TAKE_TURN};
            select unnest(array(select number from {{ns}}.sweeps sweep where {COVERS})), serial, id
            from {{ns}}.schedules s where id = any(%(ids)s::text[]) and tags is not null
            """,
            ids=array(ids),
        )
        return [Covered(*row) for row in found]

    def count(self, number: int, done: Cancelled) -> None:
        self._ledger.write(
            sa.update(sweeps)
            .filter_by(number=number)
            .values(count=sweeps.c["count"] + done.count)
            .values(
                found=sweeps.c.found | done.found, in_flight=sweeps.c.in_flight | done.in_flight
            )
        )

    def spare(self, serials: Iterable[int]) -> None:
        """These rows were brought back from the history after every sweep so far began."""
        if self._any_unfinished:
            self._ledger.write(
                f"""{TAKE_TURN}; update {{ns}}.sweeps set spared = spared || %(serials)s::bigint[]
                    where ended_us is null""",
                serials=array(serials),
            )


@dataclass
class Step:
    covered: list[Covered]
    was_anothers: bool  # the recorder before may have died without announcing its last step


async def next_step(ledger: Ledger, recorder: str) -> Step | None:
    """Move the oldest sweep on, unless another recorder is at it. Change the rows before commit."""
    found = await ledger.fetch(
        f"""
        {TAKE_TURN};
        select number, tag, is_huge, swept_to, recorder, stepped_us < {{now}} - {_TAKE_OVER_US}
        from {{ns}}.sweeps where ended_us is null order by number limit 1
        """
    )
    if not found:
        return None
    [(number, tag, is_huge, after, last_recorder, is_abandoned)] = found
    if last_recorder not in (None, recorder) and not is_abandoned:
        return None
    # The index of tags is read whole at each use, so a huge sweep walks along the serials instead.
    serial, tagged = ("serial", "true") if is_huge else ("serial + 0", has_tag("%(tag)s::text"))
    rows = await ledger.fetch(
        f"""
        with sweep as materialized (select * from {{ns}}.sweeps where number = %(number)s)
        select serial, id, is_covered from (
            select serial, id, row_number() over () as position,
                   tags is not null and (select {COVERS} from sweep) as is_covered
            from (select serial, id, tags, parent from {{ns}}.schedules
                  where {serial} > %(after)s and {serial} < %(number)s and {tagged}
                  order by {serial} limit {_ROWS_LOOKED_AT}) s) seen
        where is_covered or position = {_ROWS_LOOKED_AT} limit {_ROWS_A_STEP}
        """,
        number=number,
        tag=tag,
        after=after,
    )
    step = sa.update(sweeps).filter_by(number=number).values(recorder=recorder, stepped_us=NOW)
    # It ends in a step that changes no row, so that its last announcement is never lost.
    ledger.write(step.values(swept_to=rows[-1][0]) if rows else step.values(ended_us=NOW))
    if not rows:
        ledger.write(ownership.NEXT_REVISION + "select")
    covered = [Covered(number, serial, id) for serial, id, is_covered in rows if is_covered]
    return Step(covered, last_recorder not in (None, recorder))


def hold_reply(ledger: Ledger, last_sweep: int, reply: bytes) -> None:
    ledger.write(sa.insert(held_replies).values(sweep=last_sweep, reply=reply))


async def release_replies(ledger: Ledger) -> tuple[list[bytes], bool]:
    """Take out the replies that can be sent. Also return whether a sweep is still unfinished."""
    [(replies, any_unfinished)] = await ledger.fetch(
        """
        with oldest as (select min(number) from {ns}.sweeps where ended_us is null),
        released as (
            delete from {ns}.held_replies where sweep < coalesce((table oldest), 2 ^ 62)::bigint
            returning reply)
        select array(table released), (table oldest) is not null
        """
    )
    return replies, any_unfinished


async def results(ledger: Ledger, numbers: Collection[int]) -> dict[int, tuple[str, Cancelled]]:
    """Each sweep's tag, and what it did."""
    it = sweeps.c
    wanted = sa.select(it.number, it.tag, it["count"], it.found, it.in_flight)
    found = await ledger.fetch(wanted.where(it.number.in_(numbers)))
    return {number: (tag, Cancelled(*done)) for number, tag, *done in found}
