"""Questions that people ask of the ledger. Nothing here changes it."""

from collections.abc import Sequence

import msgspec
import sqlalchemy as sa

from dueline._ledger import rows, tables
from dueline._ledger.connection import Ledger, Row
from dueline._ledger.statements import array, sql
from dueline._model.graph import decode_graph
from dueline._model.schedule import ENDED_STATES, LIVE_STATES
from dueline._model.task import Step, decode_task
from dueline._views import schedules
from dueline._views.schedules import Stored, View
from dueline._views.tasks import task_detail

_EARLIER_USES = 10
_FAILURES = 20
_RUNS = 100
_SKIPS = 50
_STEPS = 1_000

_FIELDS = [name for name in Stored.__struct_fields__ if name not in ("late_us", "place")]
_PLACE = """case when kind = 'task' then (
    select array[workflow, nullif(stage, '')] from {ns}.tasks
    where tasks.serial = it.serial) end as place"""


def _columns(table: sa.Table) -> str:
    """Those of `Stored`, from the row `it`."""
    columns = rows.columns(table.alias("it"), _FIELDS)
    return ", ".join([*(f"{sql(it)} as {it.name}" for it in columns), _PLACE])


_LIVE, _ENDED = _columns(tables.schedules), _columns(tables.history)


def _stored(row: Row) -> Stored:
    return Stored(**dict(zip([*_FIELDS, "place"], row, strict=True)))


async def describe(ledger: Ledger, schedule_id: str) -> View | None:
    """The latest use of an id. One statement, so that a schedule cannot move between reads."""
    found = await ledger.fetch(
        f"""
        with found as (
            (select {_LIVE}, options, payload from {{ns}}.schedules it where id = %(id)s
             order by parent is null desc, state = 'dispatched' desc, serial limit %(runs)s)
            union all
            (select {_ENDED}, options, payload from {{ns}}.history it
             where id = %(id)s and coalesce(parent, 0) = 0 order by serial desc limit %(uses)s)
            union all
            (select {_ENDED}, null, null from {{ns}}.history it
             where id = %(id)s and coalesce(parent, 0) > 0
             order by coalesce(parent, 0) desc, serial desc limit %(runs)s)
        ), marked as (
            select *, serial = (select max(serial) from found where parent is null) as latest
            from found
        )
        select {", ".join(_FIELDS)}, place,
               case when latest then options end, case when latest then payload end,
               case when latest then array(
                   select json_build_array(attempt, started_us, ended_us, error)
                   from {{ns}}.failures where failures.serial = marked.serial
                   order by attempt desc limit %(failures)s) end,
               case when latest then array(
                   select json_build_array(first_us, last_us, ticks, reason)
                   from {{ns}}.skips where skips.series = marked.serial
                   order by first_us desc limit %(skips)s) end,
               case when latest and kind = 'task' then (
                   select array[task, (
                       select graph from {{ns}}.workflows
                       where name = workflow and workflows.version = tasks.version
                   ), array_to_json(array(
                       select steps from {{ns}}.steps where steps.serial = marked.serial
                       order by number desc limit %(steps)s))::text]
                   from {{ns}}.tasks where tasks.serial = marked.serial) end
        from marked order by latest desc, serial desc
        """,
        id=schedule_id,
        uses=_EARLIER_USES + 1,
        runs=_RUNS,
        failures=_FAILURES,
        skips=_SKIPS,
        steps=_STEPS,
    )
    if not found:
        return None
    latest, *others = (_stored(row[:-5]) for row in found)
    options, payload, failures, skips, of_task = found[0][-5:]
    view = schedules.detail(latest, options, payload, failures[::-1], skips[::-1], others)
    if of_task:
        task, graph, steps = of_task
        history = msgspec.json.decode(steps, type=list[Step])[::-1]
        view |= task_detail(decode_task(task), graph and decode_graph(graph), history)
    return view


async def search(
    ledger: Ledger,
    *,
    states: Sequence[str] = (),
    tag: str | None = None,
    activity: str | None = None,
    limit: int,
) -> list[View]:
    """Live schedules, soonest first; then ended ones, the latest first.

    The runs of repeating schedules would crowd out the rest, so they show only by their state.
    A task shows once, without its runs.
    """
    matching = """
        state = any(%(states)s) and (%(tag)s::text is null or tags @> array[%(tag)s::text])
        and (%(activity)s::text is null or activity = %(activity)s)
        and (parent is null or %(with_runs)s and kind <> 'edge')
    """
    found = await ledger.fetch(
        f"""
        set local enable_seqscan = on;
        select * from (
            (select {_LIVE} from {{ns}}.schedules it where {matching}
             order by due_us, serial limit %(limit)s)
            union all
            (select {_ENDED} from {{ns}}.history it where {matching}
             order by ended_us desc, serial desc limit %(limit)s)
        ) found
        order by ended_us desc nulls first, due_us, serial limit %(limit)s
        """,
        states=list(states or (*LIVE_STATES, *ENDED_STATES)),
        with_runs=bool(states),
        tag=tag,
        activity=activity,
        limit=limit,
    )
    return [schedules.summary(_stored(row)) for row in found]


async def summaries(ledger: Ledger, serials: Sequence[int]) -> list[View]:
    """In the order given. `run_of` says if the row is a run of a `series` or of a `task`."""
    found = await ledger.fetch(
        f"""
        select {_LIVE} from {{ns}}.schedules it where serial = any(%(serials)s::bigint[])
        union all
        select {_ENDED} from {{ns}}.history it where serial = any(%(serials)s::bigint[])
        """,
        serials=array(serials),
    )
    by_serial = {row[0]: _stored(row) for row in found}
    return [schedules.listed(by_serial[serial]) for serial in serials if serial in by_serial]


async def counts(ledger: Ledger) -> dict[str, int]:
    found = await ledger.fetch(
        """
        set local enable_seqscan = on;
        select state, count(*) from {ns}.schedules where kind <> 'edge' group by state
        union all
        select state, count(*) from {ns}.history where kind <> 'edge' group by state
        """
    )
    return dict.fromkeys((*LIVE_STATES, *ENDED_STATES), 0) | dict(found)
