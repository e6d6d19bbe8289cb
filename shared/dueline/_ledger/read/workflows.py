"""Reads the registered workflows, and counts the tasks at each stage."""

import sqlalchemy as sa

from dueline._ledger.connection import Ledger
from dueline._ledger.tables import workflows
from dueline._model.graph import decode_graph
from dueline._views.workflows import Catalog, TaskCount, Version


async def versions(ledger: Ledger) -> list[Version]:
    it = workflows.c
    query = sa.select(it.version, it.is_current, it.registered_us, it.graph)
    rows = await ledger.fetch(query.order_by(it.name, it.version))
    return [Version(n, current, at_us, decode_graph(graph)) for n, current, at_us, graph in rows]


async def catalog(ledger: Ledger, most: int | None = None) -> Catalog:
    """Each count stops at `most`, which bounds the cost however many tasks there are."""
    # Each group is found by one step along the index, not by reading the one before it.
    counts = await ledger.fetch(
        """
        with recursive groups (it) as (
            (select t from {ns}.tasks t order by workflow, version, stage, state limit 1)
            union all
            select (select t from {ns}.tasks t
                    where (workflow, version, stage, state)
                        > ((it).workflow, (it).version, (it).stage, (it).state)
                    order by workflow, version, stage, state limit 1)
            from groups where (it).serial is not null)
        select (it).workflow, (it).version, nullif((it).stage, ''), (it).state, (
            select count(*) from (
                select from {ns}.tasks
                where (workflow, version, stage, state)
                    = ((it).workflow, (it).version, (it).stage, (it).state)
                limit %(most)s) counted)
        from groups where (it).serial is not null
        """,
        most=most,
    )
    # Read last, so that every version that was counted is among them.
    return Catalog(await versions(ledger), [TaskCount(*row) for row in counts])
