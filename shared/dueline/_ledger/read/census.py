"""The workflows that the ledger knows, and how many tasks stand where."""

from dataclasses import dataclass

from dueline._ledger.connection import Ledger
from dueline._model.graph import decode_graph
from dueline._views.workflows import Count, Version


@dataclass
class Census:
    versions: list[Version]
    counts: list[Count]


async def versions(ledger: Ledger) -> list[Version]:
    rows = await ledger.fetch(
        """
        select version, is_current, registered_us, graph from {ns}.workflows
        where name >= '' order by name, version
        """
    )
    return [Version(n, current, at_us, decode_graph(graph)) for n, current, at_us, graph in rows]


async def take(ledger: Ledger, most: int | None = None) -> Census:
    """No count goes above `most`, which then bounds the cost however many tasks there are."""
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
    return Census(await versions(ledger), [Count(*row) for row in counts])
