"""What `describe` leaves out: why an id's runs wait, and how each of them has failed."""

from collections import defaultdict
from collections.abc import Collection

from dueline._ledger import tables
from dueline._ledger.connection import Ledger
from dueline._ledger.dispatch.eligibility import first_for
from dueline._ledger.statements import as_json
from dueline._views import schedules
from dueline._views.schedules import View
from dueline._views.waiting import WaitFacts

_FIELDS = [name for name in WaitFacts.__struct_fields__ if name in tables.schedules.c]
_RUNS = 100
_FAILURES_OF_A_RUN = 20
_FAILURES = 200


async def wait_facts(ledger: Ledger, schedule_id: str) -> list[WaitFacts]:
    """The holder of the id first, if there is one, and then the oldest runs."""
    rows = await ledger.fetch(
        f"""
        select {", ".join(_FIELDS)},
               case when parked = 'key' then (
                   select array[id, run_id] from {{ns}}.schedules
                   where serial = {first_for("s.key")}) end
        from {{ns}}.schedules s where id = %(id)s
        order by id, (case when holds_id then 0 else serial end) limit %(runs)s
        """,
        id=schedule_id,
        runs=_RUNS,
    )
    return [WaitFacts(**dict(zip([*_FIELDS, "ahead"], row, strict=True))) for row in rows]


async def failures(
    ledger: Ledger, schedule_id: str, run_ids: Collection[str]
) -> dict[str, list[View]]:
    """The last failed attempts of those runs, which `describe` gave. The newest runs come first."""
    rows = await ledger.fetch(
        """
        with runs as materialized (
            select run_id, serial from (
                (select run_id, serial from {ns}.schedules where id = %(id)s and attempts > 0)
                union all
                (select run_id, serial from {ns}.history
                 where id = %(id)s and coalesce(parent, 0) = 0
                 order by serial desc limit %(runs)s)
                union all
                (select run_id, serial from {ns}.history
                 where id = %(id)s and coalesce(parent, 0) > 0
                 order by coalesce(parent, 0) desc, serial desc limit %(runs)s)) recent
            where run_id = any(array(select json_array_elements_text(%(run_ids)s))))
        select run_id, unnest(array(
            select json_build_array(attempt, started_us, ended_us, error) from {ns}.failures
            where serial = runs.serial order by attempt desc limit %(of_a_run)s))
        from (select * from runs order by serial desc) runs limit %(in_all)s
        """,
        id=schedule_id,
        run_ids=as_json(run_ids),
        runs=_RUNS,
        of_a_run=_FAILURES_OF_A_RUN,
        in_all=_FAILURES,
    )
    found: dict[str, list[View]] = defaultdict(list)
    for run_id, failure in reversed(rows):
        found[run_id].append(schedules.attempt(*failure))
    return found
